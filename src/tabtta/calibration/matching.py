"""Maps that give smoothed output the distribution of the plain model's. They need no labels.

`raw` and `plain` are the two outputs for the same rows, and `share` is each row's weight, summing
to one.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, softmax

from tabtta._utils.typing import Array
from tabtta.calibration.maps import Calibration, Line, QuantileMap
from tabtta.models.outputs import Outputs

# Ranks are cut into bins of equal width in normal scores, so that the tails are followed too.
_EDGES = np.concatenate([[0], ndtr(np.linspace(-3, 3, 49)), [1]])
_MIDDLES = (_EDGES[:-1] + _EDGES[1:]) / 2
# The part of a mapped probability that is its rank. It keeps an order among the model's ties.
_TIE_BREAK = 1e-3
_RANKS = np.arange(1, 20) / 20
# How many of those cut-offs the model's own counts for: at first, and then until it holds.
OWN_CUTOFF = (10.0, 60.0, 1000.0)
# Predicted shares are matched through probabilities raised to this power, which are smooth.
_SHARPNESS = 16.0
_PERCENTILES = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95)


def quantiles(values: Array, share: Array, ranks: Array) -> Array:
    order = np.argsort(values)
    return np.asarray(np.interp(ranks, np.cumsum(share[order]) - share[order] / 2, values[order]))


def bin_means(columns: Array, share: Array) -> Array:
    """Each column's mean within each bin of its own ranks: (columns, bins)."""
    means = []
    for values in columns.T:
        order = np.argsort(values)
        mass, total = (np.append(0, np.cumsum(x[order])) for x in (share, share * values))
        means.append(np.diff(np.interp(_EDGES, mass, total)) / np.diff(_EDGES))
    return np.array(means)


def through_means(inputs: Array, outputs: Array) -> QuantileMap:
    """The map from one set of `bin_means` to another."""
    knots = []
    for x, y in zip(np.sort(inputs), np.sort(outputs.clip(0, 1)), strict=True):
        y = y + _TIE_BREAK * (_MIDDLES - y)
        x, tied = np.unique(x.clip(0, 1).round(9), return_inverse=True)
        y = np.bincount(tied, y * np.diff(_EDGES)) / np.bincount(tied, np.diff(_EDGES))
        low, high = [0.0] * int(x[0] > 0), [1.0] * int(x[-1] < 1)
        knots.append([(*low, *each.tolist(), *high) for each in (x, y)])
    return QuantileMap(*zip(*knots, strict=True))


def with_shares(found: QuantileMap, raw: Array, plain: Array, share: Array) -> QuantileMap:
    """The map with each of many classes scaled, so that it is predicted as often as before."""
    if found.width == 1:
        return found
    mapped, target = (np.log(each.clip(1e-9, None)) for each in (found(raw), plain))
    factors = np.exp((shift := _shift_to_shares(mapped, target, share)) - shift.max())
    scaled = (
        tuple(np.multiply(y, f).tolist()) for y, f in zip(found.outputs, factors, strict=True)
    )
    return replace(found, outputs=tuple(scaled))


def matching_line(
    outputs: Outputs, raw: Array, plain: Array, share: Array, own: float = OWN_CUTOFF[0]
) -> Line:
    """The line on margins or scores that moves the share of rows past any cut-off least."""
    if outputs.classes is not None and raw.shape[1] > 1:
        return _line_of_many(raw * outputs.link_scale, plain * outputs.link_scale, share, outputs)
    if raw.shape[1] > 1:
        sizes = [np.sqrt((share @ (z - share @ z) ** 2).sum()) for z in (raw, plain)]
        slope = float(sizes[1] / sizes[0]) if min(sizes) > 0 else 1.0
        return Line(slope, tuple((share @ (plain - slope * raw)).tolist()))
    ranks, weight = _RANKS, np.ones(len(_RANKS))
    if outputs.classes is not None:
        passing = predicted_shares(outputs, plain, share)
        n_rows = passing.min() * len(share)
        ranks = np.append(ranks, np.clip(passing[0], 1 / len(share), 1 - 1 / len(share)))
        weight = np.append(weight, own * n_rows / (n_rows + 3))
    x, y = (quantiles(z[:, 0], share, ranks) for z in (raw, plain))
    # An error in the score moves more rows where they lie close together; a rare side counts more.
    reach = np.minimum(ranks, 1 - ranks).clip(None, 0.15) * 0.7
    low, high = (quantiles(plain[:, 0], share, ranks + each) for each in (-reach, reach))
    density = reach / np.maximum(high - low, 0.05 * np.ptp(y) + 1e-12)
    weight = weight * density**2 / (ranks * (1 - ranks))
    x_mean, y_mean = (np.average(z, weights=weight) for z in (x, y))
    moved = weight @ ((x - x_mean) * (y - y_mean))
    slope = float(moved / (weight @ (x - x_mean) ** 2)) if np.ptp(x) > 0 < np.ptp(y) else 1.0
    return Line(slope, (float(y_mean - slope * x_mean),))


def matching_map(outputs: Outputs, raw: Array, plain: Array, share: Array) -> Calibration:
    if outputs.parts[0][0] != "probability":
        return matching_line(outputs, raw, plain, share)
    found = through_means(bin_means(raw, share), bin_means(plain, share))
    return with_shares(found, raw, plain, share)


def line_to_mean(outputs: Outputs, raw: Array, plain: Array, share: Array, slope: float) -> Line:
    """The line of this slope after which the mean prediction is the plain model's."""
    (part, width), classify = outputs.parts[0], outputs.classes is not None
    blend = (1.0, (0.0,)) if part == "probability" else None

    def linked_mean(output: Array) -> Array:
        mean = share @ outputs.respond(output, outputs.main)
        if part == "score" or not (classify or outputs.link != "identity"):
            return mean
        odds = outputs.link == "sigmoid" or (classify and width == 1)
        linked = logit(mean[-width:].clip(1e-12, 1 - 1e-12)) if odds else np.log(mean + 1e-300)
        return np.asarray(linked / outputs.link_scale)

    shift, goal = np.zeros(width) if blend else (1 - slope) * (share @ raw), linked_mean(plain)
    for _ in range(50):
        step = goal - linked_mean(Line(slope, tuple(shift), blend=blend)(raw))
        shift = (shift + step).clip(-5, 5) if blend else shift + step
        if np.abs(step).max() < 1e-4:
            break
    return Line(slope, tuple(shift.tolist()), blend=blend)


class Needed(NamedTuple):
    """The map that a model needs on some made-up rows, and its mean input there."""

    map: Calibration
    centre: Array


def transferred(calibration: Calibration, source: Needed, target: Needed) -> Calibration:
    """One model's calibration for another, given the maps that both need on the same made-up rows.

    It is ``target(source⁻¹(calibration(x)))``, so what the made-up rows get wrong cancels.
    """
    if source.map == target.map:
        return calibration
    maps = calibration, source.map, target.map
    lines = [each for each in maps if isinstance(each, Line)]
    if len(lines) == 3:
        own, before, after = lines
        ratio = after.slope / before.slope
        shift = np.add(after.intercept, ratio * np.subtract(own.intercept, before.intercept))
        # A correction of the slope turns the line about each model's own centre.
        shift -= ratio * (own.slope - before.slope) * (target.centre - source.centre)
        return replace(own, slope=own.slope * ratio, intercept=tuple(shift.tolist()))
    curves = [each.knots for each in maps if isinstance(each, QuantileMap)]
    if len(curves) < 3:
        return target.map
    knots = []
    for (x, y), (x_before, y_before), (x_after, y_after) in zip(*curves, strict=True):
        # The two models' scores may lie far apart, so the correction is carried over by rank.
        ranks = np.linspace(0, 1, len(x_before))
        needed = np.interp(np.interp(x_before, x, y), y_before, x_before)
        error = np.diff(logit(np.array([x_before, needed]).clip(1e-6, 1 - 1e-6)), axis=0)[0]
        error = np.interp(np.linspace(0, 1, len(x_after)), ranks, error)
        moved = np.sort(np.interp(expit(logit(x_after) + error), x_after, y_after))
        moved += _TIE_BREAK * (y_after - moved)
        knots.append((tuple(x_after.tolist()), tuple(moved.tolist())))
    return QuantileMap(*zip(*knots, strict=True))


def predicted_shares(outputs: Outputs, raw: Array, share: Array) -> Array:
    """How often each class is predicted, by the model's own rule."""
    decided = outputs.decide(outputs.respond(raw, outputs.decided_by))
    return np.bincount(decided, share, len(outputs.classes or ()))


def cutoff_shift(scores: Array, plain: Array, share: Array) -> float:
    """The largest change in the share of rows above a cut-off, at seven of `plain`'s percentiles.

    A cut-off that falls on tied scores is put halfway to the next one up.
    """
    distinct = np.unique(plain)
    below = np.searchsorted(distinct, quantiles(plain, share, np.array(_PERCENTILES)), "right") - 1
    below = below.clip(0, max(len(distinct) - 2, 0))
    cutoffs = (distinct[below] + distinct.take(below + 1, mode="clip")) / 2
    return float(
        np.abs(share @ (1.0 * (scores[:, None] > cutoffs) - (plain[:, None] > cutoffs))).max()
    )


def _line_of_many(raw: Array, plain: Array, share: Array, outputs: Outputs) -> Line:
    """The slope keeps the mean lead of the first class over the second."""

    def lead(z: Array) -> float:
        return float(share @ np.diff(np.partition(z, -2)[:, -2:])[:, 0])

    slope, shift = 1.0, np.zeros(raw.shape[1])
    for _ in range(3):
        slope *= lead(plain) / max(lead(slope * raw + shift), 1e-12) or 1.0
        shift = share @ (plain - slope * raw)
        shift += _shift_to_shares(slope * raw + shift, plain, share)
    return Line(slope, tuple((shift / outputs.link_scale).tolist()))


def _shift_to_shares(scores: Array, plain: Array, share: Array) -> Array:
    """What to add to each class's log-probability. A class that hardly ever wins gets little."""

    def wins(z: Array) -> Array:
        return np.asarray(share @ softmax(_SHARPNESS * z, axis=1))

    goal, shift, one_row = wins(plain), np.zeros(plain.shape[1]), 1 / len(share)
    rate, last = np.full(len(shift), 0.4), np.zeros(len(shift))
    for _ in range(30):
        miss = np.log((goal + one_row) / (wins(scores + shift) + one_row))
        miss -= shift * one_row / (goal + one_row)
        if np.abs(miss).max() < 0.005:
            break
        rate[miss * last < 0] /= 2  # it went too far
        shift, last = shift + rate * miss, miss
    return shift
