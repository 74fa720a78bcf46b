"""Sampling a linear member without making its copies.

The mean of a linear score is the score of the mean features. Where a column is sent depends only on
its bin, so that mean is tabulated once. A vote would otherwise spend most of its time on this,
its simplest member.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtta._utils.jit import kernel, ragged
from tabtta._utils.typing import Array
from tabtta.columns.matrix import require_columns, to_matrix
from tabtta.columns.schema import Schema
from tabtta.columns.table import as_table
from tabtta.engines.base import Averaging, Engine, Run
from tabtta.engines.feature_map import FeatureMap
from tabtta.engines.rows import Rows
from tabtta.engines.sampled import rows_per_chunk
from tabtta.engines.smoothing import Smoothing
from tabtta.libraries import library_of
from tabtta.models.outputs import own_raw
from tabtta.models.view import ModelView
from tabtta.noise.law import Noise
from tabtta.preprocessing.pipelines import private_copy
from tabtta.preprocessing.steps import library
from tabtta.trees.assembly import Tree, assemble
from tabtta.trees.flat import Encoding, TreeModel, UnsupportedModel

_MAX_FEATURES = 2000  # its rows are held dense


class LinearEngine(Engine):
    name = "sampled"

    def __init__(self, view: ModelView, schema: Schema, averaging: Averaging) -> None:
        """Raises `UnsupportedModel` unless the model's raw output is linear in its features."""
        super().__init__(view, schema, averaging, view.obstacle)
        final = view.final
        if library(final) != "sklearn" or not isinstance(getattr(final, "coef_", 0), np.ndarray):
            raise UnsupportedModel("it is not a linear model")
        self._weights = np.atleast_2d(final.coef_).astype(np.float64)
        width, n_features = self._weights.shape
        if [size for _, size in view.outputs.parts] != [width] or n_features > _MAX_FEATURES:
            raise UnsupportedModel("its coefficients do not give all its predictions")
        self._base = np.zeros(width) + getattr(final, "intercept_", 0.0)
        self.feature_map = FeatureMap(view.steps, _using_every_feature(final, n_features), schema)
        self.prepare = self.feature_map.read
        self.chunk_rows = rows_per_chunk(max(len(schema.columns), n_features), 1)
        self.is_self_contained = not view.steps or self.feature_map.read.shortcut is not None

        own = own_raw(view.model, view.outputs, private_copy(view.sample))
        plain = Smoothing(Noise(schema, np.zeros(len(schema.variables))))
        found = self._run(plain)(self.prepare(as_table(view.sample)), 1)
        if not np.allclose(found, own, rtol=0, atol=1e-5 * np.abs(own).max(initial=1.0)):
            raise UnsupportedModel("its predictions are not linear in its features")

    def _run(self, smoothing: Smoothing) -> Run:
        noise, feature_map = smoothing.noise, self.feature_map
        shifts = noise.draws(self.averaging.n_copies)[1]
        lanes = np.full(len(feature_map.lane_of), -1, np.int32)
        stay: list[Any] = [()] * len(lanes)
        moved = stay.copy()
        for v in np.flatnonzero(noise.strengths).tolist():
            features = np.flatnonzero(feature_map.variable_of == v).tolist()
            lanes[features] = feature_map.lane_of[features]
            if not noise.schema.is_numeric[v]:
                redraw = noise.redraw_of(v)
                for f in features:
                    stay[f] = [1 - redraw.rate]
                    moved[f] = [redraw.rate * redraw.frequencies @ feature_map.images[f]]
            elif features:
                scale = noise.scale_of(v)
                ends = scale.destinations(np.arange(len(scale.scores)), shifts[v], -1)
                for f in features:
                    stay[f] = (ends < 0).mean(axis=0)
                    moved[f] = np.append(feature_map.images[f], 0.0)[ends].mean(axis=0)
        return MeanScore((self._weights, self._base, lanes, ragged(moved)[0], *ragged(stay)))


@dataclass(frozen=True)
class MeanScore:
    """The linear engine at one smoothing."""

    arguments: tuple[Array, ...]

    def __call__(self, rows: Rows, n_threads: int = 1) -> Array:
        return np.asarray(_mean_score(rows.features, rows.bins, *self.arguments).T)


class _FiniteNumbers(Encoding):
    def __call__(self, X: Any) -> Array:
        require_columns(X, self.n_features, self.names)
        features = to_matrix(X, np.float64, parse=True)
        if not np.isfinite(features).all():
            raise ValueError(
                "X contains NaN or infinity, which a linear member does not accept; replace those "
                "values."
            )
        return features


def _using_every_feature(final: Any, n_features: int) -> TreeModel:
    """A feature map follows the features that trees split on, so each gets a stump."""
    zeros, left, right = np.zeros(3), np.array([1, -1, -1]), np.array([2, -1, -1])
    stumps = [
        Tree(np.array([f, -1, -1]), zeros, left, right, zeros > 0, zeros, zeros)
        for f in range(n_features)
    ]
    names = library_of(final).feature_names()
    encode = _FiniteNumbers(n_features=n_features, precision=np.float64, names=names)
    return TreeModel(assemble(stumps, np.zeros(1)), encode, n_features, is_forest=False)


@kernel
def _mean_score(
    features: Array, bins: Array, weights: Array, base: Array, lanes: Array, moved: Array,
    stay: Array, starts: Array,
) -> Array:  # fmt: skip
    """base + the sum of weight * (stay[bin] * feature + moved[bin]); a fixed cell is itself."""
    n = features.shape[1]
    out, mean = np.empty((len(base), n)), np.empty(n)
    for k in range(len(base)):
        out[k] = base[k]
    for f in range(len(lanes)):
        for i in range(n):
            mean[i] = features[f, i]
            if lanes[f] >= 0 and bins[lanes[f], i] >= 0:
                at = starts[f] + bins[lanes[f], i]
                mean[i] = stay[at] * mean[i] + moved[at]
        for k in range(len(base)):
            for i in range(n):
                out[k, i] += weights[k, f] * mean[i]
    return out
