"""The refit of one model: a ridge regression of its leaves on its own loss, under the noise.

It minimises ``loss(base + W value) + Σ (value - centre)² / (2 variance)``. The centre is the
model's own leaves, halved. A leaf's variance is ``freedom / (trees * curvature * (rows + 10))``, so
`freedom` is roughly the number of full Newton steps that further boosting would take.
"""

import numpy as np

from tabtta._utils.typing import Array
from tabtta.engines.exact.engine import ExactEngine
from tabtta.engines.rows import Rows
from tabtta.engines.smoothing import Smoothing
from tabtta.leaves.likelihood import Likelihood
from tabtta.leaves.reach import Reach
from tabtta.noise.law import Noise

_KEPT = 0.5
PRIOR_ROWS = 10
# A step that gains less than 1 on this many rows is the last. The bar rises with their root.
_ROWS_PER_GAIN = 3000
_LONGEST = 3.0  # of a step, behind a link


class LeafFit:
    """Conjugate gradients, each call going on from `value`, where the last one ended."""

    def __init__(
        self, engine: ExactEngine, rows: list[Rows], likelihood: Likelihood, curvature: Array,
        start: Smoothing, n_threads: int = 1,
    ) -> None:  # fmt: skip
        """`curvature` is a usual row's, for each output. Only the shrinkage of `start` counts."""
        self.engine, self._rows, self._likelihood = engine, rows, likelihood
        self._n_threads, trees = n_threads, engine.feature_map.trees
        own, sizes = engine.leaf_values(start), np.diff(trees.offsets)
        own = np.where((trees.feature < 0)[:, None], own, 0)
        weight = np.repeat(likelihood.weight[:, None], len(trees.base), axis=1)
        mass = Reach(engine, start.plain().noise, n_threads).totals(weight, rows)
        # A tree with no split has no mass here, and stays as it is.
        whole, summed = (np.add.reduceat(x, trees.offsets[:-1]) for x in (mass, mass * own))
        mean = np.repeat(summed / whole.clip(1e-300, None), sizes, axis=0)
        moves = ((trees.feature < 0) & np.repeat(sizes > 1, sizes))[:, None]
        self._centre = self.value = np.where(moves, mean + _KEPT * (own - mean), own)

        output = np.repeat(trees.output, sizes)[:, None] + np.arange(own.shape[1])
        per_output = trees.n_trees * own.shape[1] / len(trees.base)
        self._stiffness = per_output * curvature[output] * (mass + PRIOR_ROWS)
        self._noise: Noise | None = None
        self._reached = self.value  # the leaves that the margins are those of

    def fit(self, noise: Noise, freedom: float, max_steps: int) -> Array:
        """The refitted `Trees.value`."""
        if noise is not self._noise or self.value is not self._reached:
            self._noise, self.reach = noise, Reach(self.engine, noise, self._n_threads)
            self._margins = self.reach.margins(self.value, self._rows)
            self._derivatives = self._likelihood(self._margins)
        stiffness, base = self._stiffness / freedom, self.engine.feature_map.trees.base
        least = np.sqrt(len(self._margins) / _ROWS_PER_GAIN)
        last: list[tuple[Array, Array]] = []
        for _ in range(max_steps):
            gradient = self.reach.totals(self._derivatives[0], self._rows)
            direction = gradient / stiffness + (self.value - self._centre)
            if not direction.any():
                break
            shift = self.reach.margins(direction, self._rows) - base
            gain, *step = self._descend([(direction, shift), *last], stiffness)
            last = [(step[0], step[1])]
            if not gain > least:
                break
        self._reached = self.value
        return self.value

    def _descend(
        self, directions: list[tuple[Array, Array]], stiffness: Array
    ) -> tuple[float, Array, Array]:
        """Newton's step among these moves of the leaves and margins: its gain, and its moves."""
        moves, shifts = (
            np.array(each).reshape(len(each), -1) for each in zip(*directions, strict=True)
        )
        gradient, curvature = (each.ravel() for each in self._derivatives)
        held = moves * stiffness.ravel()
        pull, spring = held @ (self.value - self._centre).ravel(), held @ moves.T
        slope, hessian = shifts @ gradient + pull, (shifts * curvature) @ shifts.T + spring
        unit = 1 / np.sqrt(hessian.diagonal().clip(1e-300, None))
        scaled = hessian * unit * unit[:, None] + 1e-9 * np.eye(len(unit))
        step = -unit * np.linalg.solve(scaled, unit * slope)
        shift, fall = (step @ shifts).reshape(self._margins.shape), float(-slope @ step)

        outputs, size = self._likelihood.outputs, 1.0
        if outputs.link != "identity":
            size = _LONGEST / max(_LONGEST, np.abs(shift).max() * outputs.link_scale)
        self._derivatives = self._likelihood(self._margins + size * shift)
        # The curvature is only a guide for softmax and for losses with a kink: see what is left.
        left = -np.vdot(self._derivatives[0], shift) - (pull + size * spring @ step) @ step
        if left < -0.2 * fall or (size == 1 and left > 0.2 * fall):
            size *= fall / max(fall - left, fall / 3)
            self._derivatives = self._likelihood(self._margins + size * shift)
        move = (size * step @ moves).reshape(self.value.shape)
        self.value, self._margins = self.value + move, self._margins + size * shift
        return size * fall / 2, move, size * shift
