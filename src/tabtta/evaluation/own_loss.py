"""The loss that a wrapped model was trained on, row by row."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tabtta._utils.typing import Array
from tabtta.losses import Loss
from tabtta.metrics import METRICS
from tabtta.models.target import to_own_scale, without_transform
from tabtta.models.training_loss import class_weights, training_loss
from tabtta.preprocessing.pipelines import split

_LOG_LOSS = Loss("log_loss")


@dataclass(frozen=True)
class OwnLoss:
    name: str | None  # one of `METRICS`, or else its label; None if it cannot be measured
    loss: Loss = _LOG_LOSS
    by_class: Array | None = None  # the weights that the model gave the classes
    back: Any = None  # the TransformedTargetRegressor that the model learnt inside

    @classmethod
    def of(cls, tta: Any, y: Array) -> Self:
        """`y` holds class positions, from which balanced weights follow."""
        model = tta._fitted().models[0]
        if hasattr(tta, "classes_"):
            if not hasattr(tta, "predict_proba"):
                return cls(None)
            if (weights := class_weights(split(model)[1], y)) is None:
                return cls("log_loss")
            by_class = np.ones(len(tta.classes_))
            by_class[y] = weights
            return cls("class-weighted log-loss", by_class=by_class)
        if not (loss := training_loss(model)).is_known:
            return cls(None)
        if (back := without_transform(model)[1]) is not None:
            return cls(f"{loss.label} of the transformed target", loss, back=back)
        return cls("r2" if loss.name == "squared_error" else loss.label, loss)

    def among(self, places: Array, n_classes: int) -> Self:
        """The same, where the model's classes are at these places among more."""
        if self.by_class is None:
            return self
        by_class = np.ones(n_classes)
        by_class[places] = self.by_class
        return replace(self, by_class=by_class)

    def per_row(self, y: Array, outputs: dict[str, Array], weight: Array) -> dict[str, Array]:
        """Each method's losses, or none if one of `METRICS` is this loss."""
        if self.name is None or self.name in METRICS:
            return {}
        if self.by_class is not None:
            total = weight @ self.by_class[y]
            emphasis = self.by_class[y] * (weight.sum() / total if total else 0)
            return {method: emphasis * self.loss(y, each) for method, each in outputs.items()}
        if self.back is not None:
            y = to_own_scale(self.back, y)
            outputs = {method: self._scaled(each) for method, each in outputs.items()}
        loss = self.loss.settled(y, outputs["plain"])
        with np.errstate(all="ignore"):  # outside the loss's domain, the metric is undefined
            return {method: loss(y, each).mean(axis=1) for method, each in outputs.items()}

    def _scaled(self, predictions: Array) -> Array:
        try:
            return to_own_scale(self.back, predictions)
        except ValueError:
            return np.full(predictions.shape, np.nan)
