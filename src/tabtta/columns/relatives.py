"""Noticing rows that are not independent: copies, blends of others, or one customer's.

They reward learning by heart. Noise and shrinkage cannot oblige, and a refit can. `variables` lists
those that matter most first.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from tabtta._utils.typing import Array
from tabtta.columns.schema import Category, Variable
from tabtta.columns.table import Table

_ASKED, _MOST_COLUMNS, _NEIGHBOURS = 128, 32, 50
# A quarter of the rows must have a neighbour this many times nearer, in logarithms, than expected.
_SHARE, _NEARER = 0.25, 2.3
_COPIED = 0.05  # of a class, beyond chance
_BLENDED, _BLEND_NEIGHBOURS = 0.1, 12
_FEWEST_UNITS, _UNIT_ROWS = 30, 20_000


def identities(table: Table) -> Array | None:
    """A number for each row that equal rows share; None if cells, such as lists, have no hash."""
    try:
        return table.row_identities()
    except TypeError:
        return None


def chance_twins(table: Table, variables: Sequence[Variable]) -> float:
    """How many rows would equal a given one, if the columns were independent."""
    expected = float(len(table))
    for variable in variables:
        expected *= _chance_equal(_ranks(table, variable))
        if expected < 1e-3:
            return 0.0
    return expected


def has_copies(table: Table, variables: list[Variable], classes: Array) -> bool:
    """Whether the rows of some class repeat more than a table of so few values would by itself."""
    variables = variables[:_MOST_COLUMNS]
    if not variables:
        return False
    is_twin = pd.DataFrame(_points(table, variables)).duplicated(keep=False).to_numpy()
    share = (np.bincount(classes, is_twin) - 2).clip(0) / np.bincount(classes).clip(1)
    return bool(share.max() > _COPIED and share.max() > 3 * chance_twins(table, variables))


def has_near_copies(table: Table, variables: list[Variable], new: Array, train: Array) -> bool:
    """Whether the `new` rows' nearest training rows are far nearer than the next ones suggest.

    Among independent rows in m dimensions, ``m log(distance)`` grows as the digamma of a
    neighbour's rank. So the way from the k-th to the 4k-th foretells that from the first to the
    k-th, whatever m is. Equal rows do not count: in a table of few values they are the rule.
    """
    k = min(_NEIGHBOURS, len(train) // 16)
    if k < 2 or not variables:
        return False
    new = _spread_over(new, _ASKED)
    points = _points(table.take(np.concatenate([new, train])), variables)
    ranks, others = [0, k - 1, 4 * k - 1], points[len(new) :]
    found = [
        np.partition(cdist([x], others, "cityblock")[0], ranks)[ranks] for x in points[: len(new)]
    ]
    distances = np.array(found)
    first, near, far = np.log(distances[distances[:, 0] > 0]).T
    if not len(first):
        return False
    expected = (far - near).mean() * (np.log(k) + np.euler_gamma) / np.log(4)
    return bool(np.count_nonzero(near - first > _NEARER * expected) > _SHARE * len(new))


def has_blends(table: Table, variables: list[Variable]) -> bool:
    """Whether many rows lie on a line with two of their neighbours, as SMOTE's do."""
    numeric = [each.columns[0] for each in variables if not isinstance(each, Category)]
    if len(numeric) < 3:
        return False
    x = np.nan_to_num(table.numbers(numeric[:_MOST_COLUMNS]).astype(float), posinf=0, neginf=0)
    # Whole numbers and rounded ones line up by chance.
    x = x[[len(np.unique(column)) > 0.2 * len(column) for column in x]]
    if len(x) < 3 or len(table) <= _BLEND_NEIGHBOURS:
        return False
    x /= np.abs(x).max(axis=1, keepdims=True)
    x = np.ascontiguousarray((x / x.std(axis=1, keepdims=True)).T)
    found = []
    for row in x[_spread_over(np.arange(len(x)), _ASKED)]:
        distance = cdist([row], x)[0]
        steps = x[np.argpartition(distance, _BLEND_NEIGHBOURS)[:_BLEND_NEIGHBOURS]] - row
        steps = np.unique(steps[np.count_nonzero(steps, axis=1) >= 3], axis=0)
        steps /= np.linalg.norm(steps, axis=1, keepdims=True)
        found.append((np.abs(np.triu(steps @ steps.T, 1)) > 1 - 1e-8).any())
    # Columns that are all multiples of one put every row on a line.
    is_flat = np.linalg.svd(np.corrcoef(x.T), compute_uv=False)[2] < 1e-3
    return bool(np.mean(found) > _BLENDED and not is_flat)


def has_units(table: Table, variables: list[Variable]) -> bool:
    """Whether a column of many repeated values fixes two unrelated ones, as a customer's would."""
    if len(variables) < 3:
        return False
    points = _points(table.take(_spread_over(np.arange(len(table)), _UNIT_ROWS)), variables).T
    varied = [x for x in points if _chance_equal(x) < 0.7]
    for key in varied:
        order = np.argsort(key, kind="stable")
        is_repeat = np.diff(key[order]) == 0
        if is_repeat.mean() < 0.5 or _chance_equal(key) > 1 / _FEWEST_UNITS:
            continue
        fixed = [x for x in varied if (np.diff(x[order])[is_repeat] == 0).mean() > 0.95]
        is_apart = np.abs(np.atleast_2d(np.corrcoef(fixed))) < 0.9
        threes = combinations(range(len(fixed)), 3)
        if any(is_apart[a, b] and is_apart[a, c] and is_apart[b, c] for a, b, c in threes):
            return True
    return False


def _spread_over(rows: Array, most: int) -> Array:
    return np.asarray(rows[np.unique(np.linspace(0, len(rows) - 1, most).astype(int))])


def _chance_equal(values: Array) -> float:
    return float(np.square(np.unique(values, return_counts=True)[1] / len(values)).sum())


def _points(rows: Table, variables: list[Variable]) -> Array:
    return np.column_stack([_ranks(rows, each) for each in variables[:_MOST_COLUMNS]])


def _ranks(rows: Table, variable: Variable) -> Array:
    if isinstance(variable, Category):
        values = rows.factorize(variable.columns[0])[0]
    else:
        numbers = rows.numbers(variable.columns)
        values = np.arange(1, len(numbers) + 1) @ np.where(np.isfinite(numbers), numbers, -np.inf)
    return np.asarray(rankdata(values))
