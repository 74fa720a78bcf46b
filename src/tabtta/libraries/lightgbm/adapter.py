"""LightGBM's estimators and its Booster."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from scipy.special import expit, softmax

from tabtta._utils.compat import lightgbm_params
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
from tabtta.libraries.lightgbm import reader
from tabtta.libraries.lightgbm.reader import Fields, numbers
from tabtta.losses import Loss, LossName
from tabtta.trees.flat import TreeModel, UnsupportedModel

# Each parameter's aliases.
_THREADS = ("num_threads", "num_thread", "nthread", "nthreads", "n_jobs")
_STOPPING = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
_ROUNDS = (
    "num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round",
    "num_rounds", "nrounds", "num_boost_round", "n_estimators", "max_iter",
)  # fmt: skip
_CATEGORIES = (
    "categorical_column", "categorical_feature", "cat_feature", "cat_column",
    "categorical_features",
)  # fmt: skip

_CLASSIFYING = ("binary", "cross_entropy", "multiclass", "multiclassova")
# Each objective's loss, and its parameter as a value or by name.
_LOSSES: dict[str, tuple[LossName, float | str | None]] = {
    **dict.fromkeys((*_CLASSIFYING, "cross_entropy_lambda"), ("log_loss", None)),
    "regression": ("squared_error", None),
    "regression_l1": ("quantile", 0.5),
    "quantile": ("quantile", "alpha"),
    "huber": ("huber", "alpha"),
    "fair": ("fair", "fair_c"),
    "mape": ("mape", None),
    "poisson": ("tweedie", 1.0),
    "gamma": ("tweedie", 2.0),
    "tweedie": ("tweedie", "tweedie_variance_power"),
}


class LightGBM(Adapter):
    package = "lightgbm"
    title = "LightGBM"
    classes = "Booster LGBMModel LGBMClassifier LGBMRegressor LGBMRanker"
    suffixes = (".txt", ".lgb")

    @staticmethod
    def load(path: Path) -> Any:
        import lightgbm

        text = path.read_text(encoding="utf-8")
        # LightGBM can crash the process on a file that was cut short.
        if not text.startswith("tree") or "end of trees" not in text:
            raise ValueError("it is not the whole output of save_model")
        return lightgbm.Booster(model_str=text)

    @property
    def booster(self) -> Any:
        return self.estimator if self.is_bare else self.estimator.booster_

    @cached_property
    def _text(self) -> str:
        return str(self.booster.model_to_string(num_iteration=1))

    @cached_property
    def _header(self) -> Fields:
        return reader.fields(self._text.partition("\n\n")[0])

    @cached_property
    def _first_round(self) -> list[Fields]:
        return reader.sections(self._text)[1:]

    @cached_property
    def _settings(self) -> Fields:
        """The text holds each parameter under its own name, whichever alias set it."""
        return dict(re.findall(r"^\[(\w+): (.*)\]$", self._text, re.MULTILINE))

    @property
    def _objective(self) -> str:
        return self._header.get("objective", "custom").partition(" ")[0]

    @property
    def _rounds(self) -> int:
        return int(max(self.booster.best_iteration, 0) or self.booster.current_iteration())

    def feature_names(self) -> list[str] | None:
        names = list(self.booster.feature_name())
        return None if names == [f"Column_{j}" for j in range(len(names))] else names

    def spelling(self, name: str) -> str:
        return name.replace(" ", "_")

    def n_features(self) -> int:
        return int(self.booster.num_feature())

    @cached_property
    def _infos(self) -> dict[int, Any]:
        """A feature that was of no use in training has no entry."""
        dump = self.booster.dump_model(num_iteration=1)
        infos, names = dump["feature_infos"], dump["feature_names"]
        return {j: infos[name] for j, name in enumerate(names) if name in infos}

    def _codes(self) -> dict[int, list[int]]:
        """Ordered categories are not among these: LightGBM takes their codes as numbers."""
        declared = self._settings.get("categorical_feature", "").split(",")
        return {int(j): [] for j in declared if j.isdigit() and "name:" not in declared[0]} | {
            j: sorted(code for code in info["values"] if code >= 0)
            for j, info in self._infos.items()
            if info.get("values")
        }

    def categories(self) -> dict[int, Sequence[Any]]:
        codes, lists = self._codes(), self.unplaced_levels()
        if not lists:
            return dict(codes)
        # The labels are stored without their columns, so they are used only if they pair off.
        pairs: dict[int, Sequence[Any]] = dict(zip(sorted(codes), lists, strict=False))
        fits = all(max(codes[j], default=-1) < len(labels) for j, labels in pairs.items())
        return pairs if fits and len(codes) == len(lists) else dict.fromkeys(codes, ())

    def takes_category_dtype(self) -> bool:
        return bool(self.unplaced_levels())

    def unplaced_levels(self) -> list[list[Any]]:
        return list(self.booster.pandas_categorical or ())

    def feature_ranges(self) -> dict[int, tuple[float, float]]:
        return {j: (info["min_value"], info["max_value"]) for j, info in self._infos.items()}

    def missing_marker(self) -> float | None:
        is_on = self._settings.get("zero_as_missing") == self._settings.get("use_missing") == "1"
        return 0.0 if is_on else None

    def n_classes(self) -> int:
        if not self.is_bare:
            return super().n_classes()
        return max(int(self._header["num_class"]), 2) if self._objective in _CLASSIFYING else 0

    def _margin_function(self) -> Function:
        # In rf mode the raw score is the sum of the trees, but the link is applied to their mean.
        divisor = self._rounds if "average_output" in self._header else 1
        return lambda X: np.asarray(self.estimator.predict(X, raw_score=True) / divisor)

    def probability_function(self) -> Function | None:
        if self.own_method or not self.n_classes():
            return None
        if self._objective in (*_CLASSIFYING, "regression"):
            return None
        if self._objective != "cross_entropy_lambda":
            raise self._no_probabilities(f"the objective {self._objective!r}")
        # It predicts the intensity log(1 + exp(margin)), and 1 - exp(-intensity) is the sigmoid.
        margin = self._margin_function()
        return lambda X: np.asarray(expit(margin(X)))

    def read(self) -> TreeModel:
        if not self.is_bare and self.estimator.get_params().get("pred_early_stop"):
            raise UnsupportedModel("it skips trees for some rows (pred_early_stop)")
        return reader.read(self.booster, self.is_bare)

    def loss(self) -> Loss:
        objective = self._objective
        if objective == "custom":
            return CUSTOM_LOSS
        if "sqrt" in self._header["objective"].split():
            return Loss.unknown("it was fitted to the square root of its target (reg_sqrt)")
        # As a regressor, cross_entropy_lambda predicts an intensity rather than its target.
        if objective not in _LOSSES or (objective.endswith("lambda") and not self.n_classes()):
            return not_understood(objective)
        name, parameter = _LOSSES[objective]
        if isinstance(parameter, str):
            if parameter not in self._settings:
                return Loss.unknown(f"its file does not hold the {parameter} of its objective")
            parameter = float(self._settings[parameter])
        return OFFSET_LOSS if self._has_offset(name) else Loss(name, parameter)

    @property
    def _starts_at_average(self) -> bool:
        """Whether it was told to add the best constant to its first trees, and left them so."""
        told = self._settings.get("boost_from_average") == "1"
        return told and self._settings.get("boosting") == "gbdt" and bool(self._first_round)

    def _has_offset(self, loss: LossName) -> bool:
        """An init_score takes the place of that constant. A tree that got one has shrinkage 1.

        A constant of exactly zero is not added either, so that must be ruled out.
        """
        if not self._starts_at_average or any(t["shrinkage"] == "1" for t in self._first_round):
            return False
        tree = self._first_round[0]
        if loss in ("quantile", "mape"):  # a median of zero is common, and leaves no other trace
            return False
        values, weights = (numbers(tree, name, float) for name in ("leaf_value", "leaf_weight"))
        damped = weights + float(self._settings.get("lambda_l2", 0))
        step = abs(np.average(values, weights=damped)) / float(tree["shrinkage"])
        if loss != "log_loss" or len(self._first_round) > 1:
            return bool(step > 1e-12 * np.abs(values).max())
        # At even odds a row has a curvature of a quarter, and only bagging moves the root.
        weight, count = weights.sum(), numbers(tree, "leaf_count").sum()
        scale = float(self._settings.get("sigmoid", 1))
        is_weighted = float(self._settings.get("scale_pos_weight", 1)) != 1
        if is_weighted or not self.samples_uniformly():
            return False
        return bool(weight < 0.22 * scale**2 * count or step > 30 / np.sqrt(count))

    def class_weights(self, y: Array) -> Array | None:
        weights = self._recovered_weights(y, None) if self.is_bare else super().class_weights(y)
        if self._objective != "binary":
            return weights
        own = np.array([1.0, float(self._settings.get("scale_pos_weight", 1))])
        if self._settings.get("is_unbalance") == "1":
            counts = np.bincount(y, minlength=2)
            own *= counts.max() / counts.clip(1)
        return weights if (own == 1).all() else own * (1 if weights is None else weights)

    def _recovered_weights(self, y: Array, weight: Array | None) -> Array | None:
        """A Booster does not keep `class_weight`, but its first round starts at the weighted odds.

        Every row then has the same curvature, so without weights the leaves' sums of it are in
        proportion to their counts.
        """
        is_reweighted = (
            self._settings.get("is_unbalance") == "1"
            or float(self._settings.get("scale_pos_weight", 1)) != 1
            or not self.samples_uniformly()
        )
        if self._objective not in ("binary", "multiclass") or is_reweighted:
            return None
        if not self._starts_at_average or any(t["num_leaves"] == "1" for t in self._first_round):
            return None
        first = self._first_round[0]
        sums, counts = (numbers(first, name, float) for name in ("leaf_weight", "leaf_count"))
        if np.allclose(sums / sums.sum(), counts / counts.sum(), rtol=1e-3):
            return None
        roots = np.array([numbers(tree, "internal_value", float)[0] for tree in self._first_round])
        n_classes, scale = self.n_classes(), float(self._settings.get("sigmoid", 1))
        if len(roots) == 1:
            shares, factor = softmax([0, scale * roots[0]]), scale**2
        else:
            shares, factor = softmax(roots), n_classes / (n_classes - 1)
        mean_weight = sums.sum() / counts.sum() / (factor * shares[0] * (1 - shares[0]))
        given = np.bincount(y, weight, n_classes) / len(y)
        found = np.divide(shares * mean_weight, given, out=np.ones(n_classes), where=given > 0)
        return None if np.allclose(found, 1, rtol=0.1) else found

    def constraints(self) -> dict[int, int]:
        return directions(self._header.get("monotone_constraints", "").split())

    def samples_uniformly(self) -> bool:
        by_class = ("pos_bagging_fraction", "neg_bagging_fraction")
        return all(float(self._settings.get(name, 1)) == 1 for name in by_class)

    def threads(self) -> int:
        params = {} if self.is_bare else self.estimator.get_params()
        n_jobs = next((params[k] for k in _THREADS if params.get(k) is not None), None)
        if isinstance(n_jobs, int) and n_jobs < 0:
            return max(int(joblib.cpu_count() + 1 + n_jobs), 1)
        return openmp_threads(n_jobs)

    def thread_limit(self, n_threads: int) -> Params:
        names = [name for name in _THREADS if name in self.estimator.get_params()]
        return dict.fromkeys(names, min(n_threads, self.threads()))

    def can_refit(self) -> bool:
        return not self.is_bare or self._objective in _LOSSES

    def refit_parameters(self) -> Params:
        given = self.estimator.get_params()
        params: Params = {name: None for name in (*_STOPPING, *_CATEGORIES) if name in given}
        params |= {name: self._rounds for name in _ROUNDS if name in given}
        return params | self.refit_arguments()

    def refit_arguments(self) -> Params:
        # The parameter is overruled by a frame's category dtypes, and the argument is not.
        return {"categorical_feature": sorted(codes)} if (codes := self._codes()) else {}

    def train_like(self, X: Any, y: Array, weight: Array | None) -> Any:
        import lightgbm

        dropped = (*_STOPPING, *_ROUNDS, *_CATEGORIES)
        params = {k: v for k, v in lightgbm_params(self.booster).items() if k not in dropped}
        by_class = self._recovered_weights(y.astype(np.intp), weight) if self.n_classes() else None
        if by_class is not None:
            weight = by_class[y.astype(np.intp)] * (1 if weight is None else weight)
        rows = lightgbm.Dataset(X, y, weight=weight, **self.refit_arguments())
        return lightgbm.train(params | {"verbosity": -1}, rows, self._rounds)
