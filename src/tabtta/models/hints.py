"""What a fitted model says about the table that it takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tabtta.libraries import library_of
from tabtta.models.structure import inner_models
from tabtta.preprocessing.lineage import FeatureOrigin, Features, Lineage, follow
from tabtta.preprocessing.pipelines import split
from tabtta.preprocessing.steps import is_code, kind_of

Levels = tuple[Any, ...]


@dataclass(frozen=True)
class Hints:
    """How a model treats the raw columns, which are given by position."""

    categorical: dict[int, Levels] = field(default_factory=dict)  # () if the levels are not known
    missing_codes: dict[int, tuple[float, ...]] = field(default_factory=dict)
    unused: frozenset[int] = frozenset()
    absent_is_missing: bool = False  # of the entries that a sparse matrix does not store


def read_hints(model: Any, names: Sequence[str] | None, n_columns: int) -> Hints:
    """Read what can be read. A model of an unknown kind gives no hints."""
    steps, final = split(model)
    if not is_fitted(model):
        return Hints()
    lineage = follow_all(model, names, n_columns)
    categorical: dict[int, Levels] = {}
    codes: dict[int, tuple[float, ...]] = {}
    used = lineage.swallowed | {source.column for source in lineage.features or () if source}
    for step, inputs in lineage.visits:
        for position, levels in categories_of(step):
            source = inputs[position] if position < len(inputs) else None
            if source and not source.is_binned:
                known = categorical.get(source.column, ()) + source.raw_levels(levels)
                categorical[source.column] = tuple(dict.fromkeys(known))
        marked = kind_of(step).codes(step)
        if is_code(marker := library_of(step).missing_marker()):
            # A booster compares in single precision, in which a column may also hold the marker.
            marked = dict.fromkeys(range(len(inputs)), (marker, float(np.float32(marker))))
        for position, source in enumerate(inputs):
            if source and source.is_raw and (found := marked.get(position)):
                codes[source.column] = tuple(
                    sorted({*codes.get(source.column, ()), *map(float, found)})
                )
    return Hints(
        categorical=categorical,
        missing_codes=codes,
        unused=frozenset(range(n_columns)) - used,
        absent_is_missing=not steps and library_of(final).absent_is_missing,
    )


def follow_all(model: Any, names: Sequence[str] | None, n_columns: int) -> Lineage:
    """Follow the columns through a fitted model's steps, and into its final estimators."""
    steps, final = split(model)
    lineage = follow(steps, names, n_columns)
    _visit(lineage, final, lineage.features if steps else _by_name(final, names, n_columns))
    return lineage


def _visit(lineage: Lineage, final: Any, features: Features | None) -> None:
    """Follow the columns into the final estimator, and on into the models that it is made of."""
    inputs = lineage.inputs(final, features)
    lineage.visits.append((final, inputs or []))
    for model, subset in inner_models(final):
        taken = inputs if inputs is None or subset is None else [inputs[i] for i in subset]
        steps, last = split(model)
        _visit(lineage, last, lineage.run(steps, taken))


def input_names(model: Any) -> list[str] | None:
    """The column names that a model expects, in order, or None if it was fitted without names."""
    return library_of(_first_step(model)).feature_names()


def match_names(model: Any, names: Sequence[str]) -> list[str] | None:
    """A table's own names in the model's order; one that it lacks is in the model's spelling."""
    library = library_of(_first_step(model))
    if (expected := library.feature_names()) is None:
        return None
    spelling = {library.spelling(name): name for name in names} | {name: name for name in names}
    return [spelling.get(name, name) for name in expected]


def input_width(model: Any) -> int | None:
    """How many columns a model expects, if it says."""
    return library_of(_first_step(model)).n_features()


def is_fitted(model: Any) -> bool:
    """Whether a model is fitted. One that gives no way to tell is taken to be."""
    return library_of(split(model)[1]).is_fitted()


def _first_step(model: Any) -> Any:
    """The part of a model that meets the raw table, or None while it is not fitted."""
    steps, final = split(model)
    if not is_fitted(model):
        return None
    return steps[0] if steps else final


def _by_name(final: Any, names: Sequence[str] | None, n_columns: int) -> Features:
    """A bare estimator's features, for a table whose columns may be in another order."""
    expected = None if names is None else match_names(final, names)
    if names is None or expected is None:
        return [FeatureOrigin(column, True) for column in range(n_columns)]
    sources = {name: FeatureOrigin(column, True) for column, name in enumerate(names)}
    return [sources.get(name) for name in expected]


def categories_of(step: Any) -> Iterator[tuple[int, Sequence[Any]]]:
    """The position and the levels of each input that a step treats as categorical."""
    return iter((kind_of(step).levels(step) or library_of(step).categories()).items())
