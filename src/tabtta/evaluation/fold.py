"""One fold of the comparison: fit on its training rows, and predict the others by each method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tabtta._utils.progress import reporting_to
from tabtta._utils.typing import Array
from tabtta.article import predict_with_recipe
from tabtta.columns.data import LabelledData
from tabtta.columns.table import as_table
from tabtta.estimators import wrap
from tabtta.evaluation.outputs import Target
from tabtta.evaluation.own_loss import OwnLoss
from tabtta.evaluation.report.results import FoldChoice, MonotoneCheck, Response
from tabtta.evaluation.response import check_monotone, leading_responses
from tabtta.evaluation.rivals import (
    fit_clone,
    fit_recalibration,
    is_forest,
    out_of_fold,
    retrain_forest,
)
from tabtta.evaluation.scoring import Predictions
from tabtta.evaluation.splits import Split, Splitter
from tabtta.evaluation.tuned_lightgbm import TunedLightGBM
from tabtta.preprocessing import pipelines
from tabtta.tuning.tuner import NO_CLEAR_GAIN

_STRENGTHS = ("alpha", "beta", "shrinkage")


@dataclass(frozen=True)
class Experiment:
    """Everything but the rows that decides what a fold gives."""

    model: Any  # unfitted
    target: Target
    splitter: Splitter
    tta: dict[str, Any]
    rivals: bool
    number_classes: bool  # XGBoost takes only the labels 0, 1, 2 and so on
    positive: int | None


@dataclass(frozen=True)
class FoldResult:
    """The arrays are by method, on the scored rows, as in `Predictions`."""

    outputs: dict[str, Array]
    decisions: dict[str, Array]
    losses: dict[str, Array]
    own_loss: str | None
    choice: FoldChoice
    responses: tuple[Response, ...]
    monotone: tuple[MonotoneCheck, ...]


def run_fold(experiment: Experiment, rows: LabelledData, split: Split, first: bool) -> FoldResult:
    """Only the first fold's wrapper has its responses drawn, and its constraints checked."""
    train, test = rows.take(split[0]), rows.take(split[1])
    everything = target = experiment.target
    positive = experiment.positive
    if not everything.is_regression:
        seen, numbers = np.unique(train.y, return_inverse=True)
        places = everything.encode(seen)
        positive = places.tolist().index(positive) if positive in places else None
        if experiment.number_classes:
            train = replace(train, labels=numbers)
        target = replace(everything, classes=np.unique(train.y))
    tta, outputs, decisions, leaf_size = _compare(replace(experiment, target=target), train, test.X)
    own = OwnLoss.of(tta, target.encode(train.y))
    if not everything.is_regression:
        outputs = {method: everything.widen(output, seen) for method, output in outputs.items()}
        decisions = {method: places[decided] for method, decided in decisions.items()}
        own = own.among(places, len(everything.classes))
    scored = {method: output for method, output in outputs.items() if method != "recalibrated"}
    losses = own.per_row(everything.encode(test.y), scored, test.weight_or_ones)
    labels = () if everything.is_regression else seen
    responses = leading_responses(tta, test.X, positive, labels) if first else ()
    monotone = check_monotone(tta, test.X, positive) if first else ()
    choice = FoldChoice.of(tta.summary(), leaf_size)
    return FoldResult(outputs, decisions, losses, own.name, choice, responses, monotone)


def _compare(
    experiment: Experiment, train: LabelledData, X_test: Any
) -> tuple[Any, dict[str, Array], dict[str, Array], float | None]:
    """The wrapper, each method's outputs and decisions, and the retrained forest's leaf size."""
    target, params = experiment.target, dict(experiment.tta)
    inner = partial(experiment.splitter.inner, train, params.get("cv", 5))
    if train.time is not None:
        if folds := inner():
            params["cv"] = folds
        else:
            params |= {name: 0 for name in _STRENGTHS if isinstance(params.get(name, "auto"), str)}

    model = experiment.model
    if isinstance(model, TunedLightGBM):  # its folds must respect groups and time too
        model = model.choose(train, experiment.splitter.inner(train, model.cv))
    model = fit_clone(model, train)

    def tune(**changes: Any) -> Any:
        rows = {"sample_weight": train.weight, "groups": train.groups, "rows": "train"}
        settings: dict[str, Any] = rows | params | changes
        with reporting_to(lambda _: None):  # progress is counted in folds
            return wrap(model, train.X, train.y, **settings)

    tta = tune()
    outputs: dict[str, Array] = {}
    decisions: dict[str, Array] = {}

    def add(method: str, predict: Callable[[Target], Array]) -> None:
        outputs[method] = predict(target)
        if not target.is_regression:
            decisions[method] = target.decide(tta._fitted().plan.outputs, outputs[method], predict)

    def add_model(method: str, fitted: Any) -> None:
        add(method, lambda wanted: wanted.predict(fitted, X_test))

    add_model("plain", model)
    add("article", lambda wanted: article_protocol(model, wanted, train, X_test))
    add_model("tta", tta)
    leaf_size, summary = None, tta.summary()
    # Carrying a plan over leaves its refit behind.
    kept = tta.apply_to(model) if experiment.rivals and summary.refitted else tta
    if experiment.rivals and is_forest(model):
        if tta.engine_ != "sampled":  # only trees that were read can be shrunk
            can_search = train.time is None or isinstance(params.get("cv"), list)
            shrunk = tune(alpha=0, beta=0, shrinkage="search" if can_search else 0, leaves="keep")
            add_model("shrinkage", shrunk)
        # Out-of-bag rows share their groups and their periods with rows in the bag.
        splits = None if train.groups is None and train.time is None else inner()
        best = retrain_forest(
            model,
            train.X,
            train.y,
            sample_weight=train.weight,
            splits=splits,
            keep_duplicates_together=experiment.splitter.keep_duplicates_together,
        )
        add_model("retrained", best)
        leaf_size = pipelines.split(best)[1].min_samples_leaf
    elif experiment.rivals and tta.engine_ != "sampled":
        # At the wrapper's own shrinkage, since a search would fit the booster's clones again.
        add_model("shrinkage", tune(alpha=0, beta=0, shrinkage=kept.shrinkage_, leaves="keep"))
    if experiment.rivals and (summary.refitted or summary.why_kept == NO_CLEAR_GAIN):
        add_model("kept", kept)
        add_model("leaves", tune(alpha=0, beta=0, shrinkage=0, leaves="refit"))
    if experiment.rivals and target.has_losses:
        outputs["recalibrated"] = outputs["plain"]
        if validation := _validation_predictions(tta, model, train, target, inner):
            outputs["recalibrated"] = fit_recalibration(target, *validation)(outputs["plain"])
    return tta, outputs, decisions, leaf_size


def _validation_predictions(
    tta: Any, model: Any, train: LabelledData, target: Target, inner: "partial[list[Split]]"
) -> tuple[Array, Array, Array] | None:
    """Truth, plain outputs and weights on training rows, from the search if there was one."""
    if tta.tuning_predictions_ is not None:
        found = Predictions.from_search(tta, target)
        return found.y, found.outputs["plain"], found.weight
    if not (splits := inner()):
        return None
    index, output = out_of_fold(model, train, target, splits)
    return target.encode(train.y[index]), output, train.weight_or_ones[index]


def article_protocol(model: Any, target: Target, train: LabelledData, X_test: Any) -> Array:
    """The article's protocol: its recipe at its strengths, on the encoded columns."""
    steps, final = pipelines.split(model)
    seen, encoded = pipelines.transform(steps, train.X), pipelines.transform(steps, X_test)
    alpha = np.sqrt(len(train)) / 3000
    reference = seen if encoded.shape[0] < 2 else None
    dummies = sorted(set(_dummies(seen)) & set(_dummies(encoded)))
    recipe = (dummies, 5, alpha, alpha / 10, 1, reference)
    if target.is_labels:
        return predict_with_recipe(encoded, partial(target.predict, final), *recipe)
    # From a bound method, the recipe learns which integer columns the model takes as categories.
    return target.align(predict_with_recipe(encoded, getattr(final, target.method), *recipe), final)


def _dummies(encoded: Any) -> list[int]:
    """The positions of the numeric columns that hold only 0 and 1."""
    if sparse.issparse(encoded):
        cells = encoded.tocoo()
        others = cells.col[(cells.data != 0) & (cells.data != 1)]
        return list(np.setdiff1d(np.arange(encoded.shape[1]), others).tolist())
    return [
        position
        for position, (_, values) in enumerate(as_table(encoded).to_pandas().items())
        if pd.api.types.is_numeric_dtype(values) and values.dropna().isin([0, 1]).all()
    ]
