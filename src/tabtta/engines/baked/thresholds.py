"""Moving each tree's thresholds by that tree's own draw, in place of moving its input."""

import warnings
from typing import Any

import numpy as np

from tabtta._utils.jit import kernel, ragged
from tabtta._utils.typing import Array
from tabtta.columns.schema import Numeric
from tabtta.columns.synthetic import rows_with
from tabtta.engines.feature_map import FeatureMap
from tabtta.noise.law import Noise
from tabtta.noise.numeric import count_below
from tabtta.preprocessing.pipelines import dense, transform
from tabtta.trees.flat import UnsupportedModel

# Behind preprocessing, a threshold keeps this share of a gap away from a training value, so that a
# scaler that is run in single precision still puts the value on the same side.
_CLEARANCE = 1 / 1024


class Baker:
    def __init__(self, feature_map: FeatureMap) -> None:
        self.feature_map = feature_map
        if feature_map.steps:
            _require_distinct(feature_map)
        clearance = _CLEARANCE if feature_map.steps else 0.0
        self._tops = ragged(
            [
                _tops(feature_map.images[f], clearance) if numeric else ()
                for f, numeric in enumerate(feature_map.is_numeric)
            ]
        )

    def thresholds(self, noise: Noise) -> Array:
        """Each split's moved threshold as float32: infinite if constant, NaN if it stays."""
        feature_map, trees = self.feature_map, self.feature_map.trees
        uniform, draws = noise.draws(trees.n_trees)
        for v in np.flatnonzero(~noise.schema.is_numeric).tolist():
            draws[v] = noise.redraw_of(v).levels(uniform[v])
        scores, up, down = feature_map.scales(noise)
        return _move(
            trees.offsets, trees.feature, trees.threshold, feature_map.n_left, feature_map.variable_of,
            feature_map.is_numeric, np.ascontiguousarray(draws.T), *scores, *up, down,
            *self._tops, *feature_map.flat_images,
        )  # fmt: skip


def frozen_features(feature_map: FeatureMap) -> list[Array]:
    """For each feature of a numeric variable, its values at missing and special cells, in order."""
    schema = feature_map.schema
    found: list[list[float]] = [[] for _ in feature_map.is_numeric]
    states = {
        j: (np.nan, *variable.special)
        for variable in schema.variables
        if isinstance(variable, Numeric)
        for j in variable.columns
    }

    pending = [
        {j: values[i] for j, values in states.items() if i < len(values)}
        for i in range(max(map(len, states.values()), default=0))
    ]
    while pending:
        cells = pending.pop()
        probe = rows_with(schema, {j: np.array([x]) for j, x in cells.items()}, 1)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                row = dense(transform(feature_map.steps, probe))[0].astype(np.float32)
        except ValueError:  # the model refuses one of these values, so no row will bring it
            if len(items := list(cells.items())) > 1:
                pending += [dict(items[::2]), dict(items[1::2])]
            continue
        for f in np.flatnonzero(
            feature_map.is_numeric & np.isin(feature_map.column_of, list(cells))
        ):
            found[f].append(row[f])
    return [np.unique([x for x in values if not np.isnan(x)]) for values in found]


def _require_distinct(feature_map: FeatureMap) -> None:
    """A threshold can only move between values that the preprocessing keeps apart."""
    for f in np.flatnonzero(feature_map.is_numeric).tolist():
        variable: Any = feature_map.schema.variables[feature_map.variable_of[f]]
        merged = np.diff(feature_map.images[f]) == 0
        if np.count_nonzero(merged) and variable.mass[3::2][merged].sum() > 0.01:
            raise UnsupportedModel(
                f"its preprocessing merges different values of {variable.name!r}"
            )


def _tops(image: Array, clearance: float) -> Array:
    """The threshold that sends exactly the first c cells left, for each c."""
    room = np.diff(image) * clearance
    tops = np.empty(2 * len(image) + 2, np.float32)
    tops[0], tops[-1] = -np.inf, np.inf
    below = image - np.append(room[0], room)
    tops[1:-1:2] = np.nextafter(below.astype(np.float32), np.float32(-np.inf))
    tops[2:-1:2] = image + np.append(room, room[-1])
    return tops


@kernel
def round_down(x: float) -> np.float32:
    """The largest float32 that is not above x."""
    near = np.float32(x)
    return near if near <= x else np.nextafter(near, np.float32(-np.inf))


@kernel
def _move(
    offsets: Array, feature: Array, threshold: Array, n_left: Array, variable_of: Array,
    is_numeric: Array, draws: Array, scores: Array, score_starts: Array, up: Array,
    edge_starts: Array, down: Array, tops: Array, top_starts: Array, images: Array,
    image_starts: Array,
) -> Array:  # fmt: skip
    """For a shift d > 0 the cells with ``score + d < up`` stay left; for d < 0 those with
    ``score + d <= down`` join them. A redrawn level sends every movable row its own way.
    """
    moved = np.full(len(feature), np.nan, np.float32)
    for tree in range(len(offsets) - 1):
        for node in range(offsets[tree], offsets[tree + 1]):
            f = feature[node]
            if f < 0 or variable_of[f] < 0:
                continue
            v = variable_of[f]
            draw = draws[tree, v]
            if not is_numeric[f]:
                if draw >= 0:
                    left = images[image_starts[f] + int(draw)] <= threshold[node]
                    moved[node] = np.inf if left else -np.inf
            elif draw != 0:
                k = edge_starts[v] + n_left[node]
                edge = up[k] - draw if draw > 0 else down[k] - draw
                cells = count_below(scores[score_starts[v] : score_starts[v + 1]], edge)
                top, own = tops[top_starts[f] + cells], round_down(threshold[node])
                moved[node] = min(own, top) if draw > 0 else max(own, top)
    return moved
