"""What a fitted model says about the table that it takes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.preprocessing import Binarizer, KBinsDiscretizer
from sklearn.utils.validation import check_is_fitted

from tabtta.preprocessing.lineage import ENCODERS, FeatureOrigin, Features, Lineage, follow, is_code
from tabtta.preprocessing.pipelines import inner_models, split

Levels = tuple[Any, ...]


@dataclass(frozen=True)
class Hints:
    """How a model treats the raw columns, which are given by position."""

    categorical: dict[int, Levels] = field(default_factory=dict)  # () if the levels are not known
    missing_codes: dict[int, tuple[float, ...]] = field(default_factory=dict)
    unused: frozenset[int] = frozenset()
    absent_is_missing: bool = False  # of the entries that a sparse matrix does not store


def read_hints(model: Any, names: Sequence[str] | None, n_columns: int) -> Hints:
    """Read what can be read. A model of an unknown kind gives no hints."""
    steps, final = split(model)
    if not is_fitted(model):
        return Hints()
    lineage = follow_all(model, names, n_columns)
    categorical: dict[int, Levels] = {}
    codes: dict[int, tuple[float, ...]] = {}
    used = lineage.swallowed | {source.column for source in lineage.features or () if source}
    for step, inputs in lineage.visits:
        for position, levels in categories_of(step):
            source = inputs[position] if position < len(inputs) else None
            if source and not _is_binned(source):
                known = categorical.get(source.column, ()) + _raw_levels(source, levels)
                categorical[source.column] = tuple(dict.fromkeys(known))
        if is_code(code := _missing_marker(step)):
            for column in {source.column for source in inputs if source and source.is_raw}:
                codes[column] = tuple(sorted({*codes.get(column, ()), float(code)}))
    return Hints(
        categorical=categorical,
        missing_codes=codes,
        unused=frozenset(range(n_columns)) - used,
        absent_is_missing=not steps and family_of(final) == "xgboost",
    )


def follow_all(model: Any, names: Sequence[str] | None, n_columns: int) -> Lineage:
    """Follow the columns through a fitted model's steps, and into its final estimators."""
    steps, final = split(model)
    lineage = follow(steps, names, n_columns)
    _visit(lineage, final, lineage.features if steps else _by_name(final, names, n_columns))
    return lineage


def _visit(lineage: Lineage, final: Any, features: Features | None) -> None:
    """Follow the columns into the final estimator, and on into the models that it is made of."""
    inputs = lineage.inputs(final, features)
    lineage.visits.append((final, inputs or []))
    for model, subset in inner_models(final):
        taken = inputs if inputs is None or subset is None else [inputs[i] for i in subset]
        steps, last = split(model)
        _visit(lineage, last, lineage.run(steps, taken))


def input_names(model: Any) -> list[str] | None:
    """The column names that a model expects, in order, or None if it was fitted without names."""
    first = _first_step(model)
    family, default = family_of(first), None
    if family == "lightgbm":
        names, default = booster_of(first).feature_name(), "Column_{}"
    elif family == "xgboost":
        names = booster_of(first).feature_names
    elif family == "catboost":
        names, default = first.feature_names_, "{}"
    else:
        names = getattr(first, "feature_names_in_", None)
    if names is None or (default and all(n == default.format(i) for i, n in enumerate(names))):
        return None
    return [str(name) for name in names]


def match_names(model: Any, names: Sequence[str]) -> list[str] | None:
    """A table's own names in the model's order; one that it lacks is in the model's spelling."""
    expected = input_names(model)
    if expected is None or family_of(_first_step(model)) != "lightgbm":
        return expected
    spelling = {name.replace(" ", "_"): name for name in names} | {name: name for name in names}
    return [spelling.get(name, name) for name in expected]


def input_width(model: Any) -> int | None:
    """How many columns a model expects, if it says."""
    first = _first_step(model)
    family = family_of(first)
    if family == "lightgbm":
        return int(booster_of(first).num_feature())
    if family == "xgboost":
        return int(booster_of(first).num_features())
    if family == "catboost":
        # Its n_features_in_ is zero once it has been saved and loaded.
        return len(first.feature_names_)
    width = getattr(first, "n_features_in_", None)
    return None if width is None else int(width)


def is_fitted(model: Any) -> bool:
    """Whether a model is fitted. One that gives no way to tell is taken to be."""
    final = split(model)[1]
    if family_of(final) == "catboost":
        return bool(final.is_fitted())
    if hasattr(final, "__sklearn_is_fitted__"):
        return bool(final.__sklearn_is_fitted__())
    if family_of(final) == "xgboost":
        try:
            return bool(final.num_features())
        except ValueError:  # what an empty Booster raises
            return False
    if isinstance(final, BaseEstimator) and hasattr(final, "fit"):
        try:
            check_is_fitted(final)
        except NotFittedError:
            return False
    return True


def family_of(estimator: Any) -> str | None:
    """The boosting library that an estimator or its base class is from, without importing any."""
    for cls in type(estimator).__mro__:
        package = cls.__module__.partition(".")[0]
        if package in ("lightgbm", "xgboost", "catboost") and cls.__name__ in (
            *("Booster", "LGBMModel", "XGBModel", "CatBoost"),
        ):
            return package
        if package == "sklearn" and cls.__name__ == "BaseHistGradientBoosting":
            return "histogram"
    return None


def booster_of(estimator: Any) -> Any:
    if hasattr(estimator, "get_booster"):
        return estimator.get_booster()
    return estimator.booster_ if hasattr(estimator, "get_params") else estimator


def _first_step(model: Any) -> Any:
    """The part of a model that meets the raw table, or None while it is not fitted."""
    steps, final = split(model)
    if not is_fitted(model):
        return None
    return steps[0] if steps else final


def _by_name(final: Any, names: Sequence[str] | None, n_columns: int) -> Features:
    """A bare estimator's features, for a table whose columns may be in another order."""
    expected = None if names is None else match_names(final, names)
    if names is None or expected is None:
        return [FeatureOrigin(column, True) for column in range(n_columns)]
    sources = {name: FeatureOrigin(column, True) for column, name in enumerate(names)}
    return [sources.get(name) for name in expected]


def _missing_marker(step: Any) -> Any:
    family = family_of(step)
    if family == "xgboost":
        return getattr(step, "missing", None)
    if family == "lightgbm":
        params = {key: str(value).lower() for key, value in booster_of(step).params.items()}
        yes = ("true", "+")
        on = params.get("zero_as_missing") in yes and params.get("use_missing", "true") in yes
        return 0.0 if on else None
    return getattr(step, "missing_values", None)


def categories_of(step: Any) -> Iterator[tuple[int, Sequence[Any]]]:
    """The position and the levels of each input that a step treats as categorical."""
    family = family_of(step)
    if isinstance(step, ENCODERS):
        yield from enumerate(map(_listed, step.categories_))
    elif family == "lightgbm":
        yield from _lightgbm_categories(booster_of(step))
    elif family == "xgboost":
        booster = booster_of(step)
        positions = [i for i, kind in enumerate(booster.feature_types or ()) if kind == "c"]
        stored = booster.get_categories(export_to_arrow=True).to_arrow() if positions else []
        for i in positions:
            yield i, _xgboost_levels(stored[i][1]) if stored else ()
    elif family == "catboost":
        yield from ((i, ()) for i in step.get_cat_feature_indices())
    elif family == "histogram" and step.is_categorical_ is not None:
        encoder = step._preprocessor.named_transformers_["encoder"]
        for i, levels in zip(step.is_categorical_.nonzero()[0], encoder.categories_, strict=True):
            yield int(i), _listed(levels)


def _listed(levels: Any) -> list[Any]:
    """NumPy would list times in nanoseconds as integers."""
    return list((pd.Index(levels) if levels.dtype.kind in "mM" else levels).tolist())


def _xgboost_levels(stored: Any) -> Sequence[Any]:
    """Nothing if any label is not ASCII: XGBoost then cuts the labels at the wrong places."""
    if stored is None:
        return ()
    if "string" in str(stored.type) and not b"".join(stored.cast("binary").to_pylist()).isascii():
        return ()
    return list(stored.to_pylist())


def _lightgbm_categories(booster: Any) -> Iterator[tuple[int, Sequence[Any]]]:
    """Ordered categories are not among these: LightGBM takes their codes as numbers."""
    dump = booster.dump_model(num_iteration=1)
    infos = dump["feature_infos"]
    codes = {
        i: sorted(code for code in infos[name]["values"] if code >= 0)
        for i, name in enumerate(dump["feature_names"])
        if infos.get(name, {}).get("values")
    }
    # A column that was of no use in training has no entry in the dump.
    declared = booster.params.get("categorical_column") or booster.params.get("categorical_feature")
    if isinstance(declared, list):
        codes = {i: [] for i in declared if isinstance(i, int)} | codes
    if not booster.pandas_categorical:
        yield from codes.items()
        return
    # The labels are stored without their columns, so they are used only if they pair off.
    pairs = list(zip(sorted(codes), booster.pandas_categorical, strict=False))
    paired = len(codes) == len(booster.pandas_categorical) and all(
        max(codes[i], default=-1) < len(labels) for i, labels in pairs
    )
    yield from pairs if paired else ((i, ()) for i in codes)


def _is_binned(source: FeatureOrigin) -> bool:
    """Whether the categories are of the pipeline's own making, and the raw column is a number."""
    makers = (KBinsDiscretizer, Binarizer, MissingIndicator)
    return any(isinstance(stage.step, makers) for stage in source.path)


def _raw_levels(source: FeatureOrigin, levels: Sequence[Any]) -> Levels:
    if not source.is_raw:
        return ()
    known = [level for level in levels if not pd.isna(level)]
    for stage in source.path:
        imputer: SimpleImputer = stage.step
        fill = imputer.statistics_[stage.position]
        others = [level for level in known if level != fill]
        # The most frequent value is a real level, and so is an average that lands on a code.
        between = imputer.strategy in ("mean", "median") and fill % 1 != 0
        if imputer.strategy == "constant" or (between and all(v % 1 == 0 for v in others)):
            known = others
    return tuple(known)


def has_monotone_constraints(final: Any) -> bool:
    """Whether a tree model was fitted to be monotone in some feature."""
    family = family_of(final)
    if family == "lightgbm":
        params = booster_of(final).params
    elif family == "xgboost":
        booster = json.loads(booster_of(final).save_config())["learner"]["gradient_booster"]
        params = booster.get("gbtree", booster).get("tree_train_param", {})
    elif family == "catboost":
        params = final.get_all_params()
    else:
        params = getattr(final, "__dict__", {})
    names = ("monotonic_cst", "monotone_constraints", "monotone_constraint", "mc")
    for name in names:
        found = params.get(name)
        signs = list(found.values()) if isinstance(found, dict) else found
        if "1" in signs if isinstance(signs, str) else np.any(signs):
            return True
    return False
