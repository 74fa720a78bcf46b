"""Choosing the map that follows the smoothing, which by itself pulls predictions together.

A classifier gets back the plain model's distribution, so that its cut-offs keep their meaning. A
regressor, or a classifier whose user asks for it, gets the slope that the labels show.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from tabtta._utils.typing import Array
from tabtta.calibration import matching
from tabtta.calibration.maps import Calibration, Line
from tabtta.columns.table import Table, as_table
from tabtta.engines.base import Engine
from tabtta.engines.smoothing import Smoothing
from tabtta.models.outputs import Outputs
from tabtta.noise.draws import stratified
from tabtta.noise.law import Copier
from tabtta.tuning.objective import MAX_SLOPE, Objective
from tabtta.tuning.validation.sets import HeldOut, Part, ValidationOutput, ValidationSet

# What sets the slope: the plain model's "scores"; the "labels"; or those, but never so that
# predictions lie further apart than the plain model's.
Basis = Literal["scores", "labels", "capped"]
# The moved rows on which a model is held against its clones: alpha and beta, and their number.
_STRENGTHS = (0.4, 0.3)
_MOVED_ROWS, _COPIES = 1000, 4
_LEAF_ROUNDS = 3
_UNANIMOUS = 0.01


def can_calibrate(outputs: Outputs) -> bool:
    return len(outputs.parts) == 1 and outputs.parts[0][0] != "votes"


@dataclass(frozen=True)
class Calibrator:
    validation: ValidationSet
    objective: Objective
    plain: ValidationOutput
    basis: Basis

    def steepest(self, raw: Array) -> float:
        """Rows that the model has seen, or whose near-copies it has, always ask for more slope."""
        if self.basis != "capped":
            return MAX_SLOPE
        return min(MAX_SLOPE, self._deviation / max(self.objective.deviation(raw), 1e-300))

    def fit(self, output: ValidationOutput) -> Calibration:
        """The map of this uncalibrated output."""
        outputs, share = self.objective.outputs, self.objective.share
        if self.basis != "scores":
            return self._line(output, self._slope(output.raw))
        if outputs.parts[0][0] != "probability":
            return matching.matching_line(outputs, output.raw, self.plain.raw, share)
        found = matching.through_means(output.bin_means(share), self._means)
        return matching.with_shares(found, output.raw, self.plain.raw, share)

    def tries(
        self, smoothing: Smoothing, output: ValidationOutput
    ) -> Iterator[tuple[Smoothing, ValidationOutput]]:
        """The calibrated smoothing and its output, and then the next choices."""
        outputs, share = self.objective.outputs, self.objective.share
        yield self._placed(smoothing, self.fit(output), output)
        if self.basis != "scores":
            yield self._placed(smoothing, self._line(output, 1.0), output)
        elif outputs.parts[0] == ("margin", 1) and self.objective.classify:
            for own in matching.OWN_CUTOFF[1:]:
                line = matching.matching_line(outputs, output.raw, self.plain.raw, share, own)
                yield self._placed(smoothing, line, output)

    def for_model(
        self, model: Engine, table: Table, smoothing: Smoothing, free: Array,
        leaves: Sequence[Array] | None = None,
    ) -> Smoothing:  # fmt: skip
        """Move a line that was set on clones, with these `leaves`, to where the model needs it.

        A clone saw fewer rows, so its margins lie further out. The model has no new rows to show
        its own on. So both get moved copies of training rows, which neither has learnt by heart.
        """
        line, noise, validation = smoothing.calibration, smoothing.noise, self.validation
        if not isinstance(line, Line) or not validation.are_clones or model.view.is_forest:
            return smoothing
        n_rows = (
            _MOVED_ROWS if model.is_cheap else min(_MOVED_ROWS, len(validation.rows) // _COPIES)
        )
        picked = np.random.default_rng(noise.seed).permutation(len(validation.rows))[:n_rows]
        strengths = np.where(noise.schema.is_numeric, *_STRENGTHS) * (free | (noise.strengths > 0))
        copies = Copier(noise.at(strengths, "rank"), _COPIES)(table.take(validation.rows[picked]))
        moved = as_table(copies, absent_is_missing=noise.schema.absent_is_missing)
        share = np.tile(self.objective.share[picked], _COPIES)
        slope = None if self.basis == "scores" else line.slope
        clones = [part.engine for part in validation.parts]
        source = needed_map(clones, moved, smoothing, slope, share, leaves)
        target = needed_map([model], moved, smoothing, slope, share)
        moved_line, floor = matching.transferred(line, source, target), self.objective.goal.floor
        if floor is not None and isinstance(moved_line, Line) and model.outputs.link == "identity":
            # A line that kept zero from falling still does.
            zero = np.where(np.isfinite(floor), floor, 0)
            keeps = np.isfinite(floor) & (line(zero) >= zero - 1e-9)
            lift = keeps * (zero - moved_line(zero)).clip(0, None)
            moved_line = replace(
                moved_line, intercept=tuple((moved_line.intercept + lift).tolist())
            )
        return replace(smoothing, calibration=moved_line)

    @cached_property
    def _means(self) -> Array:
        plain, share, trees = (
            self.plain,
            self.objective.share,
            self.validation.engine.view.tree_model,
        )
        if not (plain.halves and trees and np.isin(plain.raw, (0, 1)).mean() > _UNANIMOUS):
            return plain.bin_means(share)
        # Few trees are unanimous more often than many, which no extrapolation of a tie can show.
        # So a count of votes is first spread over the step to the next one.
        n_trees = trees.trees.n_trees
        step, jitter = 1 / ((1 - plain.reach) * n_trees), stratified(len(share), 1, 0).T
        halves = tuple((half + 2 * step * jitter) / (1 + 2 * step) for half in plain.halves)
        untied = replace(plain, raw=(plain.raw + step * jitter) / (1 + step), halves=halves)
        means = untied.bin_means(share)
        return np.asarray(means + (means - 0.5) / n_trees)

    @cached_property
    def _deviation(self) -> float:
        return float(self.plain.of_all_trees(lambda raw: np.array(self.objective.deviation(raw))))

    def _slope(self, raw: Array) -> float:
        """The labels' slope, pulled toward 1 by how far it could be from it by chance."""
        line = self.objective.recalibration(raw)
        away, error = line.slope - 1, self.objective.slope_error(raw, line)
        slope = 1 + away * max(0.0, 1 - error**2 / away**2) if away else 1.0
        return max(min(slope, self.steepest(raw)), 1 / MAX_SLOPE)

    def _line(self, output: ValidationOutput, slope: float) -> Calibration:
        """The labels never set the mean prediction: a weighted model is meant to miss theirs."""
        objective, raw = self.objective, output.raw
        outputs, share = objective.outputs, objective.share
        line = matching.line_to_mean(outputs, raw, self.plain.raw, share, slope)
        if outputs.parts[0][0] == "probability":
            return matching.through_means(*(matching.bin_means(x, share) for x in (raw, line(raw))))
        if objective.classify:
            return line
        if not objective.loss.aims_at_mean:
            shift = objective.recalibration(line(raw), (1, 1)).intercepts
            line = replace(line, intercept=tuple((line.intercept + shift).tolist()))
        return self._in_range(line, raw) if outputs.link == "identity" else line

    def _in_range(self, line: Line, raw: Array) -> Line:
        view = self.validation.engine.view
        seen = np.vstack([self.plain.raw, self.objective.y])
        low, high = seen.min(axis=0), seen.max(axis=0)
        if view.tree_model is None:
            return replace(line, bounds=(tuple(low.tolist()), tuple(high.tolist())))
        if view.is_forest:
            return on_leaves(line, self.validation.engine)
        # A booster's line goes into its leaves on export, so it cannot clip. It is made milder.
        ends = np.array([raw.min(axis=0), raw.max(axis=0)])
        # New rows reach further than these, and a target that is never negative must stay so.
        if (floor := self.objective.goal.floor) is not None:
            further = np.maximum(1.5 * ends[0] - 0.5 * raw.mean(axis=0), floor)
            ends[0], low = np.where(np.isfinite(floor), [further, floor], [ends[0], low])
        room = (np.array([low - ends[0], high - ends[1]]) * [[-1], [1]]).clip(0, None)
        outward = (line(ends) - ends) * [[-1], [1]]
        part = float((room[outward > room] / outward[outward > room]).min(initial=1))
        return Line(1 + part * (line.slope - 1), tuple(np.multiply(part, line.intercept).tolist()))

    def _placed(
        self, smoothing: Smoothing, calibration: Calibration, output: ValidationOutput
    ) -> tuple[Smoothing, ValidationOutput]:
        """A regression forest takes its line on the leaves, so that it stays a forest."""
        if not (isinstance(calibration, Line) and self.validation.engine.view.is_forest):
            return replace(smoothing, calibration=calibration), output.mapped(calibration)
        share, line = self.objective.share, replace(calibration, placement="leaves")
        goal = share @ replace(line, bounds=None)(output.raw)
        for last in [False] * (_LEAF_ROUNDS - 1) + [True]:
            smoothing = replace(smoothing, calibration=line)
            output = self.validation.predict(smoothing)
            miss = goal - share @ output.raw  # from the leaves that stop at their bounds
            if last or (np.abs(miss) <= 1e-3 * output.raw.std(axis=0)).all():
                break
            line = replace(line, intercept=tuple((line.intercept + 1.3 * miss).tolist()))
        return smoothing, output


def on_leaves(line: Line, forest: Engine) -> Line:
    """The line on a forest's leaves, which stop at their own least and greatest value."""
    assert forest.view.tree_model is not None
    trees = forest.view.tree_model.trees
    leaves = trees.value[trees.feature < 0] * trees.n_trees
    bounds = tuple(leaves.min(axis=0).tolist()), tuple(leaves.max(axis=0).tolist())
    return replace(line, placement="leaves", bounds=bounds)


def needed_map(
    engines: Sequence[Engine], table: Table, smoothing: Smoothing, slope: float | None,
    share: Array | None = None, leaves: Sequence[Array] | None = None,
) -> matching.Needed:  # fmt: skip
    """The map that gives these models their own distribution, or mean, on unlabelled rows."""
    every = np.arange(len(table))
    rows = HeldOut(table, [Part(engine, every) for engine in engines], "rows")
    share = np.tile(np.ones(len(table)) if share is None else share, len(engines))
    raw = rows.predict(replace(smoothing, calibration=None), leaves).raw
    arguments = engines[0].outputs, raw, rows.predict(smoothing.plain()).raw, share / share.sum()
    if slope is None:
        return matching.Needed(matching.matching_map(*arguments), raw.mean(axis=0))
    return matching.Needed(matching.line_to_mean(*arguments, slope), raw.mean(axis=0))
