"""The sampled engine: stack the copies of a chunk of rows into one call of the model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.schema import Schema
from tabtta.columns.table import Table
from tabtta.engines.base import Average, Averaging, Configured, Engine, Run
from tabtta.engines.smoothing import Smoothing
from tabtta.models.hints import input_width
from tabtta.models.outputs import Outputs, own_raw
from tabtta.models.view import ModelView
from tabtta.noise.law import Copier, Noise
from tabtta.preprocessing.pipelines import private_copy, transform
from tabtta.trees.flat import TreeModel
from tabtta.trees.walk import predict_raw

# One call of the model gets at most this many cells, and this many rows.
CHUNK_CELLS = 1 << 22
CHUNK_ROWS = 1 << 17


def chunks(table: Table, n_rows: int) -> Iterator[Table]:
    """The table in nearly equal pieces of at most this many rows."""
    n_chunks = -(-len(table) // max(1, n_rows))
    for i in range(n_chunks):
        rows = slice(len(table) * i // n_chunks, len(table) * (i + 1) // n_chunks)
        yield table if n_chunks == 1 else table.take(rows)


def rows_per_chunk(width: int, n_copies: int) -> int:
    return max(1, min(CHUNK_ROWS, CHUNK_CELLS // width) // n_copies)


def chunk_copier(noise: Noise, n_copies: int) -> Copier:
    """A copier for chunk after chunk. It keeps no more than one chunk's cells."""
    return Copier(noise, n_copies if noise.strengths.any() else 1, CHUNK_CELLS)


class SampledEngine(Engine):
    name, is_cheap = "sampled", False

    def __init__(self, view: ModelView, schema: Schema, averaging: Averaging, reason: str) -> None:
        super().__init__(view, schema, averaging, reason)
        derived = view.tree_model.n_features if view.tree_model else 0
        self._width = max(len(schema.columns), input_width(view.final) or 0, derived)
        self.prepare, self.chunk_rows = _as_it_is, rows_per_chunk(self._width, averaging.n_copies)

    @property
    def outputs(self) -> Outputs:
        if self.averaging.average != "vote":
            return self.view.outputs
        classes = self.view.outputs.classes or ()
        return Outputs((("votes", len(classes)),), classes, decided_by="votes")

    def configure(self, smoothing: Smoothing) -> Configured:
        configured = super().configure(smoothing)
        if smoothing.noise.strengths.any():
            return configured
        return replace(configured, chunk_rows=rows_per_chunk(self._width, 1))

    def _run(self, smoothing: Smoothing) -> Run:
        view, averaging = self.view, self.averaging
        raw: Callable[[Any], Array] = partial(own_raw, view.model, view.outputs)
        if smoothing.changes_leaves:
            assert view.tree_model is not None
            derived = replace(view.tree_model.trees, value=self.leaf_values(smoothing))
            raw = partial(_derived_raw, view.steps, replace(view.tree_model, trees=derived))
        copier = chunk_copier(smoothing.noise, averaging.n_copies)
        return Sampler(raw, view.outputs, copier, averaging.average, averaging.original_weight)


def _derived_raw(steps: list[Any], model: TreeModel, X: Any) -> Array:
    return predict_raw(model.trees, model.encode(transform(steps, X)))


def _as_it_is(table: Table) -> Table:
    return table


@dataclass(frozen=True)
class Sampler:
    """The sampled engine at one smoothing."""

    raw: Callable[[object], Array]
    outputs: Outputs
    copier: Copier
    average: Average = "mean"
    original_weight: float = 0.0

    def __call__(self, table: Table, n_threads: int = 1) -> Array:
        raw = self.raw(self.copier(table))
        averaged = self._merge(raw.reshape(self.copier.n_copies, len(table), raw.shape[1]))
        if self.original_weight:
            original = self._merge(self.raw(private_copy(table.native))[None])
            averaged = averaged + self.original_weight * (original - averaged)
        return averaged

    def _merge(self, copies: Array) -> Array:
        if self.average == "median":
            return np.asarray(np.median(copies, axis=0))
        if self.average == "vote":
            outputs, raw = self.outputs, copies.reshape(-1, copies.shape[2])
            chosen = outputs.decide(outputs.respond(raw, outputs.decided_by))
            votes = chosen.reshape(len(copies), -1, 1) == np.arange(len(outputs.classes or ()))
            return np.asarray(votes.mean(axis=0))
        if callable(self.average):
            merged = np.asarray(self.average(copies), dtype=np.float64)
            if merged.shape != copies.shape[1:]:
                raise ValueError(
                    f"average must turn an array of shape (copies, rows, outputs) into (rows, "
                    f"outputs); it turned {copies.shape} into {merged.shape}."
                )
            return merged
        # Added one by one: NumPy's sum picks its order by the array's shape.
        total = copies[0].copy()
        for copy in copies[1:]:
            total += copy
        return np.asarray(total / len(copies))
