"""What a fitted model needs of its columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer

from tabtta._utils.typing import Array
from tabtta.cli.tables import ColumnSpec
from tabtta.models.hints import booster_of, categories_of, family_of, follow_all, read_hints
from tabtta.preprocessing.lineage import ENCODERS, FeatureOrigin
from tabtta.preprocessing.pipelines import finals, library


def known_types(model: Any, names: Sequence[str]) -> list[ColumnSpec]:
    """What the model says of each column. A file cannot tell "01" from 1, or "NA" from a gap.

    The type is "other" where the model leaves it open.
    """
    native = any(map(takes_category_dtype, finals(model)))
    wants = [ColumnSpec("other")] * len(names)
    for j, levels in read_hints(model, names, len(names)).categorical.items():
        want = ColumnSpec("category", levels)
        plain = "integer" if want.cells == "float" else want.cells
        if levels:
            wants[j] = want if native else ColumnSpec(plain, levels)
    for step, inputs in follow_all(model, names, len(names)).visits:
        categories = dict(categories_of(step))
        for position, source in enumerate(inputs):
            if source and may_be_raw(source):
                want = _met_by(step, wants[source.column])
                if position in categories:
                    want = _encoded_by(step, source, want, categories[position])
                if isinstance(step, ENCODERS) and not source.path:
                    # An encoder that met numbers or booleans as objects fails on a plain array.
                    boxed = step.categories_[position].dtype == object and want.cells != "string"
                    want = replace(want, storage="object") if boxed else want
                wants[source.column] = want
    return wants


def may_be_raw(source: FeatureOrigin) -> bool:
    """Whether nothing but imputers and steps that cannot be read stand before a feature."""
    return all(stage.step is None or type(stage.step) is SimpleImputer for stage in source.path)


def _met_by(step: Any, want: ColumnSpec) -> ColumnSpec:
    marker = getattr(step, "missing_values", np.nan)
    if marker is None:
        want = replace(want, gap=None)
    elif isinstance(marker, str):
        want = replace(want, gap=marker, likely=(*want.likely, marker))
    reads_any_text = (
        (library(step) != "sklearn" and not family_of(step))
        or (isinstance(step, FunctionTransformer) and step.func is not None)
        or type(step).__module__.startswith("sklearn.feature_extraction")
    )
    return replace(want, unsure=True) if reads_any_text and not want.levels else want


def _encoded_by(
    step: Any, source: FeatureOrigin, want: ColumnSpec, levels: Sequence[Any]
) -> ColumnSpec:
    if gaps := [level for level in levels if pd.isna(level)]:
        # A file has one kind of gap, so a model that learnt two gets NaN.
        want = replace(want, gap=None if all(gap is None for gap in gaps) else np.nan)
    if not source.is_raw:
        return replace(want, likely=(*want.likely, *(v for v in levels if not pd.isna(v))))
    if family_of(step) == "catboost":
        want = replace(want, complete=not source.path)
    if want.levels:
        return want
    if family_of(step) == "catboost":
        return replace(want, dtype="other" if want.complete else "string", unsure=True)
    return replace(want, dtype="category", unsure=True) if takes_category_dtype(step) else want


def takes_category_dtype(final: Any) -> bool:
    """Whether the final estimator tells its categorical columns by their pandas type."""
    if library(final) == "lightgbm":
        return bool(booster_of(final).pandas_categorical)
    if library(final) == "xgboost":
        return "c" in (booster_of(final).feature_types or ())
    by_dtype = isinstance(getattr(final, "categorical_features", None), str)
    return by_dtype and getattr(final, "is_categorical_", None) is not None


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
