"""Giving smoothed predictions back the model's own level, and the spread that the labels show.

The labels never set the level: a class-weighted model is meant to overstate a class, and its
cut-offs were chosen with that in mind.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.calibration.maps import Line
from tabtta.columns.table import as_table
from tabtta.engines.base import Engine
from tabtta.engines.smoothing import Smoothing
from tabtta.models.outputs import Outputs
from tabtta.noise.law import Copier
from tabtta.tuning.objective import MAX_SLOPE, Objective
from tabtta.tuning.validation.finder import Labelled
from tabtta.tuning.validation.sets import HeldOut, ValidationOutput, ValidationSet

_ROUNDS = 3
_MAX_LEAF_SLOPE = 6.0
# The moved rows on which a model is held against its clones: alpha and beta, and their number.
_STRENGTHS = (0.4, 0.3)
_MOVED_ROWS, _COPIES = 1000, 4


def calibrate(
    validation: ValidationSet, objective: Objective, smoothing: Smoothing, start: ValidationOutput, plain: ValidationOutput,
    respread: bool,
) -> tuple[Smoothing, ValidationOutput]:  # fmt: skip
    """The smoothing with a calibration, and its validation predictions, which are `start` without one.

    Unless it is to `respread` them, the slope stays 1.
    """
    outputs, predicted = objective.outputs, start
    part, width = outputs.parts[0]
    level = objective.share @ outputs.respond(plain.raw, outputs.main)
    # On rows that may be the model's own, sharper always looks better.
    widest = np.inf if validation.certain else objective.spread(plain.raw)

    # A map of a forest's leaves moves its mean by less than a map of the mean would: so repeat.
    on_leaves = part == "probability" and validation.engine.view.is_forest
    total, steepest = (
        _line(validation.engine, 1.0, np.zeros(width)),
        _MAX_LEAF_SLOPE if on_leaves else MAX_SLOPE,
    )
    wanted, slope = 1.0, 1.0
    for _ in range(_ROUNDS if on_leaves else 1):
        before, room = wanted, widest / max(objective.spread(predicted.raw), 1e-300)
        if respread:
            wanted = max(min(_damped_slope(objective, predicted.raw), room), 1 / MAX_SLOPE)
        # The secant method: how much of the last step showed in the predictions?
        effect = 1.0 if slope == 1 else np.clip(np.log(before / wanted) / np.log(slope), 0.1, 2)
        slope = float(np.clip(total.slope * wanted ** (1 / effect), 1 / MAX_SLOPE, steepest))
        slope /= total.slope
        shift = _shift_to_level(outputs, objective.share, predicted.raw, slope, level)
        intercept = slope * np.array(total.intercept) + shift
        total = _line(validation.engine, slope * total.slope, intercept)
        if on_leaves:
            predicted = validation.predict(replace(smoothing, calibration=total))
        else:
            predicted = start.mapped(total)
        if abs(slope - 1) < 0.02 or total.slope > 0.99 * steepest:
            break
    if on_leaves:
        if not smoothing.shrinkage and np.array_equal(predicted.raw, start.raw):
            total = _line(
                validation.engine, 1.0, np.zeros(width)
            )  # every leaf is pure, so the map does nothing
        mean = objective.share @ outputs.respond(predicted.raw, "probability")
        total = _blended_to_level(total, mean, level)
        predicted = validation.predict(replace(smoothing, calibration=total))
    return replace(smoothing, calibration=total), predicted


def level_from_clones(
    validation: ValidationSet, model: Engine, data: Labelled, smoothing: Smoothing, free: Array
) -> Smoothing:
    """Move an intercept that was set on clones to where the model itself needs it.

    A clone saw fewer rows, so its margins lie further out. The model has no new rows to show its
    level on. So both get moved copies of training rows, which neither has learnt by heart, and the
    difference between the intercepts that they need there is added.
    """
    calibration, noise = smoothing.calibration, smoothing.noise
    if (
        not isinstance(calibration, Line) or not validation.clones or model.view.is_forest
    ):  # a mean of leaves is level
        return smoothing
    n_rows = (
        _MOVED_ROWS
        if validation.engine.is_cheap
        else min(_MOVED_ROWS, len(validation.rows) // _COPIES)
    )
    rows = np.random.default_rng(noise.seed).permutation(validation.rows)[:n_rows]
    strengths = np.where(noise.schema.is_numeric, *_STRENGTHS) * (free | (noise.strengths > 0))
    copies = Copier(noise.at(strengths, "rank"), _COPIES)(data.table.take(rows))
    table = as_table(copies, absent_is_missing=noise.schema.absent_is_missing)

    def needed(engines: Sequence[Engine]) -> Array:
        moved = HeldOut(table, [(each, np.arange(len(table))) for each in engines], "moved rows")
        weight = data.weight_of(np.tile(rows, _COPIES * len(engines)))
        found = restore_level(moved, smoothing, calibration.slope, weight).calibration
        assert isinstance(found, Line)
        return np.array(found.intercept)

    intercept = calibration.intercept + needed([model]) - needed(validation.clones)
    return replace(smoothing, calibration=replace(calibration, intercept=tuple(intercept.tolist())))


def restore_level(
    rows: ValidationSet, smoothing: Smoothing, slope: float, weight: Array | None = None
) -> Smoothing:
    """The smoothing with this slope, at the model's own level on these rows. It needs no labels."""
    weight = np.ones(len(rows.rows)) if weight is None else weight
    outputs, share = rows.engine.outputs, weight / weight.sum()
    part = outputs.parts[0][0]
    if not can_calibrate(outputs):
        return replace(smoothing, calibration=None)
    plain = rows.predict(smoothing.plain())
    level = share @ outputs.respond(plain.raw, outputs.main)
    raw = rows.predict(replace(smoothing, calibration=None)).raw
    total = _line(rows.engine, slope, _shift_to_level(outputs, share, raw, slope, level))
    if part == "probability" and rows.engine.view.is_forest:
        raw = rows.predict(replace(smoothing, calibration=total)).raw
        total = _blended_to_level(total, share @ outputs.respond(raw, "probability"), level)
    return replace(smoothing, calibration=total)


def can_calibrate(outputs: Outputs) -> bool:
    return len(outputs.parts) == 1 and outputs.parts[0][0] not in ("score", "votes")


def _line(engine: Engine, slope: float, intercept: Array) -> Line:
    blend = (1.0, (0.0,)) if engine.outputs.parts[0][0] == "probability" else None
    placement: Any = "leaves" if engine.view.is_forest else "output"
    return Line(slope, tuple(intercept.tolist()), placement, blend=blend)


def _blended_to_level(calibration: Line, mean: Array, level: Array) -> Line:
    """The least blend with a constant that takes the mean probabilities to ``level``."""
    keep = float(np.clip((level / mean).min(), 0.5, 1))
    rest = (level - keep * mean).clip(0, None)
    rest = (rest * (1 - keep) / max(rest.sum(), 1e-300))[-len(calibration.intercept) :]
    return replace(calibration, blend=(keep, tuple(rest.tolist())))


def _damped_slope(objective: Objective, raw: Array) -> float:
    """The fitted slope, pulled toward 1 by how far it could be from it by chance."""
    line = objective.recalibration(raw)
    error = objective.slope_error(raw, line)
    away = line.slope - 1
    return 1 + away * max(0.0, 1 - error**2 / away**2) if away else 1.0


def _shift_to_level(
    outputs: Outputs, share: Array, raw: Array, slope: float, level: Array
) -> Array:
    """The intercepts at which the mean response is ``level``."""
    (part, width), classify = outputs.parts[0], outputs.classes is not None
    blend = (1.0, (0.0,)) if part == "probability" else None

    def linked(mean: Array) -> Array:
        if not classify and outputs.link == "identity":
            return mean
        mean = mean.clip(1e-12, None)
        if outputs.link == "sigmoid" or (classify and width == 1):
            mean = mean[-width:] / (1 - mean[-width:]).clip(1e-12, None)
        return np.asarray(np.log(mean) / outputs.link_scale)

    shift = (1 - slope) * (share @ raw) if part != "probability" else np.zeros(width)
    for _ in range(50):
        mapped = Line(slope, tuple(shift), blend=blend)(raw)
        step = linked(level) - linked(share @ outputs.respond(mapped, outputs.main))
        shift = shift + step
        if np.abs(step).max() < 1e-4:
            break
    return np.asarray(shift.clip(-5, 5) if part == "probability" else shift)
