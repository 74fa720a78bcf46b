"""Exporting a fitted wrapper: choosing the draws, and putting the stock model together."""

import copy
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from tabtta._utils.typing import Array
from tabtta.columns.synthetic import typical_rows
from tabtta.columns.table import Table, as_table
from tabtta.engines.baked.engine import BakedEngine
from tabtta.engines.base import TreeEngine
from tabtta.export.checks import verify
from tabtta.export.models import baked_booster, baked_forest
from tabtta.export.report import ExportReport, gap
from tabtta.export.sklearn.stock import stock_copy
from tabtta.export.writers import refusal, taken_apart
from tabtta.libraries.reading import read_trees
from tabtta.models.structure import inner_models
from tabtta.noise.draws import stratified
from tabtta.plans.options import MAX_DRAWS, require_count
from tabtta.plans.predictor import Predictor
from tabtta.preprocessing.pipelines import unwrap
from tabtta.trees.flat import UnsupportedModel

_TOLERANCE, _MOST_DRAWS = 0.05, 8  # where no tolerance is given, whichever is reached first
_DRAWS_TRIED = (1, 2, 4, 6, 8, 12, 16, 24, 32, 64, 128)
_GAP_ROWS, _GAP_CELLS = 2000, 1 << 22


def export_model(
    predictor: Predictor,
    n_draws: int | None = None,
    tolerance: float | None = None,
    table: Table | None = None,
) -> tuple[Any, ExportReport]:
    """The gap is measured on `table`, or else on made-up rows."""
    if n_draws is not None:
        require_count("n_draws", n_draws, 1, MAX_DRAWS)
    is_number = isinstance(tolerance, Real) and not isinstance(tolerance, bool)
    if tolerance is not None and not (is_number and tolerance > 0):
        raise ValueError(
            f"tolerance is {tolerance!r}; pass a positive number, such as {_TOLERANCE}."
        )
    if len(predictor.models) > 1:
        raise refusal("export() takes one model, not a list of fold models")
    try:
        return _export(predictor, n_draws and int(n_draws), tolerance, table)
    except UnsupportedModel as reason:
        raise refusal(reason) from None


def _export(
    predictor: Predictor, n_draws: int | None, tolerance: float | None, table: Table | None
) -> tuple[Any, ExportReport]:
    shells, _, final = taken_apart(predictor.models[0])
    if predictor.plan.smoothing_of(0).is_plain:
        trees = read_trees(final).trees
        sizes = trees.n_trees, trees.n_nodes
        return copy.deepcopy(unwrap(predictor.models[0])), ExportReport(
            1, *sizes, *sizes, 0, 0, 0, 0
        )

    engine, baked, found, wanted = _bake(predictor, n_draws, tolerance, _gap_rows(predictor, table))
    build = baked_forest if engine.view.is_forest else baked_booster
    exported, n_trees, n_nodes = build(engine, final, predictor.plan.smoothing_of(0))
    if predictor.front:
        schema = predictor.plan.schema
        steps = stock_copy(
            predictor.front, schema.names if schema.named else None, len(schema.names)
        )
        front = [(f"step{i}", step) for i, step in enumerate(steps)]
        exported = Pipeline([*front, ("model", exported)])
    for shell in reversed(shells):
        exported = copy.deepcopy(shell, memo={id(inner_models(shell)[0][0]): exported})
    verify(exported, baked)

    trees, difference = engine.feature_map.trees, np.abs(found - wanted)
    return exported, ExportReport(
        engine.n_draws, n_trees, n_nodes, trees.n_trees, trees.n_nodes, gap(found, wanted),
        float(difference.mean()), float(difference.max()), len(wanted),
    )  # fmt: skip


def _bake(
    predictor: Predictor, n_draws: int | None, tolerance: float | None, table: Table
) -> tuple[BakedEngine, Predictor, Array, Array]:
    """The engine to export and its predictor, with its predictions and the wrapper's."""
    plan, own = predictor.plan, _tree_engine(predictor)
    if not plan.smoothing.noise.strengths.any():
        n_draws = 1
    elif n_draws is None and plan.engine == "baked":
        n_draws = own.averaging.n_draws
    elif plan.leaves and own.view.is_forest and n_draws != own.averaging.n_draws:
        raise ValueError(
            "This forest's leaves are fitted to its own draws, so it cannot take "
            f"n_draws={n_draws}. Leave n_draws out here, and pass it to wrap."
        )
    wanted = predictor.respond(table, plan.outputs.main, None)
    last = n_draws or (_MOST_DRAWS if tolerance is None else None)
    for n in [n_draws] if n_draws else _DRAWS_TRIED:
        if isinstance(own, BakedEngine) and own.n_draws == n:
            engine = own
        else:
            engine = BakedEngine(own.view, own.feature_map, replace(plan.averaging, n_draws=n))
        baked = predictor
        if not (plan.engine == "baked" and engine is own):
            baked_plan = replace(plan, engine="baked", averaging=engine.averaging)
            baked = Predictor(predictor.models, baked_plan, [engine])
        found = wanted if baked is predictor else baked.respond(table, plan.outputs.main, None)
        if n == last or gap(found, wanted) <= (tolerance or _TOLERANCE):
            return engine, baked, found, wanted
    raise ValueError(
        f"With {n} draws a tree the export's gap is still {gap(found, wanted):.2g}, above "
        f"tolerance={tolerance}. Raise the tolerance, or set n_draws."
    )


def _tree_engine(predictor: Predictor) -> TreeEngine:
    plan = predictor.plan
    sampled = plan.engine not in ("exact", "baked")
    if sampled and (plan.smoothing.noise.strengths.any() or plan.averaging.average != "mean"):
        raise ValueError(
            f"export() needs the exact or the baked engine, but this wrapper predicts with the "
            f"{plan.engine} engine ({plan.summary.engine_reason}). If the obstacle is "
            "in a Pipeline's steps, wrap it with noise_at='model'; if you named the engine, name "
            "engine='baked'. Or deploy it with a plan."
        )
    (engine,) = predictor.engines("baked" if sampled else None)
    if not isinstance(engine, TreeEngine):
        raise UnsupportedModel("its trees cannot be baked")
    return engine


def _gap_rows(predictor: Predictor, table: Table | None) -> Table:
    schema = predictor.plan.schema
    if table is not None:
        return table
    n_rows = max(100, min(_GAP_ROWS, _GAP_CELLS // len(schema.columns)))
    rows = typical_rows(schema, stratified(n_rows, len(schema.variables), seed=1))
    return as_table(rows, absent_is_missing=schema.absent_is_missing)
