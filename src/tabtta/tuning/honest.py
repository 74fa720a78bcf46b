"""Predictions of labelled rows by trees or models that did not train on them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tabtta._typing import Array
from tabtta.columns.table import Table
from tabtta.engines.baked import BakedEngine
from tabtta.engines.choice import Subject
from tabtta.engines.sampled import chunks
from tabtta.engines.setting import Setting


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
        self._halves = slice(0, middle), slice(middle, None)
        counts = np.zeros((2, len(table)), int)
        for tree, its_rows in enumerate(left_out):
            counts[int(tree >= middle), its_rows] += 1
        self.rows = rows[(counts[:, rows] > 0).all(axis=0)]
        self._counts = counts[:, self.rows, None] / len(left_out)
        self.description = f"{len(self.rows):,} out-of-bag rows"

        place = np.full(len(table), -1, np.int32)
        place[self.rows] = np.arange(len(self.rows))
        kept = [found[found >= 0] for found in (place[its_rows] for its_rows in left_out)]
        self._lists = [
            (np.cumsum([0, *map(len, kept[half])]), np.concatenate(kept[half]))
            for half in self._halves
        ]
        self._words = self._engine.prepare(table.take(self.rows)) if len(self.rows) else None

    def predict(self, setting: Setting) -> Predicted:
        assert self._words is not None
        forest = self._engine.configure(setting.noise, self.subject.leaf_values(setting))
        sums = np.zeros((2, len(self.rows), forest.value.shape[1]))
        for half, listed, out in zip(self._halves, self._lists, sums, strict=True):
            forest.trees(half).add(self._words, 0, len(self.rows), *listed, out)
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
