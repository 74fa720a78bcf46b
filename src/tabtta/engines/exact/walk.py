"""The expectation for one row at a time, over only the splits that the row can reach.

A side whose chance is zero adds exactly nothing in the sweep, so both give the same bits.
"""

from typing import NamedTuple

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.simd import where
from tabtta._utils.typing import Array
from tabtta.engines.exact.program import ALWAYS, NEVER, Program
from tabtta.engines.exact.questions import Questions, conditional, fill_table
from tabtta.engines.exact.sweep import Leaves, Schedule, mix, sweep_table

_GROUP = 512  # splits, in whole trees, that are walked together
_ZERO, _ONE = np.float32(0), np.float32(1)
# A visit costs about four times as much as a split in one row's sweep.
_SWEPT_VISITS = 0.25


class Walk(NamedTuple):
    splits: Array  # chance, low, high, then each child's step, or -1 for a leaf
    roots: Array  # a tree's last step, and its output
    groups: Array  # where each starts in `roots`, and the end
    room: int  # the most splits in a group


def plan_walk(program: Program, output: Array) -> Walk:
    steps, offsets = program.steps, program.step_offsets
    splits = np.column_stack(
        [steps["chance"], steps["low"], steps["high"], program.children.clip(-1)]
    )
    trees = np.flatnonzero(np.diff(offsets))
    groups = np.append(np.flatnonzero(np.diff(offsets[trees] // _GROUP, prepend=-1)), len(trees))
    room = int(np.diff(np.append(offsets[trees], len(steps))[groups]).max(initial=0))
    return Walk(splits, np.column_stack([offsets[trees + 1] - 1, output[trees]]), groups, room)


@kernel
def walk_rows(
    asked: Questions, schedule: Schedule, swept: Leaves, height: int, walk: Walk, sides: Array,
    features: Array, bins: Array, start: int, stop: int, share: float, out: Array,
) -> int:  # fmt: skip
    """Set ``out[start:stop]`` (rows, outputs) to the sum of the trees' expected values.

    Stops once the rows reach more than `share` of the splits, and gives the first row not done.
    Where sweeping that row alone is within the same cost, it does so and goes on.
    """
    table, spare = np.empty(height, np.float32), 0.0
    for row in range(start, stop):
        fill_table(asked, features, bins, row, 1, table)
        spare = _walk(walk, sides, table, min(share, _SWEPT_VISITS), spare, out[row])
        if spare < 0:
            if share < _SWEPT_VISITS:
                return row
            spare = 0.0
            sweep_table(schedule, swept, len(asked[0]), table, out[row])
    return stop


@kernel
def _walk(walk: Walk, leaves: Array, table: Array, share: float, spare: float, out: Array) -> float:
    """Each split earns `share` of a visit. Gives the visits left over, or stops when none are.

    The trees of a group are walked breadth first, with no branch on the row's way: each child is
    written to the queue, whose end moves only if the child can be reached.
    """
    splits, roots, groups, room = walk
    queue, parent = np.empty(room + 1, np.uint32), np.empty(room + 1, np.uint32)
    weight, value = np.empty(room + 1, np.float32), np.empty(room + 1, np.float32)
    for k in range(len(out)):
        out[k] = 0
    for k in range(len(leaves)):
        sides, done = leaves[k], -1
        for group in range(len(groups) - 1):
            first, n_trees = groups[group], groups[group + 1] - groups[group]
            for tree in range(n_trees):
                queue[tree] = roots[first + tree, 0]
            at, end = np.uint64(0), np.uint64(n_trees)
            while at < end:
                s = queue[at]
                low, high = np.uint32(splits[s, 1]), np.uint32(splits[s, 2])
                p, is_free = table[np.uint32(splits[s, 0])], (low == NEVER) & (high == ALWAYS)
                p = where(is_free, p, conditional(p, table[low], table[high]))
                # A child that is no leaf counts as zero for now.
                value[at] = mix(p, sides[s, 0], sides[s, 1])
                left, right = splits[s, 3], splits[s, 4]
                queue[end], parent[end], weight[end] = left, at, p
                end += np.uint64((left >= 0) & (p != _ZERO))
                queue[end], parent[end], weight[end] = right, at, _ONE - p
                end += np.uint64((right >= 0) & (p != _ONE))
                at += np.uint64(1)
            last = roots[first + n_trees - 1, 0]
            spare += share * float(last - done) - float(end)
            done = last
            if spare < 0:
                return spare
            for i in range(np.int64(end) - 1, n_trees - 1, -1):
                value[parent[np.uint64(i)]] += weight[np.uint64(i)] * value[np.uint64(i)]
            for tree in range(n_trees):
                out[roots[first + tree, 1] + k] += value[tree]
    return spare
