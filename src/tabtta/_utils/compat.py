"""What differs between the supported releases of other libraries."""

from copy import copy, deepcopy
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
            return deepcopy(getattr(self.estimator, "_get_tags", dict)())


def estimator_type(estimator: Any) -> str | None:
    """Such as "classifier" or "regressor", if the estimator says."""
    kind = None
    if HAS_TAG_OBJECTS and hasattr(estimator, "__sklearn_tags__"):
        try:
            kind = estimator.__sklearn_tags__().estimator_type
        except AttributeError:  # its mixins are in an order that only older releases allow
            kind = None
    return kind or getattr(estimator, "_estimator_type", None)


def allows_nan(estimator: Any) -> bool:
    """Whether one of scikit-learn's estimators takes missing values."""
    if HAS_TAG_OBJECTS:
        return bool(estimator.__sklearn_tags__().input_tags.allow_nan)
    return bool(estimator._get_tags()["allow_nan"])


def forest_bag(forest: Any, tree: int) -> Array:
    """Which training rows one tree of a bootstrap forest drew; empty if that cannot be told."""
    part = copy(forest)  # asked of the whole forest, all draws would be held at once
    part.estimators_ = [forest.estimators_[tree]]
    vars(part).setdefault("_sample_weight", None)  # older releases drew uniformly, and pickled none
    try:
        return np.bincount(part.estimators_samples_[0], minlength=part._n_samples) > 0
    except (AttributeError, TypeError, ValueError):
        return np.zeros(0, bool)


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
