"""Fitting a slope and intercepts from predictions to labels."""

from dataclasses import dataclass

import numpy as np

from tabtta._utils.typing import Array
from tabtta.losses import Loss
from tabtta.models.outputs import Outputs

_NEWTON_STEPS = 25
_REWEIGHTINGS = 20


@dataclass(frozen=True)
class LabelLine:
    """``slope * z + intercepts``, where z is (columns, rows): log-odds, or raw output."""

    slope: float
    intercepts: Array

    def __call__(self, z: Array) -> Array:
        return self.slope * z + self.intercepts[:, None]


def log_softmax(scores: Array) -> Array:
    """Over the first axis. With few classes this layout is several times faster than SciPy's."""
    shifted = scores - scores.max(axis=0)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=0)))


def fit_values(
    z: Array, y: Array, share: Array, slopes: tuple[float, float], loss: Loss, outputs: Outputs
) -> LabelLine:
    """One slope for all outputs, within ``slopes``, by reweighted least squares.

    `share` weighs each value of `z`, the raw output.
    """

    def total(line: LabelLine) -> float:
        return float((share * loss(y.T, outputs.respond(line(z).T, "value")).T).sum())

    slope = float(np.clip(1, *slopes))
    line = LabelLine(slope, (1 - slope) * (z * share).sum(axis=1) / share.sum(axis=1))
    is_parabola = loss.name == "squared_error" and outputs.link == "identity"
    best = np.inf if is_parabola else total(line)
    for _ in range(1 if is_parabola else _REWEIGHTINGS):
        gradient, curvature = loss.derivatives(y.T, line(z).T, outputs.link, outputs.link_scale)
        weight = share * curvature.T + 1e-300
        goal = line(z) - share * gradient.T / weight
        z_mean, mean = ((x * weight).sum(axis=1) / weight.sum(axis=1) for x in (z, goal))
        centred = z - z_mean[:, None]
        variance = float((weight * centred**2).sum())
        slope = float((weight * centred * goal).sum()) / variance if variance > 0 else 1.0
        slope = float(np.clip(slope, *slopes))
        trial = LabelLine(slope, mean - slope * z_mean)
        if is_parabola:
            return trial
        if not (found := total(trial)) < best:
            break
        line, best, gained = trial, found, best - found
        if gained < 1e-5 * abs(best):
            break
    return line


def fit_classes(z: Array, y: Array, share: Array, max_slope: float) -> LabelLine:
    """Multinomial logistic regression by Newton's method, with one slope up to ``max_slope``."""
    n_classes, rows = len(z), np.arange(len(y))
    z = z - z.mean(axis=0)
    prior = np.bincount(y, share, n_classes)
    observed = float(z[y, rows] @ share)
    line = LabelLine(0.5, np.log(prior + 1e-9) - 0.5 * (z @ share))
    log_p = log_softmax(line(z))
    for _ in range(_NEWTON_STEPS):
        p = np.exp(log_p)
        mass, mean_z = p * share, (p * z).sum(axis=0)
        deviation = z - mean_z
        cross = (mass * deviation).sum(axis=1)
        hessian = np.block(
            [
                [np.array([[(mass * deviation**2).sum()]]), cross[None]],
                [cross[:, None], np.diag(mass.sum(axis=1)) - mass @ p.T],
            ]
        ) + 1e-9 * np.eye(n_classes + 1)
        gradient = np.append(mean_z @ share - observed, mass.sum(axis=1) - prior)
        step = -np.linalg.solve(hessian, gradient)
        if not 0 <= line.slope + step[0] <= max_slope:
            step[0] = min(max(line.slope + step[0], 0.0), max_slope) - line.slope
            step[1:] = -np.linalg.solve(hessian[1:, 1:], gradient[1:] + cross * step[0])
        if -gradient @ step < 1e-8:
            break
        before = log_p[y, rows] @ share
        for size in 0.5 ** np.arange(12):
            trial = LabelLine(line.slope + size * step[0], line.intercepts + size * step[1:])
            log_p = log_softmax(trial(z))
            if log_p[y, rows] @ share >= before:
                break
        line = trial
    return line
