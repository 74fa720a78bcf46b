"""Data frames as tables. All of them are read and rebuilt through pandas."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from tabtta._utils.compat import with_signed_indices
from tabtta._utils.typing import Array
from tabtta.columns.table import Change, Column, Container, Dtype, Labels, Table, holding, is_double

_INFERRED: dict[str, Dtype] = {
    "floating": "float",
    "mixed-integer-float": "float",
    "decimal": "float",
    "integer": "integer",
    "boolean": "boolean",
    "string": "string",
    "mixed-integer": "string",
    "interval": "string",
    "date": "date",
    "datetime": "date",
    "datetime64": "date",
    "period": "date",
}
# Up to here, looking up every cell costs less than finding the distinct ones.
_FEW_ROWS = 64


class PandasTable(Table):
    def __init__(self, native: Any) -> None:
        self.native = native
        self.shape = native.shape

    @property
    def container(self) -> Container:
        return "pandas-numbered" if types.is_integer_dtype(self.frame.columns) else "pandas"

    @cached_property
    def frame(self) -> Any:
        return self.native

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        return tuple(map(str, self._header))

    @cached_property
    def _header(self) -> list[Any]:
        return list(self.frame.columns.tolist())

    def columns(self) -> list[Column]:
        names = self.names or [f"x{j}" for j in range(self.shape[1])]
        return [_describe(name, self._series(j)) for j, name in enumerate(names)]

    def numbers(self, positions: Sequence[int]) -> Array:
        whole = list(positions) == list(range(self.shape[1]))
        frame = self.frame if whole else self.frame.take(positions, axis=1)
        try:
            return np.ascontiguousarray(frame.to_numpy(np.float64).T)
        except (TypeError, ValueError):  # pd.NA converts only column by column
            return np.array([_floats(self._series(j)) for j in positions])

    def factorize(self, position: int) -> tuple[Array, list[Any]]:
        codes, values = pd.factorize(self._series(position).array)
        return codes, _as_labels(values.tolist())

    def labels(self, position: int) -> Labels:
        cells = self._series(position).array
        if len(cells) <= _FEW_ROWS:
            return np.arange(len(cells)), _as_labels(cells.tolist())
        codes, values = pd.factorize(cells)
        gaps = np.flatnonzero(codes < 0)
        if types.is_object_dtype(cells.dtype):  # each gap may be NaN, None or NA
            codes[gaps] = len(values) + np.arange(len(gaps))
        else:
            gaps = gaps[:1]
        return codes, _as_labels(values.tolist() + cells.take(gaps).tolist())

    def holds_doubles(self, positions: Sequence[int]) -> bool:
        dtypes = self.frame.dtypes.tolist()
        return all(is_double(_storage(dtype)) for dtype in {dtypes[j] for j in positions})

    def take(self, rows: slice | Array) -> Table:
        return PandasTable(self.frame.iloc[rows])

    def select(self, positions: Sequence[int]) -> Table:
        return PandasTable(self.frame.take(positions, axis=1))

    def stack(self, n_copies: int, changes: Mapping[int, Change]) -> Any:
        rows = np.tile(np.arange(len(self)), n_copies)
        index = pd.RangeIndex(len(rows))
        columns = {}
        for j, (_, series) in enumerate(self.frame.items()):
            change = changes.get(j)
            pool = _cells(series) if change is None else _pool(change.values, series)
            cells = pool.take(rows if change is None else change.picks.ravel())
            # Without the dtype, pandas would turn object columns into its string type.
            as_object = cells.dtype == object
            columns[j] = pd.Series(cells, index, object, copy=False) if as_object else cells
        stacked = pd.DataFrame(columns, index=index, copy=False)
        stacked.columns = self.frame.columns
        return stacked

    def row_identities(self) -> Array:
        return np.asarray(pd.factorize(pd.util.hash_pandas_object(self.frame, index=False))[0])

    def to_pandas(self) -> Any:
        return self.native

    def _series(self, position: int) -> Any:
        label = self._header[position]
        if isinstance(label, str) and self.frame.columns.is_unique:  # a third of the cost
            return self.frame[label]
        return self.frame.iloc[:, position]


class ObjectTable(PandasTable):
    """A NumPy array of text or mixed values."""

    container: Container = "objects"
    names = None

    @cached_property
    def frame(self) -> Any:
        return pd.DataFrame(self.native, dtype=object)

    def take(self, rows: slice | Array) -> Table:
        return ObjectTable(self.native[rows])

    def to_pandas(self) -> Any:
        return self.frame.infer_objects()

    def stack(self, n_copies: int, changes: Mapping[int, Change]) -> Any:
        stacked = super().stack(n_copies, changes).to_numpy(object)
        return stacked.astype(str) if self.native.dtype.kind == "U" else stacked


class ArrowTable(PandasTable):
    container: Container = "arrow"

    @cached_property
    def arrow(self) -> Any:
        return self.native

    @cached_property
    def frame(self) -> Any:
        import pyarrow as pa

        def keep(dtype: Any) -> Any:
            return None if pa.types.is_dictionary(dtype) else pd.ArrowDtype(dtype)

        return with_signed_indices(self.arrow).to_pandas(types_mapper=keep, ignore_metadata=True)

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        return tuple(self.native.schema.names)

    def numbers(self, positions: Sequence[int]) -> Array:
        try:
            columns = [self.arrow.column(j).cast("float64", safe=False) for j in positions]
        except (ValueError, NotImplementedError):  # pandas' error can name the column
            return super().numbers(positions)
        return np.array([column.to_numpy(zero_copy_only=False) for column in columns])

    def labels(self, position: int) -> Labels:
        import pyarrow as pa

        column = pa.chunked_array(self.arrow.column(position)).combine_chunks()
        if pa.types.is_temporal(column.type):  # pandas has types of its own for these
            return super().labels(position)
        coded = column.dictionary_encode()
        numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        # A null as NumPy gets it. In a dictionary that varies by container, so it is left open.
        null = np.nan if numeric else pd.NA if pa.types.is_dictionary(column.type) else None
        values = [*coded.dictionary.to_pylist(), null]
        return coded.indices.cast("int64").fill_null(-1).to_numpy(), _as_labels(values)

    def holds_doubles(self, positions: Sequence[int]) -> bool:
        dtypes = self.arrow.schema.types
        return all(str(dtypes[j]).startswith(("double", "int", "uint", "bool")) for j in positions)

    def take(self, rows: slice | Array) -> Table:
        return ArrowTable(self.native[rows] if isinstance(rows, slice) else self.native.take(rows))

    def select(self, positions: Sequence[int]) -> Table:
        return ArrowTable(self.native.select(positions))

    def to_pandas(self) -> Any:
        return self.native.to_pandas()

    def stack(self, n_copies: int, changes: Mapping[int, Change]) -> Any:
        import pyarrow as pa

        stacked = super().stack(n_copies, changes)
        columns = []
        for (_, series), dtype in zip(stacked.items(), self.arrow.schema.types, strict=True):
            column = pa.array(series)
            if isinstance(column, pa.ChunkedArray):
                column = column.combine_chunks()
            columns.append(column.cast(dtype) if pa.types.is_dictionary(dtype) else column)
        return type(self.arrow).from_arrays(columns, names=self.names)


class PolarsTable(ArrowTable):
    container: Container = "polars"

    @cached_property
    def arrow(self) -> Any:
        return self.native.to_arrow()

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        return tuple(self.native.columns)

    def take(self, rows: slice | Array) -> Table:
        return PolarsTable(self.native[rows])

    def select(self, positions: Sequence[int]) -> Table:
        return PolarsTable(self.native[:, list(positions)])

    def stack(self, n_copies: int, changes: Mapping[int, Change]) -> Any:
        import polars as pl

        enums = {name: t for name, t in self.native.schema.items() if isinstance(t, pl.Enum)}
        stacked = pl.from_arrow(super().stack(n_copies, changes))
        for name, enum in enums.items():
            text = stacked[name].cast(pl.String)
            levels = dict.fromkeys([*enum.categories, *sorted(text.drop_nulls().unique())])
            stacked = stacked.with_columns(text.cast(pl.Enum(list(levels))))
        return stacked


def without_views(table: Any) -> Any:
    """An Arrow table with plain strings. Polars hands text over as views, which little can read."""
    import pyarrow as pa

    def plain(dtype: Any) -> Any:
        if pa.types.is_dictionary(dtype):
            return pa.dictionary(dtype.index_type, plain(dtype.value_type), dtype.ordered)
        return pa.large_string() if pa.types.is_string_view(dtype) else dtype

    if all(plain(dtype) == dtype for dtype in set(table.schema.types)):
        return table
    return table.cast(pa.schema([field.with_type(plain(field.type)) for field in table.schema]))


def _as_labels(values: list[Any]) -> list[Any]:
    plain = (v.item() if isinstance(v, np.generic) else v for v in values)
    return [np.nan if isinstance(v, float) and v != v else v for v in plain]


def _describe(name: str, series: Any) -> Column:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return Column(name, "category", tuple(series.cat.categories.tolist()))
    if series.dtype.kind == "M":
        return Column(name, "date")
    dtype = _INFERRED.get(types.infer_dtype(series, skipna=True), "other")
    storage = _storage(series.dtype)
    plain = isinstance(storage, np.dtype) and storage.kind in "biuf"
    return Column(name, dtype, None, storage.name if plain else None)


def _storage(dtype: Any) -> Any:
    """The NumPy dtype beneath a nullable, Arrow or sparse one."""
    return (
        dtype.subtype if isinstance(dtype, pd.SparseDtype) else getattr(dtype, "numpy_dtype", dtype)
    )


def _floats(series: Any) -> Array:
    try:
        return np.asarray(series.to_numpy(np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {series.name!r} must hold numbers, as it did at fit: {error}."
        ) from None


def _cells(series: Any) -> Any:
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def _pool(values: Array, series: Any) -> Any:
    """The new values and then the column's own cells, in its dtype wherever that holds them."""
    dtype, own = series.dtype, _cells(series)
    if isinstance(dtype, pd.CategoricalDtype):
        # A batch may list only the levels that it has.
        new = pd.Index(values.tolist())
        places = dtype.categories.get_indexer(new)
        if (lacking := (places < 0) & new.notna()).any():
            own = own.add_categories(new[lacking].unique())
            places = own.categories.get_indexer(new)
        codes = np.concatenate([places, own.codes])
        return pd.Categorical.from_codes(codes, dtype=own.dtype)
    if isinstance(dtype, np.dtype) and dtype.kind == "O":
        held = types.infer_dtype(own, skipna=True)
        if values.dtype.kind == "f" or (values.dtype.kind == "b" and held != "boolean"):
            values = values.astype(float if held == "floating" else holding(np.dtype(int), values))
        return np.concatenate([values.astype(object), own])
    if values.dtype.kind == "O":
        values = pd.Series(values).infer_objects().to_numpy()
    numeric = values.dtype.kind != "O"
    if dtype.kind in "biuf" and numeric:
        plain = _storage(dtype)
        values = values.astype(holding(plain, values), copy=False)
        if isinstance(dtype, np.dtype):
            return np.concatenate([values, own])
        if values.dtype != plain:
            dtype = "double[pyarrow]" if isinstance(dtype, pd.ArrowDtype) else "Float64"
    elif dtype.kind in "biuf" or series.isna().all():
        # A batch in which a column is wholly missing has lost that column's type.
        if not (numeric or types.is_string_dtype(dtype)):
            return np.concatenate([values, series.to_numpy(object)])
        if numeric:
            return np.concatenate([values, _floats(series)])
    pool = [pd.Series(values).astype(dtype), series.astype(dtype)]
    return pd.concat(pool, ignore_index=True).array
