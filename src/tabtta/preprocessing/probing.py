"""Learning what steps that cannot be read do to each column, by sending made-up rows through."""

from typing import Any

import numpy as np

from tabtta.columns.schema import Schema
from tabtta.columns.synthetic import n_states, rows_in_states
from tabtta.noise.draws import stratified

N_COVERING_ROWS = 48


def covering_rows(schema: Schema) -> Any:
    """A few made-up rows that cover each column's range, always the same."""
    sizes = np.array([n_states(variable) for variable in schema.variables])
    draws = stratified(N_COVERING_ROWS, len(sizes), seed=0)
    return rows_in_states(schema, (draws * sizes[:, None]).astype(int))
