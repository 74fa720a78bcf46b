"""The fitted models behind a wrapper's `estimator`: one, or a list of fold models."""

from typing import Any

from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

from tabtta.models.hints import is_fitted


def frozen(model: Any) -> Any:
    return model if isinstance(model, FrozenEstimator) else FrozenEstimator(model)


def thawed(model: Any) -> Any:
    return model.estimator if isinstance(model, FrozenEstimator) else model


def members(model: Any) -> list[Any]:
    model = thawed(model)
    return [thawed(each) for each in model] if isinstance(model, list | tuple) else [model]


def require_fitted(model: Any) -> list[Any]:
    models = members(model)
    if not models:
        raise ValueError("The list of models is empty.")
    for each in models:
        if not is_fitted(each):
            raise NotFittedError(
                f"The {type(each).__name__} is not fitted. Fit it first, or pass it to "
                "TTAClassifier or TTARegressor, which fit it."
            )
    return models
