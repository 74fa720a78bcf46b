"""XGBoost."""

import json
from typing import Any


def booster_of(estimator: Any) -> Any:
    return estimator.get_booster() if hasattr(estimator, "get_booster") else estimator


def configuration(booster: Any) -> Any:
    return json.loads(booster.save_config())["learner"]
