"""Shapley values of what a tree engine predicts, with no sampling."""

import numpy as np

from tabtta._utils.jit import map_rows
from tabtta._utils.simd import LANES
from tabtta._utils.typing import Array
from tabtta.calibration.maps import Line
from tabtta.columns.table import Table
from tabtta.engines.base import TreeEngine
from tabtta.engines.smoothing import Smoothing
from tabtta.explanation.routes import routes_of
from tabtta.explanation.shapley import add_values, lay_out

_TABLE_BYTES = 1 << 23
_MOST_VECTORS = 7  # odd, so that a table's rows do not fall on the same lines of the cache


class TreeValues:
    """One model's values and base values. `group_of` gives the group of each of its columns."""

    def __init__(self, engine: TreeEngine, smoothing: Smoothing, group_of: Array, n_groups: int):
        feature_map, self._n_groups = engine.feature_map, n_groups
        self._prepare, self.chunk_rows = engine.prepare, engine.chunk_rows
        self._routes = routes = routes_of(engine, smoothing.noise)
        player_of = group_of[feature_map.column_of]
        value = engine.leaf_values(smoothing)
        self._walks, self._base = lay_out(feature_map.trees, value, player_of, routes.rows)
        self._block = LANES * min(
            _MOST_VECTORS, max(1, _TABLE_BYTES // (4 * LANES * routes.height))
        )
        line = smoothing.calibration
        self._line = line if isinstance(line, Line) and line.placement == "output" else None

    def __call__(self, table: Table, n_threads: int) -> tuple[Array, Array]:
        prepared, routes = self._prepare(table), self._routes
        values = np.zeros((len(table), self._n_groups, len(self._base)))

        def run(start: int, stop: int) -> None:
            for first in range(start, stop, self._block):
                last = min(stop, first + self._block)
                for trees_and_table in routes.tables(prepared, first, last):
                    add_values(self._walks, *trees_and_table, values[first:last])

        work = len(self._walks.visits) * routes.n_draws // 4
        map_rows(run, len(table), min(n_threads, -(-len(table) // LANES)), work)
        values /= routes.n_draws
        if self._line is None:
            return values, self._base
        return _through(self._line, values, self._base)


def _through(line: Line, values: Array, base: Array) -> tuple[Array, Array]:
    """Where a line is bent at a bound, a row's values keep their proportions."""
    after = line(base[None])[0]
    if line.bounds is None and line.blend is None:
        return values * line.slope, after
    total = values.cumsum(axis=1)[:, -1]  # `sum` picks its order by the array's shape
    slope = np.full(total.shape, line.slope)
    is_clear = np.abs(total) > 1e-9 * np.abs(base)
    np.divide(line(base + total) - after, total, out=slope, where=is_clear)
    return values * slope[:, None], after
