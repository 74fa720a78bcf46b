"""A baked booster in the shape that every library's file has: rounds of trees, one an output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.typing import Array
from tabtta.trees.flat import Encoding, Trees


@dataclass(frozen=True)
class Nodes:
    """One tree, breadth first. A split's right child follows its left."""

    feature: Array
    threshold: Array
    left: Array  # -1 at a leaf
    missing_left: Array
    sets: dict[int, Array]  # by node, which codes go left, as in `Trees`
    value: Array  # (nodes, width); a split's is the mean of its children's
    count: Array
    depth: Array

    @property
    def right(self) -> Array:
        return np.where(self.left < 0, -1, self.left + 1)

    @property
    def gain(self) -> Array:
        """The sum of squares of the tree's values that each split accounts for."""
        squares = self.count * (self.value**2).sum(axis=1)
        gain = squares[self.left] + squares[self.right] - squares
        return np.where(self.left < 0, 0, gain.clip(0, None))


@dataclass(frozen=True)
class Rounds:
    """What a writer puts into a copy of a model. The model keeps its own base score."""

    rounds: list[tuple[Nodes, ...]]
    encoding: Encoding
    flags: Sequence[str]  # the names of the 0/1 features that follow the model's own

    @property
    def trees(self) -> list[Nodes]:
        return [tree for trees in self.rounds for tree in trees]

    @property
    def n_features(self) -> int:
        return self.encoding.n_features + len(self.flags)


def in_rounds(trees: Trees, shift: Array, whole_counts: bool) -> list[tuple[Nodes, ...]]:
    """`shift` is added to the outputs, through the first round."""
    value, count = trees.value.copy(), trees.count.astype(np.float64)
    depth, width = np.zeros(trees.n_nodes, np.int64), value.shape[1]
    for output, tree in zip(*np.unique(trees.output, return_index=True), strict=True):
        value[trees.offsets[tree] : trees.offsets[tree + 1]] += shift[output : output + width]
    _fill_splits(trees.offsets, trees.left, whole_counts, value, count, depth)

    by_output: list[list[Nodes]] = [[] for _ in range(len(trees.base) // width)]
    for output, (start, stop) in zip(trees.output, pairwise(trees.offsets.tolist()), strict=True):
        own = slice(start, stop)
        members = trees.category_set[own]
        by_output[output].append(
            Nodes(
                trees.feature[own], trees.threshold[own], np.maximum(trees.left[own] - start, -1),
                trees.missing_left[own],
                {node: trees.sets[members[node]] for node in np.flatnonzero(members >= 0).tolist()},
                value[own], count[own], depth[own],
            )
        )  # fmt: skip
    # Merging can leave one class with fewer trees than another.
    first, leaf = by_output[0][0], np.array([-1])
    nothing = replace(
        first, feature=leaf, threshold=np.zeros(1), left=leaf, missing_left=np.zeros(1, bool),
        sets={}, value=np.zeros((1, width)), count=first.count[:1], depth=first.depth[:1],
    )  # fmt: skip
    return list(zip_longest(*by_output, fillvalue=nothing))


def bit_words(members: Array, n_words: int) -> Array:
    """32-bit words in which the members' bits are set."""
    bits = np.zeros(32 * n_words, bool)
    bits[members] = True
    return np.packbits(bits, bitorder="little").view("<u4")


@kernel
def _fill_splits(
    offsets: Array, left: Array, whole: bool, value: Array, count: Array, depth: Array
) -> None:
    """Explainers divide by counts, so no leaf's is zero, and a split's is its children's sum."""
    for tree in range(len(offsets) - 1):
        root, stop = offsets[tree], offsets[tree + 1]
        rest, largest = np.rint(count[root]), -1
        for node in range(root, stop):
            if left[node] >= 0:
                depth[left[node]] = depth[left[node] + 1] = depth[node] + 1
                continue
            least = 1.0 if whole else max(1e-6 * count[root], 1e-12)
            count[node] = max(np.rint(count[node]) if whole else count[node], least)
            rest -= count[node]
            largest = node if largest < 0 or count[node] > count[largest] else largest
        if whole and count[largest] + rest >= count[largest] / 2:
            count[largest] += rest
        for node in range(stop - 1, root - 1, -1):
            a, b = left[node], left[node] + 1
            if a >= 0:
                count[node] = count[a] + count[b]
                for k in range(value.shape[1]):
                    value[node, k] = (count[a] * value[a, k] + count[b] * value[b, k]) / count[node]
