"""Exporting a fitted wrapper."""

import copy
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from tabtta.calibration.maps import QuantileMap
from tabtta.columns.schema import Category
from tabtta.engines.baked.engine import BakedEngine
from tabtta.export.sklearn.forest import export_forest
from tabtta.export.sklearn.quantiles import followed_by
from tabtta.export.sklearn.splits import Movable
from tabtta.plans.predictor import Predictor
from tabtta.preprocessing.pipelines import library, split, unwrap


def export(predictor: Predictor) -> Any:
    plan, target = predictor.plan, predictor.targets[0]
    noise, final = plan.smoothing.noise, split(target)[1]
    if len(predictor.models) > 1:
        raise ValueError("export() takes one forest, not a list of fold models.")
    if library(final) != "sklearn" or not hasattr(final, "bootstrap"):
        raise ValueError(
            f"export() needs a scikit-learn random forest or extra trees, not a "
            f"{type(final).__name__}. Deploy this model with save() and load()."
        )
    if plan.smoothing.is_plain:
        return copy.deepcopy(unwrap(predictor.models[0]))
    if plan.engine != "baked" and (noise.strengths.any() or plan.averaging.average != "mean"):
        raise ValueError(
            f"export() gives the baked forest, but this wrapper predicts with the {plan.engine} "
            f"engine ({plan.summary.engine_reason}). Wrap the forest with engine='baked'."
        )
    engine, schema = predictor.engines("baked")[0], noise.schema
    assert isinstance(engine, BakedEngine)
    movable = {
        j: Movable(
            schema.names[j],
            variable.levels if isinstance(variable, Category) else None,
            variable.special,
        )
        for variable, strength in zip(schema.variables, noise.strengths, strict=True)
        for j in variable.columns
        if strength
    }
    exported = export_forest(
        target,
        names=schema.names if schema.named and schema.container != "pandas-numbered" else None,
        n_columns=len(schema.columns),
        value=engine.leaf_values(plan.smoothing),
        moved=engine.baker.thresholds(noise),
        columns=movable,
        dtypes=[np.dtype(column.storage) if column.storage else None for column in schema.columns],
    )
    if isinstance(quantiles := plan.smoothing.calibration, QuantileMap):
        if isinstance(exported, Pipeline):
            exported.steps[-1] = "forest", followed_by(exported[-1], quantiles)
        else:
            exported = followed_by(exported, quantiles)
    front = [(f"step{i}", copy.deepcopy(step)) for i, step in enumerate(predictor.front)]
    return Pipeline([*front, ("model", exported)]) if front else exported
