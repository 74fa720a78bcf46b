"""Strengths by column, from the gradient of the validation loss in their logarithms.

The logarithms have a prior: columns of one kind are alike. It outweighs the gradient of a small
table, and yields to that of a column with a true step, whose width goes to zero.
"""

import numpy as np

from tabtta._utils.typing import Array
from tabtta.leaves.likelihood import Likelihood
from tabtta.noise.law import Noise

MOST_ALPHA = 2.0
# The least and the greatest strength to start from, and the greatest of all: alpha, then beta.
_LOW, _HIGH, _MOST = (0.17, 0.05), (0.4, 0.07), (MOST_ALPHA, 1.0)
_FEW_ROWS = 3000  # past which the least falls, as a model of more rows has finer true detail
_WIDER = 1.5  # than the best strength without a refit
_NEGLIGIBLE = 0.005
_STEP = (-2.0, 0.9)
# The prior pulls no harder on a logarithm that is further than this from where it started.
_TAIL = 1.5
# The derivatives are taken at fixed leaves. A refit makes up for about this share of a change.
_ABSORBED = 0.5
_DAMPING = 1.5
# The share of a block's pull on the margins that is left after damping and a refit.
_PULL = 0.7


class Widths:
    def __init__(self, noise: Noise, free: Array, own: list[int], n_rows: int) -> None:
        """The `own` variables get a strength each. The other free ones share one for each kind."""
        numeric = noise.schema.is_numeric
        slot = len(own) + numeric.astype(int)
        slot[own] = np.arange(len(own))
        self.slot_of = np.full(len(free), -1)
        _, first, self.slot_of[free] = np.unique(slot[free], return_index=True, return_inverse=True)
        leaders = np.flatnonzero(free)[first]
        kind = numeric[leaders]
        low, high, most = (np.where(kind, *pair) for pair in (_LOW, _HIGH, _MOST))
        low = low * min(1, _FEW_ROWS / n_rows) ** 0.7
        self._at = self._start = np.log(np.clip(_WIDER * noise.strengths[leaders], low, high))
        self._most, self._last = np.log(most), np.zeros(len(kind))
        self._prior = np.linalg.inv(np.eye(len(kind)) + np.equal.outer(kind, kind))
        self.noise = noise
        self._update()

    def step(
        self, slopes: Array, margins: Array, likelihood: Likelihood, block: Array
    ) -> tuple[float, Array]:
        """Take a Gauss-Newton step. `slopes` are the margins' derivatives, (slots, rows, outputs).

        Gives the gain that it promises, and what to add to the new margins so that each block's
        are, to first order, those of strengths that were chosen without its labels.
        """
        gradient, curvature = likelihood.scaled_at(margins)(margins)
        slopes = _beyond_a_line(slopes, margins, curvature)
        order = np.argsort(block, kind="stable")
        blocks = np.split(order, np.flatnonzero(np.diff(block[order])) + 1)
        gradients, hessians = [], []
        for rows in blocks:
            own = slopes[:, rows].reshape(len(slopes), -1).astype(np.float64)
            gradients.append(own @ gradient[rows].ravel())
            hessians.append((1 - _ABSORBED) * (own * curvature[rows].ravel()) @ own.T)
        hessian, prior = sum(hessians), self._prior
        slope = sum(gradients) + prior @ (self._at - self._start).clip(-_TAIL, _TAIL)
        step = np.clip(-np.linalg.solve(hessian + _DAMPING * prior, slope), *_STEP)
        # A step that turns back has overshot.
        step = np.minimum(np.where(step * self._last < 0, step / 2, step), self._most - self._at)

        correction = np.zeros(margins.shape)
        for rows, own_gradient, own_hessian in zip(blocks, gradients, hessians, strict=True):
            without = np.linalg.solve(hessian - own_hessian + prior, own_gradient)
            correction[rows] = _PULL * np.tensordot(without.clip(-1, 1), slopes[:, rows], 1)
        self._at, self._last = self._at + step, step
        self._update()
        return float(-slope @ step / 2), correction

    def _update(self) -> None:
        found = np.append(rounded(np.exp(self._at)), 0)
        strengths = np.where(self.slot_of >= 0, found[self.slot_of], self.noise.strengths)
        self.noise = self.noise.at(strengths)


def rounded(strengths: Array) -> Array:
    return np.array([float(f"{x:.2g}") * (x > _NEGLIGIBLE) for x in strengths])


def _beyond_a_line(slopes: Array, margins: Array, curvature: Array) -> Array:
    """The slopes without what a calibration would undo: an intercept each, and one factor."""
    share = curvature / curvature.sum(axis=0).clip(1e-300, None)
    slopes = slopes - np.einsum("srk,rk->sk", slopes, share).astype(np.float32)[:, None]
    centred = margins - (share * margins).sum(axis=0)
    along = np.einsum("srk,rk->s", slopes, curvature * centred)
    along /= max(np.vdot(curvature, centred**2), 1e-300)
    slopes -= along.astype(np.float32)[:, None, None] * centred.astype(np.float32)
    return np.asarray(slopes)
