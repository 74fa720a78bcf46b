"""From fitted models and rows to a plan: schema, engine, search and summary."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from tabtta._utils.typing import Array
from tabtta.columns.data import LabelledData, require_usable
from tabtta.columns.inference import Declared, infer_schema
from tabtta.columns.schema import Schema, align
from tabtta.columns.table import Table, as_table
from tabtta.engines.base import Averaging, Engine
from tabtta.engines.select import Wanted, select_engine
from tabtta.engines.smoothing import Smoothing
from tabtta.leaves.obstacles import refit_obstacle
from tabtta.losses import Loss
from tabtta.models.blend import checked_blend, is_blend
from tabtta.models.hints import input_width, match_names, read_hints
from tabtta.models.outputs import Outputs, own_response, read_outputs
from tabtta.models.target import (
    floor_of,
    from_own_scale,
    require_same_scale,
    share_a_scale,
    to_own_scale,
)
from tabtta.models.threads import thread_count
from tabtta.models.training_loss import class_weights, training_loss
from tabtta.models.view import view_of
from tabtta.noise.law import Noise
from tabtta.plans.description import describe
from tabtta.plans.options import Options
from tabtta.plans.plan import Plan
from tabtta.plans.predictor import Predictor, noise_targets
from tabtta.preprocessing.pipelines import transform, uses_labels
from tabtta.tuning.judge import require_enough
from tabtta.tuning.objective import Goal
from tabtta.tuning.routes import Tuning
from tabtta.tuning.search import LeafChoice, Space
from tabtta.tuning.tuner import Tuned
from tabtta.tuning.validation.finder import ValidationFinder
from tabtta.tuning.validation.fold_models import fold_parts
from tabtta.tuning.validation.sets import NoValidationRows, some_rows

_SAMPLE_ROWS = 256
_SCALE_ROWS = 2000
_NO_REFIT = "This model's leaves cannot be refitted: {}. Use leaves='auto'."


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    tuned: Tuned | None = None
    out_of_fold: Array | None = None


def in_model_order(model: Any, table: Table) -> Table:
    names = match_names(model, table.names) if table.names else None
    width = len(names) if names else input_width(model) or table.shape[1]
    return align(table, tuple(names) if names else None, width, "the model")


def sample_of(table: Table) -> Any:
    """A few rows from all over the table."""
    return table.take(np.unique(np.linspace(0, len(table) - 1, _SAMPLE_ROWS).astype(int))).native


def make_plan(
    models: list[Any], data: LabelledData, reference: Any, options: Options, classify: bool, *,
    folds: bool,
) -> Fitted:  # fmt: skip
    """With ``folds``, the models are fold models and ``options.cv`` holds their splits."""
    blend = folds and options.noise_at == "input" and is_blend(models, options.cv, options.rows)
    if blend:
        models, folds = [checked_blend(models, sample_of(data.table), data.labels, classify)], False
    own_scale = share_a_scale(models, sample_of(data.table))
    front, targets, backs = noise_targets(models, options.noise_at, own_scale)
    input_schema, schema, table = _schemas(models, front, targets, data, reference, options)
    sample = sample_of(table)
    outputs = read_outputs(targets[0], sample, data.labels, classify)
    for model in targets[1:]:
        if read_outputs(model, sample, data.labels, classify) != outputs:
            raise ValueError("The fold models must be of one kind, with the same classes.")
    if own_scale:
        outputs = replace(outputs, flat=np.ndim(models[0].predict(sample_of(data.table))) == 1)

    averaging = options.averaging()
    engines = on_one_engine(targets, outputs, schema, sample, options.engine, averaging, table)
    first, space = engines[0], _space(options, schema, engines)
    tuned, out_of_fold, obstacle = None, None, None
    if space.is_open or (folds and data.labels is not None and not isinstance(options.cv, int)):
        data = _on_own_scale(replace(data, table=table), outputs, backs[0])
        threads = effective_n_jobs(options.n_jobs) if options.n_jobs else thread_count(targets[0])
        tuning = Tuning(data, space, _goal(first, data, options, backs[0]), threads)
        cv = data.checked_cv(options.cv)
        parts = fold_parts(engines, data, cv, options.rows) if folds else None
        try:
            if space.is_open:
                _require_tunable(tuning, first, front, options.rows)
                finder = ValidationFinder(first, data, cv, space.start.noise.seed, options.engine)
                tuned = tuning.of_folds(parts) if parts else tuning.of_model(finder, options.rows)
        except NoValidationRows as found:
            obstacle = str(found)
            if space.leaves == "refit":
                raise ValueError(_NO_REFIT.format(obstacle)) from None
        out_of_fold = tuning.out_of_fold(parts) if parts else None

    smoothing = tuned.smoothing if tuned else space.start
    refit = tuned.refit if tuned else None
    plan = Plan(
        input_schema, options.noise_at, smoothing, outputs, first.name, first.averaging,
        describe(smoothing, first.name, first.reason, tuned, obstacle),
        tuple(refit.leaves[engine] for engine in engines) if refit else None,
        tuned.fallback if tuned else None, own_scale=own_scale, blend=blend,
    )  # fmt: skip
    return Fitted(Predictor(models, plan, engines), tuned, out_of_fold)


def _on_own_scale(data: LabelledData, outputs: Outputs, back: Any) -> LabelledData:
    if data.labels is None:
        raise ValueError(
            "Searching for strengths requires y to be passed, but the target y is None. "
            "Pass y, or fix both alpha and beta."
        )
    if back is not None:
        data = replace(data, labels=to_own_scale(back, data.y))
    data = data.for_model(outputs.classes, outputs.parts[0][1])
    if outputs.classes is not None and not np.ptp(data.target):
        raise ValueError(f"y holds only one class, {data.y[:1].tolist()[0]!r}. A search needs two.")
    return data


def _goal(engine: Engine, data: LabelledData, options: Options, back: Any) -> Goal:
    view, by_class = engine.view, None
    if data.classes is not None and (by_row := class_weights(view.final, data.target)) is not None:
        by_class = np.ones(len(data.classes))
        by_class[data.target] = by_row
    undo = None if back is None else partial(from_own_scale, back)
    floor = floor_of(back, data.target) if data.classes is None else None
    loss = training_loss(view.model)
    if loss.is_known and loss.classifies != (data.classes is not None):
        loss = Loss("squared_error" if data.classes is None else "log_loss")
    return Goal(loss, options.scoring, options.calibrate, by_class, undo, floor)


def _require_tunable(tuning: Tuning, engine: Engine, front: list[Any], rows: str) -> None:
    data, goal, view = tuning.data, tuning.goal, engine.view
    require_enough(data.target, data.weight)
    if goal.scoring is None and not goal.loss.is_known:
        raise NoValidationRows(f"{goal.loss.reason}; pass scoring to say what counts as better")
    # A scorer of the user's may know of an offset, and of a function nothing else is known.
    is_told = callable(goal.scoring) or (goal.scoring and not hasattr(view.final, "fit"))
    if data.classes is None and goal.loss.is_known and not is_told:
        some = data.take(some_rows(np.arange(len(data)), _SCALE_ROWS, data.weight, 0))
        predicted = own_response(view.model, view.outputs, "value", some.X)
        require_same_scale(goal.loss, some.target, predicted, some.weight_or_ones)
    if uses_labels(front) and rows != "holdout":
        raise NoValidationRows(
            "the steps before the noise may have seen these labels; pass other rows with "
            "rows='holdout'"
        )


def on_one_engine(
    models: list[Any], outputs: Outputs, schema: Schema, sample: Any, wanted: Wanted,
    averaging: Averaging, rows: Table | None = None,
) -> list[Engine]:  # fmt: skip
    views = [view_of(model, outputs, sample) for model in models]
    engines = [select_engine(views[0], schema, wanted, averaging, rows)]
    engines += [select_engine(v, schema, wanted, engines[0].averaging, rows) for v in views[1:]]
    if {engine.name for engine in engines} == {"exact", "baked"} and not views[0].is_forest:
        # Only some of these CatBoost models combine columns.
        with suppress(ValueError):
            return on_one_engine(models, outputs, schema, sample, "baked", averaging, rows)
    if len({engine.name for engine in engines}) > 1:
        engines = [select_engine(view, schema, "sampled", averaging) for view in views]
        engines[0].reason = "the fold models have no other engine in common"
    return engines


def _schemas(
    models: list[Any],
    front: list[Any],
    targets: list[Any],
    data: LabelledData,
    reference: Any,
    options: Options,
) -> tuple[Schema, Schema, Table]:
    """The input's schema, the schema where noise is added, and the rows as they are there."""
    table, weight = data.table, data.weight
    rows = table
    if reference is not None:
        rows, weight = as_table(reference), None
        require_usable(rows, "reference")
        rows = align(rows, table.names, table.shape[1], "the model", "reference")
        if (rows.names is None) != (table.names is None):
            raise ValueError("reference and X must both be data frames, or both be arrays.")

    hints = read_hints(models[0], table.names, table.shape[1])
    outer, names = None, None
    if front:
        outer = infer_schema(rows, weight, Declared(hints.categorical))
        table, rows = (as_table(transform(front, each.native)) for each in (table, rows))
        require_usable(table, "The final model's input")
        hints = read_hints(targets[0], table.names, table.shape[1])
        names = None if table.names else _feature_names(front, outer, table.shape[1])
    table, rows = (
        as_table(t.native, absent_is_missing=hints.absent_is_missing) for t in (table, rows)
    )
    names = names or [column.name for column in rows.take(slice(1)).columns()]
    schema = infer_schema(rows, weight, options.declared(names, hints), names)
    return outer or schema, schema, table


def _feature_names(steps: list[Any], schema: Schema, width: int) -> list[str] | None:
    names: Any = schema.names if schema.named else None
    try:
        for step in steps:
            names = step.get_feature_names_out(names)
    except (AttributeError, ValueError):
        return None
    return list(map(str, names)) if len(set(names)) == width else None


def _space(options: Options, schema: Schema, engines: list[Engine]) -> Space:
    strengths = options.strengths(schema)
    free = np.isnan(strengths)
    both_open = options.alpha == "auto" and options.beta == "auto"
    shrinkage, searches = options.shrinkage, bool(free.any() or both_open)
    if shrinkage == "auto":
        # Shrinkage blends a leaf with its ancestors, which need not respect a monotone constraint.
        fitting = all(engine.can_shrink and not engine.is_monotone for engine in engines)
        shrinkage = "search" if searches and fitting else 0
    elif shrinkage:
        require_shrinkable(engines)
    scale: Any = "rank" if options.scale == "auto" else options.scale
    noise = Noise(schema, np.nan_to_num(strengths), scale, options.category_noise, options.seed())
    leaves, obstacle = _leaves(options, engines, searches)
    return Space(
        start=Smoothing(noise, 0.0 if shrinkage == "search" else float(shrinkage)),
        free=free,
        shrinkage=shrinkage == "search",
        # A fixed alpha means a width on the default scale.
        scale=options.scale == "auto" and not noise.strengths[schema.is_numeric].any(),
        leaves=leaves,
        leaf_obstacle=obstacle,
    )


def _leaves(
    options: Options, engines: list[Engine], searches: bool
) -> tuple[LeafChoice, str | None]:
    """What the search may do with the leaves, and what keeps it from refitting a booster's."""
    if options.leaves == "keep" or (options.leaves == "auto" and not searches):
        return "keep", None
    obstacle = next(filter(None, map(refit_obstacle, engines)), None)
    if obstacle is None and options.rows == "holdout":
        obstacle = "that needs the model's training rows"
    if obstacle and options.leaves == "refit":
        raise ValueError(_NO_REFIT.format(obstacle))
    is_booster = engines[0].view.tree_model is not None and not engines[0].view.is_forest
    return "keep" if obstacle else options.leaves, obstacle if is_booster else None


def require_shrinkable(engines: list[Engine]) -> None:
    for engine in engines:
        if not engine.can_shrink:
            raise ValueError(f"This model cannot take shrinkage: {engine.reason}. Use shrinkage=0.")
