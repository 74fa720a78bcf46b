"""Parquet files, and folders of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from tabtta.io.tables.source import Chunk, TableFile, rows_per_chunk

SUFFIXES = (".parquet", ".pq", ".parq")


@dataclass(frozen=True)
class Piece:
    """One row group, which another process can read by itself."""

    file: Path
    group: int
    first_row: int
    constants: dict[str, str | None]  # from folders named column=value

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        stored = [name for name in names if name not in self.constants]
        first = self.first_row
        # Without a buffer size, Arrow holds every column of the row group in memory at once.
        with pq.ParquetFile(self.file, buffer_size=1 << 16, pre_buffer=False) as file:
            for batch in file.iter_batches(rows_per_chunk(len(names)), [self.group], stored):
                columns = [
                    pa.repeat(pa.scalar(self.constants[name], pa.string()), batch.num_rows)
                    if name in self.constants
                    else _plain(batch[name])
                    for name in names
                ]
                rows = np.arange(first, first + batch.num_rows)
                first += batch.num_rows
                yield Chunk(pa.table(columns, names=names), rows)


class ParquetSource(TableFile):
    typed = True
    point_is_decimal = True

    def __init__(self, path: Path) -> None:
        files = _parts(path) if path.is_dir() else [path]
        if not files:
            raise ValueError(f"{path} is a folder with no Parquet files")
        self.pieces: list[Piece] = []
        self.n_rows = 0
        names: list[str] = []
        for file in files:
            try:
                metadata = pq.read_metadata(file)
            except pa.ArrowInvalid as error:
                raise ValueError(f"{file} is not a readable Parquet file ({error})") from None
            schema = metadata.schema.to_arrow_schema()
            stored = schema.names
            self.categories |= {f.name for f in schema if pa.types.is_dictionary(f.type)}
            keys = _partition_keys(file.relative_to(path))
            constants = {name: value for name, value in keys.items() if name not in stored}
            # pandas and Dask store an unnamed index under such a name.
            own = [n for n in stored if not re.fullmatch(r"__\w*index\w*__", n)] + list(constants)
            names = names or own
            if set(own) != set(names):
                odd = min(set(own) ^ set(names))
                raise ValueError(f"only one of {files[0]} and {file} has the column {odd!r}")
            for group in range(metadata.num_row_groups):
                self.pieces.append(Piece(file.resolve(), group, self.n_rows + 1, constants))
                self.n_rows += metadata.row_group(group).num_rows
        super().__init__(path, names)

    def stored_category(self, name: str) -> pd.CategoricalDtype:
        for piece in self.pieces:
            with pq.ParquetFile(piece.file) as file:
                column = file.read_row_group(piece.group, [name])[name]
            if len(column) and pa.types.is_dictionary(column.type):
                return column.to_pandas().dtype
        return super().stored_category(name)

    def _chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        for piece in self.pieces:
            yield from piece.chunks(names)


def _parts(folder: Path) -> list[Path]:
    """List a folder's data files with part.2 before part.10, the order they were written in."""
    files = [
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in SUFFIXES
        and file.is_file()
        and not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)
    ]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def _partition_keys(file: Path) -> dict[str, str | None]:
    """The values of a file's folders that are named column=value, as text, so that 01 stays 01."""
    names = [unquote(part.partition("=")[0]) for part in file.parts[:-1] if "=" in part]
    hive = ds.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
    keys = ds.get_partition_keys(hive.parse(file.as_posix()))
    return {name: keys.get(name) for name in names}


def _plain(column: pa.Array) -> pa.Array:
    """Undo the encodings that differ from file to file without changing the values."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        column = column.cast(pa.string())
    return column
