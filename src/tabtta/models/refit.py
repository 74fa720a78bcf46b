"""Fitting fresh copies of a model."""

import contextlib
import copy
import io
import warnings
from typing import Any

from sklearn import config_context, get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from tabtta._utils.compat import FrozenEstimator
from tabtta._utils.typing import Array
from tabtta.libraries import library_of
from tabtta.models.structure import inner_models
from tabtta.preprocessing.pipelines import split, unwrap


def last_step(model: Any) -> tuple[str, Any]:
    """The final estimator of nested Pipelines, and the prefix of its parameters."""
    prefix = ""
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    return prefix, model


def unfitted_copy(model: Any) -> Any:
    """scikit-learn's clone, but each step of a Pipeline is copied as its own library needs."""
    if not isinstance(model, Pipeline):
        return library_of(model).unfitted_copy()
    twin = copy.copy(model)
    twin.steps = _unfitted_steps(model.steps)
    return twin


def _unfitted_steps(steps: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    return [
        (name, step if step is None or isinstance(step, str) else unfitted_copy(step))
        for name, step in steps
    ]


def _is_routed(model: Any, *names: str) -> bool:
    """Whether metadata routing is on, and the model's parts have asked for these arguments."""
    if not get_config()["enable_metadata_routing"]:
        return False
    return bool(get_routing_for_object(model).consumes("fit", names) == set(names))


def takes_weights(model: Any) -> bool:
    final = last_step(model)[1]
    # Searches and target transforms pass weights on, though their fit does not name them.
    is_search = type(final).__name__.endswith("SearchCV")
    inner = getattr(final, "estimator" if is_search else "regressor", None)
    named = any(
        has_fit_parameter(each, "sample_weight") for each in (final, inner) if hasattr(each, "fit")
    )
    return named or _is_routed(model, "sample_weight")


def fit(model: Any, X: Any, y: Any, weight: Array | None, **arguments: Any) -> Any:
    """Fit the model in place. Weights and arguments go where it routes them, or to its end."""
    prefix, final = last_step(model)
    if weight is not None:
        if not takes_weights(model):
            raise ValueError(
                f"{type(final).__name__} cannot be fitted with sample_weight. Fit it yourself and "
                "pass the weights to tabtta.wrap, or leave them out."
            )
        arguments["sample_weight"] = weight
    if not arguments or _is_routed(model, *arguments):
        model.fit(X, y, **arguments)
    else:
        with config_context(enable_metadata_routing=False):
            model.fit(X, y, **{prefix + name: value for name, value in arguments.items()})
    return model


def can_refit(model: Any) -> bool:
    """Whether a copy would learn all that the model learnt. A frozen part would stay as it is."""
    model = unwrap(model)
    if not library_of(model).can_refit():
        return False
    parts = [model, *model.get_params().values()] if hasattr(model, "get_params") else []
    if any(map(_keeps_a_fitted_model, parts)):
        return False
    return all(can_refit(inner) for inner, _ in inner_models(split(model)[1]))


def _keeps_a_fitted_model(part: Any) -> bool:
    if isinstance(part, FrozenEstimator):
        return not hasattr(part, "transform")
    cv = getattr(part, "__dict__", {}).get("cv")
    return isinstance(cv, str) and cv == "prefit"


def fit_like(model: Any, X: Any, y: Array, weight: Array | None, seed: int) -> Any:
    """A new model fitted on these rows as this fitted one was on its own, quietly.

    It gets the parameters that a search chose, the number of trees at which the model stopped, and
    a seed where the model had none.
    """
    model = unwrap(model)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        if (library := library_of(model)).is_bare:
            return library.train_like(X, y, weight)
        twin = _as_fitted(model)
        unseeded = [k for k, v in twin.get_params().items() if _is_unset_seed(k, v)]
        twin.set_params(**dict.fromkeys(unseeded, seed))
        arguments = library_of(split(model)[1]).refit_arguments()
        return fit(twin, X, y, weight if takes_weights(twin) else None, **arguments)


def _is_unset_seed(parameter: str, value: Any) -> bool:
    # TargetEncoder's default is the text "deprecated", and it then shuffles with no seed.
    unset = value is None or isinstance(value, str)
    return unset and parameter.rpartition("__")[2] == "random_state"


def _as_fitted(model: Any) -> Any:
    """An unfitted copy whose parameters hold what the model's fit chose or was told."""
    model = unwrap(model)
    if isinstance(model, Pipeline):
        twin = copy.copy(model)
        *before, (name, last) = model.steps
        twin.steps = [*_unfitted_steps(before), (name, _as_fitted(last))]
        return twin
    library = library_of(model)
    params = library.refit_parameters()
    if inner := inner_models(model):
        given = model.get_params(deep=False)
        if "estimators" in given:
            fitted = model.named_estimators_
            params["estimators"] = [
                (name, each if isinstance(each, str) else _as_fitted(fitted[name]))
                for name, each in given["estimators"]
            ]
        elif key := next((key for key in ("estimator", "regressor") if key in given), None):
            # Where a class is constant, one-vs-rest has a stand-in of its own for the estimator.
            same = (each for each, _ in inner if type(each) is type(given[key]))
            if (first := next(same, None)) is not None:
                params[key] = _as_fitted(first)
    twin = library.unfitted_copy()
    if params:
        twin.set_params(**params)
    return twin
