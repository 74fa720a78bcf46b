"""Finding which 0/1 columns encode one category."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tabtta._typing import Array

_SEPARATOR = re.compile(r"[_=:.\[ -]")
# The log-odds against chance that exclusive columns need when they are far apart in the table.
_EVIDENCE = 5.0


def find_groups(
    ones: Mapping[int, Array], names: Sequence[str], n_rows: int
) -> list[list[int]]:
    """Split columns, given as the rows in which each is 1, into mutually exclusive groups.

    Names settle what the data cannot: a rare level is exclusive with many columns by chance.
    """
    groups = _by_name(ones, names, n_rows)
    named = {column for group in groups for column in group}
    rest = [column for column in ones if column not in named and len(ones[column])]
    return groups + _by_data(ones, rest, n_rows)


def exclusive(ones: Mapping[int, Array], columns: Sequence[int], n_rows: int) -> bool:
    """Whether no row has more than one of these columns set."""
    if sum(len(ones[column]) for column in columns) > n_rows:
        return False
    rows = np.concatenate([ones[column] for column in columns])
    return len(np.unique(rows)) == len(rows)


def group_name(names: Sequence[str]) -> str:
    """The shared stem of the columns' names, or else the names themselves."""
    if len(names) == 1:
        return names[0]
    shared = os.path.commonprefix(list(names))
    ends = [match.start() for match in _SEPARATOR.finditer(shared)]
    if ends and ends[-1]:
        return shared[: ends[-1]]
    return ", ".join(names) if len(names) < 4 else f"{names[0]}, ..., {names[-1]}"


def _by_name(ones: Mapping[int, Array], names: Sequence[str], n_rows: int) -> list[list[int]]:
    stems = defaultdict(list)
    for column in ones:
        for match in _SEPARATOR.finditer(names[column]):
            stems[names[column][: match.end()]].append(column)
    groups: list[list[int]] = []
    taken: set[int] = set()
    # A stem that is too short fails to be exclusive. Once "job_type_" has taken its columns, the
    # second round finds the rest of "job_".
    for stem in sorted(stems, key=len) * 2:
        columns = [column for column in stems[stem] if column not in taken]
        if len(columns) > 1 and exclusive(ones, columns, n_rows):
            groups.append(columns)
            taken.update(columns)
    return groups


def _by_data(ones: Mapping[int, Array], columns: list[int], n_rows: int) -> list[list[int]]:
    """Place the commonest columns first, each in the group that chance explains least."""
    groups: list[list[int]] = []
    covered: list[Array] = []
    sizes: list[int] = []
    for column in sorted(columns, key=lambda column: -len(ones[column])):
        rows = ones[column]
        best, best_odds = None, 0.0
        for g, group in enumerate(groups):
            if sizes[g] + len(rows) > n_rows or covered[g][rows[:8]].any():
                continue
            if covered[g][rows].any():
                continue
            distance = min(abs(column - member) for member in group)
            between = min(2 * np.log(distance), _EVIDENCE)
            odds = -len(rows) * np.log1p(-sizes[g] / n_rows) - between
            if odds > best_odds:
                best, best_odds = g, odds
        if best is None:
            best = len(groups)
            groups.append([])
            covered.append(np.zeros(n_rows, bool))
            sizes.append(0)
        groups[best].append(column)
        covered[best][rows] = True
        sizes[best] += len(rows)
    return _join_neighbours(ones, sorted(sorted(group) for group in groups), n_rows)


def _join_neighbours(
    ones: Mapping[int, Array], groups: list[list[int]], n_rows: int
) -> list[list[int]]:
    """Rare levels give too little evidence one by one; side by side they are still one group."""
    joined: list[list[int]] = []
    for group in groups:
        for earlier in reversed(joined):
            if group[0] - 1 in earlier and exclusive(ones, earlier + group, n_rows):
                earlier[:] = sorted(earlier + group)
                break
        else:
            joined.append(group)
    return joined
