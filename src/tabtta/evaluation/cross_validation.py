"""The cross-validated comparison of a model with and without TTA."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from joblib import effective_n_jobs, parallel_config
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits

from tabtta._utils.compat import FrozenEstimator
from tabtta._utils.typing import Array
from tabtta.columns.data import LabelledData, check_data
from tabtta.columns.table import as_table
from tabtta.evaluation import provenance
from tabtta.evaluation.checkpoints import Checkpoints
from tabtta.evaluation.diagnostics import diagnose
from tabtta.evaluation.fold import Experiment, FoldResult, run_fold
from tabtta.evaluation.models import (
    LINEAR_TASKS,
    Task,
    check_task,
    date_columns,
    infer_task,
    make_model,
)
from tabtta.evaluation.outputs import Target
from tabtta.evaluation.report import Report
from tabtta.evaluation.report.results import Segment, TableResult
from tabtta.evaluation.scoring import (
    Predictions,
    decisions_changed,
    metrics_of,
    score_all,
    split_gain,
)
from tabtta.evaluation.splits import Split, Splitter
from tabtta.models.refit import last_step, unfitted_copy
from tabtta.models.threads import within_threads

MOST_CLASSES = 200


def evaluate(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    name: str = "table",
    task: Task | None = None,
    cv: Any = 5,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    positive: Any = None,
    rivals: bool = True,
    keep_duplicates_together: bool = True,
    random_state: int = 23,
    n_jobs: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Callable[[int, int], object] | None = None,
    tta: Mapping[str, Any] | None = None,
) -> Report:
    """Cross-validate a model plain, with the article's recipe and with tuned TTA.

    Each fold fits the model on all its training rows, and tunes on those rows alone.

    Parameters
    ----------
    estimator : estimator or str
        Cloned for each fold; or one of `MODEL_NAMES`, for a model that takes a raw table.
    X, y : table and target
    name : str
        What the report calls the table.
    task : {"classification", "regression"}, optional
        By default the estimator's, or for a model name what `infer_task` says.
    cv : int, splitter or list of index pairs
    sample_weight : array, optional
        Weighs the fits, the tuning and the metrics.
    groups : array, optional
        A group is never on both sides of a fold, and counts as one draw in the intervals.
    time : array, optional
        Numbers or dates. Folds then train on earlier rows only, and so does their tuning.
    positive : label, optional
        The bad outcome, for precision, recall and the charts: by default 1, or the rarer of two.
    rivals : bool
        Also score the parts of TTA alone, a retrained forest and the recalibrated model.
    keep_duplicates_together : bool
        Keep equal rows in one fold. It applies when `cv` is a number and there is no `time`.
    random_state : int
        Shuffles the folds.
    n_jobs : int, optional
        How many cores the folds share, on joblib's current back end.
    checkpoint : path, optional
        A folder that keeps each finished fold, so that a second run resumes.
    progress : callable, optional
        Called with the folds done and their total: at the start, and as each one finishes.
    tta : dict, optional
        Parameters for `tabtta.wrap`.
    """
    task = _task(estimator, y, task)
    named = isinstance(estimator, str)
    if np.shape(y)[1:] == (1,):
        y = np.ravel(y)
    X = X.tocsr() if sparse.issparse(X) else X
    rows = check_data(X, y, sample_weight, groups, time, classify=task == "classification")
    classes = _classes(rows.y) if task == "classification" else np.empty(0)
    shown_class = Target(classes).positive(positive, Target(classes).encode(rows.y))
    if named:
        rows = replace(rows, table=as_table(rows.table.to_pandas()))
    model = make_model(estimator, rows.X, task) if named else unfitted_copy(estimator)
    target = Target.of(model, classes)
    splitter = Splitter(task == "classification", keep_duplicates_together, random_state)
    experiment = Experiment(
        model, target, splitter, _wrap_parameters(tta, rows), rivals, named, shown_class
    )
    splits = splitter.outer(rows, cv)
    data = provenance.fingerprint(rows)
    store = None if checkpoint is None else Checkpoints(checkpoint, experiment, data)
    results = _run_folds(experiment, rows, splits, n_jobs, store, progress)

    # A row that a splitter scores twice is still one draw.
    truth, weight, clusters = target.encode(rows.y), rows.weight_or_ones, rows.units
    folds = [
        Predictions(truth[test], r.outputs, weight[test], clusters[test], r.decisions, r.losses)
        for (_, test), r in zip(splits, results, strict=True)
    ]
    pooled = Predictions.concat(folds)
    # A search over objectives may give the folds different losses.
    own_loss = results[0].own_loss if len({r.own_loss for r in results}) == 1 else None
    metrics = metrics_of(target, shown_class, own_loss)
    scores, headline = score_all(pooled, metrics, folds), next(iter(metrics))
    kind = "folds" if time is None else "forward folds"
    settings = {
        **provenance.describe_model(model),
        "TTA parameters": provenance.describe_parameters(experiment.tta),
        "evaluation": provenance.describe_parameters(
            {"task": task, "cv": cv, "random_state": random_state, "positive": positive}
            | {"keep_duplicates_together": keep_duplicates_together, "rivals": rivals}
        ),
        **provenance.describe_rows(rows),
    }
    notes = []
    if named and (dates := date_columns(rows.X)):
        notes.append(f"The model leaves out the date columns: {', '.join(map(str, dates))}.")
    if isinstance(cv, int) and len(splits) < cv:
        notes.append(f"The time values allow {len(splits)} of the {cv} folds asked for.")
    table = TableResult(
        name=str(name),
        kind="cross-validation",
        description=f"{len(rows):,} rows, {rows.X.shape[1]:,} columns, {len(splits)} {kind}",
        metric=headline,
        overall=Segment(None, len(pooled.y), scores, decisions_changed(pooled)),
        settings=settings,
        versions=provenance.versions(model),
        folds=tuple(result.choice for result in results),
        notes=notes,
        own_loss=own_loss,
        gain_from=split_gain(pooled, headline, metrics[headline], folds),
        responses=results[0].responses,
        monotone=results[0].monotone,
        **diagnose(pooled, target, shown_class, folds),
    )
    return Report((table,))


def _run_folds(
    experiment: Experiment,
    rows: LabelledData,
    splits: list[Split],
    n_jobs: int | None,
    store: Checkpoints | None,
    progress: Callable[[int, int], object] | None,
) -> list[FoldResult]:
    done = {k: found for k, split in enumerate(splits) if store and (found := store.load(split))}
    if progress:
        progress(len(done), len(splits))
    due = [k for k in range(len(splits)) if k not in done]
    cores = effective_n_jobs(n_jobs)
    at_once = max(1, min(cores, len(due)))
    run = partial(_fold_within, cores // at_once) if n_jobs or cores > 1 else _numbered_fold
    jobs = [delayed(run)(k, experiment, rows, splits[k]) for k in due]
    # Folds are stored here and not by the workers, which may not share this file system.
    for k, result in Parallel(at_once, return_as="generator_unordered", batch_size=1)(jobs):
        done[k] = result
        if store:
            store.store(splits[k], result)
        if progress:
            progress(len(done), len(splits))
    return [done[k] for k in range(len(splits))]


def _numbered_fold(
    k: int, experiment: Experiment, rows: LabelledData, split: Split
) -> tuple[int, FoldResult]:
    return k, run_fold(experiment, rows, split, first=k == 0)


def _fold_within(
    n_threads: int, k: int, experiment: Experiment, *fold: Any
) -> tuple[int, FoldResult]:
    model = within_threads(experiment.model, n_threads)
    # Dask's back end would otherwise turn every tree of a forest into a task of its own.
    with parallel_config(backend="threading", n_jobs=1), threadpool_limits(n_threads, "openmp"):
        return _numbered_fold(k, replace(experiment, model=model), *fold)


def _task(estimator: Any, y: Any, task: Task | None) -> Task:
    if task is not None:
        check_task(task)
    if isinstance(estimator, str):
        return task or LINEAR_TASKS.get(estimator) or infer_task(y)
    if not hasattr(estimator, "get_params") or isinstance(estimator, type):
        raise TypeError(
            f"estimator is a {type(estimator).__name__}; pass an instance of a scikit-learn "
            "compatible estimator, or a model name."
        )
    if isinstance(last_step(estimator)[1], FrozenEstimator):
        raise ValueError(
            "estimator is frozen, so the folds could score rows that it was trained on; pass it "
            "unfrozen, or use wrap(...).evaluate on later rows."
        )
    own: Task = "classification" if is_classifier(estimator) else "regression"
    if not is_classifier(estimator) and not is_regressor(estimator):
        return task or infer_task(y)
    if task not in (None, own):
        raise ValueError(f"task={task!r}, but the estimator does {own}; leave task out.")
    return own


def _classes(y: Array) -> Array:
    classes = np.unique(y)
    if len(classes) < 2:
        raise ValueError(f"y holds one class, {classes.tolist()[0]!r}; add rows of another.")
    if len(classes) > min(MOST_CLASSES, max(2, len(y) // 2)):
        raise ValueError(
            f"y holds {len(classes):,} classes in {len(y):,} rows, and the limit is "
            f"{MOST_CLASSES} with two rows each on average; for a quantity, pass numbers and "
            "task='regression'."
        )
    return classes


def _wrap_parameters(tta: Mapping[str, Any] | None, rows: LabelledData) -> dict[str, Any]:
    params = dict(sorted((tta or {}).items()))
    for name in ("rows", "sample_weight", "groups", "reference"):
        if name in params:
            raise ValueError(f"tta sets {name!r}, which each fold sets for itself; leave it out.")
    if not isinstance(rows.checked_cv(params.get("cv", 5)), int):
        raise ValueError(f"tta sets cv={params['cv']!r}; pass a number of inner folds.")
    return params
