"""From the predictions of several methods on the same rows to the figures of a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tabtta._utils.typing import Array
from tabtta.evaluation.outputs import Target
from tabtta.evaluation.report.results import Calibration, Estimate, Score
from tabtta.metrics import METRICS, Metric, half_width
from tabtta.models.outputs import as_columns

_LOSSES = ("log_loss", "brier", "r2", "rmse")
# Engines and libraries sum in different orders, and that must not count as a win or a loss.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Predictions:
    """Outputs by method, as `Target` aligns them, on rows that no method has seen."""

    y: Array
    outputs: dict[str, Array]
    weight: Array
    clusters: Array  # rows with the same code are not independent

    def take(self, index: Array) -> Self:
        outputs = {method: output[index] for method, output in self.outputs.items()}
        return type(self)(self.y[index], outputs, self.weight[index], self.clusters[index])

    @classmethod
    def from_search(cls, tta: Any, target: Target) -> Self:
        """The honest predictions that a wrapper was tuned on."""
        found = tta.tuning_predictions_
        y = as_columns(found.y) if target.is_regression else np.asarray(found.y)
        outputs = {"plain": as_columns(found.plain), "tta": as_columns(found.tta)}
        weight = np.ones(len(y)) if found.weight is None else found.weight
        return cls(y, outputs, weight, np.arange(len(y)))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        shared = [m for m in parts[0].outputs if all(m in part.outputs for part in parts)]
        return cls(
            np.concatenate([part.y for part in parts]),
            {m: np.concatenate([part.outputs[m] for part in parts]) for m in shared},
            np.concatenate([part.weight for part in parts]),
            np.concatenate([part.clusters for part in parts]),
        )


def estimate(parts: Sequence[Predictions], method: str, metric: Metric) -> Estimate:
    """The mean over `parts` of a metric and its gain, leaving out parts where it is undefined."""
    values, gains, influences, clusters = [], [], [], []
    for part in parts:
        if not part.weight.any():
            continue
        plain = metric.measure(part.y, part.outputs["plain"], part.weight)
        other = metric.measure(part.y, part.outputs[method], part.weight)
        if plain is not None and other is not None:
            values.append(other.value)
            gains.append(metric.sign * (other.value - plain.value))
            influences.append((other.influence - plain.influence)[part.weight > 0])
            clusters.append(part.clusters[part.weight > 0])
    if not values:
        return Estimate()
    value, gain = float(np.mean(values)), float(np.mean(gains))
    if method == "plain":
        return Estimate(value)
    half = half_width(np.concatenate(influences) / len(values), np.concatenate(clusters))
    if abs(gain) <= _ROUNDING * abs(value):
        gain = 0.0
    if half is None:
        return Estimate(value, gain)
    if half <= _ROUNDING * abs(value):
        half = 0.0
    return Estimate(value, gain, gain - half, gain + half)


def score_all(
    pooled: Predictions, target: Target, folds: Sequence[Predictions] = ()
) -> tuple[Score, ...]:
    """Score every method by every metric that applies."""
    return tuple(
        Score(
            method,
            name,
            estimate([pooled], method, METRICS[name]),
            estimate(folds, method, METRICS[name]),
        )
        for method in pooled.outputs
        for name in target.metrics
        if method != "recalibrated" or name in _LOSSES
    )


def weighted_share(chosen: Array, weight: Array) -> float | None:
    return float(weight @ chosen / weight.sum()) if weight.any() else None


def decisions_changed(predictions: Predictions, target: Target) -> float | None:
    """The share of rows whose most likely class differs between TTA and the plain model."""
    if target.is_regression:
        return None
    plain, tta = (predictions.outputs[method].argmax(axis=1) for method in ("plain", "tta"))
    return weighted_share(plain != tta, predictions.weight)


def calibration(
    predictions: Predictions, target: Target, positive: int | None, bins: int = 10
) -> tuple[tuple[Calibration, ...], str]:
    """Calibration curves of the plain model and TTA, and what they are curves of."""
    if not target.has_losses or not predictions.weight.any():
        return (), ""
    kept = predictions.take(predictions.weight > 0)
    curves = []
    for method in ("plain", "tta"):
        output = kept.outputs[method]
        if target.is_regression:
            predicted, observed = output[:, 0], kept.y[:, 0]
            subject = "target" if output.shape[1] == 1 else "first target"
        elif positive is not None:
            predicted, observed = output[:, positive], kept.y == positive
            subject = f"rate of class {target.classes[positive]}"
        else:
            predicted, observed = output.max(axis=1), kept.y == output.argmax(axis=1)
            subject = "rate of the most likely class"
        levels = np.arange(1, bins) / bins
        edges = np.quantile(predicted, levels, weights=kept.weight, method="inverted_cdf")
        index = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
        mass = np.bincount(index, kept.weight)
        x, y = (np.bincount(index, kept.weight * v) / mass for v in (predicted, observed))
        curves.append(Calibration(method, tuple(x.tolist()), tuple(y.tolist())))
    return tuple(curves), subject
