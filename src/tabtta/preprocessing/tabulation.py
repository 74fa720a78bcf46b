"""Tables that stand in for the steps of other libraries, read off made-up rows.

A level has its entry. A number line is cut into stretches on which a feature is constant, or is
the number itself. Whatever lies between two stretches, or was never tried, is left to the steps.
"""

from functools import cached_property
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.schema import Category
from tabtta.preprocessing.lineage import Lineage
from tabtta.preprocessing.pipelines import single_steps
from tabtta.preprocessing.probing import Probe, between, cycled, features_of
from tabtta.preprocessing.steps import FILL, ROUND, SET, Operation, kind_of
from tabtta.trees.flat import UnsupportedModel

_UNKNOWN = np.inf  # the compiled steps hand a row with an infinity to the real ones
_MAX_STRETCHES = 128
_ROUNDS, _CUTS = 3, 32  # an edge is narrowed to a 32,768th of the gap between training values


class Tabulation:
    """The output of the first `n_steps` steps, by raw column.

    Probing can miss a rule for one number, which would then change a prediction. So it is trusted
    only with steps that are known to have no such rules but their special codes.
    """

    def __init__(self, probe: Probe, lineage: Lineage, n_steps: int) -> None:
        self.probe, self.steps = probe, probe.steps[:n_steps]
        schema = probe.schema
        categories = (each for each in schema.variables if isinstance(each, Category))
        self._categories = {j for variable in categories for j in variable.columns}
        self._encoded = [
            inputs[i] if i < len(inputs) else None
            for step, inputs in lineage.visits
            for i in kind_of(step).levels(step)
        ]
        self.labelled = self._categories.union(
            (j for j, column in enumerate(schema.columns) if not column.storage),
            (source.column for source in self._encoded if source and not source.is_binned),
        )
        self._wanted: dict[int, list[int]] = {}

    def want(self, column: int, output: int) -> None:
        """Every output is asked for before any is read, so that one call serves them all."""
        self._wanted.setdefault(column, []).append(output)

    def levels(self, column: int) -> dict[Any, int]:
        """Each label's place among the entries."""
        labels = self._tables[0][column].tolist()
        return {label if label == label else np.nan: k for k, label in enumerate(labels)}

    def entries(self, column: int, output: int) -> Array:
        cells, features = self._tables
        return np.asarray(features[: len(cells[column]), output])

    def constant(self, output: int) -> float:
        return float(self._tables[1][0, output])

    def operations(self, column: int, output: int) -> list[Operation]:
        """What turns a raw number into the output."""
        cells, features = self._tables
        x, y = cells[column], features[: len(cells[column]), output]
        present = ~np.isnan(x)
        fill = _UNKNOWN if present.all() else y[~present][0]
        return [(FILL, fill), *_stretches(x[present], y[present])]

    @cached_property
    def _tables(self) -> tuple[dict[int, Array], Array]:
        """The cells that were tried in each column, and the output for rows that hold them."""
        self._require_trust()
        labelled = self.labelled.intersection(self._wanted)
        cells = {j: self._labels(j) for j in labelled}
        numbered = [j for j in self._wanted if j >= 0 and j not in labelled]
        try:
            cells |= {j: self._numbers(j, far=True) for j in numbered}
            features = self._features(cells)
        except UnsupportedModel:
            cells |= {j: self._numbers(j, far=False) for j in numbered}
            features = self._features(cells)
        for _ in range(_ROUNDS):
            finer = {j: self._finer(cells[j], features, self._wanted[j]) for j in numbered}
            if all(len(finer[j]) == len(cells[j]) for j in numbered):
                break
            cells |= finer
            features = self._features(cells)
        return cells, features

    def _require_trust(self) -> None:
        steps = single_steps(self.probe.steps)
        kinds = [kind_of(step) for step in steps]
        if not all(kind.feeds or kind.can_tabulate for kind in kinds):
            raise UnsupportedModel("one of its steps may do anything to a number")
        # An encoder whose column is not known may have levels where no number was tried.
        n_encoded = sum(len(kind.levels(step)) for kind, step in zip(kinds, steps, strict=True))
        if sum(source is not None for source in self._encoded) < n_encoded:
            raise UnsupportedModel("it encodes columns that cannot be followed")

    def _features(self, cells: dict[int, Array]) -> Array:
        try:
            return features_of(self.steps, cycled(self.probe.schema, cells or self.probe.usual))
        except Exception as error:  # each library has error classes of its own
            raise UnsupportedModel("it refuses some numbers") from error

    def _labels(self, j: int) -> Array:
        schema = self.probe.schema
        constant = (schema.names[j], "constant") in schema.unchanged
        known = j in self._categories or constant or schema.columns[j].categories
        if not known or j not in self.probe.usual:
            raise UnsupportedModel("the labels of a column that never moves are not known")
        return self.probe.cells_of(j)

    def _numbers(self, j: int, far: bool) -> Array:
        """Rising numbers to try, and NaN last if the steps take it."""
        tried = self.probe.cells_of(j)
        x = np.unique(tried[~np.isnan(tried)])
        if far:  # new rows often pass the training range by a little
            reach = max(np.ptp(x), 1.0) * 4.0 ** np.arange(-4, 12)
            x = np.concatenate([x, x[0] - reach, x[-1] + reach])
        x = np.unique(np.append(x, self._codes[(self._codes > x.min()) & (self._codes < x.max())]))
        return np.unique(np.concatenate([x, between(x), tried]))

    @cached_property
    def _codes(self) -> Array:
        """Zero and every step's special codes, with the numbers next to them."""
        steps = single_steps(self.probe.steps)
        found = {c for step in steps for each in kind_of(step).codes(step).values() for c in each}
        codes = np.array([0.0, *found])
        return np.concatenate([codes, np.nextafter(codes, -np.inf), np.nextafter(codes, np.inf)])

    def _finer(self, cells: Array, features: Array, outputs: list[int]) -> Array:
        """The numbers, and more of them wherever an output changes its rule."""
        x = cells[~np.isnan(cells)]
        open_gaps = np.zeros(len(x) - 1, bool)
        for output in outputs:
            _, kept, level = _rules(x, features[: len(x), output])
            open_gaps |= ~(kept | level)
        if open_gaps.sum() > _MAX_STRETCHES:
            raise UnsupportedModel("it computes with a number")
        more = np.linspace(x[:-1][open_gaps], x[1:][open_gaps], _CUTS + 1)
        return np.unique(np.append(cells, more))


def _rules(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """Which numbers are kept; and in which gaps the number is kept, or the output is level."""
    kept = y == _as_kept(x, y)
    return kept, kept[:-1] & kept[1:], (y[:-1] == y[1:]) | (np.isnan(y[:-1]) & np.isnan(y[1:]))


def _as_kept(x: Array, y: Array) -> Array:
    """The numbers, rounded to single precision if that is what the output does."""
    with np.errstate(over="ignore"):
        single = x.astype(np.float32).astype(np.float64)
    return single if (y == single).sum() > (y == x).sum() else x


def _stretches(x: Array, y: Array) -> list[Operation]:
    """Operations that give `y` at `x`, the same between two numbers that follow one rule, and
    `_UNKNOWN` elsewhere. The numbers and the gaps around them alternate, as bins.
    """
    kept_at, kept_between, level = _rules(x, y)
    n_bins = 2 * len(x) + 1
    kept, value, low = np.zeros(n_bins, bool), np.full(n_bins, _UNKNOWN), np.full(n_bins, -np.inf)
    kept[1::2], kept[2:-1:2] = kept_at, kept_between
    value[1::2], value[2:-1:2] = y, np.where(level, y[1:], _UNKNOWN)
    low[1::2], low[2::2] = x, np.nextafter(x, np.inf)
    high = np.append(np.nextafter(low[1:], -np.inf), np.inf)
    value[kept] = -np.inf
    same = (value[1:] == value[:-1]) | (np.isnan(value[1:]) & np.isnan(value[:-1]))
    first = np.flatnonzero(np.append(True, ~same))
    last = np.append(first[1:], n_bins) - 1
    stretches: list[Operation] = [
        (SET, value[a], low[a], high[b]) for a, b in zip(first, last, strict=True) if not kept[a]
    ]
    if len(stretches) > 2 * _MAX_STRETCHES:
        raise UnsupportedModel("it computes with a number")
    return stretches if _as_kept(x, y) is x else [(ROUND, 0.0), *stretches]
