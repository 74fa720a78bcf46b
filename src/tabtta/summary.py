"""What a fitted wrapper does to its model, in words and figures."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ColumnChange:
    """How one column, or one group of columns that move together, is changed."""

    name: str
    kind: Literal["numeric", "categorical"]
    strength: float  # alpha or beta
    typical_move: str  # in the column's own units


@dataclass(frozen=True)
class Curve:
    """The gain on the tuning rows against one strength, with the others near their choice."""

    parameter: Literal["alpha", "beta", "shrinkage"]
    strengths: tuple[float, ...]
    gains: tuple[float, ...]
    chosen: float


@dataclass(frozen=True)
class Gain:
    """An estimate of what the wrapper gains over the plain model. Positive is better."""

    metric: str
    estimate: float
    low: float  # the 95% interval
    high: float
    from_shrinkage: float  # the part that shrinkage alone gives


@dataclass(frozen=True)
class Summary:
    """What a fitted wrapper does. Printing it gives a plain-text account."""

    verdict: str  # one sentence
    engine: str
    engine_reason: str
    tuned_on: str  # in words: "4,000 out-of-bag rows"
    scale: str
    shrinkage: float
    spread: float  # the factor that corrects the spread of the output; 1 is none
    changed: tuple[ColumnChange, ...]
    unchanged: tuple[tuple[str, str], ...]  # name and reason
    suspected_special: tuple[tuple[str, tuple[float, ...]], ...]  # name and codes
    gain: Gain | None  # None without a search
    decisions_changed: float | None  # a share of the tuning rows; None for regression
    curves: tuple[Curve, ...]
