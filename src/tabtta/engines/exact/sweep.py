"""The expectation for blocks of rows, one row a vector lane, over every split.

Taken in a tree's own order, the steps would differ in kind at random, and each would wait for the
one before. So they are cut into batches that fit in the first cache, and within a batch sorted by
kind and then by height. That leaves a few loops with no branch in them.
"""

from typing import Any, NamedTuple

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.simd import LANES, doubles, get, put
from tabtta._utils.typing import Array
from tabtta.engines.exact.program import ALWAYS, NEVER, Program, distinct
from tabtta.engines.exact.questions import Questions, conditional, fill_table

_BATCH = 256
_ONE = np.float32(1)
_0 = np.intp(0)  # Numba would compile a kernel again for each literal argument
# A cube is three levels of splits above eight leaves, and its values never leave the registers. A
# symmetric one has one chance a level, as in CatBoost's trees. A trunk is three levels above eight
# cubes. A twig is a split into two leaves, and a fork is any other.
_SYMMETRIC, _CUBE, _TRUNK, _TWIG, _FORK, _INSIDE = range(6)
_FEWEST_IN_A_CUBE = 4  # splits; the rest are made up, and always go left
Leaves = tuple[Array, ...]  # below each symmetric cube, cube, twig and fork


class Schedule(NamedTuple):
    """Instructions, whose numbers are rows of the table. Rows past the questions' are reused."""

    counts: Array  # (batches + 1, 7): where each batch starts in each of the others
    conditions: Array  # chance, low, high; the result goes to the batch's next free row
    symmetric: Array  # three chances from the top down, result
    cubes: Array  # seven chances, level by level, result
    trunks: Array  # seven chances, eight cubes' results, result
    twigs: Array  # chance, result
    forks: Array  # chance, left, right, result; a leaf's row is NEVER, which holds zeros
    roots: Array  # a tree's result, and its output


class Sweep(NamedTuple):
    schedule: Schedule
    leaves: Leaves  # their nodes, or -1 where a fork has no leaf
    height: int  # of the table


def plan_sweep(program: Program, output: Array) -> Sweep:
    children, n_questions = program.children, len(program.questions)
    height, size = _measure(children)
    # Arrays by step have one more entry, the last, for the splits that are made up.
    kind = np.append(np.where(height == 1, _TWIG, _FORK), _INSIDE)
    batch = np.arange(len(kind)) // _BATCH
    trunks = np.flatnonzero((height == 6) & (size == 63))
    cubes = np.flatnonzero((height == 3) & (size >= _FEWEST_IN_A_CUBE))
    trunk_splits, branches = _unfold(children, trunks)
    cube_splits, eights = _unfold(children, cubes)
    batch[branches] = batch[trunks, None]
    for tops, splits, name in (trunks, trunk_splits, _TRUNK), (cubes, cube_splits, _CUBE):
        kind[splits], batch[splits] = _INSIDE, batch[tops, None]
        kind[tops] = name
    batches = np.arange(batch[:-1].max(initial=0) + 2)

    chance, low, high = (program.steps[name] for name in ("chance", "low", "high"))
    bounded = np.flatnonzero((low != NEVER) | (high != ALWAYS))
    number, firsts = distinct(batch[bounded], chance[bounded], low[bounded], high[bounded])
    firsts = bounded[firsts]
    conditions = np.column_stack([chance[firsts], low[firsts], high[firsts]])
    starts, chance = np.searchsorted(batch[firsts], batches), np.append(chance, ALWAYS)
    chance[bounded] = n_questions + number - starts[batch[bounded]]
    sevens = chance[cube_splits]
    is_even = (sevens == sevens[:, [0, 1, 1, 3, 3, 3, 3]]).all(axis=1)
    kind[cubes[is_even]] = _SYMMETRIC

    order = np.flatnonzero(kind != _INSIDE)
    rank = kind[order] + height[order] * (kind[order] == _FORK)
    order = order[np.argsort(batch[order] * (rank.max(initial=0) + 1) + rank, kind="stable")]
    twigs, forks = (order[kind[order] == each] for each in (_TWIG, _FORK))
    trees = np.flatnonzero(np.diff(program.step_offsets))
    roots, below = program.step_offsets[trees + 1] - 1, children[forks]
    inputs = np.full((len(kind), 8), -1, np.int32)
    inputs[forks, :2], inputs[trunks] = below, branches
    first_free = n_questions + int(np.diff(starts).max())
    result = _allot(order, batch, inputs, roots, first_free)

    lists = [
        (firsts, [conditions]),
        (cubes[is_even], [sevens[is_even][:, [0, 1, 3]], result[cubes[is_even]]]),
        (cubes[~is_even], [sevens[~is_even], result[cubes[~is_even]]]),
        (trunks, [chance[trunk_splits], result[branches], result[trunks]]),
        (twigs, [chance[twigs], result[twigs]]),
        (forks, [chance[forks], result[below.clip(-1)], result[forks]]),
        (roots, [result[roots], output[trees]]),
    ]
    counts = [np.searchsorted(batch[steps], batches) for steps, _ in lists]
    arrays = (np.column_stack(each) for each in (counts, *(columns for _, columns in lists)))
    schedule = Schedule(*(array.astype(np.uint32, order="C") for array in arrays))
    leaves = ~eights[is_even], ~eights[~is_even], ~children[twigs], (~below).clip(-1)
    return Sweep(schedule, leaves, max(first_free, int(result.max()) + 1))


def _unfold(children: Array, tops: Array) -> tuple[Array, Array]:
    """Three levels from each top: seven steps, -1 in place of a leaf, and the eight below them."""
    level, splits = tops[:, None], []
    for width in 2, 4, 8:
        splits.append(level.clip(-1))
        is_leaf = level[..., None] < 0
        level = np.where(is_leaf, level[..., None], children[level.clip(0)]).reshape(-1, width)
    return np.hstack(splits), level


@kernel
def _measure(children: Array) -> tuple[Array, Array]:
    """The levels of splits from each step down, and their number."""
    height, size = np.ones(len(children), np.int32), np.ones(len(children), np.int32)
    for step in range(len(children)):
        for side in range(2):
            child = children[step, side]
            if child >= 0:
                height[step] = max(height[step], height[child] + 1)
                size[step] += size[child]
    return height, size


@kernel
def _allot(order: Array, batch: Array, inputs: Array, roots: Array, unused: int) -> Array:
    """A row for each step's result. It is free again once it is read: a root's, after its batch."""
    result, free = np.zeros(len(batch), np.int32), np.empty(len(batch), np.int32)
    n_free = tree = 0
    for step in order:
        while batch[roots[tree]] < batch[step]:
            free[n_free], n_free, tree = result[roots[tree]], n_free + 1, tree + 1
        for side in range(8):
            if inputs[step, side] >= 0:
                free[n_free], n_free = result[inputs[step, side]], n_free + 1
        if n_free:
            result[step], n_free = free[n_free - 1], n_free - 1
        else:
            result[step], unused = unused, unused + 1
    return result


@kernel
def mix(p: Any, left: Any, right: Any) -> Any:
    """A split's value. In this form a side that is never taken adds no rounding, however large."""
    return p * left + (_ONE - p) * right


@kernel
def _cube(p: Any, x: Any) -> Any:
    """The value of seven splits, level by level, above eight values."""
    left = mix(p[1], mix(p[3], x[0], x[1]), mix(p[4], x[2], x[3]))
    return mix(p[0], left, mix(p[2], mix(p[5], x[4], x[5]), mix(p[6], x[6], x[7])))


@kernel
def sweep_rows(
    asked: Questions, features: Array, bins: Array, start: int, stop: int, schedule: Schedule,
    leaves: Leaves, table: Array, out: Array,
) -> None:  # fmt: skip
    """Set ``out[start:stop]`` (rows, outputs) to the sum of the trees' expected values."""
    totals = np.empty((out.shape[1], LANES))
    for first in range(start, stop, LANES):
        n = min(LANES, stop - first)
        fill_table(asked, features, bins, first, n, table)
        sweep_table(schedule, leaves, len(asked.questions), table, totals)
        for k in range(len(totals)):
            for i in range(n):
                out[first + i, k] = totals[k, i]


@kernel
def sweep_table(
    schedule: Schedule, leaves: Leaves, spare: int, table: Array, totals: Array
) -> None:
    """Sum the trees' values by output. The table, free from row `spare` on, may have one lane."""
    counts, conditions, symmetric, cubes, trunks, twigs, forks, roots = schedule
    for k in range(len(totals)):
        put(totals, k, 0.0)
    for k in range(len(leaves[0])):
        evens, eights, pairs, sides = leaves[0][k], leaves[1][k], leaves[2][k], leaves[3][k]
        for batch in range(len(counts) - 1):
            for i in range(counts[batch, 0], counts[batch + 1, 0]):
                low, high = get(table, conditions[i, 1]), get(table, conditions[i, 2])
                p = conditional(get(table, conditions[i, 0]), low, high)
                put(table, spare + i - counts[batch, 0], p)
            for i in range(counts[batch, 1], counts[batch + 1, 1]):
                a, b, c = _rows(table, symmetric, i, _0)[:3]
                put(table, symmetric[i, 3], _cube((a, b, b, c, c, c, c), _eight(evens, i)))
            for i in range(counts[batch, 2], counts[batch + 1, 2]):
                chances = _rows(table, cubes, i, _0) + _rows(table, cubes, i, _0 + 4)
                put(table, cubes[i, 7], _cube(chances, _eight(eights, i)))
            for i in range(counts[batch, 3], counts[batch + 1, 3]):
                chances = _rows(table, trunks, i, _0) + _rows(table, trunks, i, _0 + 4)
                branches = _rows(table, trunks, i, _0 + 7) + _rows(table, trunks, i, _0 + 11)
                put(table, trunks[i, 15], _cube(chances, branches))
            for i in range(counts[batch, 4], counts[batch + 1, 4]):
                put(table, twigs[i, 1], mix(get(table, twigs[i, 0]), pairs[i, 0], pairs[i, 1]))
            for i in range(counts[batch, 5], counts[batch + 1, 5]):
                p, left, right = _rows(table, forks, i, _0)[:3]
                # Of a child's row and its leaf, one is zero.
                put(table, forks[i, 3], mix(p, left + sides[i, 0], right + sides[i, 1]))
            for i in range(counts[batch, 6], counts[batch + 1, 6]):
                to = roots[i, 1] + k
                put(totals, to, get(totals, to) + doubles(get(table, roots[i, 0])))


@kernel
def _rows(table: Array, code: Array, i: int, j: np.intp) -> tuple[Any, ...]:
    """The four rows that instruction i names from its j-th number on. Unused ones cost nothing."""
    a, b = get(table, code[i, j]), get(table, code[i, j + 1])
    return a, b, get(table, code[i, j + 2]), get(table, code[i, j + 3])


@kernel
def _eight(x: Array, i: int) -> tuple[Any, ...]:
    return x[i, 0], x[i, 1], x[i, 2], x[i, 3], x[i, 4], x[i, 5], x[i, 6], x[i, 7]
