"""The models inside a model: a list's members, and those of meta-estimators."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler
from sklearn.utils import get_tags

from tabtta.preprocessing.pipelines import branches, is_pipeline, is_sampler, split, unwrap
from tabtta.preprocessing.steps import kind_of, library

_ENSEMBLES = {
    *("VotingClassifier", "VotingRegressor", "StackingClassifier", "StackingRegressor"),
    *("OneVsRestClassifier", "OneVsOneClassifier", "MultiOutputRegressor"),
    *("AdaBoostClassifier", "AdaBoostRegressor"),
}


def frozen(model: Any) -> Any:
    return model if isinstance(model, FrozenEstimator) else FrozenEstimator(model)


def thawed(model: Any) -> Any:
    return model.estimator if isinstance(model, FrozenEstimator) else model


def members(model: Any) -> list[Any]:
    model = thawed(model)
    return [thawed(each) for each in model] if isinstance(model, list | tuple) else [model]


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


def training_row_count(model: Any) -> int | None:
    """How many rows the model was fitted on, if it keeps a record and all its records agree."""
    counts = set(_row_counts([unwrap(model)], refuses_nan=False))
    return counts.pop() if len(counts) == 1 else None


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
        if parts := branches(step):
            for branch in parts:
                yield from _row_counts([branch], complete)
        elif not isinstance(step, FrozenEstimator) and library(step) == "sklearn":
            count = _recorded_rows(step, complete or kind_of(before).role == "fills")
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
