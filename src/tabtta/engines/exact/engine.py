"""The exact engine: the expectation of a sum of trees under the noise, in closed form."""

from dataclasses import dataclass

import numpy as np

from tabtta._utils.jit import kernel, map_rows
from tabtta._utils.simd import LANES, load, store, where
from tabtta._utils.typing import Array
from tabtta.engines.base import Averaging, TreeEngine
from tabtta.engines.exact.program import (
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
from tabtta.engines.feature_map import FeatureMap
from tabtta.engines.rows import Rows
from tabtta.engines.smoothing import Smoothing
from tabtta.models.view import ModelView
from tabtta.noise.numeric import REACH, triweight_cdf

# Rows are taken in blocks, one row a vector lane, so that a block's table stays in cache.
_TABLE_BYTES = 1 << 23
_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-30)
_FAR, _LOWEST, _HIGHEST = np.float32(1e30), np.int32(-(2**31)), np.int32(2**31 - 1)


@dataclass(frozen=True)
class Expectation:
    """The exact engine at one smoothing."""

    arguments: tuple[Array, ...]
    base: Array
    program: Program

    def __call__(self, rows: Rows, n_threads: int = 1) -> Array:
        out = np.zeros((len(self.base), len(rows)))
        program = self.program
        fit = _TABLE_BYTES // (4 * len(program.questions))
        width = LANES * min(-(-len(rows) // LANES), max(2, min(8, fit // LANES)))

        def run(start: int, stop: int) -> None:
            sizes = start, stop, program.depth, width
            _expect(rows.features, rows.cells, *sizes, out, *self.arguments)

        map_rows(run, len(rows), n_threads, work_per_row=len(program.steps) // 8)
        return np.asarray(out.T + self.base)


class ExactEngine(TreeEngine):
    name = "exact"

    def __init__(self, view: ModelView, feature_map: FeatureMap, averaging: Averaging) -> None:
        reason = "the average over the noise has a closed form for these trees"
        super().__init__(view, feature_map, averaging, reason)
        self._program = build_program(feature_map)

    def _run(self, smoothing: Smoothing) -> Expectation:
        noise, value = smoothing.noise, self.leaf_values(smoothing)
        feature_map, trees, program = self.feature_map, self.feature_map.trees, self._program
        questions, numeric = program.questions, noise.schema.is_numeric
        (scores, score_starts), (up, starts), down = feature_map.scales(noise)

        # The last entry serves the features that no variable moves.
        rates = np.zeros(len(numeric) + 1)
        for v in np.flatnonzero(noise.strengths):
            width = max(REACH * noise.strengths[v], 1e-12)
            rates[v] = 1 / width if numeric[v] else noise.redraw_of(int(v)).rate

        shifted = questions[questions["kind"] == SHIFTED]
        variables = feature_map.variable_of[shifted["feature"]]
        places = starts[variables] + shifted["first"]
        # Scores and edges are in units of the kernel's reach.
        unit = np.where(rates > 0, rates, 1)
        scores = scores * np.repeat(unit[:-1], np.diff(score_starts))
        up, down = up[places] * unit[variables], down[places] * unit[variables]
        edges = np.zeros((2, len(questions)), np.float32)
        # Rounded outward, so that single precision cannot put a row on its own edge.
        edges[:, questions["kind"] == SHIFTED] = [
            np.nextafter(up.astype(np.float32), np.float32(np.inf)),
            np.nextafter(down.astype(np.float32), np.float32(-np.inf)),
        ]

        # What all of a tree's leaves have in common stays in double precision.
        is_leaf, first = (trees.feature < 0)[:, None], trees.offsets[:-1]
        least = np.minimum.reduceat(np.where(is_leaf, value, np.inf), first)
        common = np.clip(0, least, np.maximum.reduceat(np.where(is_leaf, value, -np.inf), first))
        centred = np.where(is_leaf, value - np.repeat(common, np.diff(trees.offsets), axis=0), 0)
        base = trees.base.copy()
        np.add.at(base, trees.output[:, None] + np.arange(value.shape[1]), common)

        arguments = (
            questions, edges, program.shares[int(noise.category_law == "flip")], trees.sets,
            feature_map.lane_of, feature_map.is_numeric, rates[feature_map.variable_of].astype(np.float32),
            scores.astype(np.float32), score_starts[feature_map.variable_of],
            program.steps, program.step_offsets, trees.output,
            np.ascontiguousarray(centred.T, np.float32),
        )  # fmt: skip
        return Expectation(arguments, base, program)


@kernel
def _halves(x: float) -> tuple[np.int32, np.int32]:
    """Two integers that sort, first and then second, as the float does.

    Comparing doubles would halve the width of every vector in the loop that does it.
    """
    bits = np.float64(x + 0.0).view(np.int64)  # adding zero turns -0 into 0
    bits ^= (bits >> 63) & 0x7FFFFFFFFFFFFFFF
    return np.int32(bits >> 32), np.int32(bits ^ 0x80000000)


@kernel
def _expect(
    features: Array, cells: Array, start: int, stop: int, n_places: int, width: int, out: Array,
    questions: Array, edges: Array, shares: Array, sets: Array,
    lane_of: Array, is_numeric: Array, rate: Array, scores: Array, score_start: Array,
    steps: Array, step_offsets: Array, output: Array, value: Array,
) -> None:  # fmt: skip
    """Add each tree's expected value for rows ``start:stop`` to ``out`` (outputs, rows).

    A block has ``width`` rows, a multiple of `LANES`. Lanes past the last row hold stale numbers,
    which are computed on and never read.
    """
    table, x = np.empty((len(questions) + n_places, width), np.float32), np.zeros(width)
    keys, state = np.zeros((3, width), np.int32), np.zeros((2, width), np.float32)
    for i in range(width):
        table[NEVER, i], table[ALWAYS, i] = 0, 1
    for first in range(start, stop, width):
        n = min(width, stop - first)
        # Questions come variable by variable, and mostly feature by feature.
        q = 2
        while q < len(questions):
            f = questions[q].feature
            given, cell = features[f, first : first + n], cells[max(lane_of[f], 0), first:]
            for i in range(n):
                x[i] = given[i]
            _ready(x[:n], cell, is_numeric[f], rate[f], scores[score_start[f] :], keys, state)
            q = _answer(questions, q, edges, shares, sets, x, keys, state, n, table)
        for k in range(len(value)):
            _sweep(steps, step_offsets, output, k, value[k], len(questions), n, table, out, first)


@kernel
def _ready(
    x: Array, cell: Array, numeric: bool, rate: float, scores: Array, keys: Array, state: Array
) -> None:
    """Get one feature of a block ready.

    The keys are its high half with NaN on top, the same with NaN at the bottom, and its low half.
    A number's state is its score as seen from the left and from the right: one that never moves
    is out of reach of both. A level's state is its chance of being redrawn.
    """
    for i in range(len(x)):
        high, keys[2, i] = _halves(x[i])
        keys[0, i] = _HIGHEST if np.isnan(x[i]) else high
        keys[1, i] = _LOWEST if np.isnan(x[i]) else high
    for i in range(len(x)):
        moves = (cell[i] >= 0) & (rate > 0)
        if numeric:
            score = scores[np.uint64(max(cell[i], 0))]
            state[0, i], state[1, i] = score if moves else -_FAR, score if moves else _FAR
        else:
            state[0, i] = rate if moves else 0


@kernel
def _answer(
    questions: Array, q: int, edges: Array, shares: Array, sets: Array, x: Array, keys: Array,
    state: Array, n: int, table: Array,
) -> int:  # fmt: skip
    """Fill the table from question q on, as long as the feature is the same. Gives the next q.

    A shifted number goes left with chance ``F((edge - score) / alpha)``, where the edge is the
    one that the row must cross. A set of levels has chance ``(1 - b) [own level in it] + b share``.
    """
    feature = questions[q].feature
    while q < len(questions) and questions[q].feature == feature:
        question = questions[q]
        kind, nan, a, b = question.kind, question.missing_left, question.first, question.second
        if kind in (SHIFTED, BELOW):
            high, low = _halves(question.threshold)
            above, up, down = np.int32(high + 1), edges[0, q], edges[1, q]
            for i in range(0, n, LANES):
                left = load(keys, nan, i) < where(load(keys, 2, i) <= low, above, high)
                if kind == BELOW:
                    store(table, q, i, where(left, _ONE, _ZERO))
                else:
                    gap = where(left, up - load(state, 0, i), down - load(state, 1, i))
                    store(table, q, i, triweight_cdf(gap))
        elif kind == MEMBER:
            other, chances = sets.shape[1] - 1, table[q]
            for i in range(min(n + LANES, len(x))):
                code = np.uint64(x[i] if 0 <= x[i] < other else other)
                chances[i] = nan != 0 if np.isnan(x[i]) else sets[np.uint64(a), code]
        elif kind == LEVELS:
            side, before, after = np.float32(question.side), shares[a], shares[q]
            for i in range(0, n, LANES):
                rate = load(state, 0, i)
                kept = where(load(table, b, i) == side, load(table, a, i) - rate * before, _ZERO)
                store(table, q, i, kept + rate * after)
        else:
            for i in range(0, n, LANES):
                u, v = load(table, a, i), load(table, b, i)
                store(table, q, i, where(u < v, u, v) if kind == LESSER else where(u < v, v, u))
        q += 1
    return q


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
