"""Working out a schema from the rows and from what the user and the model declare."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tabtta._typing import Array
from tabtta.columns.groups import exclusive, find_groups, group_name
from tabtta.columns.schema import Category, Dummies, Numeric, Schema, Variable, listing
from tabtta.columns.statistics import describe_numbers
from tabtta.columns.table import Column, Table

_CELLS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Declared:
    """What is known of the columns beforehand, by position."""

    categorical: Mapping[int, Sequence[Any]] = field(default_factory=dict)  # the known levels
    one_hot: Sequence[tuple[str | None, Sequence[int]]] = ()
    special: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    fixed: Mapping[int, str] = field(default_factory=dict)  # the reason
    group_dummies: bool = True
    absent_is_missing: bool = False


def infer_schema(table: Table, weight: Array | None, declared: Declared, names: Sequence[str] | None = None) -> Schema:
    """Describe the table. ``names`` replace the made-up names of an array's columns."""
    columns = table.columns()
    if names is not None:
        columns = [replace(c, name=name) for c, name in zip(columns, names, strict=True)]
    if weight is None:
        weight = np.ones(len(table))
    elif not weight.all():
        table, weight = table.take(np.flatnonzero(weight)), weight[weight > 0]

    found = _Findings(columns, weight, declared)
    numeric = []
    for j, column in enumerate(columns):
        if column.dtype in ("date", "other"):
            found.reasons[j] = "dates" if column.dtype == "date" else "neither numbers nor labels"
        elif column.dtype in ("string", "category") or j in declared.categorical:
            found.add_labels(j, *table.factorize(j))
        else:
            numeric.append(j)
    for j, x in _read(table, numeric):
        found.add_numbers(j, x)

    variables: list[Variable] = []
    for variable in sorted(found.variables([c.name for c in columns]), key=lambda v: v.columns[0]):
        held = [j for j in variable.columns if j in declared.fixed]
        for j in variable.columns:
            found.reasons.pop(j, None)
            if held:
                found.reasons[j] = f"moves only together with {columns[held[0]].name}"
        if not held:
            variables.append(variable)
    reasons = found.reasons | dict(declared.fixed)
    unchanged = tuple((columns[j].name, reasons[j]) for j in sorted(reasons))
    described = tuple(replace(c, example=found.examples.get(j)) for j, c in enumerate(columns))
    absent = declared.absent_is_missing and table.container == "sparse"
    return Schema(described, table.container, tuple(variables), unchanged, absent)


def _read(table: Table, positions: list[int]) -> Iterator[tuple[int, Array]]:
    step = max(1, _CELLS_AT_ONCE // len(table))
    for start in range(0, len(positions), step):
        batch = positions[start : start + step]
        yield from zip(batch, table.numbers(batch), strict=True)


class _Findings:
    """Collects the columns one by one, and merges those that are equal in every row."""

    def __init__(self, columns: list[Column], weight: Array, declared: Declared) -> None:
        self.columns, self.weight, self.declared = columns, weight, declared
        self.reasons: dict[int, str] = {}
        self.examples: dict[int, Any] = {}
        self.single: dict[Any, Numeric | Category] = {}
        self.ones: dict[int, Array] = {}
        self.missing: dict[int, Array] = {}
        self.twins: dict[Any, list[int]] = defaultdict(list)

    def add_labels(self, j: int, codes: Array, labels: list[Any]) -> None:
        column, special = self.columns[j], tuple(self.declared.special.get(j, ()))
        if not all(isinstance(label, str | int | float) for label in labels):
            self.reasons[j] = "neither numbers nor labels"
            return
        if column.dtype == "string" and j not in self.declared.categorical and _text(codes, labels):
            self.reasons[j] = "free text or identifiers"
            self.examples[j] = "text"
            return
        totals = np.bincount(codes + 1, self.weight, len(labels) + 1)[1:]
        if labels:
            self.examples[j] = labels[int(totals.argmax())]
        # A level that the model knows but these rows lack can be left, though never entered.
        shares = dict.fromkeys(self.declared.categorical.get(j, ()), 0.0)
        shares.update(zip(labels, totals, strict=True))
        levels = sorted(
            (k for k in shares if k not in special and (isinstance(k, str) or np.isfinite(k))),
            key=lambda level: (isinstance(level, str), level),
        )
        frequencies = np.array([shares[level] for level in levels])
        if np.count_nonzero(frequencies) < 2:
            self.reasons[j] = "constant"
            return
        levels = [level.item() if isinstance(level, np.generic) else level for level in levels]
        shared = frequencies / frequencies.sum()
        key = (_digest(codes), tuple(labels), tuple(levels))
        self._keep(key, Category(column.name, (j,), tuple(levels), shared, special))

    def add_numbers(self, j: int, x: Array) -> None:
        special = tuple(
            float(v) for v in self.declared.special.get(j, ()) if not isinstance(v, str)
        )
        missing = np.isnan(x)
        if len(finite := x[np.isfinite(x)]):
            self.examples[j] = float(np.partition(finite, len(finite) // 2)[len(finite) // 2])
        special_seen = bool(special) and bool(np.isin(x, special).any())
        if not special_seen and (missing | (x == 0) | (x == 1)).all():
            ones = np.flatnonzero(x == 1)
            varies = 0 < len(ones) < len(x) - missing.sum()
            if not varies:
                self.reasons[j] = "constant"
            twins = self.twins[(_digest(np.nan_to_num(x, nan=2) + 0.0),) if varies else j]
            twins.append(j)
            if twins[0] == j and (varies or not len(ones)):
                self.ones[j], self.missing[j] = ones, np.flatnonzero(missing)
        elif variable := describe_numbers(self.columns[j].name, j, x, self.weight, special):
            self._keep((_digest(np.where(missing, np.nan, x + 0.0)), special), variable)
        else:
            self.reasons[j] = "constant"

    def variables(self, names: Sequence[str]) -> list[Variable]:
        twins = {members[0]: members for members in self.twins.values()}
        first = {j: members[0] for members in twins.values() for j in members}
        n_rows = len(self.weight)
        groups = [(name, self._checked(group, first)) for name, group in self.declared.one_hot]
        taken = {j for _, group in groups for j in group}
        free = {j: rows for j, rows in self.ones.items() if j not in taken}
        if self.declared.group_dummies:
            groups += [(None, group) for group in find_groups(free, names, n_rows)]
        else:
            groups = [(None, [j]) for j in self.ones]
        dummies = [self._dummies(name, group, twins) for name, group in groups]
        return [*self.single.values(), *(d for d in dummies if d is not None)]

    def _keep(self, key: Any, variable: Numeric | Category) -> None:
        if (twin := self.single.get(key)) is not None:
            variable = replace(twin, columns=twin.columns + variable.columns)
        self.single[key] = variable

    def _checked(self, group: Collection[int], first: Mapping[int, int]) -> list[int]:
        if bad := [self.columns[j].name for j in group if first.get(j) not in self.ones]:
            raise ValueError(f"one_hot names {listing(bad)}, which must hold only 0s and 1s.")
        distinct = list(dict.fromkeys(first[j] for j in group))
        if not exclusive(self.ones, distinct, len(self.weight)):
            names = [self.columns[j].name for j in group]
            raise ValueError(f"one_hot groups {listing(names)}, but some rows set two of them.")
        return distinct

    def _dummies(
        self, name: str | None, group: list[int], twins: Mapping[int, list[int]]
    ) -> Dummies | None:
        level = np.full(len(self.weight), len(group))
        for code, j in enumerate(group):
            level[self.ones[j]] = code
        for j in group:
            level[self.missing[j]] = -1
        totals = np.bincount(level + 1, self.weight, len(group) + 2)[1:]
        if np.count_nonzero(totals) < 2:
            self.reasons.update((twin, "constant") for j in group for twin in twins[j])
            return None
        hot = {twin: code for code, j in enumerate(group) for twin in twins[j]}
        name = name or group_name([self.columns[j].name for j in group])
        return Dummies(name, tuple(hot), tuple(hot.values()), totals / totals.sum())


def _text(codes: Array, labels: list[Any]) -> bool:
    """Whether the labels are mostly unique, or read like sentences."""
    words = np.mean([len(str(label).split()) for label in labels[:1000]] or [0])
    distinct = len(labels) / max(1, np.count_nonzero(codes >= 0))
    return bool((len(labels) > 20 and (distinct > 0.5 or words >= 6)) or distinct == 1)


def _digest(array: Array) -> bytes:
    return hashlib.sha1(np.ascontiguousarray(array), usedforsecurity=False).digest()
