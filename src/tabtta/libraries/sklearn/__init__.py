"""scikit-learn, and any estimator that follows its conventions."""

from typing import Any


def members(estimator: Any) -> list[Any]:
    return list(getattr(estimator, "estimators_", [estimator]))
