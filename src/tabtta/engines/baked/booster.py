"""A baked booster: ordinary trees, which the engine walks and an export writes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tabtta._utils.jit import map_rows
from tabtta._utils.typing import Array
from tabtta.engines.baked.copies import Source, baked_copies, routes_of
from tabtta.engines.baked.fixed import find_fixed_cells
from tabtta.engines.baked.thresholds import Baker
from tabtta.engines.rows import Rows
from tabtta.noise.law import Noise
from tabtta.trees.flat import Trees
from tabtta.trees.walk import predict_raw


@dataclass(frozen=True)
class BakedBooster:
    """The baked engine at one smoothing."""

    trees: Trees
    lanes: list[int]  # of the flags

    def __call__(self, rows: Rows, n_threads: int = 1) -> Array:
        out = np.empty((len(rows), len(self.trees.base)))

        def run(start: int, stop: int) -> None:
            out[start:stop] = predict_raw(self.trees, _with_flags(rows, self.lanes, start, stop).T)

        map_rows(run, len(rows), n_threads, work_per_row=20 * self.trees.n_trees)
        return out


class BoosterForm:
    def __init__(self, baker: Baker) -> None:
        feature_map, trees = baker.feature_map, baker.feature_map.trees
        self._baker, self._trees = baker, trees
        self.fixed, self.flagged = find_fixed_cells(feature_map)
        self.prepare = feature_map.read.column_by_column()
        self._lanes = [self.prepare.lane[j] for j in self.flagged]
        self._source = Source.of(trees, _with_levels_sent(trees, feature_map.images))

    def bake(self, noise: Noise, value: Array) -> BakedBooster:
        moved = self._baker.thresholds(noise)
        trees = replace(self._trees, value=value)
        return BakedBooster(baked_copies(trees, self._source, self.fixed, moved), self._lanes)

    def routes(self, noise: Noise) -> Callable[[Rows, int, int, int, Array], Array]:
        moved = self._baker.thresholds(noise)

        def goes_left(rows: Rows, start: int, stop: int, draw: int, splits: Array) -> Array:
            given = np.ascontiguousarray(_with_flags(rows, self._lanes, start, stop))
            return routes_of(self._source, self.fixed, moved[draw], splits.astype(np.int64), given)

        return goes_left


def _with_flags(rows: Rows, lanes: list[int], start: int, stop: int) -> Array:
    """(features, rows): the model's own, and then the flags."""
    parts = rows.features[:, start:stop], rows.bins[lanes, start:stop] >= 0
    return np.concatenate(parts, dtype=np.float64)


def _with_levels_sent(trees: Trees, images: dict[int, Array]) -> Array:
    """The sets as they are, then with all the movable levels sent left, then sent right."""
    splits = np.flatnonzero(trees.category_set >= 0)
    codes = {
        f: images[f][images[f] >= 0].astype(np.intp)
        for f in np.unique(trees.feature[splits]).tolist()
        if f in images
    }
    width = max([trees.sets.shape[1], *(int(each.max(initial=0)) + 2 for each in codes.values())])
    sets = np.pad(trees.sets, [(0, 0), (0, width - trees.sets.shape[1])], mode="edge")
    levels = np.zeros_like(sets)
    for f, own in codes.items():
        levels[np.ix_(trees.category_set[splits[trees.feature[splits] == f]], own)] = True
    return np.concatenate([sets, sets | levels, sets & ~levels])
