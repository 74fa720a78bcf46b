"""A model's predictions in the one shape that the metrics take."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.data import PLAIN_LABELS, class_positions, positive_position
from tabtta.models.outputs import Outputs, as_columns


@dataclass(frozen=True)
class Target:
    """What is predicted, and through which method of the model."""

    classes: Array  # empty for regression
    method: Literal["predict_proba", "decision_function", "predict"] = "predict"

    @classmethod
    def of(cls, model: Any, classes: Any = ()) -> Self:
        if len(classes):
            if hasattr(model, "predict_proba"):
                return cls(np.asarray(classes), "predict_proba")
            if hasattr(model, "decision_function"):
                return cls(np.asarray(classes), "decision_function")
        return cls(np.asarray(classes))

    @classmethod
    def of_wrapper(cls, tta: Any) -> Self:
        if not hasattr(tta, "schema_"):
            raise TypeError(
                f"tta is a {type(tta).__name__} that is not a fitted wrapper; pass what "
                "tabtta.wrap returns."
            )
        return cls.of(tta, getattr(tta, "classes_", ()))

    @property
    def is_regression(self) -> bool:
        return len(self.classes) == 0

    @property
    def is_labels(self) -> bool:
        return not self.is_regression and self.method == "predict"

    @property
    def has_losses(self) -> bool:
        """Whether the size of an output has a meaning, and not just its order."""
        return self.is_regression or self.method == "predict_proba"

    @property
    def metrics(self) -> tuple[str, ...]:
        """The metrics that apply, with the headline first."""
        if self.is_regression:
            return ("r2", "rmse")
        ranking = ("auc", "gini", "ks")[: 3 if len(self.classes) == 2 else 2]
        return {
            "predict_proba": (*ranking, "log_loss", "brier", "accuracy"),
            "decision_function": (*ranking, "accuracy"),
            "predict": ("accuracy",),
        }[self.method]

    def encode(self, y: Array) -> Array:
        """Class positions, or a column for each regression target."""
        if self.is_regression:
            return as_columns(y)
        return class_positions(y, self.classes.tolist())

    def predict(self, model: Any, X: Any) -> Array:
        """The model's output, with a column for each class or target."""
        return self.align(getattr(model, self.method)(X), model)

    def positive(self, named: Any, y: Array | None, cutoff: float | None = None) -> int | None:
        """The class that a report follows. Of two with names, by default the rarer in `y`."""
        labels = self.classes.tolist()
        position = positive_position(labels, named, cutoff)
        if named is None and y is not None and len(labels) == 2 and labels not in PLAIN_LABELS:
            return int(2 * y.sum() <= len(y))
        return position

    def decide(self, rule: Outputs, output: Array, predict: Callable[["Target"], Array]) -> Array:
        """Class positions by the model's own rule.

        Where that does not follow from `output`, `predict` is asked for a target of labels.
        """
        if self.decides(rule):
            return rule.decide(output)
        return np.asarray(predict(replace(self, method="predict")).argmax(axis=1))

    def decides(self, rule: Outputs) -> bool:
        """Whether the model's classes follow from this output."""
        methods = {"probability": "predict_proba", "score": "decision_function", "votes": "predict"}
        return methods.get(rule.decided_by) == self.method

    def align(self, predicted: Any, model: Any) -> Array:
        if self.is_regression:
            return as_columns(predicted)
        if self.is_labels:
            return np.eye(len(self.classes))[self.encode(np.ravel(predicted))]
        output = as_columns(predicted)
        if output.shape[1] == 1 and len(model.classes_) == 2:
            output = np.hstack([-output, output])
        return self.widen(output, np.asarray(model.classes_))

    def widen(self, output: Array, seen: Array) -> Array:
        """Add columns for the classes that a model never saw."""
        # A score must lose to any other, and still be small enough to average.
        never = -1e300 if self.method == "decision_function" else 0.0
        full = np.full((len(output), len(self.classes)), never)
        full[:, self.encode(seen)] = output
        return full
