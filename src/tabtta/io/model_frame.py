"""The frame that a fitted model was trained on: its columns' levels, gaps and pandas types."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import RobustScaler, StandardScaler

from tabtta._utils.typing import Array
from tabtta.io.tables import ColumnSpec
from tabtta.io.tables.levels import as_category
from tabtta.io.tables.numbers import typical_size
from tabtta.io.tables.source import listing
from tabtta.libraries import library_of
from tabtta.libraries.reading import read_trees
from tabtta.models.hints import categories_of, follow_all, read_hints
from tabtta.models.structure import finals, inner_models
from tabtta.preprocessing.lineage import FeatureOrigin
from tabtta.preprocessing.pipelines import flatten, split, transform
from tabtta.preprocessing.steps import kind_of
from tabtta.trees.flat import UnsupportedModel

_TYPES = (
    *("float64", "int64", "Int64", "float32", "int32", "int16", "int8", "uint8", "bool", "boolean"),
    *("object", "string", "category", "datetime64[ns]"),
)
_ROWS = 200


def known_types(model: Any, names: Sequence[str]) -> list[ColumnSpec]:
    """What the model says of each column. A file cannot tell "01" from 1, or "NA" from a gap.

    The type is "other" where the model leaves it open.
    """
    native = any(library_of(final).takes_category_dtype() for final in finals(model))
    specs = [ColumnSpec("other")] * len(names)
    for j, levels in read_hints(model, names, len(names)).categorical.items():
        spec = ColumnSpec("category", levels)
        plain = "integer" if spec.cells == "float" else spec.cells
        if levels:
            specs[j] = spec if native else ColumnSpec(plain, levels)
    for step, inputs in follow_all(model, names, len(names)).visits:
        categories = dict(categories_of(step))
        for position, source in enumerate(inputs):
            if source and source.may_be_raw:
                spec = _met_by(step, specs[source.column])
                if position in categories:
                    spec = _encoded_by(step, source, spec, categories[position])
                if kind_of(step).role == "encodes" and not source.path:
                    # An encoder that met numbers or booleans as objects fails on a plain array.
                    boxed = step.categories_[position].dtype == object and spec.cells != "string"
                    spec = replace(spec, storage="object") if boxed else spec
                specs[source.column] = spec
    return specs


def typical_sizes(model: Any, names: Sequence[str]) -> list[float | None]:
    """The size of each column's training values, where splits or statistics show it, else NaN.

    None for a column that the model ignores.
    """
    unused = read_hints(model, names, len(names)).unused
    found: list[list[float]] = [[] for _ in names]
    for step, inputs in follow_all(model, names, len(names)).visits:
        raw = {i: source.column for i, source in enumerate(inputs) if source and source.is_raw}
        for position, values in _values_met(step) if raw else ():
            if position in raw:
                found[raw[position]] += list(values)
    return [None if j in unused else typical_size(values) for j, values in enumerate(found)]


def _values_met(step: Any) -> Iterator[tuple[int, Iterable[float]]]:
    """Values from the middle of each input. The mean of a heavy tail is far from there."""
    if isinstance(step, StandardScaler) and step.with_std:
        middle = np.where(step.scale_ < 2 * np.abs(step.mean_), step.mean_, np.nan)
        yield from enumerate(middle[:, None])
    elif isinstance(step, RobustScaler) and step.with_centering:
        yield from enumerate(step.center_[:, None])
    elif isinstance(step, SimpleImputer) and step.strategy == "median":
        yield from enumerate(step.statistics_[:, None])
    else:
        with suppress(UnsupportedModel):
            trees = read_trees(step).trees
            cuts = np.flatnonzero((trees.feature >= 0) & (trees.category_set < 0))
            yield from pd.Series(trees.threshold[cuts]).groupby(trees.feature[cuts])


def _met_by(step: Any, spec: ColumnSpec) -> ColumnSpec:
    marker = getattr(step, "missing_values", np.nan)
    if marker is None:
        spec = replace(spec, gap=None)
    elif isinstance(marker, str):
        spec = replace(spec, gap=marker, likely=(*spec.likely, marker))
    reads_any_text = kind_of(step).reads_text and not library_of(step).package
    return replace(spec, unsure=True) if reads_any_text and not spec.levels else spec


def _encoded_by(
    step: Any, source: FeatureOrigin, spec: ColumnSpec, levels: Sequence[Any]
) -> ColumnSpec:
    if gaps := [level for level in levels if pd.isna(level)]:
        # A file has one kind of gap, so a model that learnt two gets NaN.
        spec = replace(spec, gap=None if all(gap is None for gap in gaps) else np.nan)
    if not source.is_raw:
        return replace(spec, likely=(*spec.likely, *(v for v in levels if not pd.isna(v))))
    library = library_of(step)
    if library.hashes_levels:
        spec = replace(spec, complete=not source.path)
    if spec.levels:
        return spec
    if library.hashes_levels:
        return replace(spec, dtype="other" if spec.complete else "string", unsure=True)
    return replace(spec, dtype="category", unsure=True) if library.takes_category_dtype() else spec


@contextmanager
def locating_errors(path: Path, X: pd.DataFrame, rows: Array) -> Iterator[None]:
    """Add to a model's refusal what it leaves out: the file, and the cell if that can be told."""
    try:
        yield
    except ValueError as error:
        first_line = str(error).strip().partition("\n")[0]
        for word, test in (("inf", np.isinf), ("NaN", np.isnan)):
            if f"contains {word}" not in first_line:
                continue
            for name, values in X.select_dtypes("floating").items():
                if len(found := np.flatnonzero(test(values))):
                    raise ValueError(
                        f"{path}, row {rows[found[0]]}, column {name!r}: {first_line} "
                        "The model needs a finite number there"
                    ) from error
        raise ValueError(f"{path}: {error}") from error


def as_fitted(model: Any, X: pd.DataFrame, specs: Sequence[ColumnSpec]) -> pd.DataFrame:
    """The table with types for which each step picks the columns that it picked at fit."""
    if not any(_picks_by_type(step) for step, _ in follow_all(model, [*X], X.shape[1]).visits):
        return X
    by_name = dict(zip(X, specs, strict=True))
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


def _cast(values: pd.Series, dtype: str, spec: ColumnSpec) -> pd.Series | None:
    """The column in another type, if that holds the same values."""
    if dtype == "category":
        known = spec.levels or spec.likely
        levels = known if values.isin(known).any() else ()
        return pd.Series(as_category(values, levels).set_ordered(spec.ordered))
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
    return library_of(step).takes_category_dtype()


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
    if library_of(final).takes_category_dtype() and isinstance(X, pd.DataFrame):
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
