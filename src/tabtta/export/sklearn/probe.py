"""What the fitted preprocessing makes of single raw values, with no table at hand."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tabtta.preprocessing.lineage import FeatureOrigin, Lineage
from tabtta.preprocessing.steps import kind_of, quietly

REFUSED = object()


def float32_steps(lineage: Lineage, dtypes: Sequence[Any]) -> set[int]:
    """The ids of the steps that take raw columns whose common type is float32."""
    steps = set()
    for step, inputs in lineage.visits:
        kinds = {dtypes[s.column] if s and not s.path else None for s in inputs}
        numeric = all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds)
        if numeric and np.result_type(*kinds) == np.float32:
            steps.add(id(step))
    return steps


def feature_values(
    sources: Mapping[int, FeatureOrigin], raw: Mapping[int, Sequence[float]], single: Set[int]
) -> dict[int, list[Any]]:
    """For each feature, its value at each of `raw[column]`; REFUSED where a step would raise.

    `single` holds the ids of the steps that are known to compute in float32.
    """
    values: dict[int, list[Any]] = {j: list(raw[source.column]) for j, source in sources.items()}
    for depth in range(max((len(source.path) for source in sources.values()), default=0)):
        # One call serves all the columns of a step, which keeps wide tables quick.
        batches = defaultdict(list)
        for j, source in sources.items():
            if depth < len(source.path):
                stage = source.path[depth]
                for k, value in enumerate(values[j]):
                    if value is not REFUSED:
                        batches[id(stage.step), k].append((j, stage))
        for (_, k), batch in batches.items():
            step = batch[0][1].step
            if isinstance(step, Real) or kind_of(step).role == "flags":
                for j, _ in batch:
                    values[j][k] = _by_hand(step, values[j][k])
                continue
            together = _run(step, {stage.position: values[j][k] for j, stage in batch}, single)
            shared = len({(s.position, repr(values[j][k])) for j, s in batch}) > len(
                {s.position for _, s in batch}
            )
            for j, stage in batch:
                alone = together is None or shared
                row = _run(step, {stage.position: values[j][k]}, single) if alone else together
                values[j][k] = REFUSED if row is None else row[stage.output]
    return values


def _by_hand(step: Any, value: Any) -> Any:
    """A weight is no transformer, and an imputer's own indicator takes only a mask."""
    if isinstance(step, Real):
        return value * step
    marker = step.missing_values
    return float(pd.isna(value) if pd.isna(marker) else value == marker)


def _precision(step: Any, cells: Mapping[int, Any]) -> type:
    """The float type that a step was fitted on, which decides a value that sits on a threshold."""
    recorded = kind_of(step).fitted_dtype(step)
    # If it keeps no record, the step before it is the best guide.
    witnesses = [np.asarray(v).dtype for v in cells.values()] if recorded is None else [recorded]
    return np.float32 if all(dtype == np.float32 for dtype in witnesses) else np.float64


def _run(step: Any, cells: Mapping[int, Any], single: Set[int]) -> Any:
    """A step's output for one row that holds these cells and is harmless elsewhere."""
    if kind_of(step).role == "encodes":
        row = [levels[0] for levels in step.categories_]
    else:
        row = [1.0] * getattr(step, "n_features_in_", max(cells) + 1)
    for position, value in cells.items():
        row[position] = value
    numeric = all(isinstance(value, Real) for value in row)
    precision = np.float32 if id(step) in single else _precision(step, cells)
    try:
        result = quietly(step, np.array([row], dtype=precision if numeric else object))
    except ValueError:
        return None
    return np.asarray(result.toarray() if hasattr(result, "toarray") else result)[0]
