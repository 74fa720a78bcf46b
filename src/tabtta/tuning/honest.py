"""Predictions of labelled rows by trees or models that did not train on them."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass

import numpy as np

from tabtta._jit import kernel
from tabtta._typing import Array
from tabtta.columns.table import Table
from tabtta.engines.baked import BakedEngine
from tabtta.engines.choice import Subject
from tabtta.engines.sampled import chunks
from tabtta.engines.setting import Setting
from tabtta.noise.law import Noise

_KEPT_NOISES = 6


@dataclass(frozen=True)
class Predicted:
    """Raw output for the honest rows.

    Out of bag, a row sees only a share of the trees. The noise that this adds to its prediction
    flatters any smoothing. It doubles when only half of those trees are used, which shows how much
    there is: the full forest's score is ``score + reach * (score - mean score of the halves)``.
    """

    raw: Array
    halves: tuple[Array, ...] = ()
    reach: float = 0.0


class Honest(ABC):
    rows: Array  # which rows of the table are predicted
    subject: Subject  # one of the models, for what they all have in common
    description: str
    # Whether the rows are known to be new to the model, and not merely taken to be.
    certain: bool = True
    clones: tuple[Subject, ...] = ()  # if these predict the rows, in place of the model itself

    @abstractmethod
    def predict(self, setting: Setting) -> Predicted: ...

    @property
    def is_cheap(self) -> bool:
        """Whether a setting costs about one plain prediction."""
        return self.subject.engine is not None


class OutOfBag(Honest):
    """Each row is predicted by the trees of a bagged forest that did not draw it."""

    def __init__(self, subject: Subject, table: Table, rows: Array, left_out: list[Array]) -> None:
        assert isinstance(subject.engine, BakedEngine)
        self.subject, self._engine = subject, subject.engine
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

    def predict(self, setting: Setting) -> Predicted:
        leaves, value = self._leaves(setting.noise), self.subject.leaf_values(setting)
        sums = np.zeros((2, len(self.rows), value.shape[1]))
        for half, out in zip((slice(self._middle), slice(self._middle, None)), sums, strict=True):
            _add_values(self._listed[half], leaves[half], value, out)
        share = self._counts.sum(axis=0)
        return Predicted(sums.sum(axis=0) / share, tuple(sums / self._counts), 1 - share.mean())


class HeldOut(Honest):
    """Each part of the rows is predicted by a model that was fitted without it."""

    def __init__(
        self,
        table: Table,
        parts: list[tuple[Subject, Array]],
        description: str,
        certain: bool = True,
    ) -> None:
        self.subject, self.certain = parts[0][0], certain
        self.rows = np.concatenate([rows for _, rows in parts])
        self.description = f"{len(self.rows):,} {description}"
        self._parts = [
            (subject, [subject.prepare(c) for c in chunks(table.take(rows), subject.chunk_rows())])
            for subject, rows in parts
        ]

    def predict(self, setting: Setting) -> Predicted:
        raw: list[Array] = []
        for subject, pieces in self._parts:
            raw += map(subject.runner(setting), pieces)
        return Predicted(np.concatenate(raw))


@kernel
def _add_values(rows: Array, leaves: Array, value: Array, out: Array) -> None:
    """out[rows[i]] += value[leaves[i]]"""
    for i in range(len(rows)):
        row, leaf = np.uint32(rows[i]), np.uint32(leaves[i])
        for k in range(value.shape[1]):
            out[row, k] += value[leaf, k]
