"""Scoring validation predictions, block by block so that every comparison has a standard error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from tabtta._utils.typing import Array
from tabtta.losses import Loss
from tabtta.metrics import METRICS
from tabtta.models.outputs import Outputs, Response
from tabtta.tuning.recalibration import LabelLine, fit_classes, fit_values, log_softmax
from tabtta.tuning.validation.sets import ValidationOutput

MAX_SLOPE = 3.0
_BLOCKS = 40
_SCORER_BLOCKS = 10  # each costs a call of the scorer
# A forest's probabilities reach 0 and 1. They are mixed with this much of the class shares.
_BLEND = 0.02
_TRANSFORMED = " of the transformed target"


@dataclass(frozen=True)
class Scores:
    """Pseudo-values, one a block: their mean is the score, and their spread its error."""

    search: Array  # what the search maximises
    shown: Array  # what the summary reports


def standard_error(pseudo: Array) -> Array:
    return np.asarray(pseudo.std(axis=-1, ddof=1) / np.sqrt(pseudo.shape[-1]))


@dataclass(frozen=True)
class Goal:
    """What a wrapper is judged by."""

    loss: Loss  # the model's own
    scoring: Any = None  # the user's, which the search then follows
    calibrate: bool | str = True
    class_weight: Array | None = None  # for each class, as the model weighed it in training
    # From the scale that is tuned on to the one that a scorer expects.
    undo: Callable[[Array], Array] | None = None
    floor: Array | None = None  # for each of a regressor's outputs: its zero, if it must stay above

    @property
    def wants_probabilities(self) -> bool:
        """Whether the scoring is a loss of probabilities, which only the labels can calibrate."""
        name = getattr(getattr(get_scorer(self.scoring), "_score_func", None), "__name__", "")
        return "log_loss" in name or "brier" in name


class Objective:
    """By default, the model's own loss after the best line from its output to the labels.

    That is smoother than AUC, and it does not punish smoothing for pulling predictions toward
    their mean, which calibration undoes.
    """

    def __init__(
        self, outputs: Outputs, y: Array, weight: Array | None, groups: Array | None, goal: Goal,
        seed: int, plain: Array,
    ) -> None:  # fmt: skip
        self.outputs, self.y, self.weight, self.goal = outputs, y, weight, goal
        self.share = np.full(len(y), 1 / len(y)) if weight is None else weight / weight.sum()
        self.classify = outputs.classes is not None
        self._scorer = get_scorer(goal.scoring)
        self.loss, self._own_share = goal.loss, self.share
        if outputs.classes is not None:
            self._metric = METRICS["auc" if len(outputs.classes) == 2 else "accuracy"]
            self.label = self._metric.label
            self._prior = np.bincount(y, self.share, len(outputs.classes)) + 1e-9
            if goal.class_weight is not None:
                self._own_share = self.share * goal.class_weight[y]
                self._own_share /= self._own_share.sum()
        elif self.loss.is_known:
            self.loss = self.loss.settled(y, outputs.respond(plain, "value"))
            self.label = "R²" if self.loss.name == "squared_error" else self.loss.label
            self.label += _TRANSFORMED * bool(goal.undo)
            # Outputs in large units must not drown the others.
            self._unit = self.share @ self.loss(y, np.broadcast_to(self.share @ y, y.shape))
            self._unit[self._unit == 0] = 1
        if goal.scoring is not None:
            self.label = goal.scoring if isinstance(goal.scoring, str) else "score"
        # Whole groups, or else rows sorted by class, are dealt out in turn.
        order = np.random.default_rng(seed).permutation(len(y))
        if groups is not None:
            self.block = order[np.unique(groups, return_inverse=True)[1]]
            self.block = np.unique(self.block, return_inverse=True)[1]
        else:
            order = order[np.argsort(y[order], kind="stable")] if self.classify else order
            self.block = np.argsort(order)
        self.n_blocks = min(_SCORER_BLOCKS if self._scorer else _BLOCKS, int(self.block.max()) + 1)
        self.block %= self.n_blocks

    @property
    def loss_label(self) -> str:
        return self.loss.label + _TRANSFORMED * bool(self.goal.undo)

    @property
    def has_loss(self) -> bool:
        return self.loss.is_known and self.outputs.main in ("probability", "value")

    def scores(self, predicted: ValidationOutput, steepest: float = MAX_SLOPE) -> Scores:
        if self._scorer is not None:
            scored = self.shown(predicted)
            return Scores(scored, scored)
        line = self.recalibration(predicted.raw, (0, steepest))
        search = predicted.of_all_trees(lambda raw: self._fit(line(self._z(raw)), self.share))
        if not self.classify:
            return Scores(search, self._in_own_units(search))
        if len(self._prior) == 2:
            return Scores(search, self.shown(predicted))
        return Scores(search, predicted.of_all_trees(lambda raw: self._measure(line(self._z(raw)))))

    def shown(self, predicted: ValidationOutput) -> Array:
        """The reported score of the predictions as they are."""
        if self._scorer is not None:
            return predicted.of_all_trees(self._jackknife)
        if not self.classify:
            return self._in_own_units(self.fit_as_is(predicted))
        return predicted.of_all_trees(lambda raw: self._measure(self._z(raw)))

    def fit_as_is(self, predicted: ValidationOutput) -> Array:
        """Minus the model's own loss, with its class weights; for values, over a constant's."""
        return predicted.of_all_trees(lambda raw: self._fit(self._z(raw), self._own_share))

    def recalibration(self, raw: Array, slopes: tuple[float, float] = (0, MAX_SLOPE)) -> LabelLine:
        if not self.classify:
            share = self.share / self._unit[:, None]
            return fit_values(self._z(raw), self.y.T, share, slopes, self.loss, self.outputs)
        limit = np.inf if self.outputs.main == "score" else slopes[1]
        return fit_classes(self._z(raw), self.y, self.share, limit)

    def slope_error(self, raw: Array, line: LabelLine) -> float:
        """The standard error of a recalibration's slope, from the slope's score and curvature."""
        z, step = self._z(raw), 0.05
        centre = z @ self.share
        low, middle, high = (
            self._fit(LabelLine(line.slope + h, line.intercepts - h * centre)(z), self.share)
            for h in (-step, 0, step)
        )
        curvature = (2 * middle - low - high).mean() / step**2
        return float(standard_error((high - low) / (2 * step)) / max(curvature, 1e-12))

    def deviation(self, raw: Array) -> float:
        """The standard deviation of the log-odds, margins or values."""
        z = self._z(raw)
        z = z - z.mean(axis=0) if self.classify else z / np.sqrt(self._unit)[:, None]
        return float(np.sqrt(((z - (z @ self.share)[:, None]) ** 2 @ self.share).sum()))

    def _z(self, raw: Array) -> Array:
        """Log-odds up to a constant, or a regressor's raw output: (columns, rows)."""
        if not self.classify:
            return np.ascontiguousarray(raw.T)
        z = np.ascontiguousarray(self.outputs.respond(raw, self.outputs.main).T)
        if self.outputs.main == "score":
            return np.vstack([0 * z, z]) if len(z) == 1 else z
        blend = 1e-9 if self.outputs.parts[0][0] == "margin" else _BLEND
        z = np.log((1 - blend) * z + blend * self._prior[:, None])
        return np.asarray(z - z[0] if len(z) == 2 else z)

    def _fit(self, z: Array, share: Array) -> Array:
        if self.classify:
            each = log_softmax(z)[self.y, np.arange(len(self.y))]
        else:
            each = -(self.loss(self.y, self.outputs.respond(z.T, "value")) / self._unit).mean(
                axis=1
            )
        value = float(each @ share)
        return self._pseudo(value, share * (each - value))

    def _in_own_units(self, fit: Array) -> Array:
        return np.asarray(1 + fit if self.loss.name == "squared_error" else fit * self._unit.mean())

    def _measure(self, z: Array) -> Array:
        measured = self._metric.measure(self.y, z.T, self.share)
        assert measured is not None
        return self._pseudo(*measured)

    def _pseudo(self, value: float, influence: Array) -> Array:
        return np.asarray(value + self.n_blocks * np.bincount(self.block, influence, self.n_blocks))

    def _jackknife(self, raw: Array) -> Array:
        outputs = self.outputs
        if self.classify:
            stand_in: Any = _StoredClassifier(outputs, raw)
            truth = stand_in.classes_[self.y]
        else:
            truth, values = self.y, outputs.respond(raw, "value")
            if self.goal.undo:
                truth, values = self.goal.undo(truth), self.goal.undo(values)
            truth, values = (x[:, 0] if outputs.flat else x for x in (truth, values))
            stand_in = _StoredRegressor(values)

        def score(rows: Array) -> float:
            weights = {} if self.weight is None else {"sample_weight": self.weight[rows]}
            return float(self._scorer(stand_in, rows, truth[rows], **weights))

        whole = score(np.arange(len(raw)))
        rest = np.array([score(np.flatnonzero(self.block != b)) for b in range(self.n_blocks)])
        if not np.isfinite([whole, *rest]).all():
            raise ValueError(f"scoring={self.label!r} is not a finite number on the tuning rows.")
        return np.asarray(whole + (self.n_blocks - 1) * (rest.mean() - rest))


# These answer a scorer from stored output. Their input is row numbers.
class _StoredRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, values: Array) -> None:
        self.values = values

    def predict(self, rows: Array) -> Array:
        return np.asarray(self.values[rows])


class _StoredClassifier(ClassifierMixin, BaseEstimator):
    def __init__(self, outputs: Outputs, raw: Array) -> None:
        self.outputs, self.raw = outputs, raw

    def _respond(self, rows: Array, response: Response) -> Array:
        return self.outputs.respond(self.raw[rows], response)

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
