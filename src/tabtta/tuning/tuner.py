"""From validation predictions to a smoothing, with an unbiased estimate of its gain."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from tabtta._utils.progress import doing
from tabtta._utils.typing import Array
from tabtta.calibration.matching import predicted_shares
from tabtta.columns.data import LabelledData
from tabtta.engines.base import Engine, TreeEngine
from tabtta.engines.smoothing import Smoothing
from tabtta.summary import ClassShare, Curve, Gain, LossChange
from tabtta.tuning.forest_refit import ForestSearch
from tabtta.tuning.judge import Judge, minority
from tabtta.tuning.objective import Goal, standard_error
from tabtta.tuning.refit import ENOUGH_ROWS, BoosterSearch, Refit
from tabtta.tuning.refit_rows import auto_obstacle, forest_obstacle, rows_obstacle
from tabtta.tuning.search import Search, Space
from tabtta.tuning.validation.sets import NoValidationRows, ValidationOutput, ValidationSet

# Widths by column need this many rows outside the largest class, or rows of a regression.
COLUMN_ROWS = 500
COLUMN_MINORITY = 1500
# They gain much in regression and little in classification, where a forest also trains faster.
MAX_COLUMNS = 16
MAX_CLASSIFIER_COLUMNS = 5
BACK_OFF = (0.7, 0.45, 0.25)
NO_CLEAR_GAIN = "a refit gains nothing clear"


@dataclass(frozen=True)
class TuningPredictions:
    """The predictions of the validation rows. ``y`` holds class positions or values."""

    y: Array
    plain: Array
    tta: Array
    weight: Array


@dataclass(frozen=True)
class Tuned:
    smoothing: Smoothing
    description: str
    certain: bool  # that the rows were new to the model
    gain: Gain
    loss: LossChange | None
    curves: tuple[Curve, ...]
    decisions_changed: float | None
    shares: tuple[ClassShare, ...]
    predictions: TuningPredictions
    refit: Refit | None  # which gives each model the leaves that `smoothing` is for
    fallback: Smoothing | None  # with a refit, the best smoothing without one
    why_kept: str | None  # why the leaves were not refitted, unless that was asked for


class _Refitted(NamedTuple):
    judge: Judge  # which may have only some of the validation rows
    refit: Refit
    smoothing: Smoothing  # calibrated, as the output is
    output: ValidationOutput
    optimism: Array


def tune(
    model: Engine, validation: ValidationSet, data: LabelledData, space: Space, goal: Goal,
    n_threads: int, guard: ValidationSet | None = None,
) -> Tuned:  # fmt: skip
    """The smoothing for `model`. It must also do no harm on the rows of `guard`."""
    judge = Judge(validation, data, goal, space.start)
    objective = judge.objective

    # A sampled model may not be safe to call from several threads.
    search = Search(space, judge.scores_of, n_threads if validation.engine.is_cheap else 1)
    doing("searching for strengths")
    search.shared()
    y = objective.y
    if minority(y) >= COLUMN_MINORITY if objective.classify else len(y) >= COLUMN_ROWS:
        most = MAX_CLASSIFIER_COLUMNS if objective.classify else MAX_COLUMNS
        search.by_column(_by_importance(validation, space.free)[:most])

    second = Judge(guard, data, goal, space.start) if guard else None
    smoothing, output = _settle(judge, second, space, search)
    optimism = search.optimism * (smoothing is not space.start)
    alone = search.shrinkage_alone() if smoothing.shrinkage and space.shrinkage else 0.0
    kept = judge.calibrator.for_model(model, data.table, smoothing, space.free)
    gains = judge.gains(output) - optimism
    without = gains.mean()

    why_kept, found = _why_kept(model, judge, guard, data, space), None
    if space.leaves != "keep" and not why_kept:
        found = _with_refit(judge, second, data, search, n_threads)
        why_kept = None if found else NO_CLEAR_GAIN
    refit, deployed = None, kept
    if found:
        if (fewer := found.judge) is not judge:
            without = fewer.gains(fewer.validation.predict(smoothing)).mean() - optimism.mean()
        judge, refit, smoothing, output, optimism = found
        gains = judge.gains(output) - optimism
        doing("refitting the model's own leaves")
        own = replace(smoothing, leaves=refit.leaves_of(model, np.arange(len(data)), n_threads))
        if not validation.are_clones:
            refit.leaves_for(validation.parts, n_threads)
        leaves = refit.leaves_for(judge.validation.parts)
        deployed = judge.calibrator.for_model(model, data.table, own, space.free, leaves)
        deployed = replace(deployed, leaves=None)

    estimate = float(gains.mean())
    margin = float(stdtrit(len(gains) - 1, 0.975) * standard_error(gains))
    interval = estimate - margin, estimate + margin
    return Tuned(
        deployed,
        judge.validation.description,
        validation.certain,
        Gain(objective.label, estimate, *interval, alone, estimate - float(without)),
        LossChange(objective.loss_label, judge.loss_change(output)) if objective.has_loss else None,
        search.curves(kept),
        *_decisions(judge, output),
        _predictions(judge, output),
        refit,
        kept if refit else None,
        why_kept,
    )


def _why_kept(
    model: Engine, judge: Judge, guard: ValidationSet | None, data: LabelledData, space: Space
) -> str | None:
    """What keeps the search from trying a refit, other than the user's word."""
    if space.leaves == "keep":
        return space.leaf_obstacle
    validation = judge.validation
    if model.view.is_forest:
        obstacle = forest_obstacle(judge, guard, data)
    else:
        obstacle = rows_obstacle(model, validation, data)
    if space.leaves == "auto":
        ranked = _by_importance(validation)
        return obstacle or auto_obstacle(model, validation, data, judge.objective, ranked)
    if obstacle:
        raise NoValidationRows(obstacle)
    return None


def _with_refit(
    judge: Judge, second: Judge | None, data: LabelledData, search: Search, n_threads: int
) -> _Refitted | None:
    """The refit to deploy, if any."""
    space = search.space
    # Standard deviations win where noise is narrow. Wide noise suits ranks, whatever the skew.
    noise = space.start.noise.at(search.smoothing.noise.strengths)
    start = replace(search.smoothing, noise=noise)
    refits = (
        ForestSearch(judge, data, start)
        if judge.validation.engine.view.is_forest
        else BoosterSearch(judge, data, start, n_threads)
    )
    refit, own_optimism = refits.run(space.free, _by_importance(judge.validation, space.free))
    judge = refits.judge
    kept, plain = map(refits.scores_of, (search.smoothing, space.start))
    is_better, optimism = search.prefers(refit.scores, kept, plain, refits.lead)
    if not (is_better and (refit.is_steady or space.leaves == "refit")):
        return None
    tries = list(judge.calibrated(refit.smoothing, refit.output))
    optimism = optimism + own_optimism
    harmless = [
        (smoothing, output)
        for smoothing, output in tries
        if not judge.harms(output) and judge.gains(output).mean() > optimism.mean()
    ]
    if second and harmless:
        second = second.of_first(ENOUGH_ROWS)
        rows = second.validation
        leaves = refit.leaves_for(rows.parts, n_threads)
        harmless = [each for each in harmless if not second.harms(rows.predict(each[0], leaves))]
    tries = harmless or tries * (space.leaves == "refit")
    return _Refitted(judge, refit, *tries[0], optimism) if tries else None


def _settle(
    judge: Judge, second: Judge | None, space: Space, search: Search
) -> tuple[Smoothing, ValidationOutput]:
    """Calibrate the choice, and back off while what would be deployed is worse than the model.

    The search assumed an ideal recalibration, which the real one does not always reach.
    """
    for smoothing in _choices(space, search):
        for found, output in judge.calibrated(smoothing, judge.validation.predict(smoothing)):
            if not (
                judge.harms(output) or (second and second.harms(second.validation.predict(found)))
            ):
                return found, output
    return space.start, judge.plain if space.start.is_plain else judge.validation.predict(
        space.start
    )


def _choices(space: Space, search: Search) -> Iterator[Smoothing]:
    """The search's choice, and then milder ones, best first."""
    chosen = search.smoothing
    strengths, searched = chosen.noise.strengths, space.shrinkage * chosen.shrinkage
    if not (strengths[space.free].any() or searched):
        return
    yield chosen
    milder = {
        (factor * strengths[space.free].any(), factor**2 * searched or chosen.shrinkage)
        for factor in BACK_OFF
    }
    yield from search.ranked(
        [
            Smoothing(chosen.noise.at(np.where(space.free, factor, 1) * strengths), shrinkage)
            for factor, shrinkage in sorted(milder)
        ]
    )


def _decisions(
    judge: Judge, output: ValidationOutput
) -> tuple[float | None, tuple[ClassShare, ...]]:
    """The share of rows whose class changes, and how often each class is predicted."""
    outputs, share = judge.objective.outputs, judge.objective.share
    if outputs.classes is None:
        return None, ()
    raws = judge.plain.raw, output.raw
    before, after = (outputs.decide(outputs.respond(raw, outputs.decided_by)) for raw in raws)
    shares = (predicted_shares(outputs, raw, share).tolist() for raw in raws)
    return float(share @ (before != after)), tuple(
        map(ClassShare, map(str, outputs.classes), *shares)
    )


def _predictions(judge: Judge, output: ValidationOutput) -> TuningPredictions:
    objective, outputs = judge.objective, judge.objective.outputs
    found = [objective.y, *(outputs.respond(x.raw, outputs.main) for x in (judge.plain, output))]
    y, plain, tta = map(objective.goal.undo, found) if objective.goal.undo else found
    return TuningPredictions(y, plain, tta, objective.share * len(y))


def _by_importance(validation: ValidationSet, among: Array | bool = True) -> list[int]:
    """The variables that the trees split on, those that rows meet most often first."""
    if not isinstance(validation.engine, TreeEngine):
        return []
    features = validation.engine.feature_map
    trees, n_variables = features.trees, len(features.schema.variables)
    by_feature = np.bincount(trees.feature + 1, trees.count, len(features.variable_of) + 1)[1:]
    use = np.bincount(features.variable_of + 1, by_feature, n_variables + 1)[1:] * among
    return [int(v) for v in np.argsort(-use, kind="stable") if use[v] > 0]
