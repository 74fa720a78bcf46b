"""Restating a model's splits in terms of the user's raw columns.

The model's own preprocessing still runs at every prediction, so missing, special and unseen values
take exactly the routes that the model gives them. All that noise needs is which training values
of a raw column fall left of each split, and that is learnt by sending those values through.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tabtta._jit import kernel, read_only
from tabtta._typing import Array
from tabtta.columns.schema import Category, Dummies, Numeric, Schema
from tabtta.columns.synthetic import n_states, rows_in_states
from tabtta.columns.table import Table
from tabtta.models.lineage import trace
from tabtta.models.pipelines import transform
from tabtta.noise.law import Noise
from tabtta.noise.numeric import count_below, locate
from tabtta.trees import TreeModel, Trees, Unreadable

FROZEN = -1
_PROBE_CELLS = 1 << 23
_MAX_IMAGE_CELLS = 1 << 26


@dataclass(frozen=True)
class Rows:
    """A table as the tree engines take it."""

    features: Array  # (features, rows), as the trees compare them
    cells: Array  # int16 (lanes, rows): a number's cell, 0 for a level, or FROZEN

    def __len__(self) -> int:
        return int(self.features.shape[1])


class RowReader:
    """Turns tables into `Rows`. Each raw column that can move has one lane of cells."""

    def __init__(self, steps: list[Any], model: TreeModel, schema: Schema, columns: Array) -> None:
        self.steps, self.encode, self.n_features = steps, model.encode, model.n_features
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

    def column_by_column(self) -> "RowReader":
        """A reader for which a gap in one dummy does not freeze the rest of its group.

        An exported forest cannot look across columns, and must predict as the baked one does.
        """
        reader = copy(self)
        reader._leader = np.arange(len(self._leader))
        return reader

    def __call__(self, table: Table) -> Rows:
        features = np.ascontiguousarray(self.encode(transform(self.steps, table.native)).T)
        cells = np.empty((max(1, len(self.lane)), len(table)), np.int16)
        if self._numbered:
            numbers = table.numbers(self._numbered)
            _fill_cells(read_only(numbers), *self._values, *self._special, self._leader, cells)
        for variable, j in self._labelled:
            cells[self.lane[j]] = np.minimum(variable.codes(table, j), 0)
        return Rows(read_only(features), cells)


class Restated:
    """A model's trees, with each feature tied to the variable that moves it."""

    def __init__(self, steps: list[Any], model: TreeModel, schema: Schema) -> None:
        self.steps, self.model, self.schema = steps, model, schema
        self.trees: Trees = model.trees
        names = schema.names if schema.named else None
        sources = trace(steps, names, len(schema.columns))
        if len(sources) != model.n_features:
            raise Unreadable("its features cannot be matched with the table's columns")
        owner = {j: v for v, variable in enumerate(schema.variables) for j in variable.columns}
        self.column_of = np.array([source.column for source in sources])
        self.variable_of = np.array([owner.get(j, -1) for j in self.column_of], np.int32)
        used = np.zeros(model.n_features + 1, bool)
        used[self.trees.feature] = True
        self.variable_of[~used[:-1]] = -1

        # Each feature's value at each training value or level of its variable.
        self.images = self._probe()
        self.is_numeric = np.zeros(model.n_features, bool)
        for f, image in list(self.images.items()):
            variable = schema.variables[self.variable_of[f]]
            if isinstance(variable, Numeric):
                if np.isnan(image).any():
                    raise Unreadable(f"it takes some values of {variable.name!r} as missing")
                if not (sources[f].ordered and (np.diff(image) >= 0).all()):
                    raise Unreadable(f"it does not use {variable.name!r} in its numeric order")
                if image[0] == image[-1]:  # such as a flag for missing values
                    self.variable_of[f] = -1
                    del self.images[f]
                else:
                    self.is_numeric[f] = True

        if self.is_numeric[self.trees.feature[self.trees.category_set >= 0]].any():
            raise Unreadable("it splits a numeric column by sets of values")

        moving = self.variable_of >= 0
        self.read = RowReader(steps, model, schema, self.column_of[moving])
        lanes = [self.read.lane.get(j, -1) for j in self.column_of]
        self.lane_of = np.where(moving, lanes, -1).astype(np.int32)

    @cached_property
    def flat_images(self) -> tuple[Array, Array]:
        return ragged([self.images.get(f, ()) for f in range(self.model.n_features)])

    @cached_property
    def n_left(self) -> Array:
        """For each split on a numeric variable, how many of its training values go left."""
        return _count_left(self.trees.feature, self.trees.threshold, self.is_numeric,
                           *self.flat_images)  # fmt: skip

    def scales(self, noise: Noise) -> tuple[tuple[Array, Array], tuple[Array, Array], Array]:
        """Every variable's cell scores, and the edges to cross at each `n_left`.

        With k values left of a split, a row on the left leaves once its score reaches ``up[k]``,
        and a row on the right once its score is down to ``down[k]``.
        """
        scales = [noise.scale_of(v) if n else None for v, n in enumerate(self.schema.is_numeric)]
        up = ragged([np.append(s.lower, np.inf) if s else () for s in scales])
        down = ragged([np.append(-np.inf, s.upper) if s else () for s in scales])
        return ragged([s.scores if s else () for s in scales]), up, down[0]

    def _probe(self) -> dict[int, Array]:
        moving = np.flatnonzero(self.variable_of >= 0)
        sizes = np.array([n_states(variable) for variable in self.schema.variables], int)
        needed = sizes[self.variable_of[moving]]
        if needed.sum() > _MAX_IMAGE_CELLS:
            raise Unreadable("it splits on too many dummies of a column with very many levels")
        images: dict[int, list[Array]] = {int(f): [] for f in moving}
        start = 0
        try:
            for features in self._features_in_turn(sizes, int(needed.max(initial=0))):
                for f, size in zip(moving[needed > start], needed[needed > start], strict=True):
                    images[int(f)].append(features[: size - start, f].astype(np.float64))
                start += len(features)
        except (ValueError, TypeError) as error:
            raise Unreadable(f"it refuses some training values ({error})") from error
        return {f: np.concatenate(pieces) for f, pieces in images.items()}

    def _features_in_turn(self, sizes: Array, n_rows: int) -> Iterator[Array]:
        """The features of rows whose i-th has every variable in its i-th state, or its last."""
        raw_step = max(16, _PROBE_CELLS // len(self.schema.columns))
        dense_step = step = min(raw_step, max(16, _PROBE_CELLS // self.model.n_features))
        start = 0
        while start < n_rows:
            places = np.arange(start, start := min(start + step, n_rows))
            probe = rows_in_states(self.schema, np.minimum(places, sizes[:, None] - 1))
            features = transform(self.steps, probe)
            if not sparse.issparse(features):
                yield self.model.encode(features)
                continue
            # An encoder of many levels is slow to call, and its sparse output takes little room.
            step, features = raw_step, features.tocsr()
            for first in range(0, len(places), dense_step):
                yield self.model.encode(features[first : first + dense_step])


def dense(features: Any) -> Array:
    """A transformer's output as a float64 array."""
    return np.asarray(features.toarray() if sparse.issparse(features) else features, np.float64)


def ragged(pieces: list[Any]) -> tuple[Array, Array]:
    """Pieces end to end as float64, and where each starts, with the end appended."""
    starts = np.cumsum([0, *map(len, pieces)])
    return np.concatenate([np.zeros(0), *pieces]), starts


@kernel
def _fill_cells(
    numbers: Array, values: Array, value_starts: Array, special: Array, special_starts: Array,
    leader: Array, cells: Array,
) -> None:  # fmt: skip
    """Locate each number. A group of dummies is frozen as a whole if any of them is missing."""
    for lane in range(len(numbers)):
        x, out = numbers[lane], cells[lane]
        known = values[value_starts[lane] : value_starts[lane + 1]]
        if len(known):
            locate(known, x, out)
        for i in range(len(x)):
            out[i] = (out[i] if len(known) else 0) if np.isfinite(x[i]) else FROZEN
        for code in special[special_starts[lane] : special_starts[lane + 1]]:
            for i in range(len(x)):
                out[i] = FROZEN if x[i] == code else out[i]
    for _ in range(2):
        for lane in range(len(numbers)):
            if leader[lane] != lane:
                own, first = cells[lane], cells[leader[lane]]
                for i in range(len(own)):
                    own[i] = first[i] = min(own[i], first[i])


@kernel
def _count_left(
    feature: Array, threshold: Array, is_numeric: Array, images: Array, starts: Array
) -> Array:
    counts = np.zeros(len(feature), np.int16)
    for node in range(len(feature)):
        f = feature[node]
        if f >= 0 and is_numeric[f]:
            above = np.nextafter(threshold[node], np.inf)
            counts[node] = count_below(images[starts[f] : starts[f + 1]], above)
    return counts
