"""The result of a comparison, and its forms: text, table, JSON, chart and page."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, astuple, dataclass
from html import escape
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from tabtta._utils.files import replacing
from tabtta._utils.text import printable, spreadsheet_safe
from tabtta.evaluation.report import plots, text, wording
from tabtta.evaluation.report.results import AVERAGINGS, Averaging, TableResult, tally

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIGURES = ("value", "gain", "low", "high")
REPORT_FILES = ("gains.png", "results.csv", "report.json", "report.html")
_KEYS = ("table", "segment", "rows", "method", "metric")


@dataclass(frozen=True, repr=False)
class Report:
    """Scores and gains on one table or many. Printing it gives a plain-text account."""

    tables: tuple[TableResult, ...]

    @classmethod
    def concat(cls, reports: Iterable["Report"]) -> Self:
        """One report on the tables of all."""
        tables = tuple(table for report in reports for table in report.tables)
        if not tables:
            raise ValueError("reports is empty; pass one report or more.")
        return cls(tables)

    @property
    def verdict(self) -> str:
        """Whether tuned TTA helps, in one sentence."""
        return wording.verdict(self.tables)

    def to_frame(self) -> pd.DataFrame:
        """A row for each table, segment, method and metric.

        `value`, `gain`, `low` and `high` are pooled; the same with `fold_` are means over folds.
        A positive gain is better, and `segment` is missing for all rows together.
        """
        figures = [*_FIGURES, *(f"fold_{name}" for name in _FIGURES)]
        records = [
            (
                table.name,
                part.name,
                part.rows,
                score.method,
                score.metric,
                *astuple(score.pooled),
                *astuple(score.folds),
            )
            for table in self.tables
            for part in table.parts
            for score in part.scores
        ]
        frame = pd.DataFrame(records, columns=[*_KEYS, *figures])
        return frame.astype(dict.fromkeys(figures, float))

    def to_dict(self) -> dict[str, Any]:
        """Everything, in the types of strict JSON. An undefined figure is None."""
        totals = {a: [asdict(count) for count in tally(self.tables, a)] for a in AVERAGINGS}
        tables = [asdict(t) | {"verdict": wording.table_verdict(t)} for t in self.tables]
        return dict(_plain({"verdict": self.verdict, "totals": totals, "tables": tables}))

    def plot(self, averaging: Averaging = "folds") -> "Figure":
        """The sorted bar chart of gains, as means over folds or "pooled"."""
        if averaging not in AVERAGINGS:
            raise ValueError(f"averaging={averaging!r} is unknown; use 'folds' or 'pooled'.")
        return plots.plot_gains(self.tables, averaging)

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """One page that needs no other file and runs no script; also written to `path`."""
        from tabtta.evaluation.report.page import render

        page = render(self.tables)
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def save(self, folder: str | PathLike[str]) -> list[Path]:
        """Write gains.png, results.csv, report.json and report.html, and return their paths."""
        chart = BytesIO()
        self.plot().savefig(chart, format="png", dpi=150)
        table = self.to_frame().map(
            lambda cell: spreadsheet_safe(printable(cell)) if isinstance(cell, str) else cell
        )
        contents = (
            chart.getvalue(),
            # Without the byte-order mark, Excel garbles names that are not ASCII.
            table.to_csv(index=False, lineterminator="\n").encode("utf-8-sig"),
            json.dumps(self.to_dict(), indent=2, allow_nan=False).encode(),
            self.to_html().encode(),
        )
        paths = [Path(folder, name) for name in REPORT_FILES]
        for path, content in zip(paths, contents, strict=True):
            with replacing(path) as draft:
                draft.write_bytes(content)
        return paths

    def __repr__(self) -> str:
        return text.render(self.tables)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook, and the notebook's MathJax out of it.
        style = "width:100%;height:720px;border:0"
        page = escape(self.to_html())
        return f'<iframe sandbox title="TTA report" style="{style}" srcdoc="{page}"></iframe>'


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
