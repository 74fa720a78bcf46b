"""Shapley values of what the tree engines predict, with no sampling."""

from abc import ABC, abstractmethod

import numpy as np

from tabtta._utils.jit import map_rows
from tabtta._utils.simd import LANES
from tabtta._utils.typing import Array
from tabtta.calibration.maps import Line
from tabtta.columns.table import Table, as_table
from tabtta.engines.base import Engine, TreeEngine
from tabtta.engines.feature_map import FeatureMap
from tabtta.engines.members import MembersEngine
from tabtta.engines.smoothing import Smoothing
from tabtta.explanation.routes import routes_of
from tabtta.explanation.shapley import add_values, lay_out
from tabtta.models.outputs import Outputs
from tabtta.models.structure import meta_name, reads_its_input
from tabtta.trees.flat import TreeModel, UnsupportedModel

_TABLE_BYTES = 1 << 23
_MOST_VECTORS = 7  # odd, so that a table's rows do not fall on the same lines of the cache
# These only map each member's score, and a map that rises keeps the order of the applicants.
_MAPPING = ("CalibratedClassifierCV", "FixedThresholdClassifier", "TunedThresholdClassifierCV")


class ClosedForm(ABC):
    """One model's values (rows, groups, outputs), and its base value for each output."""

    outputs: Outputs  # of what the values add up to
    chunk_rows: int
    used: set[int]  # the groups that the trees split on
    _line: Line | None

    @abstractmethod
    def _before_the_line(self, table: Table, n_threads: int) -> tuple[Array, Array]: ...

    def __call__(self, table: Table, n_threads: int) -> tuple[Array, Array]:
        values, base = self._before_the_line(table, n_threads)
        if (line := self._line) is None:
            return values, base
        after = line(np.atleast_2d(base))
        if line.bounds is None and line.blend is None:
            return values * line.slope, after
        # Where the line is bent, as at a bound, a row's values keep their proportions.
        total = values.cumsum(axis=1)[:, -1]  # `sum` picks its order by the array's shape
        slope = np.full(total.shape, line.slope)
        is_clear = np.abs(total) > 1e-9 * np.abs(base)
        np.divide(line(base + total) - after, total, out=slope, where=is_clear)
        return values * slope[:, None], after


def closed_form(engine: Engine, smoothing: Smoothing, group_of: Array, n_groups: int) -> ClosedForm:
    """`group_of` has the group of each column that the engine takes, and then that of -1."""
    if isinstance(engine, TreeEngine):
        return _Trees(engine, smoothing, group_of, n_groups)
    if isinstance(engine, MembersEngine):
        return _Members(engine, smoothing, group_of, n_groups)
    raise UnsupportedModel("it does not run on tree engines alone")


def _line_of(smoothing: Smoothing) -> Line | None:
    line = smoothing.calibration
    return line if isinstance(line, Line) and line.placement == "output" else None


class _Trees(ClosedForm):
    def __init__(self, engine: TreeEngine, smoothing: Smoothing, group_of: Array, n_groups: int):
        model = engine.view.tree_model
        assert model is not None
        self.outputs, self.chunk_rows, self._line = (
            engine.outputs,
            engine.chunk_rows,
            _line_of(smoothing),
        )
        self._prepare, self._n_groups = engine.prepare, n_groups
        self._routes = routes = routes_of(engine, smoothing.noise)
        self._block = LANES * min(_MOST_VECTORS, _TABLE_BYTES // (4 * LANES * routes.height) | 1)

        players = {frozenset([group]): group for group in range(n_groups)}
        by_feature = _groups_by_feature(engine.feature_map, model, group_of)
        player_of = np.array([players.setdefault(each, len(players)) for each in by_feature])
        self._shared = [sorted(each) for each in players][n_groups:]
        self.used = {g for f in np.unique(model.trees.feature) if f >= 0 for g in by_feature[f]}
        value = engine.leaf_values(smoothing)
        self._walks, self._base = lay_out(model.trees, value, player_of, routes.rows)
        if self._shared:
            self.chunk_rows = min(
                self.chunk_rows, max(256, _TABLE_BYTES // (4 * len(players) * len(self._base)))
            )

    def _before_the_line(self, table: Table, n_threads: int) -> tuple[Array, Array]:
        prepared, routes, n_groups = self._prepare(table), self._routes, self._n_groups
        values = np.zeros((len(table), n_groups + len(self._shared), len(self._base)))

        def run(start: int, stop: int) -> None:
            for first in range(start, stop, self._block):
                last = min(stop, first + self._block)
                for trees_and_table in routes.tables(prepared, first, last):
                    add_values(self._walks, *trees_and_table, values[first:last])

        work = len(self._walks.visits) * routes.n_draws // 4
        map_rows(run, len(table), min(n_threads, -(-len(table) // LANES)), work)
        for player, groups in enumerate(self._shared, n_groups):
            values[:, groups] += values[:, player, None] / len(groups)
        return values[:, :n_groups] / routes.n_draws, self._base


def _groups_by_feature(
    feature_map: FeatureMap, model: TreeModel, group_of: Array
) -> list[frozenset[int]]:
    """Several groups that act only together are one player, and share its value equally.

    That is so for equal columns, which take one draw, and for CatBoost's combinations.
    """
    groups = group_of[feature_map.column_of]  # the input columns come first
    tied = {group: frozenset([group]) for group in groups.tolist()}
    for v, variable in enumerate(feature_map.schema.variables):
        if len(variable.columns) > 1:
            used = np.unique(groups[feature_map.variable_of == v]).tolist()
            together = frozenset(each for group in used for each in tied[group])
            tied |= dict.fromkeys(together, together)
    own = [tied[group] for group in groups.tolist()]
    if model.inputs is None:
        return own
    return [frozenset(group for j in columns for group in own[j]) for columns in model.inputs]


class _Members(ClosedForm):
    """Shapley values pass through a linear rule. Under a calibrator, the members' mean is told."""

    def __init__(self, engine: MembersEngine, smoothing: Smoothing, group_of: Array, n_groups: int):
        members, final = engine.members, engine.view.final
        each = [Smoothing(smoothing.noise, smoothing.shrinkage * m.can_shrink) for m in members]
        self._members = [
            closed_form(*pair, group_of, n_groups) for pair in zip(members, each, strict=True)
        ]
        self.chunk_rows = min(member.chunk_rows for member in self._members)
        self.used = {group for member in self._members for group in member.used}
        layouts = {member.outputs for member in self._members}
        if meta_name(final) in _MAPPING and len(layouts) == 1:
            self.outputs, self._line = layouts.pop(), None
            width = self.outputs.parts[0][1]
            self._weights = np.tile(np.eye(width) / len(members), (len(members), 1))
            self._intercept = np.zeros(width)
            return
        is_whole = all(a.outputs == b.outputs for a, b in zip(members, self._members, strict=True))
        if not is_whole or reads_its_input(final) or (rule := _linear_rule(engine, each)) is None:
            raise UnsupportedModel(
                f"the {type(final).__name__} is not linear in its members' trees"
            )
        self.outputs, self._line = engine.outputs, _line_of(smoothing)
        self._weights, self._intercept = rule[:-1], rule[-1]

    def _before_the_line(self, table: Table, n_threads: int) -> tuple[Array, Array]:
        values, base, weights = np.zeros(1), self._intercept, iter(self._weights)
        for member in self._members:
            found, expected = member(table, n_threads)
            for k in range(found.shape[2]):  # a matrix product's rounding depends on the batch
                weight = next(weights)
                values, base = values + found[:, :, k, None] * weight, base + expected[k] * weight
        return values, base


def _linear_rule(engine: MembersEngine, smoothings: list[Smoothing]) -> Array | None:
    """The weights and the intercept, if they hold when the members answer for unrelated rows."""
    table, random = as_table(engine.view.sample), np.random.default_rng(0)
    runs = [member.configure(each) for member, each in zip(engine.members, smoothings, strict=True)]
    raws = [run(run.prepare(table)) for run in runs]
    n_rows = 256 + 4 * sum(raw.shape[1] for raw in raws)
    raws = [raw[random.integers(len(raw), size=n_rows)] for raw in raws]
    combined = engine.rule(raws, None)[:, : engine.outputs.parts[0][1]]
    given = np.hstack(raws)
    centred, gaps = given - given.mean(axis=0), combined - combined.mean(axis=0)
    if engine.outputs.main == "votes" or not np.ptp(combined, axis=0).all():
        return None  # a rule that never answers otherwise on these rows would pass for linear
    # Probabilities add up to 1 but for rounding, which must not be taken for a direction.
    size = np.abs(centred).max(axis=0, initial=1e-300)
    weights = np.linalg.lstsq(centred / size, gaps, rcond=1e-5)[0] / size[:, None]
    if not (np.abs(centred @ weights - gaps) <= 1e-5 * np.abs(gaps).max(axis=0)).all():
        return None
    return np.vstack([weights, combined.mean(axis=0) - given.mean(axis=0) @ weights])
