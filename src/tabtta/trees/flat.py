"""The one form that every library's trees are read into."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tabtta._utils.typing import Array
from tabtta.columns.matrix import Codes


class UnsupportedModel(Exception):
    """The model cannot be restated exactly. The message says why, as a clause a user can read."""


@dataclass(frozen=True)
class Trees:
    """An ensemble as flat arrays with one entry a node.

    The raw output of a row is ``base`` plus, for each tree ``t``, the ``value`` of the row's leaf,
    added to the columns from ``output[t]`` on. Every weight (learning rate, one over the number of
    trees in a forest) is already in ``value``.

    At a split a row goes left if its feature is NaN and ``missing_left`` is set; or else, where
    ``category_set`` is -1, if ``feature <= threshold``; or else if its code is in that set.
    """

    offsets: Array  # int64 (n_trees + 1,): a tree's nodes are contiguous, parents before children
    feature: Array  # int32, -1 at a leaf
    threshold: Array  # float64
    left: Array  # int32, an index into these same arrays; -1 at a leaf
    right: Array  # int32
    missing_left: Array  # bool
    category_set: Array  # int32, a row of `sets`, or -1
    sets: Array  # bool (n_sets, n_codes + 1): which codes go left; the last entry is for all others
    value: Array  # float64 (n_nodes, width); only the leaves' values are meaningful
    count: Array  # float32: training rows (or their weight) that reached the node
    output: Array  # int32 (n_trees,)
    base: Array  # float64 (n_outputs,)

    @property
    def n_trees(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_nodes(self) -> int:
        return len(self.feature)


@dataclass(frozen=True, kw_only=True)
class Encoding(ABC):
    """How a library turns its input into the features that its trees compare."""

    n_features: int  # feature j comes from input column j
    precision: type  # np.float32 or np.float64: what a float64 value is rounded to
    names: list[str] | None = None  # the columns that a frame must have, if the library checks
    categorical: tuple[int, ...] = ()  # the features that are split by sets of codes
    codes: Mapping[int, Codes] = field(default_factory=dict, repr=False)  # where it keeps labels
    # By feature, the closed range of values that is read as missing.
    missing: Mapping[int, tuple[float, float]] = field(default_factory=dict, repr=False)
    allow_nan: bool = True

    @abstractmethod
    def __call__(self, X: Any) -> Array:
        """From what the estimator's predict takes to (rows, n_features), in any memory order.

        Whatever is missing becomes NaN. Input that the library would refuse raises ValueError.
        `X` stays as it is.
        """


@dataclass(frozen=True)
class TreeModel:
    """A fitted estimator's trees, and the way from its input to the features that they split on.

    The raw output is the margin for a booster, ``predict`` for a regression tree or forest, and
    ``predict_proba`` for a classification tree or forest (of two classes, the second column only).
    """

    trees: Trees
    encode: Encoding
    n_features: int
    is_forest: bool  # a mean of trees that were grown independently; a single tree counts
    # For each feature, the input columns that it is a function of; None if each is its own column.
    inputs: tuple[tuple[int, ...], ...] | None = None
