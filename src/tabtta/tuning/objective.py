"""Scoring validation predictions, block by block so that every comparison has a standard error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from tabtta._utils.typing import Array
from tabtta.metrics import METRICS
from tabtta.models.outputs import Outputs, Response
from tabtta.tuning.recalibration import Line, fit_classes, fit_values, log_softmax
from tabtta.tuning.validation.sets import ValidationOutput

MAX_SLOPE = 3.0
_BLOCKS = 40
_SCORER_BLOCKS = 10  # each costs a call of the scorer
# A forest's probabilities reach 0 and 1. They are mixed with this much of the class shares.
_BLEND = 0.02


@dataclass(frozen=True)
class Scores:
    """Pseudo-values, one a block: their mean is the score, and their spread its error."""

    search: Array  # what the search maximises
    shown: Array  # what the summary reports


def standard_error(pseudo: Array) -> Array:
    return np.asarray(pseudo.std(axis=-1, ddof=1) / np.sqrt(pseudo.shape[-1]))


class Objective:
    """By default, log-loss or squared error after the best recalibration.

    That is smoother than AUC, and it does not punish smoothing for pulling predictions toward
    their mean, which calibration undoes.
    """

    def __init__(
        self, outputs: Outputs, y: Array, weight: Array | None, groups: Array | None, scoring: Any,
        seed: int,
    ) -> None:  # fmt: skip
        self.outputs, self.y, self.weight = outputs, y, weight
        self.share = np.full(len(y), 1 / len(y)) if weight is None else weight / weight.sum()
        self.classify = outputs.classes is not None
        self._scorer = get_scorer(scoring)
        self._metric = "r2"
        if outputs.classes is not None:
            self._metric = "auc" if len(outputs.classes) == 2 else "accuracy"
            self._prior = np.bincount(y, self.share, len(outputs.classes)) + 1e-9
        else:
            # Outputs in large units must not drown the others.
            self._unit = np.sqrt(self.share @ (y - self.share @ y) ** 2)[:, None]
            self._unit[self._unit == 0] = 1
        self.label = METRICS[self._metric].label
        if scoring is not None:
            self.label = scoring if isinstance(scoring, str) else "score"

        # Whole groups, or else rows sorted by class, are dealt out in turn.
        order = np.random.default_rng(seed).permutation(len(y))
        if groups is not None:
            self._block = order[np.unique(groups, return_inverse=True)[1]]
            self._block = np.unique(self._block, return_inverse=True)[1]
        else:
            order = order[np.argsort(y[order], kind="stable")] if self.classify else order
            self._block = np.argsort(order)
        self.n_blocks = min(_SCORER_BLOCKS if self._scorer else _BLOCKS, int(self._block.max()) + 1)
        self._block %= self.n_blocks

    def scores(self, predicted: ValidationOutput) -> Scores:
        if self._scorer is not None:
            scored = self.shown(predicted)
            return Scores(scored, scored)
        line = self.recalibration(predicted.raw)
        search = _full_forest(predicted, lambda raw: self._fit(line(self._z(raw))))
        if self._metric == "r2":
            return Scores(search, 1 + search)
        if self._metric == "accuracy":
            recalibrated = _full_forest(predicted, lambda raw: self._measure(line(self._z(raw)).T))
            return Scores(search, recalibrated)
        return Scores(search, self.shown(predicted))

    def shown(self, predicted: ValidationOutput) -> Array:
        """The reported score of the predictions as they are."""
        if self._scorer is not None:
            return _full_forest(predicted, self._jackknife)
        if self._metric == "r2":
            return 1 + self.fit_as_is(predicted)
        return _full_forest(predicted, lambda raw: self._measure(self._z(raw).T))

    def fit_as_is(self, predicted: ValidationOutput) -> Array:
        """Minus the log-loss, or the relative squared error, with no recalibration."""
        return _full_forest(predicted, lambda raw: self._fit(self._z(raw)))

    def recalibration(self, raw: Array) -> Line:
        if not self.classify:
            return fit_values(self._z(raw), self.y.T / self._unit, self.share, MAX_SLOPE)
        limit = np.inf if self.outputs.main == "score" else MAX_SLOPE
        return fit_classes(self._z(raw), self.y, self.share, limit)

    def slope_error(self, raw: Array, line: Line) -> float:
        """The standard error of a recalibration's slope, from the slope's score and curvature."""
        z, step = self._z(raw), 0.05
        centre = z @ self.share
        low, middle, high = (
            self._fit(Line(line.slope + h, line.intercepts - h * centre)(z))
            for h in (-step, 0, step)
        )
        curvature = (2 * middle - low - high).mean() / step**2
        return float(standard_error((high - low) / (2 * step)) / max(curvature, 1e-12))

    def spread(self, raw: Array) -> float:
        """The standard deviation of the log-odds or values."""
        z = self._z(raw)
        z = z - z.mean(axis=0) if self.classify else z
        return float(np.sqrt(((z - (z @ self.share)[:, None]) ** 2 @ self.share).sum()))

    def _z(self, raw: Array) -> Array:
        """Log-odds up to a constant, or values in units of the target: (columns, rows)."""
        z = np.ascontiguousarray(self.outputs.respond(raw, self.outputs.main).T)
        if not self.classify:
            return np.asarray(z / self._unit)
        if self.outputs.main == "score":
            return np.vstack([0 * z, z]) if len(z) == 1 else z
        blend = 1e-9 if self.outputs.parts[0][0] == "margin" else _BLEND
        z = np.log((1 - blend) * z + blend * self._prior[:, None])
        return np.asarray(z - z[0] if len(z) == 2 else z)

    def _fit(self, z: Array) -> Array:
        if self.classify:
            each = log_softmax(z)[self.y, np.arange(len(self.y))]
        else:
            each = -((z - self.y.T / self._unit) ** 2).mean(axis=0)
        value = float(each @ self.share)
        return self._pseudo(value, self.share * (each - value))

    def _measure(self, z: Array) -> Array:
        measured = METRICS[self._metric].measure(self.y, z, self.share)
        assert measured is not None
        return self._pseudo(*measured)

    def _pseudo(self, value: float, influence: Array) -> Array:
        return np.asarray(
            value + self.n_blocks * np.bincount(self._block, influence, self.n_blocks)
        )

    def _jackknife(self, raw: Array) -> Array:
        stand_in = (_StoredClassifier if self.classify else _StoredRegressor)(self.outputs, raw)
        if self.classify:
            truth = stand_in.classes_[self.y]
        else:
            truth = self.y[:, 0] if self.outputs.flat else self.y

        def score(rows: Array) -> float:
            weights = {} if self.weight is None else {"sample_weight": self.weight[rows]}
            return float(self._scorer(stand_in, rows, truth[rows], **weights))

        whole = score(np.arange(len(raw)))
        rest = np.array([score(np.flatnonzero(self._block != b)) for b in range(self.n_blocks)])
        if not np.isfinite([whole, *rest]).all():
            raise ValueError(f"scoring={self.label!r} is not a finite number on the tuning rows.")
        return np.asarray(whole + (self.n_blocks - 1) * (rest.mean() - rest))


def _full_forest(predicted: ValidationOutput, score: Callable[[Array], Array]) -> Array:
    whole = score(predicted.raw)
    if not predicted.halves:
        return whole
    halves = np.mean([score(half) for half in predicted.halves], axis=0)
    return np.asarray(whole + predicted.reach * (whole - halves))


class _Stored(BaseEstimator):
    """Answers a scorer from stored output. Its input is row numbers."""

    def __init__(self, outputs: Outputs, raw: Array) -> None:
        self.outputs, self.raw = outputs, raw

    def _respond(self, rows: Array, response: Response) -> Array:
        return self.outputs.respond(self.raw[rows], response)


class _StoredRegressor(RegressorMixin, _Stored):
    def predict(self, rows: Array) -> Array:
        values = self._respond(rows, "value")
        return values[:, 0] if self.outputs.flat else values


class _StoredClassifier(ClassifierMixin, _Stored):
    @property
    def classes_(self) -> Array:
        return np.array(self.outputs.classes)

    def predict(self, rows: Array) -> Array:
        return self.classes_[self.outputs.decide(self._respond(rows, self.outputs.decided_by))]

    def predict_proba(self, rows: Array) -> Array:
        if self.outputs.main == "score":
            raise ValueError("This scoring needs probabilities, and the model has none.")
        return self._respond(rows, self.outputs.main)

    def decision_function(self, rows: Array) -> Array:
        scores = self._respond(rows, self.outputs.main)
        return scores[:, -1] if scores.shape[1] <= 2 else scores
