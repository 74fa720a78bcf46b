"""The table of chances: for each of a program's questions, its answer for a block of rows."""

from typing import Any, NamedTuple

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.simd import LANES, load, store, where
from tabtta._utils.typing import Array
from tabtta.engines.exact.program import (
    ALWAYS,
    BELOW,
    KEPT,
    LESSER,
    LEVELS,
    MEMBER,
    MOVED,
    NEVER,
    SHIFTED,
    SPAN,
    STAYS,
    Program,
)  # fmt: skip
from tabtta.engines.feature_map import FeatureMap
from tabtta.noise.law import Noise
from tabtta.noise.numeric import REACH, triweight_cdf

_ZERO, _ONE, _TINY, _FAR = np.float32(0), np.float32(1), np.float32(1e-30), np.float32(1e30)


class Questions(NamedTuple):
    """A program's questions under one noise. Scores and edges are in units of the noise's reach."""

    questions: Array
    edges: Array  # (2, questions): the score at which a row leaves the left side, and the right
    shares: Array
    sets: Array
    lane_of: Array  # this and the next three are by feature
    is_numeric: Array
    rate: Array  # one over a number's reach, or a level's chance of a redraw; 0 if it is fixed
    score_start: Array
    scores: Array
    exits: Array  # (2, scores): how far each bin's score is from the next value up, and down
    thresholds: Array
    runs: Array


def ask(feature_map: FeatureMap, program: Program, noise: Noise) -> Questions:
    questions, numeric, variable_of = (
        program.questions,
        noise.schema.is_numeric,
        feature_map.variable_of,
    )
    (scores, score_starts), (up, starts), down = feature_map.scales(noise)

    # The last entry serves the features that no variable moves.
    rates = np.zeros(len(numeric) + 1)
    rates[:-1] = (noise.strengths != 0) / np.maximum(REACH * noise.strengths, 1e-12)
    for v in np.flatnonzero(~numeric & (noise.strengths != 0)):
        rates[v] = noise.redraw_of(int(v)).rate
    unit = np.where(rates > 0, rates, 1)
    scores = (scores * np.repeat(unit[:-1], np.diff(score_starts))).astype(np.float32)

    def edges_at(v: Any, above: Array, below: Array) -> tuple[Array, Array]:
        """Rounded outward, so that single precision cannot put a row on its own edge."""
        rising, falling = up[starts[v] + above] * unit[v], down[starts[v] + below] * unit[v]
        far = np.float32(np.inf)
        return np.nextafter(np.float32(rising), far), np.nextafter(np.float32(falling), -far)

    cuts = np.flatnonzero((questions["kind"] == SHIFTED) | (questions["kind"] == MOVED))
    n_left, edges = questions["first"][cuts], np.zeros((2, len(questions)), np.float32)
    edges[0, cuts], edges[1, cuts] = edges_at(
        variable_of[questions["feature"][cuts]], n_left, n_left
    )
    exits = np.zeros((2, len(scores) * feature_map.is_folded.any()), np.float32)
    for v in set(variable_of[feature_map.is_folded]):
        own = np.arange(score_starts[v], score_starts[v + 1])
        exits[:, own] = edges_at(v, (own - own[0] + 1) // 2, (own - own[0]) // 2) - scores[own]

    return Questions(
        questions, edges, program.shares[int(noise.category_law == "flip")], feature_map.trees.sets,
        feature_map.lane_of, feature_map.is_numeric, rates[variable_of].astype(np.float32),
        score_starts[variable_of], scores, exits, questions["threshold"].copy(), program.runs,
    )  # fmt: skip


@kernel
def conditional(chance: Any, low: Any, high: Any) -> Any:
    """``(chance - low) / (high - low)``. A row that cannot get here only needs a finite answer."""
    room = high - low
    p = (chance - low) / where(room > _TINY, room, _TINY)
    p = where(p > _ZERO, p, _ZERO)
    return where(p < _ONE, p, _ONE)


@kernel
def fill_table(
    asked: Questions, features: Array, bins: Array, first: int, n: int, table: Array
) -> None:
    """Set ``table[q, i]`` to the chance of question q for row ``first + i``, for each i below n.

    The table is float32, with a row for each question or more, and a multiple of `LANES` wide.
    Lanes past the last row get finite numbers that mean nothing, up to the next such multiple.
    A table of one dimension takes one row, and gets the same bits.

    A shifted number goes left with chance ``F((edge - score) / alpha)``, where the edge is the
    one that the row must cross. A set of levels has chance ``(1 - b) [own level in it] + b share``.
    """
    questions, edges, shares, sets, lane_of, is_numeric, rates, score_start, scores = asked[:9]
    exits, thresholds, runs = asked[9:]
    width, other = table.size // len(table), sets.shape[1] - 1
    # The keys are a feature, the same with NaN at the bottom, and the bin. A number's state is its
    # score as seen from the left and from the right: one that is fixed is out of reach of both.
    # Then comes its chance to stay. A level's state is its chance of being redrawn.
    keys, state = np.zeros((3,) + table.shape[1:]), np.zeros((3,) + table.shape[1:], np.float32)  # noqa: RUF005
    key, now, lanes = keys.reshape(3, width), state.reshape(3, width), table.reshape(-1, width)
    for i in range(0, width, LANES):
        store(table, NEVER, i, _ZERO)
        store(table, ALWAYS, i, _ONE)

    ready = -1
    for run in range(len(runs) - 1):
        start, stop = np.uint64(runs[run]), np.uint64(runs[run + 1])
        kind, f, nan = (
            questions[start].kind,
            questions[start].feature,
            questions[start].missing_left,
        )
        lane, rate, origin = np.uint64(max(lane_of[f], 0)), rates[f], score_start[f]
        if f != ready:
            ready, numeric = f, is_numeric[f]
            for i in range(n):
                x, own = (
                    features[np.uint64(f), np.uint64(first + i)],
                    bins[lane, np.uint64(first + i)],
                )
                key[0, i], key[1, i], key[2, i] = x, -np.inf if np.isnan(x) else x, own
                if own < 0 or rate == 0:
                    now[0, i], now[1, i] = -_FAR if numeric else _ZERO, _FAR
                else:
                    now[0, i] = now[1, i] = scores[np.uint64(origin + own)] if numeric else rate

        for i in range(0, n, LANES):
            x, rising, falling = load(keys, nan, i), load(state, 0, i), load(state, 1, i)
            if kind == SHIFTED:
                for q in range(start, stop):
                    gap = where(x <= thresholds[q], edges[0, q] - rising, edges[1, q] - falling)
                    store(table, q, i, triweight_cdf(gap))
                continue
            for q in range(start, stop):
                question = questions[q]
                a, b, side = question.first, question.second, question.side
                if question.kind == BELOW:
                    store(table, q, i, where(x <= thresholds[q], _ONE, _ZERO))
                elif question.kind == MEMBER:
                    for j in range(i, min(i + LANES, width)):
                        code = np.uint64(key[0, j] if 0 <= key[0, j] < other else other)
                        lanes[q, j] = nan != 0 if np.isnan(key[0, j]) else sets[np.uint64(a), code]
                elif question.kind == STAYS:
                    for j in range(i, min(i + LANES, width)):
                        now[2, j], at = _ONE, np.uint64(origin + key[2, j])
                        if j < n and now[1, j] != _FAR:
                            now[2, j] = triweight_cdf(exits[0, at]) - triweight_cdf(exits[1, at])
                    store(table, q, i, load(state, 2, i))
                elif question.kind == MOVED:
                    left = load(keys, 2, i) < 2.0 * a
                    p = triweight_cdf(where(left, edges[0, q] - rising, edges[1, q] - falling))
                    store(table, q, i, where(left, p - load(state, 2, i), p))
                else:
                    u, v = load(table, a, i), load(table, b, i)
                    if question.kind == LEVELS:
                        u = where(v == np.float32(side), u - rising * shares[a], _ZERO)
                        u = u + rising * shares[q]
                    elif question.kind == KEPT:
                        u = where(v == np.float32(side), u, _ZERO)
                    elif question.kind == SPAN:
                        u = u + (v - load(table, side, i))
                    else:
                        u = where(u < v, u, v) if question.kind == LESSER else where(u < v, v, u)
                    store(table, q, i, u)
