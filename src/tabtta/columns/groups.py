"""Finding which 0/1 columns encode one category."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tabtta._utils.typing import Array

_SEPARATOR = re.compile(r"[_=:.\[ -]")
# The log-odds against chance that exclusive columns need when they are far apart in the table.
_EVIDENCE = 5.0
_NEAR = range(12, 0, -1)  # the distances at which less is needed
# With thousands of columns, only the commonest groups are tried besides the near ones.
_FAR_GROUPS = 256
_LONG_RUN = 50


def find_groups(ones: Mapping[int, Array], names: Sequence[str], n_rows: int) -> list[list[int]]:
    """Split columns, given as the rows in which each is 1, into mutually exclusive groups.

    Names settle what the data cannot: a rare level is exclusive with many columns by chance.
    """
    groups = _by_name(ones, names, n_rows)
    named = {column for group in groups for column in group}
    rest = [column for column in ones if column not in named and len(ones[column])]
    runs = _long_runs(ones, rest, n_rows)
    in_runs = {column for run in runs for column in run}
    return groups + runs + _by_data(ones, [c for c in rest if c not in in_runs], n_rows)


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
    for match in reversed(list(_SEPARATOR.finditer(names[0], 1))):
        if all(name.startswith(names[0][: match.end()]) for name in names):
            return names[0][: match.start()]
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


def _long_runs(ones: Mapping[int, Array], columns: list[int], n_rows: int) -> list[list[int]]:
    """Many exclusive columns side by side, which would have met in some row by chance."""
    runs: list[list[int]] = []
    covered = 0
    for column in columns:
        rows = _as_bits(ones[column], n_rows)
        if not runs or covered & rows:
            runs.append([])
            covered = 0
        runs[-1].append(column)
        covered |= rows

    def expected_meetings(run: list[int]) -> float:
        counts = np.array([len(ones[column]) for column in run], float)
        return float(counts.sum() ** 2 - counts @ counts) / (2 * n_rows)

    return [run for run in runs if len(run) >= _LONG_RUN and expected_meetings(run) > 4 * _EVIDENCE]


def _by_data(ones: Mapping[int, Array], columns: list[int], n_rows: int) -> list[list[int]]:
    """Place the commonest columns first, each in the group that chance explains least."""
    groups: list[list[int]] = []
    covered: list[int] = []
    sizes: list[int] = []
    home: dict[int, int] = {}
    for column in sorted(columns, key=lambda column: -len(ones[column])):
        count, rows = len(ones[column]), _as_bits(ones[column], n_rows)
        distance = {home[j]: d for d in _NEAR for j in (column - d, column + d) if j in home}
        best, best_odds = None, 0.0
        for g in sorted({*range(min(len(groups), _FAR_GROUPS)), *distance}):
            if covered[g] & rows:
                continue
            between = 2 * math.log(distance[g]) if g in distance else _EVIDENCE
            odds = -count * math.log1p(-sizes[g] / n_rows) - between
            if odds > best_odds:
                best, best_odds = g, odds
        if best is None:
            best = len(groups)
            groups.append([])
            covered.append(0)
            sizes.append(0)
        groups[best].append(column)
        covered[best] |= rows
        sizes[best] += count
        home[column] = best
    return _join_neighbours(sorted(zip(map(sorted, groups), covered, strict=True)))


def _join_neighbours(groups: list[tuple[list[int], int]]) -> list[list[int]]:
    """Rare levels give too little evidence one by one; side by side they are still one group."""
    joined: list[list[int]] = []
    covered: list[int] = []
    home: dict[int, int] = {}
    for group, rows in groups:
        g = home.get(group[0] - 1)
        if g is None or covered[g] & rows:
            g = len(joined)
            joined.append([])
            covered.append(0)
        joined[g] += group
        covered[g] |= rows
        home.update(dict.fromkeys(group, g))
    return [sorted(group) for group in joined]


def _as_bits(rows: Array, n_rows: int) -> int:
    """A set of rows as the bits of one integer."""
    mask = np.zeros(n_rows, bool)
    mask[rows] = True
    return int.from_bytes(np.packbits(mask).tobytes())
