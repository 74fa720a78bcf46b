"""Hierarchical shrinkage (Agarwal et al., 2022): new values for the same trees."""

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.typing import Array
from tabtta.trees.flat import Trees

U = np.uint64  # an unsigned index spares the check for negative ones


def shrink(trees: Trees, strength: float) -> Array:
    """A new `value` array, inner nodes included, with each step down a tree damped.

    `strength` is a number of rows: the step down to a node of that count is halved. The paper
    damps by the parent's count, which leaves alone a handful of rows split off a large node.
    """
    if not strength >= 0:
        raise ValueError(f"The shrinkage strength is {strength}; pass zero or a positive number.")
    shrunk = np.empty(trees.value.shape)
    largest = int(np.diff(trees.offsets).max(initial=0))
    _shrink(
        trees.offsets,
        trees.left,
        trees.right,
        trees.count,
        trees.value,
        float(strength),
        np.empty(largest, np.int64),
        np.empty((largest, trees.value.shape[1])),
        shrunk,
    )
    return shrunk


@kernel
def _shrink(
    offsets: Array,
    left: Array,
    right: Array,
    count: Array,
    value: Array,
    strength: float,
    inner: Array,
    mean: Array,
    shrunk: Array,
) -> None:
    """shrunk[child] = shrunk[parent] + (mean[child] - mean[parent]) / (1 + strength / n[child])

    A node's mean is that of its children, weighted by their counts (equally if both are zero).
    `inner` and `mean` are scratch space for one tree.
    """
    width = value.shape[1]
    for tree in range(len(offsets) - 1):
        root, size = offsets[tree], offsets[tree + 1] - offsets[tree]
        # Leaves and splits alternate unpredictably, so list the splits once, without a branch.
        n_inner = 0
        for node in range(root, root + size):
            inner[n_inner] = node
            n_inner += left[node] >= 0
        own, out = value[root : root + size], shrunk[root : root + size]
        for i in range(size):
            for k in range(width):
                mean[i, k] = own[i, k]
        for i in range(n_inner - 1, -1, -1):
            node = inner[i]
            total = np.float64(count[left[node]]) + count[right[node]]
            share = count[left[node]] / total if total > 0 else 0.5
            at, a, b = U(node - root), U(left[node] - root), U(right[node] - root)
            for k in range(width):
                mean[at, k] = share * mean[a, k] + (1 - share) * mean[b, k]
        if strength == 0:
            for i in range(size):
                for k in range(width):
                    out[i, k] = mean[i, k]
            continue
        for k in range(width):
            out[0, k] = mean[0, k]
        for i in range(n_inner):
            node = inner[i]
            for child in (left[node], right[node]):
                kept = count[child] / (count[child] + strength)
                at, to = U(node - root), U(child - root)
                for k in range(width):
                    out[to, k] = out[at, k] + kept * (mean[to, k] - mean[at, k])
