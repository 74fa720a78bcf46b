"""XGBoost's estimators and its Booster."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse
from scipy.special import expit, softmax

from tabtta._utils import compat
from tabtta._utils.typing import Array
from tabtta.columns.matrix import is_frame
from tabtta.libraries.base import (
    CUSTOM_LOSS,
    OFFSET_LOSS,
    Adapter,
    Function,
    Params,
    directions,
    not_understood,
    openmp_threads,
)
from tabtta.libraries.xgboost import reader
from tabtta.losses import Loss, LossName
from tabtta.trees.flat import TreeModel, Trees

_CLASSIFYING = ("binary:logistic", "binary:logitraw", "multi:softprob", "multi:softmax")
# Each objective's loss, and its parameter as a value or by name.
_LOSSES: dict[str, tuple[LossName, float | str | None]] = {
    **dict.fromkeys((*_CLASSIFYING, "reg:logistic"), ("log_loss", None)),
    "reg:squarederror": ("squared_error", None),
    "reg:absoluteerror": ("quantile", 0.5),
    "reg:quantileerror": ("quantile", "quantile_alpha"),
    "reg:expectileerror": ("expectile", "expectile_alpha"),
    "reg:pseudohubererror": ("pseudo_huber", "huber_slope"),
    "reg:squaredlogerror": ("squared_log", None),
    "count:poisson": ("tweedie", 1.0),
    "reg:gamma": ("tweedie", 2.0),
    "reg:tweedie": ("tweedie", "tweedie_variance_power"),
}


class XGBoost(Adapter):
    package = "xgboost"
    title = "XGBoost"
    classes = "Booster XGBModel XGBClassifier XGBRegressor XGBRanker XGBRFClassifier XGBRFRegressor"
    suffixes = (".json", ".ubj")
    absent_is_missing = records_weights = forgets_parameters = True

    @staticmethod
    def load(path: Path) -> Any:
        import xgboost

        booster = xgboost.Booster(model_file=path)
        best = booster.attr("best_iteration")
        # The estimator that saved this file stopped at its best round; a bare Booster would not.
        return booster[: int(best) + 1] if best and booster.attr("scikit_learn") else booster

    @property
    def booster(self) -> Any:
        return self.estimator if self.is_bare else self.estimator.get_booster()

    @cached_property
    def _learner(self) -> Any:
        return json.loads(self.booster.save_config())["learner"]

    @cached_property
    def _settings(self) -> dict[str, str]:
        """The parameters of its objective and its booster, which it keeps in nested sections."""
        found: dict[str, str] = {}
        sections = [self._learner["objective"], self._learner["gradient_booster"]]
        for section in sections:
            for name, value in section.items():
                if name.endswith("_param"):
                    found |= value
                elif isinstance(value, dict):
                    sections.append(value)
        return found

    @property
    def _objective(self) -> str:
        return str(self._learner["objective"]["name"])

    def is_fitted(self) -> bool:
        try:
            return bool(self.booster.num_features()) if self.is_bare else super().is_fitted()
        except ValueError:  # what an empty Booster raises
            return False

    def feature_names(self) -> list[str] | None:
        names = self.booster.feature_names
        return None if names is None else [str(name) for name in names]

    def n_features(self) -> int:
        return int(self.booster.num_features())

    def categories(self) -> dict[int, Sequence[Any]]:
        positions = [j for j, kind in enumerate(self.booster.feature_types or ()) if kind == "c"]
        stored = compat.xgboost_level_arrays(self.booster) if positions else []
        return {j: _levels(stored[j][1]) if stored else () for j in positions}

    def takes_category_dtype(self) -> bool:
        return "c" in (self.booster.feature_types or ())

    def missing_marker(self) -> Any:
        return getattr(self.estimator, "missing", None)

    def n_classes(self) -> int:
        if not self.is_bare:
            return super().n_classes()
        shape = self._learner["learner_model_param"]
        if self._objective.startswith("multi:"):
            return int(shape["num_class"])
        return 2 if self._objective.startswith("binary:") and int(shape["num_target"]) == 1 else 0

    def predict(self, X: Any, output_margin: bool = False) -> Array:
        if not self.is_bare:
            options = {"output_margin": True} if output_margin else {}
            return np.asarray(self.estimator.predict(X, **options))
        if self._learner["gradient_booster"]["name"] == "gblinear":
            from xgboost import DMatrix

            return np.asarray(self.booster.predict(DMatrix(X), output_margin=output_margin))
        table = csr_matrix(X) if issparse(X) else X
        kind = "margin" if output_margin else "value"
        return np.asarray(self.booster.inplace_predict(table, predict_type=kind))

    def _margin_function(self) -> Function:
        return lambda X: self.predict(X, output_margin=True)

    def probability_function(self) -> Function | None:
        if self.own_method or not self.n_classes():
            return None
        margin = self._margin_function()
        if self._objective == "binary:logitraw":
            return lambda X: np.asarray(expit(margin(X)))
        if self._objective == "multi:softmax" and self.is_bare:
            return lambda X: np.asarray(softmax(margin(X), axis=1))
        # A hinge model's zeros and ones are votes, and squared error estimates a probability.
        if self._objective in (*_CLASSIFYING, "binary:hinge", "reg:logistic", "reg:squarederror"):
            return None
        raise self._no_probabilities(f"the objective {self._objective!r}")

    def read(self) -> TreeModel:
        # A bare Booster remembers its best iteration too, but predicts with every tree.
        best = None if self.is_bare else getattr(self.estimator, "best_iteration", None)
        return reader.read(self.booster, best, self.missing_marker())

    def loss(self) -> Loss:
        objective = self._objective
        if callable(getattr(self.estimator, "objective", None)) or self._hides_custom_objective():
            return CUSTOM_LOSS
        # As a regressor, binary:logitraw predicts a margin rather than its target.
        if objective not in _LOSSES or (objective.endswith("logitraw") and not self.n_classes()):
            return not_understood(objective)
        name, parameter = _LOSSES[objective]
        if isinstance(parameter, str):
            given = self._settings.get(parameter, "").strip("[]() ")
            if not given or "," in given:
                return Loss.unknown(f"it does not have a single {parameter}")
            parameter = float(f"{float(given):.7g}")  # it keeps single precision
        return OFFSET_LOSS if self._has_offset() else Loss(name, parameter)

    @cached_property
    def _json(self) -> bytes:
        return bytes(self.booster.save_raw("json"))

    def _roots(self, name: str) -> Array:
        return np.array(re.findall(rf'"{name}":\[([^,\]]+)'.encode(), self._json), float)

    def _hides_custom_objective(self) -> bool:
        """Trained with `obj`, a Booster names squared error, whose curvature would not drift."""
        if self._objective != "reg:squarederror":
            return False
        covers = self._roots("sum_hessian")[:: max(self._n_outputs, 1)]
        steps = np.diff(covers)
        if len(covers) < 5 or np.mean(np.abs(steps) > 1e-6 * covers[0]) < 0.5:
            return False
        # Under subsampling the covers are independent, and this ratio is near 2.
        ratio = np.mean(steps**2) / covers.var()
        return bool(self._uses_all_rows or (len(covers) >= 20 and ratio < 0.3))

    @property
    def _n_outputs(self) -> int:
        shape = self._learner["learner_model_param"]
        return max(int(shape["num_class"]), int(shape["num_target"]))

    @property
    def _uses_all_rows(self) -> bool:
        return self.keeps_parameters() and float(self._settings.get("subsample", 0)) == 1

    def _has_offset(self) -> bool:
        """From the labels' mean, the first tree's root has no step to take, but for base_margin."""
        is_estimated = self._learner["learner_model_param"].get("boost_from_average") == "1"
        if not (is_estimated and self._uses_all_rows and self._n_outputs == 1):
            return False
        version = json.loads(self._json[self._json.rindex(b"[") : -1])
        first = re.search(rb'"base_weights":(\[[^\]]*\])', self._json)
        if first is None or not compat.xgboost_starts_at_mean(version, self._objective):
            return False
        steps = np.abs(json.loads(first[1]))
        start = np.abs(json.loads(self._learner["learner_model_param"]["base_score"])).max()
        rounding = 1e-5 * (start if self._objective == "reg:squarederror" else 1)
        return bool(len(steps) > 1 and steps[0] > 0.02 * steps.max() + rounding)

    def class_weights(self, y: Array) -> Array | None:
        positive = float(self._settings.get("scale_pos_weight", 1))
        return None if positive == 1 else np.array([1.0, positive])

    def constraints(self) -> dict[int, int] | None:
        found = directions(re.findall(r"-?\d+", self._settings.get("monotone_constraints", "")))
        return found if found or self.keeps_parameters() else None

    def counted_trees(self, trees: Trees) -> int:
        # Only in the first round does every row have the same hessian.
        is_constant = self._objective == "reg:squarederror"
        return trees.n_trees if is_constant else len(trees.base) // trees.value.shape[1]

    def splits_at_values(self) -> bool | None:
        # The exact method splits between values, and a loaded Booster does not know its method.
        method = getattr(self.estimator, "tree_method", "unknown")
        return True if method in (None, "auto", "hist", "approx") else None

    def threads(self) -> int:
        return openmp_threads(getattr(self.estimator, "n_jobs", None))

    def can_refit(self) -> bool:
        return not self.is_bare or self.loss() != CUSTOM_LOSS

    def keeps_parameters(self) -> bool:
        if self.is_bare and self._learner["gradient_booster"]["name"] == "gblinear":
            return False  # its configuration reports the default penalties
        # Training sets a metric, unless told not to. A file holds neither.
        told = self._learner["learner_train_param"]["disable_default_eval_metric"]
        return bool(self._learner["metrics"]) or told != "0"

    def refit_parameters(self) -> Params:
        params: Params = {"early_stopping_rounds": None, "callbacks": None}
        if self.stock and self.stock.__name__.startswith("XGBRF"):  # its trees are one round
            return params
        last = self.booster.attr("best_iteration") or self.booster.num_boosted_rounds() - 1
        return params | {"n_estimators": int(last) + 1}

    def train_like(self, X: Any, y: Array, weight: Array | None) -> Any:
        import xgboost

        learner, shape = self._learner, self._learner["learner_model_param"]
        dropped = {"num_trees", "updater_seq", "process_type"}
        if "tree_method" in self._settings:  # which chooses the updater
            dropped.add("updater")
        params = {k: v for k, v in self._settings.items() if k not in dropped and v.strip("()")}
        params |= learner["learner_train_param"] | {"num_class": shape["num_class"]}
        params |= {name: learner["generic_param"][name] for name in ("seed", "nthread")}
        if shape.get("boost_from_average") == "0":
            params["base_score"] = shape["base_score"]
        types = None if is_frame(X) else self.booster.feature_types
        rows = xgboost.DMatrix(X, y, weight=weight, feature_types=types, enable_categorical=True)
        return xgboost.train(params | {"verbosity": 0}, rows, self.booster.num_boosted_rounds())


def _levels(stored: Any) -> Sequence[Any]:
    """Nothing if any label is not ASCII: XGBoost then cuts the labels at the wrong places."""
    if stored is None:
        return ()
    if "string" in str(stored.type) and not b"".join(stored.cast("binary").to_pylist()).isascii():
        return ()
    return list(stored.to_pylist())
