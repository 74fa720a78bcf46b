"""LightGBM."""

from typing import Any


def booster_of(estimator: Any) -> Any:
    return getattr(estimator, "booster_", estimator)
