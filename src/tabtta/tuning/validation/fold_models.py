"""Pairing fold models with the rows that they did not train on."""

import numpy as np

from tabtta.columns.data import LabelledData
from tabtta.columns.folds import Fold
from tabtta.engines.base import Engine
from tabtta.models.training_rows import is_resampled, trained_on
from tabtta.preprocessing.pipelines import transform, uses_labels
from tabtta.tuning.validation.clones import answers
from tabtta.tuning.validation.finder import RowKind
from tabtta.tuning.validation.sets import Part, some_rows

_COMPARED_ROWS = 3000


def fold_parts(
    engines: list[Engine], data: LabelledData, cv: int | list[Fold], kind: RowKind
) -> list[Part]:
    if isinstance(cv, int):
        if kind != "holdout":
            raise ValueError(
                "A list of fold models needs their splits: pass cv=[(train, test), ...] in the "
                "models' order, rows='holdout' if no model trained on these rows, or "
                "rows='train' if each trained on all of them."
            )
        # Each model predicts a share of the rows, as it would have out of fold.
        every = np.arange(len(data))
        return [Part(engine, every[i :: len(engines)]) for i, engine in enumerate(engines)]
    if len(cv) != len(engines):
        raise ValueError(f"There are {len(engines)} models but {len(cv)} splits in cv.")
    parts = [Part(engine, test, train) for engine, (train, test) in zip(engines, cv, strict=True)]
    if kind != "holdout" and _are_mismatched(parts, data):
        raise ValueError(
            "The splits in cv are not those of these fold models: each model has trained on rows "
            "that cv gives it to test on. Pass the very splits that they were fitted on, in the "
            "models' order, or other rows with rows='holdout'."
        )
    return parts


def _are_mismatched(parts: list[Part], data: LabelledData) -> bool:
    """With the right splits, each model is worse on its test rows than those that learnt them.

    Models that learn little by heart show neither that nor its opposite, and then nothing leaks.
    """
    if len(parts) < 2:
        return _trained_on_split(parts[0], data) is False
    models, view = [part.engine.view.model for part in parts], parts[0].engine.view
    errors, behind = [], []
    for k, part in enumerate(parts):
        rows = some_rows(part.rows, max(1, _COMPARED_ROWS // len(parts)), None, 0)
        *each, truth = answers(models, view, data, rows)
        errors.append(np.abs(np.array(each) - truth).sum(axis=2))
        behind.append(errors[-1][k] - np.delete(errors[-1], k, axis=0).mean(axis=0))
    lag, by_model = np.concatenate(behind), np.hstack(errors)
    chance = lag.std() / np.sqrt(len(lag))
    if lag.mean() > 3 * chance:
        return False
    verdicts = {_trained_on_split(part, data) for part in parts}
    if False in verdicts or verdicts == {True}:
        return False in verdicts
    # Else one model stands out on each row, the one that did not learn it, if any does.
    middle = np.median(by_model, axis=0)
    above, below = by_model.max(axis=0) - middle, middle - by_model.min(axis=0)
    worst = by_model.argmax(axis=0)[above > below]
    n_rows = np.count_nonzero(above != below)
    is_usual = len(worst) > 0.6 * n_rows + 2 * np.sqrt(n_rows)
    # An outlier in one fold sets a single model apart, which is no leak.
    stands_out = is_usual and np.bincount(worst).max() < (1 / len(parts) + 0.15) * len(worst)
    return bool(stands_out or lag.mean() < -4 * chance)


def _trained_on_split(part: Part, data: LabelledData) -> bool | None:
    view = part.engine.view
    if view.tree_model is None or uses_labels(view.steps) or is_resampled(view.model):
        return None
    assert part.train is not None
    rows = data.take(part.train)
    return trained_on(view.final, transform(view.steps, rows.X), rows.y, view.tree_model)
