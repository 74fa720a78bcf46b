"""A baked forest, laid out for deep trees and many rows.

Every split becomes one unsigned comparison, ``word & mask > threshold``. For that, a feature is
written once for each way in which the splits route its fixed cells, with those cells at the very
bottom or top of the range; such a writing is a *variant*. A number's variant is a 32-bit word in
float order. A split on a category needs two bits, so sixteen of them share a word.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabtta._utils.jit import kernel, map_rows, ragged
from tabtta._utils.typing import Array
from tabtta.columns.table import Table
from tabtta.engines.baked.fixed import fixed_values
from tabtta.engines.baked.thresholds import Baker, round_down
from tabtta.engines.baked.traversal import add_trees
from tabtta.engines.rows import RowReader
from tabtta.noise.law import Noise

_TOP = np.uint32(0xFFFFFFFF)
# A category's two bits. Being fixed flips the low one, so 3 is fixed and right.
_FIXED_LEFT, _LEFT, _RIGHT = range(3)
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
        return Words(*_write(rows.features, rows.bins, self.variants))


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


class ForestForm:
    def __init__(self, baker: Baker) -> None:
        feature_map, trees = baker.feature_map, baker.feature_map.trees
        self._baker, self._trees = baker, trees
        categorical = (feature_map.variable_of >= 0) & ~feature_map.is_numeric
        values = fixed_values(feature_map, feature_map.is_numeric)
        fixed = ragged([each[~np.isnan(each)] for each in values])
        keys = _variant_keys(
            trees.feature, trees.threshold, trees.missing_left, categorical, *fixed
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

    def bake(self, noise: Noise, value: Array) -> BakedForest:
        copies, value = self._copies(noise), value.take(self._order, axis=0)
        if len(copies) == 1:
            return BakedForest(copies[0], self._trees.offsets[:-1], value)
        starts = np.arange(len(copies)) * len(value)
        for start, nodes in zip(starts.tolist(), copies, strict=True):
            nodes[:, 0] += start
        roots = (self._trees.offsets[:-1, None] + starts).ravel()
        shared = np.tile(value / len(copies), (len(copies), 1))
        return BakedForest(np.concatenate(copies), roots, shared)

    def reached(self, noise: Noise, table: Words, offsets: Array, rows: Array) -> Array:
        found, nothing = np.tile(rows.astype(np.int32), (self._baker.n_draws, 1)), np.zeros((0, 1))
        for nodes, leaves in zip(self._copies(noise), found, strict=True):
            add_trees(
                nodes.ravel(), self._trees.offsets[:-1], nothing, table.words.ravel(),
                table.lookup, 0, len(table), offsets, leaves, nothing,
            )  # fmt: skip
        return self._order.take(found)

    def routes(self, noise: Noise) -> Callable[[Words, int, int, int, Array], Array]:
        copies, place = self._copies(noise), np.empty_like(self._order)
        place[self._order] = np.arange(len(place))

        def goes_left(table: Words, start: int, stop: int, draw: int, splits: Array) -> Array:
            _, variant, threshold = copies[draw][place[splits]].T
            mask, first = np.divmod(table.lookup[variant], np.uint64(1 << 32))
            words = table.words[first.astype(np.intp) // len(table), start:stop]
            return np.asarray(words & mask.astype(np.uint32)[:, None] <= threshold[:, None])

        return goes_left

    def _copies(self, noise: Noise) -> list[Array]:
        return [
            _set_thresholds(self._nodes, self._order, self._trees.threshold, moved, self._shift)
            for moved in self._baker.thresholds(noise)
        ]


@kernel
def _in_order(x: np.float32) -> np.uint32:
    """An unsigned integer that sorts as the float does."""
    bits = np.float32(x + np.float32(0)).view(np.uint32)  # adding zero turns -0 into 0
    return np.uint32(bits ^ (_TOP if bits >> 31 else np.uint32(0x80000000)))


@kernel
def _variant_keys(
    feature: Array, threshold: Array, missing_left: Array, categorical: Array, fixed: Array,
    starts: Array,
) -> Array:  # fmt: skip
    """For each split: its feature, a cut above the fixed values on its left, and NaN's way."""
    keys, n = np.empty(len(feature) // 2, np.uint64), 0
    for node in range(len(feature)):
        f = feature[node]
        if f < 0:
            continue
        cut = round_down(threshold[node]) if categorical[f] else np.float32(-np.inf)
        for i in range(starts[f], starts[f + 1]):
            if fixed[i] <= threshold[node]:
                # Halfway to the next: a batch in another precision rounds these values its own way.
                above = fixed[i + 1] if i + 1 < starts[f + 1] else np.inf
                cut = round_down((fixed[i] + above) / 2)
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
            last_left = _LEFT if np.isnan(new) else _RIGHT if new > 0 else _FIXED_LEFT
            nodes[at, 2] = last_left << shift[variant]
        else:
            nodes[at, 2] = _in_order(round_down(threshold[order[at]]) if np.isnan(new) else new)
    return nodes


@kernel
def _write(features: Array, bins: Array, variants: Array) -> tuple[Array, Array]:
    """Write the variants. A number with no fixed cell in these rows is written only once."""
    n = features.shape[1]
    row_of = np.empty(len(variants), np.int64)
    n_words, packed_row, regular = 0, 0, False
    for v in range(len(variants)):
        f, lane, shift = variants[v].feature, variants[v].lane, variants[v].shift
        repeat = v > 0 and variants[v - 1].feature == f
        if shift < 0 and not repeat:
            odd = 0
            for i in range(n):
                odd += np.isnan(features[f, i]) | ((lane >= 0) & (bins[lane, i] < 0))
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
        x, out, own = features[variant.feature], words[row_of[v]], bins[max(variant.lane, 0)]
        cut, shift, missing_left = variant.cut, variant.shift, variant.missing_left != 0
        mask = np.int64(_TOP) if shift < 0 else np.int64(3) << shift
        lookup[v] = (mask << 32) | (row_of[v] * n)
        if shift >= 0:
            for i in range(n):
                left = (x[i] <= cut) | (missing_left & np.isnan(x[i]))
                code = (_LEFT if left else _RIGHT) ^ (own[i] < 0)
                out[i] |= np.uint32(code) << np.uint32(shift)
        elif v == 0 or row_of[v] != row_of[v - 1]:
            moves = variant.lane >= 0
            for i in range(n):
                left = (x[i] <= cut) | (missing_left & np.isnan(x[i]))
                fixed = np.isnan(x[i]) | (moves & (own[i] < 0))
                out[i] = (np.uint32(0) if left else _TOP) if fixed else _in_order(x[i])
    return words, lookup
