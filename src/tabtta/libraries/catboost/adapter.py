"""CatBoost's estimators."""

import copy
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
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
from tabtta.libraries.catboost import reader
from tabtta.losses import Loss, LossName
from tabtta.trees.flat import TreeModel

_ROUNDS = ("iterations", "n_estimators", "num_boost_round", "num_trees")
_CLASSIFYING = ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll")
# Each objective's loss, the name of its parameter, and the value where none is given.
_LOSSES: dict[str, tuple[LossName, str, float | None]] = {
    **dict.fromkeys(_CLASSIFYING, ("log_loss", "", None)),
    **dict.fromkeys(("RMSE", "MultiRMSE"), ("squared_error", "", None)),
    "MAE": ("quantile", "", 0.5),
    "Quantile": ("quantile", "alpha", 0.5),
    "Expectile": ("expectile", "alpha", 0.5),
    "Huber": ("huber", "delta", None),
    "LogCosh": ("log_cosh", "", None),
    "MAPE": ("mape", "", None),
    "Lq": ("power", "q", None),
    "Poisson": ("tweedie", "", 1.0),
    "Tweedie": ("tweedie", "variance_power", None),
}


class CatBoost(Adapter):
    package = "catboost"
    title = "CatBoost"
    classes = "CatBoost CatBoostClassifier CatBoostRegressor CatBoostRanker"
    suffixes = (".cbm",)
    hashes_levels = records_weights = True

    @staticmethod
    def load(path: Path) -> Any:
        import catboost

        has_classes = len(catboost.CatBoost().load_model(str(path)).classes_) > 0
        model = catboost.CatBoostClassifier() if has_classes else catboost.CatBoostRegressor()
        return model.load_model(str(path))

    @property
    def _settings(self) -> Params:
        """Nothing for a model without a record of its training, such as a sum of models."""
        has_record = "params" in self.estimator.get_metadata()
        return dict(self.estimator.get_all_params()) if has_record else {}

    def is_fitted(self) -> bool:
        return bool(self.estimator.is_fitted())

    def feature_names(self) -> list[str] | None:
        names = [str(name) for name in self.estimator.feature_names_]
        return None if names == [str(j) for j in range(len(names))] else names

    def n_features(self) -> int:
        # Its n_features_in_ is zero once it has been saved and loaded.
        return len(self.estimator.feature_names_)

    def categories(self) -> dict[int, Sequence[Any]]:
        return dict.fromkeys(self.estimator.get_cat_feature_indices(), ())

    def _margin_function(self) -> Function:
        from catboost import CatBoost

        # The ranker's own predict has no prediction_type.
        return lambda X: np.asarray(CatBoost.predict(self.estimator, X, "RawFormulaVal"))

    def read(self) -> TreeModel:
        return reader.read(self.estimator)

    def loss(self) -> Loss:
        objective, _, given = self._settings.get("loss_function", "").partition(":")
        if not objective:
            return Loss.unknown("it keeps no record of its objective")
        if objective not in _LOSSES:
            return CUSTOM_LOSS if "UserDefined" in objective else not_understood(objective)
        name, key, default = _LOSSES[objective]
        parameter = dict(re.findall(r"(\w+)=([^;]+)", given)).get(key, default)
        if self._has_offset(objective):
            return OFFSET_LOSS
        return Loss(name, None if parameter is None else float(parameter))

    def _has_offset(self, objective: str) -> bool:
        """These objectives start from the best constant, unless told not to or given a baseline."""
        if objective not in ("RMSE", "MAE", "Quantile", "MAPE"):
            return False
        told = json.loads(self.estimator.get_metadata()["params"]).get("flat_params", {})
        skipped = self._settings.get("boost_from_average") is False
        has_bias = np.any(self.estimator.get_scale_and_bias()[1])
        return skipped and "boost_from_average" not in told and not has_bias

    def class_weights(self, y: Array) -> Array | None:
        weights = self._settings.get("class_weights")
        return np.array(weights, float) if weights else None

    def constraints(self) -> dict[int, int]:
        given = self._settings.get("monotone_constraints") or ()
        if not isinstance(given, dict):
            return directions(given)
        return {int(j): int(sign) for j, sign in given.items() if sign}

    def threads(self) -> int:
        return openmp_threads()

    def unfitted_copy(self) -> Any:
        """scikit-learn's clone refuses a model with a list among its parameters."""
        return type(self.estimator)(**copy.deepcopy(self.estimator.get_params()))

    def refit_parameters(self) -> Params:
        model, given = self.estimator, self.estimator.get_params()
        params = {
            next((name for name in _ROUNDS if name in given), "iterations"): model.tree_count_,
            "eta" if "eta" in given else "learning_rate": model.learning_rate_,
            **dict.fromkeys(("allow_writing_files", "use_best_model", "save_snapshot"), False),
        }
        # Tuples, unlike lists, survive the clone that a meta-estimator makes.
        for kind in ("cat", "text", "embedding"):
            if positions := getattr(model, f"get_{kind}_feature_indices")():
                params[f"{kind}_features"] = tuple(positions)
        return params
