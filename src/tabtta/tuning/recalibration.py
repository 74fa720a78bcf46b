"""Fitting a slope and intercepts from predictions to labels."""

from dataclasses import dataclass

import numpy as np

from tabtta._utils.typing import Array

_NEWTON_STEPS = 25


@dataclass(frozen=True)
class Line:
    """``slope * z + intercepts``, where z is (columns, rows): log-odds, or predicted values."""

    slope: float
    intercepts: Array

    def __call__(self, z: Array) -> Array:
        return self.slope * z + self.intercepts[:, None]


def log_softmax(scores: Array) -> Array:
    """Over the first axis. With few classes this layout is several times faster than SciPy's."""
    shifted = scores - scores.max(axis=0)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=0)))


def fit_values(z: Array, y: Array, share: Array, max_slope: float) -> Line:
    """Least squares with one slope for all outputs, from 0 to ``max_slope``."""
    z_mean, y_mean = z @ share, y @ share
    centred = z - z_mean[:, None]
    variance = float((centred**2 @ share).sum())
    slope = float(((centred * y) @ share).sum()) / variance if variance > 0 else 1.0
    slope = min(max(slope, 0.0), max_slope)
    return Line(slope, y_mean - slope * z_mean)


def fit_classes(z: Array, y: Array, share: Array, max_slope: float) -> Line:
    """Multinomial logistic regression by Newton's method, with one slope up to ``max_slope``."""
    n_classes, rows = len(z), np.arange(len(y))
    z = z - z.mean(axis=0)
    prior = np.bincount(y, share, n_classes)
    observed = float(z[y, rows] @ share)
    line = Line(0.5, np.log(prior + 1e-9) - 0.5 * (z @ share))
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
            trial = Line(line.slope + size * step[0], line.intercepts + size * step[1:])
            log_p = log_softmax(trial(z))
            if log_p[y, rows] @ share >= before:
                break
        line = trial
    return line
