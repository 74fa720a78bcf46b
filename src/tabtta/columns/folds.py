"""Folds that keep related rows together."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

from tabtta._utils.typing import Array
from tabtta.columns.schema import Category, Numeric, Schema
from tabtta.columns.table import Table, as_table

Fold = tuple[Array, Array]
_PAIRS, _FEWEST_PAIRS = 2000, 40
# A column is alike in neighbours if it differs this much less than between any two rows.
_ALIKE = 0.3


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


def contiguous_folds(classes: Array, n_splits: int) -> list[Fold]:
    """Runs of neighbouring rows; within each class, if the table is sorted by class."""
    is_sorted = np.count_nonzero(np.diff(classes)) < 3 * len(np.unique(classes))
    within = pd.Series(classes).groupby(classes * is_sorted)
    fold = np.asarray(within.cumcount() * n_splits // within.transform("size"))
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_splits)]


def neighbours_are_related(table: Table, schema: Schema, classes: Array | None) -> bool:
    """Whether many columns of a row tell those of the next, as in a panel or a table in time order.

    A table that is sorted by one column, or by class, does not count.
    """
    first = np.unique(np.linspace(0, len(table) - 2, _PAIRS).astype(int))
    within = np.zeros(len(table), int) if classes is None else classes
    first = first[within[first] == within[first + 1]]
    if len(first) < _FEWEST_PAIRS:
        return False
    pairs, class_of = table.take(np.concatenate([first, first + 1])), within[first]
    # Each row is also held against the next row of another pair of its class.
    order = np.lexsort((np.random.default_rng(0).random(len(first)), class_of))
    other = np.empty_like(order)
    other[order] = np.roll(order, 1)
    likeness = []
    for variable in schema.variables:
        if isinstance(variable, Category):
            values = pairs.factorize(variable.columns[0])[0]
        else:
            numbers = np.nan_to_num(pairs.numbers(variable.columns))
            numbers = np.arange(1, len(numbers) + 1) @ numbers
            values = (
                pd.Series(numbers).rank().to_numpy() if isinstance(variable, Numeric) else numbers
            )
        row, after = values.reshape(2, -1)
        gaps = np.abs([row - after, row - after[other]])
        if np.count_nonzero(gaps[1]) >= _FEWEST_PAIRS // 2:
            near, far = (gaps if isinstance(variable, Numeric) else gaps > 0).mean(axis=1)
            likeness.append(1 - near / far)
    return bool(np.count_nonzero(np.array(likeness) > _ALIKE) >= max(2, len(likeness) / 5))
