"""Shapley values of any score, by SHAP's explainers for functions."""

from collections.abc import Callable
from threading import Lock

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.synthetic import typical_rows
from tabtta.columns.table import Change, Table, as_table
from tabtta.engines.sampled import rows_per_chunk
from tabtta.explanation.groups import Groups, cells_of
from tabtta.explanation.result import import_shap
from tabtta.noise.draws import stratified

N_BACKGROUND = 16
MOST_EXACT = 7  # up to this many columns, every subset is tried
N_ORDERS = 4  # each is taken forward and backward

Score = Callable[[Table, int | None], Array]
_GLOBAL_SEED = Lock()


class FunctionValues:
    """A column that is not known takes its cells from a fixed background of made-up rows.

    SHAP sees one game, whose players are switches and whose outputs are all the rows' scores. So
    every row gets the same orders of columns, whatever its batch, and keeps its types.
    """

    def __init__(self, groups: Groups, seed: int, obstacle: str) -> None:
        self._shap = import_shap(f"Explaining this model needs SHAP, since {obstacle}")
        self._groups, self._seed, schema = groups, seed, groups.schema
        uniform = stratified(N_BACKGROUND, max(1, len(schema.variables)), seed)
        background = as_table(typical_rows(schema, uniform[: len(schema.variables)]))
        self._cells = {
            j: cells_of(background, schema, j)
            for j, column in enumerate(schema.columns)
            if column.example is not None and column.dtype not in ("date", "other")
        }
        self.chunk_rows = min(64, rows_per_chunk(len(schema.columns), N_BACKGROUND))

    def __call__(self, score: Score, table: Table, n_threads: int | None) -> tuple[Array, Array]:
        n_groups, step = (
            len(self._groups),
            rows_per_chunk(table.shape[1], N_BACKGROUND * len(table)),
        )

        def game(switches: Array) -> Array:
            known = switches.astype(bool)
            parts = (known[i : i + step] for i in range(0, len(known), step))
            return np.concatenate([self._mean(score, table, part, n_threads) for part in parts])

        shap, on, off = self._shap, np.ones((1, n_groups)), np.zeros((1, n_groups))
        with _GLOBAL_SEED:  # SHAP seeds and draws from NumPy's global generator
            state = np.random.get_state()  # noqa: NPY002
            try:
                if n_groups <= MOST_EXACT:
                    found = shap.ExactExplainer(game, off)(on, silent=True)
                else:
                    explainer = shap.PermutationExplainer(game, off, seed=self._seed % 2**32)
                    found = explainer(on, max_evals=N_ORDERS * (2 * n_groups + 1), silent=True)
            finally:
                np.random.set_state(state)  # noqa: NPY002
        values = found.values.reshape(n_groups, len(table), -1).transpose(1, 0, 2)
        return values, np.reshape(found.base_values, (len(table), -1))

    def _mean(self, score: Score, table: Table, known: Array, n_threads: int | None) -> Array:
        """For each set of known groups, every row's mean score over the background."""
        own, drawn = N_BACKGROUND + np.arange(len(table)), np.arange(N_BACKGROUND)[:, None]
        changes = {}
        for j, cells in self._cells.items():
            picks = np.where(known[:, self._groups.of_column[j], None, None], own, drawn)
            changes[j] = Change(cells, picks.reshape(-1, len(table)))
        stacked = table.stack(len(known) * N_BACKGROUND, changes)
        absent = self._groups.schema.absent_is_missing
        scores = score(as_table(stacked, absent_is_missing=absent), n_threads)
        sums = scores.reshape(len(known), N_BACKGROUND, -1).cumsum(axis=1)[:, -1]
        return np.asarray(sums / N_BACKGROUND)
