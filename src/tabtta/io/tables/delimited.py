"""CSV and TSV files. CleverCSV finds the delimiter, and Arrow streams the cells as text."""

import codecs
import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from tabtta.io.options import ReadOptions
from tabtta.io.tables.layout import HEAD_ROWS, find_header, refuse_totals, without_empty_rows
from tabtta.io.tables.source import Chunk, TableFile, join, rows_per_chunk

MAX_ROW_BYTES = 1 << 20
_HEAD_CHARACTERS = 2 * MAX_ROW_BYTES
_SNIFFED_CHARACTERS = 1 << 16


class DelimitedSource(TableFile):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        try:
            self._encoding = codecs.lookup(options.encoding).name
        except LookupError:
            raise ValueError(f"--encoding {options.encoding!r} is not a known encoding") from None
        with self._explaining_errors():
            lines = self._first_lines((options.skip or 0) + HEAD_ROWS)
            self._delimiter = options.delimiter or _sniff_delimiter(lines[options.skip :])
            reader = csv.reader(lines, delimiter=self._delimiter)
            head, ends = [], []
            for row in reader:
                head.append(row)
                ends.append(reader.line_num)
        self._header = find_header(path, head, options)
        self._header_lines = ends[self._header.row]
        self._width = len(head[self._header.row])
        # Where commas part the fields, the point is the decimal mark.
        self.point_is_decimal = self._delimiter == ","
        super().__init__(path, self._header.names)

    def _first_lines(self, count: int) -> list[str]:
        with self.path.open(encoding=self._encoding) as file:
            text = file.read(_HEAD_CHARACTERS)
        lines = list(islice(io.StringIO(text.removeprefix("\ufeff")), count))
        if any(len(line) > MAX_ROW_BYTES for line in lines):
            raise ValueError(f"{self.path} has a row past the limit of 1 MiB; save it as Parquet")
        cut_short = len(text) == _HEAD_CHARACTERS and not lines[-1].endswith("\n")
        return lines[:-1] if cut_short else lines

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, csv.Error, pa.ArrowInvalid) as error:
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise ValueError(
                    f"{self.path} is not {self._encoding} text; name its encoding, such as "
                    "--encoding cp1252 (Western Windows) or --encoding utf-16"
                ) from None
            raise ValueError(
                f"{self.path} cannot be split into rows; look for a quote that is never closed "
                f"or a row past the limit of 1 MiB ({error})"
            ) from None

    def _chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        position = dict(zip(self.names, self._header.positions, strict=True))
        wanted = [position[name] for name in names]
        size = rows_per_chunk(len(names))
        parts: list[Chunk] = []
        last = None
        for block in self._blocks():
            block = without_empty_rows(block)
            if len(block.rows):
                last = block
                parts.append(Chunk(block.table.select(wanted).rename_columns(names), block.rows))
            if sum(len(part.rows) for part in parts) >= size:
                yield join(parts)
                parts = []
        if last is not None:
            self._refuse_open_quote(last)
            refuse_totals(self.path, last)
        if parts:
            yield join(parts)

    def _blocks(self) -> Iterator[Chunk]:
        columns = [str(position) for position in range(self._width)]
        blank_rows: list[int] = []
        ragged: list[arrow_csv.InvalidRow] = []

        def on_ragged_row(row: arrow_csv.InvalidRow) -> str:
            if row.text.replace(self._delimiter, "").strip():
                ragged.append(row)
            else:
                blank_rows.append(row.number)
            return "skip"

        with self._explaining_errors(), pa.OSFile(str(self.path)) as file:
            reader = arrow_csv.open_csv(
                file,
                arrow_csv.ReadOptions(
                    column_names=columns,
                    # The header stays in, since Arrow refuses a file with nothing left to read.
                    skip_rows=self._header_lines - 1,
                    encoding=self._encoding,
                    block_size=MAX_ROW_BYTES * (1 if self._width < 200 else 4),
                    use_threads=False,  # or Arrow cannot number a ragged row
                ),
                arrow_csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged_row,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
            )
            first = self._header_lines
            for batch in reader:
                self._refuse_ragged(ragged)
                rows = np.arange(first, first + batch.num_rows)
                first += batch.num_rows
                skipped = np.array(blank_rows) - np.arange(len(blank_rows))
                rows += np.searchsorted(skipped, rows, side="right")
                start = int(len(rows) > 0 and rows[0] == self._header_lines)
                yield Chunk(pa.Table.from_batches([batch.slice(start)]), rows[start:])
            self._refuse_ragged(ragged)

    def _refuse_ragged(self, ragged: list[arrow_csv.InvalidRow]) -> None:
        if ragged:
            row = ragged[0]
            raise ValueError(
                f"{self.path}, row {row.number}: {row.actual_columns} fields where the header has "
                f"{row.expected_columns} ({row.text[:40]!r}); fix that row, or give --delimiter "
                "or --skip"
            )

    def _refuse_open_quote(self, last: Chunk) -> None:
        # Arrow ends a quote that is never closed at the end of the file, swallowing those rows.
        cell = last.table.column(self._width - 1)[-1].as_py()
        later_lines = cell.splitlines()[1:]
        if later_lines and all(
            line.count(self._delimiter) >= self._width - 1 for line in later_lines if line
        ):
            raise ValueError(
                f"{self.path}, row {last.rows[-1]}: a quote opens and is never closed; close it"
            )


def _sniff_delimiter(lines: Sequence[str]) -> str:
    text = "".join(line for line in lines if line.strip()).replace(
        "\0", ""
    )  # CleverCSV refuses NUL
    found = [mark for mark in ",;\t|" if mark in text] or [","]
    if len(found) == 1:  # most files, which are spared the import
        return found[0]
    import clevercsv

    whole_lines = text.find("\n", _SNIFFED_CHARACTERS) + 1 or len(text)
    dialect = clevercsv.Sniffer().sniff(text[:whole_lines], delimiters=found)
    return (dialect and dialect.delimiter) or found[0]
