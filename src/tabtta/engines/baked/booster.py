"""A baked booster: ordinary trees, which the engine walks and an export writes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tabtta._utils.jit import map_rows
from tabtta._utils.typing import Array
from tabtta.columns.table import Table
from tabtta.engines.baked.copies import Source, baked_copies, routes_of
from tabtta.engines.baked.fixed import find_fixed_cells
from tabtta.engines.baked.thresholds import Baker
from tabtta.engines.rows import RowReader
from tabtta.noise.law import Noise
from tabtta.trees.flat import Trees
from tabtta.trees.walk import predict_raw


@dataclass(frozen=True)
class FlagWriter:
    """Turns tables into (rows, features): the model's own, and then the flags."""

    read: RowReader
    lanes: list[int]

    def __call__(self, table: Table) -> Array:
        rows = self.read(table)
        return np.concatenate([rows.features, rows.bins[self.lanes] >= 0], dtype=np.float64).T


@dataclass(frozen=True)
class BakedBooster:
    """The baked engine at one smoothing."""

    trees: Trees

    def __call__(self, features: Array, n_threads: int = 1) -> Array:
        out = np.empty((len(features), len(self.trees.base)))

        def run(start: int, stop: int) -> None:
            out[start:stop] = predict_raw(self.trees, features[start:stop])

        map_rows(run, len(features), n_threads, work_per_row=20 * self.trees.n_trees)
        return out


class BoosterForm:
    def __init__(self, baker: Baker) -> None:
        feature_map, trees = baker.feature_map, baker.feature_map.trees
        self._baker, self._trees = baker, trees
        self.fixed, self.flagged = find_fixed_cells(feature_map)
        read = feature_map.read.column_by_column()
        self.prepare = FlagWriter(read, [read.lane[j] for j in self.flagged])
        self._source = Source.of(trees, _with_levels_sent(trees, feature_map.images))

    def bake(self, noise: Noise, value: Array) -> BakedBooster:
        moved = self._baker.thresholds(noise)
        trees = replace(self._trees, value=value)
        return BakedBooster(baked_copies(trees, self._source, self.fixed, moved))

    def routes(self, noise: Noise) -> Callable[[Array, int, int, int, Array], Array]:
        moved = self._baker.thresholds(noise)

        def goes_left(features: Array, start: int, stop: int, draw: int, splits: Array) -> Array:
            rows = np.ascontiguousarray(features[start:stop].T)
            return routes_of(self._source, self.fixed, moved[draw], splits.astype(np.int64), rows)

        return goes_left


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
