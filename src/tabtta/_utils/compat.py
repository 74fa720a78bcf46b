"""What differs between the supported releases of other libraries."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tabtta._utils.typing import Array

__all__ = ["FrozenEstimator"]


def release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])


HAS_TAG_OBJECTS = release(sklearn.__version__) >= (1, 6)

if HAS_TAG_OBJECTS:
    from sklearn.frozen import FrozenEstimator
else:

    class FrozenEstimator(BaseEstimator):  # type: ignore[no-redef]
        """A fitted model that cloning and fitting leave as it is."""

        def __init__(self, estimator: Any) -> None:
            self.estimator = estimator

        def __getattr__(self, name: str) -> Any:
            if name == "estimator" or name.startswith(("__", "fit_")):
                raise AttributeError(name)
            return getattr(self.estimator, name)

        def __sklearn_clone__(self) -> Any:
            return self

        def __sklearn_is_fitted__(self) -> bool:
            check_is_fitted(self.estimator)
            return True

        def fit(self, *_: Any, **__: Any) -> Any:
            return self

        def get_params(self, deep: bool = True) -> dict[str, Any]:
            return {"estimator": self.estimator}

        def _more_tags(self) -> Any:
            return _tag_dict(self.estimator)


def _tags(estimator: Any) -> Any:
    try:
        return estimator.__sklearn_tags__() if HAS_TAG_OBJECTS else None
    except AttributeError:  # it has none, or its mixins are in an order that older releases allow
        return None


def _tag_dict(estimator: Any) -> dict[str, Any]:
    return dict(getattr(estimator, "_get_tags", dict)())


def estimator_type(estimator: Any) -> str | None:
    """Such as "classifier" or "regressor", if the estimator says."""
    tags = _tags(estimator)
    return (tags and tags.estimator_type) or getattr(estimator, "_estimator_type", None)


def with_tags_of(tags: Any, model: Any, classifies: bool) -> Any:
    """A wrapper's tags, saying that it takes what its model takes."""
    if inner := _tags(model):
        tags.input_tags = replace(inner.input_tags, pairwise=False)
        tags.target_tags.multi_output = inner.target_tags.multi_output and not classifies
    return tags


def legacy_tags(model: Any, classifies: bool) -> dict[str, Any]:
    """The same for `_more_tags`, which scikit-learn 1.5 asks for."""
    names = ["allow_nan", "X_types", "requires_positive_X"] + ["multioutput"] * (not classifies)
    return {name: value for name, value in _tag_dict(model).items() if name in names}


def allows_nan(estimator: Any) -> bool:
    """Whether one of scikit-learn's estimators takes missing values."""
    tags = _tags(estimator)
    return bool(tags.input_tags.allow_nan if tags else _tag_dict(estimator).get("allow_nan"))


def forest_bag(forest: Any, tree: int) -> Array:
    """Which training rows one tree of a bootstrap forest drew; empty if that cannot be told."""
    if hasattr(forest, "estimators_features_"):  # bagging, whose trees may see resampled rows
        return np.zeros(0, bool)
    part = copy(forest)  # asked of the whole forest, all draws would be held at once
    part.estimators_ = [forest.estimators_[tree]]
    vars(part).setdefault("_sample_weight", None)  # older releases drew uniformly, and pickled none
    try:
        return np.bincount(part.estimators_samples_[0], minlength=part._n_samples) > 0
    except (AttributeError, TypeError, ValueError):
        return np.zeros(0, bool)


def forest_was_weighted(forest: Any) -> bool:
    """Newer releases draw a bag by the rows' weights. Older ones put the weights in the nodes."""
    counts = forest.estimators_[0].tree_.weighted_n_node_samples
    in_nodes = counts[0] != forest._n_samples_bootstrap or (counts % 1).any()
    return bool(in_nodes or getattr(forest, "_sample_weight", None) is not None)


def empty_tree(like: Any, n_features: int, n_classes: Array) -> Any:
    """A new `tree_` of numeric features, with this many classes (or 1) for each output."""
    kind, arguments, _ = like.__reduce__()
    # From scikit-learn 1.10 on there is also each feature's number of categories, or -1.
    counts = [np.full(n_features, -1, np.intp)] * (len(arguments) > 3)
    return kind(n_features, np.asarray(n_classes, np.intp), len(n_classes), *counts)


def forest_miscount(features: Array) -> float:
    """How far a forest's counts may be from its rows: summed over leaves, by the root of each.

    Older releases put a few rows with missing values on the wrong side as they grew a tree, and a
    pickle does not say which release grew it. Such trees are off by 0.04, other rows by over 0.3.
    """
    return 0.12 if np.isnan(features).any() else 0.0


def with_signed_indices(table: Any) -> Any:
    """An Arrow table for pandas. Polars' dictionaries have indices that older PyArrows refuse."""
    import pyarrow as pa

    for j, column in enumerate(table.schema):
        kind = column.type
        if pa.types.is_dictionary(kind) and pa.types.is_unsigned_integer(kind.index_type):
            signed = pa.dictionary(pa.int64(), kind.value_type, kind.ordered)
            table = table.set_column(j, column.name, table.column(j).cast(signed))
    return table


def lightgbm_params(booster: Any) -> dict[str, Any]:
    """LightGBM 4.3 fills in a Booster's parameters from a file, but not from a string."""
    return dict(booster.params or booster._get_loaded_param())


def xgboost_level_columns(model: Any) -> list[Any]:
    """The training levels in XGBoost's JSON model, which holds them from release 3.1 on."""
    return list(model["cats"]["enc"]) if "cats" in model else []


def xgboost_level_arrays(booster: Any) -> list[Any]:
    """The same as a name and an Arrow array for each column."""
    if not hasattr(booster, "get_categories"):
        return []
    return list(booster.get_categories(export_to_arrow=True).to_arrow() or ())


def xgboost_refuses_unseen(version: str) -> bool:
    """In 3.1 and 3.2, the binary search for a label does not confirm a hit."""
    return release(version) not in ((3, 1), (3, 2))


def xgboost_starts_at_mean(version: list[int], objective: str) -> bool:
    """Whether an estimated base score is the labels' mean. Before 3.1 it is one Newton step."""
    by_mean = ("count:poisson", "reg:gamma", "reg:tweedie") if version >= [3, 1] else ()
    return objective in ("reg:squarederror", *by_mean)
