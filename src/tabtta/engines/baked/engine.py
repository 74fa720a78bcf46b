"""The baked engine: a forest in which each tree has had its own draw, predicted in one pass.

Every split becomes one unsigned comparison, ``word & mask > threshold``. For that, a feature is
written once for each way in which the splits route its frozen cells, with those cells at the very
bottom or top of the range; such a writing is a *variant*. A number's variant is a 32-bit word in
float order. A split on a category needs two bits, so sixteen of them share a word.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tabtta._utils.jit import kernel, map_rows, ragged
from tabtta._utils.typing import Array
from tabtta.columns.table import Table
from tabtta.engines.baked.thresholds import Baker, frozen_features, round_down
from tabtta.engines.baked.traversal import add_trees
from tabtta.engines.base import Averaging, TreeEngine
from tabtta.engines.feature_map import FeatureMap
from tabtta.engines.rows import RowReader
from tabtta.engines.smoothing import Smoothing
from tabtta.models.view import ModelView
from tabtta.noise.law import Noise
from tabtta.trees.flat import UnsupportedModel

MIN_TREES = 100
_TOP = np.uint32(0xFFFFFFFF)
# A category's two bits. Freezing flips the low one, so 3 is frozen and right.
_FROZEN_LEFT, _LEFT, _RIGHT = range(3)
# Every tree passes over a block of rows, so its words should stay in cache.
_BLOCK_WORDS, _BLOCK_ROWS = 1 << 21, (1 << 12, 1 << 15)
_VARIANT = np.dtype(
    [("feature", "i4"), ("lane", "i4"), ("missing_left", "i4"), ("cut", "f4"), ("shift", "i4")]
)


@dataclass(frozen=True)
class Words:
    """A table as the baked engine takes it."""

    words: Array  # uint32 (words, rows)
    lookup: Array  # uint64 for each variant: its mask, above the start of its row of words

    def __len__(self) -> int:
        return int(self.words.shape[1])


@dataclass(frozen=True)
class WordWriter:
    read: RowReader
    variants: Array  # by feature; `shift` is the place of a category's bits, and -1 for a number

    def __call__(self, table: Table) -> Words:
        rows = self.read(table)
        return Words(*_write(rows.features, rows.cells, self.variants))


@dataclass(frozen=True)
class BakedForest:
    """The baked engine at one smoothing."""

    nodes: Array  # uint32 (nodes, 3): first child (a leaf's is itself), variant, threshold
    roots: Array
    value: Array

    def __call__(self, table: Words, n_threads: int = 1) -> Array:
        out = np.zeros((len(table), self.value.shape[1]))
        trees = self.nodes.ravel(), self.roots, self.value, table.words.ravel(), table.lookup
        every = np.zeros(0, np.int64), np.zeros(0, np.int32)
        block = min(max(_BLOCK_WORDS // len(table.words), _BLOCK_ROWS[0]), _BLOCK_ROWS[1])

        def run(start: int, stop: int) -> None:
            for first in range(start, stop, block):
                add_trees(*trees, first, min(stop, first + block), *every, out)

        map_rows(run, len(table), n_threads, work_per_row=10 * len(self.roots))
        return out


class BakedEngine(TreeEngine):
    name = "baked"

    @staticmethod
    def suits(view: ModelView) -> bool:
        """Whether ``engine="auto"`` prefers this engine."""
        model = view.tree_model
        return model is not None and model.is_forest and model.trees.n_trees >= MIN_TREES

    def __init__(self, view: ModelView, feature_map: FeatureMap, averaging: Averaging) -> None:
        if not view.is_forest:
            raise UnsupportedModel("only scikit-learn's forests can be baked")
        self.baker, trees = Baker(feature_map), feature_map.trees
        reason = f"each of the forest's {trees.n_trees} trees takes its own draw"
        super().__init__(view, feature_map, replace(averaging, n_draws=1), reason)
        categorical = (feature_map.variable_of >= 0) & ~feature_map.is_numeric
        frozen = ragged(frozen_features(feature_map))
        keys = _variant_keys(
            trees.feature, trees.threshold, trees.missing_left, categorical, *frozen
        )
        variant, keys = pd.factorize(keys, sort=True, size_hint=1024)

        # A forest of bare roots has no splits, but its leaves still look up variant 0.
        keys = keys if len(keys) else np.zeros(1, np.uint64)
        variants = np.zeros(len(keys), _VARIANT)
        variants["feature"], variants["missing_left"] = keys >> 33, keys & 1
        variants["cut"] = (keys >> 1).astype(np.uint32).view(np.float32)
        variants["lane"] = feature_map.lane_of[variants["feature"]]
        packed = categorical[variants["feature"]]
        variants["shift"] = np.where(packed, 2 * ((np.cumsum(packed) - 1) % 16), -1)
        self.prepare = WordWriter(feature_map.read.column_by_column(), variants)
        self._shift = variants["shift"].copy()
        self._nodes, self._order = _lay_out(trees.offsets, trees.left, trees.right, variant)

    def _run(self, smoothing: Smoothing) -> BakedForest:
        noise, value = smoothing.noise, self.leaf_values(smoothing)
        roots = self.feature_map.trees.offsets[:-1]
        return BakedForest(self._baked(noise), roots, value.take(self._order, axis=0))

    def leaves(self, noise: Noise, table: Words, offsets: Array, rows: Array) -> Array:
        """The leaf of each of ``rows[offsets[t]:offsets[t + 1]]`` in tree t, for every tree."""
        found, nothing = rows.astype(np.int32), np.zeros((0, 1))
        add_trees(
            self._baked(noise).ravel(), self.feature_map.trees.offsets[:-1], nothing,
            table.words.ravel(), table.lookup, 0, len(table), offsets, found, nothing,
        )  # fmt: skip
        return self._order.take(found)

    def _baked(self, noise: Noise) -> Array:
        own, moved = self.feature_map.trees.threshold, self.baker.thresholds(noise)
        return _set_thresholds(self._nodes, self._order, own, moved, self._shift)


@kernel
def _in_order(x: np.float32) -> np.uint32:
    """An unsigned integer that sorts as the float does."""
    bits = np.float32(x + np.float32(0)).view(np.uint32)  # adding zero turns -0 into 0
    return np.uint32(bits ^ (_TOP if bits >> 31 else np.uint32(0x80000000)))


@kernel
def _variant_keys(
    feature: Array, threshold: Array, missing_left: Array, categorical: Array, frozen: Array,
    starts: Array,
) -> Array:  # fmt: skip
    """For each split: its feature, a cut above the frozen values on its left, and NaN's way."""
    keys, n = np.empty(len(feature) // 2, np.uint64), 0
    for node in range(len(feature)):
        f = feature[node]
        if f < 0:
            continue
        cut = round_down(threshold[node]) if categorical[f] else np.float32(-np.inf)
        for i in range(starts[f], starts[f + 1]):
            if frozen[i] <= threshold[node]:
                # Halfway to the next: a batch in another precision rounds these values its own way.
                above = frozen[i + 1] if i + 1 < starts[f + 1] else np.inf
                cut = round_down((frozen[i] + above) / 2)
        keys[n] = (f << 33) | (np.int64(np.float32(cut).view(np.uint32)) << 1) | missing_left[node]
        n += 1
    return keys[:n]


@kernel
def _lay_out(offsets: Array, left: Array, right: Array, variant: Array) -> tuple[Array, Array]:
    """Renumber the nodes so that siblings are neighbours. Also gives each one's old number."""
    nodes = np.zeros((len(left), 2), np.uint32)
    place, order = np.empty(len(left), np.int32), np.empty(len(left), np.int32)
    split = 0
    for tree in range(len(offsets) - 1):
        free = offsets[tree] + 1
        place[offsets[tree]] = offsets[tree]
        for node in range(offsets[tree], offsets[tree + 1]):
            at = place[node]
            order[at], nodes[at, 0] = node, at
            if left[node] >= 0:
                nodes[at, 0], nodes[at, 1] = free, variant[split]
                place[left[node]], place[right[node]] = free, free + 1
                free, split = free + 2, split + 1
    return nodes, order


@kernel
def _set_thresholds(
    layout: Array, order: Array, threshold: Array, moved: Array, shift: Array
) -> Array:
    nodes = np.empty((len(layout), 3), np.uint32)
    for at in range(len(layout)):
        child, variant, new = layout[at, 0], layout[at, 1], moved[order[at]]
        nodes[at, 0], nodes[at, 1] = child, variant
        if child == at:
            nodes[at, 2] = _TOP
        elif shift[variant] >= 0:
            last_left = _LEFT if np.isnan(new) else _RIGHT if new > 0 else _FROZEN_LEFT
            nodes[at, 2] = last_left << shift[variant]
        else:
            nodes[at, 2] = _in_order(round_down(threshold[order[at]]) if np.isnan(new) else new)
    return nodes


@kernel
def _write(features: Array, cells: Array, variants: Array) -> tuple[Array, Array]:
    """Write the variants. A number with no frozen cell in these rows is written only once."""
    n = features.shape[1]
    row_of = np.empty(len(variants), np.int64)
    n_words, packed_row, regular = 0, 0, False
    for v in range(len(variants)):
        f, lane, shift = variants[v].feature, variants[v].lane, variants[v].shift
        repeat = v > 0 and variants[v - 1].feature == f
        if shift < 0 and not repeat:
            odd = 0
            for i in range(n):
                odd += np.isnan(features[f, i]) | ((lane >= 0) & (cells[lane, i] < 0))
            regular = odd == 0
        if shift > 0 or (shift < 0 and repeat and regular):
            row_of[v] = packed_row if shift > 0 else row_of[v - 1]
        else:
            row_of[v] = n_words
            packed_row = n_words if shift == 0 else packed_row
            n_words += 1

    words, lookup = np.zeros((n_words, n), np.uint32), np.empty(len(variants), np.uint64)
    for v in range(len(variants)):
        variant = variants[v]
        x, out, cell = features[variant.feature], words[row_of[v]], cells[max(variant.lane, 0)]
        cut, shift, missing_left = variant.cut, variant.shift, variant.missing_left != 0
        mask = np.int64(_TOP) if shift < 0 else np.int64(3) << shift
        lookup[v] = (mask << 32) | (row_of[v] * n)
        if shift >= 0:
            for i in range(n):
                left = (x[i] <= cut) | (missing_left & np.isnan(x[i]))
                code = (_LEFT if left else _RIGHT) ^ (cell[i] < 0)
                out[i] |= np.uint32(code) << np.uint32(shift)
        elif v == 0 or row_of[v] != row_of[v - 1]:
            moves = variant.lane >= 0
            for i in range(n):
                left = (x[i] <= cut) | (missing_left & np.isnan(x[i]))
                frozen = np.isnan(x[i]) | (moves & (cell[i] < 0))
                out[i] = (np.uint32(0) if left else _TOP) if frozen else _in_order(x[i])
    return words, lookup
