"""Predictions of labelled rows by trees or models that did not train on them."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.typing import Array
from tabtta.columns.table import Table
from tabtta.engines.baked.engine import BakedEngine
from tabtta.engines.base import Engine
from tabtta.engines.sampled import chunks
from tabtta.engines.smoothing import Smoothing
from tabtta.noise.law import Noise

_KEPT_NOISES = 6


@dataclass(frozen=True)
class ValidationOutput:
    """Raw output for the validation rows.

    Out of bag, a row sees only a share of the trees. The noise that this adds to its prediction
    flatters any smoothing. It doubles when only half of those trees are used, which shows how much
    there is: the full forest's score is ``score + reach * (score - mean score of the halves)``.
    """

    raw: Array
    halves: tuple[Array, ...] = ()
    reach: float = 0.0

    def mapped(self, function: Callable[[Array], Array]) -> "ValidationOutput":
        return ValidationOutput(function(self.raw), tuple(map(function, self.halves)), self.reach)


class ValidationSet(ABC):
    rows: Array  # which rows of the table are predicted
    engine: Engine  # one of the models, for what they all have in common
    description: str
    # Whether the rows are known to be new to the model, and not merely taken to be.
    certain: bool = True
    clones: tuple[Engine, ...] = ()  # if these predict the rows, in place of the model itself

    @abstractmethod
    def predict(self, smoothing: Smoothing) -> ValidationOutput: ...


class OutOfBag(ValidationSet):
    """Each row is predicted by the trees of a bagged forest that did not draw it."""

    def __init__(
        self, engine: BakedEngine, table: Table, rows: Array, left_out: list[Array]
    ) -> None:
        self.engine, self._engine = engine, engine
        middle = len(left_out) // 2
        counts = np.zeros((2, len(table)), int)
        for tree, its_rows in enumerate(left_out):
            counts[int(tree >= middle), its_rows] += 1
        self.rows = rows[(counts[:, rows] > 0).all(axis=0)]
        self._counts = counts[:, self.rows, None] / len(left_out)
        self.description = f"{len(self.rows):,} out-of-bag rows"

        place = np.full(len(table), -1, np.int32)
        place[self.rows] = np.arange(len(self.rows))
        kept = [found[found >= 0] for found in (place[its_rows] for its_rows in left_out)]
        self._offsets, self._listed = np.cumsum([0, *map(len, kept)]), np.concatenate(kept)
        self._middle = int(self._offsets[middle])
        self._words = self._engine.prepare(table.take(self.rows)) if len(self.rows) else None
        # Shrinkage and calibration change the leaves' values, and not which leaves are reached.
        self._reached: deque[tuple[tuple[str, bytes], Array]] = deque(maxlen=_KEPT_NOISES)

    def _leaves(self, noise: Noise) -> Array:
        assert self._words is not None
        key = noise.scale, noise.strengths.tobytes()
        leaves = dict(self._reached.copy()).get(key)
        if leaves is None:
            leaves = self._engine.leaves(noise, self._words, self._offsets, self._listed)
            self._reached.append((key, leaves))
        return leaves

    def predict(self, smoothing: Smoothing) -> ValidationOutput:
        leaves, value = self._leaves(smoothing.noise), self.engine.leaf_values(smoothing)
        sums = np.zeros((2, len(self.rows), value.shape[1]))
        for half, out in zip((slice(self._middle), slice(self._middle, None)), sums, strict=True):
            _add_values(self._listed[half], leaves[half], value, out)
        share = self._counts.sum(axis=0)
        found = ValidationOutput(sums.sum(0) / share, tuple(sums / self._counts), 1 - share.mean())
        calibration = smoothing.calibration
        after = calibration is not None and calibration.placement == "output"
        return found.mapped(calibration) if calibration and after else found


class HeldOut(ValidationSet):
    """Each part of the rows is predicted by a model that was fitted without it."""

    def __init__(
        self,
        table: Table,
        parts: list[tuple[Engine, Array]],
        description: str,
        certain: bool = True,
    ) -> None:
        self.engine, self.certain = parts[0][0], certain
        self.rows = np.concatenate([rows for _, rows in parts])
        self.description = f"{len(self.rows):,} {description}"
        self._parts = [
            (engine, [engine.prepare(c) for c in chunks(table.take(rows), engine.chunk_rows)])
            for engine, rows in parts
        ]

    def predict(self, smoothing: Smoothing) -> ValidationOutput:
        raw: list[Array] = []
        for engine, pieces in self._parts:
            raw += map(engine.configure(smoothing), pieces)
        return ValidationOutput(np.concatenate(raw))


@kernel
def _add_values(rows: Array, leaves: Array, value: Array, out: Array) -> None:
    """out[rows[i]] += value[leaves[i]]"""
    for i in range(len(rows)):
        row, leaf = np.uint32(rows[i]), np.uint32(leaves[i])
        for k in range(value.shape[1]):
            out[row, k] += value[leaf, k]
