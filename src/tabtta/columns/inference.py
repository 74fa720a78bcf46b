"""Working out a schema from the rows and from what the user and the model declare."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tabtta._utils.typing import Array
from tabtta.columns.dummies import Bits
from tabtta.columns.labels import is_label
from tabtta.columns.schema import Category, Numeric, Schema, Variable, is_fixed
from tabtta.columns.statistics import describe_numbers, digest
from tabtta.columns.table import Column, Table

_CELLS_AT_ONCE = 1 << 22
_EXACT_INTEGERS = 2.0**53
_WRITTEN_DATE = re.compile(r"(\d{4}|\d\d?)[-/.]\d\d?[-/.](\d{4}|\d\d?)([T ][\d:.+Z-]+)?")


@dataclass(frozen=True)
class Declared:
    """What is known of the columns beforehand, by position."""

    categorical: Mapping[int, Sequence[Any]] = field(default_factory=dict)  # the known levels
    one_hot: Sequence[tuple[str | None, Sequence[int]]] = ()
    special: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    fixed: Mapping[int, str] = field(default_factory=dict)  # the reason
    group_dummies: bool = True
    absent_is_missing: bool = False


def infer_schema(
    table: Table, weight: Array | None, declared: Declared, names: Sequence[str] | None = None
) -> Schema:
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
            found.examples[j] = _commonest(table, j)
        elif column.dtype in ("string", "category") or j in declared.categorical:
            found.add_labels(j, *table.factorize(j))
        else:
            numeric.append(j)
    for j, x in _read(table, numeric):
        found.add_numbers(j, x)

    variables: list[Variable] = []
    fixed_groups = []
    for variable in sorted(found.variables(), key=lambda v: v.columns[0]):
        held = [j for j in variable.columns if j in declared.fixed]
        for j in variable.columns:
            found.reasons.pop(j, None)
            if held:
                found.reasons[j] = f"moves only together with {columns[held[0]].name}"
        if not held:
            variables.append(variable)
        elif len(variable.columns) > 1:
            fixed_groups.append((variable.name, variable.columns))
    reasons = found.reasons | dict(declared.fixed)
    unchanged = tuple((columns[j].name, reasons[j]) for j in sorted(reasons))
    described = tuple(replace(c, example=found.examples.get(j)) for j, c in enumerate(columns))
    absent = declared.absent_is_missing and table.container == "sparse"
    return Schema(
        described, table.container, tuple(variables), unchanged, absent, tuple(fixed_groups)
    )


def _commonest(table: Table, j: int) -> Any:
    """A cell that the model is sure to accept, if a plan can hold it."""
    try:
        codes, labels = table.factorize(j)
    except (TypeError, NotImplementedError):  # cells such as lists have no hash
        return None
    label = labels[int(np.bincount(codes[codes >= 0]).argmax())] if (codes >= 0).any() else None
    return label if is_label(label) else None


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
        self.bits = Bits([column.name for column in columns], weight)

    def add_labels(self, j: int, codes: Array, labels: list[Any]) -> None:
        column, special = self.columns[j], tuple(self.declared.special.get(j, ()))
        if not all(map(is_label, labels)):
            self.reasons[j] = "neither numbers nor labels"
            return
        if column.dtype == "string" and j not in self.declared.categorical and _text(codes, labels):
            self.reasons[j] = "free text or identifiers"
            # A model may parse dates from text. Any other text could identify someone.
            self.examples[j] = labels[0] if _WRITTEN_DATE.fullmatch(str(labels[0])) else "text"
            return
        totals = np.bincount(codes + 1, self.weight, len(labels) + 1)[1:]
        if labels:
            self.examples[j] = labels[int(totals.argmax())]
        # A level that the model knows but these rows lack can be left, though never entered.
        shares = dict.fromkeys(self.declared.categorical.get(j, ()), 0.0)
        shares.update(zip(labels, totals, strict=True))
        levels = sorted(
            (k for k in shares if k not in special and k == k and k not in (np.inf, -np.inf)),
            key=lambda level: (isinstance(level, str), level),
        )
        frequencies = np.array([shares[level] for level in levels])
        if np.count_nonzero(frequencies) < 2:
            self.reasons[j] = "constant"
            return
        levels = [level.item() if isinstance(level, np.generic) else level for level in levels]
        shared = frequencies / frequencies.sum()
        key = (digest(codes), tuple(labels), tuple(levels))
        self._keep(key, Category(column.name, (j,), tuple(levels), shared, special))

    def add_numbers(self, j: int, x: Array) -> None:
        special = self._codes(j)
        fixed = is_fixed(x, special)
        if len(ordinary := x[~fixed]) or len(ordinary := x[np.isfinite(x)]):
            middle = len(ordinary) // 2
            self.examples[j] = float(np.partition(ordinary, middle)[middle])
        if self.columns[j].dtype == "integer" and (np.abs(x[~fixed]) >= _EXACT_INTEGERS).any():
            self.reasons[j] = "integers too large to move exactly"
        elif not {0, 1} & set(special) and (fixed | (x == 0) | (x == 1)).all():
            self.bits.add(j, np.flatnonzero(x == 1), np.flatnonzero(fixed), special)
            self.reasons[j] = "constant"  # unless it ends up in a variable
        elif variable := describe_numbers(self.columns[j].name, j, x, self.weight, special):
            self._keep((digest(np.where(np.isnan(x), np.nan, x + 0.0)), special), variable)
        else:
            self.reasons[j] = "constant"

    def variables(self) -> list[Variable]:
        dummies = self.bits.variables(self.declared.one_hot, self.declared.group_dummies)
        return [*self.single.values(), *dummies]

    def _codes(self, j: int) -> tuple[float, ...]:
        """A column's special numbers, also as single precision rounds them."""
        given = list(self.declared.special.get(j, ()))  # a list for all columns may hold words too
        codes = [float(v) for v in pd.to_numeric(given, errors="coerce")] if given else []
        with np.errstate(over="ignore"):
            rounded = np.array(codes, np.float32).tolist()
        return tuple(code for code in dict.fromkeys(codes + rounded) if np.isfinite(code))

    def _keep(self, key: Any, variable: Numeric | Category) -> None:
        if (twin := self.single.get(key)) is not None:
            variable = replace(twin, columns=twin.columns + variable.columns)
        self.single[key] = variable


def _text(codes: Array, labels: list[Any]) -> bool:
    """Whether the labels are mostly unique, or read like sentences."""
    words = np.mean([len(str(label).split()) for label in labels[:1000]] or [0])
    distinct = len(labels) / max(1, int((codes >= 0).sum()))
    return bool((len(labels) > 20 and (distinct > 0.5 or words >= 6)) or distinct == 1)
