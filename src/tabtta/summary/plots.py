"""The charts of a summary."""

from typing import TYPE_CHECKING

import numpy as np

from tabtta._utils import charts
from tabtta.metrics import metric_label
from tabtta.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NAMED_COLUMNS = 30


def plot_strengths(summary: Summary) -> "Figure":
    """The gain on the tuning rows against each strength, with the choice marked."""
    if not summary.curves:
        return charts.message("No search was run.")
    figure = charts.figure(2.9)
    grid = figure.subplots(1, len(summary.curves), squeeze=False, sharey=True)[0]
    for axes, curve in zip(grid, summary.curves, strict=True):
        charts.style(axes, curve.parameter)
        order = np.argsort(curve.strengths)
        strengths, gains = np.take(curve.strengths, order), np.take(curve.gains, order)
        positive = strengths[strengths > 0]
        if len(positive) and positive[-1] > 20 * positive[0]:
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive[0])))
            axes.xaxis.set_major_formatter("{x:g}")
        axes.axhline(0, color=charts.INK, linewidth=0.8)
        axes.plot(strengths, gains, "o-", color=charts.BLUE, markersize=4)
        axes.axvline(curve.chosen, color=charts.ORANGE, linestyle="--")
        axes.set_title(f"chosen: {curve.chosen:.3g}", fontsize=10)
    metric = metric_label(summary.gain.metric) if summary.gain else "score"
    grid[0].set_ylabel(f"gain in {charts.label(metric)}", **charts.LITERAL)
    return figure


def plot_widths(summary: Summary) -> "Figure":
    """The strength of each column. Past 30, the strongest are named above a profile of all."""
    if not summary.changed:
        return charts.message("No column is changed.")
    ranked = sorted(summary.changed, key=lambda change: -change.strength)
    named = ranked[:_MOST_NAMED_COLUMNS]
    heights = [1.2 + 0.24 * len(named)] + [1.8] * (len(ranked) > len(named))
    figure = charts.figure(sum(heights))
    axes, *profile = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    charts.style(axes, "strength", grid="x")
    kinds = [("numeric", "alpha", charts.BLUE), ("categorical", "beta", charts.GREEN)]
    for kind, parameter, colour in kinds:
        if at := [k for k, change in enumerate(named) if change.kind == kind]:
            widths = [named[k].strength for k in at]
            axes.barh(at, widths, color=colour, label=f"{kind} ({parameter})")
    charts.name_rows(axes, [change.name for change in named])
    charts.legend(axes)
    for whole in profile:
        charts.style(whole, f"all {len(ranked):,} changed columns, strongest first", "strength")
        whole.stairs([change.strength for change in ranked], fill=True, color=charts.GREY)
    return figure
