"""The models inside a model: a list's members, and those of meta-estimators."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

from tabtta._utils.compat import FrozenEstimator, allows_nan
from tabtta.libraries import fold_models
from tabtta.preprocessing.pipelines import branches, is_pipeline, is_sampler, split, unwrap
from tabtta.preprocessing.steps import kind_of, library

_ENSEMBLES = (
    *("VotingClassifier", "VotingRegressor", "StackingClassifier", "StackingRegressor"),
    *("BaggingClassifier", "BaggingRegressor", "AdaBoostClassifier", "AdaBoostRegressor"),
    *("OneVsRestClassifier", "OneVsOneClassifier", "OutputCodeClassifier"),
    *("MultiOutputRegressor", "Blend"),
)
# The attribute in which each meta-estimator keeps the models that take its input.
_HOLDERS = {
    **dict.fromkeys(_ENSEMBLES, "estimators_"),
    "CalibratedClassifierCV": "calibrated_classifiers_",
    "TransformedTargetRegressor": "regressor_",
    "FixedThresholdClassifier": "estimator_",
    "TunedThresholdClassifierCV": "estimator_",
}
_PACKAGES = ("sklearn", "imblearn", "tabtta")
_RULES = ("predict", "predict_proba", "decision_function", "transform")


def frozen(model: Any) -> Any:
    return model if isinstance(model, FrozenEstimator) else FrozenEstimator(model)


def thawed(model: Any) -> Any:
    return fold_models(model.estimator if isinstance(model, FrozenEstimator) else model)


def members(model: Any) -> list[Any]:
    model = thawed(model)
    return [thawed(each) for each in model] if isinstance(model, list | tuple) else [model]


def meta_name(final: Any) -> str | None:
    """The known meta-estimator that this is, or inherits from."""
    names = (cls.__name__ for cls in type(final).__mro__ if _is_stock(cls))
    return next((name for name in names if name in _HOLDERS), None)


def has_stock_rule(final: Any) -> bool:
    """Whether a meta-estimator combines its members as its library does."""
    own = [vars(final), *(vars(cls) for cls in type(final).__mro__ if not _is_stock(cls))]
    return not any(method in each for each in own for method in _RULES)


def inner_models(final: Any) -> list[tuple[Any, Sequence[int] | None]]:
    """The models to which a meta-estimator hands its input, and any column subset."""
    if (name := meta_name(final)) is None:
        return []
    holder = _HOLDERS[name]
    if holder == "calibrated_classifiers_":
        return [(each.estimator, None) for each in final.calibrated_classifiers_]
    if holder != "estimators_":
        # A threshold around a fitted model predicts without being fitted itself.
        return [(getattr(final, holder if hasattr(final, holder) else "estimator"), None)]
    subsets = getattr(final, "estimators_features_", [None] * len(final.estimators_))
    return list(zip(final.estimators_, subsets, strict=True))


def with_inner_models(final: Any, models: Sequence[Any]) -> Any:
    """A shallow copy of a meta-estimator around models that ignore their input.

    It takes any table with the right number of rows, unless it `reads_its_input`.
    """
    twin, holder = copy.copy(final), _HOLDERS[meta_name(final) or ""]
    state = vars(twin)
    if holder == "calibrated_classifiers_":
        state[holder] = [copy.copy(each) for each in state[holder]]
        for each, model in zip(state[holder], models, strict=True):
            each.estimator = model
    else:
        state[holder] = list(models) if holder == "estimators_" else models[0]
    if "estimators_features_" in state:
        state["estimators_features_"] = [[0]] * len(models)
    state.update(n_jobs=None, verbose=0)
    for name in ("n_features_in_", "feature_names_in_"):
        state.pop(name, None)
    return twin


def reads_its_input(final: Any) -> bool:
    """Whether a meta-estimator's rule takes the row itself, beside its members' predictions."""
    return bool(getattr(final, "passthrough", False))


def split_through(model: Any) -> tuple[list[Any], Any]:
    """As `split`, and on past threshold classifiers, whose scores are their inner model's."""
    steps, final = split(model)
    if "Threshold" not in (meta_name(final) or "") or not has_stock_rule(final):
        return steps, final
    inner, last = split_through(inner_models(final)[0][0])
    return steps + inner, last


def _is_stock(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _PACKAGES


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
        and not allows_nan(step)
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
