"""The one boundary for users' rows: a table with its labels, weights, groups, times and folds."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from tabtta._utils.typing import Array
from tabtta.columns.folds import Fold
from tabtta.columns.schema import require_unique
from tabtta.columns.table import Table, as_table

MAX_COLUMNS = 50_000
MAX_FOLDS = 1000
PLAIN_LABELS = ([0, 1], [-1, 1])  # which leave no doubt about the positive class
_MOST_FRACTIONAL_CLASSES = 20


@dataclass(frozen=True, eq=False)
class LabelledData:
    """A table, and one checked entry for each of its rows in the other arrays."""

    table: Table
    labels: Array | None = None
    weight: Array | None = None
    groups: Array | None = None
    time: Array | None = None  # integer codes, in time order
    classes: tuple[Any, ...] | None = None  # a classifier's, from `for_model`

    def __len__(self) -> int:
        return len(self.table)

    @property
    def X(self) -> Any:
        """The rows in the caller's container."""
        return self.table.native

    @property
    def y(self) -> Array:
        """The labels, for work that cannot do without them."""
        if self.labels is None:
            raise ValueError(
                "This requires y to be passed, but the target y is None. Pass each row's target."
            )
        return self.labels

    @cached_property
    def target(self) -> Array:
        """The labels as positions in `classes`, or else as float64 (rows, outputs)."""
        if self.classes is None:
            return _numbers("y of a regression", self.y).reshape(len(self), -1)
        return class_positions(self.y, self.classes)

    @cached_property
    def units(self) -> Array:
        """A number for each row, shared within a group: what counts as one independent draw."""
        return np.arange(len(self)) if self.groups is None else pd.factorize(self.groups)[0]

    @property
    def weight_or_ones(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    def weight_of(self, rows: Array) -> Array | None:
        return None if self.weight is None else self.weight[rows]

    def take(self, rows: Array) -> Self:
        arrays = (self.labels, self.weight, self.groups, self.time)
        labels, weight, groups, time = (None if a is None else a[rows] for a in arrays)
        return type(self)(self.table.take(rows), labels, weight, groups, time, self.classes)

    def for_model(self, classes: Sequence[Any] | None, n_outputs: int = 1) -> Self:
        """These rows, with a `target` that suits a classifier's classes or a regressor's width."""
        data = replace(self, classes=None if classes is None else tuple(classes))
        if data.target.ndim == 2 and (width := data.target.shape[1]) != n_outputs:
            raise ValueError(f"y has {width} columns, but the model predicts {n_outputs}.")
        return data

    def checked_cv(self, cv: Any) -> int | list[Fold]:
        """A number of folds, or the row numbers that a splitter or (train, test) pairs give."""
        if isinstance(cv, Real | str) or cv is None:
            if not isinstance(cv, Integral) or not 2 <= int(cv) <= MAX_FOLDS:
                raise ValueError(f"cv must be a whole number from 2 to {MAX_FOLDS:,}; got {cv!r}.")
            return int(cv)
        given = (self.X, self.labels, self.groups)
        # Counted first where that can be done, since each fold is as long as the table.
        if hasattr(cv, "get_n_splits"):
            _require_few_folds(cv.get_n_splits(*given) or 0)
        elif isinstance(cv, Sized):
            _require_few_folds(len(cv))
        pairs, every = cv.split(*given) if hasattr(cv, "split") else cv, np.arange(len(self))
        try:
            folds = [
                (every[np.asarray(train)], every[np.asarray(test)])
                for train, test in islice(pairs, MAX_FOLDS + 1)
            ]
        except (IndexError, TypeError) as error:
            raise ValueError(
                f"cv must give pairs of training and test row numbers below {len(self)}: {error}."
            ) from None
        _require_few_folds(len(folds))
        if not folds or any(np.isin(test, train).any() or not len(test) for train, test in folds):
            raise ValueError(
                "cv must give at least one fold, each with test rows that do not train."
            )
        if self.groups is not None:
            for number, (train, test) in enumerate(folds, 1):
                if (shared := test[np.isin(self.units[test], self.units[train])]).size:
                    raise ValueError(
                        f"Fold {number} of cv has the group {self.groups[shared].tolist()[0]!r} on "
                        "both sides, which leaks. Pass cv as a number, or a splitter such as "
                        "GroupKFold."
                    )
        return folds


def check_data(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    *,
    classify: bool | None = None,
) -> LabelledData:
    """Check the arguments that describe rows, and name the one at fault.

    `classify` says whether `y` must hold classes or numbers; None leaves that open.
    """
    table = as_table(X)
    require_usable(table)
    n = len(table)
    return LabelledData(
        table,
        None if y is None else _labels(y, n, classify),
        None if sample_weight is None else _weights(sample_weight, n),
        None if groups is None else _complete("groups", groups, n),
        None if time is None else _time_order(time, n),
    )


def require_usable(table: Table, name: str = "X") -> None:
    n_rows, n_columns = table.shape
    if n_rows == 0 or n_columns == 0:
        what = "feature(s)" if n_rows else "row(s)"
        raise ValueError(
            f"{name} is empty: found 0 {what} (shape={table.shape}) while a minimum of 1 is "
            "required."
        )
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Wrap a Pipeline "
            "over the raw columns rather than its encoded output."
        )
    require_unique(table.names or ())


def per_row(name: str, values: Any, n_rows: int, max_dimensions: int = 1) -> Array:
    """An array with one entry for each row."""
    if isinstance(values, str):
        raise ValueError(f"{name} takes one value for each row, not the column name {values!r}.")
    array = np.asarray(values)
    if not 1 <= array.ndim <= max_dimensions or len(array) != n_rows:
        raise ValueError(f"{name} has shape {array.shape}, but X has {n_rows} rows.")
    return array


def class_positions(y: Array, classes: Sequence[Any]) -> Array:
    labels, codes = np.unique(y, return_inverse=True)
    places = {label: place for place, label in enumerate(classes)}
    if unknown := [label for label in labels.tolist() if label not in places]:
        raise ValueError(
            f"y holds the label {unknown[0]!r}, but the model's classes are "
            f"{list(classes)}; use the labels that it was trained on."
        )
    return np.array([places[label] for label in labels.tolist()], int)[codes]


def positive_position(
    classes: Sequence[Any] | None, positive: Any, cutoff: float | None = None
) -> int | None:
    """Where the class that `positive` names is: by default the second of two, and else None.

    A cut-off must have its class named, unless the labels leave no doubt.
    """
    labels = list(() if classes is None else classes)
    if positive is None:
        # By sorted order, "good" would be taken for the bad outcome.
        if cutoff is not None and labels and labels not in PLAIN_LABELS:
            raise ValueError(f"A cutoff needs positive to name its class, one of {labels}.")
        return 1 if len(labels) == 2 else None
    if not labels:
        raise ValueError(f"positive={positive!r} needs a classifier; leave it out.")
    for spelling in (lambda label: label, str):
        if spelling(positive) in (spelt := list(map(spelling, labels))):
            return spelt.index(spelling(positive))
    raise ValueError(f"positive={positive!r} is not a class; use one of {labels}.")


def _require_few_folds(count: int) -> None:
    if count > MAX_FOLDS:
        raise ValueError(f"cv gives more folds than the limit of {MAX_FOLDS:,}. Use fewer.")


def _complete(name: str, values: Any, n_rows: int, max_dimensions: int = 1) -> Array:
    array = per_row(name, values, n_rows, max_dimensions)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    bad = ~np.isfinite(array) if array.dtype.kind == "f" else pd.isna(array)
    if bad.any():
        raise ValueError(
            f"Input {name} contains NaN, infinity or missing values, first in row "
            f"{np.argwhere(bad)[0, 0]}. Drop those rows."
        )
    return array


def _numbers(name: str, array: Array) -> Array:
    try:
        numbers = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from None
    return _complete(name, numbers, len(numbers), numbers.ndim)


def _labels(y: Any, n_rows: int, classify: bool | None) -> Array:
    labels = _complete("y", y, n_rows, max_dimensions=2)
    if classify is False:
        return _numbers("y of a regression", labels)
    if classify:
        labels = np.asarray(column_or_1d(labels, warn=True))
    if labels.dtype == object and labels.ndim == 1:
        labels = np.asarray(pd.Series(labels).infer_objects())
        if pd.api.types.infer_dtype(labels).startswith("mixed"):
            raise ValueError("y mixes labels of different types; use all text or all numbers.")
    fractional = classify and labels.dtype.kind == "f" and (labels % 1).any()
    if fractional and len(np.unique(labels)) > _MOST_FRACTIONAL_CLASSES:
        raise ValueError("Unknown label type: continuous. A classifier needs classes in y.")
    return labels


def _weights(sample_weight: Any, n_rows: int) -> Array:
    weight = _numbers("sample_weight", _complete("sample_weight", sample_weight, n_rows))
    if weight.min() < 0 or weight.max() == 0:
        raise ValueError(
            "sample_weight must be non-negative, and the weights not all zero; they run from "
            f"{weight.min():g} to {weight.max():g}."
        )
    return weight.copy()  # a model's fit may write to it


def _time_order(time: Any, n_rows: int) -> Array:
    series = pd.Series(_complete("time", time, n_rows))
    if isinstance(dtype := getattr(time, "dtype", None), pd.CategoricalDtype) and dtype.ordered:
        series = pd.Series(time)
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
