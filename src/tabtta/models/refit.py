"""Fitting fresh copies of a model."""

import contextlib
import copy
import io
import json
import warnings
from typing import Any

from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from tabtta._utils.typing import Array
from tabtta.libraries.base import is_bare_booster
from tabtta.models.hints import booster_of
from tabtta.preprocessing.pipelines import library, split, unwrap

_LIGHTGBM_STOPPING = (
    "early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change",
)  # fmt: skip
_LIGHTGBM_ROUNDS = ("num_iterations", "num_iteration", "num_boost_round", "num_round", "num_trees")


def last_step(model: Any) -> tuple[str, Any]:
    """The final estimator of nested Pipelines, and the prefix of its parameters."""
    prefix = ""
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    return prefix, model


def unfitted_copy(model: Any) -> Any:
    """scikit-learn's clone, which by itself refuses a CatBoost model with ``cat_features``."""
    if library(model) == "catboost":
        return type(model)(**copy.deepcopy(model.get_params()))
    if library(last_step(model)[1]) != "catboost":
        return clone(model)
    twin = copy.copy(model)
    twin.steps = [
        (name, step if step is None or isinstance(step, str) else unfitted_copy(step))
        for name, step in model.steps
    ]
    return twin


def takes_weights(model: Any) -> bool:
    final = last_step(model)[1]
    # Searches and target transforms pass weights on; other meta-estimators only under routing.
    routed = type(final).__name__.endswith("SearchCV") or get_config()["enable_metadata_routing"]
    inner = getattr(final, "estimator" if routed else "regressor", None)
    return any(has_fit_parameter(each, "sample_weight") for each in (final, inner))


def fit(model: Any, X: Any, y: Any, weight: Array | None, **arguments: Any) -> Any:
    """Fit the model in place. The weights and arguments go to its final step."""
    prefix, final = last_step(model)
    if weight is not None:
        if not takes_weights(model):
            raise ValueError(
                f"{type(final).__name__} cannot be fitted with sample_weight. Fit it yourself and "
                "pass the weights to tabtta.wrap, or leave them out."
            )
        arguments["sample_weight"] = weight
    model.fit(X, y, **{prefix + name: value for name, value in arguments.items()})
    return model


def can_refit(model: Any) -> bool:
    model = unwrap(model)
    return is_bare_booster(model) or (hasattr(model, "fit") and hasattr(model, "get_params"))


def keeps_parameters(final: Any) -> bool:
    """Whether a model knows how it was trained. One from an XGBoost file reports the defaults."""
    if library(final) != "xgboost":
        return True
    learner = json.loads(booster_of(final).save_config())["learner"]
    # Training sets a metric, unless told not to. The file holds neither.
    told = learner["learner_train_param"]["disable_default_eval_metric"]
    return bool(learner["metrics"]) or told != "0"


def fit_like(model: Any, X: Any, y: Array, weight: Array | None, seed: int) -> Any:
    """A new model fitted on these rows as this fitted one was on its own, quietly.

    It gets the number of trees at which the model stopped, and a seed where the model had none.
    """
    model = unwrap(model)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        if is_bare_booster(model):
            train = _train_lightgbm if library(model) == "lightgbm" else _train_xgboost
            return train(model, X, y, weight)
        twin = unfitted_copy(model)
        unseeded = [k for k, v in twin.get_params().items() if _is_unset_seed(k, v)]
        twin.set_params(**dict.fromkeys(unseeded, seed))
        params, arguments = _as_fitted(split(model)[1])
        if params and type(last_step(twin)[1]) is type(split(model)[1]):
            last_step(twin)[1].set_params(**params)
        else:  # a Pipeline that ends in a search, or in a frozen model
            arguments = {}
        return fit(twin, X, y, weight if takes_weights(twin) else None, **arguments)


def _is_unset_seed(parameter: str, value: Any) -> bool:
    # TargetEncoder's default is the text "deprecated", and it then shuffles with no seed.
    unset = value is None or isinstance(value, str)
    return unset and parameter.rpartition("__")[2] == "random_state"


def _as_fitted(final: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parameters and fit arguments that a booster's constructor does not hold."""
    family = library(final)
    if family == "xgboost":
        booster = final.get_booster()
        rounds = int(booster.attr("best_iteration") or booster.num_boosted_rounds() - 1) + 1
        return {"n_estimators": rounds, "early_stopping_rounds": None, "callbacks": None}, {}
    if family == "lightgbm":
        booster, given = final.booster_, final.get_params()
        rounds = booster.best_iteration or booster.current_iteration()
        params: dict[str, Any] = {name: None for name in _LIGHTGBM_STOPPING if name in given}
        params |= {name: rounds for name in ("n_estimators", *_LIGHTGBM_ROUNDS) if name in given}
        declared = _lightgbm_categories(booster)
        return params, {"categorical_feature": declared} if declared else {}
    if family == "catboost":
        given = final.get_params()
        name = next((k for k in ("n_estimators", *_LIGHTGBM_ROUNDS) if k in given), "iterations")
        params = {name: final.tree_count_, "allow_writing_files": False, "use_best_model": False}
        params["eta" if "eta" in given else "learning_rate"] = final.learning_rate_
        declared = [] if "cat_features" in given else final.get_cat_feature_indices()
        return params, {"cat_features": declared} if declared else {}
    return {}, {}


def _lightgbm_categories(booster: Any) -> list[int]:
    params = booster.params
    return list(params.get("categorical_column") or params.get("categorical_feature") or ())


def _train_lightgbm(booster: Any, X: Any, y: Array, weight: Array | None) -> Any:
    import lightgbm

    dropped = (*_LIGHTGBM_STOPPING, *_LIGHTGBM_ROUNDS, "categorical_column", "categorical_feature")
    params = {k: v for k, v in booster.params.items() if k not in dropped} | {"verbosity": -1}
    categories = _lightgbm_categories(booster) or "auto"
    rows = lightgbm.Dataset(X, y, weight=weight, categorical_feature=categories)
    rounds = booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration()
    return lightgbm.train(params, rows, rounds)


def _train_xgboost(booster: Any, X: Any, y: Array, weight: Array | None) -> Any:
    import xgboost

    learner = json.loads(booster.save_config())["learner"]
    trees = learner["gradient_booster"]
    params = {"objective": learner["objective"]["name"], "booster": trees["name"], "verbosity": 0}
    params["num_class"] = learner["learner_model_param"]["num_class"]
    for section in (*learner["objective"].values(), trees.get("tree_train_param")):
        if isinstance(section, dict):
            params |= {name: value for name, value in section.items() if value not in ("", "()")}
    rows = xgboost.DMatrix(X, y, weight=weight, enable_categorical=True)
    return xgboost.train(params, rows, booster.num_boosted_rounds())
