"""From a file's cells to the typed columns that a model takes."""

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabtta._utils.typing import Array
from tabtta.columns.table import Dtype
from tabtta.io.options import ReadOptions
from tabtta.io.tables import numbers
from tabtta.io.tables.levels import respell, respell_stored
from tabtta.io.tables.source import Chunk, TableFile
from tabtta.io.tables.spec import ColumnSpec

_TRUE, _FALSE = ("true", "1", "1.0"), ("false", "0", "0.0")
_ISO_DATE = r"^\d{4}[-/]\d\d[-/]\d\d([T ]\d\d:\d\d.*)?$"
_OFFSET = r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)\s*$"
_OTHER_DATE = r"^(\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d|\d\d?[ -]\pL{3,9}[ -]\d{2,4})( .*)?$"


class Converter:
    """Converts the chunks of one table, which has one decimal mark throughout."""

    def __init__(self, source: TableFile, options: ReadOptions) -> None:
        self._path = source.path
        self._typed = source.typed
        self._point_is_decimal = source.point_is_decimal
        self._decimal = options.decimal
        self._date_format = options.date_format
        self._named_missing, self._missing = options.named_missing, options.all_missing
        codes = pd.to_numeric(list(self._named_missing), errors="coerce")
        self._missing_numbers = codes[np.isfinite(codes)]
        percent = source.find_all(options.percent, "--percent")
        self._fraction = source.find_all(options.fraction, "--fraction")
        if both := [name for name in percent if name in self._fraction]:
            raise ValueError(f"--percent and --fraction both name {both[0]!r}; choose one")
        self.scaled = {*percent, *self._fraction}
        self._symbols: dict[str, str] = {}  # the currency or percent sign of each column
        self.as_written = source.find_all(options.text, "--text")

    def infer(self, chunk: Chunk, name: str) -> Dtype:
        """What a column appears to hold. A few stray words do not turn numbers into text."""
        column = chunk.table[name].combine_chunks()
        if not pa.types.is_string(column.type):
            dtype = _stored_dtype(column.type)
            if self._typed or dtype != "float":
                return dtype
            return "integer"
        if self._typed or name in self.as_written:
            return "string"
        text = self._clean(column).drop_null()
        if len(text) and _all(pc.is_in(pc.utf8_lower(text), pa.array(["true", "false"]))):
            return "boolean"
        if self._date_format and len(text) and self._try_dates(text[:50]).notna().all():
            return "date"
        if numbers.mostly_numbers(text):
            return "integer"
        dates = pc.match_substring_regex(text, f"{_ISO_DATE}|{_OTHER_DATE}")
        return "date" if numbers.mostly(text, dates) else "string"

    def holds_numbers(self, chunk: Chunk, name: str) -> bool:
        """Whether a column is all plain numbers, however it is stored."""
        text = self._clean(chunk.table[name].combine_chunks().cast(pa.string())).drop_null()
        return len(text) > 0 and numbers.parse_plain(text) is not None

    def seems_numbers(self, chunk: Chunk, name: str) -> bool:
        """Whether a column of text would be taken for numbers if the format had no types."""
        text = self._clean(chunk.table[name].combine_chunks().cast(pa.string())).drop_null()
        return len(text) > 0 and numbers.mostly_numbers(text)

    def shows_percent(self, chunk: Chunk, name: str) -> bool:
        column = chunk.table[name]
        is_text = pa.types.is_string(column.type)
        return is_text and bool(pc.any(pc.match_substring_regex(column, "[%\uff05]")).as_py())

    def holds_levels(self, chunk: Chunk, name: str, levels: Sequence[Any]) -> bool:
        """Whether most of a column's cells are among these levels."""
        text = self._clean(chunk.table[name].combine_chunks().cast(pa.string()))
        counts = text.to_pandas().value_counts()
        cells = counts.index.to_series()
        others = [float(level) for level in levels if isinstance(level, int | float)]
        plain = pd.to_numeric(cells.str.lower().replace({"true": "1", "false": "0"}), "coerce")
        known = cells.isin([str(level).strip() for level in levels]) | plain.isin(others)
        return bool(2 * counts[known].sum() > counts.sum())

    def frame(self, chunk: Chunk, specs: Mapping[str, ColumnSpec]) -> pd.DataFrame:
        """The wanted columns. "integer" gives floats if there are gaps or fractions."""
        columns = {name: chunk.table[name].combine_chunks() for name in specs}
        cells = {name: spec.cells for name, spec in specs.items()}
        written = {
            name: column
            for name, column in columns.items()
            if cells[name] in ("float", "integer") and pa.types.is_string(column.type)
        }
        columns |= self._numbers(chunk, written, specs)
        converted: dict[str, Any] = {}
        for name, spec in specs.items():
            column = columns[name]
            if cells[name] == "string":
                values = self._text(chunk, name, column, spec)
            elif cells[name] == "boolean":
                values = self._booleans(chunk, name, column)
            elif cells[name] == "date":
                values = self._dates_like((*spec.levels, spec.example)[0], chunk, name, column)
            elif cells[name] == "other":
                values = column.to_pandas()
            else:
                values = self._stored_numbers(name, column, whole=spec.dtype == "integer")
            if spec.complete and (gaps := pd.isna(values)).any():
                problem = (
                    "is missing, which the model does not take there; write it as at training, "
                    f"or give --text {name} if the model met it as text"
                )
                self.refuse(chunk, name, pa.array(gaps), problem)
            converted[name] = spec.finish(values)
        return pd.DataFrame(converted, copy=False)

    def _clean(self, text: pa.Array) -> pa.Array:
        text = pc.utf8_trim_whitespace(text)
        missing = pc.is_in(pc.utf8_lower(text), pa.array(self._missing))
        return pc.if_else(missing, None, text)

    def _numbers(
        self, chunk: Chunk, written: Mapping[str, pa.Array], specs: Mapping[str, ColumnSpec]
    ) -> dict[str, pa.Array]:
        parsed, hard, symbols = {}, {}, {}
        plain_is_safe = self._decimal == "." or (self._decimal is None and self._point_is_decimal)
        for name, column in written.items():
            text = self._clean(column)
            if plain_is_safe and (plain := numbers.parse_plain(text)) is not None:
                parsed[name] = plain
                if self._decimal is None and pc.any(pc.match_substring(text, ".")).as_py():
                    self._decimal = "."
            else:
                hard[name], symbols[name] = numbers.tidy(text)
        decimal = self._decimal or self._settle_decimal(chunk, hard)
        for name, text in hard.items():
            if not _all(fitting := numbers.fits(text, decimal)):
                self._refuse_number(chunk, name, text, pc.invert(fitting))
            is_percent = pc.equal(symbols[name], "%").fill_null(False)
            divided = is_percent if name in self._fraction else None
            parsed[name] = numbers.parse(text, decimal, divided)
            self._require_one_symbol(chunk, name, symbols[name])
            if is_percent.true_count and name not in self.scaled:
                self._require_percent(chunk, name, parsed[name], is_percent, specs[name].typical)
        return parsed

    def _require_one_symbol(self, chunk: Chunk, name: str, symbols: pa.Array) -> None:
        for symbol in symbols.drop_null().unique().to_pylist():
            if (first := self._symbols.setdefault(name, symbol)) != symbol:
                problem = f"is not in {first}, as earlier cells are; convert the column to one unit"
                self.refuse(chunk, name, pc.equal(symbols, symbol), problem)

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
        self.refuse(chunk, name, marked, f"{cause}; {advice}")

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
        if any(
            pc.any(
                pc.match_substring_regex(chunk.table[name], rf"{numbers.ENGLISH_MONEY}.*,")
            ).as_py()
            for name in columns
        ):
            self._decimal = "."
            return self._decimal
        doubtful = "," if self._point_is_decimal else "[.,]"
        for name, text in columns.items():
            either = pc.and_(pc.match_substring_regex(text, doubtful), numbers.fits(text, "."))
            if either.true_count:
                advice = "give --decimal . or --decimal ,"
                self.refuse(chunk, name, either, f"may have decimals or thousands; {advice}")
        return "."

    def _refuse_number(self, chunk: Chunk, name: str, text: pa.Array, bad: pa.Array) -> NoReturn:
        cell = text.filter(bad)[:1]
        if _all(pc.or_(numbers.fits(cell, "."), numbers.fits(cell, ","))):
            problem = f"does not fit the decimal mark {self._decimal!r}; fix it, or give --decimal"
        elif cell[0].as_py() == name:
            problem = "repeats the column's name; delete that row"
        else:
            problem = (
                "is not a plain number; fix it, name it with --missing if it means missing, "
                "or name the column with --categorical if it holds codes"
            )
        self.refuse(chunk, name, bad, problem)

    def _stored_numbers(self, name: str, column: pa.Array, *, whole: bool) -> Array:
        if _stored_dtype(column.type) not in ("float", "integer", "boolean"):
            raise ValueError(f"{self._path}: column {name!r} holds {column.type}, not numbers")
        if pa.types.is_decimal(column.type):
            # The direct cast does not round to the nearest.
            column = column.cast(pa.string()).cast(pa.float64())
        if len(self._missing_numbers) and not pa.types.is_boolean(column.type):
            values = column.to_numpy(zero_copy_only=False)
            codes = self._missing_numbers.astype(
                values.dtype if values.dtype.kind == "f" else float
            )
            column = pc.if_else(np.isin(values, codes), None, column)
        if whole and pa.types.is_integer(column.type) and not column.null_count:
            return np.asarray(column)
        if not pa.types.is_float32(column.type):
            column = column.cast(pa.float64(), safe=False)
        values: Array = column.to_numpy(zero_copy_only=False)
        if whole and np.all((np.abs(values) < 2**53) & (values == np.round(values))):
            return values.astype(np.int64)
        return values

    def _text(self, chunk: Chunk, name: str, column: pa.Array, spec: ColumnSpec) -> Array:
        as_stored = self._typed and pa.types.is_string(column.type)
        column = column.cast(pa.string())
        encoded = (column if self._typed else column.fill_null("")).dictionary_encode()
        cells = encoded.dictionary.to_pylist()
        as_stored = as_stored and not any(isinstance(level, pd.Interval) for level in spec.levels)
        if not as_stored:
            labels = self._levels(chunk, name, cells, spec)
        else:
            known = () if name in self.as_written else (*spec.levels,)
            labels = respell_stored(cells, known, spec.likely, self._named_missing)
        codes = encoded.indices.fill_null(len(cells)).to_numpy()
        values: Array = np.array([*labels, np.nan], dtype=object)[codes]
        return values

    def _levels(self, chunk: Chunk, name: str, cells: list[str], spec: ColumnSpec) -> list[Any]:
        """Tidy the cells, except where the model may have met them as they are written."""
        labels = respell(cells, spec.levels, self._missing)
        likely, written = set(spec.likely), name in self.as_written
        spellings = {*cells, *likely}
        for i, (cell, label) in enumerate(zip(cells, labels, strict=True)):
            text, is_gap = cell.strip(), label is np.nan
            if text.lower() in self._named_missing or not (is_gap or isinstance(label, str)):
                continue
            if cell in likely or (written and (text or spec.complete)):
                labels[i] = cell
            elif not text or (is_gap and text.startswith("#")):
                continue
            elif is_gap and spec.complete:
                labels[i] = text
            elif spec.unsure and (is_gap or text not in spellings):
                other = f"--missing {text} if it means missing" if is_gap else "remove its spaces"
                problem = (
                    "may be one of the model's levels, which cannot be read; "
                    f"give --text {name} if it is, or {other}"
                )
                self.refuse(chunk, name, pc.equal(chunk.table[name], cell), problem)
        return labels

    def _booleans(self, chunk: Chunk, name: str, column: pa.Array) -> Array:
        text = pc.utf8_lower(self._clean(column.cast(pa.string())))
        bad = pc.and_not(text.is_valid(), pc.is_in(text, pa.array(_TRUE + _FALSE)))
        if bad.true_count:
            self.refuse(chunk, name, bad, "is neither true nor false; fix it, or give --missing")
        values: Array = pc.is_in(text, pa.array(_TRUE)).to_numpy(zero_copy_only=False)
        return np.where(text.is_null(), np.nan, values) if text.null_count else values

    def _dates_like(self, like: Any, chunk: Chunk, name: str, column: pa.Array) -> pd.Series:
        """Dates as the model met them: as periods, as days, or in its time zone."""
        if isinstance(like, pd.Period) and pa.types.is_string(column.type):
            text = self._clean(column).to_pandas()
            return pd.Series(pd.PeriodIndex(text, freq=like.freq))
        dates = self._dates(chunk, name, column)
        if not isinstance(like, dt.datetime):
            return dates.dt.date if isinstance(like, dt.date) else dates
        if like.tzinfo is None:
            return dates
        if dates.dt.tz is not None:
            return dates.dt.tz_convert(like.tzinfo)
        # Times with an offset were read as UTC, and the others are on the model's own clock.
        offset = pc.match_substring_regex(column.cast(pa.string()), _OFFSET).fill_null(False)
        in_utc = offset.to_numpy(zero_copy_only=False)
        local = dates.mask(in_utc).dt.tz_localize(like.tzinfo)
        return local.mask(in_utc, dates.dt.tz_localize("UTC").dt.tz_convert(like.tzinfo))

    def _dates(self, chunk: Chunk, name: str, column: pa.Array) -> pd.Series:
        if pa.types.is_temporal(column.type):
            return column.to_pandas(date_as_object=False)
        text = self._clean(column.cast(pa.string()))
        dates = self._try_dates(text)
        if self._date_format:  # other columns, and a workbook's date cells, may still be ISO
            dates = dates.fillna(self._try_dates(text, "ISO8601"))
        bad = pc.and_(text.is_valid(), pa.array(dates.isna()))
        if bad.true_count:
            expected = self._date_format or "2024-01-31"
            advice = "give its layout, such as --date-format %d/%m/%Y, or name it with --missing"
            self.refuse(chunk, name, bad, f"is not a date like {expected}; {advice}")
        return dates

    def _try_dates(self, text: pa.Array, layout: str | None = None) -> pd.Series:
        layout = layout or self._date_format or "ISO8601"
        dates = pd.to_datetime(text.to_pandas(), format=layout, errors="coerce", utc=True)
        return dates.dt.tz_localize(None).astype("datetime64[us]")

    def refuse(self, chunk: Chunk, name: str, bad: pa.Array, problem: str) -> NoReturn:
        """Stop at the first bad cell."""
        first = pc.index(bad, True).as_py()
        found = chunk.table[name][first].as_py()
        cell = "" if found is None else str(found)[:60]
        raise ValueError(
            f"{self._path}, row {chunk.rows[first]}, column {name!r}: {cell!r} {problem}"
        )


def _all(mask: pa.Array) -> bool:
    return not mask.false_count


def _stored_dtype(stored: pa.DataType) -> Dtype:
    if pa.types.is_integer(stored):
        return "integer"
    if pa.types.is_floating(stored) or pa.types.is_decimal(stored) or pa.types.is_null(stored):
        return "float"
    if pa.types.is_boolean(stored):
        return "boolean"
    return "date" if pa.types.is_timestamp(stored) or pa.types.is_date(stored) else "other"
