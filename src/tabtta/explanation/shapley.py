"""Shapley values of a sum of trees in which a row takes each split with some chance.

A *player* is a set of features that are known or unknown together. A path's factor for a player is
``a``, the row's chance of passing that player's splits, if it is known, and otherwise ``b``, the
training rows' share that did. Let each player be known with chance t, so that its factor is
``g = (1 - t) b + t a``. Its Shapley value is the derivative of the expected output by its own t,
integrated from 0 to 1. That is a polynomial of lower degree than a path has players,
so half as many Gauss-Legendre points give the integral exactly.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.simd import LANES, blank_table, load, store, where
from tabtta._utils.typing import Array
from tabtta.trees.flat import Trees

_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-30)
# Sums are kept in single precision for at least this many visits, and then moved to double.
_RUN = 4096

# A walk down a tree visits each split twice: on the way in, and on the way out.
VISIT = np.dtype(
    [
        ("leaving", "i4"), ("player", "i4"), ("depth", "i4"),
        ("side", "i4"),  # 1 if the split is a right child
        ("left", "i4"), ("right", "i4"),  # the child if it is a leaf, or else -1
        ("chance", "i4"), ("low", "i4"), ("high", "i4"),  # rows of the table of chances
        ("above", "i4"),  # the player's last edge on the path, as 2 * (depth + 1) + side, or 0
        ("share", "f4"),  # of the split's training rows, those that went left
        ("known", "f4"),  # the player's b on the path so far
    ]
)  # fmt: skip


class Walks(NamedTuple):
    """An ensemble laid out for `add_values`."""

    visits: Array
    starts: Array  # each tree's first visit
    n_points: Array  # by tree
    rules: Array  # (n, 2, n): the points and the weights of the rule with each number of points
    depth: int
    output: Array
    value: Array  # float32 (width, nodes), less its tree's mean


def lay_out(trees: Trees, value: Array, player_of: Array, rows: Array) -> tuple[Walks, Array]:
    """The walks, and the output when no player is known.

    ``rows[node]`` is (chance, low, high): given the path so far, a row goes left with chance
    ``(table[chance] - table[low]) / (table[high] - table[low])``.
    """
    visits = np.zeros(2 * np.count_nonzero(trees.feature >= 0), VISIT)
    starts, n_players, reach = _walk(
        trees.offsets, trees.feature, trees.left, trees.right, trees.count,
        player_of.astype(np.int32), rows.astype(np.int32, copy=False), visits,
    )  # fmt: skip
    value = np.where((trees.feature < 0)[:, None], value, 0)
    means = np.add.reduceat(value * reach[:, None], trees.offsets[:-1])
    base = trees.base.copy()
    np.add.at(base, trees.output[:, None] + np.arange(value.shape[1]), means)
    centred = value - np.repeat(means, np.diff(trees.offsets), axis=0)
    n_points = (n_players + 1) // 2
    rules, depth = _rules(max(1, int(n_points.max()))), int(visits["depth"].max(initial=0)) + 1
    single = np.ascontiguousarray(centred.T, np.float32)
    return Walks(visits, starts, n_points, rules, depth, trees.output, single), base


@cache
def _rules(most: int) -> Array:
    rules = np.zeros((most, 2, most), np.float32)
    for n in range(1, most + 1):
        points, weights = np.polynomial.legendre.leggauss(n)
        rules[n - 1, :, :n] = (points + 1) / 2, weights / 2
    return rules


@kernel
def _walk(
    offsets: Array, feature: Array, left: Array, right: Array, count: Array, player_of: Array,
    rows: Array, visits: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Fill the visits. Gives each tree's first, its most players on a path, and nodes' shares."""
    starts, n_players = np.zeros(len(offsets), np.int64), np.zeros(len(offsets) - 1, np.int64)
    reach, largest = np.ones(len(feature)), np.diff(offsets).max() + 2
    # For each split on the path: its node, its visit, and how many children have been taken.
    path, known = np.zeros((largest, 3), np.int64), np.ones(2 * largest)
    last_edge, at = np.zeros(player_of.max() + 1, np.int64), 0
    for tree in range(len(offsets) - 1):
        node, side, depth, present = offsets[tree], 0, -1, 0
        while True:
            if feature[node] >= 0:
                depth, visit, player = depth + 1, visits[at], player_of[feature[node]]
                a, b = left[node], right[node]
                total = np.float64(count[a]) + count[b]
                share = count[a] / total if total > 0 else 0.5
                reach[a], reach[b] = reach[node] * share, reach[node] * (1 - share)
                before = known[last_edge[player]]
                known[2 * depth + 2], known[2 * depth + 3] = before * share, before * (1 - share)
                visit.player, visit.depth, visit.side = player, depth, side
                visit.left, visit.right = a if feature[a] < 0 else -1, b if feature[b] < 0 else -1
                visit.chance, visit.low, visit.high = rows[node, 0], rows[node, 1], rows[node, 2]
                visit.above, visit.share, visit.known = last_edge[player], share, before
                present += last_edge[player] == 0
                n_players[tree] = max(n_players[tree], present)
                path[depth, 0], path[depth, 1], path[depth, 2], at = node, at, 0, at + 1
            while depth >= 0 and path[depth, 2] == 2:
                visits[at] = visits[path[depth, 1]]
                visit = visits[at]
                visit.leaving, last_edge[visit.player] = 1, visit.above
                present, depth, at = present - (visit.above == 0), depth - 1, at + 1
            if depth < 0:
                break
            parent, side = path[depth, 0], path[depth, 2]
            node, path[depth, 2] = right[parent] if side else left[parent], side + 1
            last_edge[player_of[feature[parent]]] = 2 * depth + 2 + side
        starts[tree + 1] = at
    return starts, n_players, reach


def add_values(walks: Walks, first: int, last: int, table: Array, out: Array) -> None:
    """Add the values of trees ``first:last`` to ``out`` (rows, players, outputs).

    The table has a lane for each row, and its width is a multiple of `LANES`.
    """
    heights = 2 * walks.depth + 2, (walks.depth + 2) * 6 * walks.rules.shape[2], out[0].size
    passed, state, sums = map(blank_table, heights)
    passed[0] = 1
    _add_values(walks, first, last, table, passed, state, sums, out)


@kernel
def _add_values(
    walks: Walks, first: int, last: int, table: Array, passed: Array, state: Array, flat: Array,
    out: Array,
) -> None:  # fmt: skip
    n_rows, n_players, n_outputs = out.shape
    sums = flat.reshape(n_outputs, n_players, LANES)
    for lane in range(0, n_rows, LANES):
        moved = walks.starts[first]
        for tree in range(first, last):
            visits = walks.visits[walks.starts[tree] : walks.starts[tree + 1]]
            n = walks.n_points[tree]
            for q in range(n):
                store(state, 6 * q, 0, walks.rules[n - 1, 1, q])
            for k in range(len(walks.value)):
                points, total = walks.rules[n - 1, 0, :n], sums[walks.output[tree] + k]
                _sweep(visits, points, walks.value[k], table, lane, passed, state, total)
            if tree == last - 1 or walks.starts[tree + 1] - moved > _RUN + sums.size:
                moved = walks.starts[tree + 1]
                for i in range(min(LANES, n_rows - lane)):
                    for j in range(n_players):
                        for k in range(n_outputs):
                            out[lane + i, j, k] += sums[k, j, i]
                sums.fill(0)


@kernel
def _sweep(
    visits: Array, points: Array, value: Array, table: Array, lane: int, passed: Array,
    state: Array, sums: Array,
) -> None:  # fmt: skip
    """One tree, for `LANES` rows.

    With p the row's chance and c the share, a split goes left with ``r = c + t a (p - c) / g``,
    whose derivative is ``a b (p - c) / g²``. The player gets that, times the weight with which the
    split is reached, times the difference between its children's expected values.

    `state` has six rows for each depth and point: the weights of the two children, their expected
    values, r, and the weighted derivative. `passed` has the a of each edge on the path.
    """
    stride = 6 * len(points)
    for visit in visits:
        parent = visit.depth * stride
        own = parent + stride
        if not visit.leaving:
            low = load(table, visit.low, lane)
            room = load(table, visit.high, lane) - low
            # A row that cannot reach this split only needs a finite answer.
            p = (load(table, visit.chance, lane) - low) / where(room > _TINY, room, _TINY)
            p = where(p > _ZERO, where(p < _ONE, p, _ONE), _ZERO)
            a, b, c = load(passed, visit.above, 0), visit.known, visit.share
            store(passed, 2 * visit.depth + 2, 0, a * p)
            store(passed, 2 * visit.depth + 3, 0, a * (_ONE - p))
            gap, parent = a * (p - c), parent + visit.side
            for q in range(len(points)):
                t, weight = points[q], load(state, parent + 6 * q, 0)
                inverse = _ONE / (t * a + ((_ONE - t) * b + _TINY))
                step = gap * inverse
                r = c + t * step
                store(state, own + 6 * q, 0, weight * r)
                store(state, own + 6 * q + 1, 0, weight * (_ONE - r))
                store(state, own + 6 * q + 4, 0, r)
                store(state, own + 6 * q + 5, 0, weight * step * (b * inverse))
        else:
            # A leaf has one value for all the points.
            step_left, step_right = 6 * (visit.left < 0), 6 * (visit.right < 0)
            if visit.left >= 0:
                store(state, own + 2, 0, value[np.uint64(visit.left)])
            if visit.right >= 0:
                store(state, own + 3, 0, value[np.uint64(visit.right)])
            total, parent = load(sums, visit.player, 0), parent + 2 + visit.side
            for q in range(len(points)):
                right = load(state, own + 3 + step_right * q, 0)
                difference = load(state, own + 2 + step_left * q, 0) - right
                total = total + load(state, own + 6 * q + 5, 0) * difference
                r = load(state, own + 6 * q + 4, 0)
                store(state, parent + 6 * q, 0, right + r * difference)
            store(sums, visit.player, 0, total)
