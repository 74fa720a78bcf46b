"""Giving smoothed predictions back the model's own level, and the spread that the labels show.

The labels never set the level: a class-weighted model is meant to overstate a class, and its
cut-offs were chosen with that in mind.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tabtta._typing import Array
from tabtta.columns.table import as_table
from tabtta.engines.choice import Subject
from tabtta.engines.setting import Calibration, Setting
from tabtta.models.outputs import Outputs
from tabtta.noise.law import Copier
from tabtta.tuning.honest import HeldOut, Honest, Predicted
from tabtta.tuning.objective import MAX_SLOPE, Objective
from tabtta.tuning.sources import Labelled

_ROUNDS = 3
_MAX_LEAF_SLOPE = 6.0
# The moved rows on which a model is held against its clones: alpha and beta, and their number.
_STRENGTHS = (0.4, 0.3)
_MOVED_ROWS, _COPIES = 1000, 4


def calibrate(
    honest: Honest, objective: Objective, setting: Setting, start: Predicted, plain: Predicted,
    respread: bool,
) -> tuple[Setting, Predicted]:  # fmt: skip
    """The setting with a calibration, and its honest predictions, which are `start` without one.

    Unless it is to `respread` them, the slope stays 1.
    """
    outputs, predicted = objective.outputs, start
    part, width = outputs.parts[0]
    level = objective.share @ outputs.respond(plain.raw, outputs.main)
    # On rows that may be the model's own, sharper always looks better.
    widest = np.inf if honest.certain else objective.spread(plain.raw)

    # A map of a forest's leaves moves its mean by less than a map of the mean would: so repeat.
    on_leaves = part == "probability" and honest.subject.is_forest
    total, steepest = Calibration(1.0, (0.0,) * width), _MAX_LEAF_SLOPE if on_leaves else MAX_SLOPE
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
        total = Calibration(slope * total.slope, tuple(intercept.tolist()))
        if on_leaves:
            predicted = honest.predict(replace(setting, calibration=total))
        else:
            predicted = _mapped(start, honest.subject.map_of(total))
        if abs(slope - 1) < 0.02 or total.slope > 0.99 * steepest:
            break
    if on_leaves:
        if not setting.shrinkage and np.array_equal(predicted.raw, start.raw):
            total = Calibration(1.0, (0.0,) * width)  # every leaf is pure, so the map does nothing
        mean = objective.share @ outputs.respond(predicted.raw, "probability")
        total = _blended_to_level(total, mean, level)
        predicted = _mapped(predicted, lambda raw: total.keep * raw + np.array(total.rest))
    return replace(setting, calibration=total), predicted


def level_from_clones(
    honest: Honest, model: Subject, data: Labelled, setting: Setting, free: Array
) -> Setting:
    """Move an intercept that was set on clones to where the model itself needs it.

    A clone saw fewer rows, so its margins lie further out. The model has no new rows to show its
    level on. So both get moved copies of training rows, which neither has learnt by heart, and the
    difference between the intercepts that they need there is added.
    """
    calibration, noise = setting.calibration, setting.noise
    if calibration is None or not honest.clones or model.is_forest:  # a mean of leaves is level
        return setting
    n_rows = _MOVED_ROWS if honest.is_cheap else min(_MOVED_ROWS, len(honest.rows) // _COPIES)
    rows = np.random.default_rng(noise.seed).permutation(honest.rows)[:n_rows]
    strengths = np.where(noise.schema.is_numeric, *_STRENGTHS) * (free | (noise.strengths > 0))
    copies = Copier(noise.at(strengths, "rank"), _COPIES)(data.table.take(rows))
    table = as_table(copies, absent_is_missing=noise.schema.absent_is_missing)

    def needed(subjects: Sequence[Subject]) -> Array:
        moved = HeldOut(table, [(each, np.arange(len(table))) for each in subjects], "moved rows")
        weight = data.weight_of(np.tile(rows, _COPIES * len(subjects)))
        found = restore_level(moved, setting, calibration.slope, weight).calibration
        assert found is not None
        return np.array(found.intercept)

    intercept = calibration.intercept + needed([model]) - needed(honest.clones)
    return replace(setting, calibration=replace(calibration, intercept=tuple(intercept.tolist())))


def restore_level(
    rows: Honest, setting: Setting, slope: float, weight: Array | None = None
) -> Setting:
    """The setting with this slope, at the model's own level on these rows. It needs no labels."""
    weight = np.ones(len(rows.rows)) if weight is None else weight
    outputs, share = rows.subject.averaged, weight / weight.sum()
    part = outputs.parts[0][0]
    if not can_calibrate(outputs):
        return replace(setting, calibration=None)
    plain = rows.predict(setting.plain())
    level = share @ outputs.respond(plain.raw, outputs.main)
    raw = rows.predict(replace(setting, calibration=None)).raw
    total = Calibration(slope, tuple(_shift_to_level(outputs, share, raw, slope, level).tolist()))
    if part == "probability" and rows.subject.is_forest:
        raw = rows.predict(replace(setting, calibration=total)).raw
        total = _blended_to_level(total, share @ outputs.respond(raw, "probability"), level)
    return replace(setting, calibration=total)


def can_calibrate(outputs: Outputs) -> bool:
    return len(outputs.parts) == 1 and outputs.parts[0][0] not in ("score", "votes")


def _mapped(predicted: Predicted, function: Callable[[Array], Array]) -> Predicted:
    halves = tuple(map(function, predicted.halves))
    return replace(predicted, raw=function(predicted.raw), halves=halves)


def _blended_to_level(calibration: Calibration, mean: Array, level: Array) -> Calibration:
    """The least blend with a constant that takes the mean probabilities to ``level``."""
    keep = float(np.clip((level / mean).min(), 0.5, 1))
    rest = (level - keep * mean).clip(0, None)
    rest = (rest * (1 - keep) / max(rest.sum(), 1e-300))[-len(calibration.intercept) :]
    return replace(calibration, keep=keep, rest=tuple(rest.tolist()))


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
    apply = Calibration.of_probabilities if part == "probability" else Calibration.of_values

    def linked(mean: Array) -> Array:
        if not classify and outputs.link == "identity":
            return mean
        mean = mean.clip(1e-12, None)
        if outputs.link == "sigmoid" or (classify and width == 1):
            mean = mean[-width:] / (1 - mean[-width:]).clip(1e-12, None)
        return np.asarray(np.log(mean) / outputs.link_scale)

    shift = (1 - slope) * (share @ raw) if part != "probability" else np.zeros(width)
    for _ in range(50):
        mapped = apply(Calibration(slope, tuple(shift)), raw)
        step = linked(level) - linked(share @ outputs.respond(mapped, outputs.main))
        shift = shift + step
        if np.abs(step).max() < 1e-4:
            break
    return np.asarray(shift.clip(-5, 5) if part == "probability" else shift)
