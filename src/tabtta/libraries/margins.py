"""The libraries' own raw outputs, whether or not their trees can be read."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.libraries import catboost as from_catboost
from tabtta.libraries import lightgbm as from_lightgbm
from tabtta.libraries import sklearn as from_sklearn
from tabtta.libraries import xgboost as from_xgboost
from tabtta.libraries.base import family, is_bare_booster, library_class

_MARGINS: dict[str | None, Callable[[Any, Any], Array]] = {
    "gradient": from_sklearn.gradient_margin,
    "histogram": from_sklearn.histogram_margin,
    "xgboost": from_xgboost.margin,
    "catboost": from_catboost.margin,
}


def margin_function(estimator: Any) -> Callable[[Any], Array] | None:
    """From a table to a fitted booster's output before its link; None for any other model.

    The margin has shape (rows,) for one output and (rows, n_outputs) for more.
    """
    name = family(estimator)
    if name == "lightgbm":
        return partial(from_lightgbm.margin, estimator, from_lightgbm.margin_divisor(estimator))
    return partial(_MARGINS[name], estimator) if name in _MARGINS else None


def booster_predict(booster: Any, X: Any) -> Array:
    """The ordinary prediction of a bare LightGBM or XGBoost Booster, on a table."""
    if _library(booster) == "xgboost":
        return from_xgboost.predict(booster, X)
    return np.asarray(booster.predict(X))


def booster_task(booster: Any) -> int:
    """The number of classes of a bare LightGBM or XGBoost Booster; 0 for regression."""
    if _library(booster) == "xgboost":
        return from_xgboost.n_classes(booster)
    return from_lightgbm.n_classes(booster)


def _library(booster: Any) -> str:
    found = library_class(booster)
    if found is None or not is_bare_booster(booster):
        raise TypeError(
            f"booster is a {type(booster).__name__}; pass a lightgbm.Booster or xgboost.Booster."
        )
    return found[0]
