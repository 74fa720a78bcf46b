"""From fitted models and rows to a plan: schema, engine, search and summary."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.metrics import make_scorer, mean_pinball_loss

from tabtta._utils.typing import Array
from tabtta.columns.inference import Declared, infer_schema
from tabtta.columns.schema import Schema, align
from tabtta.columns.table import Table, as_table
from tabtta.engines.base import Averaging, Engine
from tabtta.engines.select import Wanted, select_engine
from tabtta.engines.smoothing import Smoothing
from tabtta.models.hints import input_width, match_names, read_hints
from tabtta.models.outputs import Outputs, class_positions, read_outputs
from tabtta.models.quantiles import quantile_of
from tabtta.models.threads import thread_count
from tabtta.models.view import view_of
from tabtta.noise.law import Noise
from tabtta.plans.description import describe
from tabtta.plans.options import Options, require_usable
from tabtta.plans.plan import Plan
from tabtta.plans.predictor import Predictor, noise_targets
from tabtta.preprocessing.pipelines import transform, uses_labels
from tabtta.tuning.calibrate import level_from_clones
from tabtta.tuning.search import Space
from tabtta.tuning.tuner import Tuned, require_enough, tune
from tabtta.tuning.validation.finder import (
    Labelled,
    NoValidationRows,
    ValidationFinder,
    given_folds,
)
from tabtta.tuning.validation.sets import HeldOut

_SAMPLE_ROWS = 256


@dataclass(frozen=True)
class Data:
    """What `fit` was given, checked."""

    table: Table
    y: Array | None
    weight: Array | None
    groups: Array | None
    reference: Any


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
    models: list[Any], data: Data, options: Options, classify: bool, *, folds: bool
) -> Fitted:
    """With ``folds``, the models are fold models and ``options.cv`` holds their splits."""
    front, targets = noise_targets(models, options.noise_at)
    input_schema, schema, table = _schemas(models, front, targets, data, options)
    sample, averaging = sample_of(table), options.averaging()
    outputs = read_outputs(targets[0], sample, data.y, classify)
    for model in targets[1:]:
        if read_outputs(model, sample, data.y, classify) != outputs:
            raise ValueError("The fold models must be of one kind, with the same classes.")

    metric = None
    if not classify and (quantile := quantile_of(targets[0])) is not None:
        # Squared error, and a calibration fitted by it, would turn a quantile into a mean.
        options = replace(options, calibrate=False)
        if options.scoring is None:
            pinball = make_scorer(mean_pinball_loss, greater_is_better=False, alpha=quantile)
            options, metric = replace(options, scoring=pinball), f"pinball loss at {quantile:g}"

    engines = on_one_engine(targets, outputs, schema, sample, options.engine, averaging)
    space = _space(options, schema, engines)
    smoothing, tuned, out_of_fold, note = space.start, None, None, None
    if space.is_open or (folds and data.y is not None and not isinstance(options.cv, int)):
        if data.y is None:
            raise ValueError(
                "Searching for strengths requires y to be passed, but the target y is None. "
                "Pass y, or fix both alpha and beta."
            )
        labelled = Labelled(table, data.y, _target(data.y, outputs), data.weight, data.groups)
        threads = effective_n_jobs(options.n_jobs) if options.n_jobs else thread_count(models[0])
        parts = _fold_parts(engines, labelled, options) if folds else None
        try:
            if space.is_open:
                require_enough(labelled.target, labelled.weight)
                if uses_labels(front) and options.rows != "holdout":
                    raise NoValidationRows(
                        "the steps before the noise may have seen these labels; pass other rows "
                        "with rows='holdout'"
                    )
                source = ValidationFinder(
                    engines[0], labelled, options.cv, smoothing.noise.seed, options.engine
                )
                validation = (
                    HeldOut(table, parts, "out-of-fold rows")
                    if parts
                    else source.find(options.rows)
                )
                tuned = tune(validation, labelled, space, options.scoring, threads)
                if metric:
                    tuned = replace(tuned, gain=replace(tuned.gain, metric=metric))
                smoothing = level_from_clones(
                    validation, engines[0], labelled, tuned.smoothing, space.free
                )
        except NoValidationRows as obstacle:
            note = str(obstacle)
        if parts:
            out_of_fold = _out_of_fold(parts, labelled, space, options.scoring, threads)

    first = engines[0]
    summary = describe(smoothing, first.name, first.reason, tuned, note)
    plan = Plan(
        input_schema, options.noise_at, smoothing, outputs, first.name, first.averaging, summary
    )
    return Fitted(Predictor(models, plan, engines), tuned, out_of_fold)


def on_one_engine(
    models: list[Any], outputs: Outputs, schema: Schema, sample: Any, wanted: Wanted,
    averaging: Averaging,
) -> list[Engine]:  # fmt: skip
    views = [view_of(model, outputs, sample) for model in models]
    engines = [select_engine(views[0], schema, wanted, averaging)]
    engines += [select_engine(view, schema, wanted, engines[0].averaging) for view in views[1:]]
    if len({engine.name for engine in engines}) > 1:
        engines = [select_engine(view, schema, "sampled", averaging) for view in views]
        engines[0].reason = "the fold models have no other engine in common"
    return engines


def _schemas(
    models: list[Any], front: list[Any], targets: list[Any], data: Data, options: Options
) -> tuple[Schema, Schema, Table]:
    """The input's schema, the schema where noise is added, and the rows as they are there."""
    table, weight = data.table, data.weight
    rows = table
    if data.reference is not None:
        rows, weight = as_table(data.reference), None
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
    shrinkage = options.shrinkage
    if shrinkage == "auto":
        # Shrinkage blends a leaf with its ancestors, which need not respect a monotone constraint.
        fitting = all(engine.can_shrink and not engine.is_monotone for engine in engines)
        shrinkage = "search" if (free.any() or both_open) and fitting else 0
    elif shrinkage:
        require_shrinkable(engines)
    scale: Any = "rank" if options.scale == "auto" else options.scale
    noise = Noise(schema, np.nan_to_num(strengths), scale, options.category_noise, options.seed())
    return Space(
        start=Smoothing(noise, 0.0 if shrinkage == "search" else float(shrinkage)),
        free=free,
        shrinkage=shrinkage == "search",
        # A fixed alpha means a width on the default scale.
        scale=options.scale == "auto" and not noise.strengths[schema.is_numeric].any(),
        calibration=bool(options.calibrate),
    )


def require_shrinkable(engines: list[Engine]) -> None:
    for engine in engines:
        if not engine.can_shrink:
            raise ValueError(f"This model cannot take shrinkage: {engine.reason}. Use shrinkage=0.")


def _target(y: Array, outputs: Outputs) -> Array:
    """The labels as class positions, or the values as columns."""
    if outputs.classes is None:
        try:
            values = y.astype(np.float64).reshape(len(y), -1)
        except ValueError as error:
            raise ValueError(f"y must hold numbers for a regression model: {error}.") from None
        if values.shape[1] != outputs.parts[0][1]:
            raise ValueError(
                f"y has {values.shape[1]} columns, but the model predicts {outputs.parts[0][1]}."
            )
        return values
    positions = class_positions(y, outputs.classes)
    if not np.ptp(positions):
        raise ValueError(f"y holds only one class, {y[:1].tolist()[0]!r}. A search needs two.")
    return positions


def _fold_parts(
    engines: list[Engine], data: Labelled, options: Options
) -> list[tuple[Engine, Array]] | None:
    if isinstance(options.cv, int):
        if options.rows != "holdout":
            raise ValueError(
                "A list of fold models needs their splits: pass cv=[(train, test), ...] in the "
                "models' order, or rows='holdout' if no model trained on these rows."
            )
        # Each model predicts a share of the rows, as it would have out of fold.
        every = np.arange(len(data.table))
        return [(engine, every[i :: len(engines)]) for i, engine in enumerate(engines)]
    splits = given_folds(options.cv, data)
    if len(splits) != len(engines):
        raise ValueError(f"There are {len(engines)} models but {len(splits)} splits in cv.")
    return [(engine, test) for engine, (_, test) in zip(engines, splits, strict=True)]


def _out_of_fold(
    parts: list[tuple[Engine, Array]], data: Labelled, space: Space, scoring: Any, threads: int
) -> Array:
    """Each fold's rows from its own model, at strengths that were tuned on the other folds."""
    outputs, total = parts[0][0].outputs, None
    counts = np.zeros((len(data.table), 1))
    for engine, rows in parts:
        others = [(s, np.setdiff1d(r, rows)) for s, r in parts if not np.isin(r, rows).all()]
        smoothing = space.start
        if space.is_open and others:
            try:
                validation = HeldOut(data.table, others, "rows")
                smoothing = tune(validation, data, space, scoring, threads).smoothing
            except NoValidationRows:
                pass
        raw = HeldOut(data.table, [(engine, rows)], "rows").predict(smoothing).raw
        response = outputs.respond(raw, outputs.main)
        total = np.zeros((len(counts), response.shape[1])) if total is None else total
        total[rows] += response
        counts[rows] += 1
    assert total is not None
    mean = total / np.where(counts > 0, counts, np.nan)
    return mean[:, 0] if mean.shape[1] == 1 else mean
