"""The pandas types by which a model picks its columns when a copy of it is fitted."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion

from tabtta.cli.model_types import takes_category_dtype
from tabtta.cli.tables import ColumnSpec
from tabtta.cli.tables.levels import as_category
from tabtta.cli.tables.source import listing
from tabtta.models.hints import categories_of, follow_all
from tabtta.preprocessing.pipelines import flatten, inner_models, split, transform

_TYPES = (
    *("float64", "int64", "Int64", "float32", "int32", "int16", "int8", "uint8", "bool", "boolean"),
    *("object", "string", "category", "datetime64[ns]"),
)
_ROWS = 200


def as_fitted(model: Any, X: pd.DataFrame, wants: Sequence[ColumnSpec]) -> pd.DataFrame:
    """The table with types for which each step picks the columns that it picked at fit."""
    if not any(_picks_by_type(step) for step, _ in follow_all(model, [*X], X.shape[1]).visits):
        return X
    by_name = dict(zip(X, wants, strict=True))
    wrong = _mispicked(model, X)
    for dtype in _TYPES:
        cast = {name: _cast(X[name], dtype, by_name[name]) for name in X if name in wrong}
        if cast := {name: values for name, values in cast.items() if values is not None}:
            fixed = {*cast} - _mispicked(model, _with(X, cast))
            X = _with(X, {name: cast[name] for name in fixed})
            wrong = _mispicked(model, X)
    if wrong:
        raise ValueError(
            f"the model picks columns by their type, and no type makes it pick "
            f"{listing(sorted(wrong, key=str))} as it did at fit; name text with --text and "
            "numbers with --numeric, or give a Parquet file with the types of the training table"
        )
    return X


def _with(X: pd.DataFrame, columns: dict[str, pd.Series]) -> pd.DataFrame:
    return pd.DataFrame(dict(X.items()) | columns, copy=False)


def _cast(values: pd.Series, dtype: str, want: ColumnSpec) -> pd.Series | None:
    """The column in another type, if that holds the same values."""
    if dtype == "category":
        known = want.levels or want.likely
        levels = known if values.isin(known).any() else ()
        return pd.Series(as_category(values, levels).set_ordered(want.ordered))
    if dtype == "float32":
        return values.astype(dtype) if values.dtype.kind in "iuf" else None
    with suppress(TypeError, ValueError, OverflowError):
        cast, present = values.astype(dtype), values.notna()
        if cast.notna().equals(present) and cast[present].tolist() == values[present].tolist():
            return cast
    return None


def _picks_by_type(step: Any) -> bool:
    if isinstance(step, ColumnTransformer):
        return any(callable(columns) for _, _, columns in step.transformers)
    return takes_category_dtype(step)


def _mispicked(model: Any, X: pd.DataFrame) -> set[str]:
    """The columns that some step would not treat as it did at fit."""
    wrong: set[str] = set()
    # A step that fails on a wrong type hides the later ones, and tuning reports any that persists.
    with warnings.catch_warnings(), suppress(Exception):
        warnings.simplefilter("ignore")
        for names in _in_model(model, X[:_ROWS]):
            wrong |= names
    return wrong


def _in_model(model: Any, X: Any) -> Iterator[set[str]]:
    steps, final = split(model)
    yield from _in_steps(steps, X)
    X = transform(steps, X)
    if takes_category_dtype(final) and isinstance(X, pd.DataFrame):
        yield _not_categories(final, X)
    for inner, subset in inner_models(final):
        if subset is None:
            yield from _in_model(inner, X)


def _in_steps(steps: Sequence[Any], X: Any) -> Iterator[set[str]]:
    for before, step in zip([None, *steps], steps, strict=False):
        X = X if before is None else transform([before], X)
        if isinstance(step, FeatureUnion):
            for _, branch in step.transformer_list:
                yield from _in_steps(flatten(branch), X)
        elif isinstance(step, ColumnTransformer) and isinstance(X, pd.DataFrame):
            fitted = {name: (branch, columns) for name, branch, columns in step.transformers_}
            for name, _, select in step.transformers:
                if callable(select):
                    yield {*_names(X, select(X))} ^ {*_names(X, fitted[name][1])}
            for branch, columns in fitted.values():
                if names := _names(X, columns):
                    yield from _in_steps(flatten(branch), X[names])


def _names(X: pd.DataFrame, columns: Any) -> list[str]:
    """A ColumnTransformer takes names, positions, masks and slices of either kind."""
    every = X.columns.to_series()
    try:
        picked = every.iloc[columns]
    except (TypeError, ValueError, IndexError):
        picked = every.loc[columns]
    return list(picked) if isinstance(picked, pd.Series) else [picked]


def _not_categories(final: Any, X: pd.DataFrame) -> set[str]:
    """The columns that a booster needs as categories. LightGBM also takes declared numbers."""
    plain = X.select_dtypes(exclude="category")
    declared = {X.columns[i] for i, levels in categories_of(final) if levels}
    return {name for name in plain if name in declared or plain[name].dtype.kind == "O"}
