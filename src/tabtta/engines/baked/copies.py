"""Growing a copy of each tree for each draw, out of plain splits.

A moved split has two thresholds, its own for a fixed cell and the moved one for the rest. Where
they part, the copy first asks what tells the two kinds apart. A split that the path above it has
already decided is left out, with the branch that no row can reach, and equal copies are merged.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.typing import Array
from tabtta.engines.baked.fixed import FixedCells
from tabtta.engines.baked.thresholds import FAR, goes_left
from tabtta.trees.flat import Trees

_MAX_NODES = 1 << 25
_LEFT, _RIGHT, _BOTH = 1, 2, 3  # the sides of a split that rows can take
# A branch that is repeated for fixed cells gets this part of its count, as they are usually few.
_FIXED_SHARE = 1e-3
_NODE = np.dtype(
    [
        ("source", "i4"), ("parent", "i4"), ("left", "i4"),  # the right child follows the left
        ("feature", "i4"), ("members", "i4"), ("missing_left", "?"), ("threshold", "f8"),
        ("count", "f8"),
    ],
    align=True,
)  # fmt: skip
_Split = tuple[Any, float, bool, Any]  # feature, threshold, missing_left, members


class Source(NamedTuple):
    """The model's trees. `sets` holds theirs, then each with the levels sent left, then right."""

    offsets: Array
    feature: Array
    threshold: Array
    left: Array
    right: Array
    missing_left: Array
    members: Array
    sets: Array
    rows: Array

    @classmethod
    def of(cls, trees: Trees, sets: Array) -> "Source":
        splits = trees.feature, trees.threshold, trees.left, trees.right, trees.missing_left
        return cls(trees.offsets, *splits, trees.category_set, sets, trees.count)


def baked_copies(trees: Trees, source: Source, fixed: FixedCells, moved: Array) -> Trees:
    """The mean over the draws of `moved` (draws, nodes), as one ensemble."""
    room, n_copies = moved.size + 2, -1
    copies = np.empty((trees.n_trees * len(moved), 3), np.int64)
    while n_copies < 0:
        nodes = np.empty(room, _NODE)
        n_copies = _grow_all(source, fixed, moved, nodes, copies)
        if n_copies < 0 and room >= _MAX_NODES:
            raise ValueError(
                f"The baked trees would have over {room:,} nodes. Lower n_draws, or use "
                "engine='exact' and a saved plan."
            )
        room *= 2
    tree, times, ends = copies[:n_copies].T
    nodes, offsets = nodes[: ends[-1]], np.append(0, ends)
    left, share = nodes["left"].copy(), np.repeat(times / len(moved), np.diff(offsets))
    return replace(
        trees, offsets=offsets, left=left, right=np.where(left < 0, left, left + 1),
        feature=nodes["feature"].copy(), threshold=nodes["threshold"].copy(),
        missing_left=nodes["missing_left"].copy(), category_set=nodes["members"].copy(),
        sets=source.sets, value=trees.value[nodes["source"]] * share[:, None],
        count=nodes["count"].astype(np.float32), output=trees.output[tree],
    )  # fmt: skip


@kernel
def routes_of(source: Source, fixed: FixedCells, moved: Array, splits: Array, rows: Array) -> Array:
    """Whether each row goes left at each split: the rule that the copies spell out."""
    left = np.empty((len(splits), rows.shape[1]), np.bool_)
    for k, node in enumerate(splits):
        f, new, nan = source.feature[node], moved[node], source.missing_left[node]
        edges = fixed.edges[fixed.edge_starts[f] : fixed.edge_starts[f + 1]]
        for i, x in enumerate(rows[f]):
            threshold, members = source.threshold[node], source.members[node]
            if not np.isnan(new):
                if fixed.flag[f] >= 0 or fixed.whole[f]:
                    if fixed.whole[f] or rows[fixed.flag[f], i]:
                        left[k, i] = (
                            new > 0 if np.isinf(new) else goes_left(x, new, nan, -1, source.sets)
                        )
                        continue
                elif members >= 0:
                    members = _sent(source, members, new)
                elif np.searchsorted(edges, x) % 2:
                    threshold = new
            left[k, i] = goes_left(x, threshold, nan, members, source.sets)
    return left


@kernel
def _sent(source: Source, members: int, new: float) -> int:
    return members + len(source.sets) // 3 * (1 if new > 0 else 2)


@kernel
def _grow_all(source: Source, fixed: FixedCells, moved: Array, nodes: Array, copies: Array) -> int:
    """Fill `copies` with (tree, draws that give this copy, end); -1 if `nodes` is too short."""
    n, end, weight = 0, source.offsets[0], np.empty((2, len(source.feature)))
    for tree in range(len(source.offsets) - 1):
        first, root = n, source.offsets[tree]
        for draw in range(len(moved)):
            stop = _grow(source, fixed, moved[draw], root, nodes, end)
            if stop < 0:
                return -1
            for k in range(first, n):
                if _are_equal(nodes[copies[k - 1, 2] if k else 0 : copies[k, 2]], nodes[end:stop]):
                    copies[k, 1] += 1
                    break
            else:
                _count(source, root, source.offsets[tree + 1], nodes, end, stop, weight)
                copies[n, 0], copies[n, 1], copies[n, 2] = tree, 1, stop
                n, end = n + 1, stop
    return n


@kernel
def _grow(source: Source, fixed: FixedCells, moved: Array, root: int, nodes: Array, at: int) -> int:
    """One copy, breadth first from ``nodes[at]``. Gives its end, or -1 if there is no room."""
    if at >= len(nodes):
        return -1
    nodes[at].source, nodes[at].parent, nodes[at].count, end = root, -1, 1.0, at + 1
    while at < end:
        new = nodes[at]
        new.feature = new.left = new.members = -1
        new.threshold, new.missing_left = 0.0, False
        while source.feature[new.source] >= 0:
            node = new.source
            split, sides, fixed_side = _next(source, fixed, moved[node], node, nodes, at)
            if sides != _BOTH:
                new.source = source.left[node] if sides == _LEFT else source.right[node]
                continue
            if end + 2 > len(nodes):
                return -1
            new.feature, new.threshold, new.missing_left, new.members = split
            new.left = end
            for side, child in ((_LEFT, source.left[node]), (_RIGHT, source.right[node])):
                nodes[end].source, nodes[end].parent = node if fixed_side else child, at
                nodes[end].count = new.count * (_FIXED_SHARE if side == fixed_side else 1.0)
                end += 1
            break
        at += 1
    return end


@kernel
def _next(
    source: Source, fixed: FixedCells, moved: float, node: int, nodes: Array, at: int
) -> tuple[_Split, int, int]:
    """What to ask at `at` on the way through a split, and the sides that rows can take.

    The last is 0 if that settles the split. Otherwise it is the side of the fixed cells, and
    both sides come back to the same split knowing more.
    """
    # As int64, so that every split below is of one type.
    f: Any = np.int64(source.feature[node])
    members: Any = np.int64(source.members[node])
    own, nan, sets = source.threshold[node], source.missing_left[node], source.sets
    plain = f, own, nan, members
    if np.isnan(moved):
        return plain, _sides(plain, sets, nodes, at), 0
    constant, shifted = _LEFT if moved > 0 else _RIGHT, (f, min(max(moved, -FAR), FAR), nan, -1)
    if fixed.whole[f]:
        return plain, constant, 0

    if fixed.flag[f] >= 0:
        flag = np.int64(fixed.flag[f]), 0.5, True, -1
        kinds, sides = _sides(flag, sets, nodes, at), _sides(plain, sets, nodes, at)
        theirs = constant if np.isinf(moved) else _sides(shifted, sets, nodes, at)
        values = fixed.values[fixed.value_starts[f] : fixed.value_starts[f + 1]]
        taken, strays = 0 if len(values) else sides, len(values) == 0
        for x in values:
            left = goes_left(x, own, nan, members, sets)
            taken |= _LEFT if left else _RIGHT
            strays |= left != (moved > 0 if np.isinf(moved) else goes_left(x, moved, nan, -1, sets))
        if kinds == _LEFT:
            return plain, taken if taken != _BOTH else sides, 0
        if kinds == _BOTH and strays and (sides != theirs or sides == _BOTH):
            return flag, _BOTH, _LEFT
        return shifted, theirs, 0

    if members >= 0:
        sent = f, own, nan, _sent(source, members, moved)
        return sent, _sides(sent, sets, nodes, at), 0

    # The two thresholds part over (low, high]. Even stretches between the edges are fixed.
    edges = fixed.edges[fixed.edge_starts[f] : fixed.edge_starts[f + 1]]
    low, high, _ = _known(f, nodes, at)
    low, high = max(low, min(own, moved)), min(high, max(own, moved))
    k = np.searchsorted(edges, low, side="right")
    if k < len(edges) and edges[k] < high:
        return (f, edges[k], nan, -1), _BOTH, _RIGHT if k % 2 else _LEFT
    if k % 2 and low < high:
        return shifted, _sides((f, moved, nan, -1), sets, nodes, at), 0
    return plain, _sides(plain, sets, nodes, at), 0


@kernel
def _known(f: int, nodes: Array, at: int) -> tuple[float, float, bool]:
    """The stretch (low, high] to which the path confines a feature, and whether it can be NaN."""
    low, high, nan = -np.inf, np.inf, True
    while nodes[at].parent >= 0:
        parent = nodes[at].parent
        above, left = nodes[parent], nodes[parent].left == at
        if above.feature == f:
            nan &= above.missing_left == left
            high = min(high, above.threshold) if left else high
            low = low if left else max(low, above.threshold)
        at = parent
    return low, high, nan


@kernel
def _sides(split: _Split, sets: Array, nodes: Array, at: int) -> int:
    f, threshold, missing_left, members = split
    low, high, nan = _known(f, nodes, at)
    sides = (_LEFT if missing_left else _RIGHT) if nan else 0
    if members < 0:
        if low < high:
            sides |= _LEFT * (low < threshold) | _RIGHT * (threshold < high)
        return sides or _LEFT
    possible = np.ones(sets.shape[1], np.bool_)
    while nodes[at].parent >= 0:
        parent = nodes[at].parent
        if nodes[parent].feature == f:
            possible &= sets[nodes[parent].members] == (nodes[parent].left == at)
        at = parent
    for code in np.flatnonzero(possible):
        sides |= _LEFT if sets[members, code] else _RIGHT
    return sides or _LEFT


@kernel
def _are_equal(a: Any, b: Any) -> bool:
    if len(a) != len(b):
        return False
    for i in range(len(a)):
        x, y = a[i], b[i]
        if (x.feature, x.members, x.source) != (y.feature, y.members, y.source):
            return False
        if x.threshold != y.threshold:
            return False
    return True


@kernel
def _count(
    source: Source, root: int, last: int, nodes: Array, start: int, stop: int, scratch: Array
) -> None:
    """Each split keeps the model's shares of rows; a pruned branch's go to its sibling."""
    weight, rows = scratch[0], scratch[1]
    weight[root:last] = 0
    for new in nodes[start:stop]:
        weight[new.source] += new.count * (new.left < 0)
    for node in range(last - 1, root - 1, -1):
        if source.left[node] >= 0:
            weight[node] = weight[source.left[node]] + weight[source.right[node]]
    rows[root] = source.rows[root]
    for node in range(root, last):
        left, right = source.left[node], source.right[node]
        if left >= 0 and weight[node] > 0:
            a = max(source.rows[left], 1e-9) * (weight[left] > 0)
            b = max(source.rows[right], 1e-9) * (weight[right] > 0)
            rows[left], rows[right] = rows[node] * a / (a + b), rows[node] * b / (a + b)
    for at in range(stop - 1, start - 1, -1):
        new = nodes[at]
        if new.left < 0:
            new.count = rows[new.source] * new.count / weight[new.source]
        else:
            new.count = nodes[new.left].count + nodes[new.left + 1].count
