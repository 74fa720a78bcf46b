"""From the predictions of several methods on the same rows to the figures of a report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tabtta._utils.typing import Array
from tabtta.evaluation.outputs import Target
from tabtta.evaluation.report.results import Estimate, Score
from tabtta.metrics import METRICS, Metric, class_metrics, half_width, mean_loss
from tabtta.models.outputs import as_columns

BY_METHOD = ("outputs", "decisions", "losses")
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
    decisions: dict[str, Array] = field(default_factory=dict)  # by the model's own rule
    losses: dict[str, Array] = field(default_factory=dict)  # its own, if no other metric is that

    def take(self, index: Array) -> Self:
        outputs, decisions, losses = (
            {method: values[index] for method, values in getattr(self, name).items()}
            for name in BY_METHOD
        )
        rows = self.y[index], outputs, self.weight[index], self.clusters[index]
        return type(self)(*rows, decisions, losses)

    @classmethod
    def from_search(cls, tta: Any, target: Target) -> Self:
        """The validation predictions that a wrapper was tuned on."""
        found, rule = tta.tuning_predictions_, tta._fitted().plan.outputs
        y = as_columns(found.y) if target.is_regression else np.asarray(found.y)
        outputs = {"plain": as_columns(found.plain), "tta": as_columns(found.tta)}
        if target.method == "decision_function":
            outputs = {method: target.align(output, tta) for method, output in outputs.items()}
        weight = np.ones(len(y)) if found.weight is None else found.weight
        decisions = {
            m: rule.decide(output) for m, output in outputs.items() if target.decides(rule)
        }
        return cls(y, outputs, weight, np.arange(len(y)), decisions)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        y, weight, clusters = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("y", "weight", "clusters")
        )
        outputs, decisions, losses = (
            {m: np.concatenate([d[m] for d in each]) for m in each[0] if all(m in d for d in each)}
            for each in ([getattr(part, name) for part in parts] for name in BY_METHOD)
        )
        return cls(y, outputs, weight, clusters, decisions, losses)


def estimate(
    parts: Sequence[Predictions], method: str, metric: Metric, base: str = "plain"
) -> Estimate:
    """The mean over `parts` of a metric and its gain over `base`, where it is defined."""
    values, gains, influences, clusters = [], [], [], []
    for part in parts:
        if not part.weight.any():
            continue
        given = getattr(part, metric.reads)
        plain, other = (metric.measure(part.y, given[m], part.weight) for m in (base, method))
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


def metrics_of(target: Target, positive: int | None, own_loss: str | None) -> dict[str, Metric]:
    """The metrics that apply, with the headline first: for a regressor, its own loss."""
    metrics = {name: METRICS[name] for name in target.metrics}
    if own_loss is not None and own_loss not in metrics:
        own = {own_loss: mean_loss(own_loss)}
        metrics = own | metrics if target.is_regression else metrics | own
    return metrics if positive is None else metrics | class_metrics(positive)


def score_all(
    pooled: Predictions, metrics: dict[str, Metric], folds: Sequence[Predictions] = ()
) -> tuple[Score, ...]:
    """Score every method by every metric that applies to it."""
    return tuple(
        Score(method, name, estimate([pooled], method, metric), estimate(folds, method, metric))
        for method in pooled.outputs
        for name, metric in metrics.items()
        if method in getattr(pooled, metric.reads) and (method != "recalibrated" or name in _LOSSES)
    )


def split_gain(
    pooled: Predictions, name: str, metric: Metric, folds: Sequence[Predictions]
) -> tuple[Score, ...]:
    """What shrinkage, then noise, then refitted leaves add. The parts sum to tuned TTA's gain."""
    steps = {"shrinkage": "shrinkage", "noise": "tta"}
    if "kept" in pooled.outputs:
        steps |= {"noise": "kept", "leaves": "tta"}
    if "shrinkage" not in pooled.outputs:
        return ()
    return tuple(
        Score(part, name, *(estimate(rows, method, metric, base) for rows in ([pooled], folds)))
        for (part, method), base in zip(steps.items(), ["plain", *steps.values()], strict=False)
    )


def weighted_share(chosen: Array, weight: Array) -> float | None:
    return float(weight @ chosen / weight.sum()) if weight.any() else None


def decisions_changed(predictions: Predictions) -> float | None:
    """The share of rows whose class differs between TTA and the plain model."""
    if not predictions.decisions:
        return None
    plain, tta = (predictions.decisions[method] for method in ("plain", "tta"))
    return weighted_share(plain != tta, predictions.weight)
