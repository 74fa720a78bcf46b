"""Where the data lies in a grid that was laid out for people: titles, empty rows, totals."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabtta.io.options import ReadOptions
from tabtta.io.tables import numbers
from tabtta.io.tables.source import Chunk, listing

HEAD_ROWS = 200
ROW_LABELS = "Unnamed: 0"  # what pandas calls the unnamed first column that it and R write

_DECIMAL = re.compile(r"[+-]?\d*[.,]\d+")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    row: int  # counted from 0
    names: list[str]
    positions: list[int]


def find_header(path: Path, head: Sequence[Sequence[str]], options: ReadOptions) -> Header:
    """Take the column names from the first row that is more than half full.

    Titles, export details and rows of group names above it are sparser than that.
    """
    skip = options.skip
    filled = [{i for i, cell in enumerate(row) if cell.strip()} for row in head]
    if not any(filled[skip:]):
        raise ValueError(f"{path} is empty" + (f" below the {skip} rows of --skip" if skip else ""))
    widest = max(map(len, filled))
    least = widest // 2 + 1 if skip is None else 1
    row = next(
        i
        for i in range(skip or 0, len(head))
        if len(filled[i]) >= least or filled[i] == {1} == set(range(1, widest))
    )
    cells = [cell.strip() for cell in head[row]]
    advice = "give --skip with the number of rows above the column names"
    number = next((cell for cell in cells if _DECIMAL.fullmatch(cell)), None)
    if number and skip is None:
        raise ValueError(
            f"{path}, row {row + 1}: expected column names, found the number {number}; "
            f"add a header, or {advice}"
        )
    positions = sorted(set().union(*filled[row:]) & set(range(len(cells))))
    for position in positions[1:]:
        if not cells[position]:
            raise ValueError(
                f"{path}, row {row + 1}: column {position + 1} has values but no name; "
                f"name it, or {advice}"
            )
    if skip is None and _reads_as_names(head[row + 1 :], positions, options):
        raise ValueError(
            f"{path}, row {row + 2} looks like a second header ({listing(head[row + 1], 3)}); "
            f"give --skip {row + 1} if it holds the column names, or else delete it"
        )
    return Header(row, [cells[position] or ROW_LABELS for position in positions], positions)


def _reads_as_names(
    rows: Sequence[Sequence[str]], positions: Sequence[int], options: ReadOptions
) -> bool:
    """Whether the first row is only words, unlike anything that their columns hold below."""
    missing, odd = options.all_missing, 0
    for position in positions if rows else ():
        first, *below = (row[position].strip() if position < len(row) else "" for row in rows)
        if first.lower() in missing:
            continue
        below = [cell for cell in below if cell.lower() not in missing]
        is_number = numbers.are_numbers(pa.array([first, *below]))
        if is_number[0].as_py() or first in below:
            return False
        odd += 2 * is_number.true_count > len(below) or 10 * len(set(below)) < len(below)
    return odd > 1


def without_empty_rows(chunk: Chunk) -> Chunk:
    """Drop the rows that hold nothing but spaces and dashes."""
    empty = np.ones(len(chunk.rows), dtype=bool)
    for column in chunk.table.itercolumns():
        if pa.types.is_string(column.type):
            blank = pc.equal(pc.utf8_trim(column, " \t\xa0-"), "").fill_null(True)
        else:
            blank = column.is_null()
        empty &= blank.to_numpy()
        if not empty.any():
            return chunk
    return Chunk(chunk.table.filter(~empty), chunk.rows[~empty])


def refuse_totals(path: Path, last: Chunk) -> None:
    """Refuse a last row that sums the others, which would pass for one more case."""
    if len(last.rows) < 2:
        return
    for column in last.table.itercolumns():
        cell = column[-1].as_py()
        is_label = isinstance(cell, str) and _TOTAL.fullmatch(cell.strip())
        if is_label and pc.sum(pc.equal(column, cell)).as_py() == 1:
            raise ValueError(
                f"{path}, row {last.rows[-1]}: {cell!r} marks a row of totals; delete that row"
            )
        if cell not in (None, ""):
            return
