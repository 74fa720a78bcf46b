"""Learning what steps that cannot be read do to each column, by sending rows through them.

If each feature is a function of one column, then shuffling every column in an order of its own
shuffles each feature as its column. All that is learnt comes from rows that are made up from the
schema, so a loaded plan learns the same. Real rows can only refuse a model, and that is saved.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tabtta._utils.typing import Array
from tabtta.columns.schema import Category, Numeric, Schema
from tabtta.columns.synthetic import n_states, rows_in_states, rows_with
from tabtta.columns.table import Change, Table, as_table
from tabtta.noise.draws import stratified
from tabtta.preprocessing.pipelines import dense, single_steps, transform
from tabtta.preprocessing.steps import kind_of
from tabtta.trees.flat import UnsupportedModel

N_COVERING_ROWS = 48
NO_COLUMN = -1  # of a feature that no moving column changes

_MIN_ROWS = 1024
_SHUFFLES = 3
_MAX_CELLS = 1 << 25
_MAX_TRIALS = 200  # calls that are spent on finding which columns take gaps
_MAX_REAL_ROWS = 200_000
_REAL_CELLS = 1 << 22


def covering_rows(schema: Schema) -> Any:
    """A few made-up rows that cover each column's range, always the same."""
    sizes = np.array([n_states(variable) for variable in schema.variables])
    draws = stratified(N_COVERING_ROWS, len(sizes), seed=0)
    return rows_in_states(schema, (draws * sizes[:, None]).astype(int))


def unread_steps(steps: Sequence[Any]) -> list[Any]:
    return [step for step in single_steps(steps) if kind_of(step).feeds is None]


class Probe:
    """Each feature's column, and whether it keeps that column's order.

    Raises `UnsupportedModel` unless every feature is found to be a function of one column.
    """

    def __init__(self, steps: Sequence[Any], schema: Schema) -> None:
        self.steps, self.schema = steps, schema
        for step in unread_steps(steps):
            if kind_of(step).mixes and getattr(step, "n_features_in_", 0) > 1:
                raise UnsupportedModel(f"its step {type(step).__name__} mixes columns")
        self.usual, tried = _cells_to_try(schema)
        width = max(len(schema.columns), self._features(covering_rows(schema)).shape[1])
        # The usual cells go alone first, since a gap or a fraction changes a column's type.
        self.unusual = self._accepted(tried)
        pools = [self.usual, {j: self.cells_of(j) for j in self.usual}][: 1 + bool(self.unusual)]
        n_rows = max([_MIN_ROWS, *map(len, pools[-1].values())])
        if n_rows * (1 + _SHUFFLES) * width > _MAX_CELLS:
            raise UnsupportedModel(f"{_named(steps)} has too many features or levels to be checked")
        found = [self._follow(pool, n_rows) for pool in pools]
        (usual, _), (self.columns, self.ordered) = found[0], found[-1]
        if usual.shape != self.columns.shape or ((usual >= 0) & (usual != self.columns)).any():
            raise UnsupportedModel(f"{_named(steps)} treats a row by the others in its batch")

    def cells_of(self, j: int) -> Array:
        """Every cell of a column that was tried and accepted."""
        return np.concatenate([self.usual[j], *self.unusual.get(j, ())])

    def _features(self, rows: Any) -> Array:
        try:
            return features_of(self.steps, rows)
        except Exception as error:  # each library has error classes of its own
            cause = str(error).partition("\n")[0]
            raise UnsupportedModel(
                f"{_named(self.steps)} cannot be checked, as it refuses made-up rows ({cause})"
            ) from error

    def _accepted(self, tried: list[tuple[int, Array]]) -> dict[int, list[Array]]:
        """The groups of cells that the steps take. No row that is predicted holds the others."""
        accepted: dict[int, list[Array]] = {}
        pending = [tried] if tried else []
        for _ in range(_MAX_TRIALS):
            if not pending:
                break
            groups = pending.pop(0)
            cells = {j: self.usual[j][:1] for j, _ in groups}
            for j, group in groups:
                cells[j] = np.concatenate([cells[j], group])
            try:
                self._features(cycled(self.schema, cells))
            except (UnsupportedModel, ValueError, TypeError):  # or the container cannot hold them
                half = len(groups) // 2
                pending += [groups[:half], groups[half:]] if half else []
            else:
                for j, group in groups:
                    accepted.setdefault(j, []).append(group)
        return accepted

    def _follow(self, pools: Mapping[int, Array], n_rows: int) -> tuple[Array, Array]:
        rng, n_columns = np.random.default_rng(0), len(self.schema.columns)
        # Each column holds all its cells, and is filled up with more of them and with its gap.
        cells = {}
        for j, pool in pools.items():
            more = rng.integers(len(pool), size=2 * n_rows - len(pool))
            if len(gap := np.flatnonzero(pd.isna(pool))):
                more[::4] = gap[0]
            picks = rng.permutation(np.append(np.arange(len(pool)), more[: n_rows - len(pool)]))
            cells[j] = pool[np.append(gap[0] if len(gap) else 0, picks)]
        n_rows += 1
        orders = np.array(
            [[rng.permutation(n_rows) for _ in range(_SHUFFLES)] for _ in range(n_columns)]
        ).reshape(n_columns, -1)
        stacked = {j: np.concatenate([x, x[orders[j]]]) for j, x in cells.items()}
        table = as_table(rows_with(self.schema, stacked, n_rows * (1 + _SHUFFLES)))
        features = self._features(table.native)
        for rows in (rng.permutation(n_rows)[:64], np.array([0])):
            if not _alike(self._features(table.take(rows).native), features[rows]).all():
                raise UnsupportedModel(
                    f"{_named(self.steps)} treats a row by the others in its batch, or at random"
                )

        before, after = features[:n_rows], features[n_rows:]
        columns = _likely_columns(before, after, orders, rng)
        if not (follows := _alike(np.take_along_axis(before, orders[columns].T, 0), after)).all():
            raise UnsupportedModel(self._mixing(cells, before, int(follows.argmin())))
        columns[_alike(before, np.broadcast_to(before[:1], before.shape))] = NO_COLUMN

        ordered = columns == NO_COLUMN
        for variable in self.schema.variables:
            for j in variable.columns if isinstance(variable, Numeric) else ():
                moving = np.flatnonzero(~np.isnan(cells[j]) & ~np.isin(cells[j], variable.special))
                rising = before[np.ix_(moving[np.argsort(cells[j][moving])], columns == j)]
                ordered[columns == j] = (rising[1:] >= rising[:-1]).all(axis=0)
        return columns, ordered

    def _mixing(self, cells: Mapping[int, Array], before: Array, feature: int) -> str:
        """The reason, with two of the columns on which the feature depends if they are found."""

        def matter(columns: list[int]) -> bool:
            moved = {j: np.roll(cells[j], 1) for j in columns}
            after = self._features(rows_with(self.schema, {**cells, **moved}, len(before)))
            return not _alike(after, before)[feature]

        found: list[int] = []
        pending = [list(cells)]
        while pending and len(found) < 2:
            if matter(columns := pending.pop()):
                half = len(columns) // 2
                pending += [columns[half:], columns[:half]] if half else []
                found += [] if half else columns
        names = " and ".join(repr(self.schema.names[j]) for j in found)
        return f"{_named(self.steps)} mixes columns" + f", such as {names}" * (len(found) == 2)


def check_rows(steps: Sequence[Any], schema: Schema, column_of: Array, table: Table) -> None:
    """Raise `UnsupportedModel` unless each feature follows its column on real rows too.

    They hold what made-up rows cannot: rare combinations, text, dates and excluded columns.
    """
    if not unread_steps(steps):
        return
    rng, moving = np.random.default_rng(0), [j for v in schema.variables for j in v.columns]
    rows = np.sort(rng.permutation(len(table))[:_MAX_REAL_ROWS])
    n_cells = len(rows) * max(len(column_of), table.shape[1])
    for part in np.array_split(rows, min(len(rows), -(-n_cells // _REAL_CELLS))):
        chunk = table.take(part)
        orders = np.tile(np.arange(len(part)), (table.shape[1] + 1, 1))  # the last is NO_COLUMN's
        orders[moving] = rng.permuted(orders[moving], axis=1)
        shuffled = chunk.stack(1, {j: Change(np.zeros(0), orders[j][None]) for j in moving})
        try:
            before, after = features_of(steps, chunk.native), features_of(steps, shuffled)
            same = all(_alike(np.take_along_axis(before, orders[column_of].T, 0), after))
        except Exception:  # each library has error classes of its own
            same = False
        if not same:
            raise UnsupportedModel(
                f"{_named(steps)} does not treat these rows' columns one by one, as it does those "
                "of made-up rows"
            )


def features_of(steps: Sequence[Any], rows: Any) -> Array:
    """The steps' output as float64. A label becomes a number that only equal labels share."""
    with warnings.catch_warnings(action="ignore"):
        output = transform(steps, rows)
    table = as_table(output)
    if len(table) != rows.shape[0]:
        raise ValueError(f"it gives {len(table)} rows for {rows.shape[0]}")
    if sparse.issparse(output):
        return dense(output)
    numeric = np.array([c.dtype in ("float", "integer", "boolean") for c in table.columns()])
    features = np.empty(table.shape[::-1])
    if numeric.any():
        features[numeric] = table.numbers(np.flatnonzero(numeric).tolist())
    for j in np.flatnonzero(~numeric).tolist():
        codes, labels = table.factorize(j)
        hashes = pd.util.hash_array(np.array([repr(label) for label in labels], object)) >> 32
        features[j] = np.append(hashes, np.nan)[codes]
    return features.T


def cycled(schema: Schema, cells: Mapping[int, Array]) -> Any:
    """As few rows as hold these cells of each column. The shorter columns start over."""
    n_rows = max(map(len, cells.values()))
    return rows_with(schema, {j: np.resize(x, n_rows) for j, x in cells.items()}, n_rows)


def between(values: Array) -> Array:
    """A number in each gap between rising values, off centre so as not to be a round one."""
    return np.asarray(values[:-1] * 0.618 + values[1:] * 0.382)


def _cells_to_try(schema: Schema) -> tuple[dict[int, Array], list[tuple[int, Array]]]:
    """Each column's cells that the steps must take, and groups of cells that they may refuse."""
    owner = {j: variable for variable in schema.variables for j in variable.columns}
    usual: dict[int, Array] = {}
    gaps, others = [], []
    for j, column in enumerate(schema.columns):
        variable, more = owner.get(j), np.zeros(0)
        if isinstance(variable, Numeric):
            usual[j] = variable.values
            more = between(variable.values) if column.dtype == "float" else more
        elif variable is not None:
            usual[j] = variable.labels if isinstance(variable, Category) else np.array([0.0, 1.0])
        elif column.example is not None and column.dtype not in ("date", "other"):
            # The schema keeps one cell of a column that never moves.
            usual[j] = np.array([column.example], float if column.storage else object)
            if column.storage and column.dtype != "boolean":
                more = np.append(0, usual[j] + np.outer([-1, 1], 4.0 ** np.arange(12)))
            else:
                more = np.array(column.categories or [False, True] * bool(column.storage))
        else:
            continue
        special = () if variable is None else variable.special
        groups = (more, [code for code in special if _is_like(code, usual[j][0])])
        others += [(j, np.array(group, usual[j].dtype)) for group in groups if len(group)]
        if column.dtype != "boolean":
            gaps.append((j, np.array([np.nan], usual[j].dtype)))
    return usual, gaps + others


def _is_like(code: Any, cell: Any) -> bool:
    """One list of special values may serve columns of words and columns of numbers."""
    return isinstance(code, str) == isinstance(cell, str)


def _likely_columns(before: Array, after: Array, orders: Array, rng: np.random.Generator) -> Array:
    """For each feature, the column whose shuffles best explain its own, by random projection."""
    weights = rng.normal(size=len(after))
    unshuffled = np.array([np.bincount(order, weights, len(before)) for order in orders])

    def digits(features: Array) -> Array:
        with np.errstate(over="ignore"):
            rounded = np.nan_to_num(features.astype(np.float32), nan=np.pi) + np.float32(0)
        return np.asarray(rounded.view(np.uint32), np.float64)

    return np.asarray(np.abs(unshuffled @ digits(before) - weights @ digits(after)).argmin(axis=0))


def _alike(found: Array, expected: Array) -> Array:
    """For each feature, whether it is the same in every row."""
    if found.shape != expected.shape:
        return np.zeros(expected.shape[1], bool)
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    for f in np.flatnonzero(~same.all(axis=0)):  # a vectorised function may round by position
        same[:, f] |= np.isclose(found[:, f], expected[:, f], rtol=1e-14, atol=0)
    return np.asarray(same.all(axis=0))


def _named(steps: Sequence[Any]) -> str:
    names = list(dict.fromkeys(type(step).__name__ for step in unread_steps(steps)))
    return f"its step {names[0]}" if len(names) == 1 else f"one of its steps {', '.join(names)}"
