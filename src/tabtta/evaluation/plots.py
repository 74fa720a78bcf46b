"""Charts. Each is a Matplotlib Figure of its own, which pyplot knows nothing about."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tabtta._utils.text import printable
from tabtta.evaluation.results import AVERAGINGS, METHODS, Averaging, Estimate, TableResult
from tabtta.evaluation.wording import metric_label
from tabtta.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = {
    "plain": "#6b7280",
    "article": "#e69f00",
    "tta": "#1f5fa8",
    "shrinkage": "#7fbde6",
    "retrained": "#3a9d7c",
}
_INK = "#1f2937"
_WIDTH = 8.0
# Names are users' text, so a dollar sign in one must not start a formula.
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_MOST_NAMED_COLUMNS = 30


def plot_gains(tables: Sequence[TableResult], averaging: Averaging = "folds") -> "Figure":
    """Sorted bars of gains with their intervals: by table, or for one table by method."""
    metrics = list(dict.fromkeys(table.metric for table in tables))
    panels = [_bars([t for t in tables if t.metric == m], averaging, len(tables)) for m in metrics]
    heights = [
        0.9 + sum(0.2 + 0.17 * len(bars) for _, bars in panel) + 0.4 * (len(tables) > 1)
        for panel in panels
    ]
    figure = _figure(min(sum(heights), 120))
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, metric, panel in zip(grid[:, 0], metrics, panels, strict=True):
        over_folds = any(table.folds for table in tables)
        how = f", {AVERAGINGS[averaging]}" if over_folds else ""
        _style(axes, f"gain in {metric_label(metric)}{how}, with 95% interval", grid="x")
        _draw_bars(axes, panel)
    return figure


def plot_calibration(table: TableResult) -> "Figure":
    """Observed against predicted, for the plain model and tuned TTA."""
    figure = _figure(4.2, width=5.2)
    axes = figure.subplots()
    subject = _label(table.calibration_of, 44)
    _style(axes, f"predicted {subject}", f"observed {subject}")
    for curve in table.calibration:
        colour, label = COLOURS[curve.method], METHODS[curve.method]
        axes.plot(curve.predicted, curve.observed, "o-", color=colour, label=label, markersize=4)
    ends = np.ravel([axes.get_xlim(), axes.get_ylim()])
    diagonal = [ends.min(), ends.max()]
    axes.plot(diagonal, diagonal, ":", color=_INK, linewidth=1, label="perfect", zorder=1)
    axes.set(xlim=diagonal, ylim=diagonal)
    axes.legend(frameon=False)
    return figure


def plot_strengths(summary: Summary) -> "Figure":
    """The gain on the tuning rows against each strength, with the choice marked."""
    if not summary.curves:
        return _message("No search was run.")
    figure = _figure(2.9)
    grid = figure.subplots(1, len(summary.curves), squeeze=False, sharey=True)[0]
    for axes, curve in zip(grid, summary.curves, strict=True):
        _style(axes, curve.parameter)
        order = np.argsort(curve.strengths)
        strengths, gains = np.take(curve.strengths, order), np.take(curve.gains, order)
        positive = strengths[strengths > 0]
        if len(positive) and positive[-1] > 20 * positive[0]:
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive[0])))
            axes.xaxis.set_major_formatter("{x:g}")
        axes.axhline(0, color=_INK, linewidth=0.8)
        axes.plot(strengths, gains, "o-", color=COLOURS["tta"], markersize=4)
        axes.axvline(curve.chosen, color=COLOURS["article"], linestyle="--")
        axes.set_title(f"chosen: {curve.chosen:.3g}", fontsize=10)
    metric = metric_label(summary.gain.metric) if summary.gain else "score"
    grid[0].set_ylabel(f"gain in {_label(metric)}", **_LITERAL)
    return figure


def plot_widths(summary: Summary) -> "Figure":
    """The strength of each column. Past 30, the strongest are named above a profile of all."""
    if not summary.changed:
        return _message("No column is changed.")
    ranked = sorted(summary.changed, key=lambda change: -change.strength)
    named = ranked[:_MOST_NAMED_COLUMNS]
    heights = [1.2 + 0.24 * len(named)] + [1.8] * (len(ranked) > len(named))
    figure = _figure(sum(heights))
    axes, *profile = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    _style(axes, "strength", grid="x")
    kinds = [("numeric", "alpha", COLOURS["tta"]), ("categorical", "beta", COLOURS["retrained"])]
    for kind, parameter, colour in kinds:
        if at := [k for k, change in enumerate(named) if change.kind == kind]:
            widths = [named[k].strength for k in at]
            axes.barh(at, widths, color=colour, label=f"{kind} ({parameter})")
    _name_rows(axes, [change.name for change in named])
    _legend(axes)
    for whole in profile:
        _style(whole, f"all {len(ranked):,} changed columns, strongest first", "strength")
        whole.stairs([change.strength for change in ranked], fill=True, color=COLOURS["plain"])
    return figure


_Bars = list[tuple[str, dict[str, Estimate]]]


def _bars(tables: Sequence[TableResult], averaging: Averaging, n_tables: int) -> _Bars:
    """Labelled clusters of bars, best first."""
    bars: _Bars = []
    for table in tables:
        found = {method: table.headline(method, averaging) for method in COLOURS}
        found = {method: gain for method, gain in found.items() if gain.gain is not None}
        if n_tables > 1:
            bars.append((table.name, found))
        elif table.segments:
            bars += [
                (part.label, {"tta": gain})
                for part in table.parts
                if (gain := part.score("tta", table.metric).pooled).gain is not None
            ]
        else:
            bars += [(METHODS[method], {method: gain}) for method, gain in found.items()]

    def rank(bar: tuple[str, dict[str, Estimate]]) -> float:
        lead = bar[1].get("tta") or next(iter(bar[1].values()), Estimate())
        return -(lead.gain or 0.0)

    return sorted(bars, key=rank)


def _draw_bars(axes: "Axes", bars: _Bars) -> None:
    most = max((len(gains) for _, gains in bars), default=0)
    if most == 0:
        axes.text(0.5, 0.5, "No gain was measured.", ha="center", transform=axes.transAxes)
        axes.set_axis_off()
        return
    thickness = 0.72 / most
    for row, (_, gains) in enumerate(bars):
        for k, (method, found) in enumerate(gains.items()):
            at = row + (k - (len(gains) - 1) / 2) * thickness
            axes.barh(at, found.gain or 0, thickness, color=COLOURS[method], label=METHODS[method])
            if found.low is not None and found.high is not None:
                ends = [found.low, found.high]
                axes.plot(ends, [at, at], "|-", color=_INK, linewidth=0.9, markersize=4)
    axes.axvline(0, color=_INK, linewidth=0.8)
    axes.locator_params(axis="x", nbins=7)
    _name_rows(axes, [label for label, _ in bars])
    if most > 1:
        _legend(axes)


def _figure(height: float, width: float = _WIDTH) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _message(text: str) -> "Figure":
    figure = _figure(1)
    figure.text(0.5, 0.5, text, ha="center", va="center", color=_INK)
    return figure


def _style(axes: "Axes", x: str, y: str = "", grid: Any = "both") -> None:
    axes.set_xlabel(printable(x), **_LITERAL)
    axes.set_ylabel(printable(y), **_LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#9ca3af")
    axes.grid(axis=grid, color="#e5e7eb")
    axes.set_axisbelow(True)
    axes.tick_params(length=0, pad=5)


def _name_rows(axes: "Axes", names: list[str]) -> None:
    axes.set_yticks(range(len(names)), [_label(name) for name in names], **_LITERAL)
    axes.set_ylim(len(names) - 0.4, -0.6)


def _legend(axes: "Axes") -> None:
    handles, labels = axes.get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    axes.legend(
        once.values(),
        once,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=4,
        frameon=False,
        fontsize=9,
    )


def _label(name: str, most: int = 32) -> str:
    """Long names lose their middle, since those of one table tend to differ at an end."""
    text = printable(name)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
