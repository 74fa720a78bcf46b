"""Holding an export against the engine, on the rows most likely to differ."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tabtta.columns.matrix import is_pandas_dataframe
from tabtta.columns.schema import Category, Schema
from tabtta.columns.table import Change, Table, as_table
from tabtta.export.writers import refusal
from tabtta.models.outputs import own_response
from tabtta.plans.predictor import Predictor

_TOLERANCE = 1e-4  # of the largest prediction: a library may add thousands of trees in float32
_COPIES, _FIXED_SHARE = 4, 0.25


def verify(exported: Any, baked: Predictor) -> None:
    """Raise ValueError unless the export predicts as the baked engine does."""
    outputs = baked.plan.outputs
    with warnings.catch_warnings(action="ignore"):
        for table in _tables(baked):
            wanted = baked.respond(table, outputs.main, 1)
            found = own_response(exported, outputs, outputs.main, table.native)
            if not np.allclose(found, wanted, rtol=0, atol=_TOLERANCE * np.abs(wanted).max()):
                largest = np.abs(found - wanted).max()
                raise refusal(f"as written, its trees miss the wrapper's by up to {largest:.2g}")


def _tables(baked: Predictor) -> Iterator[Table]:
    """The check rows, and those of their copies with fixed cells that the model takes."""
    plan, absent = baked.plan, baked.plan.schema.absent_is_missing
    yield (plain := as_table(plan.check_rows, absent_is_missing=absent))
    for rows in _with_fixed_cells(plain, plan.schema):
        try:
            own_response(baked.models[0], plan.outputs, plan.outputs.main, rows)
        except Exception:  # each library has error classes of its own
            continue
        yield as_table(rows, absent_is_missing=absent)


def _with_fixed_cells(plain: Table, schema: Schema) -> Iterator[Any]:
    """Copies with special codes, with gaps among the numbers, and with gaps among the labels."""
    rng, shape = np.random.default_rng(0), (_COPIES, len(plain))
    columns = [(j, variable) for variable in schema.variables for j in variable.columns]
    labelled = [j for j, variable in columns if isinstance(variable, Category)]

    def scattered(codes: Sequence[Any]) -> Change:
        picks, own = rng.integers(len(codes), size=shape), np.arange(len(plain)) + len(codes)
        return Change(np.array(codes), np.where(rng.random(shape) < _FIXED_SHARE, picks, own))

    numbers = [(j, variable) for j, variable in columns if j not in labelled]
    yield plain.stack(_COPIES, {j: scattered(v.special) for j, v in numbers if v.special})
    yield plain.stack(_COPIES, {j: scattered([np.nan]) for j, _ in numbers})
    if labelled and is_pandas_dataframe(rows := plain.stack(_COPIES, {})):
        for j in labelled:
            rows.isetitem(j, rows.iloc[:, j].mask(rng.random(len(rows)) < _FIXED_SHARE))
        yield rows
