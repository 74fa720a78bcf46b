"""What a fitted wrapper does to its model, in words and figures."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from tabtta._utils.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PARAMETER = {"numeric": "alpha", "categorical": "beta "}
_SHOWN = 40


def _signed(gain: float) -> str:
    return f"{gain:+.4f}" if abs(gain) < 10 else f"{gain:+,.1f}"


@dataclass(frozen=True)
class ColumnChange:
    """How one column, or one group of columns that move together, is changed."""

    name: str
    kind: Literal["numeric", "categorical"]
    strength: float  # alpha or beta
    typical_move: str  # in the column's own units


@dataclass(frozen=True)
class Curve:
    """The gain on the tuning rows against one strength, with the others near their choice.

    It is that of the model's own leaves, also where they are refitted afterwards.
    """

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
    from_leaves: float = 0.0  # what refitted leaves add to the best smoothing without them

    @property
    def from_noise(self) -> float:
        return self.estimate - self.from_shrinkage - self.from_leaves

    def __str__(self) -> str:
        estimate, low, high = map(_signed, (self.estimate, self.low, self.high))
        return f"{estimate} {self.metric} (95% interval {low} to {high})"


@dataclass(frozen=True)
class LossChange:
    """How the model's own loss changes on the validation rows. Negative is better."""

    name: str
    change: float  # as a share of the plain model's

    def __str__(self) -> str:
        return f"{self.name} {'rises' if self.change > 0 else 'falls'} by {abs(self.change):.1%}"


@dataclass(frozen=True)
class ClassShare:
    """How often a class is predicted on the validation rows, by the model's own threshold."""

    label: str
    plain: float
    tta: float


@dataclass(frozen=True)
class Summary:
    """What a fitted wrapper does. Printing it gives a plain-text account."""

    verdict: str  # one sentence
    engine: str
    engine_reason: str
    tuned_on: str  # in words: "4,000 out-of-bag rows"
    scale: str
    shrinkage: float
    spread: float  # the calibration's slope; 1 is none
    changed: tuple[ColumnChange, ...]
    unchanged: tuple[tuple[str, str], ...]  # name and reason
    suspected_special: tuple[tuple[str, tuple[float, ...]], ...]  # name and codes
    gain: Gain | None  # None without a search
    decisions_changed: float | None  # a share of the tuning rows; None for regression
    curves: tuple[Curve, ...]
    loss: LossChange | None = None
    shares: tuple[ClassShare, ...] = ()
    refitted: bool = False  # whether the leaves are
    why_kept: str | None = None  # why a booster's are not, unless that was asked for

    def __repr__(self) -> str:
        facts = {"Engine": f"{self.engine}: {self.engine_reason}", "Tuned on": self.tuned_on}
        if self.shrinkage:
            facts["Shrinkage"] = f"{self.shrinkage:g}"
        if self.refitted or self.why_kept:
            facts["Leaves"] = "refitted" if self.refitted else f"kept: {self.why_kept}"
        if (gain := self.gain) and (self.shrinkage or self.refitted):
            parts = {"shrinkage": gain.from_shrinkage, "noise": gain.from_noise}
            parts |= {"leaves": gain.from_leaves} if self.refitted else {}
            facts["Gain"] = ", ".join(f"{_signed(x)} from {name}" for name, x in parts.items())
        if self.spread != 1:
            facts["Slope"] = f"{self.spread:.2f} in the calibration"
        if self.loss:
            facts["Own loss"] = str(self.loss)
        if self.decisions_changed is not None:
            facts["Decisions"] = f"{self.decisions_changed:.1%} change"
        lines = [self.verdict, "", *(f"{name + ':':<11} {fact}" for name, fact in facts.items())]

        strongest = sorted(self.changed, key=lambda c: (c.kind != "numeric", -c.strength))
        sections = {
            "How often each class is predicted, before and after": [
                (each.label, f"{each.plain:6.1%}  {each.tta:6.1%}") for each in self.shares
            ],
            f"Columns that change (alpha on the {self.scale} scale)": [
                (c.name, f"{_PARAMETER[c.kind]} {c.strength:<6.2g} {c.typical_move}")
                for c in strongest
            ],
            "Columns that do not": list(self.unchanged),
            "Possible special codes, to declare in special_values": [
                (name, ", ".join(f"{code:.0f}" for code in codes))
                for name, codes in self.suspected_special
            ],
        }
        for title, rows in sections.items():
            if rows:
                width = min(40, max(len(name) for name, _ in rows[:_SHOWN]))
                lines += ["", f"{title}:", *(f"  {a:<{width}}  {b}" for a, b in rows[:_SHOWN])]
                lines += [f"  and {len(rows) - _SHOWN:,} more"] * (len(rows) > _SHOWN)
        return "\n".join(map(printable, lines))

    def plot_strengths(self) -> "Figure":
        """The gain on the tuning rows against each strength."""
        from tabtta.summary.plots import plot_strengths

        return plot_strengths(self)

    def plot_widths(self) -> "Figure":
        """Each column's strength."""
        from tabtta.summary.plots import plot_widths

        return plot_widths(self)
