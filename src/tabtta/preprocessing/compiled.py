"""The features of ordinary rows, without running a Pipeline's imputers, scalers and encoders.

Those steps spend milliseconds on checks in every call, and look labels up cell by cell. What they
do to one column is a table of levels and a few sums, so that is read off them once. A row that
holds anything else, such as an unseen level or an infinity, is left to the steps themselves.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tabtta._utils.jit import kernel, ragged, read_only
from tabtta._utils.typing import Array
from tabtta.columns.matrix import category_positions
from tabtta.columns.table import Labels, places_of
from tabtta.preprocessing.lineage import FeatureOrigin, Stage
from tabtta.preprocessing.pipelines import dense
from tabtta.preprocessing.steps import (
    ADD,
    FILL,
    ROUND,
    SET,
    TIMES,
    Operation,
    fills_of,
    gaps_of,
    kind_of,
    quietly,
)
from tabtta.preprocessing.tabulation import Tabulation
from tabtta.trees.flat import TreeModel, UnsupportedModel

_MAX_TABLE_CELLS = 1 << 22


@dataclass(frozen=True)
class Shortcut:
    """Each feature starts as a raw number or a level's entry, and then takes its operations."""

    numbered: list[int]  # the raw columns that are read as numbers
    labelled: list[tuple[int, dict[Any, int]]]  # and as labels, with each label's level
    program: tuple[Array, Array, Array, Array, Array, Array]  # as `_compute` takes it
    encode: Callable[[Any], Array]
    dtype: "np.dtype[Any]"
    is_sparse: bool  # whether the steps' own output is

    def __call__(self, numbers: Array, labels: Mapping[int, Labels]) -> tuple[Array, Array]:
        """The features (features, rows), and the rows for which the steps must give them."""
        levels = np.empty((len(self.labelled), numbers.shape[1]), np.int32)
        for lane, (j, known) in enumerate(self.labelled):
            levels[lane] = places_of(labels[j], known)
        features = np.empty((len(self.program[0]), numbers.shape[1]), self.dtype)
        odd = _compute(read_only(numbers), levels, *self.program, features)
        if self.is_sparse:
            odd |= np.isnan(features).any(axis=0)  # some models refuse NaN only in sparse input
        rows = np.flatnonzero(odd)
        features[:, rows] = 0
        return np.ascontiguousarray(self.encode(features.T).T), rows


def read_shortcut(
    sources: Sequence[FeatureOrigin], model: TreeModel, output: Any, first: Sequence[int]
) -> Shortcut:
    """`output` is any output of the steps. The numbers that are read start with the `first`.

    Raises `UnsupportedModel` unless every step is of a known kind.
    """
    if category_positions(output):
        raise UnsupportedModel("its features are categories")
    fills, outputs = cache(fills_of), cache(_outputs_by_level)
    arithmetic = cache(lambda step: kind_of(step).arithmetic(step))
    numbered = {j: lane for lane, j in enumerate(first)}
    labelled: dict[tuple[Any, ...], tuple[int, dict[Any, int]]] = {}
    lanes, entries, operations = [], [], []
    probed = _probed(sources, model)
    for f, source in enumerate(sources):
        path, start = source.path, []
        at = next((i for i, stage in enumerate(path) if stage.kind.role == "encodes"), None)
        table, output_at = probed.get(f, (None, 0))
        path = path[1:] if table else path
        if table and source.column < 0:
            lanes.append(-1)
            entries.append(np.array([table.constant(output_at)]))
        elif table and source.column in table.labelled:
            key: tuple[Any, ...] = (source.column, table)
            if key not in labelled:
                labelled[key] = len(labelled), table.levels(source.column)
            lanes.append(labelled[key][0])
            entries.append(table.entries(source.column, output_at))
        elif at is None:
            lanes.append(numbered.setdefault(source.column, len(numbered)))
            entries.append(np.zeros(0))
            start = table.operations(source.column, output_at) if table else []
        else:
            encoding, before, path = path[at], path[:at], path[at + 1 :]
            if path and getattr(encoding.step, "dtype", None) in (
                np.float32,
                np.float16,
                "float32",
            ):
                raise UnsupportedModel("its later steps may compute in single precision")
            key = (source.column, encoding.step, encoding.position)
            if key not in labelled:
                labelled[key] = len(labelled), _levels(encoding, before, fills)
            lanes.append(labelled[key][0])
            n_levels = len(encoding.step.categories_[encoding.position])
            entries.append(outputs(encoding.step)[:n_levels, encoding.output])
        operations.append(start + [op for stage in path for op in _operations(stage, arithmetic)])

    flat = np.array([(*op, 0, 0)[:4] for chain in operations for op in chain], float).reshape(-1, 4)
    program = (
        np.array(lanes), *ragged(entries),
        flat[:, 0].astype(np.int8), flat[:, 1:].copy(), np.cumsum([0, *map(len, operations)]),
    )  # fmt: skip
    zeros, is_sparse = model.encode(np.zeros((1, len(sources)))), sparse.issparse(output)
    if is_sparse and np.isnan(model.encode(sparse.csr_matrix(zeros.shape))).any():
        raise UnsupportedModel("it tells a stored zero from an absent one")
    by_column = [(key[0], levels) for key, (_, levels) in labelled.items()]
    return Shortcut(list(numbered), by_column, program, model.encode, zeros.dtype, is_sparse)


def _probed(
    sources: Sequence[FeatureOrigin], model: TreeModel
) -> dict[int, tuple[Tabulation, int]]:
    """For each feature that starts from a tabulation, that and its output there."""
    found = {}
    for f, source in enumerate(sources):
        if source.path and isinstance(table := source.path[0].step, Tabulation):
            if source.column < 0 and f in model.trees.feature:
                raise UnsupportedModel("it splits on a feature that made-up rows do not change")
            table.want(source.column, source.path[0].output)
            found[f] = table, source.path[0].output
    return found


def _operations(stage: Stage, arithmetic: Callable[[Any], Any]) -> list[Operation]:
    if (by_output := arithmetic(stage.step)) is None:
        raise UnsupportedModel(f"its step {type(stage.step).__name__} is more than a sum")
    return list(by_output[stage.output])


def _levels(
    encoding: Stage, before: Sequence[Stage], fills: Callable[[Any], Array]
) -> dict[Any, int]:
    """For each raw label that the encoder knows, or that is imputed to one, the level."""
    known = encoding.step.categories_[encoding.position]
    if known.dtype.kind in "mM":
        raise UnsupportedModel("its levels are dates")
    # NaN is a key only as this one object.
    levels = {x if x == x else np.nan: k for k, x in enumerate(known.tolist()) if x is not pd.NA}
    for stage in reversed(before):
        if stage.kind.role != "fills" or not gaps_of(stage.step):
            raise UnsupportedModel("its levels are computed")
        filled = levels.get(fills(stage.step)[stage.output], -1)
        levels |= dict.fromkeys(gaps_of(stage.step), filled)
    return levels


def _outputs_by_level(encoder: Any) -> Array:
    """An encoder's output for rows whose k-th has every column at its k-th level, or its last."""
    n_rows = max(map(len, encoder.categories_))
    if n_rows * len(encoder.get_feature_names_out()) > _MAX_TABLE_CELLS:
        raise UnsupportedModel("it has too many levels")
    columns = [known.take(np.arange(n_rows), mode="clip") for known in encoder.categories_]
    frame = pd.DataFrame({j: pd.Series(x, dtype=x.dtype) for j, x in enumerate(columns)})
    return dense(quietly(encoder, frame))


@kernel
def _compute(
    numbers: Array, levels: Array, lanes: Array, entries: Array, entry_starts: Array, kinds: Array,
    operands: Array, starts: Array, features: Array,
) -> Array:  # fmt: skip
    """Fill in the features. Says which rows have an unknown level, or an infinity at any point."""
    n = features.shape[1]
    odd, x = np.zeros(n, np.bool_), np.empty(n)
    for level in levels:
        for i in range(n):
            odd[i] |= level[i] < 0
    for f in range(len(lanes)):
        by_level = entries[entry_starts[f] : entry_starts[f + 1]]
        if lanes[f] < 0:
            x[:] = by_level[0]
        elif len(by_level):
            level = levels[lanes[f]]
            for i in range(n):
                x[i] = by_level[np.uint32(max(level[i], 0))]
        else:
            number = numbers[lanes[f]]
            for i in range(n):
                x[i] = number[i]
                odd[i] |= np.isinf(number[i])
        for k in range(starts[f], starts[f + 1]):
            kind, a = kinds[k], operands[k, 0]
            if kind == SET:
                number, low, high = numbers[lanes[f]], operands[k, 1], operands[k, 2]
                for i in range(n):
                    x[i] = a if (low <= number[i]) & (number[i] <= high) else x[i]
                    odd[i] |= np.isinf(x[i])
                continue
            for i in range(n):
                if kind == FILL:
                    x[i] = a if np.isnan(x[i]) else x[i]
                elif kind == ROUND:
                    x[i] = np.float32(x[i])
                else:
                    x[i] = x[i] + a if kind == ADD else x[i] * a if kind == TIMES else x[i] / a
                odd[i] |= np.isinf(x[i])
        out = features[f]
        for i in range(n):
            out[i] = x[i]
    return odd
