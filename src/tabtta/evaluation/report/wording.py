"""The sentences and tables that the terminal and the HTML page share."""

import math
from dataclasses import dataclass

from tabtta.evaluation.report.results import (
    AVERAGINGS,
    METHODS,
    Estimate,
    Segment,
    TableResult,
    tally,
)
from tabtta.metrics import metric_label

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
    return f"Tuned TTA {'; it '.join(claims)}." if claims else "No table has a measured gain."


def table_verdict(table: TableResult) -> str:
    if table.kind == "tuning" and table.summary is not None:
        return table.summary.verdict
    metric, found = metric_label(table.metric), table.headline("tta")
    if found.gain is None:
        return f"These rows cannot measure {metric}, as their target does not vary."
    interval = f"95% interval {number(found.low, '+')} to {number(found.high, '+')}"
    if found.gain == 0 and not found.low and not found.high:
        claim = f"leaves {metric} as it is"
    elif tone(found):
        verb = "raises" if found.gain > 0 else "lowers"
        claim = f"{verb} {metric} by {number(abs(found.gain))} ({interval})"
    else:
        claim = f"makes no clear difference to {metric}: {number(found.gain, '+')} ({interval})"
    if (rival := table.headline("retrained").gain) is not None:
        claim += f"; retraining the forest changes it by {number(rival, '+')}"
    return f"Tuned TTA {claim}."


def values_grid(table: TableResult) -> Grid:
    """Every metric with the methods side by side."""
    part = table.overall
    rows = [
        [Cell(metric_label(metric))]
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
    return Grid(f"Gain in {metric_label(metric)} [95% interval]", ["method", *header], rows)


def paired_grid(table: TableResult) -> Grid:
    """Every metric of the plain model and of TTA, with the gain."""
    rows = [[Cell(metric_label(m)), *_pair(table.overall, m)] for m in table.overall.metrics]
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
            rows.append([Cell(text) for text in texts])
    title = f"Rows approved below the cut-off of {table.cutoff} (and their bad rate)"
    return Grid(title, ["segment", "plain model", "tuned TTA", "gained", "lost"], rows)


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
    rows = [[Cell(text) for text in line] for line in lines.values()]
    return Grid("Wins and mean gain", header, rows)


def _tables(count: int) -> str:
    return "1 table" if count == 1 else f"{count} tables"


def _pair(part: Segment, metric: str) -> list[Cell]:
    plain, tta = (part.score(method, metric).pooled for method in ("plain", "tta"))
    return [value_cell(plain), value_cell(tta), gain_cell(tta)]
