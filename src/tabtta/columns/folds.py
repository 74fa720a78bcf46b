"""Shuffled folds that keep related rows together."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

from tabtta._utils.typing import Array
from tabtta.columns.table import as_table

Fold = tuple[Array, Array]


def make_folds(
    X: Any,
    y: Any,
    *,
    n_splits: int,
    stratify: bool,
    groups: Any = None,
    keep_duplicates_together: bool,
    random_state: int,
) -> list[Fold]:
    """Training and test row numbers for each fold. No group is split between folds."""
    y = np.asarray(y)
    unit = np.arange(len(y))
    if keep_duplicates_together:
        unit = as_table(X).row_identities()
    if groups is not None:
        unit = _join(unit, pd.factorize(np.asarray(groups), use_na_sentinel=False)[0])
    _, first, unit, sizes = np.unique(
        unit, return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) < n_splits:
        raise ValueError(
            f"{n_splits} folds need at least {n_splits} distinct rows or groups; "
            f"found {len(first)}. Use fewer folds."
        )

    if groups is not None and sizes.max() * n_splits * 10 > len(y):
        # Dealing out a few large groups at random would leave the folds far from equal.
        return list(GroupKFold(n_splits).split(unit, groups=unit))

    labels = pd.factorize(y[first])[0] if stratify else np.zeros(len(first), int)
    stratify = stratify and int(np.bincount(labels).max()) >= n_splits
    splitter = (StratifiedKFold if stratify else KFold)(
        n_splits, shuffle=True, random_state=random_state
    )
    fold = np.empty(len(first), int)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for k, (_, test) in enumerate(splitter.split(first, labels)):
            fold[test] = k
    fold = fold[unit]
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_splits)]


def _join(first: Array, second: Array) -> Array:
    """The finest grouping that splits no group of either."""
    offset = first.max() + 1
    size = offset + second.max() + 1
    links = coo_array((np.ones(len(first)), (first, second + offset)), shape=(size, size))
    component: Array = connected_components(links, directed=False)[1]
    return component[first]
