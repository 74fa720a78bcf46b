"""Restating a model's splits in terms of the user's raw columns.

A prediction still starts from the model's own features, so missing, special and unseen values take
exactly the routes that the model gives them. All that noise needs is which training values
of a raw column fall left of each split, and that is learnt by sending those values through.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tabtta._utils.jit import kernel, ragged
from tabtta._utils.typing import Array
from tabtta.columns.schema import Numeric, Schema
from tabtta.columns.synthetic import n_states, rows_in_states
from tabtta.columns.table import Table, as_table
from tabtta.engines.rows import RowReader
from tabtta.noise.law import Noise
from tabtta.noise.numeric import count_below
from tabtta.preprocessing.origins import origins
from tabtta.preprocessing.pipelines import transform
from tabtta.trees.flat import TreeModel, Trees, UnsupportedModel

_PROBE_CELLS = 1 << 23
_MAX_IMAGE_CELLS = 1 << 26
Scales = tuple[tuple[Array, Array], tuple[Array, Array], Array]


class FeatureMap:
    """A model's trees, with each feature tied to the variable that moves it."""

    def __init__(self, steps: list[Any], model: TreeModel, schema: Schema) -> None:
        self.steps, self.model, self.schema = steps, model, schema
        self.trees: Trees = model.trees
        sources = origins(steps, schema)
        self.step_columns = np.array([source.column for source in sources])  # of the steps' outputs
        if model.inputs is not None:
            if any(len(columns) > 1 for columns in model.inputs):
                raise UnsupportedModel("it splits on statistics of several columns together")
            sources = [sources[j] for (j,) in model.inputs]
        if len(sources) != model.n_features:
            raise UnsupportedModel("its features cannot be matched with the table's columns")
        owner = {j: v for v, variable in enumerate(schema.variables) for j in variable.columns}
        self.column_of = np.array([source.column for source in sources])
        self.variable_of = np.array([owner.get(j, -1) for j in self.column_of], np.int32)
        used = np.zeros(model.n_features + 1, bool)
        used[self.trees.feature] = True
        self.variable_of[~used[:-1]] = -1

        # Each feature's value at each training value or level of its variable.
        self.images, witness = self._probe()
        self.is_numeric = np.zeros(model.n_features, bool)
        folded = set()
        for f, image in list(self.images.items()):
            variable = schema.variables[self.variable_of[f]]
            if isinstance(variable, Numeric):
                if np.isnan(image).any():
                    raise UnsupportedModel(f"it takes some values of {variable.name!r} as missing")
                if not (sources[f].ordered and (np.diff(image) >= 0).all()):
                    folded.add(int(self.variable_of[f]))
                elif image[0] == image[-1]:  # such as a flag for missing values
                    self.variable_of[f] = -1
                    del self.images[f]
                    continue
                self.is_numeric[f] = True

        # A number is folded if any of its features does not rise with it, as weights of evidence
        # do not. Each split on it then takes a set of its training values, and not all below a cut.
        self.is_folded = np.isin(self.variable_of, list(folded))
        for v in folded:
            if len(set(self.column_of[self.variable_of == v])) > 1:
                name = schema.variables[v].name
                raise UnsupportedModel(f"it uses {name!r} twice, and not in its numeric order")

        if self.is_numeric[self.trees.feature[self.trees.category_set >= 0]].any():
            raise UnsupportedModel("it splits a numeric column by sets of values")

        moving = self.variable_of >= 0
        self.read = RowReader(steps, model, schema, self.column_of[moving])
        if steps and witness and model.inputs is None:
            self.read.find_shortcut(sources, model, *witness)
        lanes = [self.read.lane.get(j, -1) for j in self.column_of]
        self.lane_of = np.where(moving, lanes, -1).astype(np.int32)
        if marked := [f for f in model.encode.missing if self.is_numeric[f]]:
            self.read.marked = np.array(marked), self.lane_of[marked]
        self._scales: dict[str, Scales] = {}

    @cached_property
    def flat_images(self) -> tuple[Array, Array]:
        return ragged([self.images.get(f, ()) for f in range(self.model.n_features)])

    @cached_property
    def n_left(self) -> Array:
        """For each split on a numeric variable, how many of its training values go left."""
        self.require_rising()
        return self.count_left(self.trees.feature, self.trees.threshold)

    def require_rising(self) -> None:
        """For an engine that takes each split on a number as one cut of its line."""
        if self.is_folded.any():
            name = self.schema.variables[self.variable_of[self.is_folded.argmax()]].name
            raise UnsupportedModel(f"it does not use {name!r} in its numeric order")

    def count_left(self, feature: Array, threshold: Array) -> Array:
        """How many training values are at most each threshold, for features that rise."""
        return _count_left(feature, threshold, self.is_numeric, *self.flat_images)

    def scales(self, noise: Noise) -> Scales:
        """Every variable's bin scores, and the edges to cross at each `n_left`; not to be changed.

        With k values left of a split, a row on the left leaves once its score reaches ``up[k]``,
        and a row on the right once its score is down to ``down[k]``.
        """
        if noise.scale not in self._scales:
            each = [noise.scale_of(v) if n else None for v, n in enumerate(self.schema.is_numeric)]
            up = ragged([np.append(s.lower, np.inf) if s else () for s in each])
            down = ragged([np.append(-np.inf, s.upper) if s else () for s in each])
            self._scales[noise.scale] = ragged([s.scores if s else () for s in each]), up, down[0]
        return self._scales[noise.scale]

    def _probe(self) -> tuple[dict[int, Array], tuple[Table, Any] | None]:
        """The images, and some of the rows that gave them, with the steps' output for those."""
        moving = np.flatnonzero(self.variable_of >= 0)
        sizes = np.array([n_states(variable) for variable in self.schema.variables], int)
        needed = sizes[self.variable_of[moving]]
        if needed.sum() > _MAX_IMAGE_CELLS:
            raise UnsupportedModel(
                "it splits on too many dummies of a column with very many levels"
            )
        images: dict[int, list[Array]] = {int(f): [] for f in moving}
        start, witness = 0, None
        try:
            for table, output in self._outputs_in_turn(sizes, int(needed.max(initial=0))):
                features, witness = self.model.encode(output), witness or (table, output)
                for f, size in zip(moving[needed > start], needed[needed > start], strict=True):
                    images[int(f)].append(features[: size - start, f].astype(np.float64))
                start += len(features)
        except (ValueError, TypeError) as error:
            raise UnsupportedModel(f"it refuses some training values ({error})") from error
        return {f: np.concatenate(pieces) for f, pieces in images.items()}, witness

    def _outputs_in_turn(self, sizes: Array, n_rows: int) -> Iterator[tuple[Table, Any]]:
        """Rows whose i-th has every variable in its i-th state, or its last, and their features."""
        raw_step = max(16, _PROBE_CELLS // len(self.schema.columns))
        dense_step = step = min(raw_step, max(16, _PROBE_CELLS // self.model.n_features))
        start = 0
        while start < n_rows:
            places = np.arange(start, start := min(start + step, n_rows))
            probe = rows_in_states(self.schema, np.minimum(places, sizes[:, None] - 1))
            features = transform(self.steps, probe)
            if not sparse.issparse(features):
                yield as_table(probe), features
                continue
            # An encoder of many levels is slow to call, and its sparse output takes little room.
            step, features = raw_step, features.tocsr()
            for first in range(0, len(places), dense_step):
                rows = slice(first, first + dense_step)
                yield as_table(probe).take(rows), features[rows]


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
