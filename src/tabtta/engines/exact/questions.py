"""The table of chances: for each of a program's questions, its answer for a block of rows."""

from typing import NamedTuple

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.simd import LANES, load, store, where
from tabtta._utils.typing import Array
from tabtta.engines.exact.program import (
    ALWAYS,
    BELOW,
    LESSER,
    LEVELS,
    MEMBER,
    NEVER,
    SHIFTED,
    Program,
)  # fmt: skip
from tabtta.engines.feature_map import FeatureMap
from tabtta.noise.law import Noise
from tabtta.noise.numeric import REACH, triweight_cdf

_ZERO, _ONE = np.float32(0), np.float32(1)
_FAR, _LOWEST, _HIGHEST = np.float32(1e30), np.int32(-(2**31)), np.int32(2**31 - 1)


class Questions(NamedTuple):
    """A program's questions under one noise. Scores and edges are in units of the noise's reach."""

    questions: Array
    edges: Array  # (2, questions): for SHIFTED, the score at which a row leaves the left, the right
    shares: Array
    sets: Array
    lane_of: Array  # this and the next three are by feature
    is_numeric: Array
    rate: Array  # one over a number's reach, or a level's chance of a redraw; 0 if it is fixed
    score_start: Array
    scores: Array


def ask(feature_map: FeatureMap, program: Program, noise: Noise) -> Questions:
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
    unit = np.where(rates > 0, rates, 1)
    scores = scores * np.repeat(unit[:-1], np.diff(score_starts))
    up, down = up[places] * unit[variables], down[places] * unit[variables]
    edges = np.zeros((2, len(questions)), np.float32)
    # Rounded outward, so that single precision cannot put a row on its own edge.
    edges[:, questions["kind"] == SHIFTED] = [
        np.nextafter(up.astype(np.float32), np.float32(np.inf)),
        np.nextafter(down.astype(np.float32), np.float32(-np.inf)),
    ]

    return Questions(
        questions, edges, program.shares[int(noise.category_law == "flip")], feature_map.trees.sets,
        feature_map.lane_of, feature_map.is_numeric,
        rates[feature_map.variable_of].astype(np.float32),
        score_starts[feature_map.variable_of], scores.astype(np.float32),
    )  # fmt: skip


@kernel
def fill_table(
    asked: Questions, features: Array, bins: Array, first: int, n: int, table: Array
) -> None:
    """Set ``table[q, i]`` to the chance of question q for row ``first + i``, for each i below n.

    The table is float32, with a row for each question or more, and a multiple of `LANES` wide.
    Lanes past the last row get finite numbers that mean nothing, up to the next such multiple.
    """
    questions, edges, shares, sets, lane_of, is_numeric, rate, score_start, scores = asked
    width = table.shape[1]
    x, keys, state = (
        np.zeros(width),
        np.zeros((3, width), np.int32),
        np.zeros((2, width), np.float32),
    )
    for i in range(width):
        table[NEVER, i], table[ALWAYS, i] = 0, 1
    # Questions come variable by variable, and mostly feature by feature.
    q = 2
    while q < len(questions):
        f = questions[q].feature
        given, own = features[f, first : first + n], bins[max(lane_of[f], 0), first:]
        for i in range(n):
            x[i] = given[i]
        _ready(x[:n], own, is_numeric[f], rate[f], scores[score_start[f] :], keys, state)
        q = _answer(questions, q, edges, shares, sets, x, keys, state, n, table)


@kernel
def _halves(x: float) -> tuple[np.int32, np.int32]:
    """Two integers that sort, first and then second, as the float does.

    Comparing doubles would halve the width of every vector in the loop that does it.
    """
    bits = np.float64(x + 0.0).view(np.int64)  # adding zero turns -0 into 0
    bits ^= (bits >> 63) & 0x7FFFFFFFFFFFFFFF
    return np.int32(bits >> 32), np.int32(bits ^ 0x80000000)


@kernel
def _ready(
    x: Array, bins: Array, numeric: bool, rate: float, scores: Array, keys: Array, state: Array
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
        moves = (bins[i] >= 0) & (rate > 0)
        if numeric:
            score = scores[np.uint64(max(bins[i], 0))]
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
