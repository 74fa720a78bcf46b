"""The loss that a wrapped model was trained on, row by row."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.compose import TransformedTargetRegressor

from tabtta._utils.typing import Array
from tabtta.losses import Loss
from tabtta.metrics import METRICS
from tabtta.models.outputs import as_columns
from tabtta.models.training_loss import class_weights, training_loss
from tabtta.preprocessing.pipelines import split

_LOG_LOSS = Loss("log_loss")


@dataclass(frozen=True)
class OwnLoss:
    name: str | None  # one of `METRICS`, or else its label; None if it cannot be measured
    loss: Loss = _LOG_LOSS
    by_class: Array | None = None  # the weights that the model gave the classes
    transformers: tuple[Any, ...] = ()  # from the target to the scale that the model learnt

    @classmethod
    def of(cls, tta: Any, y: Array) -> Self:
        """`y` holds class positions, from which balanced weights follow."""
        model = tta._fitted().models[0]
        final = split(model)[1]
        if hasattr(tta, "classes_"):
            if not hasattr(tta, "predict_proba"):
                return cls(None)
            if (weights := class_weights(final, y)) is None:
                return cls("log_loss")
            by_class = np.ones(len(tta.classes_))
            by_class[y] = weights
            return cls("class-weighted log-loss", by_class=by_class)
        transformers = []
        while isinstance(final, TransformedTargetRegressor):
            transformers.append(final.transformer_)
            final = split(final.regressor_)[1]
        if not (loss := training_loss(model)).is_known:
            return cls(None)
        if transformers:
            return cls(f"{loss.label} of the transformed target", loss, None, tuple(transformers))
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
        # A value outside the domain of the transform or the loss leaves the metric undefined.
        with np.errstate(all="ignore"):
            y, scaled = self._scaled(y), {m: self._scaled(each) for m, each in outputs.items()}
            loss = self.loss.settled(y, scaled["plain"])
            return {method: loss(y, each).mean(axis=1) for method, each in scaled.items()}

    def _scaled(self, values: Array) -> Array:
        try:
            for transformer in self.transformers:
                values = as_columns(transformer.transform(values))
        except ValueError:  # as Box-Cox raises for a value that is not positive
            return np.full(values.shape, np.nan)
        return values
