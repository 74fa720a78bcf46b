"""Sending many rows through a baked forest without a branch that depends on the data.

Near the root many rows share a node, so the rows are partitioned node by node, which reads one
column at a time. Small groups are set aside and then all advance together, a level at a time, so
that the processor has many independent loads in flight. Every index is unsigned, which spares
Numba's check for negative ones.
"""

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.typing import Array

U = np.uint64
_1, _2, _3, _32, _LOW = U(1), U(2), U(3), U(32), U(0xFFFFFFFF)
_SMALL_GROUP = 40  # below this, the mispredicted end of a loop costs more than it saves
_IN_FLIGHT = 1024  # few rows go through several trees at once, up to this many walks


@kernel
def add_trees(
    nodes: Array, roots: Array, value: Array, words: Array, lookup: Array, start: int, stop: int,
    offsets: Array, rows: Array, out: Array,
) -> None:  # fmt: skip
    """Add the value of each row's leaf in each tree to ``out``, always in the trees' order.

    If there are ``offsets``, nothing is added. Tree t then takes only the rows listed in
    ``rows[offsets[t]:offsets[t + 1]]``, and replaces each entry with that row's leaf.
    """
    n, listed = stop - start, len(offsets) > 0
    words = words[start:]
    together = max(1, _IN_FLIGHT // n)
    leaves = np.empty(together * n, np.uint32)
    walks = np.empty((3, together * n + 1), np.uint32)
    buffer, stack = np.empty(2 * n + 1, np.uint32), np.empty((n + 2, 4), U)
    for first in range(0, len(roots), together):
        last, n_walks = min(len(roots), first + together), U(0)
        for tree in range(first, last):
            size = offsets[tree + 1] - offsets[tree] if listed else n
            for i in range(size):
                buffer[i] = rows[offsets[tree] + i] if listed else i
            n_walks = _partition(
                nodes, words, lookup, U(roots[tree]), U(size), buffer, stack,
                U((tree - first) * n), leaves, walks, n_walks,
            )  # fmt: skip
        _advance(nodes, words, lookup, walks[0], walks[1], walks[2], n_walks, leaves)
        for tree in range(first, last):
            found = leaves[(tree - first) * n :]
            if listed:
                own = rows[offsets[tree] : offsets[tree + 1]]
                for i in range(len(own)):
                    own[i] = found[U(own[i])]
            elif value.shape[1] > 1:
                for i in range(n):
                    for k in range(value.shape[1]):
                        out[U(start + i), k] += value[found[i], k]
            else:
                total, single = out[start:stop].ravel(), value.ravel()
                for i in range(n):
                    total[i] += single[found[i]]


@kernel
def _partition(
    nodes: Array, words: Array, lookup: Array, root: U, size: U, buffer: Array, stack: Array,
    base: U, leaves: Array, walks: Array, n_walks: U,
) -> U:  # fmt: skip
    """Split the rows back and forth between the buffer's halves, and queue the small groups."""
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = root, 0, size, 0
    top = 1
    while top:
        top -= 1
        node, low, high, half = stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3]
        child = U(nodes[node * _3])
        if child == node:
            for i in range(low + half, high + half):
                leaves[base + buffer[i]] = node
        elif high - low < _SMALL_GROUP:
            for i in range(low + half, high + half):
                row = buffer[i]
                walks[0, n_walks], walks[1, n_walks], walks[2, n_walks] = node, row, base + row
                n_walks += _1
        else:
            entry, threshold = lookup[nodes[node * _3 + _1]], U(nodes[node * _3 + _2])
            column, mask, other = entry & _LOW, entry >> _32, size - half
            front, back = low + other, high + other - _1
            for i in range(low + half, high + half):
                row = buffer[i]
                right = U(words[column + row] & mask > threshold)
                buffer[front] = buffer[back] = row
                front += _1 - right
                back -= right
            middle = front - other
            if middle < high:
                stack[top, 0], stack[top, 1], stack[top, 2] = child + _1, middle, high
                stack[top, 3], top = other, top + 1
            if low < middle:
                stack[top, 0], stack[top, 1], stack[top, 2] = child, low, middle
                stack[top, 3], top = other, top + 1
    return n_walks


@kernel
def _advance(
    nodes: Array, words: Array, lookup: Array, at: Array, row: Array, slot: Array, n_walks: U,
    leaves: Array,
) -> None:  # fmt: skip
    """Move every walk two levels down, drop those at a leaf, and repeat. A leaf leads to itself."""
    while n_walks:
        for _ in range(2):
            for i in range(n_walks):
                node = U(at[i]) * _3
                entry = lookup[nodes[node + _1]]
                word = words[(entry & _LOW) + row[i]] & (entry >> _32)
                at[i] = nodes[node] + (word > nodes[node + _2])
        kept = U(0)
        for i in range(n_walks):
            node, to = U(at[i]), slot[i]
            at[kept], row[kept], slot[kept], leaves[to] = node, row[i], to, node
            kept += U(nodes[node * _3] != node)
        n_walks = kept
