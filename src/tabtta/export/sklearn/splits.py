"""Restate each moved split as one threshold on one feature, for fixed and movable cells alike.

A moved split has two thresholds: the original for a fixed cell and the moved one for the rest.
Where one cannot serve for both, the split gets a variant of its feature, in which one kind of cell
is pushed far out to the side that it must take. The threshold is then free for the other kind.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.export.sklearn.probe import REFUSED, feature_values
from tabtta.preprocessing.lineage import FeatureOrigin

# Far beyond any real value, exact in float32, and small enough to be summed there.
FAR = 2.0**100
LEFT, RIGHT = -1, 1


@dataclass(frozen=True)
class Movable:
    """A raw column with noise, and which of its cells are fixed.

    Without `levels`, those that are missing or in `special`. With them, all that are not a level.
    """

    name: str
    levels: tuple[Any, ...] | None
    special: tuple[Any, ...]

    @property
    def codes(self) -> list[float]:
        """The fixed values of a column without levels, rising, with NaN last."""
        return [float(code) for code in np.unique([*self.special, np.nan])]


@dataclass(frozen=True)
class Variant:
    """An original feature with some cells pushed to one side; 0 leaves them where they are."""

    feature: int
    movable: int = 0
    fixed: tuple[int, ...] = ()  # one side for each of the column's codes
    nan: int = 0  # where the feature goes if it is NaN; 0 if it cannot be

    @property
    def is_pushed(self) -> bool:
        return bool(self.movable or self.fixed)


def restate(
    nodes: Array,
    moved: Array,
    sources: Sequence[FeatureOrigin],
    columns: Mapping[int, Movable],
    single: Set[int],
) -> tuple[list[Variant], Array, Array]:
    """The features to split on, and each split's index among them and its threshold.

    `nodes` holds scikit-learn's records of the splits, and `moved` their new thresholds or NaN.
    `single` holds the ids of the steps that compute in float32.
    """
    order = np.argsort(nodes["feature"], kind="stable")
    used, starts = np.unique(nodes["feature"][order], return_index=True)
    groups = dict(zip(used.tolist(), np.split(order, starts[1:]), strict=False))
    noisy = {j: sources[j] for j, at in groups.items() if not np.isnan(moved[at]).all()}
    for j, source in noisy.items():
        _check(columns.get(source.column), source, moved[groups[j]])
    numbers = {j: s for j, s in noisy.items() if columns[s.column].levels is None}
    codes = {source.column: columns[source.column].codes for source in numbers.values()}
    fixed = feature_values(numbers, codes, single)

    variants: list[Variant] = []
    index, threshold = np.empty(len(nodes), np.intp), np.empty(len(nodes))
    for j, at in groups.items():
        sides, threshold[at] = _sides(nodes[at], moved[at], sources[j], fixed.get(j))
        kinds, kind = _distinct_rows(sides)
        index[at] = len(variants) + kind
        variants += [
            Variant(j, movable, tuple(rest) if any(rest) else (), nan)
            for movable, nan, *rest in kinds.tolist()
        ]
    return variants, index, threshold


def _check(column: Movable | None, source: FeatureOrigin, moved: Array) -> None:
    if column is None:
        raise ValueError(f"Splits on column {source.column} are moved, but it has no noise.")
    if column.levels is not None and np.isfinite(moved).any():
        raise ValueError(
            f"Column {column.name!r} cannot be exported: it is categorical, so a moved split must "
            "send all its levels one way, but one has a finite threshold."
        )


def _sides(
    nodes: Array, moved: Array, source: FeatureOrigin, fixed: list[Any] | None
) -> tuple[Array, Array]:
    """For one feature's splits: rows of (movable, nan, *fixed) sides, and the thresholds.

    `fixed` is the feature's value at each code, or None if its fixed cells cannot be listed.
    """
    original = nodes["threshold"]
    is_moved = ~np.isnan(moved)
    sides = np.zeros((len(nodes), 2 + len(fixed or ())), np.int8)

    # Pushing the movable cells needs no knowledge of the fixed ones, which an encoder may tell
    # apart (None from NaN), and which in a categorical column can be any unseen value.
    constant = np.isinf(moved) & (fixed is None or source.is_encoded)
    sides[constant, 0] = np.where(moved[constant] > 0, LEFT, RIGHT)

    shifted = is_moved & ~constant
    strays = np.zeros(len(nodes), bool)
    for k, value in enumerate(fixed or ()):
        if value is not REFUSED and not np.isnan(rounded := np.float32(value)):
            goes_left = rounded <= original
            # A moved threshold often sits on a fixed value, so the two are trusted to agree only
            # where no arithmetic can round that value differently.
            strays |= shifted & ((goes_left != (rounded <= moved)) | (not source.is_raw))
            sides[:, 2 + k] = np.where(goes_left, LEFT, RIGHT)
    sides[~strays, 2:] = 0

    if source.may_be_nan:
        sides[:, 1] = np.where(nodes["missing_go_to_left"], LEFT, RIGHT)
    return sides, np.where(shifted, moved, original)


def _distinct_rows(sides: Array) -> tuple[Array, Array]:
    # Several times quicker than np.unique along an axis, and a forest has millions of splits.
    rows = sides.view(f"S{sides.shape[1]}").ravel()
    _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return sides[first], inverse
