"""Noticing validation rows that are near-copies of training rows, such as one customer's.

They reward learning by heart. Noise and shrinkage cannot oblige, and a refit can.
"""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from tabtta._utils.typing import Array
from tabtta.columns.schema import Category, Variable
from tabtta.columns.table import Table

_ASKED, _MOST_COLUMNS, _NEIGHBOURS = 128, 32, 50
# A quarter of the rows must have a neighbour this many times nearer, in logarithms, than expected.
_SHARE, _NEARER = 0.25, 2.3


def has_near_copies(table: Table, variables: list[Variable], new: Array, train: Array) -> bool:
    """Whether the `new` rows' nearest training rows are far nearer than the next ones suggest.

    Among independent rows in m dimensions, ``m log(distance)`` grows as the digamma of a
    neighbour's rank. So the way from the k-th to the 4k-th foretells that from the first to the
    k-th, whatever m is. Equal rows do not count: in a table of few values they are the rule.
    """
    k = min(_NEIGHBOURS, len(train) // 16)
    if k < 2 or not variables:
        return False
    new = new[np.unique(np.linspace(0, len(new) - 1, _ASKED).astype(int))]
    rows = table.take(np.concatenate([new, train]))
    points = np.column_stack([_ranks(rows, each) for each in variables[:_MOST_COLUMNS]])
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


def _ranks(rows: Table, variable: Variable) -> Array:
    if isinstance(variable, Category):
        values = rows.factorize(variable.columns[0])[0]
    else:
        numbers = rows.numbers(variable.columns)
        values = np.arange(1, len(numbers) + 1) @ np.where(np.isfinite(numbers), numbers, -np.inf)
    return np.asarray(rankdata(values))
