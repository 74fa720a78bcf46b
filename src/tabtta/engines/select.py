"""Choosing a model's engine by a fixed rule, never by a timing."""

from typing import Literal

from tabtta.columns.schema import Schema
from tabtta.columns.table import Table
from tabtta.engines.baked.engine import BakedEngine
from tabtta.engines.base import Averaging, Engine, EngineName
from tabtta.engines.exact.engine import ExactEngine
from tabtta.engines.feature_map import FeatureMap
from tabtta.engines.members import MembersEngine
from tabtta.engines.sampled import SampledEngine
from tabtta.engines.symmetric.engine import SymmetricEngine
from tabtta.models.view import ModelView
from tabtta.preprocessing.probing import check_rows
from tabtta.trees.flat import UnsupportedModel

Wanted = EngineName | Literal["auto"]
# The exact engine visits every node for every row; past this, sampling is faster.
MAX_EXACT_NODES = 500_000


def select_engine(
    view: ModelView, schema: Schema, wanted: Wanted, averaging: Averaging, rows: Table | None = None
) -> Engine:
    """With `rows`, steps that cannot be read must also act column by column on those."""
    if wanted == "sampled":
        return SampledEngine(view, schema, averaging, view.obstacle or "it was asked for")
    try:
        if averaging.average != "mean" or averaging.original_weight:
            raise UnsupportedModel("only sampling gives an average other than the plain mean")
        if wanted == "members" or (wanted == "auto" and view.tree_model is None):
            return MembersEngine(
                view,
                schema,
                averaging,
                lambda each: select_engine(each, schema, "auto", averaging),
                rows,
            )
        return _tree_engine(view, schema, wanted, averaging, rows)
    except UnsupportedModel as obstacle:
        if wanted != "auto":
            raise ValueError(
                f"engine={wanted!r} cannot run this model: {obstacle}. Use engine='auto'."
            ) from None
        return SampledEngine(view, schema, averaging, str(obstacle))


def copy_engine(engine: Engine) -> Engine:
    """What predicts rows with no noise soonest, for a caller that makes its own copies."""
    if engine.name == "members":
        return engine
    # A sweep of every node pays for a booster's small trees, and not for a forest's deep ones.
    if engine.is_cheap and not (engine.name == "exact" and engine.view.is_forest):
        return engine
    return SampledEngine(engine.view, engine.schema, Averaging(n_copies=1), engine.reason)


def _tree_engine(
    view: ModelView, schema: Schema, wanted: Wanted, averaging: Averaging, rows: Table | None
) -> Engine:
    if view.tree_model is None:
        raise UnsupportedModel(view.obstacle)
    if SymmetricEngine.suits(view, wanted, MAX_EXACT_NODES):
        engine = SymmetricEngine(view, schema, averaging)
        if rows is not None:
            check_rows(view.steps, schema, engine.feature_map.step_columns, rows)
        return engine
    feature_map, n_nodes = (
        FeatureMap(view.steps, view.tree_model, schema),
        view.tree_model.trees.n_nodes,
    )
    if rows is not None:
        check_rows(view.steps, schema, feature_map.column_of, rows)
    obstacle = f"its {n_nodes:,} nodes are too many to sweep for every row"
    if wanted == "baked" or (wanted == "auto" and BakedEngine.suits(view)):
        try:
            return BakedEngine(view, feature_map, averaging)
        except UnsupportedModel as found:
            if wanted == "baked":
                raise
            obstacle = str(found)
    if wanted == "auto" and n_nodes > MAX_EXACT_NODES:
        raise UnsupportedModel(obstacle)
    return ExactEngine(view, feature_map, averaging)
