"""Predictions of labelled rows by trees or models that did not train on them."""

import copy
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.typing import Array
from tabtta.calibration.matching import bin_means
from tabtta.columns.table import Table
from tabtta.engines.baked.engine import BakedEngine
from tabtta.engines.base import Engine, TreeEngine
from tabtta.engines.sampled import chunks
from tabtta.engines.smoothing import Smoothing
from tabtta.noise.law import Noise

# More rows than these would slow a search without changing its choice.
MAX_ROWS = 50_000
MAX_SAMPLED_ROWS = 10_000
MAX_CELLS = 1 << 27  # the tree engines keep the validation rows as dense features
_KEPT_NOISES = 6


class NoValidationRows(Exception):
    """There is nothing to tune on. The message says why."""


def row_limit(engine: Engine) -> int:
    if not isinstance(engine, TreeEngine):
        return MAX_SAMPLED_ROWS
    return min(MAX_ROWS, MAX_CELLS // engine.feature_map.model.n_features)


def some_rows(rows: Array, limit: int, weight: Array | None, seed: int) -> Array:
    """At most so many of those rows that have a weight."""
    rows = rows if weight is None else rows[weight[rows] > 0]
    if len(rows) <= limit:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, limit, replace=False))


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
    # Where the halves cannot tell: numbers that are distributed as the whole forest's output.
    like_whole: Array | None = None

    def mapped(self, function: Callable[[Array], Array]) -> "ValidationOutput":
        return ValidationOutput(function(self.raw), tuple(map(function, self.halves)), self.reach)

    def of_all_trees(self, measure: Callable[[Array], Array]) -> Array:
        """A figure of the output, as the whole forest would give it."""
        whole = measure(self.raw)
        if not self.halves:
            return whole
        halves = np.mean([measure(half) for half in self.halves], axis=0)
        return np.asarray(whole + self.reach * (whole - halves))

    def bin_means(self, share: Array) -> Array:
        """The distribution of the whole forest's output."""
        if self.like_whole is not None:
            return bin_means(self.like_whole, share)
        return self.of_all_trees(lambda raw: bin_means(raw, share))


@dataclass(frozen=True)
class Part:
    """A model, and rows that it did not train on."""

    engine: Engine
    rows: Array
    train: Array | None = None  # the rows that it did train on, if they are in the table


class ValidationSet(ABC):
    rows: Array  # which rows of the table are predicted
    engine: Engine  # one of the models, for what they all have in common
    kind: str  # of rows, for the summary
    parts: Sequence[Part] = ()
    # Whether the rows are known to be new to the model, and not merely taken to be.
    certain: bool = True
    in_runs: bool = False  # whether neighbouring rows are related, and so count as one draw
    are_clones: bool = False  # whether clones predict the rows, in place of the model itself

    @property
    def description(self) -> str:
        copies = f", through {len(self.parts)} refitted cop{'ies' if self.parts[1:] else 'y'}"
        return f"{len(self.rows):,} {self.kind}" + copies * self.are_clones

    @abstractmethod
    def predict(
        self, smoothing: Smoothing, leaves: Sequence[Array] | None = None
    ) -> ValidationOutput:
        """`leaves` gives each part's model its own `Smoothing.leaves`."""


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
        self.kind = "out-of-bag rows"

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
            leaves = self._engine.reached(noise, self._words, self._offsets, self._listed)
            self._reached.append((key, leaves))
        return leaves

    def predict(
        self, smoothing: Smoothing, leaves: Sequence[Array] | None = None
    ) -> ValidationOutput:
        reached, value = self._leaves(smoothing.noise), self.engine.leaf_values(smoothing)
        sums = np.zeros((2, len(self.rows), value.shape[1]))
        for half, out in zip((slice(self._middle), slice(self._middle, None)), sums, strict=True):
            for draw in reached:
                _add_values(self._listed[half], draw[half], value, out)
        sums /= len(reached)
        share = self._counts.sum(axis=0)
        found = ValidationOutput(sums.sum(0) / share, tuple(sums / self._counts), 1 - share.mean())
        calibration = smoothing.calibration
        after = calibration is not None and calibration.placement == "output"
        return found.mapped(calibration) if calibration and after else found


class HeldOut(ValidationSet):
    """Each part of the rows is predicted by a model that was fitted without it."""

    def __init__(
        self, table: Table, parts: Sequence[Part], kind: str, *, certain: bool = True,
        are_clones: bool = False,
    ) -> None:  # fmt: skip
        self.engine, self.parts = parts[0].engine, parts
        self.certain, self.are_clones = certain, are_clones
        self.rows = np.concatenate([part.rows for part in parts])
        self.kind = kind
        self._prepared = [
            list(map(part.engine.prepare, chunks(table.take(part.rows), part.engine.chunk_rows)))
            for part in parts
        ]

    def only(self, chosen: Sequence[int]) -> "HeldOut":
        fewer = copy.copy(self)
        fewer.parts = [self.parts[i] for i in chosen]
        fewer._prepared = [self._prepared[i] for i in chosen]
        fewer.rows = np.concatenate([part.rows for part in fewer.parts])
        return fewer

    def predict(
        self, smoothing: Smoothing, leaves: Sequence[Array] | None = None
    ) -> ValidationOutput:
        raw: list[Array] = []
        for i, (part, pieces) in enumerate(zip(self.parts, self._prepared, strict=True)):
            own = smoothing if leaves is None else replace(smoothing, leaves=leaves[i])
            raw += map(part.engine.configure(own), pieces)
        return ValidationOutput(np.concatenate(raw))


@kernel
def _add_values(rows: Array, leaves: Array, value: Array, out: Array) -> None:
    """out[rows[i]] += value[leaves[i]]"""
    for i in range(len(rows)):
        row, leaf = np.uint32(rows[i]), np.uint32(leaves[i])
        for k in range(value.shape[1]):
            out[row, k] += value[leaf, k]
