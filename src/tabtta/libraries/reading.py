"""Choosing the reader for an estimator."""

from typing import Any

from tabtta.libraries import catboost as from_catboost
from tabtta.libraries import lightgbm as from_lightgbm
from tabtta.libraries import sklearn as from_sklearn
from tabtta.libraries import xgboost as from_xgboost
from tabtta.libraries.base import family, is_bare_booster, library_class, overridden_method
from tabtta.trees.flat import TreeModel, UnsupportedModel

_READERS = {
    "forest": from_sklearn.read_forest,
    "gradient": from_sklearn.read_gradient_boosting,
    "histogram": from_sklearn.read_histogram_boosting,
    "lightgbm": from_lightgbm.read,
    "xgboost": from_xgboost.read,
    "catboost": from_catboost.read,
}


def read_trees(estimator: Any) -> TreeModel:
    """Restate a fitted tree model in the flat form, or raise `UnsupportedModel`."""
    name = type(estimator).__name__
    found = library_class(estimator)
    if found is None:
        raise UnsupportedModel(f"{name} is not one of the tree models that can be read")
    reader = family(estimator)
    if reader is None:
        raise UnsupportedModel(
            f"{name} has its own {overridden_method(estimator, found[1])} method"
        )
    if not _is_fitted(estimator, reader):
        raise UnsupportedModel(f"{name} is not fitted")
    return _READERS[reader](estimator)


def _is_fitted(estimator: Any, reader: str) -> bool:
    if reader == "catboost":
        return bool(estimator.is_fitted())
    if reader in ("lightgbm", "xgboost"):
        return is_bare_booster(estimator) or bool(estimator.__sklearn_is_fitted__())
    return hasattr(estimator, "n_features_in_")
