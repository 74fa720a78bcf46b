"""Recognising the training rows of a model that has statistics of categories.

Its leaves were counted under other statistics than it predicts with, so their weights cannot be
replayed. But a split on a number that runs through a whole tree still tells how much went right.
"""

from typing import Any

import numpy as np
import pandas as pd

from tabtta._utils.typing import Array
from tabtta.libraries.catboost.reader import CategoryEncoding
from tabtta.trees.flat import TreeModel

_MOST_SPLITS = 64
_SPARE_SPLITS = 2  # beyond the number of weights that are fitted


def holds_training_rows(model: TreeModel, X: Any, classes: Array) -> bool:
    """Whether these rows give the recorded weights, under some weight for each class.

    False proves nothing, since the rows may have had weights of their own.
    """
    assert isinstance(model.encode, CategoryEncoding)
    trees, inputs = model.trees, model.encode.read_inputs(X)
    nodes = np.flatnonzero((trees.feature >= 0) & (trees.feature < inputs.shape[1]))
    splits = pd.DataFrame(
        {name: getattr(trees, name)[nodes] for name in ("feature", "threshold", "missing_left")}
    )
    keys = list(splits)
    splits["tree"] = np.searchsorted(trees.offsets, nodes, side="right")
    splits["all"], splits["right"] = trees.count[nodes], trees.count[trees.right[nodes]]
    sums = splits.groupby(["tree", *keys], as_index=False).sum()
    total = float(trees.count[0])
    whole = (
        sums[np.isclose(sums["all"], total, rtol=1e-6, atol=0)]
        .drop_duplicates(keys)
        .head(_MOST_SPLITS)
    )

    found = [np.bincount(classes)]
    if len(whole) < len(found[0]) + _SPARE_SPLITS:
        # New rows that are as many by chance only cost the time to fit clones.
        return total == len(inputs)
    for j, border, missing_left in whole[keys].itertuples(index=False):
        goes_right = (inputs[:, j] > border) | (np.isnan(inputs[:, j]) & (not missing_left))
        found.append(np.bincount(classes[goes_right], minlength=len(found[0])))
    counts, recorded = np.array(found, float), np.append(total, whole["right"])
    weights = np.linalg.lstsq(counts, recorded, rcond=None)[0]
    return bool(np.abs(counts @ weights - recorded).max() <= 1e-5 * total)
