"""Holding a smoothing against the plain model, on one set of validation rows."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from tabtta._utils.typing import Array
from tabtta.calibration.matching import cutoff_shift, predicted_shares
from tabtta.columns.data import LabelledData
from tabtta.engines.smoothing import Smoothing
from tabtta.tuning.calibrate import Basis, Calibrator, can_calibrate
from tabtta.tuning.objective import MAX_SLOPE, Goal, Objective, Scores, standard_error
from tabtta.tuning.validation.sets import HeldOut, NoValidationRows, ValidationOutput, ValidationSet

MIN_ROWS = 100
MIN_MINORITY = 10
MIN_GROUPS = 5
_RUNS = 10
_FEW = 500  # rows outside the largest class
# The share of the model's own loss that a clearly better ranking may cost.
TOLERANCE = 0.005
USUAL_ERROR = 0.03  # the share of absolute error that a better squared error may cost
# The share of rows that may cross a cut-off on balance, beyond what chance explains.
MAX_SHIFT = 0.04
CLASS_SHIFT = 0.15  # likewise, as a share of the rows that are predicted in a class
# That does not hold for a class that is predicted only this share of the times that it occurs.
_HARDLY_PREDICTED = 0.1
_DIP = 0.002  # a mean depth below zero that does not count, in standard deviations of the target


def minority(y: Array) -> int:
    return int(len(y) - np.bincount(y).max())


def require_enough(target: Array, weight: Array | None) -> None:
    target = target if weight is None else target[weight > 0]
    if len(target) < MIN_ROWS:
        raise NoValidationRows(f"a search needs {MIN_ROWS} rows and there are {len(target)}")
    if target.ndim == 1 and (few := minority(target)) < MIN_MINORITY:
        raise NoValidationRows(
            f"a search needs {MIN_MINORITY} rows outside the largest class and there are {few}"
        )


class Judge:
    def __init__(
        self, validation: ValidationSet, data: LabelledData, goal: Goal, start: Smoothing
    ) -> None:
        y, weight = data.target[validation.rows], data.weight_of(validation.rows)
        require_enough(y, weight)
        groups = None if data.groups is None else data.units[validation.rows]
        if validation.in_runs:
            groups = validation.rows * _RUNS // len(data)
        if groups is not None and len(np.unique(groups)) < MIN_GROUPS:
            groups = None  # too few to measure an error by
        self.validation, self.plain = validation, validation.predict(start.plain())
        self._given = data, goal, start
        outputs, seed = validation.engine.outputs, start.noise.seed
        self.objective = objective = Objective(
            outputs, y, weight, groups, goal, seed, self.plain.raw
        )

        basis: Basis = "scores" if objective.classify or not objective.has_loss else "capped"
        if objective.has_loss and (goal.calibrate == "labels" or goal.wants_probabilities):
            basis = "labels" if validation.certain else "capped"
        self.calibrator = Calibrator(validation, objective, self.plain, basis)
        self._calibrates = bool(goal.calibrate) and can_calibrate(outputs)
        self.keeps_cutoffs = bool(goal.calibrate) and objective.classify and basis == "scores"

    def of_first(self, n_rows: int) -> "Judge":
        """The judge of as few of the models as have this many rows between them."""
        validation = self.validation
        if not isinstance(validation, HeldOut):
            return self
        # Forward-only folds end with the latest. Clones are in reverse order already.
        order = range(len(validation.parts))[:: 1 if validation.are_clones else -1]
        sizes = np.cumsum([len(validation.parts[i].rows) for i in order])
        fewer = validation.only(order[: np.searchsorted(sizes, n_rows) + 1])
        y = self._given[0].target[fewer.rows]
        # A rare class needs every row that there is.
        if len(fewer.parts) == len(order) or (y.ndim == 1 and minority(y) < _FEW):
            return self
        return Judge(fewer, *self._given)

    def scores(self, output: ValidationOutput) -> Scores:
        """What the search goes by, from output that is not yet calibrated."""
        objective, calibrator = self.objective, self.calibrator
        if objective.goal.scoring is None:
            steepest = MAX_SLOPE if objective.classify else calibrator.steepest(output.raw)
            return objective.scores(output, steepest)
        if self._calibrates and output is not self.plain:
            output = output.mapped(calibrator.fit(output))
        return objective.scores(output)

    def scores_of(self, smoothing: Smoothing) -> Scores:
        return self.scores(self.plain if smoothing.is_plain else self.validation.predict(smoothing))

    def gains(self, output: ValidationOutput) -> Array:
        """In the reported score, block by block."""
        return np.asarray(self.objective.shown(output) - self._plain_shown)

    def calibrated(
        self, smoothing: Smoothing, output: ValidationOutput
    ) -> Iterable[tuple[Smoothing, ValidationOutput]]:
        """What could be deployed, best first."""
        return (
            self.calibrator.tries(smoothing, output) if self._calibrates else [(smoothing, output)]
        )

    def loss_change(self, output: ValidationOutput) -> float:
        """How much the model's own loss rises, as a share of it."""
        before, after = (self.objective.fit_as_is(each).mean() for each in (self.plain, output))
        return float(after / before - 1) if before else 0.0

    def harms(self, output: ValidationOutput) -> bool:
        """Whether this calibrated output is worse than the model's, or moves a cut-off or sign."""
        objective, gains = self.objective, self.gains(output)
        is_clear = gains.mean() > 2 * standard_error(gains)
        # What holds in some runs of a table and not in others says little about the next.
        if not gains.mean() >= 0 or (self.validation.in_runs and not is_clear):
            return True
        by_loss = objective.goal.scoring is None and objective.has_loss
        if by_loss and self.loss_change(output) > TOLERANCE * is_clear:
            return True
        if not objective.classify:
            doubtful = by_loss and not is_clear and self._narrows_too_far(output)
            return doubtful or self._spoils_values(output, by_loss)
        return self.keeps_cutoffs and self._moves_cutoffs(output)

    @cached_property
    def _plain_shown(self) -> Array:
        return self.objective.shown(self.plain)

    def _narrows_too_far(self, output: ValidationOutput) -> bool:
        """Whether predictions that the labels want further apart come closer together still."""
        objective = self.objective
        if objective.deviation(output.raw) > 0.97 * objective.deviation(self.plain.raw):
            return False
        return objective.recalibration(output.raw).slope > 1.15

    def _spoils_values(self, output: ValidationOutput, by_loss: bool) -> bool:
        objective, y = self.objective, self.objective.y
        before, after = (objective.outputs.respond(x.raw, "value") for x in (self.plain, output))
        if (floor := objective.goal.floor) is not None:
            # A booster of a target with many zeros dips below them by itself, but not often.
            few, more = (
                objective.share @ (x < floor - 1e-6 * x.std(axis=0)) for x in (before, after)
            )
            if (more > few + np.sqrt(few / len(y))).any():
                return True
            # Clones dip more often than their model, which the depth of the dips gives away.
            depth, deeper = (objective.share @ (floor - x).clip(0, None) for x in (before, after))
            if (deeper > np.maximum(1.1 * depth, depth + _DIP * y.std(axis=0))).any():
                return True
        if not (by_loss and objective.loss.name == "squared_error"):
            return False
        # A few large errors can decide squared error, while the usual row gets worse.
        errors = [objective.share @ np.abs(each - y) for each in (before, after)]
        return bool((errors[1] > (1 + USUAL_ERROR) * errors[0]).any())

    def _moves_cutoffs(self, output: ValidationOutput) -> bool:
        outputs, share = self.objective.outputs, self.objective.share
        before, after = (
            x.of_all_trees(lambda raw: predicted_shares(outputs, raw, share)).clip(0, 1)
            for x in (self.plain, output)
        )
        chance = 2 * np.sqrt((before * (1 - before) + 1 / len(share)) / len(share))
        rare = _HARDLY_PREDICTED * np.bincount(self.objective.y, share, len(before))
        allowed = np.where(np.maximum(before, after) < rare, 1, CLASS_SHIFT * before)
        if (np.abs(after - before) > np.minimum(MAX_SHIFT, allowed) + chance).any():
            return True
        # Out of bag, the plain scores are further apart than the whole forest's.
        if len(before) > 2 or output.halves or outputs.main == "votes":
            return False
        scores, plain = (outputs.respond(x.raw, outputs.main)[:, -1] for x in (output, self.plain))
        return bool(cutoff_shift(scores, plain, share) > MAX_SHIFT + len(share) ** -0.5)
