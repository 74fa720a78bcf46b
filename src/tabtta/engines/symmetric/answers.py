"""Answering every distinct question for a block of rows, and adding up the leaves so reached."""

from typing import NamedTuple

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.typing import Array
from tabtta.libraries.catboost.statistics import ABOVE, EQUALS, LEVEL, Statistics, find_slots, mix

U = np.uint64  # an unsigned index spares the check for negative ones
NO_BIN = 2**15 - 1
# An element under one draw. Its bit is set from the bin `rise` on, cleared below the bin `fall`,
# and otherwise the row's own. A whole level becomes `level` from `rise` on. A fixed cell's bin is
# -1, which is below every `rise`, and as an unsigned number above every `fall`.
TERM = np.dtype(
    [
        ("kind", "i4"), ("column", "u4"), ("nan_above", "?"), ("value", "f8"),
        ("lane", "u4"), ("rise", "i2"), ("fall", "u2"), ("level", "i4"),
    ],
    align=True,
)  # fmt: skip
# Whether a statistic, whose values begin at `start`, is above a border for some key.
QUESTION = np.dtype([("key", "i4"), ("table", "i4"), ("start", "u8"), ("border", "f4")], align=True)


class Script(NamedTuple):
    """There is a row of answers for each term, and then one for each question."""

    terms: Array
    members: Array  # each key's terms, and then -1
    questions: Array  # by key
    asked: Array  # (draws, splits): the row of answers at each depth of each tree
    height: int
    statistics: Statistics


@kernel
def answer(script: Script, inputs: Array, bins: Array, first: int, n: int, answers: Array) -> None:
    """Set ``answers[q, i]`` to whether row ``first + i`` goes right, for each i below n."""
    numbers, levels = np.empty((len(inputs), n), np.float32), np.empty((len(inputs), n), np.int32)
    for j in range(len(inputs)):
        for i in range(n):
            x = inputs[j, U(first + i)]
            numbers[j, i], levels[j, i] = x, np.int32(x if abs(x) <= 2**31 else 0)
    own_bins = bins[:, first : first + n].copy()
    terms, statistics = script.terms, script.statistics
    for t in range(len(terms)):
        term = terms[t]
        j, lane, rise, fall = term.column, term.lane, term.rise, term.fall
        if term.kind == ABOVE:
            border, nan_above = np.float32(term.value), term.nan_above
            for i in range(n):
                y, at = numbers[j, i], own_bins[lane, i]
                own = (y > border) | ((y != y) & nan_above)
                answers[t, i] = (own | (at >= rise)) & (np.uint16(at) >= fall)
        elif term.kind == EQUALS:
            level = np.int32(term.value)
            for i in range(n):
                at = own_bins[lane, i]
                answers[t, i] = ((levels[j, i] == level) | (at >= rise)) & (np.uint16(at) >= fall)

    keys, current = np.empty(n, U), -1
    members, questions, values = script.members, script.questions, statistics.values
    tables, stored = statistics.tables, statistics.keys
    for q in range(len(questions)):
        question = questions[q]
        if question.key != current:
            current = question.key
            for i in range(n):
                keys[i] = 0
            for m in range(members.shape[1]):
                member = members[current, m]
                if member < 0:
                    break
                term = terms[member]
                if term.kind == LEVEL:
                    j, lane, rise, level = term.column, term.lane, term.rise, term.level
                    for i in range(n):
                        kept = levels[j, i]
                        keys[i] = mix(keys[i], level if own_bins[lane, i] >= rise else kept)
                else:
                    for i in range(n):
                        keys[i] = mix(keys[i], answers[U(member), i])
            find_slots(tables[question.table], stored, keys, n)
        row, start, border = U(len(terms) + q), question.start, question.border
        for i in range(n):
            answers[row, i] = values[start + keys[i]] > border


@kernel
def add_trees(
    script: Script, depths: Array, first_leaf: Array, value: Array, inputs: Array, bins: Array,
    start: int, stop: int, block: int, out: Array,
) -> None:  # fmt: skip
    """Add each copy's leaf to ``out`` (outputs, rows). The root's answer is its highest bit."""
    answers, leaves = np.empty((script.height, block), np.uint8), np.zeros((4, block), np.uint16)
    asked, offsets = script.asked.ravel(), np.zeros(4, U)
    n_copies = len(script.asked) * len(depths)
    for first in range(start, stop, block):
        n, split = min(block, stop - first), 0
        answer(script, inputs, bins, first, n, answers)
        # Depths go three at a time and trees four, which saves passes over the rows.
        for group in range(0, n_copies, 4):
            for g in range(4):
                tree = (group + g) % len(depths)
                is_real = group + g < n_copies
                depth = depths[tree] if is_real else 0
                offsets[g] = first_leaf[tree] if is_real else value.shape[1] - 1
                for i in range(n):
                    leaves[g, i] = 0
                for _ in range(depth % 3):
                    a, split = U(asked[split]), split + 1
                    for i in range(n):
                        leaves[g, i] = 2 * leaves[g, i] + answers[a, i]
                for _ in range(depth // 3):
                    a, b, c, split = (
                        U(asked[split]),
                        U(asked[split + 1]),
                        U(asked[split + 2]),
                        split + 3,
                    )
                    for i in range(n):
                        bits = np.uint8(4 * answers[a, i] + 2 * answers[b, i] + answers[c, i])
                        leaves[g, i] = 8 * leaves[g, i] + bits
            a, b, c, d = offsets[0], offsets[1], offsets[2], offsets[3]
            for k in range(len(value)):
                for i in range(n):
                    pair = value[k, a + leaves[0, i]] + value[k, b + leaves[1, i]]
                    pair += value[k, c + leaves[2, i]] + value[k, d + leaves[3, i]]
                    out[k, U(first + i)] += pair
