"""From any table to a matrix of floats: the part of encoding that all libraries share.

This runs in every prediction, so it calls each container directly: a dataframe abstraction
would cost more than the whole prediction of one row.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import issparse

from tabtta._utils.typing import Array
from tabtta.columns.table import is_a

_NUMBERS = "biuf"
# Up to here a second copy costs less than fetching a frame's columns one by one.
_FEW_ROWS = 32


class Codes(Protocol):
    """From a column's labels to their codes in training."""

    def get(self, label: Any, unseen: float, /) -> float: ...


def codes_of(labels: Iterable[Hashable]) -> Codes:
    return {label: float(code) for code, label in enumerate(labels)}


def is_pandas_dataframe(X: Any) -> bool:
    return is_a(X, "pandas", "DataFrame")


def is_polars_dataframe(X: Any) -> bool:
    return is_a(X, "polars", "DataFrame")


def is_pyarrow_table(X: Any) -> bool:
    return is_a(X, "pyarrow", "Table")


def is_frame(X: Any) -> bool:
    if isinstance(X, np.ndarray):
        return False
    return is_pandas_dataframe(X) or is_polars_dataframe(X) or is_pyarrow_table(X)


def column_names(X: Any) -> list[Any] | None:
    if is_pandas_dataframe(X):
        return list(X.columns.tolist())
    if is_polars_dataframe(X):
        return list(X.columns)
    return list(X.column_names) if is_pyarrow_table(X) else None


def require_columns(X: Any, n_features: int, names: Sequence[str] | None = None) -> None:
    """Refuse a table of another width, or a frame whose columns are not `names` in that order."""
    shape = X.shape if hasattr(X, "shape") else np.shape(X)
    if len(shape) != 2 or shape[1] != n_features:
        raise ValueError(f"X has shape {shape}; pass a table with {n_features} columns.")
    if names is None or (found := column_names(X)) is None or found == names:
        return
    for name, expected in zip(found, names, strict=True):
        if str(name) != expected:
            raise ValueError(
                f"X has the column {name!r} where the model expects {expected!r}; "
                "pass the columns that it was trained on, in their order."
            )


def category_positions(X: Any) -> list[int]:
    """The columns that have a category dtype."""
    if is_pandas_dataframe(X):
        return [j for j, dtype in enumerate(X.dtypes.tolist()) if _is_category(dtype)]
    if is_frame(X):
        dtypes = X.dtypes if is_polars_dataframe(X) else X.schema.types
        return [j for j, dtype in enumerate(dtypes) if _is_category(dtype)]
    return []


def columns_of(X: Any) -> list[Any]:
    if is_pandas_dataframe(X):
        return [column for _, column in X.items()]
    if is_polars_dataframe(X):
        return list(X.get_columns())
    return list(X.columns) if is_pyarrow_table(X) else list(X.T)


def levels_and_codes(column: Any) -> tuple[list[Any], Array]:
    """A category column's own levels, and each row's index into them: -1 where it is missing."""
    if hasattr(column, "iloc"):
        return column.array.categories.tolist(), column.array.codes
    arrow = column.to_arrow() if hasattr(column, "to_arrow") else column.combine_chunks()
    indices = arrow.indices.cast("int64").fill_null(-1)
    return arrow.dictionary.to_pylist(), indices.to_numpy()


def to_matrix(
    X: Any,
    dtype: DTypeLike,
    codes: Mapping[int, Codes] | None = None,
    *,
    parse: bool = False,
    refuse_unseen: bool = False,
    writable: bool = False,
) -> Array:
    """The table's numbers, with the labels in the columns of `codes` replaced by their codes.

    A label without a code becomes NaN, unless `refuse_unseen`. With `parse`, a frame's column of
    any dtype passes if its values convert to numbers. The result may share memory with `X`
    unless `writable`. Absent sparse entries are zero.
    """
    if isinstance(X, np.ndarray) and not codes:
        return _cast(X, dtype, writable)
    if issparse(X):
        return np.asarray(X.astype(dtype, copy=False).toarray())
    if not is_frame(X):
        if not codes:
            return _cast(X, dtype, writable)
        X = X if isinstance(X, np.ndarray) else np.array(X, object)
    elif not codes and is_pandas_dataframe(X) and _holds_plain_numbers(X):
        return np.asarray(X.to_numpy(dtype, copy=writable))
    elif not codes and is_polars_dataframe(X) and len(X) <= _FEW_ROWS and _holds_plain_numbers(X):
        return np.array(X.to_numpy(), dtype)
    matrix = np.empty(X.shape, dtype, order="F")
    for j, column in enumerate(columns_of(X)):
        try:
            if codes and j in codes:
                matrix[:, j] = _look_up(column, codes[j], parse, refuse_unseen)
            else:
                matrix[:, j] = _numbers(column, parse or not is_frame(X))
        except (TypeError, ValueError) as error:
            name = (column_names(X) or range(X.shape[1]))[j]
            raise ValueError(
                f"The model cannot take column {name!r}: {error}. Pass it as it was in training."
            ) from error
    return matrix


def _cast(X: Any, dtype: DTypeLike, writable: bool) -> Array:
    try:
        return np.array(X, dtype) if writable else np.asarray(X, dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The model takes only numbers, but in X: {error}.") from error


def _holds_plain_numbers(frame: Any) -> bool:
    if is_polars_dataframe(frame):
        return all(t.is_float() or t.is_integer() for t in frame.dtypes)
    return all(isinstance(t, np.dtype) and t.kind in _NUMBERS for t in set(frame.dtypes.tolist()))


def _dtype(column: Any) -> Any:
    return column.dtype if hasattr(column, "dtype") else column.type


def _is_category(dtype: Any) -> bool:
    return type(dtype).__name__ in ("CategoricalDtype", "Categorical", "Enum", "DictionaryType")


def _numbers(column: Any, parse: bool) -> Array:
    dtype = _dtype(column)
    if isinstance(dtype, np.dtype) and dtype.kind in _NUMBERS:
        return np.asarray(getattr(column, "values", column))
    if hasattr(column, "iloc") and dtype.kind in _NUMBERS:
        return np.asarray(column.to_numpy(np.float64, na_value=np.nan))
    values = np.asarray(column)
    if values.dtype.kind in _NUMBERS and not _is_category(dtype):
        return values
    # Booleans with nulls and decimals leave Polars and Arrow as objects.
    boxed = str(dtype).lower().startswith(("bool", "decimal"))
    if boxed or (parse and values.dtype.kind not in "mMc"):
        return values
    raise ValueError(f"its dtype is {dtype}, not a number")


def _look_up(column: Any, codes: Codes, parse: bool, refuse_unseen: bool) -> Array:
    # Outside pandas, scikit-learn sees whatever label NumPy's conversion makes of a null.
    if not _is_category(_dtype(column)) or (parse and not hasattr(column, "iloc")):
        return _coded(np.asarray(column).tolist(), codes)
    levels, own_codes = levels_and_codes(column)
    table = _coded(levels, codes)
    if refuse_unseen and (unseen := np.isnan(table)).any():
        raise ValueError(f"its level {levels[unseen.argmax()]!r} was not in the training data")
    return np.asarray(np.append(table, np.nan)[own_codes])


def _coded(labels: list[Any], codes: Codes) -> Array:
    return np.fromiter(map(codes.get, labels, repeat(np.nan)), np.float64, len(labels))
