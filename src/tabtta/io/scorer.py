"""From a chunk of a table to the same rows of the scored file."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabtta._utils.typing import Array
from tabtta.columns.schema import Category, Numeric, Schema
from tabtta.io.labelled import find_class, find_label
from tabtta.io.model_frame import known_types, locating_errors
from tabtta.io.options import Columns, ReadOptions
from tabtta.io.tables import Chunk, ColumnSpec, Converter, TableFile
from tabtta.io.tables.numbers import typical_size
from tabtta.io.tables.source import listing
from tabtta.io.unseen import Unseen
from tabtta.models.hints import read_hints


@dataclass(frozen=True)
class Scorer:
    """All that scoring needs besides the rows, so that it can be sent to another process."""

    tta: Any
    path: Path
    converter: Converter
    specs: dict[str, ColumnSpec]  # by the table's names, in the model's order
    keep: list[str]
    columns: Columns
    positive: Any
    adverse: Any
    levels: dict[str, frozenset[Any]]  # of the columns in use whose levels are known

    @classmethod
    def build(
        cls, tta: Any, model: Any, source: TableFile, options: ReadOptions, columns: Columns
    ) -> "Scorer":
        keep = source.find_all(columns.keep, "--keep")
        tuned = tta.schema_.columns
        names = [column.name for column in tuned]
        dropped = source.find_all(columns.drop, "--drop")
        if tta.schema_.named:
            features = list(source.find_each(names, "the model needs it"))
            if needed := [name for name in dropped if name in features]:
                raise ValueError(f"--drop names {needed[0]!r}, which the model needs as input")
        else:
            features = _by_position(source, len(tuned), dropped, keep)
        unused = read_hints(model, names, len(names)).unused
        specs = dict(zip(features, _specs(tta.schema_, model, unused), strict=True))
        positive = _positive(tta, columns)
        adverse = _adverse(tta, columns, positive)
        converter = Converter(source, options)
        levels = {
            name: frozenset((*spec.levels, *spec.likely))
            for j, (name, spec) in enumerate(specs.items())
            if spec.levels and j not in unused
        }
        return cls(tta, source.path, converter, specs, keep, columns, positive, adverse, levels)

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys([*self.specs, *self.keep]))

    def __call__(self, chunk: Chunk) -> tuple[pa.Table, Unseen]:
        frame = self.converter.frame(chunk, self.specs)
        X = self._as_tuned(frame)
        with locating_errors(self.path, frame, chunk.rows):
            scores = self._scores(X)
            if self.columns.spread:
                spread = self.tta.predict_spread(
                    X, cutoff=self.columns.cutoff, positive=self.positive
                )
                scores |= {f"spread_{name}": values.to_numpy() for name, values in spread.items()}
            if self.columns.reasons:
                scores |= self._reasons(X)
        if clash := [name for name in self.keep if name in scores]:
            raise ValueError(f"--keep {clash[0]!r} has the name of a score column; rename it")
        kept = {name: chunk.table[name] for name in self.keep}
        return pa.table(kept | scores), Unseen.of(frame, self.levels)

    def _reasons(self, X: pd.DataFrame | Array) -> dict[str, pa.Array]:
        reasons, schema = self.tta.reasons(X, self.columns.reasons, self.adverse), self.tta.schema_
        if not schema.named or schema.container == "pandas-numbered":
            reasons = reasons.replace(dict(zip(schema.names, self.specs, strict=True)))
        return {name: pa.array(names).cast(pa.string()) for name, names in reasons.items()}

    def _as_tuned(self, frame: pd.DataFrame) -> pd.DataFrame | Array:
        schema = self.tta.schema_
        if not schema.named:
            return frame.to_numpy()
        numbered = schema.container == "pandas-numbered"
        return frame.set_axis([int(name) if numbered else name for name in schema.names], axis=1)

    def _scores(self, X: pd.DataFrame | Array) -> dict[str, Array]:
        tta = self.tta
        if not hasattr(tta, "classes_"):
            return _named("prediction", tta.predict(X), None)
        classes = np.asarray(tta.classes_)
        if not hasattr(tta, "predict_proba"):
            has_score = hasattr(tta, "decision_function")
            scores = _named("score", tta.decision_function(X), None) if has_score else {}
            return scores | {"prediction": tta.predict(X)}
        probabilities = tta.predict_proba(X)
        rule = tta._fitted().outputs
        if self.columns.cutoff is not None:
            cutoff = (classes.tolist().index(self.positive), self.columns.cutoff)
            rule = replace(rule, decided_by="probability", cutoff=cutoff)
        # Where the class follows from the probabilities, predicting again would double the work.
        follows = rule.decided_by == "probability"
        labels = classes[rule.decide(probabilities)] if follows else tta.predict(X)
        return _named("probability", probabilities, classes) | {"prediction": labels}


def _specs(schema: Schema, model: Any, unused: Collection[int]) -> Iterator[ColumnSpec]:
    """Each column's type at tuning, with the levels that the plan or the model knows."""
    planned = {
        j: (*variable.levels, *variable.special)
        for variable in schema.variables
        if isinstance(variable, Category)
        for j in variable.columns
    }
    values = {j: v.values for v in schema.variables if isinstance(v, Numeric) for j in v.columns}
    for j, spec in enumerate(known_types(model, schema.names)):
        column = schema.columns[j]
        levels = column.categories or tuple(dict.fromkeys((*spec.levels, *planned.get(j, ()))))
        middle = column.example if isinstance(column.example, float) else np.nan
        yield replace(
            spec,
            dtype=column.dtype,
            levels=levels,
            example=column.example,
            storage=spec.storage or column.storage,
            unsure=spec.unsure and not levels,
            likely=(*spec.likely, *spec.levels),
            typical=None if j in unused else typical_size(values.get(j, middle)),
        )


def _named(stem: str, values: Array, labels: Array | None) -> dict[str, Array]:
    if values.ndim == 1:
        return {stem: values}
    suffixes = range(values.shape[1]) if labels is None else labels.tolist()
    return {f"{stem}_{suffix}": values[:, j] for j, suffix in enumerate(suffixes)}


def _by_position(source: TableFile, width: int, dropped: list[str], keep: list[str]) -> list[str]:
    names = [name for name in source.names if name not in dropped]
    if len(names) != width:
        names = [name for name in names if name not in keep]
    if len(names) != width:
        raise ValueError(
            f"the plan is for {width} unnamed columns, and {source.path} has {len(names)} "
            f"({listing(names)}); use --drop to leave its columns, in its order"
        )
    return names


def _positive(tta: Any, columns: Columns) -> Any:
    classes = np.ravel(getattr(tta, "classes_", ())).tolist()
    if columns.cutoff is not None:
        if len(classes) != 2 or not hasattr(tta, "predict_proba"):
            raise ValueError("--cutoff needs a model with probabilities of two classes; omit it")
        if not 0 <= columns.cutoff <= 1:
            raise ValueError(f"--cutoff {columns.cutoff} is not a probability from 0 to 1")
    if columns.positive is not None:
        return find_label(columns.positive, classes)
    if classes in ([0, 1], [-1, 1]):
        return classes[1]
    # By sorted order, GOOD would be taken for the event.
    if len(classes) == 2 and (columns.cutoff is not None or columns.spread):
        raise ValueError(
            f"--cutoff and --spread describe one class; name it with --positive: {listing(classes)}"
        )
    return None


def _adverse(tta: Any, columns: Columns, positive: Any) -> Any:
    if not columns.reasons:
        if columns.adverse is not None:
            raise ValueError("--adverse says what --reasons explains; add --reasons 3, or omit it")
        return None
    choices = np.ravel(getattr(tta, "classes_", ("high", "low"))).tolist()
    if columns.adverse is not None:
        return find_class(columns.adverse, choices, "--adverse")
    if positive is None:
        raise ValueError(f"--reasons needs --adverse to name the bad outcome: {listing(choices)}")
    return positive
