"""The baked engine for CatBoost with categories.

A statistic of several columns together has no closed form under the noise. So each copy of a tree
takes one draw for every column, and is evaluated exactly on the row so changed: its numeric borders
move, and its statistics are looked up again with the redrawn levels and the moved borders.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tabtta._utils.jit import kernel, map_rows
from tabtta._utils.typing import Array
from tabtta.columns.schema import Schema
from tabtta.engines.baked.thresholds import draws_of_copies
from tabtta.engines.base import Averaging, TreeEngine
from tabtta.engines.feature_map import FeatureMap
from tabtta.engines.rows import Rows
from tabtta.engines.smoothing import Smoothing
from tabtta.engines.symmetric.answers import NO_BIN, QUESTION, TERM, Script, add_trees, answer
from tabtta.libraries.catboost.reader import CategoryEncoding
from tabtta.libraries.catboost.statistics import ABOVE, ELEMENT, EQUALS, LEVEL
from tabtta.models.view import ModelView
from tabtta.noise.law import Noise
from tabtta.noise.numeric import count_below, unit_shifts
from tabtta.trees.flat import TreeModel, Trees, UnsupportedModel

DRAWS = 2000  # over all the trees, unless there are more of those
_MOST_USUAL = 64  # for one tree
MAX_SPLITS = 1 << 21  # in all the copies, counting one for each depth of a tree
_ANSWER_BYTES = 1 << 22


@dataclass(frozen=True)
class DrawnTrees:
    """The engine at one smoothing."""

    script: Script
    depths: Array
    first_leaf: Array
    value: Array  # (width, nodes + 1): over the number of draws, and then a zero
    base: Array

    def __call__(self, rows: Rows, n_threads: int = 1) -> Array:
        out = np.zeros((len(self.base), len(rows)))
        # An odd number of cache lines, so that the rows of answers spread over the cache.
        block = min(len(rows), 64 * min(7, _ANSWER_BYTES // (64 * self.script.height) | 1))
        trees = self.depths, self.first_leaf, self.value

        def run(start: int, stop: int) -> None:
            add_trees(self.script, *trees, rows.features, rows.bins, start, stop, block, out)

        map_rows(run, len(rows), n_threads, work_per_row=self.script.asked.size // 4)
        return np.asarray(out.T + self.base)


class SymmetricEngine(TreeEngine):
    """Its `feature_map` is that of the input columns, with one stump for each element."""

    name = "baked"

    @staticmethod
    def suits(view: ModelView, wanted: str, max_exact_nodes: int) -> bool:
        """Statistics of single columns have a closed form, which ``engine="auto"`` prefers."""
        if (model := view.tree_model) is None or model.inputs is None:
            return False
        is_exact = max(map(len, model.inputs)) == 1 and model.trees.n_nodes <= max_exact_nodes
        return wanted == "baked" or (wanted == "auto" and not is_exact)

    def __init__(self, view: ModelView, schema: Schema, averaging: Averaging) -> None:
        model = view.tree_model
        assert model is not None and isinstance(model.encode, CategoryEncoding)
        self._trees = trees = model.trees
        self.n_trees = trees.n_trees
        self._statistics = statistics = model.encode.statistics
        self._depths, heads, self.split_of = _symmetric(trees)
        most = max(1, MAX_SPLITS // max(1, len(heads)))
        self.n_draws = averaging.n_draws or min(most, _MOST_USUAL, -(-DRAWS // trees.n_trees))
        if self.n_draws > most:
            raise UnsupportedModel(
                f"its {trees.n_trees:,} trees leave room for n_draws={most} at most"
            )

        # A split on a number is an element of its own, and any other has those of its table.
        read = model.encode.read_inputs
        self._derived, self._border = trees.feature[heads] - read.n_features, trees.threshold[heads]
        plain = heads[self._derived < 0]
        own = np.zeros(len(plain), ELEMENT)
        own["kind"], own["column"] = ABOVE, trees.feature[plain]
        own["nan_above"], own["value"] = ~trees.missing_left[plain], trees.threshold[plain]
        self._elements, place = np.unique(np.append(statistics.elements, own), return_inverse=True)
        self._table = np.append(statistics.table_of, -1)[np.maximum(self._derived, -1)]
        members = np.pad(statistics.members, ((0, 1), (0, 0)), constant_values=-1)[self._table]
        members[self._derived < 0, 0] = len(statistics.elements) + np.arange(len(plain))
        self._members = np.append(place, -1)[members]

        uses = np.bincount(self._members[self._members >= 0], minlength=len(self._elements))
        stumps = TreeModel(_stumps(trees, self._elements, uses), read, read.n_features, False)
        feature_map = FeatureMap(view.steps, stumps, schema)
        self._n_left = feature_map.n_left[stumps.trees.offsets[:-1]]
        by_level = self._elements["column"][self._elements["kind"] != ABOVE]
        if feature_map.is_numeric[by_level].any():
            raise UnsupportedModel("it takes a numeric column as a category")
        draws = "its own draw" if self.n_draws == 1 else f"{self.n_draws} draws of its own"
        reason = f"each of the booster's {trees.n_trees} trees takes {draws}"
        super().__init__(view, feature_map, replace(averaging, n_draws=self.n_draws), reason)

    def _run(self, smoothing: Smoothing) -> DrawnTrees:
        script, trees = self.script(smoothing.noise), self._trees
        value = np.pad(self.leaf_values(smoothing).T / len(script.asked), ((0, 0), (0, 1))).copy()
        first_leaf = trees.offsets[1:] - (1 << self._depths)
        return DrawnTrees(script, self._depths, first_leaf, value, trees.base)

    def goes_right(self, script: Script, rows: Rows, start: int, stop: int) -> Array:
        """The answers (questions, rows), which ``script.asked`` indexes."""
        answers = np.empty((script.height, stop - start), np.uint8)
        answer(script, rows.features, rows.bins, start, stop - start, answers)
        return answers

    def script(self, noise: Noise) -> Script:
        """Whatever several copies of trees ask alike is asked once: a term, a key or a question."""
        n_draws = self.n_draws if noise.strengths.any() else 1
        members = np.tile(self._members.astype(np.int32), (n_draws, 1, 1))
        draw, split, slot = np.nonzero(members >= 0)
        element = self._members[split, slot]
        terms = self._terms(noise, n_draws, element, draw, split)
        term, firsts = _distinct(element, terms["rise"], terms["fall"], terms["level"])
        members[draw, split, slot] = term

        asked, looked_up = members[:, :, 0].copy(), self._derived >= 0
        members = members[:, looked_up].reshape(-1, members.shape[2])
        table, derived, border = (
            np.tile(a[looked_up], n_draws) for a in (self._table, self._derived, self._border)
        )
        key, key_firsts = _distinct(table, *members.T)
        question, chosen = _distinct(key, derived, pd.factorize(border)[0])
        order = np.argsort(key[chosen], kind="stable")
        questions, chosen = np.zeros(len(chosen), QUESTION), chosen[order]
        for name, column in (("key", key), ("table", table), ("border", border)):
            questions[name] = column[chosen]
        questions["start"] = self._statistics.value_start[derived[chosen]]
        asked[:, looked_up] = len(firsts) + np.argsort(order)[question].reshape(n_draws, -1)
        height = max(1, len(firsts) + len(questions))
        return Script(
            terms[firsts], members[key_firsts], questions, asked, height, self._statistics
        )

    def _terms(
        self, noise: Noise, n_draws: int, element: Array, draw: Array, split: Array
    ) -> Array:
        """Each use of an element, as its tree's draw changes it."""
        feature_map, n_trees = self.feature_map, self.n_trees
        uniform = draws_of_copies(n_trees, n_draws, len(noise.strengths), noise.seed)
        draws = unit_shifts(uniform) * noise.strengths[:, None, None]
        for v in np.flatnonzero(~noise.schema.is_numeric).tolist():
            draws[v].flat = noise.redraw_of(v).levels(uniform[v].ravel())
        terms = np.zeros(len(element), TERM)
        for name in ELEMENT.names or ():
            terms[name] = self._elements[name][element]
        terms["lane"], terms["rise"] = feature_map.lane_of[terms["column"]].clip(0), NO_BIN
        scores, up, down = feature_map.scales(noise)
        tree = np.repeat(np.arange(n_trees), self._depths)[split]
        _move(
            terms, self._n_left[element], draws, draw, tree, feature_map.variable_of,
            feature_map.is_numeric, *scores, *up, down, *feature_map.flat_images,
        )  # fmt: skip
        return terms


def _symmetric(trees: Trees) -> tuple[Array, Array, Array]:
    """Each tree's depth, each depth's first node, and for each split its place among those."""
    sizes = np.diff(trees.offsets)
    depths, tree = np.log2(sizes).astype(np.int64), np.repeat(np.arange(trees.n_trees), sizes)
    depth = np.log2(np.arange(trees.n_nodes) - trees.offsets[tree] + 1).astype(np.int64)
    head, is_split = trees.offsets[tree] + (1 << depth) - 1, trees.feature >= 0
    alike = (trees.feature == trees.feature[head]) & (trees.threshold == trees.threshold[head])
    if (
        (sizes != (2 << depths) - 1).any()
        or not alike[is_split].all()
        or (is_split != (depth < depths[tree])).any()
    ):
        raise UnsupportedModel(
            "it splits on statistics of categories, in trees that are not symmetric"
        )
    return depths, np.unique(head[is_split]), (np.cumsum(depths) - depths)[tree] + depth


def _stumps(trees: Trees, elements: Array, uses: Array) -> Trees:
    n = len(elements)

    def at_roots(values: Array, rest: int) -> Array:
        return np.column_stack([values, np.full((n, 2), rest, values.dtype)]).ravel()

    left = 3 * np.arange(n, dtype=np.int32) + 1
    return replace(
        trees, offsets=3 * np.arange(n + 1), feature=at_roots(elements["column"], -1),
        threshold=at_roots(elements["value"], 0), missing_left=at_roots(~elements["nan_above"], 0),
        left=at_roots(left, -1), right=at_roots(left + 1, -1),
        category_set=np.full(3 * n, -1, np.int32),
        value=np.zeros((3 * n, 1)), count=at_roots(uses.astype(np.float32), 0),
        output=np.zeros(n, np.int32),
    )  # fmt: skip


def _distinct(*columns: Array) -> tuple[Array, Array]:
    """Number the distinct rows of 32-bit columns as they appear. Also gives each one's first."""
    number = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        number = pd.factorize((number << 32) + column)[0]
    return number, np.flatnonzero(np.diff(np.maximum.accumulate(number), prepend=-1))


@kernel
def _move(
    terms: Array, n_left: Array, draws: Array, draw: Array, tree: Array, variable_of: Array,
    is_numeric: Array, scores: Array, score_starts: Array, up: Array, edge_starts: Array,
    down: Array, images: Array, image_starts: Array,
) -> None:  # fmt: skip
    """A shift takes the bins that reach the edge across a border. A redraw takes all one way."""
    for i in range(len(terms)):
        term = terms[i]
        v = variable_of[term.column]
        if v < 0:
            continue
        drawn = draws[v, draw[i], tree[i]]
        if is_numeric[term.column]:
            own, k = scores[score_starts[v] : score_starts[v + 1]], edge_starts[v] + n_left[i]
            if drawn > 0:
                term.rise = count_below(own, up[k] - drawn)
            elif drawn < 0:
                term.fall = count_below(own, down[k] - drawn)
        elif drawn >= 0:
            x = images[image_starts[term.column] + int(drawn)]
            if term.kind == LEVEL:
                term.rise, term.level = 0, np.int32(x)
            elif (
                x == term.value
                if term.kind == EQUALS
                else x > term.value or (x != x and term.nan_above)
            ):
                term.rise = 0
            else:
                term.fall = NO_BIN
