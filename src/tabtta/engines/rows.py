"""Turning a table into what the tree engines take: the model's features, and the rows' bins."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtta._utils.jit import kernel, ragged, read_only
from tabtta._utils.typing import Array
from tabtta.columns.schema import Category, Dummies, Numeric, Schema
from tabtta.columns.table import Labels, Table
from tabtta.noise.numeric import locate
from tabtta.preprocessing.compiled import Shortcut, read_shortcut
from tabtta.preprocessing.lineage import FeatureOrigin
from tabtta.preprocessing.pipelines import transform
from tabtta.trees.flat import TreeModel, UnsupportedModel

FIXED = -1


@dataclass(frozen=True)
class Rows:
    """A table as the tree engines take it."""

    features: Array  # (features, rows), as the trees compare them
    bins: Array  # int16 (lanes, rows): a number's bin, 0 for a level, or FIXED

    def __len__(self) -> int:
        return int(self.features.shape[1])


class RowReader:
    """Turns tables into `Rows`. Each raw column that can move has one lane of bins."""

    def __init__(self, steps: list[Any], model: TreeModel, schema: Schema, columns: Array) -> None:
        self.steps, self.encode, self._named = steps, model.encode, schema.named
        self.shortcut: Shortcut | None = None
        # The features in which the model takes a range of numbers as missing, and their lanes.
        self.marked: tuple[Array, Array] | None = None
        owner = {j: variable for variable in schema.variables for j in variable.columns}
        moving = {owner[j]: None for j in columns.tolist()}
        self._labelled = [(v, j) for v in moving if isinstance(v, Category) for j in v.columns]
        self._numbered = sorted(j for v in moving if not isinstance(v, Category) for j in v.columns)
        self.lane = {j: i for i, j in enumerate(self._numbered + [j for _, j in self._labelled])}

        described = [owner[j] for j in self._numbered]
        self._values = ragged([v.values if isinstance(v, Numeric) else () for v in described])
        self._special = ragged([v.special for v in described])
        leaders = [v.columns[0] if isinstance(v, Dummies) else j for j, v in
                   zip(self._numbered, described, strict=True)]  # fmt: skip
        self._leader = np.array([self.lane[j] for j in leaders], np.int64)

    def find_shortcut(
        self, sources: Sequence[FeatureOrigin], model: TreeModel, table: Table, output: Any
    ) -> None:
        """Skip the steps from now on, if that gives exactly their `output` for this table."""
        try:
            shortcut = read_shortcut(sources, model, output, self._numbered)
            if self._applies(shortcut, table):
                features, odd = shortcut(*self._columns(shortcut, table))
                rest = np.delete(np.arange(len(table)), odd)
                own = self.encode(output).T[:, rest]
                if len(rest) and np.array_equal(features[:, rest], own, equal_nan=True):
                    self.shortcut = shortcut
        except (UnsupportedModel, ValueError, TypeError):  # the steps run instead, only more slowly
            pass

    def column_by_column(self) -> "RowReader":
        """A reader for which a gap in one dummy does not fix the rest of its group.

        An exported forest cannot look across columns, and must predict as the baked one does.
        """
        reader = copy(self)
        reader._leader = np.arange(len(self._leader))
        return reader

    def __call__(self, table: Table) -> Rows:
        if self.shortcut and self._applies(self.shortcut, table):
            numbers, labels = self._columns(self.shortcut, table)
            features, odd = self.shortcut(numbers, labels)
            if len(odd):
                features[:, odd] = self._some_by_the_steps(table, odd)
        else:
            features = np.ascontiguousarray(self._by_the_steps(table))
            numbers, labels = self._columns(None, table)
        bins = np.empty((len(self.lane) or 1, table.shape[0]), np.int16)
        moving = read_only(numbers[: len(self._numbered)])
        _fill_bins(moving, *self._values, *self._special, self._leader, bins)
        for variable, j in self._labelled:
            np.minimum(variable.codes(labels[j]), 0, out=bins[self.lane[j]])
        if self.marked:
            which, rows = np.nonzero(np.isnan(features[self.marked[0]]))
            bins[self.marked[1][which], rows] = FIXED
        return Rows(read_only(features), bins)

    def _by_the_steps(self, table: Table) -> Array:
        return self.encode(transform(self.steps, table.native) if self.steps else table.native).T

    def _some_by_the_steps(self, table: Table, rows: Array) -> Array:
        try:
            return self._by_the_steps(table.take(rows))
        except (ValueError, TypeError):  # without the other rows' nulls, a column can change type
            return self._by_the_steps(table)[:, rows]

    def _applies(self, shortcut: Shortcut, table: Table) -> bool:
        """The steps compute in the batch's own precision, and may find their columns by name."""
        return self._named == (table.names is not None) and table.holds_doubles(shortcut.numbered)

    def _columns(
        self, shortcut: Shortcut | None, table: Table
    ) -> tuple[Array, Mapping[int, Labels]]:
        """Every column that is needed, read once."""
        numbered = shortcut.numbered if shortcut else self._numbered
        labelled = {j for _, j in self._labelled}
        if shortcut:
            labelled.update(j for j, _ in shortcut.labelled)
        numbers = table.numbers(numbered) if numbered else np.empty((0, len(table)))
        return numbers, {j: table.labels(j) for j in labelled}


@kernel
def _fill_bins(
    numbers: Array, values: Array, value_starts: Array, special: Array, special_starts: Array,
    leader: Array, bins: Array,
) -> None:  # fmt: skip
    """Locate each number. A group of dummies is fixed as a whole if any of them is missing."""
    for lane in range(len(numbers)):
        x, out = numbers[lane], bins[lane]
        known = values[value_starts[lane] : value_starts[lane + 1]]
        if len(known):
            locate(known, x, out)
        for i in range(len(x)):
            out[i] = (out[i] if len(known) else 0) if np.isfinite(x[i]) else FIXED
        for code in special[special_starts[lane] : special_starts[lane + 1]]:
            for i in range(len(x)):
                out[i] = FIXED if x[i] == code else out[i]
    for _ in range(2):
        for lane in range(len(numbers)):
            if leader[lane] != lane:
                own, first = bins[lane], bins[leader[lane]]
                for i in range(len(own)):
                    own[i] = first[i] = min(own[i], first[i])
