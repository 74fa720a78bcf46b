"""What a reviewer asks beyond the metrics: are the scores calibrated, stable and better ranked?"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.evaluation.outputs import Target
from tabtta.evaluation.report.results import BadRates, Calibration, ObservedShare, Stability
from tabtta.evaluation.scoring import Predictions
from tabtta.summary import ClassShare

_PAIR = ("plain", "tta")
_APPROVAL_RATES = np.arange(1, 51) / 50


def diagnose(
    pooled: Predictions, target: Target, positive: int | None, folds: Sequence[Predictions] = ()
) -> dict[str, Any]:
    """The fields of a `TableResult` that come from the plain and the wrapped predictions."""
    if not pooled.weight.any():
        return {}
    pooled = pooled.take(pooled.weight > 0)
    curves, subject = calibration(pooled, target, positive)
    found: dict[str, Any] = {"calibration": curves, "calibration_of": subject}
    if pooled.decisions:
        found["class_shares"] = class_shares(pooled, target)
    if not target.is_labels:
        found["stability"] = stability(pooled, target, positive)
    if positive is not None:
        found["positive"] = str(target.classes[positive])
        if not target.is_labels and np.ptp(1 * (pooled.y == positive)):
            found["bad_rates"] = bad_rates(folds or [pooled], positive)
    return found


def calibration(
    predictions: Predictions, target: Target, positive: int | None
) -> tuple[tuple[Calibration, ...], str]:
    """Calibration curves of the plain model and TTA, and what they are curves of."""
    if not target.has_losses:
        return (), ""
    curves, y, weight = [], predictions.y, predictions.weight
    for method in _PAIR:
        output = predictions.outputs[method]
        if target.is_regression:
            predicted, observed = output[:, 0], y[:, 0]
            subject = "target" if output.shape[1] == 1 else "first target"
        elif positive is not None:
            predicted, observed = output[:, positive], y == positive
            subject = f"rate of class {target.classes[positive]}"
        else:
            predicted, observed = output.max(axis=1), y == output.argmax(axis=1)
            subject = "rate of the most likely class"
        index = np.searchsorted(_decile_edges(predicted, weight), predicted)
        index = np.unique(index, return_inverse=True)[1]
        mass = np.bincount(index, weight)
        means = (np.bincount(index, weight * values) / mass for values in (predicted, observed))
        curves.append(Calibration(method, *(tuple(each.tolist()) for each in means)))
    return tuple(curves), subject


def class_shares(predictions: Predictions, target: Target) -> tuple[ObservedShare, ...]:
    share = predictions.weight / predictions.weight.sum()
    shares = (
        np.bincount(predictions.decisions[method], share, len(target.classes)).tolist()
        for method in _PAIR
    )
    return with_observed(list(map(ClassShare, map(str, target.classes), *shares)), predictions)


def with_observed(shares: Sequence[ClassShare], rows: Predictions) -> tuple[ObservedShare, ...]:
    observed = np.bincount(rows.y, rows.weight / rows.weight.sum(), len(shares)).tolist()
    return tuple(
        ObservedShare(**vars(share), observed=real)
        for share, real in zip(shares, observed, strict=True)
    )


def stability(predictions: Predictions, target: Target, positive: int | None) -> Stability:
    """The wrapped scores' shares in the plain scores' deciles, for the least stable output."""
    plain, tta = (predictions.outputs[method] for method in _PAIR)
    share, found = predictions.weight / predictions.weight.sum(), []
    for k in [positive] if positive is not None and plain.shape[1] == 2 else range(plain.shape[1]):
        edges = _decile_edges(plain[:, k], share)
        before, after = (
            np.bincount(np.searchsorted(edges, scores[:, k]), share, len(edges) + 1)
            for scores in (plain, tta)
        )
        # An empty bin counts as half a row, or the index would be infinite.
        a, b = (np.where(shares > 0, shares, 0.5 / len(share)) for shares in (before, after))
        if target.is_regression:
            subject = "the prediction" if plain.shape[1] == 1 else f"output {k}"
        else:
            subject = f"the score of class {target.classes[k]}"
        index, shift = (b - a) @ np.log(b / a), np.abs(np.cumsum(after - before)).max()
        bins = (tuple(each.tolist()) for each in (edges, before, after))
        found.append(Stability(subject, float(index), float(shift), *bins))
    return max(found, key=lambda each: each.index)


def bad_rates(parts: Sequence[Predictions], bad: int) -> BadRates:
    """Each fold approves the same share of its own rows, as its scores have a scale of their own.

    Rows with equal scores are approved alike, as if by lot.
    """
    approved = _APPROVAL_RATES * sum(part.weight.sum() for part in parts)
    rates = []
    for method in _PAIR:
        bad_weight = np.zeros(len(approved))
        for part in parts:
            rank = np.unique(part.outputs[method][:, bad], return_inverse=True)[1]
            everyone, bad_ones = (
                np.r_[0, np.bincount(rank, weight).cumsum()]
                for weight in (part.weight, part.weight * (part.y == bad))
            )
            bad_weight += np.interp(_APPROVAL_RATES * everyone[-1], everyone, bad_ones)
        rates.append(tuple((bad_weight / approved).tolist()))
    return BadRates(tuple(_APPROVAL_RATES.tolist()), *rates)


def _decile_edges(scores: Array, weight: Array) -> Array:
    """Up to nine edges, each halfway between two scores so that rounding moves no row across."""
    values, rank = np.unique(scores, return_inverse=True)
    below = np.bincount(rank, weight).cumsum() / weight.sum()
    last = np.unique(np.searchsorted(below, np.arange(1, 10) / 10 - 1e-9))
    last = last[last < len(values) - 1]
    return np.asarray((values[last] + values[last + 1]) / 2)
