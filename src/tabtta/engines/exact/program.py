"""Turning trees into the two lists of instructions that the exact engine runs.

The first list fills a table of probabilities, one row of the table for each distinct question.
The second sweeps each tree from its leaves up. There a split's chance of going left, given the
earlier splits on the same variable, is ``(P[left] - P[low]) / (P[high] - P[low])``.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tabtta._utils.jit import kernel
from tabtta._utils.typing import Array
from tabtta.columns.schema import Dummies
from tabtta.engines.feature_map import FeatureMap
from tabtta.trees.flat import UnsupportedModel

NEVER, ALWAYS = 0, 1  # the table's first two rows
# The kinds of question about a split: the chance that a shifted number goes left; whether a feature
# goes left as it is, by threshold or by set.
SHIFTED, BELOW, MEMBER = range(3)
# Built on those: the chance of a set of levels; the lesser and the greater of two rows.
LEVELS, LESSER, GREATER = range(3, 6)
# For a folded number: the chance that it stays; that it moves to one of the lowest values; row
# `first` if the number as it is goes to `side` in row `second`; rows `first + (second - side)`.
STAYS, MOVED, KEPT, SPAN = range(6, 10)

QUESTION = np.dtype(
    [
        ("kind", "i4"), ("feature", "i4"), ("missing_left", "i4"),
        ("first", "i4"),  # SHIFTED, MOVED: values to the left; MEMBER: the set; else a table row
        ("second", "i4"),  # a table row
        ("side", "i4"),  # LEVELS: 1 if the levels are those that go left in row `second`
        ("threshold", "f8"),
    ],
    align=True,
)  # fmt: skip
# A child is a place on the stack if it is not negative, and otherwise the leaf `~child`.
STEP = np.dtype([(name, "i4") for name in ("chance", "low", "high", "left", "right", "place")])

_MAX_SPANS = 1 << 17
_KEPT_SETS_BYTES = 1 << 24


@dataclass(frozen=True)
class Program:
    questions: Array
    shares: Array  # (2, questions): for LEVELS, the levels' total frequency, redrawn and flipped
    runs: Array  # where each run of like questions about one feature starts, and the end
    steps: Array
    step_offsets: Array  # where each tree's steps start
    children: Array  # (steps, 2): each child's own step, or the leaf `~child`
    depth: int


def build_program(feature_map: FeatureMap) -> Program:
    trees = feature_map.trees
    offsets = np.append(0, np.cumsum(trees.feature >= 0))[trees.offsets]
    variable = feature_map.variable_of[trees.feature]
    last = np.full(len(feature_map.schema.variables) + 1, -1, np.int32)
    nodes, places, earlier = _traverse(
        trees.offsets, trees.left, trees.right, variable, offsets, last
    )
    step_of = ~np.arange(trees.n_nodes, dtype=np.int32)
    step_of[nodes] = np.arange(len(nodes))
    children = np.column_stack([step_of[trees.left[nodes]], step_of[trees.right[nodes]]])

    builder = _Builder(feature_map, nodes, earlier)
    questions, shares = builder.finish()
    # A question builds only on earlier ones about its own variable, so sorting by variable is safe.
    kind, feature = questions["kind"], questions["feature"]
    topic = feature_map.variable_of[feature].astype(int)
    topic = np.where(topic >= 0, topic, len(feature_map.schema.variables) + feature)
    topic[:2] = -1
    like = np.where(kind < LEVELS, (feature * 3 + kind) * 2 + questions["missing_left"], 2**31 - 1)
    order = np.lexsort((like, topic))
    row = np.empty_like(order)
    row[order] = np.arange(len(order))
    derived = (kind >= LEVELS) & (kind != MOVED)
    for name, is_row in ("first", derived), ("second", derived), ("side", kind == SPAN):
        questions[name][is_row] = row[questions[name][is_row]]
    changes = np.flatnonzero(np.diff(topic[order]) | np.diff(like[order])) + 1

    steps = np.empty(len(nodes), STEP)
    steps["chance"], steps["low"], steps["high"] = row[builder.rows]
    steps["left"], steps["right"] = np.where(children < 0, children, places[children.clip(0)]).T
    steps["place"] = places
    runs, depth = np.append(changes, len(order)), int(places.max(initial=0)) + 2
    return Program(questions[order], shares[order].T.copy(), runs, steps, offsets, children, depth)


def distinct(*columns: Array) -> tuple[Array, Array]:
    """Each row's number among the distinct rows, by first appearance, and where each appears."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = pd.factorize(column)[0] if column.dtype.kind == "f" else column
        numbers = pd.factorize(numbers * (int(codes.max(initial=0)) + 1) + codes)[0]
    return numbers, np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


@kernel
def _traverse(
    roots: Array, left: Array, right: Array, variable: Array, offsets: Array, last: Array
) -> tuple[Array, Array, Array]:
    """Order each tree's splits, children first. Gives each step's node, its place on the stack,
    and its latest earlier split on the same variable: twice that step, plus 1 if to its right.
    """
    n = offsets[-1]
    nodes, places, earlier = np.empty(n, np.int32), np.empty(n, np.int32), np.empty(n, np.int32)
    branch = np.empty(n, np.int32)  # from the parent, in the same code
    for tree in range(len(offsets) - 1):
        step, node, by = offsets[tree + 1], roots[tree], -1
        while left[node] >= 0 or by >= 0:
            if left[node] >= 0:
                step -= 1
                nodes[step], branch[step] = node, by
                places[step] = 0 if by < 0 else places[by >> 1] + 1 + (by & 1)
                earlier[step] = last[variable[node]] if variable[node] >= 0 else -1
                node, by = right[node], 2 * step + 1
            else:
                while by >= 0 and not by & 1:
                    last[variable[nodes[by >> 1]]], by = earlier[by >> 1], branch[by >> 1]
                if by < 0:
                    break
                node, by = left[nodes[by >> 1]], by - 1
            last[variable[nodes[by >> 1]]] = by
    return nodes, places, earlier


class _Builder:
    """Finds each step's three rows of the table, and the questions that fill them."""

    def __init__(self, feature_map: FeatureMap, nodes: Array, earlier: Array) -> None:
        self.feature_map, self.earlier, trees = feature_map, earlier, feature_map.trees
        feature, category_set = trees.feature[nodes], trees.category_set[nodes]
        threshold = np.where(category_set < 0, trees.threshold[nodes], 0)
        route, firsts = distinct(
            2 * feature + trees.missing_left[nodes], category_set + 1, threshold
        )
        feature, category_set, threshold = feature[firsts], category_set[firsts], threshold[firsts]
        shifts = (feature_map.is_numeric & ~feature_map.is_folded)[feature]
        self.splits = np.zeros(2 + len(firsts), QUESTION)
        self.splits["kind"] = BELOW
        splits = self.splits[2:]
        splits["kind"] = np.where(shifts, SHIFTED, np.where(category_set < 0, BELOW, MEMBER))
        splits["feature"], splits["threshold"] = feature, threshold
        splits["missing_left"] = trees.missing_left[nodes[firsts]]
        n_left = feature_map.count_left(feature, threshold)
        splits["first"] = np.where(shifts, n_left, category_set.clip(0))

        self.derived: dict[tuple[int, ...], int] = {}
        self.shares: dict[int, tuple[float, float]] = {NEVER: (0, 0), ALWAYS: (1, 1)}
        self.leads: dict[int, int] = {}
        self.n_spans = 0
        self.rows = np.stack([route + 2, np.full_like(route, NEVER), np.full_like(route, ALWAYS)])
        self._confine(np.flatnonzero(shifts[route] & (earlier >= 0)))
        by_sets = ~shifts & (feature_map.variable_of[feature] >= 0)
        self._narrow(np.flatnonzero(by_sets[route]))

    def finish(self) -> tuple[Array, Array]:
        derived = np.zeros(len(self.derived), QUESTION)
        fields = np.array(list(self.derived), np.int32).reshape(-1, 5).T
        for name, field in zip(("kind", "feature", "first", "second", "side"), fields, strict=True):
            derived[name] = field
        questions = np.concatenate([self.splits, derived], dtype=QUESTION)
        shares = np.zeros((len(questions), 2), np.float32)
        shares[list(self.shares)] = list(self.shares.values())
        return questions, shares

    def _row(self, kind: int, feature: int, first: int = 0, second: int = 0, side: int = 0) -> int:
        # One feature stands for its variable in all the questions about the whole of it.
        lead = self.leads.setdefault(self.feature_map.variable_of[feature], feature)
        question = kind, lead, first, second, side
        return self.derived.setdefault(question, len(self.splits) + len(self.derived))

    def _confine(self, steps: Array) -> None:
        """All splits on a number cut the same draw, so a path confines it to one interval."""
        feature, threshold = self.splits["feature"], self.splits["threshold"]
        waits = np.zeros(len(self.earlier), bool)
        waits[steps] = True
        while len(steps):
            later = waits[self.earlier[steps] >> 1]
            now, steps = steps[~later], steps[later]
            above, is_right = self.earlier[now] >> 1, self.earlier[now] & 1 == 1
            row, low, high = (rows[above] for rows in self.rows)
            bound = np.asarray(np.where(is_right, low, high))
            old = np.where(bound < len(self.splits), bound, NEVER)
            is_tighter = (bound <= ALWAYS) | ((threshold[row] < threshold[old]) != is_right)
            new = np.where(is_tighter, row, bound)
            # Of two features of one variable, the order depends on the row.
            for i in np.flatnonzero(
                (bound > ALWAYS) & ((old == NEVER) | (feature[old] != feature[row]))
            ):
                kind = GREATER if is_right[i] else LESSER
                new[i] = self._row(kind, int(feature[row[i]]), int(bound[i]), int(row[i]))
            self.rows[1:, now] = np.where(is_right, new, low), np.where(is_right, high, new)
            waits[now] = False

    def _narrow(self, steps: Array) -> None:
        """A path narrows a category, or a folded number, to a set of its levels or values."""
        routes, earlier = self.rows[0].tolist(), self.earlier.tolist()
        followed, trees = set(self.earlier[steps].tolist()), self.feature_map.trees
        after = {-1: ALWAYS}  # the row of each branch's set
        made: dict[tuple[int, int, int], int] = {}
        origin: dict[int, tuple[int, int, int]] = {}
        kept: dict[int, int] = {}
        sets: dict[int, Array] = {}

        def goes_left(route: int) -> Array:
            kind, feature, missing_left, first, _, _, threshold = self.splits[route].item()
            image = self.feature_map.images[feature]
            if kind == MEMBER:
                codes = np.nan_to_num(image, nan=-1).clip(-1, trees.sets.shape[1] - 1).astype(int)
                left = trees.sets[first, codes]
            else:
                left = image <= threshold
            return np.where(np.isnan(image), bool(missing_left), left)

        def members(parent: int, route: int, side: int) -> Array:
            inside = goes_left(route) == side
            while parent != ALWAYS and parent not in sets:
                parent, route, side = origin[parent]
                inside &= goes_left(route) == side
            return np.asarray(inside & sets.get(parent, True))

        def make(parent: int, route: int, side: int) -> int:
            feature, inside = int(self.splits["feature"][route]), members(parent, route, side)
            variable: Any = self.feature_map.schema.variables[self.feature_map.variable_of[feature]]
            if self.feature_map.is_folded[feature]:
                stays = kept.get(parent) or self._row(STAYS, feature)
                stays = self._row(KEPT, feature, stays, route, side)
                row = self._add_spans(stays, feature, inside, variable.name)
                kept[row] = stays
            else:
                row = self._row(LEVELS, feature, parent, route, side)
                share = float(variable.frequencies @ inside)
                self.shares[row] = share, inside.mean() if isinstance(variable, Dummies) else share
            if len(sets) * len(inside) > _KEPT_SETS_BYTES:
                sets.clear()
            sets[row], origin[row] = inside, (parent, route, side)
            return row

        # Tree by tree, and parents first.
        tree = np.searchsorted(np.cumsum(trees.feature >= 0)[trees.offsets[1:] - 1], steps, "right")
        for step in steps[np.lexsort((-steps, tree))].tolist():
            for branch in 2 * step, 2 * step + 1:
                if branch in followed or not branch & 1:
                    key = after[earlier[step]], routes[step], 1 - branch % 2
                    after[branch] = made.get(key) or made.setdefault(key, make(*key))
        self.rows[0, steps] = [after[branch] for branch in (2 * steps).tolist()]
        self.rows[2, steps] = [after[branch] for branch in self.earlier[steps].tolist()]

    def _add_spans(self, row: int, feature: int, inside: Array, name: str) -> int:
        """Add to a row the chance of moving into each stretch of training values of a set."""
        cuts = np.flatnonzero(np.diff(inside, prepend=False, append=False))
        self.n_spans += len(cuts) // 2
        if self.n_spans > _MAX_SPANS:
            raise UnsupportedModel(f"its features rise and fall too often as {name!r} grows")
        for start, stop in cuts.reshape(-1, 2).tolist():
            ends = self._row(MOVED, feature, stop), self._row(MOVED, feature, start)
            row = self._row(SPAN, feature, row, *ends)
        return row
