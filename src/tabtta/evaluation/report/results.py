"""The figures that a report holds. All of them convert to JSON as they are."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from tabtta.summary import ClassShare, ColumnChange, Summary

METHODS = {
    "plain": "plain model",
    "article": "article's recipe",
    "tta": "tuned TTA",
    "shrinkage": "shrinkage alone",
    "kept": "leaves kept",
    "leaves": "leaves refitted, no noise",
    "retrained": "retrained forest",
    "recalibrated": "recalibrated",
}

Averaging = Literal["pooled", "folds"]
AVERAGINGS: dict[Averaging, str] = {"pooled": "pooled", "folds": "mean over folds"}


@dataclass(frozen=True)
class Estimate:
    """A metric, its gain over the plain model (positive is better) and the gain's 95% interval."""

    value: float | None = None
    gain: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Score:
    """One method by one metric."""

    method: str
    metric: str
    pooled: Estimate
    folds: Estimate = Estimate()

    def estimate(self, averaging: Averaging = "folds") -> Estimate:
        """The pooled estimate also stands in where there is no mean over folds."""
        return self.folds if averaging == "folds" and self.folds.value is not None else self.pooled


@dataclass(frozen=True)
class Applicants:
    """Some of the rows at a cut-off. The share and the bad rate are weighted."""

    rows: int
    share: float | None
    bad_rate: float | None


@dataclass(frozen=True)
class Approvals:
    """Who is approved by each model, by TTA only (gained) and by the plain model only (lost)."""

    plain: Applicants
    tta: Applicants
    gained: Applicants
    lost: Applicants


@dataclass(frozen=True)
class Segment:
    """The results on all rows (with no name), or on those with one value of `by`."""

    name: str | None
    rows: int
    scores: tuple[Score, ...]
    decisions_changed: float | None = None
    approvals: Approvals | None = None

    @property
    def label(self) -> str:
        return "all rows" if self.name is None else self.name

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(score.method for score in self.scores))

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(score.metric for score in self.scores))

    def score(self, method: str, metric: str) -> Score:
        """The score, which is empty if it was not measured."""
        found = (s for s in self.scores if (s.method, s.metric) == (method, metric))
        return next(found, Score(method, metric, Estimate()))


@dataclass(frozen=True)
class Calibration:
    """The mean prediction and the mean outcome in bins of about equal weight."""

    method: str
    predicted: tuple[float, ...]
    observed: tuple[float, ...]


@dataclass(frozen=True)
class ObservedShare(ClassShare):
    """A class's predicted shares of the rows, beside its real one."""

    observed: float


@dataclass(frozen=True)
class Stability:
    """Both models' shares of the rows in the plain scores' deciles."""

    subject: str
    index: float  # the population stability index
    shift: float  # the largest change in the share of rows below an edge
    edges: tuple[float, ...]
    plain: tuple[float, ...]
    tta: tuple[float, ...]


@dataclass(frozen=True)
class BadRates:
    """The rate of the positive class among the rows that each model scores lowest."""

    approval_rates: tuple[float, ...]
    plain: tuple[float, ...]
    tta: tuple[float, ...]


@dataclass(frozen=True)
class Response:
    """The mean output of some rows, with one column set to each of `points` in turn."""

    column: str
    subject: str
    rows: int
    points: tuple[float, ...] | tuple[str, ...]  # numbers or levels
    plain: tuple[float, ...]
    tta: tuple[float, ...]


@dataclass(frozen=True)
class MonotoneCheck:
    """The largest move of any row's output against a column's constraint; zero if it holds."""

    column: str
    direction: int
    rows: int
    points: int
    plain: float
    tta: float


@dataclass(frozen=True)
class FoldChoice:
    """What was chosen on the training rows of one fold."""

    engine: str
    tuned_on: str
    scale: str
    shrinkage: float
    spread: float
    estimated_gain: float | None
    estimated_metric: str | None
    leaf_size: float | None  # of the retrained forest
    changed: tuple[ColumnChange, ...]
    refitted: bool  # whether the leaves were

    @classmethod
    def of(cls, summary: Summary, leaf_size: float | None = None) -> Self:
        gain = summary.gain
        return cls(
            summary.engine,
            summary.tuned_on,
            summary.scale,
            float(summary.shrinkage),
            float(summary.spread),
            None if gain is None else float(gain.estimate),
            None if gain is None else gain.metric,
            None if leaf_size is None else float(leaf_size),
            tuple(replace(change, strength=float(change.strength)) for change in summary.changed),
            summary.refitted,
        )


@dataclass(frozen=True)
class TableResult:
    """Everything that is reported on one table."""

    name: str
    kind: Literal["cross-validation", "holdout", "tuning"]
    description: str
    metric: str  # the headline
    overall: Segment
    settings: dict[str, str]
    versions: dict[str, str]
    segments: tuple[Segment, ...] = ()
    cutoff: float | None = None
    calibration: tuple[Calibration, ...] = ()
    calibration_of: str = ""
    folds: tuple[FoldChoice, ...] = ()
    summary: Summary | None = None
    notes: list[str] = field(default_factory=list)
    own_loss: str | None = None  # the metric that the model was trained on
    gain_from: tuple[Score, ...] = ()  # with "shrinkage", "noise" or "leaves" as the method
    positive: str | None = None  # the class of precision, recall and the bad rates
    class_shares: tuple[ObservedShare, ...] = ()
    stability: Stability | None = None
    bad_rates: BadRates | None = None
    responses: tuple[Response, ...] = ()
    monotone: tuple[MonotoneCheck, ...] = ()

    @property
    def parts(self) -> tuple[Segment, ...]:
        return (self.overall, *self.segments)

    def headline(self, method: str, averaging: Averaging = "folds") -> Estimate:
        return self.overall.score(method, self.metric).estimate(averaging)

    @property
    def own_gain(self) -> Estimate:
        """What TTA gains in the model's own loss."""
        return self.overall.score("tta", self.own_loss or "").estimate()


@dataclass(frozen=True)
class Tally:
    """How one method did over the tables that share a headline metric."""

    method: str
    metric: str
    tables: int
    wins: int
    losses: int
    mean_gain: float


def tally(tables: tuple[TableResult, ...], averaging: Averaging) -> list[Tally]:
    """Count the wins and losses of each method, and average its gains."""
    gains: dict[tuple[str, str], list[float]] = {}
    for table in tables:
        for method in table.overall.methods:
            if (gain := table.headline(method, averaging).gain) is not None:
                gains.setdefault((method, table.metric), []).append(gain)
    return [
        Tally(*key, len(g), sum(x > 0 for x in g), sum(x < 0 for x in g), sum(g) / len(g))
        for key, g in gains.items()
    ]
