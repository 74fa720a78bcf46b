"""The chances that rows reach leaves: a matrix W (rows, leaves) that is applied, and never stored.

Under noise a booster's margin is ``base + W value``. The exact engine gives that product. A refit
also needs the transpose, and the search for widths the derivative.
"""

from collections.abc import Sequence

import numpy as np

from tabtta._utils.jit import kernel, map_threads
from tabtta._utils.simd import LANES, blank_table, load, store, total, where
from tabtta._utils.typing import Array
from tabtta.engines.exact.engine import ExactEngine
from tabtta.engines.exact.program import ALWAYS, NEVER
from tabtta.engines.exact.questions import Questions, ask, conditional, fill_table
from tabtta.engines.rows import Rows
from tabtta.noise.law import Noise

# A wide block shares the cost of summing a leaf's lanes, as long as its table stays in cache.
_MOST_VECTORS, _TABLE_BYTES = 8, 1 << 23
_NARROWER = 0.95
# A smaller chance is mostly rounding.
_LEAST = np.float32(1e-6)
_ZERO, _ONE = np.float32(0), np.float32(1)


class Reach:
    """One model under one noise. Rows come in pieces, as the engine prepares them."""

    def __init__(self, engine: ExactEngine, noise: Noise, n_threads: int = 1) -> None:
        self._engine, self._noise, self._n_threads = engine, noise, n_threads
        self._trees, self._program = engine.feature_map.trees, engine.program
        self._asked = ask(engine.feature_map, self._program, noise)
        self._height = len(self._program.questions) + self._program.depth

    def margins(self, value: Array, pieces: Sequence[Rows]) -> Array:
        """``base + W value``, as (rows, outputs)."""
        expect = self._engine.expectation(self._asked, value)
        return np.concatenate(map_threads(expect, pieces, self._threads(pieces)))

    def totals(self, by_row: Array, pieces: Sequence[Rows]) -> Array:
        """``Wᵀ by_row``, from (rows, outputs) to the shape of `Trees.value`."""
        program, trees = self._program, self._trees
        starts, height = np.cumsum([0, *map(len, pieces)]), self._height + by_row.shape[1]
        width = LANES * max(1, min(_MOST_VECTORS, _TABLE_BYTES // (4 * LANES * height)))

        def of_piece(i: int) -> Array:
            own = np.ascontiguousarray(by_row[starts[i] : starts[i + 1]].T, np.float32)
            out, table = np.zeros(trees.value.shape), blank_table(height, width)
            _totals(self._asked, pieces[i].features, pieces[i].bins, own, program.steps,
                    program.step_offsets, trees.output, table, out)  # fmt: skip
            return out

        return np.asarray(sum(map_threads(of_piece, range(len(pieces)), self._threads(pieces))))

    def slopes(self, value: Array, pieces: Sequence[Rows], slot_of: Array) -> Array:
        """The margins' derivatives in the logarithms of the strengths, as (slots, rows, outputs).

        The variables of one slot change together. Those of slot -1 are left out.
        """
        features, program, trees = self._engine.feature_map, self._program, self._trees
        narrower = ask(features, program, self._noise.at(_NARROWER * self._noise.strengths))
        variables = features.variable_of[program.questions["feature"][program.steps["chance"]]]
        slots, n_slots = np.append(slot_of, -1)[variables], int(slot_of.max(initial=-1)) + 1
        # Only differences within a tree count, and a large first tree would round them away.
        anchor = np.repeat(value[trees.offsets[1:] - 1], np.diff(trees.offsets), axis=0)
        centred = np.ascontiguousarray((value - anchor).T, np.float32)
        found = []
        for rows in pieces:
            found.append(np.zeros((n_slots, len(rows), len(trees.base)), np.float32))
            _changes(self._asked, narrower, rows.features, rows.bins, program.steps,
                     program.step_offsets, trees.output, slots, centred,
                     blank_table(self._height), blank_table(self._height), found[-1])  # fmt: skip
        return np.asarray(np.concatenate(found, axis=1) / np.float32(np.log(_NARROWER)))

    def _threads(self, pieces: Sequence[Rows]) -> int:
        return min(self._n_threads, len(pieces))


@kernel
def _totals(
    asked: Questions, features: Array, bins: Array, by_row: Array, steps: Array,
    step_offsets: Array, output: Array, table: Array, out: Array,
) -> None:  # fmt: skip
    """``out[leaf, k] += Σ W[row, leaf] by_row[output + k, row]``

    Each row's number flows down from the root, and a split passes ``p`` of it to the left. The
    table holds the questions, then the stack, and last the block's own part of `by_row`.
    """
    stack, given, n_rows = len(asked.questions), len(table) - len(by_row), by_row.shape[1]
    width = table.shape[1]
    for first in range(0, n_rows, width):
        n = min(width, n_rows - first)
        fill_table(asked, features, bins, first, n, table)
        for k in range(len(by_row)):
            for i in range(width):
                table[given + k, i] = by_row[k, first + i] if i < n else _ZERO
        for k in range(out.shape[1]):
            for tree in range(len(output)):
                root = given + output[tree] + k
                for s in range(step_offsets[tree + 1] - 1, step_offsets[tree] - 1, -1):
                    step = steps[np.uint64(s)]
                    chance, low, high = step.chance, step.low, step.high
                    left, right = step.left, step.right
                    own = stack + step.place if step.place else root
                    lefts = rights = load(table, NEVER, 0)
                    for i in range(0, n, LANES):
                        p, flow = load(table, chance, i), load(table, own, i)
                        if low != NEVER or high != ALWAYS:
                            p = conditional(p, load(table, low, i), load(table, high, i))
                        to_left = p * flow
                        if left < 0:
                            lefts = lefts + to_left
                        else:
                            store(table, stack + left, i, to_left)
                        if right < 0:
                            rights = rights + (flow - to_left)
                        else:
                            store(table, stack + right, i, flow - to_left)
                    if left < 0:
                        out[np.uint64(~left), k] += total(lefts)
                    if right < 0:
                        out[np.uint64(~right), k] += total(rights)


@kernel
def _changes(
    asked: Questions, changed: Questions, features: Array, bins: Array, steps: Array,
    step_offsets: Array, output: Array, slots: Array, value: Array, table: Array, other: Array,
    out: Array,
) -> None:  # fmt: skip
    """To first order, how the margins move if one slot's questions are the `changed` ones.

    ``out[slot, row] = Σ w (left - right) Δp`` over the slot's splits, where ``w`` is the chance of
    getting to the split, and ``left`` and ``right`` are its children's expected values.
    """
    stack, (n_slots, n_rows, n_outputs) = len(asked.questions), out.shape
    kept = np.empty((2 * np.diff(step_offsets).max(), LANES), np.float32)
    sums = np.empty(((n_slots + 1) * n_outputs, LANES), np.float32)
    for first in range(0, n_rows, LANES):
        n = min(LANES, n_rows - first)
        fill_table(asked, features, bins, first, n, table)
        fill_table(changed, features, bins, first, n, other)
        sums[:] = 0
        zero = load(table, NEVER, 0)
        for k in range(len(value)):
            for tree in range(len(output)):
                start, stop = step_offsets[tree], step_offsets[tree + 1]
                for s in range(start, stop):
                    step = steps[np.uint64(s)]
                    a, b, chance = step.left, step.right, load(table, step.chance, 0)
                    low, high = load(table, step.low, 0), load(table, step.high, 0)
                    p, room = conditional(chance, low, high), high - low
                    left = zero + value[k, ~a] if a < 0 else load(table, stack + a, 0)
                    right = zero + value[k, ~b] if b < 0 else load(table, stack + b, 0)
                    least, most = load(other, step.low, 0), load(other, step.high, 0)
                    moved = (conditional(load(other, step.chance, 0), least, most) - p) * (
                        most - least
                    )
                    moved = moved / where(room > _LEAST, room, _LEAST)
                    store(kept, 2 * (s - start), 0, p)
                    store(kept, 2 * (s - start) + 1, 0, moved * (left - right))
                    store(table, stack + step.place, 0, right + p * (left - right))
                store(table, stack, 0, _ONE)
                for s in range(stop - 1, start - 1, -1):
                    step, to = steps[np.uint64(s)], (slots[s] + 1) * n_outputs + output[tree] + k
                    w = load(table, stack + step.place, 0)
                    store(sums, to, 0, load(sums, to, 0) + w * load(kept, 2 * (s - start) + 1, 0))
                    to_left = w * load(kept, 2 * (s - start), 0)
                    if step.left >= 0:
                        store(table, stack + step.left, 0, to_left)
                    if step.right >= 0:
                        store(table, stack + step.right, 0, w - to_left)
        for slot in range(n_slots):
            for k in range(n_outputs):
                for i in range(n):
                    out[slot, first + i, k] = sums[(slot + 1) * n_outputs + k, i]
