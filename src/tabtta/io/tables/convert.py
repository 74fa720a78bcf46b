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
from tabtta.io.tables.number_reader import NumberReader
from tabtta.io.tables.source import Chunk, TableFile, stored_dtype
from tabtta.io.tables.spec import ColumnSpec

_TRUE, _FALSE = ("true", "1", "1.0"), ("false", "0", "0.0")
_ISO_DATE = r"^\d{4}[-/]\d\d[-/]\d\d([T ]\d\d:\d\d.*)?$"
_OFFSET = r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)\s*$"
_OTHER_DATE = r"^(\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d|\d\d?[ -]\pL{3,9}[ -]\d{2,4})( .*)?$"


class Converter:
    """Converts the chunks of one table."""

    def __init__(self, source: TableFile, options: ReadOptions) -> None:
        self._path = source.path
        self._typed = source.typed
        self._date_format = options.date_format
        self._named_missing, self._missing = options.named_missing, options.all_missing
        self.numbers = NumberReader(source, options)
        self.as_written = source.find_all(options.text, "--text")

    def infer(self, chunk: Chunk, name: str) -> Dtype:
        """What a column appears to hold. A few stray words do not turn numbers into text."""
        column = chunk.table[name].combine_chunks()
        if not pa.types.is_string(column.type):
            dtype = stored_dtype(column.type)
            if self._typed or dtype != "float":
                return dtype
            return "integer"
        if self._typed or name in self.as_written:
            return "string"
        text = self._clean(column).drop_null()
        if len(text) and not pc.is_in(pc.utf8_lower(text), pa.array(["true", "false"])).false_count:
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
            name: self._clean(column)
            for name, column in columns.items()
            if cells[name] in ("float", "integer") and pa.types.is_string(column.type)
        }
        columns |= self.numbers.parse(chunk, written, specs)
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
                values = self.numbers.finish(chunk, name, column, spec)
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
        chunk.refuse(self._path, name, bad, problem)
