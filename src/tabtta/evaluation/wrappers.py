"""Reports on a fitted wrapper: on later rows, or from its own tuning."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tabtta._utils.typing import Array
from tabtta.columns.data import check_data, per_row
from tabtta.columns.table import Table, as_table
from tabtta.evaluation import provenance
from tabtta.evaluation.diagnostics import diagnose, with_observed
from tabtta.evaluation.outputs import Target
from tabtta.evaluation.own_loss import OwnLoss
from tabtta.evaluation.report import Report
from tabtta.evaluation.report.results import (
    Applicants,
    Approvals,
    Estimate,
    Score,
    Segment,
    TableResult,
)
from tabtta.evaluation.response import check_monotone, leading_responses
from tabtta.evaluation.scoring import (
    Predictions,
    decisions_changed,
    metrics_of,
    score_all,
    weighted_share,
)

MOST_SEGMENTS = 200


def compare(
    tta: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    by: Any = None,
    cutoff: float | None = None,
    positive: Any = None,
    name: str = "later rows",
) -> Report:
    """Score a fitted wrapper against its plain model, on rows that neither has seen.

    Parameters
    ----------
    tta : fitted wrapper
    X, y : later rows and their target
    sample_weight : array, optional
    by : column name or array, optional
        Also report each of its values apart. The column need not be one of the model's.
    cutoff : float, optional
        Count approvals: rows whose probability of the positive class is below it. Decisions
        are then made at this cut-off, and not at the model's own.
    positive : label, optional
        The bad outcome. A cut-off needs it unless the labels are 0 and 1, or -1 and 1.
    name : str
        What the report calls the table.
    """
    target = Target.of_wrapper(tta)
    if cutoff is not None:
        _check_cutoff(cutoff, target)
    target.positive(positive, None, cutoff)  # refused before any row is predicted
    if isinstance(by, str):
        X, by = _pop_column(as_table(X), by, getattr(tta, "feature_names_in_", None))
    if np.shape(y)[1:] == (1,):
        y = np.ravel(y)
    rows = check_data(X, y, sample_weight, classify=not target.is_regression)
    members = {} if by is None else _members(by, len(rows))
    models = {"plain": tta.plain_, "tta": tta}
    outputs = {method: target.predict(model, rows.X) for method, model in models.items()}
    truth = rows.for_model(target.classes.tolist() or None, outputs["plain"].shape[1]).target
    shown_class = target.positive(positive, truth, cutoff)
    decisions = {}
    for method, output in () if target.is_regression else outputs.items():
        if cutoff is not None and shown_class is not None:
            decisions[method] = np.where(
                output[:, shown_class] < cutoff, 1 - shown_class, shown_class
            )
        else:
            predict = partial(Target.predict, model=models[method], X=rows.X)
            decisions[method] = target.decide(tta._fitted().plan.outputs, output, predict)
    own, weight = OwnLoss.of(tta, truth), rows.weight_or_ones
    losses = own.per_row(truth, outputs, weight)
    everyone = Predictions(truth, outputs, weight, rows.units, decisions, losses)
    metrics = metrics_of(target, shown_class, own.name)

    def segment(label: str | None, part: Predictions) -> Segment:
        approvals = None if cutoff is None else _approvals(part, shown_class)
        scores = score_all(part, metrics)
        return Segment(label, len(part.y), scores, decisions_changed(part), approvals)

    table = TableResult(
        name=str(name),
        kind="holdout",
        description=f"{len(rows):,} rows scored with no refit",
        metric=next(iter(metrics)),
        overall=segment(None, everyone),
        segments=tuple(segment(label, everyone.take(index)) for label, index in members.items()),
        cutoff=None if cutoff is None else float(cutoff),
        settings=_settings(tta) | provenance.describe_rows(rows),
        versions=provenance.versions(tta.estimator_),
        summary=tta.summary(),
        own_loss=own.name,
        responses=leading_responses(tta, rows.table, shown_class),
        monotone=check_monotone(tta, rows.table, shown_class),
        **diagnose(everyone, target, shown_class),
    )
    return Report((table,))


def tuning_report(tta: Any, name: str = "table", *, positive: Any = None, X: Any = None) -> Report:
    """What a fitted wrapper chose, with the gain that it estimates from its own tuning rows.

    With any rows `X`, it also draws the columns' responses and checks the monotone ones.
    """
    target, summary = Target.of_wrapper(tta), tta.summary()
    shown_class, n_rows = target.positive(positive, None), 0
    found: dict[str, Any] = {}
    if tta.tuning_predictions_ is not None:
        predictions = Predictions.from_search(tta, target)
        shown_class, n_rows = target.positive(positive, predictions.y), len(predictions.y)
        found = diagnose(predictions, target, shown_class)
        if summary.shares:  # the search also knows a rule that does not follow from these outputs
            found["class_shares"] = with_observed(summary.shares, predictions)
        if tta._fitted().plan.own_scale:
            found["calibration_of"] = "transformed target"
    if X is not None:
        found["responses"] = leading_responses(tta, X, shown_class)
        found["monotone"] = check_monotone(tta, X, shown_class)
    # Scoring the tuning rows again would ignore the search; the summary's interval allows for it.
    gain = summary.gain
    scores: tuple[Score, ...] = ()
    if gain is not None:
        scores = (Score("tta", gain.metric, Estimate(None, gain.estimate, gain.low, gain.high)),)
    table = TableResult(
        name=str(name),
        kind="tuning",
        description=f"tuned on {summary.tuned_on}" if gain else "no search was run",
        metric=gain.metric if gain else target.metrics[0],
        overall=Segment(None, n_rows, scores, summary.decisions_changed),
        settings=_settings(tta),
        versions=provenance.versions(tta.estimator_),
        summary=summary,
        **found,
    )
    return Report((table,))


def _settings(tta: Any) -> dict[str, str]:
    params = tta.get_params(deep=False)
    del params["estimator"]
    described = provenance.describe_model(tta.estimator_)
    return described | {"TTA parameters": provenance.describe_parameters(params)}


def _check_cutoff(cutoff: Any, target: Target) -> None:
    if len(target.classes) != 2 or target.method != "predict_proba":
        raise ValueError("cutoff needs a model with probabilities of two classes; leave it out.")
    if not isinstance(cutoff, Real) or not 0 <= float(cutoff) <= 1:
        raise ValueError(f"cutoff={cutoff!r} is not a probability; pass a number from 0 to 1.")


def _pop_column(table: Table, name: str, features: Array | None) -> tuple[Table, pd.Series]:
    """The table without the column, unless the model uses it; and the column."""
    if name not in (names := table.names or ()):
        raise ValueError(f"by={name!r} is not a column of X; name one, or pass an array.")
    column = table.select([names.index(name)]).to_pandas().iloc[:, 0]
    if features is not None and name not in features:
        table = table.select([j for j, other in enumerate(names) if other != name])
    return table, column


def _members(by: Any, n_rows: int) -> dict[str, Array]:
    array = per_row("by", by, n_rows)
    codes, values = pd.factorize(by if isinstance(by, pd.Series) else pd.Series(array), sort=True)
    if len(values) > MOST_SEGMENTS:
        raise ValueError(
            f"by has {len(values):,} values and the limit is {MOST_SEGMENTS}; group it into bands."
        )
    labels = [str(value) for value in values.astype(str)]
    if len(set(labels)) < len(labels):
        labels = [repr(value) for value in values]
    members = {label: np.flatnonzero(codes == code) for code, label in enumerate(labels)}
    if (codes < 0).any():
        missing = "(missing)"
        while missing in members:
            missing = f"({missing})"
        members[missing] = np.flatnonzero(codes < 0)
    return members


def _approvals(part: Predictions, bad: int | None) -> Approvals:
    plain, tta = (part.decisions[method] != bad for method in ("plain", "tta"))

    def count(chosen: Array) -> Applicants:
        bad_rate = weighted_share(part.y[chosen] == bad, part.weight[chosen])
        return Applicants(int(chosen.sum()), weighted_share(chosen, part.weight), bad_rate)

    return Approvals(count(plain), count(tta), count(tta & ~plain), count(plain & ~tta))
