"""All that is known of each library's models, behind one adapter. No library is imported."""

from typing import Any

from tabtta.columns.table import is_a
from tabtta.libraries.base import Adapter
from tabtta.libraries.catboost.adapter import CatBoost
from tabtta.libraries.lightgbm.adapter import LightGBM
from tabtta.libraries.sklearn.adapter import Estimator, Forest, GradientBoosting, HistogramBoosting
from tabtta.libraries.sklearn.ensembles import AdaBoostedTrees, BaggedTrees
from tabtta.libraries.xgboost.adapter import XGBoost

ADAPTERS = (
    *(Forest, GradientBoosting, HistogramBoosting, BaggedTrees, AdaBoostedTrees),
    *(LightGBM, XGBoost, CatBoost),
)
# The adapter that loads each kind of model file.
FILE_FORMATS = {suffix: adapter for adapter in ADAPTERS for suffix in adapter.suffixes}
_BY_CLASS = {(each.package, name): each for each in ADAPTERS for name in each.classes.split()}


def library_of(estimator: Any) -> Adapter:
    """The adapter for an estimator's class or its nearest known base, bound to the estimator."""
    for cls in type(estimator).__mro__:
        adapter = _BY_CLASS.get((cls.__module__.partition(".")[0], cls.__name__))
        if adapter and adapter.applies_to(estimator):
            return adapter(estimator, cls)
    return Estimator(estimator, None)


def fold_models(model: Any) -> Any:
    """The list of Boosters that `lightgbm.cv` keeps in a CVBooster; any other model as it is."""
    if not is_a(model, "lightgbm", "CVBooster"):
        return model
    # Early stopping marks each Booster with the round that was best on average.
    return list(model.boosters)
