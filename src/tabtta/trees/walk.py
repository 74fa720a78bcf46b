"""Plain traversals of the flat form, with no noise."""

from collections.abc import Iterator

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.typing import Array
from tabtta.trees.flat import Trees

_BLOCK_CELLS = 1 << 20

_Splits = tuple[Array, Array, Array, Array, Array, Array, Array]


def find_leaves(trees: Trees, features: Array, only: Array | None = None) -> Array:
    """The node at which each row ends in each tree, as int32 (rows, n_trees).

    `only` lists the trees to walk, in place of all.
    """
    roots = trees.offsets[:-1] if only is None else trees.offsets[:-1][only]
    leaves = np.empty((len(features), len(roots)), np.int32)
    for rows, block in _blocks(trees, features):
        _find_leaves(_splits(trees), roots, block, leaves[rows])
    return leaves


def predict_raw(trees: Trees, features: Array) -> Array:
    """The ensemble's raw output, as float64 (rows, n_outputs)."""
    raw = np.tile(trees.base, (len(features), 1))
    for rows, block in _blocks(trees, features):
        _add_leaves(_splits(trees), trees.offsets, trees.value, trees.output, block, raw[rows])
    return raw


def _splits(trees: Trees) -> _Splits:
    return (
        trees.feature,
        trees.threshold,
        trees.left,
        trees.right,
        trees.missing_left,
        trees.category_set,
        trees.sets,
    )


def _blocks(trees: Trees, features: Array) -> Iterator[tuple[slice, Array]]:
    """Copies in one dtype and layout, so that each kernel is compiled once."""
    needed = int(trees.feature.max(initial=-1)) + 1
    if features.ndim != 2 or features.shape[1] < needed:
        raise ValueError(
            f"features has shape {features.shape}; pass a matrix of at least {needed} columns."
        )
    step = max(1, _BLOCK_CELLS // max(1, features.shape[1]))
    for start in range(0, len(features), step):
        rows = slice(start, start + step)
        yield rows, np.array(features[rows], np.float64, order="C")


@kernel
def _descend(splits: _Splits, root: int, block: Array, leaves: Array) -> None:
    """Follow the rule in `Trees` from one root, for every row."""
    feature, threshold, left, right, missing_left, category_set, sets = splits
    other = sets.shape[1] - 1
    for row in range(len(block)):
        node = root
        while feature[node] >= 0:
            x = block[row, feature[node]]
            if np.isnan(x):
                goes_left = missing_left[node]
            elif category_set[node] < 0:
                goes_left = x <= threshold[node]
            else:
                goes_left = sets[category_set[node], int(x) if 0 <= x < other else other]
            node = left[node] if goes_left else right[node]
        leaves[row] = node


@kernel
def _find_leaves(splits: _Splits, roots: Array, block: Array, out: Array) -> None:
    leaves = np.empty(len(block), np.int32)
    for tree in range(len(roots)):
        _descend(splits, roots[tree], block, leaves)
        for row in range(len(block)):
            out[row, tree] = leaves[row]


@kernel
def _add_leaves(
    splits: _Splits, offsets: Array, value: Array, output: Array, block: Array, raw: Array
) -> None:
    """raw[row, output[tree] + k] += value[the row's leaf in the tree, k]"""
    leaves = np.empty(len(block), np.int32)
    for tree in range(len(offsets) - 1):
        _descend(splits, offsets[tree], block, leaves)
        for row in range(len(block)):
            for k in range(value.shape[1]):
                raw[row, output[tree] + k] += value[leaves[row], k]
