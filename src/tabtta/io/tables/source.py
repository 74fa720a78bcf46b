"""What every file format gives: named columns, in chunks of rows."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import NoReturn
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabtta._utils.typing import Array
from tabtta.columns.table import Dtype

MAX_COLUMNS = 10_000
MAX_CELLS_IN_MEMORY = 200_000_000
CHUNK_CELLS = 2_000_000
CHUNK_ROWS = 100_000


@dataclass(frozen=True)
class Chunk:
    """Rows as the file holds them, with the row numbers that an error should quote."""

    table: pa.Table
    rows: Array

    def refuse(self, path: Path, name: str, bad: pa.Array, problem: str) -> NoReturn:
        """Stop at the first bad cell."""
        first = pc.index(bad, True).as_py()
        found = self.table[name][first].as_py()
        cell = "" if found is None else str(found)[:60]
        raise ValueError(f"{path}, row {self.rows[first]}, column {name!r}: {cell!r} {problem}")


class TableFile(ABC):
    """An open table."""

    typed = False  # whether the format tells text from numbers
    point_is_decimal = False  # whether the format settles what 1.234 means
    hides_percent = False  # whether a stored 0.089 may be shown as 8.9%
    n_rows: int | None = None
    categories: frozenset[str] = frozenset()  # the columns that are stored as categories

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path = path
        self.names = list(names)
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"{path} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}")
        counts = Counter(names)
        if len(counts) < len(names):
            name = counts.most_common(1)[0][0]
            raise ValueError(f"{path} has more than one column named {name!r}; rename one")
        self._exact = set(names)
        self._by_key: dict[str, list[str]] = {}
        for name in names:
            self._by_key.setdefault(_key(name), []).append(name)

    @abstractmethod
    def _chunks(self, names: Sequence[str]) -> Iterator[Chunk]: ...

    def stored_category(self, name: str) -> pd.CategoricalDtype:
        """The levels of one of `categories`, in their stored order, if the format has them."""
        return pd.CategoricalDtype([])

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        """Yield these columns in the file's row order. A table with no rows is an error."""
        empty = True
        for chunk in self._chunks(list(dict.fromkeys(names))):
            if len(chunk.rows):
                empty = False
                yield chunk
        if empty:
            raise ValueError(f"{self.path} has column names but no rows")

    def read(self, names: Sequence[str]) -> Chunk:
        """Read these columns whole."""
        most = MAX_CELLS_IN_MEMORY // len(names)
        parts: list[Chunk] = []
        count = 0
        for chunk in self.chunks(names):
            parts.append(chunk)
            count += len(chunk.rows)
            if max(count, self.n_rows or 0) > most:
                raise ValueError(
                    f"{self.path} is past the limit of {MAX_CELLS_IN_MEMORY:,} cells for a table "
                    f"held in memory; use a sample of at most {most:,} rows"
                )
        return join(parts)

    def find(self, name: str, role: str) -> str:
        """Return the table's spelling of a name, which may differ in case and spacing."""
        if name in self._exact:
            return name
        matches = self._by_key.get(_key(name), [])
        if len(matches) == 1:
            return matches[0]
        close = matches or get_close_matches(name, self.names, n=1, cutoff=0.75)
        advice = f"did you mean {close[0]!r}?" if close else f"it has {listing(self.names)}"
        raise ValueError(f"{self.path} has no column {name!r} ({role}); {advice}")

    def find_each(self, names: Sequence[str], role: str) -> dict[str, str]:
        """Map the table's spelling of each name to the name. No column may stand for two."""
        found: dict[str, str] = {}
        for name in names:
            if (other := found.setdefault(self.find(name, role), name)) != name:
                raise ValueError(f"{self.path} has one column for {other!r} and {name!r} ({role})")
        return found

    def find_all(self, names: Iterable[str], role: str) -> list[str]:
        """Find the columns of a repeated flag, each of which may be a comma-separated list."""
        parts = (
            part
            for name in names
            for part in ([name] if _key(name) in self._by_key else name.split(","))
        )
        return list(dict.fromkeys(self.find(part, role) for part in parts))


def _key(name: str) -> str:
    # LightGBM writes the spaces of a name as underscores.
    return "_".join(normalize("NFC", name).casefold().split())


def listing(values: Sequence[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(repr(value) for value in values[:most]) + rest


def join(parts: Sequence[Chunk]) -> Chunk:
    table = pa.concat_tables([part.table for part in parts])
    return Chunk(table, np.concatenate([part.rows for part in parts]))


def rows_per_chunk(n_columns: int) -> int:
    return max(1, min(CHUNK_ROWS, CHUNK_CELLS // n_columns))


def stored_dtype(stored: pa.DataType) -> Dtype:
    if pa.types.is_integer(stored):
        return "integer"
    if pa.types.is_floating(stored) or pa.types.is_decimal(stored) or pa.types.is_null(stored):
        return "float"
    if pa.types.is_boolean(stored):
        return "boolean"
    return "date" if pa.types.is_timestamp(stored) or pa.types.is_date(stored) else "other"
