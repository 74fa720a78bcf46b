"""Moving each tree's thresholds by that tree's own draw, in place of moving its input."""

from functools import partial
from typing import Any

import numpy as np

from tabtta._utils.jit import kernel, ragged
from tabtta._utils.typing import Array
from tabtta.engines.feature_map import FeatureMap
from tabtta.noise.draws import stratified
from tabtta.noise.law import Noise
from tabtta.noise.numeric import count_below, unit_shifts
from tabtta.trees.flat import UnsupportedModel

# Behind preprocessing, a threshold keeps this share of a gap away from a training value, so that a
# scaler that is run in single precision still puts the value on the same side.
_CLEARANCE = 1 / 1024
FAR = 2.0**127  # what stands for infinity in a threshold: every library's file can hold it


class Baker:
    """A forest's thresholds are float32, as its features are, and a booster's float64."""

    def __init__(self, feature_map: FeatureMap, n_draws: int) -> None:
        feature_map.require_rising()
        self.feature_map, self.n_draws = feature_map, n_draws
        if feature_map.steps:
            _require_distinct(feature_map)
        self._own, tops = feature_map.trees.threshold, _clear_tops
        if feature_map.model.is_forest:
            self._own = all_rounded_down(self._own)
            tops = partial(_tops, clearance=_CLEARANCE if feature_map.steps else 0.0)
        self._tops = ragged(
            [
                tops(feature_map.images[f]) if numeric else ()
                for f, numeric in enumerate(feature_map.is_numeric)
            ]
        )

    def thresholds(self, noise: Noise) -> Array:
        """Each split's moved threshold (draws, nodes): infinite if constant, NaN if it stays."""
        feature_map, trees = self.feature_map, self.feature_map.trees
        uniform = draws_of_copies(trees.n_trees, self.n_draws, len(noise.strengths), noise.seed)
        draws = unit_shifts(uniform) * noise.strengths[:, None, None]
        for v in np.flatnonzero(~noise.schema.is_numeric).tolist():
            draws[v].flat = noise.redraw_of(v).levels(uniform[v].ravel())
        scores, up, down = feature_map.scales(noise)
        moved = np.full((self.n_draws, trees.n_nodes), np.nan, self._own.dtype)
        for copy, out in enumerate(moved):
            _move(
                trees.offsets, trees.feature, self._own, trees.missing_left, trees.category_set,
                trees.sets, feature_map.n_left, feature_map.variable_of, feature_map.is_numeric,
                np.ascontiguousarray(draws[:, copy].T), *scores, *up, down, *self._tops,
                *feature_map.flat_images, out,
            )  # fmt: skip
        return moved


def draws_of_copies(n_trees: int, n_draws: int, n_variables: int, seed: int) -> Array:
    """Uniform draws (variables, copies, trees), stratified over a tree's copies and over them all.

    A tree's copies take one of `n_draws` equal strata each, and the tree has its own place in them.
    """
    place = stratified(n_trees, n_variables, seed)[:, None]
    if n_draws == 1:
        return place
    shuffled = stratified(n_draws, n_variables * n_trees, seed + 1) * n_draws
    stratum = np.floor(shuffled).reshape(n_variables, n_trees, n_draws).transpose(0, 2, 1)
    return np.ascontiguousarray((stratum + place) / n_draws)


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
    """The threshold that sends exactly the first c bins left, for each c."""
    room = np.diff(image) * clearance
    tops = np.empty(2 * len(image) + 2, np.float32)
    tops[0], tops[-1] = -np.inf, np.inf
    below = image - np.append(room[0], room)
    tops[1:-1:2] = np.nextafter(below.astype(np.float32), np.float32(-np.inf))
    tops[2:-1:2] = image + np.append(room, room[-1])
    return tops


def _clear_tops(image: Array) -> Array:
    """The same in float64, clear of each training value even once all is rounded to float32."""
    gaps = np.diff(image)
    step = 2 * np.abs(np.spacing(image.clip(-FAR, FAR).astype(np.float32)))
    below, above = (
        np.minimum(np.maximum(gap * _CLEARANCE, step), gap / 2)
        for gap in (np.append(gaps[0], gaps), np.append(gaps, gaps[-1]))
    )
    edges = np.column_stack([np.nextafter(image - below, -np.inf), image + above])
    return np.concatenate([[-np.inf], edges.ravel(), [np.inf]])


@kernel
def all_rounded_down(x: Array) -> Array:
    rounded = np.empty(len(x), np.float32)
    for i in range(len(x)):
        rounded[i] = round_down(x[i])
    return rounded


@kernel
def goes_left(x: float, threshold: float, missing_left: bool, members: int, sets: Array) -> bool:
    """The rule in `Trees`, for one split."""
    if np.isnan(x):
        return missing_left
    if members < 0:
        return x <= threshold
    other = sets.shape[1] - 1
    return bool(sets[members, int(x) if 0 <= x < other else other])


@kernel
def round_down(x: float) -> np.float32:
    """The largest float32 that is not above x."""
    near = np.float32(x)
    return near if near <= x else np.nextafter(near, np.float32(-np.inf))


@kernel
def _move(
    offsets: Array, feature: Array, threshold: Array, missing_left: Array, category_set: Array,
    sets: Array, n_left: Array, variable_of: Array, is_numeric: Array, draws: Array, scores: Array,
    score_starts: Array, up: Array, edge_starts: Array, down: Array, tops: Array, top_starts: Array,
    images: Array, image_starts: Array, moved: Array,
) -> None:  # fmt: skip
    """For a shift d > 0 the bins with ``score + d < up`` stay left; for d < 0 those with
    ``score + d <= down`` join them. A redrawn level sends every movable row its own way.
    """
    for tree in range(len(offsets) - 1):
        for node in range(offsets[tree], offsets[tree + 1]):
            f = feature[node]
            if f < 0 or variable_of[f] < 0:
                continue
            v, own = variable_of[f], threshold[node]
            draw = draws[tree, v]
            if not is_numeric[f]:
                if draw >= 0:
                    x = images[image_starts[f] + int(draw)]
                    left = goes_left(x, own, missing_left[node], category_set[node], sets)
                    moved[node] = np.inf if left else -np.inf
            elif draw != 0:
                k = edge_starts[v] + n_left[node]
                edge = up[k] - draw if draw > 0 else down[k] - draw
                bins = count_below(scores[score_starts[v] : score_starts[v + 1]], edge)
                top = tops[top_starts[f] + bins]
                moved[node] = min(own, top) if draw > 0 else max(own, top)
