"""Rows made up from a schema, for questioning a model without keeping anyone's data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tabtta._utils.typing import Array
from tabtta.columns.schema import Category, Numeric, Schema, Variable
from tabtta.columns.table import Change, Column, Table, as_table

_BOXED: dict[str, Any] = {"boolean": bool, "integer": int, "float": float}


def n_states(variable: Variable) -> int:
    """How many training values or levels a variable has."""
    return len(variable.values if isinstance(variable, Numeric) else variable.frequencies)


def typical_rows(schema: Schema, uniform: Array) -> Any:
    """A native table in which each variable follows its own distribution, by these draws."""
    states = np.zeros(uniform.shape, int)
    for v, variable in enumerate(schema.variables):
        top = np.cumsum(
            variable.mass[1::2] if isinstance(variable, Numeric) else variable.frequencies
        )
        states[v] = np.searchsorted(top / top[-1], uniform[v])
    return rows_in_states(schema, states)


def rows_in_states(schema: Schema, states: Array) -> Any:
    """A native table whose row i has variable v in its ``states[v, i]``-th value or level."""
    cells = {}
    for variable, state in zip(schema.variables, states, strict=True):
        for place, j in enumerate(variable.columns):
            if isinstance(variable, Numeric):
                cells[j] = variable.values[state]
            elif isinstance(variable, Category):
                cells[j] = variable.labels[state]
            else:
                cells[j] = state == variable.hot[place]
    return rows_with(schema, cells, states.shape[1])


def rows_with(schema: Schema, cells: Mapping[int, Array], n_rows: int) -> Any:
    """A native table with these columns, and an example value in every other."""
    picks = np.arange(n_rows)[:, None]
    return _example_row(schema).stack(n_rows, {j: Change(x, picks) for j, x in cells.items()})


def _example_row(schema: Schema) -> Table:
    native: Any
    if schema.container in ("array", "sparse"):
        row = [np.nan if column.example is None else column.example for column in schema.columns]
        native = np.array([row], schema.columns[0].storage)
        if schema.container == "sparse":
            places = (np.zeros(len(row), int), np.arange(len(row)))
            native = sparse.csr_matrix((native[0], places), shape=native.shape)
        return as_table(native, absent_is_missing=schema.absent_is_missing)

    native = pd.DataFrame({column.name: _cell(column) for column in schema.columns})
    if schema.container == "objects":
        native = native.to_numpy(object)
    elif schema.container == "pandas-numbered":
        native.columns = native.columns.astype(int)
    elif schema.container == "polars":
        import polars

        native = polars.from_pandas(native)
    elif schema.container == "arrow":
        import pyarrow

        native = pyarrow.Table.from_pandas(native, preserve_index=False)
    return as_table(native)


def _cell(column: Column) -> Any:
    if column.dtype == "date" and column.example is None:
        return pd.to_datetime(["2020-01-01"])
    if column.dtype == "category":
        return pd.Categorical([column.example], categories=column.categories)
    if column.example is None:
        return pd.Series([np.nan], dtype=float if column.storage else object)
    if column.storage is None and column.dtype in _BOXED:
        return pd.Series([_BOXED[column.dtype](column.example)], dtype=object)
    if column.storage:
        return np.array([column.example], column.storage)
    return pd.Series([column.example])
