"""Turning a table's 0/1 columns into variables."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.groups import exclusive, find_groups, group_name
from tabtta.columns.schema import Dummies, listing
from tabtta.columns.statistics import digest

Group = tuple[str | None, Sequence[int]]  # a name, if it was given one, and the columns


class Bits:
    """Collects 0/1 columns, as the rows in which each is set and those in which it is fixed."""

    def __init__(self, names: Sequence[str], weight: Array) -> None:
        self.names, self.weight = names, weight
        self._ones: dict[int, Array] = {}
        self._fixed: dict[int, Array] = {}
        self._special: dict[int, tuple[float, ...]] = {}
        self._content: dict[int, Any] = {}  # equal for equal columns, unless they are constant

    def add(self, j: int, ones: Array, fixed: Array, special: tuple[float, ...]) -> None:
        self._ones[j], self._fixed[j], self._special[j] = ones, fixed, special
        varies = 0 < len(ones) < len(self.weight) - len(fixed)
        self._content[j] = (digest(ones), digest(fixed)) if varies else j

    def variables(self, declared: Sequence[Group], group: bool) -> list[Dummies]:
        """With ``group``, the columns that are not declared are grouped by the data."""
        for _, columns in declared:
            self._check(columns)
        found: list[Group] = [(None, [j]) for j in self._ones]
        if group:
            found = [*declared, *self._found({j for _, columns in declared for j in columns})]
        made = (self._dummies(name, columns) for name, columns in self._merged(found))
        return [variable for variable in made if variable is not None]

    def _found(self, taken: set[int]) -> list[Group]:
        # The columns of one encoding are missing in the same rows.
        alike: dict[bytes, dict[int, Array]] = defaultdict(dict)
        for j, ones in self._ones.items():
            if j not in taken:
                alike[digest(self._fixed[j])][j] = ones
        n_rows = len(self.weight)
        return [(None, g) for ones in alike.values() for g in find_groups(ones, self.names, n_rows)]

    def _merged(self, groups: list[Group]) -> list[Group]:
        """Put each group that only repeats columns of another into that one.

        Two groups that share just some equal columns stay apart: tying those would set two
        columns of one group.
        """
        merged: list[tuple[str | None, list[int]]] = []
        homes: dict[Any, set[int]] = defaultdict(set)
        for name, columns in sorted(groups, key=lambda group: -len(group[1])):
            if holding := set.intersection(*(homes[self._content[j]] for j in columns)):
                merged[min(holding)][1].extend(columns)
                continue
            for j in columns:
                homes[self._content[j]].add(len(merged))
            merged.append((name, list(columns)))
        return list(merged)

    def _distinct(self, columns: Sequence[int]) -> list[int]:
        first: dict[Any, int] = {}
        for j in columns:
            first.setdefault(self._content[j], j)
        return list(first.values())

    def _check(self, columns: Sequence[int]) -> None:
        if bad := [self.names[j] for j in columns if j not in self._ones]:
            raise ValueError(f"one_hot names {listing(bad)}, which must hold only 0s and 1s.")
        if not exclusive(self._ones, self._distinct(columns), len(self.weight)):
            names = [self.names[j] for j in columns]
            raise ValueError(f"one_hot groups {listing(names)}, but some rows set two of them.")

    def _dummies(self, name: str | None, columns: Sequence[int]) -> Dummies | None:
        distinct = self._distinct(columns)
        level = np.full(len(self.weight), len(distinct))
        for code, j in enumerate(distinct):
            level[self._ones[j]] = code
        for j in distinct:
            level[self._fixed[j]] = -1
        totals = np.bincount(level + 1, self.weight, len(distinct) + 2)[1:]
        if np.count_nonzero(totals) < 2:
            return None
        codes = {self._content[j]: code for code, j in enumerate(distinct)}
        return Dummies(
            name or group_name([self.names[j] for j in distinct]),
            tuple(columns),
            tuple(codes[self._content[j]] for j in columns),
            totals / totals.sum(),
            tuple(sorted({code for j in columns for code in self._special[j]})),
        )
