"""A table's columns of numbers, which share one decimal mark and have one unit each."""

from collections.abc import Mapping
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabtta._utils.typing import Array
from tabtta.io.options import ReadOptions
from tabtta.io.tables import numbers
from tabtta.io.tables.source import Chunk, TableFile, stored_dtype
from tabtta.io.tables.spec import ColumnSpec


class NumberReader:
    """Remembers from chunk to chunk what the cells have settled."""

    def __init__(self, source: TableFile, options: ReadOptions) -> None:
        self._path = source.path
        self._point_is_decimal = source.point_is_decimal
        self._hides_percent = source.hides_percent
        self._decimal = options.decimal
        self._decimal_is_given = options.decimal is not None
        codes = pd.to_numeric(list(options.named_missing), errors="coerce")
        self._missing_numbers = codes[np.isfinite(codes)]
        percent = source.find_all(options.percent, "--percent")
        self._fraction = source.find_all(options.fraction, "--fraction")
        if both := [name for name in percent if name in self._fraction]:
            raise ValueError(f"--percent and --fraction both name {both[0]!r}; choose one")
        self.scaled = {*percent, *self._fraction}
        self._symbols: dict[str, str] = {}  # the currency or percent sign of each column

    def may_show_percent(self, column: pa.ChunkedArray) -> bool:
        if self._hides_percent or not pa.types.is_string(column.type):
            return self._hides_percent
        return bool(pc.any(pc.match_substring_regex(column, "[%\uff05]")).as_py())

    def parse(
        self, chunk: Chunk, written: Mapping[str, pa.Array], specs: Mapping[str, ColumnSpec]
    ) -> dict[str, pa.Array]:
        """Convert the text columns, whose missing cells are null."""
        parsed, hard, symbols = {}, {}, {}
        plain_is_safe = self._decimal == "." or (self._decimal is None and self._point_is_decimal)
        for name, text in written.items():
            if plain_is_safe and (plain := numbers.parse_plain(text)) is not None:
                parsed[name] = plain
                if self._decimal is None and pc.any(pc.match_substring(text, ".")).as_py():
                    self._decimal = "."
            else:
                hard[name], symbols[name] = numbers.tidy(text)
        decimal = self._decimal or self._settle_decimal(chunk, hard)
        for name, text in hard.items():
            if (fitting := numbers.fits(text, decimal)).false_count:
                self._refuse_number(chunk, name, text, pc.invert(fitting))
            is_percent = pc.equal(symbols[name], "%").fill_null(False)
            divided = is_percent if name in self._fraction else None
            parsed[name] = numbers.parse(text, decimal, divided)
            if not self._decimal_is_given:
                self._refuse_thousands(chunk, name, text, parsed[name], specs[name].typical)
            self._require_one_symbol(chunk, name, symbols[name])
            if is_percent.true_count and name not in self.scaled:
                self._require_percent(chunk, name, parsed[name], is_percent, specs[name].typical)
        return parsed

    def _refuse_thousands(
        self, chunk: Chunk, name: str, text: pa.Array, values: pa.Array, typical: float | None
    ) -> None:
        """A table that was put together from two sources may have 2,264 and 533 beside 0,5."""
        mark = self._decimal or "."
        marked = pc.match_substring(text, mark)
        if not marked.true_count or numbers.fits(text, "," if mark == "." else ".").false_count:
            return
        size, others = (numbers.typical_size(values.filter(m)) for m in (marked, pc.invert(marked)))
        money = pc.any(pc.match_substring_regex(chunk.table[name], numbers.THOUSANDS)).as_py()
        if others > 10 * size or (typical or 0) > 100 * size or (money and mark == ","):
            problem = (
                f"seems to have thousands, though the table's decimal mark is {mark!r}; "
                f"remove such marks, or give --decimal {mark} if these are decimals"
            )
            chunk.refuse(self._path, name, marked, problem)

    def _require_one_symbol(self, chunk: Chunk, name: str, symbols: pa.Array) -> None:
        for symbol in symbols.drop_null().unique().to_pylist():
            if (first := self._symbols.setdefault(name, symbol)) != symbol:
                problem = f"is not in {first}, as earlier cells are; convert the column to one unit"
                chunk.refuse(self._path, name, pc.equal(symbols, symbol), problem)

    def _require_percent(
        self, chunk: Chunk, name: str, values: pa.Array, marked: pa.Array, typical: float | None
    ) -> None:
        """Stop unless 8.9% is surely 8.9 to the model and to the column's other cells."""
        shown = numbers.typical_size(values.filter(marked))
        bare = pc.and_not(pc.not_equal(values, 0), marked)
        if bare.true_count and not numbers.typical_size(values.filter(bare)) > max(1, shown / 10):
            cause = "stands among smaller numbers with no percent sign"
        elif typical is None or (typical > 1 and not shown > 10 * typical):
            return
        elif np.isnan(typical):
            cause = "goes to a model that does not show whether it learnt percent or fractions"
        else:
            cause = f"goes to a model whose values there are around {typical:.2g}"
        advice = f"give --percent {name} to read 5% as 5, or --fraction {name} to read it as 0.05"
        chunk.refuse(self._path, name, marked, f"{cause}; {advice}")

    def _refuse_hidden_percent(
        self, chunk: Chunk, name: str, values: Array, typical: float
    ) -> None:
        size = numbers.typical_size(values)
        if 1 < typical < 1000 and 20 * size < typical and np.any(values % 1 > 0):
            problem = (
                f"may be shown as a percentage, and the model's values there are around "
                f"{typical:.2g}; save the sheet as CSV, or give --fraction {name} to keep it"
            )
            chunk.refuse(self._path, name, pa.array(np.abs(values) > 0), problem)

    def _settle_decimal(self, chunk: Chunk, columns: Mapping[str, pa.Array]) -> str:
        """Take the decimal mark from the cells that fit only one, such as 0,5 or 12.25."""
        votes = {".": 0, ",": 0}
        for text in columns.values():
            point, comma = numbers.fits(text, "."), numbers.fits(text, ",")
            votes["."] += pc.and_not(point, comma).true_count
            votes[","] += pc.and_not(comma, point).true_count
        if any(votes.values()):
            self._decimal = max(votes, key=votes.__getitem__)
            return self._decimal
        money = (pc.match_substring_regex(chunk.table[n], numbers.THOUSANDS) for n in columns)
        if any(pc.any(found).as_py() for found in money):
            self._decimal = "."
            return self._decimal
        doubtful = "," if self._point_is_decimal else "[.,]"
        for name, text in columns.items():
            either = pc.and_(pc.match_substring_regex(text, doubtful), numbers.fits(text, "."))
            if either.true_count:
                advice = "give --decimal . or --decimal ,"
                chunk.refuse(self._path, name, either, f"may have decimals or thousands; {advice}")
        return "."

    def _refuse_number(self, chunk: Chunk, name: str, text: pa.Array, bad: pa.Array) -> NoReturn:
        cell = text.filter(bad)[:1]
        if pc.or_(numbers.fits(cell, "."), numbers.fits(cell, ",")).true_count:
            problem = f"does not fit the decimal mark {self._decimal!r}; fix it, or give --decimal"
        elif cell[0].as_py() == name:
            problem = "repeats the column's name; delete that row"
        else:
            problem = (
                "is not a plain number; fix it, name it with --missing if it means missing, "
                "or name the column with --categorical if it holds codes"
            )
        chunk.refuse(self._path, name, bad, problem)

    def finish(self, chunk: Chunk, name: str, column: pa.Array, spec: ColumnSpec) -> Array:
        """Stored or parsed numbers as an array. "integer" gives floats where it has to."""
        values = self._array(name, column, whole=spec.dtype == "integer")
        if self._hides_percent and name not in self._fraction:
            self._refuse_hidden_percent(chunk, name, values, spec.typical or 0)
        return values

    def _array(self, name: str, column: pa.Array, *, whole: bool) -> Array:
        if stored_dtype(column.type) not in ("float", "integer", "boolean"):
            raise ValueError(f"{self._path}: column {name!r} holds {column.type}, not numbers")
        if pa.types.is_decimal(column.type):
            # The direct cast does not round to the nearest.
            column = column.cast(pa.string()).cast(pa.float64())
        if len(self._missing_numbers) and not pa.types.is_boolean(column.type):
            stored = column.to_numpy(zero_copy_only=False)
            codes = self._missing_numbers.astype(
                stored.dtype if stored.dtype.kind == "f" else float
            )
            column = pc.if_else(np.isin(stored, codes), None, column)
        if whole and pa.types.is_integer(column.type) and not column.null_count:
            return np.asarray(column)
        if not pa.types.is_float32(column.type):
            column = column.cast(pa.float64(), safe=False)
        values: Array = column.to_numpy(zero_copy_only=False)
        if whole and np.all((np.abs(values) < 2**53) & (values == np.round(values))):
            return values.astype(np.int64)
        return values
