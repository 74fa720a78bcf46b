"""The search with a forest's leaves refitted, which needs no clones.

A row is predicted by the trees that did not draw it, with leaves that were fitted without its fold.
The wrapper gets the mean of the folds' leaves, whose scores are distributed as those were.
"""

from dataclasses import replace

import numpy as np

from tabtta._utils.progress import doing
from tabtta._utils.typing import Array
from tabtta.calibration.matching import cutoff_shift
from tabtta.columns.data import LabelledData
from tabtta.engines.baked.engine import BakedEngine
from tabtta.engines.base import Engine
from tabtta.engines.smoothing import Smoothing
from tabtta.leaves.forest import FITS, ForestFit
from tabtta.noise.law import Noise
from tabtta.tuning.judge import MAX_SHIFT, Judge
from tabtta.tuning.objective import Scores
from tabtta.tuning.refit import Refit, until_no_better
from tabtta.tuning.refit_rows import folds_of_rows, row_weights
from tabtta.tuning.search import best_of
from tabtta.tuning.validation.sets import ValidationOutput

FREEDOMS = (4, 16, 64)
_WIDE = (0.3, 0.03)  # alpha and beta, which are tried beside the best strengths without a refit


class ForestSearch:
    lead = 1.0  # in standard errors, over the best smoothing without a refit

    def __init__(self, judge: Judge, data: LabelledData, start: Smoothing) -> None:
        """`start` has the best strengths without a refit."""
        engine = judge.validation.engine
        assert isinstance(engine, BakedEngine)
        self.judge, self._engine, self._start, self._y = judge, engine, start, data.target
        self._words, self._fold = engine.prepare(data.table), folds_of_rows(data, FITS)
        weight = row_weights(data, judge.objective.goal)
        self._weights = weight[:, None] * (self._fold[:, None] != np.arange(FITS))

    def scores_of(self, smoothing: Smoothing) -> Scores:
        if smoothing.is_plain:
            return self.judge.scores_of(smoothing)
        return self._scores(self.judge.validation.predict(smoothing))

    def run(self, free: Array, ranked: list[int]) -> tuple[Refit, Array]:
        """The refit, and the optimism of the choice among refits."""
        doing("refitting the leaves")
        noise = self._start.noise
        tried = self._tries(noise)
        best = max(each.scores.search.mean() for each in tried)
        is_ahead = best > self.scores_of(self._start).search.mean()
        if is_ahead and free.any():
            wide = np.where(noise.schema.is_numeric, *_WIDE)
            tried += self._tries(noise.at(np.where(free, wide, noise.strengths)))
        tried = [each for each in tried if each.is_steady] or tried
        chosen, optimism = best_of([each.scores for each in tried])
        return tried[chosen], optimism

    def _tries(self, noise: Noise) -> list[Refit]:
        """Give the leaves more freedom for as long as that is better."""
        fit = ForestFit(self._engine, self._words, noise, self._y, self._weights)
        return until_no_better(self._refit(noise, fit, freedom) for freedom in FREEDOMS)

    def _refit(self, noise: Noise, fit: ForestFit, freedom: float) -> Refit:
        """Leaves must be probabilities, so they are squeezed. The quantile map undoes that."""
        trees, validation = self._engine.feature_map.trees, self.judge.validation
        values = fit.fit(freedom)
        own = trees.n_trees * values.mean(axis=1, keepdims=True, dtype=np.float64)
        low, high = min(own.min(), 0), max(own.max(), 1)
        leaves = np.where(trees.feature[:, None] < 0, (own - low) / (high - low), 0).round(5)
        rows, smoothing = validation.rows, Smoothing(noise)
        found = validation.predict(replace(smoothing, leaves=values))
        found = found.mapped(lambda raw: np.take_along_axis(raw, self._fold[rows, None], axis=1))
        # These trees cancel one another's errors, so a share of them is noisier than its halves
        # show. The way from a share to all of them is measured, on trees that drew the row or not.
        whole, part = (x[rows] for x in fit.outputs(values, self._fold, 1 - found.reach))
        like_whole = np.interp(found.raw, np.sort(part), np.sort(whole))
        # Where scores lie close together, a small doubt about them moves many rows past a cut-off.
        doubt = cutoff_shift(whole, like_whole[:, 0], self.judge.objective.share)

        def squeezed(raw: Array) -> Array:
            return np.asarray((raw - low) / (high - low)).clip(0, 1)

        output = replace(found.mapped(squeezed), like_whole=squeezed(like_whole))
        found_leaves: dict[Engine, Array] = {self._engine: leaves / trees.n_trees}
        return Refit(smoothing, found_leaves, output, self._scores(output), doubt <= MAX_SHIFT)

    def _scores(self, output: ValidationOutput) -> Scores:
        """After the quantile map, as only there are squeezed leaves on the scale of others."""
        return self.judge.scores(output.mapped(self.judge.calibrator.fit(output)))
