"""A report as one self-contained HTML page."""

from base64 import b64encode
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure

from tabtta._utils.text import printable
from tabtta.evaluation.report import plots, wording
from tabtta.evaluation.report.results import FoldChoice, TableResult
from tabtta.evaluation.report.wording import Grid
from tabtta.metrics import metric_label
from tabtta.summary import ColumnChange


@dataclass(frozen=True)
class _Strength:
    """One column's change, over the folds."""

    name: str
    kind: str
    mean: float  # a fold that leaves the column alone counts as zero
    folds: int
    typical_move: str  # in the fold that is nearest to the mean


def render(tables: tuple[TableResult, ...]) -> str:
    environment = Environment(
        loader=PackageLoader("tabtta.evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers: dict[str, Any] = {"image": _image, "strengths": _strengths, "folds_grid": _folds_grid}
    template = environment.get_template("report.html")
    return template.render(tables=tables, wording=wording, plots=plots, **helpers)


def _image(figure: Figure) -> str:
    svg = BytesIO()
    # The browser draws the text, in any script; a fixed salt makes the page repeatable.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tabtta"}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"


def _strengths(table: TableResult) -> list[_Strength]:
    choices = table.folds or ([FoldChoice.of(table.summary)] if table.summary else [])
    by_column: dict[tuple[str, str], list[ColumnChange]] = {}
    for choice in choices:
        for change in choice.changed:
            by_column.setdefault((change.name, change.kind), []).append(change)
    found = []
    for (name, kind), changes in by_column.items():
        strengths = np.array([change.strength for change in changes])
        mean = float(strengths.sum() / len(choices))
        typical = changes[np.abs(strengths - mean).argmin()]
        found.append(_Strength(name, kind, mean, len(changes), typical.typical_move))
    return sorted(found, key=lambda column: -column.mean)


def _folds_grid(table: TableResult) -> Grid:
    header = ["fold", "engine", "tuned on", "columns changed", "shrinkage", "leaves"]
    header += ["slope", "gain it expected", "retrained leaf size"]
    rows = []
    for number, fold in enumerate(table.folds, 1):
        expected = wording.number(fold.estimated_gain, "+")
        if fold.estimated_metric is not None:
            expected += f" {metric_label(fold.estimated_metric)}"
        texts = [str(number), fold.engine, fold.tuned_on, f"{len(fold.changed):,}"]
        texts += [f"{fold.shrinkage:.3g}", "refitted" if fold.refitted else "kept"]
        texts += [f"{fold.spread:.2f}", expected]
        texts.append(wording.ABSENT if fold.leaf_size is None else f"{fold.leaf_size:g}")
        rows.append(texts)
    return Grid.of("What each fold chose, from its training rows alone", header, rows)
