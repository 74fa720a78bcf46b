"""Excel workbooks, read whole by calamine."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from tabtta.io.options import ReadOptions
from tabtta.io.tables.layout import HEAD_ROWS, find_header, refuse_totals, without_empty_rows
from tabtta.io.tables.source import Chunk, TableFile, listing, rows_per_chunk

MAX_UNPACKED_BYTES = 1 << 29
_STYLES = "xl/styles.xml"
_PERCENT_STYLE = re.compile(rb'numFmtId="(9|10)"|formatCode="[^"]*%')


class WorkbookSource(TableFile):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise ValueError(
                        f"{path} unpacks to more than the limit of 512 MiB; save it as CSV"
                    )
                if _STYLES in archive.namelist():  # calamine does not give a cell's format
                    self.hides_percent = bool(_PERCENT_STYLE.search(archive.read(_STYLES)))
            with path.open("rb") as file:
                grid = _read_sheet(path, CalamineWorkbook.from_filelike(file), options.sheet)
        except (CalamineError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a readable xlsx workbook ({error})") from None
        head = [[_text(cell) for cell in row] for row in grid[: (options.skip or 0) + HEAD_ROWS]]
        header = find_header(path, head, options)
        super().__init__(path, header.names)
        body = grid[header.row + 1 :]
        columns = [_column([row[i] for row in body], options.decimal) for i in header.positions]
        rows = np.arange(len(body)) + header.row + 2
        self._whole = without_empty_rows(Chunk(pa.table(columns, names=self.names), rows))
        self.n_rows = len(self._whole.rows)
        refuse_totals(path, self._whole)

    def _chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        table, rows = self._whole.table.select(names), self._whole.rows
        size = rows_per_chunk(len(names))
        for start in range(0, len(rows), size):
            yield Chunk(table.slice(start, size), rows[start : start + size])


def _read_sheet(path: Path, book: CalamineWorkbook, name: str | None) -> list[list[Any]]:
    if name is not None and name not in book.sheet_names:
        raise ValueError(f"{path} has no sheet {name!r}; it has {listing(book.sheet_names)}")
    chosen = [name] if name else book.sheet_names
    sheets = [book.get_sheet_by_name(each, load_merged_cells=False) for each in chosen]
    # A sheet of notes is one column or one row.
    tables = [sheet for sheet in sheets if sheet.width > 1 and sheet.height > 1] or sheets[:1]
    if len(tables) > 1:
        names = listing([sheet.name for sheet in tables])
        raise ValueError(f"{path} has several tables ({names}); choose one with --sheet")
    return tables[0].to_python(skip_empty_area=False)


def _column(cells: list[Any], decimal: str | None) -> pa.Array:
    """Keep a column of number cells as numbers; anything else goes the way of CSV text."""
    if {type(cell) for cell in cells if cell != ""} <= {int, float}:
        return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
    return pa.array([_text(cell, decimal) for cell in cells], pa.string())


def _text(cell: object, decimal: str | None = None) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal or ".")
    return str(cell)
