"""Recognising a regressor that predicts a quantile, which squared error would misjudge."""

import json
import re
from typing import Any

from tabtta.models.hints import booster_of, family_of
from tabtta.preprocessing.pipelines import finals


def quantile_of(model: Any) -> float | None:
    """The one quantile that a fitted model was trained for. Absolute error trains for 0.5."""
    found = set(map(_own_quantile, finals(model)))
    return found.pop() if len(found) == 1 else None


def _own_quantile(final: Any) -> float | None:
    family = family_of(final)
    level: Any
    if family == "lightgbm":
        # The text holds the loss under its own name, whichever alias chose it.
        text = booster_of(final).model_to_string(num_iteration=1)
        params = dict(re.findall(r"^\[(objective|alpha): (.*)\]$", text, re.MULTILINE))
        loss, level = params.get("objective"), params.get("alpha")
    elif family == "xgboost":
        objective = json.loads(booster_of(final).save_config())["learner"]["objective"]
        loss = objective["name"]
        level = objective.get("quantile_loss_param", {}).get("quantile_alpha", "").strip("[]() ")
        level = None if "," in level else level
    elif family == "catboost":
        loss, _, given = final.get_all_params().get("loss_function", "").partition(":")
        level = dict(re.findall(r"(\w+)=([^;]+)", given)).get("alpha", 0.5)
    elif type(final).__name__ == "QuantileRegressor":
        loss, level = "quantile", final.quantile
    else:
        loss = getattr(final, "loss", None)
        level = getattr(final, "quantile", getattr(final, "alpha", None))
    if loss in ("absolute_error", "regression_l1", "reg:absoluteerror", "MAE"):
        return 0.5
    return float(level) if level and loss in ("quantile", "reg:quantileerror", "Quantile") else None
