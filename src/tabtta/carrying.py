"""Carrying a plan over to a retrained model, with no rows and no search."""

from dataclasses import replace
from typing import Any

import numpy as np

from tabtta.columns.synthetic import typical_rows
from tabtta.columns.table import as_table
from tabtta.describing import describe
from tabtta.engines.choice import Subject
from tabtta.models.outputs import Outputs, own_raw, read_outputs
from tabtta.models.pipelines import transform
from tabtta.noise.draws import stratified
from tabtta.planning import in_model_order, on_one_engine, require_shrinkable
from tabtta.predictor import Predictor, noise_targets
from tabtta.tuning.calibration import restore_level
from tabtta.tuning.honest import HeldOut

_TYPICAL_ROWS = 2000
_VERDICT = "The strengths were carried over from another model, so there is no estimated gain."


def carry_over(old: Predictor, models: list[Any], engine: Any) -> Predictor:
    plan = old.plan
    front, targets = noise_targets(models, plan.noise_at)
    rows = as_table(plan.check_rows)
    if in_model_order(models[0], rows) is not rows:
        raise ValueError("The new model takes the plan's columns in another order. Wrap it anew.")
    sample, setting = transform(front, rows.native), plan.setting
    classes = None if plan.outputs.classes is None else np.array(plan.outputs.classes)
    outputs = read_outputs(targets[0], sample, classes, classes is not None)

    def open_up(model: Any, engine: Any) -> Subject:
        return Subject(model, outputs, setting.noise.schema, sample, engine, plan.sampling)

    try:
        subjects = on_one_engine(targets, open_up, engine)
    except ValueError:  # the old model's engine cannot run this one
        subjects = on_one_engine(targets, open_up, "auto")
    if setting.shrinkage:
        require_shrinkable(subjects)
    first = subjects[0]

    if setting.calibration is not None:
        made_up = typical_rows(
            plan.schema, stratified(_TYPICAL_ROWS, len(plan.schema.variables), 0)
        )
        absent = setting.noise.schema.absent_is_missing
        typical = as_table(transform(front, made_up), absent_is_missing=absent)
        alike = outputs == plan.outputs and first.is_forest == plan.on_leaves
        # An intercept from real rows beats one from made-up rows, as long as it still applies.
        if not (alike and _same_level(old.models, models, outputs, made_up)):
            slope = setting.calibration.slope if alike else 1.0
            rows_of = HeldOut(typical, [(first, np.arange(len(typical)))], "made-up rows")
            setting = restore_level(rows_of, setting, slope)

    summary = replace(describe(setting, first.name, first.reason, None, None), verdict=_VERDICT)
    on_leaves = setting.calibration is not None and any(each.is_forest for each in subjects)
    carried = replace(
        plan, setting=setting, outputs=outputs, engine=first.name, on_leaves=on_leaves,
        summary=summary,
    )  # fmt: skip
    return Predictor(models, carried, subjects)


def _same_level(old: list[Any], new: list[Any], outputs: Outputs, rows: Any) -> bool:
    """Whether the models' mean outputs agree, to a tenth of their spread."""
    before, after = (
        np.mean([own_raw(model, outputs, rows) for model in models], axis=0)
        for models in (old, new)
    )
    return bool((np.abs((after - before).mean(axis=0)) <= 0.1 * before.std(axis=0)).all())
