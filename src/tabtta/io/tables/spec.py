"""What a column is to become."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tabtta._utils.typing import Array
from tabtta.columns.table import Dtype, holding
from tabtta.io.tables.levels import as_category


@dataclass(frozen=True)
class ColumnSpec:
    """The type to give a column, and the levels that the model knows for it."""

    dtype: Dtype
    levels: tuple[Any, ...] = ()
    example: Any = None  # shows the kind of date and its time zone, where there are no levels
    storage: str | None = None  # the NumPy dtype of numbers
    ordered: bool = False
    gap: Any = np.nan  # what the model learnt as missing
    complete: bool = False  # the model takes no missing value
    unsure: bool = False  # the model may know any text as a level
    likely: tuple[Any, ...] = ()  # texts that are levels, but only as they are spelled here
    typical: float | None = None  # the size of the model's numbers; NaN if it does not show them

    @property
    def cells(self) -> Dtype:
        """What the cells hold: the levels of a category may be of any plain type."""
        if self.dtype != "category":
            return self.dtype
        inferred = pd.api.types.infer_dtype(self.levels)
        if inferred in ("integer", "floating", "mixed-integer-float"):
            return "float"
        if inferred in ("datetime", "date", "period"):
            return "date"
        return "boolean" if inferred == "boolean" else "string"

    def finish(self, values: Array | pd.Series) -> Any:
        """The parsed cells as a column of the model's frame."""
        if isinstance(values, np.ndarray) and values.dtype.kind in "iuf" and not self._boxed:
            values = self._narrowed(values)
        if self.dtype == "category":
            return as_category(values, self.levels).set_ordered(self.ordered)
        if not self._boxed:
            return values
        codes, found = pd.factorize(values)
        known = {level: level for level in self.levels}  # gaps have turned 1 and True into 1.0
        cells = np.array([*(known.get(v, v) for v in found.tolist()), self.gap], dtype=object)
        # Without the dtype, pandas would make a string column, whose gaps are NaN again.
        return pd.Series(cells[codes], dtype=object)

    @property
    def _boxed(self) -> bool:
        return self.storage == "object" or not isinstance(self.gap, float)

    def _narrowed(self, values: Array) -> Array:
        """Single-precision 0.1 is written as 0.1, which is another number in double precision."""
        with np.errstate(over="ignore"):
            if self.storage not in (None, "float64"):
                return values.astype(holding(np.dtype(self.storage), values), copy=False)
            if fractions := [v for v in self.levels if isinstance(v, float) and v % 1]:
                single = values.astype(np.float32).astype(np.float64)
                known = np.isin(single, fractions) & ~np.isin(values, fractions)
                return np.where(known, single, values)
        return values
