"""A baked engine's forest or booster, behind its steps, as stock objects.

Both functions also give the numbers of trees and of nodes.
"""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from tabtta.calibration.maps import Line, QuantileMap
from tabtta.columns.schema import Category, Schema
from tabtta.engines.baked.booster import BoosterForm
from tabtta.engines.baked.engine import BakedEngine
from tabtta.engines.smoothing import Smoothing
from tabtta.export.rounds import Rounds, in_rounds
from tabtta.export.sklearn.features import beside_flags
from tabtta.export.sklearn.forest import export_forest
from tabtta.export.sklearn.quantiles import followed_by
from tabtta.export.sklearn.splits import Movable
from tabtta.export.sklearn.stock import stock_copy
from tabtta.export.writers import WRITERS
from tabtta.libraries import library_of
from tabtta.noise.law import Noise
from tabtta.preprocessing.lineage import follow
from tabtta.preprocessing.pipelines import transform
from tabtta.trees.flat import UnsupportedModel


def baked_forest(engine: BakedEngine, final: Any, smoothing: Smoothing) -> tuple[Any, int, int]:
    schema, trees, steps = engine.schema, engine.feature_map.trees, engine.view.steps
    exported = export_forest(
        _behind(steps, library_of(final).booster),
        names=_names(schema),
        n_columns=len(schema.columns),
        value=engine.leaf_values(smoothing),
        moved=engine.baker.thresholds(smoothing.noise),
        columns=_movable(smoothing.noise),
        dtypes=[np.dtype(column.storage) if column.storage else None for column in schema.columns],
    )
    if isinstance(quantiles := smoothing.calibration, QuantileMap):
        if isinstance(exported, Pipeline):
            exported.steps[-1] = "forest", followed_by(exported[-1], quantiles)
        else:
            exported = followed_by(exported, quantiles)
    return exported, engine.n_draws * trees.n_trees, engine.n_draws * trees.n_nodes


def baked_booster(engine: BakedEngine, final: Any, smoothing: Smoothing) -> tuple[Any, int, int]:
    form, view, schema, library = engine.form, engine.view, engine.schema, library_of(final)
    assert isinstance(form, BoosterForm)
    model, line = engine.feature_map.model, smoothing.calibration
    value, shift = engine.leaf_values(smoothing), np.zeros_like(model.trees.base)
    if isinstance(line, QuantileMap):
        raise UnsupportedModel("a booster's leaves cannot hold a quantile map")
    if isinstance(line, Line) and line.placement == "output":
        value, shift = value * line.slope, (line.slope - 1) * model.trees.base + line.intercept
    trees = form.bake(smoothing.noise, value).trees

    names, flags = _names(schema), dict[int, str]()
    steps = stock_copy(view.steps, names, len(schema.columns))
    # The engine has a flag for any column that may need one, and the trees use some of them.
    if (is_flag := trees.feature >= model.n_features).any():
        column = np.take(form.flagged, trees.feature[is_flag] - model.n_features).tolist()
        movable = _movable(smoothing.noise)
        origins = follow(view.steps, names, len(schema.columns)).features or ()
        sources = {each.column: each for each in origins if each}
        union, flags = beside_flags(
            steps, {c: movable[c] for c in set(column)}, sources,
            names or range(len(schema.columns)), transform(view.steps, view.sample),
        )  # fmt: skip
        steps, place = [union], {c: model.n_features + k for k, c in enumerate(flags)}
        trees.feature[is_flag] = [place[c] for c in column]
    rounds = in_rounds(trees, shift, whole_counts=not library.records_weights)
    baked = Rounds(rounds, model.encode, list(flags.values()))
    writer, n_trees = WRITERS[type(library)], len(baked.trees)
    written, n_nodes = writer.write(final, baked), sum(len(tree.left) for tree in baked.trees)
    if writer.n_leaves:
        n_nodes = 2 * writer.n_leaves(written) - n_trees
    return _behind(steps, written), n_trees, n_nodes


def _behind(steps: list[Any], final: Any) -> Any:
    named = [(f"step{i}", step) for i, step in enumerate(steps)]
    return Pipeline([*named, ("model", final)]) if steps else final


def _names(schema: Schema) -> tuple[str, ...] | None:
    return schema.names if schema.named and schema.container != "pandas-numbered" else None


def _movable(noise: Noise) -> dict[int, Movable]:
    return {
        j: Movable(
            noise.schema.names[j],
            variable.levels if isinstance(variable, Category) else None,
            variable.special,
        )
        for variable, strength in zip(noise.schema.variables, noise.strengths, strict=True)
        for j in variable.columns
        if strength
    }
