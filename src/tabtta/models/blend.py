"""A list of different fitted models, as one model that predicts their mean."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from tabtta._utils.typing import Array
from tabtta.libraries import library_of
from tabtta.models.outputs import Outputs, Response, declared_kind, own_response, read_outputs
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
        codes = y if classes is None else pd.Index(classes).get_indexer(y)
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


def is_blend(models: list[Any], cv: Any, rows: str) -> bool:
    """Whether a list's models are to be tuned as one, and are not the models of `cv`'s folds."""
    if len(models) == 1 or not isinstance(cv, int):
        return False
    one_recipe = len({frozenset(map(type, finals(model))) for model in models}) == 1
    return not one_recipe or rows == "train"


def checked_blend(models: list[Any], X: Any, y: Array | None, classify: bool) -> Blend:
    """The blend, if on these few rows the models all predict the same thing."""
    found = []
    for place, model in enumerate(models):
        kind = declared_kind(model)
        is_same_task = kind is None or (kind == "classifier") == classify
        found.append(own := read_outputs(model, X, y, classify == is_same_task))
        if own.classes != found[0].classes or (
            not classify and own.parts[0][1] != found[0].parts[0][1]
        ):
            raise ValueError(
                f"The model at position {place} has other classes or targets than the first. "
                "The models of a list must all predict the same thing."
            )
        if classify and own.main != "probability":
            raise ValueError(
                f"A list of classifiers is blended by their probabilities, and the one at position "
                f"{place} has none. Put it inside a CalibratedClassifierCV."
            )
    return blend_of(models, found[0])
