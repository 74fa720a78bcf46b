"""Recognising a regressor that predicts a quantile, which squared error would misjudge."""

from typing import Any

from tabtta.models.training_loss import training_loss


def quantile_of(model: Any) -> float | None:
    """The one quantile that a fitted model was trained for. Absolute error trains for 0.5."""
    loss = training_loss(model)
    return loss.parameter if loss.name == "quantile" else None
