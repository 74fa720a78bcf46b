"""A labelled table, taken apart into features, target, weights, groups and times."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabtta._utils.text import note
from tabtta._utils.typing import Array
from tabtta.columns.table import Dtype
from tabtta.io.options import ReadOptions, Roles
from tabtta.io.tables import Chunk, ColumnSpec, Converter, TableFile
from tabtta.io.tables.layout import ROW_LABELS
from tabtta.io.tables.levels import fold, other_spellings
from tabtta.io.tables.numbers import tidy
from tabtta.io.tables.source import listing

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|no|nr|index|rownames?)$|^id[\W_])|[a-z]I[dD]$")
_FEWEST_IDS = 20
_LEADING_ZERO = r"^\s*0\d"


@dataclass(frozen=True)
class Labelled:
    X: pd.DataFrame
    y: pd.Series
    weight: pd.Series | None
    groups: pd.Series | None
    time: pd.Series | None
    numbers: Array  # of the rows in the file
    positive: Any  # the label that --positive names, as the target spells it


class LabelledReader:
    """Finds the columns that the flags name, then reads them with the features asked for."""

    def __init__(self, source: TableFile, options: ReadOptions, roles: Roles) -> None:
        self._source, self._roles = source, roles
        self.converter = Converter(source, options)
        self.target = source.find(roles.target, "--target")
        flags = {"--weight": roles.weight, "--group": roles.group, "--time": roles.time}
        self._extras = {flag: source.find(name, flag) for flag, name in flags.items() if name}
        self.dropped = source.find_all(roles.drop, "--drop")
        self.categorical = source.find_all(roles.categorical, "--categorical")
        self.numeric = source.find_all(roles.numeric, "--numeric")
        for flag, name in self._extras.items():
            if name == self.target:
                raise ValueError(f"{flag} names the target {name!r}; choose another column")

    @property
    def other_columns(self) -> list[str]:
        """The columns that no flag gives a role to or drops."""
        taken = {self.target, *self._extras.values(), *self.dropped}
        return [name for name in self._source.names if name not in taken]

    def load(self, features: Sequence[str]) -> Chunk:
        """The cells of these features, and of the columns that have a role."""
        if not features:
            raise ValueError(f"{self._source.path} has no column left to predict from")
        return self._source.read([*features, self.target, *self._extras.values()])

    def read(
        self, chunk: Chunk, known: Mapping[str, ColumnSpec], classes: Sequence[Any] = ()
    ) -> Labelled:
        """Convert the rows. A feature whose type is "other" gets the one it appears to have."""
        features = list(known)
        specs = {
            name: replace(spec, dtype=self._infer(chunk, name, spec))
            if spec.dtype == "other"
            else spec
            for name, spec in known.items()
        }
        declared = {
            name for name, w in known.items() if w.dtype != "other" or w.likely or w.complete
        }
        declared |= {*self.categorical, *self._source.categories, *self.converter.as_written}
        text = [name for name in features if specs[name].dtype == "string" and name not in declared]
        self._report_numbers_in_text(chunk, text)
        X = self.converter.frame(chunk, self._with_other_numbers(chunk, specs))[features]
        X = self._with_one_spelling(chunk, X, specs)
        y = self._labels(chunk, classes)
        labelled = y.notna()
        if not self._roles.skip_unlabelled:
            self._require(chunk, self.target, y, "fill it, or give --skip-unlabelled")
        elif not labelled.all():
            note(f"{self._source.path}: left out {(~labelled).sum():,} rows with no target")
            chunk = Chunk(chunk.table.filter(labelled.to_numpy()), chunk.rows[labelled])
            X, y = X[labelled].reset_index(drop=True), self._labels(chunk, classes)
        self._check_labels(y)
        weight, groups, time = (self._extra(chunk, f) for f in ("--weight", "--group", "--time"))
        return Labelled(X, y, weight, groups, time, chunk.rows, self._positive(y))

    def _infer(self, chunk: Chunk, name: str, spec: ColumnSpec) -> Dtype:
        if name in self.numeric or name in self.converter.numbers.scaled:
            return "integer"
        dtype = self.converter.infer(chunk, name)
        written = pa.types.is_string(chunk.table[name].type)
        if spec.complete:
            # CatBoost hashes a level's text, so 1 and "1" are the same to it, and 01 is not.
            whole = _matches(chunk, name, r"^(0|-?[1-9]\d{0,14})$").all()
            return "integer" if whole and dtype == "integer" else "string"
        texts = [level for level in spec.likely if isinstance(level, str)]
        if written and texts and self.converter.holds_levels(chunk, name, texts):
            return "string"
        if name not in self.categorical:
            if spec.unsure and written and dtype == "integer":
                self._refuse_dressed_numbers(chunk, name)
            return dtype
        # A model that was fitted on integer codes still needs them as numbers; 01 is text.
        coded = dtype in ("integer", "float") and self.converter.holds_numbers(chunk, name)
        return "integer" if coded and not _matches(chunk, name, _LEADING_ZERO).any() else "string"

    def _refuse_dressed_numbers(self, chunk: Chunk, name: str) -> None:
        """A custom step may itself take apart 01, 5% or $5."""
        text = pc.utf8_trim_whitespace(chunk.table[name].combine_chunks())
        dressed = pc.or_(pc.match_substring_regex(text, _LEADING_ZERO), tidy(text)[1].is_valid())
        if dressed.true_count:
            problem = (
                "may be text or a number to the model, whose levels cannot be read; "
                f"give --text {name} or --numeric {name}"
            )
            self.converter.refuse(chunk, name, dressed, problem)

    def _with_one_spelling(
        self, chunk: Chunk, X: pd.DataFrame, specs: Mapping[str, ColumnSpec]
    ) -> pd.DataFrame:
        """Where no model lists the levels, rent and RENT are one."""
        for name, spec in specs.items():
            if spec.cells != "string" or spec.levels or name in self.converter.as_written:
                continue
            values = X[name]
            others = other_spellings(values) if 2 * values.nunique() <= len(values) else {}
            if spec.unsure or spec.likely:
                for text, main in others.items():
                    # If the model knows one, a step tidies the other, or that is a new level.
                    if not {text, main} & {*spec.likely}:
                        problem = (
                            f"and {main!r} may be one level or two to the model; "
                            f"spell them one way, or give --text {name} if it was trained on both"
                        )
                        self.converter.refuse(chunk, name, pa.array(values == text), problem)
            elif others:
                X[name] = values.replace(others)
                text, main = next(iter(others.items()))
                more = f", and {len(others) - 1:,} more like it" * (len(others) > 1)
                note(
                    f"{self._source.path}: in {name!r}, read {text!r} as {main!r}{more}; "
                    f"give --text {name} to keep them apart"
                )
        return X

    def _report_numbers_in_text(self, chunk: Chunk, names: Sequence[str]) -> None:
        if numbers := [name for name in names if self.converter.seems_numbers(chunk, name)]:
            note(
                f"{self._source.path} stores {listing(numbers)} as text, so their numbers count "
                "as categories; name any that hold quantities with --numeric"
            )

    def _with_other_numbers(
        self, chunk: Chunk, specs: dict[str, ColumnSpec]
    ) -> dict[str, ColumnSpec]:
        # The decimals of a target or weight may be all that settles what 1.234 means.
        names = filter(None, (self.target, self._extras.get("--weight")))
        numbers = (name for name in names if self.converter.infer(chunk, name) == "integer")
        return {
            name: ColumnSpec("integer") for name in numbers if name not in self.categorical
        } | specs

    def _labels(self, chunk: Chunk, classes: Sequence[Any]) -> pd.Series:
        dtype = self.converter.infer(chunk, self.target)
        text_classes = tuple(label for label in classes if isinstance(label, str))
        if self.target in self.numeric:
            dtype = "integer"
        elif text_classes or self.target in self.categorical:
            dtype = "string"
        if dtype not in ("string", "boolean", "integer", "float"):
            raise ValueError(f"the target {self.target!r} holds neither classes nor numbers")
        # As a label, "None" is a class like "Mild" and "Severe".
        spec = ColumnSpec(dtype, text_classes or ("None", "none", "NONE"))
        return self.converter.frame(chunk, {self.target: spec})[self.target]

    def _check_labels(self, y: pd.Series) -> None:
        where = f"{self._source.path}: the target {self.target!r}"
        labels = y.unique().tolist()
        if len(labels) < 2:
            found = f"only one class, {labels[0]!r}" if labels else "no values"
            raise ValueError(f"{where} has {found}; give rows with at least two")
        if not isinstance(labels[0], str):
            return
        seen: dict[str, str] = {}
        for label in labels:
            if (other := seen.setdefault(fold(label), label)) != label:
                raise ValueError(f"{where} has both {other!r} and {label!r}; spell them one way")

    def _positive(self, y: pd.Series) -> Any:
        if self._roles.positive is None:
            return None
        return find_label(self._roles.positive, y.unique().tolist())

    def _extra(self, chunk: Chunk, flag: str) -> pd.Series | None:
        name = self._extras.get(flag)
        if name is None:
            return None
        if flag == "--group":
            spec = ColumnSpec("string")
        elif flag == "--weight":
            spec = ColumnSpec("float")
        else:
            spec = ColumnSpec(self.converter.infer(chunk, name))
            # As numbers, 12.2023 would come after 01.2024.
            written = pa.types.is_string(chunk.table[name].type)
            months = written and _matches(chunk, name, r"^\d\d?\.(19|20)\d\d$").all()
            if months or spec.dtype == "string":
                spec = ColumnSpec("date")
        values = self.converter.frame(chunk, {name: spec})[name]
        self._require(chunk, name, values, f"{flag} needs a value in every row")
        return values

    def _require(self, chunk: Chunk, name: str, values: pd.Series, advice: str) -> None:
        if len(gaps := np.flatnonzero(values.isna())):
            more = f" and {len(gaps) - 1:,} more" if len(gaps) > 1 else ""
            raise ValueError(
                f"{self._source.path}: {name!r} is missing in row {chunk.rows[gaps[0]]}{more}; "
                f"{advice}"
            )


def _matches(chunk: Chunk, name: str, pattern: str) -> Array:
    text = pc.utf8_trim_whitespace(chunk.table[name].cast(pa.string()))
    return np.asarray(pc.match_substring_regex(text, pattern).drop_null())


def find_label(text: str, labels: Sequence[Any]) -> Any:
    """The class that --positive names."""
    if len(labels) != 2:
        raise ValueError(f"--positive needs two classes, but there are {len(labels):,}; omit it")
    return find_class(text, labels, "--positive")


def find_class(text: str, labels: Sequence[Any], flag: str) -> Any:
    matches = [label for label in labels if str(label) == text] or [
        label for label in labels if fold(str(label)) == fold(text)
    ]
    if not matches:
        raise ValueError(f"{flag} {text!r} is not an outcome; choose from {listing(labels)}")
    return matches[0]


def id_like(X: pd.DataFrame) -> list[str]:
    """The columns that number or name the rows. In a sorted table they give the label away."""
    found = []
    for name, values in X.items():
        is_text = pd.api.types.is_string_dtype(values.dtype)
        if not (is_text or values.dtype.kind in "iuf"):
            continue
        present = values.dropna()
        if len(present) < _FEWEST_IDS or present.nunique() < 0.98 * len(present):
            continue
        if is_text or (
            (present % 1 == 0).all()
            and (
                name == ROW_LABELS
                or _ID_NAME.search(name)
                or present.max() - present.min() < 2 * len(present)
            )
        ):
            found.append(name)
    return found
