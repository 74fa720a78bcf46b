"""Carrying a plan over to a retrained model, with no rows and no search."""

from dataclasses import replace
from typing import Any

import numpy as np

from tabtta.columns.synthetic import typical_rows
from tabtta.columns.table import as_table
from tabtta.models.outputs import Outputs, own_raw, read_outputs
from tabtta.noise.draws import stratified
from tabtta.plans.build import in_model_order, on_one_engine, require_shrinkable
from tabtta.plans.description import describe
from tabtta.plans.predictor import Predictor, noise_targets
from tabtta.preprocessing.pipelines import transform
from tabtta.tuning.calibrate import restore_level
from tabtta.tuning.validation.sets import HeldOut

_TYPICAL_ROWS = 2000
_VERDICT = "The strengths were carried over from another model, so there is no estimated gain."


def carry_over(old: Predictor, models: list[Any], engine: Any) -> Predictor:
    plan = old.plan
    front, targets = noise_targets(models, plan.noise_at)
    rows = as_table(plan.check_rows)
    if in_model_order(models[0], rows) is not rows:
        raise ValueError("The new model takes the plan's columns in another order. Wrap it anew.")
    sample, smoothing = transform(front, rows.native), plan.smoothing
    classes = None if plan.outputs.classes is None else np.array(plan.outputs.classes)
    outputs = read_outputs(targets[0], sample, classes, classes is not None)

    arguments = targets, outputs, smoothing.noise.schema, sample
    try:
        engines = on_one_engine(*arguments, engine, plan.averaging)
    except ValueError:  # the old model's engine cannot run this one
        engines = on_one_engine(*arguments, "auto", plan.averaging)
    if smoothing.shrinkage:
        require_shrinkable(engines)
    first = engines[0]

    if smoothing.calibration is not None:
        made_up = typical_rows(
            plan.schema, stratified(_TYPICAL_ROWS, len(plan.schema.variables), 0)
        )
        absent = smoothing.noise.schema.absent_is_missing
        typical = as_table(transform(front, made_up), absent_is_missing=absent)
        alike = outputs == plan.outputs and first.view.is_forest == (
            smoothing.calibration.placement == "leaves"
        )
        # An intercept from real rows beats one from made-up rows, as long as it still applies.
        if not (alike and _same_level(old.models, models, outputs, made_up)):
            slope = getattr(smoothing.calibration, "slope", 1.0) if alike else 1.0
            rows_of = HeldOut(typical, [(first, np.arange(len(typical)))], "made-up rows")
            smoothing = restore_level(rows_of, smoothing, slope)

    summary = replace(describe(smoothing, first.name, first.reason, None, None), verdict=_VERDICT)
    carried = replace(
        plan, smoothing=smoothing, outputs=outputs, engine=first.name, averaging=first.averaging,
        summary=summary,
    )  # fmt: skip
    return Predictor(models, carried, engines)


def _same_level(old: list[Any], new: list[Any], outputs: Outputs, rows: Any) -> bool:
    """Whether the models' mean outputs agree, to a tenth of their spread."""
    before, after = (
        np.mean([own_raw(model, outputs, rows) for model in models], axis=0)
        for models in (old, new)
    )
    return bool((np.abs((after - before).mean(axis=0)) <= 0.1 * before.std(axis=0)).all())
