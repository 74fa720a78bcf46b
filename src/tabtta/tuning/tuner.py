"""From validation predictions to a smoothing, with an validation estimate of its gain."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import stdtrit

from tabtta._utils.typing import Array
from tabtta.engines.base import TreeEngine
from tabtta.engines.smoothing import Smoothing
from tabtta.summary import Curve, Gain
from tabtta.tuning.calibrate import calibrate, can_calibrate
from tabtta.tuning.objective import Objective, Scores, standard_error
from tabtta.tuning.search import Search, Space
from tabtta.tuning.validation.finder import Labelled, NoValidationRows
from tabtta.tuning.validation.sets import ValidationOutput, ValidationSet

MIN_ROWS = 100
MIN_MINORITY = 10
MIN_GROUPS = 5
# Widths by column need this many rows outside the largest class, or rows of a regression.
COLUMN_ROWS = 500
COLUMN_MINORITY = 1500
# They gain much in regression and little in classification, where a forest also trains faster.
MAX_COLUMNS = 16
MAX_CLASSIFIER_COLUMNS = 5
# The share of log-loss or squared error that a better ranking may cost.
TOLERANCE = 0.005
BACK_OFF = (1, 0.7, 0.45, 0.25)
SPREADABLE = (5.0,)


@dataclass(frozen=True)
class TuningPredictions:
    """The validation predictions of the tuning rows. ``y`` holds class positions or values."""

    y: Array
    plain: Array
    tta: Array
    weight: Array


@dataclass(frozen=True)
class Tuned:
    smoothing: Smoothing
    description: str
    gain: Gain
    curves: tuple[Curve, ...]
    decisions_changed: float | None
    predictions: TuningPredictions


def require_enough(target: Array, weight: Array | None) -> None:
    target = target if weight is None else target[weight > 0]
    if len(target) < MIN_ROWS:
        raise NoValidationRows(f"a search needs {MIN_ROWS} rows and there are {len(target)}")
    if target.ndim == 1 and (minority := _minority(target)) < MIN_MINORITY:
        raise NoValidationRows(
            f"a search needs {MIN_MINORITY} rows outside the largest class and there are {minority}"
        )


def tune(
    validation: ValidationSet, data: Labelled, space: Space, scoring: Any, n_threads: int
) -> Tuned:
    y, weight = data.target[validation.rows], data.weight_of(validation.rows)
    require_enough(y, weight)
    groups = None if data.groups is None else data.groups[validation.rows]
    if groups is not None and len(np.unique(groups)) < MIN_GROUPS:
        groups = None  # too few to measure an error by
    outputs, noise = validation.engine.outputs, space.start.noise
    objective = Objective(outputs, y, weight, groups, scoring, noise.seed)

    # A sampled model may not be safe to call from several threads.
    threads = n_threads if validation.engine.is_cheap else 1
    plain = validation.predict(space.start.plain())

    def score(smoothing: Smoothing) -> Scores:
        return objective.scores(plain if smoothing.is_plain else validation.predict(smoothing))

    search = Search(space, score, threads)
    search.shared()
    enough = _minority(y) >= COLUMN_MINORITY if objective.classify else len(y) >= COLUMN_ROWS
    if validation.engine.is_cheap and enough:
        most = MAX_CLASSIFIER_COLUMNS if objective.classify else MAX_COLUMNS
        search.by_column([v for v in _by_importance(validation) if space.free[v]][:most])

    smoothing, predicted = _settle(validation, objective, space, search, plain, scoring)
    gains = objective.shown(predicted) - objective.shown(plain)
    if smoothing is not space.start:
        gains = gains - search.optimism
    estimate = float(gains.mean())
    margin = float(stdtrit(len(gains) - 1, 0.975) * standard_error(gains))
    alone = search.shrinkage_alone() if smoothing.shrinkage and space.shrinkage else 0.0
    gain = Gain(objective.label, estimate, estimate - margin, estimate + margin, alone)

    changed = None
    if objective.classify:
        before, after = (
            outputs.decide(outputs.respond(each.raw, outputs.decided_by))
            for each in (plain, predicted)
        )
        changed = float(objective.share @ (before != after))
    responses = (outputs.respond(each.raw, outputs.main) for each in (plain, predicted))
    kept = TuningPredictions(y, next(responses), next(responses), objective.share * len(y))
    return Tuned(smoothing, validation.description, gain, search.curves(smoothing), changed, kept)


def _settle(
    validation: ValidationSet, objective: Objective, space: Space, search: Search, plain: ValidationOutput,
    scoring: Any,
) -> tuple[Smoothing, ValidationOutput]:  # fmt: skip
    """Calibrate the choice, and back off while what would be deployed is worse than the model.

    The search assumed an ideal recalibration, which the real one does not always reach.
    """
    shown, fit = objective.shown(plain), objective.fit_as_is(plain)
    judge_fit = scoring is None and objective.outputs.main in ("probability", "value")

    def harms(predicted: ValidationOutput) -> bool:
        if (objective.shown(predicted) - shown).mean() < 0:
            return True
        loss = fit - objective.fit_as_is(predicted)
        return judge_fit and bool(loss.mean() > TOLERANCE * -fit.mean())

    for smoothing in _choices(validation, space, search):
        start = validation.predict(smoothing)
        # Smoothing moves the level, so a smoothing that can be calibrated never goes without.
        tries: Iterable[tuple[Smoothing, ValidationOutput]] = [(smoothing, start)]
        if space.calibration and can_calibrate(objective.outputs):
            tries = map(
                partial(calibrate, validation, objective, smoothing, start, plain), (True, False)
            )
        for found, predicted in tries:
            if not harms(predicted):
                return found, predicted
    return space.start, plain if space.start.is_plain else validation.predict(space.start)


def _choices(validation: ValidationSet, space: Space, search: Search) -> Iterator[Smoothing]:
    """The search's choice, and then those near it that are easier to calibrate, best first."""
    chosen = search.smoothing
    strengths, searched = chosen.noise.strengths, space.shrinkage * chosen.shrinkage
    if not (strengths[space.free].any() or searched):
        return
    yield chosen
    # Pure leaves cannot be spread out again, and shrunken ones can.
    more = SPREADABLE if space.shrinkage and validation.engine.view.is_forest else ()
    shrinkages = [chosen.shrinkage, *(s for s in more if s > chosen.shrinkage)]
    near = [
        Smoothing(chosen.noise.at(np.where(space.free, factor, 1) * strengths), shrinkage)
        for factor in (BACK_OFF if strengths[space.free].any() else (1,))
        for shrinkage in shrinkages
    ]
    yield from search.ranked(near[1:])


def _minority(y: Array) -> int:
    return int(len(y) - np.bincount(y).max())


def _by_importance(validation: ValidationSet) -> list[int]:
    """The variables that the trees split on, those that rows meet most often first."""
    if not isinstance(validation.engine, TreeEngine):
        return []
    feature_map = validation.engine.feature_map
    trees = feature_map.trees
    by_feature = np.bincount(trees.feature + 1, trees.count, len(feature_map.variable_of) + 1)[1:]
    use = np.bincount(
        feature_map.variable_of + 1, by_feature, len(feature_map.schema.variables) + 1
    )[1:]
    return [int(v) for v in np.argsort(-use, kind="stable") if use[v] > 0]
