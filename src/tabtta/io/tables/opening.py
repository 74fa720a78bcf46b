"""Choosing a reader by the file's extension."""

from collections.abc import Sequence
from pathlib import Path

from tabtta.io.options import ReadOptions
from tabtta.io.tables import parquet
from tabtta.io.tables.delimited import DelimitedSource
from tabtta.io.tables.source import TableFile
from tabtta.io.tables.workbook import WorkbookSource

_DELIMITED = (".csv", ".tsv")
_WORKBOOKS = (".xlsx", ".xlsm")


def open_table(path: Path, options: ReadOptions) -> TableFile:
    """Open a file, or a folder of Parquet files that are parts of one table."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    if path.is_dir() or suffix in parquet.SUFFIXES:
        return parquet.ParquetSource(path)
    if suffix in _WORKBOOKS:
        return WorkbookSource(path, options)
    if suffix in (*_DELIMITED, ".txt", ".tab", ".dat", ".data"):
        return DelimitedSource(path, options)
    raise ValueError(f"{path} is not named as a table; give a .csv, .tsv, .parquet or .xlsx file")


def list_tables(paths: Sequence[Path]) -> list[Path]:
    """Replace each folder by the tables in it. A folder named *.parquet is one table."""
    found = []
    for path in paths:
        if not path.is_dir() or path.suffix.lower() in parquet.SUFFIXES:
            found.append(path)
            continue
        inside = sorted(
            file
            for file in path.iterdir()
            if file.suffix.lower() in (*_DELIMITED, *_WORKBOOKS, *parquet.SUFFIXES)
            and not file.name.startswith((".", "~$"))  # ~$ marks Excel's lock files
        )
        if not inside:
            raise ValueError(f"{path} holds no .csv, .tsv, .parquet or .xlsx file")
        found += inside
    return list(dict.fromkeys(found))
