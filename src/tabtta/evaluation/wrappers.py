"""Reports on a fitted wrapper: on later rows, or from its own tuning."""

from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from tabtta._utils.typing import Array
from tabtta.evaluation import provenance
from tabtta.evaluation.outputs import Target
from tabtta.evaluation.report import Report
from tabtta.evaluation.results import (
    Applicants,
    Approvals,
    Calibration,
    Estimate,
    Score,
    Segment,
    TableResult,
)
from tabtta.evaluation.rows import check_rows, column, positive_position
from tabtta.evaluation.scoring import (
    Predictions,
    calibration,
    decisions_changed,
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
        Count approvals: rows whose probability of the positive class is below it.
    positive : label, optional
        The bad outcome. A cut-off needs it unless the labels are 0 and 1, or -1 and 1.
    name : str
        What the report calls the table.
    """
    target = _target(tta)
    shown_class = positive_position(target.classes, positive)
    if cutoff is not None:
        _check_cutoff(cutoff, target, positive)
    if isinstance(by, str):
        X, by = _pop_column(X, by, getattr(tta, "feature_names_in_", None))
    rows = check_rows(
        X, y, "regression" if target.is_regression else "classification", sample_weight
    )
    members = {} if by is None else _members(column(by, "by", len(rows)))
    truth = target.encode(rows.y)
    outputs = {"plain": target.predict(tta.plain_, rows.X), "tta": target.predict(tta, rows.X)}
    if target.is_regression and truth.shape != outputs["plain"].shape:
        raise ValueError(
            f"y has {truth.shape[1]} columns but the model predicts {outputs['plain'].shape[1]}; "
            "pass one for each output."
        )
    everyone = Predictions(truth, outputs, rows.weight_or_ones, np.arange(len(rows)))

    def segment(label: str | None, part: Predictions) -> Segment:
        scores = score_all(part, target)
        if cutoff is None:
            return Segment(label, len(part.y), scores, decisions_changed(part, target))
        return Segment(label, len(part.y), scores, *_at_cutoff(part, cutoff, shown_class))

    curves, subject = calibration(everyone, target, shown_class)
    table = TableResult(
        name=str(name),
        kind="holdout",
        description=f"{len(rows):,} rows scored with no refit",
        metric=target.metrics[0],
        overall=segment(None, everyone),
        segments=tuple(segment(label, everyone.take(index)) for label, index in members.items()),
        cutoff=None if cutoff is None else float(cutoff),
        settings=_settings(tta) | provenance.describe_rows(rows),
        versions=provenance.versions(tta.estimator_),
        calibration=curves,
        calibration_of=subject,
        summary=tta.summary(),
    )
    return Report((table,))


def tuning_report(tta: Any, name: str = "table", *, positive: Any = None) -> Report:
    """What a fitted wrapper chose, with the gain that it estimates from its own tuning rows."""
    target, summary = _target(tta), tta.summary()
    shown_class = positive_position(target.classes, positive)
    curves: tuple[Calibration, ...] = ()
    subject, n_rows = "", 0
    if tta.tuning_predictions_ is not None:
        predictions = Predictions.from_search(tta, target)
        curves, subject = calibration(predictions, target, shown_class)
        n_rows = len(predictions.y)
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
        calibration=curves,
        calibration_of=subject,
        summary=summary,
    )
    return Report((table,))


def _target(tta: Any) -> Target:
    if not hasattr(tta, "plain_"):
        raise TypeError(
            f"tta is a {type(tta).__name__} that is not a fitted wrapper; pass what "
            "tabtta.wrap returns."
        )
    return Target.of(tta, getattr(tta, "classes_", ()))


def _settings(tta: Any) -> dict[str, str]:
    params = tta.get_params(deep=False)
    del params["estimator"]
    described = provenance.describe_model(tta.estimator_)
    return described | {"TTA parameters": provenance.describe_parameters(params)}


def _check_cutoff(cutoff: Any, target: Target, positive: Any) -> None:
    labels = target.classes.tolist()
    if len(labels) != 2 or target.method != "predict_proba":
        raise ValueError("cutoff needs a model with probabilities of two classes; leave it out.")
    if not isinstance(cutoff, Real) or not 0 <= float(cutoff) <= 1:
        raise ValueError(f"cutoff={cutoff!r} is not a probability; pass a number from 0 to 1.")
    # By sorted order, "good" would be taken for the bad outcome.
    if positive is None and labels not in ([0, 1], [-1, 1]):
        raise ValueError(
            f"cutoff needs to know the bad outcome; pass positive= with one of {labels}."
        )


def _pop_column(X: Any, name: str, features: Array | None) -> tuple[Any, Array]:
    """The table without the column, unless the model uses it; and the column."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame) or name not in frame.columns:
        raise ValueError(f"by={name!r} is not a column of X; name one, or pass an array.")
    unused = features is not None and name not in features
    return frame.drop(name).to_native() if unused else X, frame[name].to_pandas()


def _members(by: pd.Series) -> dict[str, Array]:
    codes, values = pd.factorize(by, sort=True)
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


def _at_cutoff(part: Predictions, cutoff: float, bad: int) -> tuple[float | None, Approvals]:
    plain, tta = (part.outputs[method][:, bad] < cutoff for method in ("plain", "tta"))

    def count(chosen: Array) -> Applicants:
        bad_rate = weighted_share(part.y[chosen] == bad, part.weight[chosen])
        return Applicants(int(chosen.sum()), weighted_share(chosen, part.weight), bad_rate)

    approvals = Approvals(count(plain), count(tta), count(tta & ~plain), count(plain & ~tta))
    return weighted_share(plain != tta, part.weight), approvals
