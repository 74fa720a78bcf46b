"""The chance that each row takes each split, as each tree engine has it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.simd import LANES, blank_table
from tabtta._utils.typing import Array
from tabtta.engines.baked.engine import BakedEngine
from tabtta.engines.base import TreeEngine
from tabtta.engines.exact.engine import ExactEngine
from tabtta.engines.exact.program import ALWAYS, NEVER
from tabtta.engines.exact.questions import ask, fill_table
from tabtta.engines.symmetric.engine import SymmetricEngine
from tabtta.noise.law import Noise
from tabtta.trees.flat import Trees

_SPLITS_AT_ONCE = 1 << 12
# Ranges of trees, each with a table of chances for the rows from a start to a stop.
Tables = Callable[[Any, int, int], Iterator[tuple[int, int, Array]]]


@dataclass(frozen=True)
class Routes:
    rows: Array  # (nodes, 3): each split's rows of its table, as `lay_out` takes them
    tables: Tables  # every tree comes once for each draw
    height: int  # of the largest table
    n_draws: int = 1


def routes_of(engine: TreeEngine, noise: Noise) -> Routes:
    if isinstance(engine, BakedEngine):
        return _drawn(engine.feature_map.trees, engine.routes(noise), engine.n_draws)
    if isinstance(engine, SymmetricEngine):
        return _symmetric(engine, noise)
    assert isinstance(engine, ExactEngine)
    return _exact(engine, noise)


def _exact(engine: ExactEngine, noise: Noise) -> Routes:
    trees, program = engine.feature_map.trees, engine.program
    asked, height = ask(engine.feature_map, program, noise), len(program.questions)

    def tables(rows: Any, start: int, stop: int) -> Iterator[tuple[int, int, Array]]:
        table = _blank(height, stop - start)
        fill_table(asked, rows.features, rows.bins, start, stop - start, table)
        yield 0, trees.n_trees, table

    return Routes(_by_node(program.steps, program.depth, trees.left), tables, height)


def _drawn(trees: Trees, goes_left: Callable[..., Array], n_draws: int) -> Routes:
    """In one draw every chance is 0 or 1. Each split has a row, so trees come a few at a time."""
    splits = np.flatnonzero(trees.feature >= 0)
    before = np.searchsorted(splits, trees.offsets)
    firsts = np.unique(before[:-1] // _SPLITS_AT_ONCE, return_index=True)[1].tolist()
    ranges = list(zip(firsts, [*firsts[1:], trees.n_trees], strict=True))
    parts = [(first, last, splits[before[first] : before[last]]) for first, last in ranges]
    places = np.zeros(trees.n_nodes, int)
    for *_, nodes in parts:
        places[nodes] = np.arange(len(nodes))

    def tables(prepared: Any, start: int, stop: int) -> Iterator[tuple[int, int, Array]]:
        for first, last, nodes in parts:
            table = _blank(2 + len(nodes), stop - start)
            for draw in range(n_draws):
                table[2:, : stop - start] = goes_left(prepared, start, stop, draw, nodes)
                yield first, last, table

    return Routes(_certain(places), tables, int(places.max()) + 3, n_draws)


def _symmetric(engine: SymmetricEngine, noise: Noise) -> Routes:
    """All the splits at one depth of a tree share a row."""
    script = engine.script(noise)
    n_draws, n_splits = script.asked.shape

    def tables(rows: Any, start: int, stop: int) -> Iterator[tuple[int, int, Array]]:
        goes_right, table = (
            engine.goes_right(script, rows, start, stop),
            _blank(2 + n_splits, stop - start),
        )
        for asked in script.asked:
            table[2:, : stop - start] = goes_right[asked] == 0
            yield 0, engine.n_trees, table

    return Routes(_certain(engine.split_of), tables, 2 + n_splits + script.height // 4, n_draws)


def _certain(places: Array) -> Array:
    """The rows of splits whose answers do not depend on the path."""
    return np.column_stack(np.broadcast_arrays(2 + places, NEVER, ALWAYS))


def _blank(height: int, n_rows: int) -> Array:
    table = blank_table(height, -(-n_rows // LANES) * LANES)
    table[ALWAYS] = 1
    return table


@kernel
def _by_node(steps: Array, depth: int, left: Array) -> Array:
    """A step does not name its node, but that is the parent of its left child."""
    parent, rows = np.zeros(len(left), np.int32), np.zeros((len(left), 3), np.int32)
    for node in np.flatnonzero(left >= 0):
        parent[left[node]] = node
    at = np.zeros(depth + 1, np.int32)
    for step in steps:
        node = at[step.place] = parent[~step.left if step.left < 0 else at[step.left]]
        rows[node, 0], rows[node, 1], rows[node, 2] = step.chance, step.low, step.high
    return rows
