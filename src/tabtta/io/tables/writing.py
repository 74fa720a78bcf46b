"""Writing a table so that nobody ever sees half of it."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from tabtta._utils.files import writing
from tabtta._utils.text import spreadsheet_safe
from tabtta.io.tables.parquet import SUFFIXES

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SIGNS = r"[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]"
_HARMLESS = r"^\s*[+-]?[\d.,]*([eE][+-]?\d+)?\s*$"  # a number, or a dash for missing


def check_format(path: Path) -> None:
    if path.suffix.lower() not in (*_DELIMITERS, *SUFFIXES):
        raise ValueError(f"cannot write {path}; name the output .csv, .tsv or .parquet")


def write_table(path: Path, parts: Iterable[pa.Table], *, verbatim: bool) -> int:
    """Write the parts in order, and count the cells that were kept from running as formulas."""
    delimiter = _DELIMITERS.get(path.suffix.lower())
    escaped = 0
    with writing(path) as file:
        writer = schema = None
        try:
            for part in parts:
                if delimiter and not verbatim:
                    part, count = _without_formulas(part)
                    escaped += count
                if writer is None:
                    writer, schema = _writer(file, part.schema, delimiter), part.schema
                writer.write_table(part.cast(schema))
        finally:
            if writer is not None:
                writer.close()
    return escaped


def _writer(
    file: IO[bytes], schema: pa.Schema, delimiter: str | None
) -> arrow_csv.CSVWriter | pq.ParquetWriter:
    if delimiter is None:
        return pq.ParquetWriter(file, schema)
    options = arrow_csv.WriteOptions(delimiter=delimiter)
    return arrow_csv.CSVWriter(file, schema, write_options=options)


def _without_formulas(table: pa.Table) -> tuple[pa.Table, int]:
    columns, count = [], 0
    for column in table.itercolumns():
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            column = column.combine_chunks()
            signed = pc.match_substring_regex(column, _SIGNS)
            suspect = pc.and_not(signed, pc.match_substring_regex(column, _HARMLESS))
            cells = column.filter(suspect).to_pylist()
            safe = [spreadsheet_safe(cell) for cell in cells]
            if changed := sum(old != new for old, new in zip(cells, safe, strict=True)):
                column = pc.replace_with_mask(column, suspect, pa.array(safe, column.type))
                count += changed
        columns.append(column)
    return pa.table(columns, names=list(map(spreadsheet_safe, table.column_names))), count
