"""Whether the rows in hand can serve a refit of a model that could have one.

Each function gives the reason against, as a clause, or None.
"""

from weakref import WeakKeyDictionary

import numpy as np

from tabtta._utils.compat import forest_was_weighted
from tabtta._utils.typing import Array
from tabtta.columns.data import LabelledData
from tabtta.columns.relatives import has_blends, has_copies, has_near_copies, has_units, identities
from tabtta.engines.base import Engine, TreeEngine
from tabtta.leaves.obstacles import refit_obstacle
from tabtta.libraries import library_of
from tabtta.trees.flat import Trees
from tabtta.tuning.judge import Judge
from tabtta.tuning.objective import Goal, Objective
from tabtta.tuning.validation.clones import Cloner, answers
from tabtta.tuning.validation.finder import MIN_BAGGED_TREES
from tabtta.tuning.validation.sets import MAX_CELLS, OutOfBag, Part, ValidationSet, some_rows

# A model may have seen this many times the rows that are given, as far as its counts show.
_UNSEEN = 1.1
_COMPARED_ROWS = 4000
_MAX_REACHED = 1 << 25  # a forest's refit holds each row's leaf in each draw of each tree
# Out-of-fold predictions ask about the same fold model again, and each answer costs a fit.
_twins: WeakKeyDictionary[Engine, Engine] = WeakKeyDictionary()


def rows_obstacle(model: Engine, validation: ValidationSet, data: LabelledData) -> str | None:
    parts = validation.parts
    if not parts or any(part.train is None for part in parts):
        return "that needs the model's training rows"
    if obstacle := next(filter(None, (refit_obstacle(part.engine) for part in parts)), None):
        return obstacle
    if validation.are_clones:
        # On a part of its rows a refit would suit the clones, and make the model forget the rest.
        weight, train = data.weight_or_ones, _train(parts[0])
        ratio = max(weight.sum() / weight[train].sum(), len(data) / len(train))
        if _rows_seen(model) > _UNSEEN * ratio * _rows_seen(parts[0].engine):
            return "the model trained on more rows, or more weight, than these"
    return None


def forest_obstacle(judge: Judge, guard: ValidationSet | None, data: LabelledData) -> str | None:
    engine = judge.validation.engine
    if guard or not isinstance(judge.validation, OutOfBag):
        return (
            f"a forest's refit is judged out of bag, which needs {MIN_BAGGED_TREES} bootstrapped "
            "trees and their own training rows, in their order and unrelated to one another"
        )
    if not judge.keeps_cutoffs:
        return "a forest's refit needs the default calibration"
    if len(data) * trees_of(engine).n_trees * (engine.averaging.n_draws or 1) > _MAX_REACHED:
        return "its rows and trees are too many"
    return None


def auto_obstacle(
    model: Engine, validation: ValidationSet, data: LabelledData, objective: Objective,
    ranked: list[int],
) -> str | None:  # fmt: skip
    """What only the user's word overrules. `ranked` lists the variables that matter."""
    table, variables = data.table, [model.schema.variables[v] for v in ranked]
    if model.view.is_forest:
        if data.weight is None and forest_was_weighted(library_of(model.view.final).booster):
            return "it was trained with weights of rows or classes, and none were passed"
        held = folds_of_rows(data, 5) == 0
        part = Part(model, np.flatnonzero(held), np.flatnonzero(~held))
    else:
        part = validation.parts[0]
    assert isinstance(part.engine, TreeEngine)
    if training_rows(validation) * part.engine.feature_map.model.n_features > MAX_CELLS:
        return "the training rows would take much memory; pass leaves='refit' if there is enough"
    if data.groups is None and (
        # A clone leaves out all of a row's copies at once. A bag does not.
        (model.view.is_forest and has_copies(table, variables, data.target))
        or has_near_copies(table, variables, part.rows, _train(part))
        or has_units(table, variables)
    ):
        return (
            "many rows are near-copies of others or share their values, which a refit would learn "
            "by heart; pass groups, or leaves='refit' if new rows will be such relatives too"
        )
    if data.classes is not None and has_blends(table, variables):
        return "many rows are blends of others, as SMOTE makes them, and new rows will not be"
    if not model.view.is_forest and _aims_elsewhere(model, validation, data, objective):
        return (
            "a copy fits these rows more closely than the model does, so a refit could undo how it "
            "was trained; pass any sample_weight that it had"
        )
    return None


def row_weights(data: LabelledData, goal: Goal) -> Array:
    """The rows' own weights times their classes', with a mean of one."""
    weight = data.weight_or_ones
    if goal.class_weight is not None:
        weight = weight * goal.class_weight[data.target]
    return np.asarray(weight / weight[weight > 0].mean())


def folds_of_rows(data: LabelledData, n_folds: int) -> Array:
    """Each row's fold. Equal rows share one."""
    if (identity := identities(data.table)) is None:
        identity = np.arange(len(data))
    return np.asarray(np.random.default_rng(0).permutation(identity.max() + 1)[identity] % n_folds)


def trees_of(engine: Engine) -> Trees:
    assert engine.view.tree_model is not None
    return engine.view.tree_model.trees


def training_rows(validation: ValidationSet) -> int:
    return sum(len(_train(part)) for part in validation.parts)


def _aims_elsewhere(
    model: Engine, validation: ValidationSet, data: LabelledData, objective: Objective
) -> bool:
    """Whether the model has a higher loss than a clone, on rows that both trained on.

    Weights that were not passed show so. Validation cannot see them, and would call it a gain.
    """
    part = validation.parts[0]
    train, clone = _train(part), part.engine
    if not validation.are_clones:
        model = part.engine
        if model not in _twins:
            try:
                found = Cloner(model, data, 0, "auto").validation([(train, part.rows[:1])], None)
            except Exception:  # each library has error classes of its own
                return True
            _twins[model] = found.engine
        clone = _twins[model]

    def losses(rows: Array) -> tuple[Array, Array]:
        """Each row's for the model and for the clone, as (2, rows, outputs), and its share."""
        rows = some_rows(rows, _COMPARED_ROWS, data.weight, 0)
        y, weight = data.target[rows], data.weight_or_ones[rows]
        if objective.goal.class_weight is not None:
            weight = weight * objective.goal.class_weight[y]
        found = answers([model.view.model, clone.view.model], model.view, data, rows)[:2]
        each = np.array([objective.loss(y, answer) for answer in found])
        return each.reshape(2, len(rows), -1), weight / weight.sum()

    (seen, share), (new, new_share) = losses(train), losses(part.rows)
    lost, unseen = seen[0] - seen[1], new_share @ new[1]
    chance = np.sqrt(share**2 @ (lost - share @ lost) ** 2)
    # Fewer rows are learnt more closely, in proportion to what is learnt by heart at all.
    by_heart = unseen - (new_share @ new[0] if validation.are_clones else share @ seen[1])
    fewer = 1 - len(train) / len(data) if validation.are_clones else 0
    allowed = (0.1 + 1.2 * fewer) * by_heart.clip(0, None) + 0.01 * unseen
    return bool((share @ lost - 2 * chance > allowed).any())


def _train(part: Part) -> Array:
    assert part.train is not None
    return part.train


def _rows_seen(engine: Engine) -> float:
    trees = trees_of(engine)
    return float(trees.count[trees.offsets[:-1][:10]].mean())
