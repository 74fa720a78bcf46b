"""The refit of a baked forest: a ridge regression of its leaves on the labels, solved by rows.

A baked tree sends each row to one leaf, and a forest has far more leaves than rows. So the values
are ``mean + variance * Wᵀ a``, where ``(W variance Wᵀ + 1 / weight) a = y - mean``. A leaf's
variance is ``freedom / (trees * (rows + 10))``, as for a booster.

The forest's own values play no part. They hold every label, so no row could be left out of them.
"""

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.typing import Array
from tabtta.engines.baked.engine import BakedEngine
from tabtta.engines.baked.forest import Words
from tabtta.leaves.ridge import PRIOR_ROWS
from tabtta.noise.law import Noise

FITS = 8  # at once, which fills a vector register
_MAX_STEPS = 30
_SETTLED = 0.01  # the squared error of the solution, as a share of that of the fit


class ForestFit:
    """Conjugate gradients for `FITS` sets of row weights, each call going on from the last."""

    def __init__(
        self, engine: BakedEngine, words: Words, noise: Noise, y: Array, weights: Array
    ) -> None:
        """`weights` is (rows, FITS), with a zero where a fit leaves a row out."""
        trees, n_rows = engine.feature_map.trees, len(y)
        every = np.tile(np.arange(n_rows, dtype=np.int32), trees.n_trees)
        reached = engine.reached(noise, words, n_rows * np.arange(trees.n_trees + 1), every)
        self._reached, self._trees = reached.reshape(-1, trees.n_trees, n_rows), trees
        mass = self._totals(weights).mean(axis=1) / engine.n_draws
        self._variance = 1 / (trees.n_trees * engine.n_draws * (mass + PRIOR_ROWS))
        self._root, self._weight = np.sqrt(weights), weights.sum(axis=0)
        self._mean = y @ weights / self._weight
        self._wanted = self._root * (y[:, None] - self._mean)
        self._dual, self._fitted = np.zeros(weights.shape), np.zeros(weights.shape)

    def fit(self, freedom: float) -> Array:
        """Each fit's `Trees.value`, side by side. Its values need not lie from 0 to 1."""
        residual = direction = self._wanted - self._fitted - self._dual / freedom
        size = np.square(residual).sum(axis=0)
        for _ in range(_MAX_STEPS):
            shift = self._root * self._smoothed(self._root * direction)
            change = shift + direction / freedom
            step = size / (direction * change).sum(axis=0).clip(1e-300, None)
            self._dual += step * direction
            self._fitted += step * shift
            residual = residual - step * change
            size, last = np.square(residual).sum(axis=0), size
            if size.sum() <= _SETTLED * np.square(self._dual / freedom).sum():
                break
            direction = residual + size / last.clip(1e-300, None) * direction
        value = self._totals(self._root * self._dual)
        value *= self._variance[:, None]
        # A common level is left a little off, which would move many rows where they lie close.
        level = (self._root * (self._wanted - self._fitted)).sum(axis=0) / self._weight
        value += (self._mean + level) / self._trees.n_trees
        return value

    def outputs(self, value: Array, fit_of: Array, share: float) -> tuple[Array, Array]:
        """Each row's from the values of one fit: of all the trees, and of this share of them."""
        n_draws, n_trees, n_rows = self._reached.shape
        first, some = (
            np.random.default_rng(0).integers(n_trees, size=n_rows),
            round(share * n_trees),
        )
        whole, part = np.zeros((2, n_rows))
        for tree in range(n_trees):
            own = value[self._reached[:, tree], fit_of].sum(axis=0)
            whole += own
            part += own * ((tree - first) % n_trees < some)
        return whole / n_draws, part * n_trees / (some * n_draws)

    def _totals(self, by_row: Array) -> Array:
        out, by_row = np.zeros((self._trees.n_nodes, FITS), np.float32), by_row.astype(np.float32)
        for tree in range(self._trees.n_trees):
            _add_rows(self._reached, tree, 0, by_row, out)
        return out

    def _smoothed(self, by_row: Array) -> Array:
        out, offsets = np.zeros(by_row.shape, np.float32), self._trees.offsets
        sums = np.empty((np.diff(offsets).max(), FITS), np.float32)
        _through_leaves(
            self._reached, offsets, self._variance, by_row.astype(np.float32), sums, out
        )
        return out / len(self._reached)


@kernel
def _add_rows(reached: Array, tree: int, first: int, by_row: Array, sums: Array) -> None:
    """``sums[leaf - first] += by_row[row]``, for each row's leaf in each draw of one tree."""
    for draw in range(len(reached)):
        for row in range(len(by_row)):
            leaf = np.uint32(reached[draw, tree, row] - first)
            for k in range(FITS):
                sums[leaf, k] += by_row[row, k]


@kernel
def _through_leaves(
    reached: Array, offsets: Array, variance: Array, by_row: Array, sums: Array, out: Array
) -> None:
    """``out += W variance Wᵀ by_row``, a tree at a time so that its `sums` stay in cache."""
    for tree in range(len(offsets) - 1):
        first = offsets[tree]
        sums[: offsets[tree + 1] - first] = 0
        _add_rows(reached, tree, first, by_row, sums)
        for draw in range(len(reached)):
            for row in range(len(by_row)):
                node = np.uint32(reached[draw, tree, row])
                leaf, factor = np.uint32(node - first), variance[node]
                for k in range(FITS):
                    out[row, k] += factor * sums[leaf, k]
