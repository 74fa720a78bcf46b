"""One view of every container that users hand over."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from tabtta._utils.typing import Array

Dtype = Literal["float", "integer", "boolean", "string", "category", "date", "other"]
Container = Literal["pandas", "pandas-numbered", "polars", "arrow", "array", "objects", "sparse"]
# Each cell's place in a list of labels. NaN is in the list only as the object `np.nan`.
Labels = tuple[Array, list[Any]]


@dataclass(frozen=True)
class Column:
    """A column's name and type."""

    name: str
    dtype: Dtype
    categories: tuple[Any, ...] | None = None
    storage: str | None = None  # the NumPy dtype of a numeric column
    example: Any = None  # a plausible value, for rows made up from the schema


@dataclass(frozen=True)
class Change:
    """New cells for one column: ``picks`` index ``values`` followed by the column's own cells."""

    values: Array
    picks: Array  # (copies, rows)


class Table(ABC):
    """Reads a container's columns, and builds changed copies in a container of the same kind."""

    native: Any
    shape: tuple[int, int]

    @property
    @abstractmethod
    def container(self) -> Container: ...

    @property
    def names(self) -> tuple[str, ...] | None:
        """The column names, if the container has any."""
        return None

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def columns(self) -> list[Column]: ...

    @abstractmethod
    def numbers(self, positions: Sequence[int]) -> Array:
        """These columns as float64 (columns, rows), with NaN for missing. Never write to it."""

    @abstractmethod
    def factorize(self, position: int) -> tuple[Array, list[Any]]:
        """Each cell's place among the column's distinct values, -1 if missing, and the values."""

    def labels(self, position: int) -> Labels:
        """Like `factorize`, but labels may repeat, and a missing cell keeps its kind of missing."""
        codes, values = self.factorize(position)
        return codes, [*values, np.nan]

    @abstractmethod
    def holds_doubles(self, positions: Sequence[int]) -> bool:
        """Whether these columns are dense, and float64, integers or booleans."""

    @abstractmethod
    def take(self, rows: slice | Array) -> "Table": ...

    @abstractmethod
    def stack(self, n_copies: int, changes: Mapping[int, Change]) -> Any:
        """A native container of whole copies of the table, one under another."""

    @abstractmethod
    def row_identities(self) -> Array:
        """A number for each row, by first appearance, that only equal rows share."""

    @abstractmethod
    def to_pandas(self) -> Any:
        """The whole table as a dense pandas frame, with the types that pandas would give it."""

    def select(self, positions: Sequence[int]) -> "Table":
        """These columns of a table with names."""
        raise NotImplementedError


def as_table(data: Any, *, absent_is_missing: bool = False) -> Table:
    """View pandas, Polars, PyArrow, NumPy, SciPy sparse or nested-list data as a table."""
    from tabtta.columns import arrays, frames

    if type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind in "biuf":
        return arrays.ArrayTable(data)  # the checks below cost a tenth of predicting one row
    if isinstance(data, Table):
        return data
    if is_a(data, "pandas", "DataFrame"):
        return frames.PandasTable(data)
    if is_a(data, "polars", "DataFrame"):
        return frames.PolarsTable(data)
    if is_a(data, "pyarrow", "Table") or is_a(data, "pyarrow", "RecordBatch"):
        return frames.ArrowTable(frames.without_views(data))
    if is_a(data, "polars", "LazyFrame"):
        raise TypeError("X is a Polars LazyFrame. Call .collect() on it first.")
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        raise TypeError(
            "X is a list of records, and noise needs a table. Pass pandas.DataFrame(records). If "
            "the model itself takes records, wrap a function of that table in its place, such as "
            "lambda table: model.predict_proba(table.to_dict('records'))."
        )
    array = data if sparse.issparse(data) else _as_array(data)
    if array.ndim != 2:
        raise ValueError(
            f"X must be a table of rows and columns; got a {type(data).__name__} of shape "
            f"{array.shape}. Reshape your data: one row is X.reshape(1, -1) or frame.iloc[[i]]."
        )
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported in X.")
    if sparse.issparse(array):
        return arrays.SparseTable(array, absent_is_missing)
    return arrays.ArrayTable(array) if array.dtype.kind in "biuf" else frames.ObjectTable(array)


def places_of(labels: Labels, places: Mapping[Any, int]) -> Array:
    """Each cell's entry in `places`, or -1."""
    codes, values = labels
    return np.array([places.get(label, -1) for label in values], np.int32).take(codes)


def is_double(dtype: Any) -> bool:
    """Whether scikit-learn computes in float64 on this NumPy dtype."""
    return isinstance(dtype, np.dtype) and (dtype.kind in "biu" or dtype == np.float64)


def holding(dtype: "np.dtype[Any]", values: Array) -> "np.dtype[Any]":
    """``dtype`` if it can hold the values, and otherwise float64.

    A batch of whole numbers often arrives as integers though the column has fractions.
    """
    if dtype.kind == "f":
        return dtype
    with np.errstate(invalid="ignore"):
        return dtype if np.array_equal(values.astype(dtype), values) else np.dtype(np.float64)


def _as_array(data: Any) -> Array:
    array = np.asarray(data)
    # NumPy would turn the numbers of a mixed list into text.
    mixed = array.dtype.kind == "U" and not isinstance(data, np.ndarray)
    return np.asarray(data, dtype=object) if mixed else array


def is_a(data: Any, module: str, name: str) -> bool:
    """``isinstance`` for a class whose package need not be imported."""
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))
