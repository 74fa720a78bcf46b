"""Numeric NumPy arrays and SciPy sparse matrices as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tabtta._utils.typing import Array
from tabtta.columns.table import Change, Column, Container, Dtype, Table, holding, is_double

_DTYPES: dict[str, Dtype] = {"b": "boolean", "i": "integer", "u": "integer", "f": "float"}


class ArrayTable(Table):
    container: Container = "array"

    def __init__(self, native: Any) -> None:
        self.native = native
        self.shape = native.shape

    def columns(self) -> list[Column]:
        dtype = self.native.dtype
        return [
            Column(f"x{j}", _DTYPES[dtype.kind], None, dtype.name) for j in range(self.shape[1])
        ]

    def numbers(self, positions: Sequence[int]) -> Array:
        return np.asarray(self.native.T[list(positions)], dtype=np.float64)

    def factorize(self, position: int) -> tuple[Array, list[Any]]:
        codes, values = pd.factorize(self.numbers([position])[0])
        return codes, values.tolist()

    def holds_doubles(self, positions: Sequence[int]) -> bool:
        return self.container == "array" and is_double(self.native.dtype)

    def take(self, rows: slice | Array) -> Table:
        return ArrayTable(self.native[rows])

    def stack(self, n_copies: int, changes: Mapping[int, Change]) -> Any:
        dtype = self.native.dtype
        for change in changes.values():
            dtype = holding(dtype, change.values)
        stacked = np.empty((self.shape[1], n_copies, len(self)), dtype)
        for j, own in enumerate(np.ascontiguousarray(self.native.T, dtype)):
            if (new := changes.get(j)) is None:
                stacked[j] = own
            else:
                pool = np.concatenate([new.values.astype(dtype), own])
                pool.take(new.picks, out=stacked[j], mode="clip")
        return stacked.reshape(self.shape[1], -1).T

    def row_identities(self) -> Array:
        hashes = pd.util.hash_pandas_object(self.to_pandas(), index=False)
        return np.asarray(pd.factorize(hashes)[0])

    def to_pandas(self) -> Any:
        return pd.DataFrame(self.native)


class SparseTable(ArrayTable):
    """Only the columns or rows being worked on are ever made dense."""

    container: Container = "sparse"

    def __init__(self, native: Any, absent_is_missing: bool) -> None:
        super().__init__(native)
        self._absent_is_missing = absent_is_missing
        self._by_row = native.tocsr()
        self._by_column: Any = None

    def numbers(self, positions: Sequence[int]) -> Array:
        if self._by_column is None:
            self._by_column = self._by_row.tocsc()
        return np.asarray(self._dense(self._by_column[:, list(positions)]).T, np.float64, order="C")

    def take(self, rows: slice | Array) -> Table:
        return SparseTable(self._like_native(self._by_row[rows]), self._absent_is_missing)

    def stack(self, n_copies: int, changes: Mapping[int, Change]) -> Any:
        dense = ArrayTable(self._dense(self._by_row)).stack(n_copies, changes)
        stored = np.nonzero(~np.isnan(dense) if self._absent_is_missing else dense)
        places = tuple(index.astype(np.int32) for index in stored)
        matrix = sparse.coo_array((dense[stored], places), shape=dense.shape)
        return self._like_native(matrix)

    def row_identities(self) -> Array:
        # Equal rows have equal projections, and others all but never do.
        directions = np.random.default_rng(0).normal(size=(self.shape[1], 2))
        matrix = self._by_row.astype(np.float64)
        matrix.data = np.nan_to_num(matrix.data, nan=np.pi)
        return ArrayTable(matrix @ directions).row_identities()

    def to_pandas(self) -> Any:
        return pd.DataFrame(self._dense(self._by_row))

    def _like_native(self, matrix: Any) -> Any:
        return type(self.native)(matrix)

    def _dense(self, matrix: Any) -> Array:
        if not self._absent_is_missing:
            return np.asarray(matrix.toarray())
        entries = matrix.tocoo()
        dense = np.full(matrix.shape, np.nan, np.result_type(matrix.dtype, np.float32))
        dense[entries.row, entries.col] = entries.data
        return dense
