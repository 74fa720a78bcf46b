"""Telling from the trees alone in which features they are monotone."""

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.typing import Array
from tabtta.trees.flat import Trees


def tree_directions(trees: Trees) -> dict[int, int]:
    """1 for a feature at whose every split no leaf on the left exceeds one on the right, or -1.

    A monotone constraint leaves trees in that state. So may chance, if a feature has few splits.
    """
    low, high = trees.value.copy(), trees.value.copy()
    _bound(trees.left, trees.right, low, high)
    splits = np.flatnonzero((trees.feature >= 0) & (trees.category_set < 0))
    left, right, feature = trees.left[splits], trees.right[splits], trees.feature[splits]
    slack = 1e-6 * np.abs(trees.value[trees.feature < 0]).max()
    falls = set(feature[(high[left] > low[right] + slack).any(axis=1)].tolist())
    rises = set(feature[(high[right] > low[left] + slack).any(axis=1)].tolist())
    return {j: 1 if j in rises else -1 for j in sorted(rises ^ falls)}


@kernel
def _bound(left: Array, right: Array, low: Array, high: Array) -> None:
    """low[node], high[node] = the least and the greatest value of the leaves below it"""
    for node in range(len(left) - 1, -1, -1):
        if left[node] >= 0:
            for k in range(low.shape[1]):
                low[node, k] = min(low[left[node], k], low[right[node], k])
                high[node, k] = max(high[left[node], k], high[right[node], k])
