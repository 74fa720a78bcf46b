"""Recognising the training rows of a model that has statistics of categories.

Its leaves were counted under other statistics than it predicts with, so their weights cannot be
replayed. But a split on a number that runs through a whole tree still tells how much went right.
"""

from typing import Any

import numpy as np
import pandas as pd

from tabtta.libraries.base import Adapter
from tabtta.libraries.catboost.reader import CategoryEncoding
from tabtta.trees.flat import TreeModel

_MOST_SPLITS = 64
_SPLIT = ["feature", "threshold", "missing_left"]


def holds_training_rows(library: Adapter, model: TreeModel, X: Any, y: Any) -> bool:
    """Whether these rows give the recorded weights.

    False proves nothing, since the rows may have had weights of their own. New rows that pass by
    chance are only tuned on through clones.
    """
    assert isinstance(model.encode, CategoryEncoding)
    trees, inputs = model.trees, model.encode.read_inputs(X)
    total = float(trees.count[0])
    if y is not None and library.n_classes():
        classes = pd.Index(library.estimator.classes_).get_indexer(np.ravel(y))
        if (weights := library.class_weights(classes)) is not None and (weights != 1).any():
            # The leaves' weights then do not follow their own rows, and only the sum is right.
            return bool((classes >= 0).all() and np.isclose(weights[classes].sum(), total, 1e-6))

    nodes = np.flatnonzero((trees.feature >= 0) & (trees.feature < inputs.shape[1]))
    splits = pd.DataFrame({name: getattr(trees, name)[nodes] for name in _SPLIT})
    splits["tree"] = np.searchsorted(trees.offsets, nodes, side="right")
    splits["all"], splits["right"] = trees.count[nodes], trees.count[trees.right[nodes]]
    sums = splits.groupby(["tree", *_SPLIT], as_index=False).sum()
    whole = sums[sums["all"] == total].drop_duplicates(_SPLIT).head(_MOST_SPLITS)
    recorded, found = [total, *whole["right"]], [len(inputs)]
    for j, border, missing_left in whole[_SPLIT].itertuples(index=False):
        x = inputs[:, j]
        found.append(int(((x > border) | (np.isnan(x) & (not missing_left))).sum()))
    return bool(np.allclose(found, recorded, rtol=1e-6, atol=0))
