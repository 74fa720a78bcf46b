"""The charts of a report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tabtta._utils import charts
from tabtta.evaluation.report.results import AVERAGINGS, METHODS, Averaging, Estimate, TableResult
from tabtta.metrics import metric_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = {
    "plain": charts.GREY,
    "article": charts.ORANGE,
    "tta": charts.BLUE,
    "shrinkage": "#7fbde6",
    "retrained": charts.GREEN,
}


def plot_gains(tables: Sequence[TableResult], averaging: Averaging = "folds") -> "Figure":
    """Sorted bars of gains with their intervals: by table, or for one table by method."""
    metrics = list(dict.fromkeys(table.metric for table in tables))
    panels = [_bars([t for t in tables if t.metric == m], averaging, len(tables)) for m in metrics]
    heights = [
        0.9 + sum(0.2 + 0.17 * len(bars) for _, bars in panel) + 0.4 * (len(tables) > 1)
        for panel in panels
    ]
    figure = charts.figure(min(sum(heights), 120))
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, metric, panel in zip(grid[:, 0], metrics, panels, strict=True):
        over_folds = any(table.folds for table in tables)
        how = f", {AVERAGINGS[averaging]}" if over_folds else ""
        charts.style(axes, f"gain in {metric_label(metric)}{how}, with 95% interval", grid="x")
        _draw_bars(axes, panel)
    return figure


def plot_calibration(table: TableResult) -> "Figure":
    """Observed against predicted, for the plain model and tuned TTA."""
    figure = charts.figure(4.2, width=5.2)
    axes = figure.subplots()
    subject = charts.label(table.calibration_of, 44)
    charts.style(axes, f"predicted {subject}", f"observed {subject}")
    for curve in table.calibration:
        colour, label = COLOURS[curve.method], METHODS[curve.method]
        axes.plot(curve.predicted, curve.observed, "o-", color=colour, label=label, markersize=4)
    ends = np.ravel([axes.get_xlim(), axes.get_ylim()])
    diagonal = [ends.min(), ends.max()]
    axes.plot(diagonal, diagonal, ":", color=charts.INK, linewidth=1, label="perfect", zorder=1)
    axes.set(xlim=diagonal, ylim=diagonal)
    axes.legend(frameon=False)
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
                axes.plot(ends, [at, at], "|-", color=charts.INK, linewidth=0.9, markersize=4)
    axes.axvline(0, color=charts.INK, linewidth=0.8)
    axes.locator_params(axis="x", nbins=7)
    charts.name_rows(axes, [label for label, _ in bars])
    if most > 1:
        charts.legend(axes)
