"""Carrying a plan over to a retrained model, with no rows and no search."""

from dataclasses import replace
from typing import Any

import numpy as np

from tabtta.calibration.maps import Calibration, Line
from tabtta.calibration.matching import transferred
from tabtta.columns.synthetic import typical_rows
from tabtta.columns.table import as_table
from tabtta.engines.base import Engine
from tabtta.engines.smoothing import Smoothing
from tabtta.models.blend import checked_blend
from tabtta.models.outputs import read_outputs
from tabtta.noise.draws import stratified
from tabtta.plans.build import in_model_order, on_one_engine, require_shrinkable
from tabtta.plans.description import describe
from tabtta.plans.predictor import Predictor, noise_targets
from tabtta.preprocessing.pipelines import transform
from tabtta.tuning.calibrate import can_calibrate, needed_map, on_leaves

_TYPICAL_ROWS = 2000
_OTHER_TREES = "the refitted ones belong to the other model's trees"
_VERDICT = "The strengths were carried over from another model, so there is no estimated gain."


def carry_over(old: Predictor, models: list[Any], wanted: Any, n_draws: int | None) -> Predictor:
    plan = old.plan
    rows = as_table(plan.check_rows)
    if in_model_order(models[0], rows) is not rows:
        raise ValueError("The new model takes the plan's columns in another order. Wrap it anew.")
    classes = None if plan.outputs.classes is None else np.array(plan.outputs.classes)
    blend = len(models) > 1 and plan.blend
    if blend:
        models = [checked_blend(models, rows.native, classes, classes is not None)]
    front, targets, backs = noise_targets(models, plan.noise_at, plan.own_scale)
    sample, smoothing = transform(front, rows.native), plan.fallback or plan.smoothing
    outputs = read_outputs(targets[0], sample, classes, classes is not None)
    outputs = outputs if backs[0] is None else replace(outputs, flat=plan.outputs.flat)

    averaging = replace(plan.averaging, n_draws=n_draws)
    arguments = targets, outputs, smoothing.noise.schema, sample
    try:
        engines = on_one_engine(*arguments, wanted, averaging)
    except ValueError:  # the old model's engine cannot run this one
        engines = on_one_engine(*arguments, "auto", averaging)
    if smoothing.shrinkage:
        require_shrinkable(engines)
        if any(engine.is_monotone for engine in engines):
            smoothing = replace(smoothing, shrinkage=0.0)
    first = engines[0]
    if smoothing.calibration is not None:
        smoothing = replace(smoothing, calibration=_calibration(old, engines, front, smoothing))
    summary = replace(
        describe(smoothing, first.name, first.reason, None, None), verdict=_VERDICT,
        why_kept=_OTHER_TREES if plan.fallback else None,
    )  # fmt: skip
    carried = replace(
        plan, smoothing=smoothing, outputs=outputs, engine=first.name, averaging=first.averaging,
        summary=summary, leaves=None, fallback=None, blend=blend,
    )  # fmt: skip
    return Predictor(models, carried, engines)


def _calibration(
    old: Predictor, engines: list[Engine], front: list[Any], smoothing: Smoothing
) -> Calibration | None:
    """The old calibration, corrected by how the two models differ on made-up rows."""
    plan, first, own = old.plan, engines[0], smoothing.calibration
    assert own is not None
    if not can_calibrate(first.outputs):
        return None
    made_up = typical_rows(plan.schema, stratified(_TYPICAL_ROWS, len(plan.schema.variables), 0))
    absent = smoothing.noise.schema.absent_is_missing
    before, after = (
        as_table(transform(x, made_up), absent_is_missing=absent) for x in (old.front, front)
    )
    alike = first.outputs == plan.outputs
    slope = None if first.outputs.classes is not None else own.slope if alike else 1.0
    target = needed_map(engines, after, smoothing, slope)
    found = target.map
    if alike and (slope is not None or own.placement == "output"):
        source = needed_map(old.engines(), before, plan.fallback or plan.smoothing, slope)
        found = transferred(own, source, target)
    if not isinstance(found, Line):
        return found
    if first.view.is_forest:
        return on_leaves(found, first)
    bounds = found.bounds if first.view.tree_model is None else None  # a booster cannot clip
    return replace(found, placement="output", bounds=bounds)
