"""A table with its labels, weights and groups, checked once."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing

from tabtta._utils.typing import Array

Task = Literal["classification", "regression"]

MOST_INTEGER_CLASSES = 20


@dataclass(frozen=True)
class Rows:
    """Rows in the caller's container, with one entry for each in the other fields."""

    X: Any
    y: Array
    weight: Array | None = None
    groups: Array | None = None  # integer codes
    time: Array | None = None  # integer codes, in time order

    def __len__(self) -> int:
        return len(self.y)

    @property
    def weight_or_ones(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    def take(self, index: Array) -> Self:
        taken = {
            name: _safe_indexing(value, index)
            for name, value in vars(self).items()
            if value is not None
        }
        return replace(self, **taken)


def infer_task(y: Any) -> Task:
    """Guess the task from the target.

    Text, booleans, categories, any two values and up to 20 whole numbers are classes.
    """
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        return "regression"
    values = pd.Series(y if isinstance(y, pd.Series) else np.ravel(y)).dropna().infer_objects()
    if not pd.api.types.is_any_real_numeric_dtype(values):
        return "classification"
    distinct = values.unique().astype(float)
    whole = len(distinct) <= MOST_INTEGER_CLASSES and np.all(distinct == np.round(distinct))
    return "classification" if whole or len(distinct) <= 2 else "regression"


def check_rows(
    X: Any, y: Any, task: Task, sample_weight: Any = None, groups: Any = None, time: Any = None
) -> Rows:
    """Check the arguments that describe rows, and name the one at fault."""
    if sparse.issparse(X):
        X = X.tocsr()
    elif not nw.dependencies.is_into_dataframe(X):
        X = np.asarray(X)
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}; pass a table with rows and columns.")
    n = X.shape[0]
    return Rows(
        X,
        _target(y, n, task),
        None if sample_weight is None else _weights(sample_weight, n),
        None if groups is None else pd.factorize(_complete(groups, "groups", n))[0],
        None if time is None else _time_order(time, n),
    )


def as_pandas(X: Any) -> pd.DataFrame:
    """Any supported container as a pandas frame."""
    if sparse.issparse(X):
        return pd.DataFrame(X.toarray())
    if isinstance(X, pd.DataFrame):
        return X
    if nw.dependencies.is_into_dataframe(X):
        return nw.from_native(X, eager_only=True).to_pandas()
    return pd.DataFrame(X).infer_objects()


def column(values: Any, argument: str, n: int) -> pd.Series:
    """One value for each of `n` rows."""
    if np.shape(values) != (n,):
        raise ValueError(
            f"{argument} has shape {np.shape(values)} but X has {n:,} rows; "
            "pass one value for each row."
        )
    return values if isinstance(values, pd.Series) else pd.Series(np.asarray(values))


def positive_position(classes: Array, positive: Any) -> int:
    """Where the positive class is among two `classes`; the last one unless it is named."""
    if positive is None:
        return len(classes) - 1
    labels = classes.tolist()
    if len(labels) != 2:
        raise ValueError(
            f"positive={positive!r} needs two classes, but the target has "
            f"{len(labels) or 'none'}; leave it out."
        )
    for position, label in enumerate(labels):
        if label == positive or str(label) == str(positive):
            return position
    raise ValueError(f"positive={positive!r} is not a label of the target; use one of {labels}.")


def _complete(values: Any, argument: str, n: int) -> pd.Series:
    series = column(values, argument, n)
    if missing := int(series.isna().sum()):
        raise ValueError(f"{argument} is missing in {missing:,} rows; fill or drop those rows.")
    return series


def _finite(series: pd.Series, argument: str) -> Array:
    try:
        numbers: Array = series.to_numpy(dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument} must hold numbers: {error}.") from None
    if not np.isfinite(numbers).all():
        raise ValueError(f"{argument} holds infinite values; replace them or drop those rows.")
    return numbers


def _target(y: Any, n: int, task: Task) -> Array:
    if y is None:
        raise ValueError("y is None; pass the target of each row.")
    if np.ndim(y) == 2 and np.shape(y)[1] == 1:
        y = np.ravel(y)
    if task == "classification":
        labels = _complete(y, "y", n).astype(object).infer_objects()
        if pd.api.types.infer_dtype(labels).startswith("mixed"):
            raise ValueError("y mixes labels of different types; use all text or all numbers.")
        return np.asarray(labels)
    if np.ndim(y) == 2:
        return np.column_stack([_target(output, n, task) for output in np.asarray(y).T])
    return _finite(_complete(y, "y", n), "y of a regression")


def _weights(sample_weight: Any, n: int) -> Array:
    weight = _finite(_complete(sample_weight, "sample_weight", n), "sample_weight")
    if weight.min() < 0 or weight.max() == 0:
        raise ValueError(
            f"sample_weight runs from {weight.min():g} to {weight.max():g}; "
            "pass weights of zero or more, not all zero."
        )
    return weight


def _time_order(time: Any, n: int) -> Array:
    series = _complete(time, "time", n)
    if isinstance(series.dtype, pd.CategoricalDtype) and not series.cat.ordered:
        series = series.astype(object)
    if pd.api.types.infer_dtype(series) in ("string", "mixed", "mixed-integer"):
        # Sorted as text, 10/2020 would come before 2/2019 and folds would see the future.
        dates = pd.to_datetime(series, format="ISO8601", errors="coerce", utc=True)
        if dates.isna().any():
            raise ValueError(
                f"time holds the text {series[dates.isna()].iloc[0]!r}, whose order is unclear; "
                "use numbers, dates, or text such as 2024-01-31."
            )
        series = dates
    return np.asarray(pd.factorize(series, sort=True)[0])
