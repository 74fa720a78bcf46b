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
# A cube is three full levels of splits above eight leaves, as symmetric trees are made of; its
# values never leave the registers. A twig is a split into two leaves, and a fork any other.
_CUBE, _TWIG, _FORK = range(3)
_CUBE_SPLITS = np.arange(-6, 1)  # as steps from its root
_CUBE_TWIGS = np.array([-6, -5, -3, -2])
Leaves = tuple[Array, Array, Array]  # below each cube, twig and fork


class Schedule(NamedTuple):
    """Instructions, whose numbers are rows of the table. Rows past the questions' are reused."""

    counts: Array  # (batches + 1, 5): where each batch starts in each of the next five
    conditions: Array  # chance, low, high; the result goes to the batch's next free row
    cubes: Array  # seven chances, result
    twigs: Array  # chance, result
    forks: Array  # chance, left, right, result; a leaf's row is NEVER, which holds zeros
    roots: Array  # a tree's result, and its output


class Sweep(NamedTuple):
    schedule: Schedule
    leaves: Leaves  # their nodes, or -1 where a fork has no leaf
    height: int  # of the table


def plan_sweep(program: Program, output: Array) -> Sweep:
    steps, children, n_questions = program.steps, program.children, len(program.questions)
    height, size = _measure(children)
    kind = np.where(height == 1, _TWIG, _FORK)
    cubes = np.flatnonzero((height == 3) & (size == 7))
    batch = np.arange(len(steps)) // _BATCH
    kind[cubes[:, None] + _CUBE_SPLITS] = -1
    batch[cubes[:, None] + _CUBE_SPLITS] = batch[cubes, None]
    kind[cubes] = _CUBE
    batches = np.arange(batch.max(initial=0) + 2)

    chance, low, high = (steps[name].copy() for name in ("chance", "low", "high"))
    bounded = np.flatnonzero((low != NEVER) | (high != ALWAYS))
    number, firsts = distinct(batch[bounded], chance[bounded], low[bounded], high[bounded])
    firsts = bounded[firsts]
    conditions = np.column_stack([chance[firsts], low[firsts], high[firsts]])
    starts = np.searchsorted(batch[firsts], batches)
    chance[bounded] = n_questions + number - starts[batch[bounded]]

    order = np.flatnonzero(kind >= 0)
    rank = np.where(kind == _CUBE, 0, height) + batch * (int(height.max(initial=0)) + 1)
    order = order[np.argsort(rank[order], kind="stable")]
    trees = np.flatnonzero(np.diff(program.step_offsets))
    roots = program.step_offsets[trees + 1] - 1
    first_free = n_questions + int(np.diff(starts).max())
    result = _allot(order, batch, np.where(kind[:, None] == _FORK, children, -1), roots, first_free)

    cubes, twigs, forks = (order[kind[order] == each] for each in (_CUBE, _TWIG, _FORK))
    below = children[forks]
    inputs = np.where(below < 0, NEVER, result[below.clip(0)])
    lists = (
        conditions,
        np.column_stack([chance[cubes[:, None] + _CUBE_SPLITS], result[cubes]]),
        np.column_stack([chance[twigs], result[twigs]]),
        np.column_stack([chance[forks], inputs, result[forks]]),
        np.column_stack([result[roots], output[trees]]),
    )  # fmt: skip
    counts = [
        np.searchsorted(batch[each], batches) for each in (firsts, cubes, twigs, forks, roots)
    ]
    schedule = Schedule(
        *(a.astype(np.uint32, order="C") for a in (np.column_stack(counts), *lists))
    )
    leaves = (
        ~children[cubes[:, None] + _CUBE_TWIGS].reshape(-1, 8),
        ~children[twigs],
        (~below).clip(-1),
    )
    return Sweep(schedule, leaves, max(first_free, int(result.max(initial=0)) + 1))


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
        for side in range(2):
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
    counts, conditions, cubes, twigs, forks, roots = schedule
    for k in range(len(totals)):
        put(totals, k, 0.0)
    for k in range(len(leaves[0])):
        eights, pairs, sides = leaves[0][k], leaves[1][k], leaves[2][k]
        for batch in range(len(counts) - 1):
            for i in range(counts[batch, 0], counts[batch + 1, 0]):
                low, high = get(table, conditions[i, 1]), get(table, conditions[i, 2])
                p = conditional(get(table, conditions[i, 0]), low, high)
                put(table, spare + i - counts[batch, 0], p)
            for i in range(counts[batch, 1], counts[batch + 1, 1]):
                a = mix(get(table, cubes[i, 0]), eights[i, 0], eights[i, 1])
                b = mix(get(table, cubes[i, 1]), eights[i, 2], eights[i, 3])
                left = mix(get(table, cubes[i, 2]), a, b)
                a = mix(get(table, cubes[i, 3]), eights[i, 4], eights[i, 5])
                b = mix(get(table, cubes[i, 4]), eights[i, 6], eights[i, 7])
                right = mix(get(table, cubes[i, 5]), a, b)
                put(table, cubes[i, 7], mix(get(table, cubes[i, 6]), left, right))
            for i in range(counts[batch, 2], counts[batch + 1, 2]):
                put(table, twigs[i, 1], mix(get(table, twigs[i, 0]), pairs[i, 0], pairs[i, 1]))
            for i in range(counts[batch, 3], counts[batch + 1, 3]):
                # Of a child's row and its leaf, one is zero.
                left, right = (
                    get(table, forks[i, 1]) + sides[i, 0],
                    get(table, forks[i, 2]) + sides[i, 1],
                )
                put(table, forks[i, 3], mix(get(table, forks[i, 0]), left, right))
            for i in range(counts[batch, 4], counts[batch + 1, 4]):
                to = roots[i, 1] + k
                put(totals, to, get(totals, to) + doubles(get(table, roots[i, 0])))
