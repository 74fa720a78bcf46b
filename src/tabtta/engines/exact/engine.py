"""The exact engine: the expectation of a sum of trees under the noise, in closed form."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtta._utils.jit import kernel, map_rows
from tabtta._utils.simd import LANES, load, store, where
from tabtta._utils.typing import Array
from tabtta.engines.base import Averaging, TreeEngine
from tabtta.engines.exact.program import ALWAYS, NEVER, Program, build_program
from tabtta.engines.exact.questions import Questions, ask, fill_table
from tabtta.engines.feature_map import FeatureMap
from tabtta.engines.rows import Rows
from tabtta.engines.smoothing import Smoothing
from tabtta.models.view import ModelView

# Rows are taken in blocks, one row a vector lane, so that a block's table stays in cache.
_TABLE_BYTES = 1 << 23
_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-30)


@dataclass(frozen=True)
class Expectation:
    """The exact engine at one smoothing."""

    arguments: tuple[Any, ...]
    base: Array
    program: Program

    def __call__(self, rows: Rows, n_threads: int = 1) -> Array:
        out = np.zeros((len(self.base), len(rows)))
        program = self.program
        fit = _TABLE_BYTES // (4 * len(program.questions))
        width = LANES * min(-(-len(rows) // LANES), max(2, min(8, fit // LANES)))

        def run(start: int, stop: int) -> None:
            sizes = start, stop, program.depth, width
            _expect(rows.features, rows.bins, *sizes, out, *self.arguments)

        map_rows(run, len(rows), n_threads, work_per_row=len(program.steps) // 8)
        return np.asarray(out.T + self.base)


class ExactEngine(TreeEngine):
    name = "exact"

    def __init__(self, view: ModelView, feature_map: FeatureMap, averaging: Averaging) -> None:
        reason = "the average over the noise has a closed form for these trees"
        super().__init__(view, feature_map, averaging, reason)
        self._program = build_program(feature_map)

    def _run(self, smoothing: Smoothing) -> Expectation:
        value, trees, program = self.leaf_values(smoothing), self.feature_map.trees, self._program
        # What all of a tree's leaves have in common stays in double precision.
        is_leaf, first = (trees.feature < 0)[:, None], trees.offsets[:-1]
        least = np.minimum.reduceat(np.where(is_leaf, value, np.inf), first)
        common = np.clip(0, least, np.maximum.reduceat(np.where(is_leaf, value, -np.inf), first))
        centred = np.where(is_leaf, value - np.repeat(common, np.diff(trees.offsets), axis=0), 0)
        base = trees.base.copy()
        np.add.at(base, trees.output[:, None] + np.arange(value.shape[1]), common)

        arguments = (
            ask(self.feature_map, program, smoothing.noise), program.steps, program.step_offsets,
            trees.output, np.ascontiguousarray(centred.T, np.float32),
        )  # fmt: skip
        return Expectation(arguments, base, program)


@kernel
def _expect(
    features: Array, bins: Array, start: int, stop: int, n_places: int, width: int, out: Array,
    asked: Questions, steps: Array, step_offsets: Array, output: Array, value: Array,
) -> None:  # fmt: skip
    """Add each tree's expected value for rows ``start:stop`` to ``out`` (outputs, rows)."""
    stack = len(asked.questions)
    table = np.empty((stack + n_places, width), np.float32)
    for first in range(start, stop, width):
        n = min(width, stop - first)
        fill_table(asked, features, bins, first, n, table)
        for k in range(len(value)):
            _sweep(steps, step_offsets, output, k, value[k], stack, n, table, out, first)


@kernel
def _sweep(
    steps: Array, step_offsets: Array, output: Array, k: int, value: Array, stack: int, n: int,
    table: Array, out: Array, first: int,
) -> None:  # fmt: skip
    """Give each node the value ``p left + (1 - p) right``. The stack follows the table.

    In that form a side that is never taken adds no rounding, however large it is.
    """
    for tree in range(len(output)):
        for s in range(step_offsets[tree], step_offsets[tree + 1]):
            step = steps[np.uint64(s)]
            chance, low, high, to = step.chance, step.low, step.high, stack + step.place
            left, right = step.left, step.right
            u, v = value[np.uint64(max(~left, 0))], value[np.uint64(max(~right, 0))]
            for i in range(0, n, LANES):
                p = load(table, chance, i)
                if low != NEVER or high != ALWAYS:
                    # A row that cannot reach this node only needs a finite answer.
                    least = load(table, low, i)
                    room = load(table, high, i) - least
                    p = (p - least) / where(room > _TINY, room, _TINY)
                    p = where(p > _ZERO, p, _ZERO)
                    p = where(p < _ONE, p, _ONE)
                lefts = p * u if left < 0 else p * load(table, stack + left, i)
                rights = (_ONE - p) * v if right < 0 else (_ONE - p) * load(table, stack + right, i)
                store(table, to, i, lefts + rights)
        if step_offsets[tree + 1] > step_offsets[tree]:
            total, root = out[output[tree] + k, first : first + n], np.uint64(stack)
            for i in range(n):
                total[i] += table[root, i]
