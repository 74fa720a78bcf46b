"""Take a fitted model apart into its preprocessing and its final estimator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

from tabtta._utils.compat import FrozenEstimator
from tabtta._utils.typing import Array
from tabtta.preprocessing.steps import kind_of, library

_RUNS_THE_STEPS = ("predict", "predict_proba", "decision_function", "transform")


class Subset:
    """The columns that a bagging estimator hands to one member, as an array."""

    def __init__(self, columns: Sequence[int]) -> None:
        self.columns = columns

    def transform(self, X: Any) -> Any:
        return (X.tocsr() if sparse.issparse(X) else np.asarray(X))[:, self.columns]


def joined(steps: Sequence[Any], final: Any) -> Any:
    """The model that `split` takes apart into these."""
    return Pipeline([(str(i), part) for i, part in enumerate([*steps, final])]) if steps else final


def split(model: Any) -> tuple[list[Any], Any]:
    """The fitted transformers that run at predict time, in order, and the final estimator."""
    model = unwrap(model)
    if not is_pipeline(model):
        return [], model
    *before, last = (step for _, step in model.steps)
    inner, final = split(last)
    return [part for step in before for part in flatten(step)] + inner, final


def flatten(step: Any) -> list[Any]:
    """A transformer as the list of steps that it runs one after another."""
    step = unwrap(step)
    if step is None or isinstance(step, str) or is_sampler(step):
        return []
    if is_pipeline(step):
        return [part for _, inner in step.steps for part in flatten(inner)]
    return [step]


def transform(steps: Sequence[Any], X: Any) -> Any:
    """Run the steps, as their pipeline does before it predicts. `X` stays as it is."""
    X = private_copy(X) if steps else X
    for step in steps:
        X = step.transform(X)
    return X


def dense(features: Any) -> Array:
    """A transformer's output as a float64 array."""
    return np.asarray(features.toarray() if sparse.issparse(features) else features, np.float64)


def private_copy(X: Any) -> Any:
    """A table for a model to write to, as a scaler with ``copy=False`` or a function may."""
    if isinstance(X, np.ndarray):
        return X.copy(order="K")
    if library(X) == "polars":
        return X.clone()
    return X.copy() if hasattr(X, "copy") else X


def uses_labels(steps: Sequence[Any]) -> bool:
    """Whether any step may have seen the labels. A step that is not known counts as one."""
    return not all(kind_of(step).label_free for step in single_steps(steps))


def single_steps(steps: Sequence[Any]) -> list[Any]:
    """The steps, with those that run others side by side replaced by the others."""
    found = []
    for step in steps:
        inner = [part for branch in branches(step) for part in flatten(branch)]
        found += single_steps(inner) if branches(step) else [step]
    return found


def unwrap(model: Any) -> Any:
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator)
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    return model


def is_pipeline(model: Any) -> bool:
    # A subclass with its own predict may do more than run its steps.
    return isinstance(model, Pipeline) and (
        library(model) == "imblearn"
        or not any(
            method in vars(cls)
            for cls in type(model).__mro__
            if cls is not Pipeline and issubclass(cls, Pipeline)
            for method in _RUNS_THE_STEPS
        )
    )


def is_sampler(step: Any) -> bool:
    return hasattr(step, "fit_resample")


def branches(step: Any) -> list[Any]:
    """The transformers that a step runs side by side, if it is one that does."""
    if type(step) is FeatureUnion:
        return [branch for _, branch in step.transformer_list]
    if type(step) is ColumnTransformer:
        return [branch for _, branch, _ in getattr(step, "transformers_", step.transformers)]
    return []
