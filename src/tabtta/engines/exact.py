"""The exact engine: the expectation of a sum of trees under the noise, in closed form."""

from dataclasses import dataclass

import numpy as np

from tabtta._jit import kernel, map_rows
from tabtta._typing import Array
from tabtta.engines.exact_program import (
    ALWAYS,
    BELOW,
    LESSER,
    LEVELS,
    MEMBER,
    NEVER,
    SHIFTED,
    Program,
    build_program,
)  # fmt: skip
from tabtta.engines.restating import Restated, Rows
from tabtta.noise.law import Noise
from tabtta.noise.numeric import REACH, triweight_cdf

# Rows are taken in blocks, one row a vector lane, so that a block's table stays in cache.
_TABLE_BYTES = 1 << 21
_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-30)


@dataclass(frozen=True)
class Expectation:
    """The exact engine at one setting."""

    arguments: tuple[Array, ...]
    base: Array
    program: Program

    def __call__(self, rows: Rows, n_threads: int = 1) -> Array:
        out = np.zeros((len(self.base), len(rows)))
        program = self.program
        fit = _TABLE_BYTES // (4 * len(program.questions))
        lanes = min(len(rows), max(64, min(256, fit // 32 * 32)))

        def run(start: int, stop: int) -> None:
            table = np.empty((len(program.questions) + program.depth + 1, lanes), np.float32)
            _expect(rows.features, rows.cells, start, stop, table, out, *self.arguments)

        map_rows(run, len(rows), n_threads, work_per_row=len(program.steps) // 8)
        return np.asarray(out.T + self.base)


class ExactEngine:
    def __init__(self, restated: Restated) -> None:
        self.restated, self.prepare = restated, restated.read
        self._program = build_program(restated)

    def configure(self, noise: Noise, value: Array) -> Expectation:
        restated, trees, program = self.restated, self.restated.trees, self._program
        questions, numeric = program.questions, noise.schema.is_numeric
        (scores, score_starts), (up, starts), down = restated.scales(noise)

        # The last entry serves the features that no variable moves.
        rates = np.zeros(len(numeric) + 1, np.float32)
        for v in np.flatnonzero(noise.strengths):
            width = max(REACH * noise.strengths[v], 1e-30)
            rates[v] = 1 / width if numeric[v] else noise.redraw_of(v).rate

        shifted = questions[questions["kind"] == SHIFTED]
        places = starts[restated.variable_of[shifted["feature"]]] + shifted["first"]
        edges = np.zeros((2, len(questions)), np.float32)
        # Rounded outward, so that single precision cannot put a row on its own edge.
        edges[:, questions["kind"] == SHIFTED] = [
            np.nextafter(up[places].astype(np.float32), np.float32(np.inf)),
            np.nextafter(down[places].astype(np.float32), np.float32(-np.inf)),
        ]

        # Single precision holds a leaf's distance from its tree's mean; the means stay double.
        is_leaf = (trees.feature < 0)[:, None]
        first = trees.offsets[:-1]
        means = np.add.reduceat(np.where(is_leaf, value, 0), first) / np.add.reduceat(
            is_leaf, first
        )
        centred = np.where(is_leaf, value - np.repeat(means, np.diff(trees.offsets), axis=0), 0)
        base = trees.base.copy()
        np.add.at(base, trees.output[:, None] + np.arange(value.shape[1]), means)

        arguments = (
            questions, edges, program.shares[int(noise.category_law == "flip")], trees.sets,
            restated.lane_of, restated.is_numeric, rates[restated.variable_of],
            scores.astype(np.float32), score_starts[restated.variable_of],
            program.steps, program.step_offsets, trees.output,
            np.ascontiguousarray(centred.T, np.float32),
        )  # fmt: skip
        return Expectation(arguments, base, program)


@kernel
def _expect(
    features: Array, cells: Array, start: int, stop: int, table: Array, out: Array,
    questions: Array, edges: Array, shares: Array, sets: Array,
    lane_of: Array, is_numeric: Array, rate: Array, scores: Array, score_start: Array,
    steps: Array, step_offsets: Array, output: Array, value: Array,
) -> None:  # fmt: skip
    """Add each tree's expected value for rows ``start:stop`` to ``out`` (outputs, rows)."""
    lanes = table.shape[1]
    x = np.empty((len(features), lanes))
    # A number's score, NaN if it stays; a level's chance of being redrawn.
    state = np.empty((len(features), lanes), np.float32)
    for first in range(start, stop, lanes):
        n = min(lanes, stop - first)
        for f in range(len(features)):
            row = features[f, first : first + n]
            for i in range(n):
                x[f, i] = row[i]
            if lane_of[f] < 0:
                continue
            cell = cells[lane_of[f], first : first + n]
            if is_numeric[f]:
                for i in range(n):
                    moves = cell[i] >= 0 and rate[f] > 0
                    state[f, i] = scores[score_start[f] + cell[i]] if moves else np.nan
            else:
                for i in range(n):
                    state[f, i] = rate[f] if cell[i] >= 0 else 0
        _answer(questions, edges, shares, sets, rate, x, state, n, table)
        for k in range(len(value)):
            _sweep(steps, step_offsets, output, k, value[k], len(questions), n, table, out, first)


@kernel
def _answer(
    questions: Array, edges: Array, shares: Array, sets: Array, rate: Array, x: Array,
    state: Array, n: int, table: Array,
) -> None:  # fmt: skip
    """Fill the table of probabilities.

    A shifted number goes left with chance ``F((edge - score) / alpha)``, where the edge is the
    one that the row must cross. A set of levels has chance ``(1 - b) [own level in it] + b share``.
    """
    for i in range(n):
        table[NEVER, i], table[ALWAYS, i] = 0, 1
    for q in range(2, len(questions)):
        question = questions[q]
        kind, f, threshold = question.kind, np.uint64(question.feature), question.threshold
        missing_left = question.missing_left != 0
        a, b, to = np.uint64(question.first), np.uint64(question.second), np.uint64(q)
        if kind == SHIFTED:
            up, down, inverse = edges[0, q], edges[1, q], rate[f]
            for i in range(n):
                left = (x[f, i] <= threshold) | (missing_left & np.isnan(x[f, i]))
                chance = triweight_cdf(((up if left else down) - state[f, i]) * inverse)
                table[to, i] = (_ONE if left else _ZERO) if np.isnan(state[f, i]) else chance
        elif kind == BELOW:
            for i in range(n):
                left = (x[f, i] <= threshold) | (missing_left & np.isnan(x[f, i]))
                table[to, i] = _ONE if left else _ZERO
        elif kind == MEMBER:
            other = sets.shape[1] - 1
            for i in range(n):
                code = np.uint64(x[f, i] if 0 <= x[f, i] < other else other)
                table[to, i] = missing_left if np.isnan(x[f, i]) else sets[a, code]
        elif kind == LEVELS:
            side, before, after = np.float32(question.side), shares[a], shares[q]
            for i in range(n):
                kept = table[a, i] - state[f, i] * before if table[b, i] == side else _ZERO
                table[to, i] = kept + state[f, i] * after
        else:
            for i in range(n):
                lesser = (table[a, i] < table[b, i]) == (kind == LESSER)
                table[to, i] = table[a, i] if lesser else table[b, i]


@kernel
def _sweep(
    steps: Array, step_offsets: Array, output: Array, k: int, value: Array, stack: int, n: int,
    table: Array, out: Array, first: int,
) -> None:  # fmt: skip
    """Give each node the value ``right + p (left - right)``. The stack follows the table."""
    spare = np.uint64(len(table) - 1)
    for tree in range(len(output)):
        for s in range(step_offsets[tree], step_offsets[tree + 1]):
            step = steps[s]
            p, low, high = np.uint64(step.chance), np.uint64(step.low), np.uint64(step.high)
            if step.low != NEVER or step.high != ALWAYS:
                for i in range(n):
                    # A row that cannot reach this node only needs a finite answer.
                    room = table[high, i] - table[low, i]
                    given = (table[p, i] - table[low, i]) / (room if room > _TINY else _TINY)
                    given = given if given > _ZERO else _ZERO
                    table[spare, i] = given if given < _ONE else _ONE
                p = spare
            to = np.uint64(stack + step.place)
            left, right = np.uint64(stack + step.left), np.uint64(stack + step.right)
            if step.left < 0 and step.right < 0:
                u, v = value[~step.left], value[~step.right]
                for i in range(n):
                    table[to, i] = v + table[p, i] * (u - v)
            elif step.left < 0:
                u = value[~step.left]
                for i in range(n):
                    table[to, i] = table[right, i] + table[p, i] * (u - table[right, i])
            elif step.right < 0:
                v = value[~step.right]
                for i in range(n):
                    table[to, i] = v + table[p, i] * (table[left, i] - v)
            else:
                for i in range(n):
                    table[to, i] = table[right, i] + table[p, i] * (
                        table[left, i] - table[right, i]
                    )
        if step_offsets[tree + 1] > step_offsets[tree]:
            total, root = out[output[tree] + k, first : first + n], np.uint64(stack)
            for i in range(n):
                total[i] += table[root, i]
