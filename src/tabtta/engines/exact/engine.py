"""The exact engine: the expectation of a sum of trees under the noise, in closed form."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from tabtta._utils.jit import map_rows
from tabtta._utils.simd import LANES, blank_table
from tabtta._utils.typing import Array
from tabtta.engines.base import Averaging, TreeEngine
from tabtta.engines.exact.program import build_program
from tabtta.engines.exact.questions import Questions, ask
from tabtta.engines.exact.sweep import Leaves, Schedule, plan_sweep, sweep_rows
from tabtta.engines.exact.walk import Walk, plan_walk, walk_rows
from tabtta.engines.feature_map import FeatureMap
from tabtta.engines.rows import Rows
from tabtta.engines.smoothing import Smoothing
from tabtta.models.view import ModelView

# Rough costs in nanoseconds: of a split and of a question for a block of rows, and of a split that
# one row visits and a question that it answers.
_BLOCK_SPLIT, _BLOCK_QUESTION, _VISIT, _ANSWER = 2.5, 4.0, 5.0, 0.6


@dataclass(frozen=True)
class Expectation:
    """The exact engine at one smoothing. Rows go singly or in blocks, whichever costs less."""

    asked: Questions
    base: Array
    schedule: Schedule
    swept: Leaves
    height: int
    walk: Walk
    sides: Array
    least_share: float  # of the splits that a row reaches, which it does with no noise; roughly

    def __call__(self, rows: Rows, n_threads: int = 1) -> Array:
        n_rows = rows.features.shape[1]
        out = np.empty((n_rows, len(self.base)))
        if n_rows == 1:
            self._singly(rows.features, rows.bins, 0, 1, 1.0, out)
        else:
            n_splits, n_questions = self.sides.size // 2 + 1, len(self.asked.questions)
            block = _BLOCK_SPLIT * n_splits + _BLOCK_QUESTION * n_questions

            def run(start: int, stop: int) -> None:
                by_row = block / max(1, min(stop - start, LANES)) - _ANSWER * n_questions
                if (share := by_row / (_VISIT * n_splits)) > self.least_share:
                    start = self._singly(rows.features, rows.bins, start, stop, share, out)
                if start < stop:
                    given = self.asked, rows.features, rows.bins, start, stop
                    sweep_rows(*given, self.schedule, self.swept, blank_table(self.height), out)

            map_rows(run, n_rows, n_threads, work_per_row=int(block / LANES))
        out += self.base
        return out

    @cached_property
    def _singly(self) -> Callable[..., int]:
        """`walk_rows`, on plain tuples: Numba takes microseconds to recognise a named one."""
        plain: list[Any] = [tuple(named) for named in (self.asked, self.schedule, self.walk)]
        asked, schedule, walk = plain
        return partial(walk_rows, asked, schedule, self.swept, self.height, walk, self.sides)


class ExactEngine(TreeEngine):
    name = "exact"

    def __init__(self, view: ModelView, feature_map: FeatureMap, averaging: Averaging) -> None:
        reason = "the average over the noise has a closed form for these trees"
        super().__init__(view, feature_map, averaging, reason)
        self.program, trees = build_program(feature_map), feature_map.trees
        self._sweep = plan_sweep(self.program, trees.output)
        self._walk = plan_walk(self.program, trees.output)
        sizes = np.diff(self.program.step_offsets)
        self._least_share = float(np.log2(sizes + 1).sum() / max(1, sizes.sum()))

        # Each list of leaves as positions among all the leaves, of which one more holds zero.
        self._leaves = np.flatnonzero(trees.feature < 0)
        self._firsts = np.searchsorted(self._leaves, trees.offsets)
        position = np.full(trees.n_nodes + 1, len(self._leaves), np.int32)
        position[self._leaves] = np.arange(len(self._leaves))
        walked = (~self.program.children).clip(-1)
        self._lists = [position[nodes] for nodes in (*self._sweep.leaves, walked)]

    def _run(self, smoothing: Smoothing) -> Expectation:
        asked = ask(self.feature_map, self.program, smoothing.noise)
        return self.expectation(asked, self.leaf_values(smoothing))

    def expectation(self, asked: Questions, value: Array) -> Expectation:
        """The engine for a noise that is already asked, and any `Trees.value`."""
        trees, firsts = self.feature_map.trees, self._firsts
        value = value.take(self._leaves, axis=0)
        # What all of a tree's leaves have in common stays in double precision.
        common = np.clip(0, *(f.reduceat(value, firsts[:-1]) for f in (np.minimum, np.maximum)))
        base = trees.base.copy()
        np.add.at(base, trees.output[:, None] + np.arange(value.shape[1]), common)
        centred = np.zeros((value.shape[1], len(value) + 1), np.float32)
        centred[:, :-1] = (value - np.repeat(common, np.diff(firsts), axis=0)).T
        *swept, sides = (centred.take(each, axis=1) for each in self._lists)
        schedule, _, height = self._sweep
        return Expectation(
            asked, base, schedule, tuple(swept), height, self._walk, sides, self._least_share
        )
