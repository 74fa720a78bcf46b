"""Which library's model an estimator is, found without importing any library."""

from inspect import getattr_static
from typing import Any, Literal

Library = Literal["sklearn", "lightgbm", "xgboost", "catboost"]

_CLASSES: dict[Library, str] = {
    "sklearn": """
        DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor
        RandomForestClassifier RandomForestRegressor ExtraTreesClassifier ExtraTreesRegressor
        GradientBoostingClassifier GradientBoostingRegressor
        HistGradientBoostingClassifier HistGradientBoostingRegressor
    """,
    "lightgbm": "Booster LGBMModel LGBMClassifier LGBMRegressor LGBMRanker",
    "xgboost": """
        Booster XGBModel XGBClassifier XGBRegressor XGBRanker XGBRFClassifier XGBRFRegressor
    """,
    "catboost": "CatBoost CatBoostClassifier CatBoostRegressor CatBoostRanker",
}
_KNOWN = {(library, name): library for library in _CLASSES for name in _CLASSES[library].split()}
_PREDICTION_METHODS = (
    "predict",
    "predict_proba",
    "decision_function",
    "inplace_predict",
    "_predict",
    "_raw_predict",
    "_preprocess_X",
    "_validate_X_predict",
)


def library_class(estimator: Any) -> tuple[Library, type] | None:
    """The tree model that the estimator is, or inherits from."""
    for cls in type(estimator).__mro__:
        key: Any = (cls.__module__.partition(".")[0], cls.__name__)
        if key in _KNOWN:
            return _KNOWN[key], cls
    return None


def overridden_method(estimator: Any, cls: type) -> str | None:
    """A step of prediction in which the estimator departs from the library's class."""
    for name in _PREDICTION_METHODS:
        if getattr_static(estimator, name, None) is not getattr_static(cls, name, None):
            return name
    return None


def family(estimator: Any) -> str | None:
    """The reader's name for a tree model that predicts as its library does, or None."""
    found = library_class(estimator)
    if found is None or overridden_method(estimator, found[1]):
        return None
    library, cls = found
    if library != "sklearn":
        return library
    if cls.__name__.startswith("Hist"):
        return "histogram"
    return "gradient" if cls.__name__.startswith("Gradient") else "forest"


def is_bare_booster(estimator: Any) -> bool:
    found = library_class(estimator)
    return found is not None and found[1].__name__ == "Booster"
