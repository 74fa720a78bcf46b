"""How a prediction responds to one column, with the rest of each row held as it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.data import positive_position
from tabtta.columns.inference import Declared, infer_schema
from tabtta.columns.schema import Category, Dummies, Numeric, Variable
from tabtta.columns.table import Change, Table
from tabtta.evaluation.outputs import Target
from tabtta.evaluation.report import plots
from tabtta.evaluation.report.results import MonotoneCheck, Response
from tabtta.models.monotone import column_directions
from tabtta.plans.options import find_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LEVELS = 20
# The rows and the points of a curve: on its own, and as one of several in a report.
_ALONE, _IN_REPORT = (100, 200), (24, 60)
_SHOWN, _CANDIDATES = 4, 100
_CELLS_AT_ONCE = 1 << 22
_ROUNDING = 1e-6  # of the predictions' size; the tree engines sum in single precision


@dataclass(frozen=True)
class _Sweep:
    """The values that one variable takes in turn."""

    name: str
    points: tuple[Any, ...]  # numbers, or the names of levels
    cells: dict[int, Array]  # by column, with a value for each point


def plot_response(tta: Any, X: Any, column: Any, *, positive: Any = None) -> "Figure":
    """The mean prediction of the rows of `X` against one column: plain, and with TTA."""
    target, table = Target.of_wrapper(tta), tta._table(X)
    output = positive_position(target.classes.tolist(), positive)
    n_rows, n_points = _ALONE
    sweep = _sweep(tta.schema_.names, _variable(tta, table, column), n_points)
    return plots.plot_response(_responses(tta, _some(table, n_rows), [sweep], output)[0])


def leading_responses(
    tta: Any, X: Any, positive: int | None, labels: Any = ()
) -> tuple[Response, ...]:
    """The responses to the few columns that move the plain model most.

    `labels` name the classes, if the model knows them by their numbers.
    """
    n_rows, n_points = _IN_REPORT
    table, names, strengths = _some(tta._table(X), n_rows), tta.schema_.names, tta.strengths_
    variables = sorted(tta.schema_.variables, key=lambda v: -strengths.get(v.name, 0))[:_CANDIDATES]
    rough = _predict(
        tta.plain_, table.take(slice(8)), [_sweep(names, v, 4, 0.1) for v in variables]
    )
    reach = [-np.ptp(outputs, axis=0).mean() for outputs in rough]
    chosen = [variables[v] for v in np.argsort(reach, kind="stable")[:_SHOWN] if reach[v]]
    return _responses(tta, table, [_sweep(names, v, n_points) for v in chosen], positive, labels)


def check_monotone(tta: Any, X: Any, positive: int | None) -> tuple[MonotoneCheck, ...]:
    """Move some rows through the whole range of each constrained column, and look for reversals."""
    target = Target.of_wrapper(tta)
    if len(target.classes) > 2:  # the margins are constrained, which leaves the probabilities free
        return ()
    n_rows, n_points = _IN_REPORT
    table, sweeps, signs = tta._table(X), [], []
    directions = column_directions(tta._fitted().models[0], table.names, table.shape[1])
    for j, direction in sorted(directions.items()):
        if (variable := _variable_at(tta, table, j)) is not None:
            sweep = _sweep(tta.schema_.names, variable, n_points, tails=0)
            if isinstance(variable, Dummies):  # a constraint holds with the others as they are
                sweep = _Sweep("", (0, 1), {j: np.array([False, True])})
            elif isinstance(variable, Category):
                continue
            sweeps.append(sweep)
            signs.append((tta.schema_.names[j], direction))
    table = _some(table, n_rows)
    found = []
    # With two classes a constraint is on the second, and it is reported for the positive one.
    two = len(target.classes) == 2
    columns, sign = (slice(1), -1) if two and positive == 0 else (slice(1 * two, None), 1)
    both = (_predict(model, table, sweeps) for model in (tta.plain_, tta))
    for (name, direction), *outputs in zip(signs, *both, strict=True):
        reversals = []
        for output in outputs:
            rising = sign * direction * output[..., columns]
            fall = float((np.maximum.accumulate(rising) - rising).max())
            reversals.append(fall if fall > _ROUNDING * np.abs(output).max() else 0.0)
        found.append(MonotoneCheck(name, sign * direction, len(table), len(outputs[0]), *reversals))
    return tuple(found)


def _responses(
    tta: Any, table: Table, sweeps: Sequence[_Sweep], output: int | None, labels: Any = ()
) -> tuple[Response, ...]:
    target, found = Target.of_wrapper(tta), []
    labels = labels if len(labels) else target.classes
    both = (_predict(model, table, sweeps) for model in (tta.plain_, tta))
    for sweep, *outputs in zip(sweeps, *both, strict=True):
        plain, smooth = (each.mean(axis=1) for each in outputs)
        k = int(np.ptp(plain, axis=0).argmax()) if output is None else output
        if target.is_regression:
            subject = "prediction" if plain.shape[1] == 1 else f"output {k}"
        else:
            what = {"predict_proba": "probability", "decision_function": "score"}
            subject = f"{what.get(target.method, 'share')} of class {labels[k]}"
        curves = (tuple(each[:, k].tolist()) for each in (plain, smooth))
        found.append(Response(sweep.name, subject, len(table), sweep.points, *curves))
    return tuple(found)


def _some(table: Table, n_rows: int) -> Table:
    """Rows at random: evenly spaced ones could fall in step with the table's order."""
    rows = np.random.default_rng(0).choice(len(table), min(n_rows, len(table)), replace=False)
    return table.take(np.sort(rows))


def _variable(tta: Any, table: Table, column: Any) -> Variable:
    if np.ndim(column):
        raise ValueError(f"column takes one name or position; got {column!r}.")
    if column not in tta.schema_.names:
        for group in tta.schema_.variables:
            if group.name == column:
                return group  # type: ignore[no-any-return]
    (j,) = find_columns(tta.schema_.names, "column", [column])
    if (variable := _variable_at(tta, table, j)) is None:
        raise ValueError(
            f"Column {column!r} has no range of numbers or levels to move through; name another, "
            "or pass rows that differ in it."
        )
    return variable


def _variable_at(tta: Any, table: Table, j: int) -> Variable | None:
    """The column's variable as it was at fit, or for one that noise leaves alone, as it is here."""
    for variable in tta.schema_.variables:
        if j in variable.columns:
            return variable  # type: ignore[no-any-return]
    here = infer_schema(_some(table, 2000), None, Declared(), tta.schema_.names).variables
    return next((variable for variable in here if j in variable.columns), None)


def _sweep(names: Sequence[str], variable: Variable, n_points: int, tails: float = 0.02) -> _Sweep:
    """Only values that the column has held, so never a special code or an impossible fraction."""
    if isinstance(variable, Numeric):
        values, below = variable.values, np.cumsum(variable.mass[1::2])
        if len(values) > min(n_points, MOST_LEVELS):
            shares = np.linspace(tails, 1 - tails, n_points // 2)
            by_rank = np.searchsorted(below / below[-1], shares).clip(0, len(values) - 1)
            if by_rank[0] == by_rank[-1]:  # one value holds nearly every row
                by_rank[[0, -1]] = 0, len(values) - 1
            evenly = np.linspace(values[by_rank[0]], values[by_rank[-1]], n_points // 2)
            values = values[np.union1d(by_rank, np.searchsorted(values, evenly))]
        return _Sweep(
            variable.name, tuple(values.tolist()), dict.fromkeys(variable.columns, values)
        )

    commonest = np.argsort(-variable.frequencies, kind="stable")[: min(n_points, MOST_LEVELS)]
    levels = np.sort(commonest[variable.frequencies[commonest] > 0])
    if isinstance(variable, Category):
        labels = variable.labels[levels]
        return _Sweep(
            variable.name, tuple(map(str, labels)), dict.fromkeys(variable.columns, labels)
        )
    cells = {j: levels == hot for j, hot in zip(variable.columns, variable.hot, strict=True)}
    named = {hot: names[j] for j, hot in zip(variable.columns, variable.hot, strict=True)}
    if len(named) == 1:
        return _Sweep(variable.name, ("0", "1"), dict.fromkeys(cells, np.array([False, True])))
    return _Sweep(variable.name, tuple(named.get(k, "(none)") for k in levels.tolist()), cells)


def _predict(model: Any, table: Table, sweeps: Sequence[_Sweep]) -> list[Array]:
    """For each sweep the outputs as (points, rows, outputs), in few calls of the model."""
    if not sweeps:
        return []
    sizes = [len(sweep.points) for sweep in sweeps]
    starts, n_rows = np.cumsum([0, *sizes]), len(table)
    target, step = Target.of_wrapper(model), max(1, _CELLS_AT_ONCE // (n_rows * table.shape[1]))
    parts = []
    for first in range(0, starts[-1], step):
        copies = np.arange(first, min(first + step, starts[-1]))
        pools: dict[int, list[tuple[Array, Array]]] = {}
        for sweep, start, size in zip(sweeps, starts, sizes, strict=False):
            at = np.flatnonzero((copies >= start) & (copies < start + size))
            for j, cells in sweep.cells.items() if len(at) else ():
                pools.setdefault(j, []).append((at, cells[copies[at] - start]))
        changes = {}
        for j, pool in pools.items():
            at, values = map(np.concatenate, zip(*pool, strict=True))
            picks = np.tile(len(values) + np.arange(n_rows), (len(copies), 1))
            picks[at] = np.arange(len(values))[:, None]
            changes[j] = Change(values, picks)
        parts.append(target.predict(model, table.stack(len(copies), changes)))
    return np.split(np.concatenate(parts).reshape(starts[-1], n_rows, -1), starts[1:-1])
