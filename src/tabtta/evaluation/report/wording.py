"""The sentences and tables that the terminal and the HTML page share."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from tabtta.evaluation.report.results import (
    AVERAGINGS,
    METHODS,
    Estimate,
    Segment,
    TableResult,
    tally,
)
from tabtta.metrics import METRICS, metric_label

ABSENT = "-"
_PAIR = ("plain", "TTA", "gain [95% interval]")


@dataclass(frozen=True)
class Cell:
    text: str
    tone: str = ""  # "better" or "worse" where an interval leaves out zero


@dataclass(frozen=True)
class Grid:
    """A table whose first column names its rows."""

    title: str
    header: list[str]
    rows: list[list[Cell]]

    @classmethod
    def of(cls, title: str, header: list[str], rows: Iterable[list[str]]) -> Self:
        return cls(title, header, [[Cell(text) for text in row] for row in rows])


def number(value: float | None, sign: str = "", like: float | None = None) -> str:
    """Four decimals, with fewer for large values and more where `like` is tiny."""
    if value is None or not math.isfinite(value):
        return ABSENT
    size = abs(value if like is None else like)
    if size >= 1e7 or (like is not None and 0 < size < 1e-3):
        return f"{value:{sign}.2e}"
    return f"{value:{sign}.{4 if size < 10 else 2 if size < 1000 else 0}f}"


def percent(share: float | None) -> str:
    return ABSENT if share is None else f"{share:.1%}"


def tone(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return "better" if estimate.low > 0 else "worse" if estimate.high < 0 else ""


def gain_cell(estimate: Estimate) -> Cell:
    gain, low, high = (
        number(x, "+", estimate.value) for x in (estimate.gain, estimate.low, estimate.high)
    )
    return Cell(gain if estimate.low is None else f"{gain} [{low}, {high}]", tone(estimate))


def value_cell(estimate: Estimate) -> Cell:
    return Cell(number(estimate.value, like=estimate.value))


def verdict(tables: tuple[TableResult, ...]) -> str:
    if len(tables) == 1:
        return table_verdict(tables[0])
    claims = [
        f"improves {metric_label(count.metric)} on {count.wins} of {_tables(count.tables)} and "
        f"worsens it on {count.losses}, for a mean gain of {number(count.mean_gain, '+')}"
        for count in tally(tables, "folds")
        if count.method == "tta"
    ]
    if not claims:
        return "No table has a measured gain."
    if harmed := sum(map(_harms_own_loss, tables)):
        claims.append(f"worsens the model's own loss on {_tables(harmed)}")
    if broken := sum(bool(_broken(table)) for table in tables):
        claims.append(f"breaks a monotone constraint on {_tables(broken)}")
    return f"Tuned TTA {'; it '.join(claims)}."


def table_verdict(table: TableResult) -> str:
    if table.kind == "tuning" and table.summary is not None:
        names = ", ".join(_broken(table))
        return table.summary.verdict + f" It breaks the monotone constraint on {names}." * bool(
            names
        )
    metric, found = metric_label(table.metric), table.headline("tta")
    if found.gain is None:
        why = "does not vary" if table.metric in METRICS else "or a prediction is out of its range"
        return f"These rows cannot measure {metric}, as their target {why}."
    # A positive gain in a loss is a fall, so the words say better and worse.
    rises = table.metric in METRICS and METRICS[table.metric].sign > 0
    if found.gain == 0 and not found.low and not found.high:
        claim = f"leaves {metric} as it is"
    elif tone(found):
        verb = (("worsens", "improves"), ("lowers", "raises"))[rises][found.gain > 0]
        claim = f"{verb} {metric} by {_size(found, abs(found.gain))} ({_interval(found)})"
    else:
        gain = f"{'' if rises else 'a gain of '}{_size(found, found.gain, '+')}"
        claim = f"makes no clear difference to {metric}: {gain} ({_interval(found)})"
    if _harms_own_loss(table):
        own = table.own_gain
        claim += (
            f"{', but' if tone(found) == 'better' else ', and'} the model's own loss, "
            f"{metric_label(table.own_loss or '')}, is worse by {_size(own, -(own.gain or 0))}"
        ) + ("" if tone(own) else ", which chance could explain")
    elif table.metric == "r2" and table.own_loss is None:
        claim += "; the model's own loss is not known, and may be worse"
    if broken := _broken(table):
        claim += f"; it breaks the monotone constraint on {', '.join(broken)}"
    if (rival := table.headline("retrained").gain) is not None:
        verb = "changes it by" if rises else "gains"
        claim += f"; retraining the forest {verb} {_size(found, rival, '+')}"
    return f"Tuned TTA {claim}."


def verdict_tone(table: TableResult) -> str:
    """A gain in the headline is good news only if nothing that the model promised is lost."""
    found = tone(table.headline("tta"))
    if tone(table.own_gain) == "worse" or _broken(table):
        return "worse"
    doubtful = _harms_own_loss(table) or (table.metric == "r2" and table.own_loss is None)
    if table.kind == "tuning" and table.summary is not None:
        doubtful = table.summary.loss is not None and table.summary.loss.change > 0
    return "" if found == "better" and doubtful else found


def decisions_sentence(table: TableResult) -> str:
    """How many decisions change, and the predicted share of the class that matters most."""
    sentence = f"Tuned TTA changes {percent(table.overall.decisions_changed)} of decisions."
    if not table.class_shares:
        return sentence
    share = max(table.class_shares, key=lambda s: (s.label == table.positive, abs(s.tta - s.plain)))
    return (
        f"{sentence} It predicts class {share.label} for {percent(share.tta)} of rows, and the "
        f"plain model for {percent(share.plain)}."
    )


def decided_by(table: TableResult) -> str:
    if table.cutoff is None:
        return "by the model's own rule"
    return f"at the cut-off of {table.cutoff}"


def score_label(table: TableResult, metric: str) -> str:
    of_class = f" of class {table.positive}" if metric in ("precision", "recall") else ""
    return metric_label(metric) + of_class


def values_grid(table: TableResult) -> Grid:
    """Every metric with the methods side by side."""
    part = table.overall
    rows = [
        [Cell(score_label(table, metric))]
        + [value_cell(part.score(method, metric).pooled) for method in part.methods]
        for metric in part.metrics
    ]
    return Grid(
        "Scores, pooled over folds", ["metric", *(METHODS[method] for method in part.methods)], rows
    )


def gains_grid(table: TableResult, metric: str) -> Grid:
    """Each method's gain by one metric."""
    averagings = list(AVERAGINGS) if table.folds else ["pooled"]
    rows = [
        [Cell(METHODS[score.method]), *(gain_cell(getattr(score, a)) for a in averagings)]
        for score in table.overall.scores
        if score.metric == metric and score.method != "plain"
    ]
    header = list(AVERAGINGS.values()) if table.folds else ["gain"]
    return Grid(f"Gain in {score_label(table, metric)} [95% interval]", ["method", *header], rows)


def split_grid(table: TableResult) -> Grid:
    rows = [
        [Cell(_part(table, part.method)), gain_cell(part.pooled), gain_cell(part.folds)]
        for part in table.gain_from
    ]
    title = f"What each part adds to those above it, in {metric_label(table.metric)} [95% interval]"
    return Grid(title, ["part", *AVERAGINGS.values()], rows)


def split_sentence(table: TableResult) -> str:
    """Measured over folds, or else as the search estimates it."""
    parts = {part.method: part.estimate().gain for part in table.gain_from}
    if table.kind == "tuning" and table.summary and (gain := table.summary.gain):
        parts = {"shrinkage": gain.from_shrinkage, "noise": gain.from_noise}
        parts |= {"leaves": gain.from_leaves} if table.summary.refitted else {}
    told = [
        f"{_size(table.headline('tta'), x, '+')} from {_part(table, name)}"
        for name, x in parts.items()
    ]
    return f"The gain is {', '.join(told[:-1])} and {told[-1]}." if any(parts.values()) else ""


def paired_grid(table: TableResult) -> Grid:
    """Every metric of the plain model and of TTA, with the gain."""
    rows = [[Cell(score_label(table, m)), *_pair(table.overall, m)] for m in table.overall.metrics]
    return Grid("All rows", ["metric", *_PAIR], rows)


def segments_grid(table: TableResult) -> Grid:
    rows = [
        [
            Cell(part.label),
            Cell(f"{part.rows:,}"),
            *_pair(part, table.metric),
            Cell(percent(part.decisions_changed)),
        ]
        for part in table.segments
    ]
    header = ["segment", "rows", *_PAIR, "decisions changed"]
    return Grid(f"{metric_label(table.metric)} by segment", header, rows)


def approvals_grid(table: TableResult) -> Grid:
    rows = []
    for part in table.parts:
        if (found := part.approvals) is not None:
            texts = [part.label]
            texts += [
                f"{group.rows:,} ({percent(group.bad_rate)})" if group.rows else "0"
                for group in (found.plain, found.tta, found.gained, found.lost)
            ]
            rows.append(texts)
    title = f"Rows approved below the cut-off of {table.cutoff} (and their bad rate)"
    return Grid.of(title, ["segment", "plain model", "tuned TTA", "gained", "lost"], rows)


def shares_grid(table: TableResult) -> Grid:
    rows = [
        [share.label, *map(percent, (share.observed, share.plain, share.tta))]
        for share in table.class_shares
    ]
    header = ["class", "observed", "predicted, plain", "predicted, TTA"]
    return Grid.of(f"Each class's share of the rows, {decided_by(table)}", header, rows)


def deciles_grid(table: TableResult) -> Grid:
    """Approving a tenth more of the rows at a time, from the safest."""
    rows = []
    if (found := table.bad_rates) is not None:
        rates = np.arange(1, 11) / 10
        approved = [np.interp(rates, found.approval_rates, r) for r in (found.plain, found.tta)]
        within = [np.diff(10 * rates * rate, prepend=0).clip(0) for rate in approved]
        for rate, plain, tta, *tenth in zip(rates, *approved, *within, strict=True):
            change = f"{round(100 * (tta - plain), 2) + 0:+.2f}"
            rows.append([f"{rate:.0%}", f"{plain:.2%}", f"{tta:.2%}", change, *map(percent, tenth)])
    header = ["approved", "bad rate, plain", "bad rate, TTA", "change, points"]
    header += ["in this decile, plain", "in this decile, TTA"]
    return Grid.of("Bad rates by decile of each model's own score", header, rows)


def stability_grid(table: TableResult) -> Grid:
    rows = []
    if (found := table.stability) is not None and found.edges:
        edges = [number(edge, like=max(map(abs, found.edges))) for edge in found.edges]
        bins = [f"up to {edges[0]}", *map(" to ".join, pairwise(edges)), f"over {edges[-1]}"]
        shares = (map(percent, each) for each in (found.plain, found.tta))
        rows = [list(row) for row in zip(bins, *shares, strict=True)]
    return Grid.of("Shares of the rows", ["score", "plain", "TTA"], rows)


def monotone_grid(table: TableResult) -> Grid:
    rows = [
        [Cell(check.column), Cell("rising" if check.direction > 0 else "falling")]
        + [
            Cell(f"reverses by {reversal:.2g}", "worse") if reversal else Cell("holds")
            for reversal in (check.plain, check.tta)
        ]
        for check in table.monotone
    ]
    subject = "prediction" if table.positive is None else f"score of class {table.positive}"
    return Grid(f"Constraints on the {subject}", ["column", "direction", "plain", "TTA"], rows)


def overview_grids(tables: tuple[TableResult, ...]) -> list[Grid]:
    """A line for each table, with the article's recipe and tuned TTA side by side."""
    grids = []
    for metric in dict.fromkeys(table.metric for table in tables):
        alike = [table for table in tables if table.metric == metric]
        for averaging, label in AVERAGINGS.items():
            if averaging == "folds" and not any(table.folds for table in alike):
                continue
            rows = [
                [Cell(table.name), value_cell(table.headline("plain", averaging))]
                + [gain_cell(table.headline(method, averaging)) for method in ("article", "tta")]
                for table in alike
            ]
            title = f"{metric_label(metric)} and its gain [95% interval], {label}"
            grids.append(Grid(title, ["table", "plain", METHODS["article"], METHODS["tta"]], rows))
    return grids


def tally_grid(tables: tuple[TableResult, ...]) -> Grid:
    averagings = list(AVERAGINGS.items())[: 2 if any(table.folds for table in tables) else 1]
    header = ["method", "metric"]
    lines: dict[tuple[str, str], list[str]] = {}
    for averaging, label in averagings:
        header += [f"wins, {label}", "losses", "mean gain"]
        for count in tally(tables, averaging):
            key = METHODS[count.method], metric_label(count.metric)
            figures = f"{count.wins} of {count.tables}", str(count.losses)
            lines.setdefault(key, [*key]).extend([*figures, number(count.mean_gain, "+")])
    return Grid.of("Wins and mean gain", header, lines.values())


def _harms_own_loss(table: TableResult) -> bool:
    """Whether the model's own loss is worse, where the headline does not already say so."""
    return table.own_loss != table.metric and (table.own_gain.gain or 0) < 0


def _part(table: TableResult, name: str) -> str:
    """Calibration comes with the noise, and it moves a loss though not a ranking."""
    is_loss = table.kind != "tuning" and table.metric != "auc"
    return "noise with calibration" if name == "noise" and is_loss else name


def _broken(table: TableResult) -> list[str]:
    return [check.column for check in table.monotone if check.tta and not check.plain]


def _size(estimate: Estimate, gain: float | None, sign: str = "") -> str:
    return number(gain, sign, estimate.value)


def _interval(estimate: Estimate) -> str:
    low, high = (_size(estimate, end, "+") for end in (estimate.low, estimate.high))
    return f"95% interval {low} to {high}"


def _tables(count: int) -> str:
    return "1 table" if count == 1 else f"{count} tables"


def _pair(part: Segment, metric: str) -> list[Cell]:
    plain, tta = (part.score(method, metric).pooled for method in ("plain", "tta"))
    return [value_cell(plain), value_cell(tta), gain_cell(tta)]
