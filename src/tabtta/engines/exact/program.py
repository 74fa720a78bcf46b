"""Turning trees into the two lists of instructions that the exact engine runs.

The first list fills a table of probabilities, one row of the table for each distinct question.
The second sweeps each tree from its leaves up. There a split's chance of going left, given the
earlier splits on the same variable, is ``(P[left] - P[low]) / (P[high] - P[low])``.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.schema import Dummies
from tabtta.engines.feature_map import FeatureMap

NEVER, ALWAYS = 0, 1  # the table's first two rows
# The kinds of question: the chance that a shifted number goes left; whether a feature goes left as
# it is, by threshold or by set; the chance of a set of levels; the lesser and greater of two rows.
SHIFTED, BELOW, MEMBER, LEVELS, LESSER, GREATER = range(6)

QUESTION = np.dtype(
    [
        ("kind", "i4"), ("feature", "i4"), ("missing_left", "i4"),
        ("first", "i4"),  # SHIFTED: values to the left; MEMBER: the set; others: a table row
        ("second", "i4"),  # a table row
        ("side", "i4"),  # LEVELS: 1 if the levels are those that go left in row `second`
        ("threshold", "f8"),
    ],
    align=True,
)  # fmt: skip
# A child is a place on the stack if it is not negative, and otherwise the leaf `~child`.
STEP = np.dtype([(name, "i4") for name in ("chance", "low", "high", "left", "right", "place")])


@dataclass(frozen=True)
class Program:
    questions: Array
    shares: Array  # (2, questions): for LEVELS, the levels' total frequency, redrawn and flipped
    steps: Array
    step_offsets: Array  # where each tree's steps start
    depth: int


def build_program(feature_map: FeatureMap) -> Program:
    builder = _Builder(feature_map)
    offsets = [0]
    for root in feature_map.trees.offsets[:-1].tolist():
        builder.add_tree(root)
        offsets.append(len(builder.steps))
    steps, questions = np.array(builder.steps, STEP), np.array(builder.questions, QUESTION)

    # A question builds only on earlier ones about its own variable, so sorting by variable is safe.
    variable = feature_map.variable_of[questions["feature"]]
    topic = np.where(
        variable >= 0, variable, len(feature_map.schema.variables) + questions["feature"]
    )
    derived = np.isin(questions["kind"], (LEVELS, LESSER, GREATER))
    topic[:2] = -1
    order = np.lexsort((np.where(derived, 0, questions["feature"]), derived, topic))
    row = np.argsort(order)
    for name in ("first", "second"):
        questions[name][derived] = row[questions[name][derived]]
    for name in ("chance", "low", "high"):
        steps[name] = row[steps[name]]
    return Program(
        questions[order],
        np.array(builder.shares, np.float32)[order].T.copy(),
        steps,
        np.array(offsets),
        int(steps["place"].max(initial=0)) + 2,
    )


class _Builder:
    def __init__(self, feature_map: FeatureMap) -> None:
        self.feature_map, trees = feature_map, feature_map.trees
        columns = (trees.feature, trees.threshold, trees.missing_left, trees.category_set)
        self.splits = list(zip(*(a.tolist() for a in (*columns, feature_map.n_left)), strict=True))
        self.children = list(zip(trees.left.tolist(), trees.right.tolist(), strict=True))
        self.variable_of = feature_map.variable_of.tolist()
        self.questions: list[tuple[Any, ...]] = [(BELOW, 0, 0, 0, 0, 0, 0.0)] * 2
        self.shares = [(0.0, 0.0), (1.0, 1.0)]
        self.rows: dict[tuple[Any, ...], int] = {}
        self.leads: dict[int, int] = {}
        self.steps: list[tuple[int, ...]] = []

    def add_tree(self, root: int) -> None:
        """Append the tree's steps, children first. Each path carries what it knows by variable."""
        reverse = []
        pending: list[tuple[int, int, dict[int, Any]]] = [(root, 0, {})]
        while pending:
            node, place, known = pending.pop()
            left, right = self.children[node]
            if left < 0:
                continue
            v = self.variable_of[self.splits[node][0]]
            ask = (
                self._numeric if self.feature_map.is_numeric[self.splits[node][0]] else self._levels
            )
            chance, low, high, after = ask(node, known.get(v)) if v >= 0 else self._plain(node)
            refs = []
            for side, child in enumerate((left, right)):
                is_leaf = self.children[child][0] < 0
                refs.append(~child if is_leaf else place + 1 + side)
                if not is_leaf:
                    pending.append((child, place + 1 + side, known | {v: after[side]}))
            reverse.append((chance, low, high, *refs, place))
        self.steps += reversed(reverse)

    def _row(self, *question: Any, shares: tuple[float, float] = (0.0, 0.0)) -> int:
        if question not in self.rows:
            self.rows[question] = len(self.questions)
            self.questions.append(question)
            self.shares.append(shares)
        return self.rows[question]

    def _lead(self, feature: int) -> int:
        """One feature that stands for this one's variable in questions about the whole of it."""
        return self.leads.setdefault(self.variable_of[feature], feature)

    def _plain(self, node: int) -> tuple[int, int, int, Any]:
        feature, threshold, missing_left, category_set, _ = self.splits[node]
        if category_set >= 0:
            row = self._row(MEMBER, feature, missing_left, category_set, 0, 0, 0.0)
        else:
            row = self._row(BELOW, feature, missing_left, 0, 0, 0, threshold)
        return row, NEVER, ALWAYS, (None, None)

    def _numeric(self, node: int, bounds: Any) -> tuple[int, int, int, Any]:
        """All splits on a variable cut the same draw, so a path confines it to one interval."""
        feature, threshold, missing_left, _, n_left = self.splits[node]
        row = self._row(SHIFTED, feature, missing_left, n_left, 0, 0, threshold)
        low, high = bounds or (NEVER, ALWAYS)
        after = (low, self._tighter(LESSER, high, row)), (self._tighter(GREATER, low, row), high)
        return row, low, high, after

    def _tighter(self, kind: int, bound: int, row: int) -> int:
        if bound in (NEVER, ALWAYS):
            return row
        old, new = self.questions[bound], self.questions[row]
        if old[:2] != new[:2]:  # two features of one variable: their order depends on the row
            return self._row(kind, self._lead(new[1]), 0, bound, row, 0, 0.0)
        return row if (new[-1] < old[-1]) == (kind == LESSER) else bound

    def _levels(self, node: int, allowed: Any) -> tuple[int, int, int, Any]:
        feature, threshold, missing_left, category_set, _ = self.splits[node]
        image = self.feature_map.images[feature]
        if category_set >= 0:
            members = self.feature_map.trees.sets[category_set]
            codes = np.nan_to_num(image, nan=-1).clip(-1, len(members) - 1).astype(int)
            goes_left = members[codes]
        else:
            goes_left = image <= threshold
        goes_left = np.where(np.isnan(image), missing_left, goes_left)

        variable: Any = self.feature_map.schema.variables[self.variable_of[feature]]
        parent, inside = allowed or (ALWAYS, True)
        route = self._plain(node)[0]
        after = []
        for side, child in zip((1, 0), self.children[node], strict=True):
            levels = inside & (goes_left == side)
            if side or self.children[child][0] >= 0:
                share = float(variable.frequencies @ levels)
                flipped = float(levels.mean()) if isinstance(variable, Dummies) else share
                question = (LEVELS, self._lead(feature), 0, parent, route, side, 0.0)
                after.append((self._row(*question, shares=(share, flipped)), levels))
        return after[0][0], NEVER, parent, after
