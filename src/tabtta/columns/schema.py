"""What was learnt about a table's columns at fit."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.table import Column, Container, Labels, Table, places_of


@dataclass(frozen=True, eq=False)
class Numeric:
    """A numeric column, or several equal ones.

    Its ``m`` training values cut the line into ``2m + 1`` bins: a gap, a value, a gap, and so on.
    """

    name: str
    columns: tuple[int, ...]
    values: Array  # increasing
    mass: Array  # each bin's share of the rows; no bin's is zero
    std: float
    special: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Category:
    """A column of labels, or several equal ones. Labels that are not levels never move."""

    name: str
    columns: tuple[int, ...]
    levels: tuple[Any, ...]
    frequencies: Array
    special: tuple[Any, ...]

    @cached_property
    def labels(self) -> Array:
        return np.array(self.levels, dtype=object)

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {level: code for code, level in enumerate(self.levels)}

    def codes(self, labels: Labels) -> Array:
        """Each row's level, or -1."""
        return places_of(labels, self._places)


@dataclass(frozen=True, eq=False)
class Dummies:
    """0/1 columns of which at most one is set. The last level is the one that sets none."""

    name: str
    columns: tuple[int, ...]
    hot: tuple[int, ...]  # the level that sets each column; equal columns share one
    frequencies: Array
    special: tuple[float, ...]


Variable = Numeric | Category | Dummies


@dataclass(frozen=True, eq=False)
class Schema:
    """A table's columns, and the variables that noise acts on."""

    columns: tuple[Column, ...]
    container: Container
    variables: tuple[Variable, ...]
    unchanged: tuple[tuple[str, str], ...]  # name and reason
    absent_is_missing: bool = False
    # The names and columns of the groups that would have moved together, had they not been fixed.
    fixed_groups: tuple[tuple[str, tuple[int, ...]], ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def named(self) -> bool:
        return self.container in ("pandas", "pandas-numbered", "polars", "arrow")

    @cached_property
    def is_numeric(self) -> Array:
        return np.array([isinstance(variable, Numeric) for variable in self.variables], bool)


def is_fixed(x: Array, special: tuple[float, ...]) -> Array:
    """Which numbers never move."""
    fixed: Array = ~np.isfinite(x)
    for code in special:
        fixed |= x == code
    return fixed


def align(
    table: Table, names: tuple[str, ...] | None, width: int, owner: str, argument: str = "X"
) -> Table:
    """The table with its columns in the expected order, matched by name where both have names."""
    found = table.names
    if names is None or found is None:
        if table.shape[1] != width:
            raise ValueError(
                f"{argument} has {table.shape[1]} features, but {owner} is expecting {width} "
                "features as input."
            )
        return table
    if found == names:
        return table
    require_unique(found)
    places, expected = {name: j for j, name in enumerate(found)}, set(names)
    problems = {
        "lacks": [name for name in names if name not in places],
        "has the unexpected": [name for name in found if name not in expected],
    }
    if any(problems.values()):
        told = " and ".join(f"{verb} {listing(bad)}" for verb, bad in problems.items() if bad)
        raise ValueError(f"{argument} {told}. Pass exactly the columns that {owner} was fitted on.")
    return table.select([places[name] for name in names])


def require_unique(names: tuple[str, ...]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X repeats {listing(repeated)}. Give each column its own name.")


def listing(names: list[Any]) -> str:
    """A short mention of columns for an error message."""
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return f"column{'s' * (len(names) > 1)} {', '.join(map(repr, names[:5]))}{more}"
