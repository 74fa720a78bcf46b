"""Choosing a model's engine by a fixed rule, never by a timing."""

from dataclasses import replace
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
# A sweep costs by the node and sampling by the tree, so many trees may have more nodes in all.
MAX_EXACT_NODES, _NODES_A_TREE, _MOST_NODES = 500_000, 10_000, 4_000_000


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
    if isinstance(engine, BakedEngine) and engine.averaging.n_draws != 1:
        return BakedEngine(engine.view, engine.feature_map, replace(engine.averaging, n_draws=1))
    # A sweep of every node pays for a booster's small trees, and not for a forest's deep ones.
    if engine.is_cheap and not (engine.name == "exact" and engine.view.is_forest):
        return engine
    return SampledEngine(engine.view, engine.schema, Averaging(n_copies=1), engine.reason)


def _tree_engine(
    view: ModelView, schema: Schema, wanted: Wanted, averaging: Averaging, rows: Table | None
) -> Engine:
    if view.tree_model is None:
        raise UnsupportedModel(view.obstacle)
    trees = view.tree_model.trees
    most = min(_MOST_NODES, max(MAX_EXACT_NODES, _NODES_A_TREE * trees.n_trees))
    if SymmetricEngine.suits(view, wanted, MAX_EXACT_NODES):
        engine = SymmetricEngine(view, schema, averaging)
        _check_steps(view, engine.feature_map, rows)
        return engine
    feature_map = FeatureMap(view.steps, view.tree_model, schema)
    _check_steps(view, feature_map, rows)
    obstacle = f"its {trees.n_nodes:,} nodes are too many to sweep for every row"
    if wanted == "baked" or (wanted == "auto" and BakedEngine.suits(view)):
        try:
            return BakedEngine(view, feature_map, averaging)
        except UnsupportedModel as found:
            if wanted == "baked":
                raise
            obstacle = str(found)
    if wanted == "auto" and trees.n_nodes > most:
        raise UnsupportedModel(obstacle)
    return ExactEngine(view, feature_map, averaging)


def _check_steps(view: ModelView, feature_map: FeatureMap, rows: Table | None) -> None:
    if rows is not None:
        check_rows(view.steps, feature_map.schema, feature_map.step_columns, rows)
