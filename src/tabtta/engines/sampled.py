"""The sampled engine: stack the copies of a chunk of rows into one call of the model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tabtta._typing import Array
from tabtta.columns.table import Table
from tabtta.models.outputs import Outputs
from tabtta.models.pipelines import private_copy
from tabtta.noise.law import Copier, Noise

Average = Literal["mean", "median", "vote"] | Callable[[Array], Array]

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


@dataclass(frozen=True)
class Sampler:
    """The sampled engine at one setting."""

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
