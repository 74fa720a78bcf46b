"""Take a fitted model apart into its preprocessing and its final estimator."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler
from sklearn.utils import get_tags

from tabtta._utils.typing import Array
from tabtta.preprocessing.steps import kind_of
from tabtta.preprocessing.steps import library as library

_ENSEMBLES = {
    *("VotingClassifier", "VotingRegressor", "StackingClassifier", "StackingRegressor"),
    *("OneVsRestClassifier", "OneVsOneClassifier", "MultiOutputRegressor"),
    *("AdaBoostClassifier", "AdaBoostRegressor"),
}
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


def inner_models(final: Any) -> list[tuple[Any, Sequence[int] | None]]:
    """The models to which a scikit-learn meta-estimator hands its input, and any column subset."""
    names = {cls.__name__ for cls in type(final).__mro__ if cls.__module__.startswith("sklearn.")}
    if "CalibratedClassifierCV" in names:
        return [(each.estimator, None) for each in final.calibrated_classifiers_]
    if "TransformedTargetRegressor" in names:
        return [(final.regressor_, None)]
    if names & {"FixedThresholdClassifier", "TunedThresholdClassifierCV"}:
        return [(getattr(final, "estimator_", final.estimator), None)]
    if names & {"BaggingClassifier", "BaggingRegressor"}:
        return list(zip(final.estimators_, final.estimators_features_, strict=True))
    return [(each, None) for each in final.estimators_] if names & _ENSEMBLES else []


def finals(model: Any) -> list[Any]:
    """The estimators at the end of every route through Pipelines and meta-estimators."""
    final = split(model)[1]
    return [end for inner, _ in inner_models(final) for end in finals(inner)] or [final]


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
    inner = [part for step in steps for branch in branches(step) for part in flatten(branch)]
    own = all(kind_of(step).label_free for step in steps if not branches(step))
    return not own or (bool(inner) and uses_labels(inner))


def training_row_count(model: Any) -> int | None:
    """How many rows the model was fitted on, if it keeps a record and all its records agree."""
    counts = set(_row_counts([unwrap(model)], refuses_nan=False))
    return counts.pop() if len(counts) == 1 else None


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


def _as_fitted(steps: Sequence[Any]) -> Iterator[Any]:
    """Steps in the order of fitting, with the samplers and frozen steps that `flatten` hides."""
    for step in steps:
        if isinstance(step, FrozenEstimator):
            yield step
        elif is_pipeline(inner := unwrap(step)):
            yield from _as_fitted([part for _, part in inner.steps])
        elif inner is not None and not isinstance(inner, str):
            yield inner


def _row_counts(steps: Sequence[Any], refuses_nan: bool) -> Iterator[int]:
    """Every record of the row count. `refuses_nan` describes whatever follows the steps."""
    chain = list(_as_fitted(steps))
    for before, step, after in zip([None, *chain], chain, [*chain[1:], None], strict=False):
        if is_sampler(step):
            return
        complete = refuses_nan if after is None else _refuses_nan(after)
        if type(step) in (ColumnTransformer, FeatureUnion):
            for branch in branches(step):
                yield from _row_counts([branch], complete)
        elif not isinstance(step, FrozenEstimator) and library(step) == "sklearn":
            count = _recorded_rows(step, complete or type(before) is SimpleImputer)
            if count is not None:
                yield int(count)


def _refuses_nan(step: Any) -> bool:
    # A transformer's tags do not tell: a FunctionTransformer may be there to fill the gaps.
    return (
        isinstance(step, BaseEstimator)
        and library(step) == "sklearn"
        and not hasattr(step, "transform")
        and not hasattr(step, "estimator")
        and not hasattr(step, "estimators")
        and not get_tags(step).input_tags.allow_nan
    )


def _recorded_rows(step: Any, complete: bool) -> float | None:
    if isinstance(step, StandardScaler):
        # It counts the cells that are present, and sums the weights if it is given any.
        seen: Any = getattr(step, "n_samples_seen_", None)
        return seen if complete and np.ndim(seen) == 0 and seen and seen % 1 == 0 else None
    if isinstance(step, MinMaxScaler | MaxAbsScaler):
        return getattr(step, "n_samples_seen_", None)
    if hasattr(step, "shape_fit_"):
        return int(step.shape_fit_[0])
    # Nearest neighbours; PCA; forests and bagging.
    counts = (vars(step).get(name) for name in ("n_samples_fit_", "n_samples_", "_n_samples"))
    return next((count for count in counts if count is not None), None)
