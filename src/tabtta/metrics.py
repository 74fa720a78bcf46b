"""Weighted metrics, each with the influence of every row on it.

A metric's sampling error is, to first order, the sum of its rows' influences. So the error of a
difference between two models on the same rows is the sum of the differences of influences, which
gives a paired interval with no resampling. For AUC this is DeLong's method.

`y` holds class positions with outputs of shape (rows, classes), or both are (rows, targets).
Decisions are class positions too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from tabtta._utils.typing import Array


class Measured(NamedTuple):
    value: float
    influence: Array


@dataclass(frozen=True)
class Metric:
    label: str
    sign: int  # 1 where higher is better, -1 for a loss
    measure: Callable[[Array, Array, Array], Measured | None]  # None where it is undefined
    reads: Literal["outputs", "decisions", "losses"] = "outputs"


def half_width(influence: Array, clusters: Array) -> float | None:
    """Half the width of the 95% interval, with the rows of a cluster taken as one draw."""
    totals = np.bincount(clusters, influence)[np.bincount(clusters) > 0]
    n = len(totals)
    if n < 2:
        return None
    return float(special.stdtrit(n - 1, 0.975) * np.sqrt(n / (n - 1) * (totals @ totals)))


def _mean(values: Array, weight: Array) -> Measured:
    share = weight / weight.sum()
    mean = float(share @ values)
    return Measured(mean, share * (values - mean))


def _average(parts: Sequence[Measured | None]) -> Measured | None:
    defined = [part for part in parts if part is not None]
    if not defined:
        return None
    values, influences = zip(*defined, strict=True)
    return Measured(float(np.mean(values)), np.mean(influences, axis=0))


def _binary_auc(positive: Array, score: Array, weight: Array) -> Measured | None:
    ups, downs = weight * positive, weight * ~positive
    if not ups.any() or not downs.any():
        return None
    rank = np.unique(score, return_inverse=True)[1]

    def share_below(mass: Array) -> Array:
        at = np.bincount(rank, mass) / mass.sum()
        return np.asarray((np.cumsum(at) - at / 2)[rank])

    of_ups, of_downs = _mean(share_below(downs), ups), _mean(1 - share_below(ups), downs)
    return Measured(of_ups.value, of_ups.influence + of_downs.influence)


def _auc(y: Array, output: Array, weight: Array) -> Measured | None:
    """With more than two classes, the mean of each present class against the rest."""
    classes = [1] if output.shape[1] == 2 else range(output.shape[1])
    return _average([_binary_auc(y == k, output[:, k], weight) for k in classes])


def _gini(y: Array, output: Array, weight: Array) -> Measured | None:
    auc = _auc(y, output, weight)
    return None if auc is None else Measured(2 * auc.value - 1, 2 * auc.influence)


def _ks(y: Array, output: Array, weight: Array) -> Measured | None:
    """The largest gap between the two classes' shares above a cut-off.

    The gap is flat in the cut-off where it is largest, so the influences take that as fixed.
    """
    ups, downs = weight * (y == 1), weight * (y != 1)
    if not ups.any() or not downs.any():
        return None
    rank = np.unique(output[:, 1], return_inverse=True)[1]
    gaps = np.bincount(rank, downs / downs.sum() - ups / ups.sum()).cumsum()
    widest = np.abs(gaps).argmax()
    of_ups, of_downs = (_mean(1.0 * (rank > widest), mass) for mass in (ups, downs))
    influence = np.sign(gaps[widest]) * (of_ups.influence - of_downs.influence)
    return Measured(abs(of_ups.value - of_downs.value), influence)


def _log_loss(y: Array, output: Array, weight: Array) -> Measured:
    chance = output[np.arange(len(y)), y]
    return _mean(-np.log(np.maximum(chance, np.finfo(float).eps)), weight)


def _brier(y: Array, output: Array, weight: Array) -> Measured:
    errors = ((output - (y[:, None] == np.arange(output.shape[1]))) ** 2).sum(axis=1)
    return _mean(errors / 2 if output.shape[1] == 2 else errors, weight)


def _accuracy(y: Array, output: Array, weight: Array) -> Measured:
    decided = output if output.ndim == 1 else output.argmax(axis=1)
    return _mean(1.0 * (decided == y), weight)


def _rmse(y: Array, output: Array, weight: Array) -> Measured | None:
    def root(squared: Measured) -> Measured:
        value = float(np.sqrt(squared.value))
        return Measured(value, squared.influence / (2 * value)) if value else squared

    return _average([root(_mean(errors**2, weight)) for errors in (y - output).T])


def _r2(y: Array, output: Array, weight: Array) -> Measured | None:
    def explained(truth: Array, predicted: Array) -> Measured | None:
        if np.ptp(truth[weight > 0]) == 0:
            return None
        error = _mean((truth - predicted) ** 2, weight)
        spread = _mean((truth - _mean(truth, weight).value) ** 2, weight)
        ratio = error.value / spread.value
        return Measured(1 - ratio, (ratio * spread.influence - error.influence) / spread.value)

    return _average([explained(*pair) for pair in zip(y.T, output.T, strict=True)])


METRICS = {
    "auc": Metric("AUC", 1, _auc),
    "gini": Metric("Gini", 1, _gini),
    "ks": Metric("KS", 1, _ks),
    "log_loss": Metric("log-loss", -1, _log_loss),
    "brier": Metric("Brier", -1, _brier),
    "accuracy": Metric("accuracy", 1, _accuracy, "decisions"),
    "r2": Metric("R²", 1, _r2),
    "rmse": Metric("RMSE", -1, _rmse),
}


def class_metrics(position: int) -> dict[str, Metric]:
    """The precision and the recall of one class."""

    def share_among(hit: Array, among: Array, weight: Array) -> Measured | None:
        weight = weight * (among == position)
        return _mean(1.0 * (hit == position), weight) if weight.any() else None

    return {
        "precision": Metric("precision", 1, share_among, "decisions"),
        "recall": Metric("recall", 1, lambda y, d, weight: share_among(d, y, weight), "decisions"),
    }


def mean_loss(label: str) -> Metric:
    """The mean of losses that are given for each row."""

    def measure(y: Array, losses: Array, weight: Array) -> Measured | None:
        losses = np.where(weight > 0, losses, 0)
        return _mean(losses, weight) if np.isfinite(losses).all() else None

    return Metric(label, -1, measure, "losses")


def metric_label(metric: str) -> str:
    return METRICS[metric].label if metric in METRICS else metric
