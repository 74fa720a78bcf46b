"""From trees in a library's own node order to the flat form."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tabtta._utils.typing import Array
from tabtta.trees.flat import Trees, UnsupportedModel

_MOST_SET_CELLS = 1 << 28


@dataclass(frozen=True)
class Tree:
    """One tree: node 0 is the root, and the others come in any order, unreachable ones too."""

    feature: Array
    threshold: Array
    left: Array  # negative at a leaf
    right: Array
    missing_left: Array
    value: Array  # (n_nodes,) or (n_nodes, width)
    count: Array  # read at the leaves only
    output: int = 0
    categories: dict[int, Array] = field(default_factory=dict)  # node: the codes that it lists


def assemble(trees: Sequence[Tree], base: Array, listed_go_left: bool = True) -> Trees:
    """Join the trees, with each one's reachable nodes in breadth-first order."""
    if not trees:
        raise UnsupportedModel("it has no trees")

    def joined(name: str) -> Array:
        return np.concatenate([getattr(tree, name) for tree in trees])

    sizes = [len(tree.left) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    owner = np.repeat(np.arange(len(trees)), sizes)
    is_split = joined("left") >= 0
    left, right = joined("left") + roots[owner], joined("right") + roots[owner]

    levels = [roots]
    while len(parents := levels[-1][is_split[levels[-1]]]):
        levels.append(np.column_stack([left[parents], right[parents]]).ravel())
    count = joined("count").astype(np.float64)
    for level in reversed(levels):
        parents = level[is_split[level]]
        count[parents] = count[left[parents]] + count[right[parents]]

    order = np.concatenate(levels)
    order = order[np.argsort(owner[order], kind="stable")]
    position = np.full(len(left), -1, np.int32)
    position[order] = np.arange(len(order))
    splits = is_split[order]

    def children(side: Array) -> Array:
        return np.where(splits, position[np.where(splits, side[order], 0)], np.int32(-1))

    listed = {
        position[root + node]: codes
        for root, tree in zip(roots, trees, strict=True)
        for node, codes in tree.categories.items()
        if is_split[root + node] and position[root + node] >= 0
    }
    category_set = np.full(len(order), -1, np.int32)
    category_set[list(listed)] = np.arange(len(listed))
    return Trees(
        offsets=np.append(position[roots], len(order)).astype(np.int64),
        feature=np.where(splits, joined("feature")[order], -1).astype(np.int32),
        threshold=joined("threshold")[order].astype(np.float64),
        left=children(left),
        right=children(right),
        missing_left=joined("missing_left")[order].astype(bool),
        category_set=category_set,
        sets=_sets(list(listed.values()), listed_go_left),
        value=joined("value")[order].astype(np.float64).reshape(len(order), -1),
        count=count[order].astype(np.float32),
        output=np.array([tree.output for tree in trees], np.int32),
        base=np.array(base, np.float64).ravel(),
    )


def bitset_members(words: Array) -> Array:
    """The positions of the set bits in an array of 32-bit words."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


def category_features(trees: Trees) -> Array:
    """The features that are split by sets of codes."""
    by_set = np.unique(trees.feature[trees.category_set >= 0])
    if np.isin(trees.feature[trees.category_set < 0], by_set).any():
        raise UnsupportedModel("it treats one column both as a number and as a category")
    return by_set


def _sets(listed: list[Array], listed_go_left: bool) -> Array:
    n_codes = max((int(codes.max(initial=-1)) + 1 for codes in listed), default=0)
    if len(listed) * n_codes > _MOST_SET_CELLS:
        raise UnsupportedModel(f"its category codes run up to {n_codes - 1}, too high to tabulate")
    sets = np.full((len(listed), n_codes + 1), not listed_go_left)
    for row, codes in zip(sets, listed, strict=True):
        row[codes] = listed_go_left
    return sets
