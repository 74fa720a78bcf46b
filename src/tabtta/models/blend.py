"""A list of different fitted models, as one model that predicts their mean."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from tabtta._utils.typing import Array
from tabtta.libraries import library_of
from tabtta.models.outputs import Outputs, Response, class_positions, own_response
from tabtta.models.refit import fit_like
from tabtta.models.structure import finals


class Blend(BaseEstimator):
    """It is fitted from the start. Fitting a clone fits a copy of each model."""

    def __init__(self, models: list[Any], outputs: Outputs, random_state: Any = None) -> None:
        self.models, self.outputs, self.random_state = models, outputs, random_state
        self.estimators_ = models

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.models, self.outputs, self.random_state)

    def fit(self, X: Any, y: Array, sample_weight: Array | None = None) -> Self:
        classes = self.outputs.classes
        codes = y if classes is None else class_positions(y, classes)
        self.estimators_ = [
            fit_like(m, X, codes if library_of(m).is_bare else y, sample_weight, self.random_state)
            for m in self.models
        ]
        return self

    def _mean(self, X: Any, response: Response) -> Array:
        first, *rest = (own_response(m, self.outputs, response, X) for m in self.estimators_)
        return sum(rest, first) / len(self.estimators_)


class ClassifierBlend(ClassifierMixin, Blend):
    @property
    def classes_(self) -> Array:
        return np.array(self.outputs.classes)

    def predict_proba(self, X: Any) -> Array:
        return self._mean(X, "probability")

    def predict(self, X: Any) -> Array:
        return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])


class RegressorBlend(RegressorMixin, Blend):
    def predict(self, X: Any) -> Array:
        values = self._mean(X, "value")
        return values[:, 0] if self.outputs.flat else values


def blend_of(models: list[Any], outputs: Outputs) -> Blend:
    """Only the classes of `outputs` matter, and whether values are flat."""
    return (RegressorBlend if outputs.classes is None else ClassifierBlend)(models, outputs)


def require_blendable(outputs: list[Outputs]) -> None:
    """`outputs` holds each model's."""
    first = outputs[0]
    for place, each in enumerate(outputs):
        if each.classes is not None and each.main != "probability":
            raise ValueError(
                f"A list of classifiers is blended by their probabilities, and the one at position "
                f"{place} has none. Put it inside a CalibratedClassifierCV."
            )
        if each.classes != first.classes or (
            each.classes is None and each.parts[0][1] != first.parts[0][1]
        ):
            raise ValueError(
                f"The model at position {place} has other classes or targets than the first. "
                "The models of a list must all predict the same thing."
            )


def are_of_one_kind(models: list[Any]) -> bool:
    """Whether the models could be one recipe's fold models."""
    return len({frozenset(map(type, finals(model))) for model in models}) == 1
