"""The charts of a report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tabtta._utils import charts
from tabtta.evaluation.report.results import (
    AVERAGINGS,
    METHODS,
    Averaging,
    BadRates,
    Estimate,
    Response,
    TableResult,
)
from tabtta.metrics import metric_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = {
    "plain": charts.GREY,
    "article": charts.ORANGE,
    "tta": charts.BLUE,
    "shrinkage": "#7fbde6",
    "leaves": "#b07aa1",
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


def plot_bad_rates(found: BadRates) -> "Figure":
    """The bad rate among the approved, against the share that is approved."""
    figure = charts.figure(3.6, width=5.6)
    axes = figure.subplots()
    charts.style(axes, "share approved", "bad rate among the approved")
    for method in ("plain", "tta"):
        rates = getattr(found, method)
        axes.plot(found.approval_rates, rates, color=COLOURS[method], label=METHODS[method])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    axes.set(xlim=(0, 1), ylim=(0, None))
    axes.legend(frameon=False)
    return figure


def plot_response(response: Response, width: float = 6.4) -> "Figure":
    """The plain model's steps against the smoothed curve; for levels, a pair of points each."""
    levels = [point for point in response.points if isinstance(point, str)]
    figure = charts.figure(
        max(2.0, 1.3 + 0.24 * len(levels)) if levels else 0.4 * width + 1.3, width
    )
    axes = figure.subplots()
    subject = charts.label(f"{'mean ' * (response.rows > 1)}{response.subject}", 44)
    looks: list[Any] = [{"color": COLOURS[m], "label": METHODS[m]} for m in ("plain", "tta")]
    plain, tta = looks
    if levels:
        at = np.arange(len(levels))
        charts.style(axes, subject, charts.label(response.column), grid="x")
        axes.hlines(at, response.plain, response.tta, color="#9ca3af", linewidth=1)
        axes.plot(response.plain, at, "o", markersize=9, markerfacecolor="white", **plain)
        axes.plot(response.tta, at, "o", markersize=6, **tta)
        charts.name_rows(axes, [charts.label(level, 22) for level in levels])
        axes.locator_params(axis="x", nbins=5)
    else:
        charts.style(axes, charts.label(response.column, 44), subject)
        axes.step(response.points, response.plain, where="mid", linewidth=1.2, **plain)
        axes.plot(response.points, response.tta, linewidth=2.2, **tta)
        axes.locator_params(nbins=6)
    charts.legend(axes)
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
