"""A report as plain text."""

from io import StringIO
from textwrap import wrap

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tabtta._utils.text import printable
from tabtta.evaluation.report import wording
from tabtta.evaluation.report.results import TableResult
from tabtta.evaluation.report.wording import Grid

WIDTH = 100
_NAME_WIDTH = 28
# Only a rule under the header, in ASCII so that any terminal can print it.
_RULE = box.Box("    \n    \n -  \n    \n    \n    \n    \n    \n", ascii=True)


def render(tables: tuple[TableResult, ...]) -> str:
    blocks: list[str | Grid] = []
    if len(tables) == 1:
        blocks += _one_table(tables[0])
    else:
        blocks += wording.overview_grids(tables)
        blocks += [f"{table.name}: {note}" for table in tables for note in table.notes]
    if len(tables) > 1 or tables[0].folds:
        blocks.append(wording.tally_grid(tables))
    blocks.append(wording.verdict(tables))

    text = StringIO()
    console = Console(
        file=text, width=WIDTH, color_system=None, force_jupyter=False, legacy_windows=False
    )
    for block in blocks:
        if isinstance(block, str):
            console.print(_text(block), "", sep="\n")
        elif block.rows:
            console.print(_text(block.title), _table(block), "")
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).strip()


def _one_table(table: TableResult) -> list[str | Grid]:
    blocks: list[str | Grid] = [f"{table.name}: {table.description}"]
    if table.kind == "holdout":
        grids = wording.paired_grid, wording.segments_grid, wording.approvals_grid
        blocks += [grid(table) for grid in grids]
    else:
        blocks += [wording.values_grid(table)] if table.folds else []
        blocks.append(wording.gains_grid(table, table.metric))
    if split := wording.split_sentence(table):
        blocks.append(split)
    if table.overall.decisions_changed is not None:
        blocks.append(wording.decisions_sentence(table))
    return blocks + list(table.notes)


def _text(text: str) -> Text:
    return Text(printable(text))


def _table(grid: Grid) -> Table:
    table = Table(box=_RULE, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    table.add_column(_text(grid.header[0]), max_width=_NAME_WIDTH, overflow="fold")
    for title in grid.header[1:]:
        # Left to itself, Rich squeezes a crowded table's columns alike, and splits a long word.
        lines = wrap(title, 9, break_long_words=False) if len(grid.header) > 6 else [title]
        table.add_column(Text("\n").join(map(_text, lines)), justify="right", overflow="fold")
    for row in grid.rows:
        table.add_row(*(_text(cell.text) for cell in row))
    return table
