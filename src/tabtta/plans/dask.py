"""Predictions on a Dask DataFrame, one partition a task."""

import pickle
import uuid
from typing import Any

import numpy as np
import pandas as pd

from tabtta.columns.schema import Schema, align
from tabtta.columns.synthetic import rows_with
from tabtta.columns.table import Column, as_table

_TRUTH = {"True": True, "False": False}


def predict_lazily(tta: Any, method: str, frame: Any, **kwargs: Any) -> Any:
    """Call a fitted wrapper's method on each partition of a Dask DataFrame.

    The result is lazy, and has the frame's index and partitions. It is a Series if the method
    gives one value a row, and otherwise a DataFrame whose columns are the classes, the numbered
    outputs, or those of `predict_spread`.
    """
    schema = tta.schema_
    names = schema.names if schema.named else None
    align(as_table(frame._meta), names, len(schema.columns), type(tta).__name__)
    # Dask's own made-up rows hold levels that a model may refuse.
    example = getattr(tta, method)(rows_with(schema, {}, 1), **kwargs)
    meta = _labelled(tta, method, example, pd.RangeIndex(1)).iloc[:0].set_axis(frame._meta.index)
    return frame.map_partitions(
        _predict_partition, as_task(tta), method, kwargs, meta, meta=meta, enforce_metadata=False
    )


def as_task(value: object) -> Any:
    """A single task that yields `value`, for many other tasks to share.

    A worker fetches the result once. Unlike scattered data, it is made again if its workers die.
    """
    import cloudpickle  # type: ignore[import-untyped]
    import dask

    key = f"model-{uuid.uuid4().hex}"
    return dask.delayed(pickle.loads)(cloudpickle.dumps(value), dask_key_name=key)


def _predict_partition(
    part: pd.DataFrame, tta: Any, method: str, kwargs: dict[str, Any], meta: Any
) -> Any:
    if len(part) == 0:
        return meta.set_axis(part.index)
    result = getattr(tta, method)(_as_fitted(part, tta.schema_), **kwargs)
    return _labelled(tta, method, result, part.index)


def _labelled(tta: Any, method: str, result: Any, index: pd.Index) -> Any:
    if isinstance(result, pd.DataFrame):
        return result.set_axis(index)
    if result.ndim == 1:
        return pd.Series(result, index, name="prediction" if method == "predict" else "score")
    classes = list(getattr(tta, "classes_", ()))
    return pd.DataFrame(
        result, index, pd.Index(classes) if len(classes) == result.shape[1] else None
    )


def _as_fitted(part: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Undo what Dask does to types. The partition itself may be shared, so it stays as it is."""
    part = part.copy(deep=False)
    by_name = dict(zip(schema.names, schema.columns, strict=True))
    for position, (name, values) in enumerate(part.items()):
        column = by_name[str(name)] if schema.named else schema.columns[position]
        if (restored := _restored(values, column)) is not values:
            part.isetitem(position, restored)
    return part


def _restored(values: pd.Series, column: Column) -> pd.Series:
    if column.dtype == "category":
        # Each partition may list its own levels, in its own order.
        known = pd.Index(column.categories)
        levels = values.astype("category").cat.remove_unused_categories()
        unseen = levels.cat.categories.difference(known, sort=False)
        return levels.cat.set_categories([*known, *unseen])
    if not isinstance(values.dtype, pd.StringDtype):
        return values
    # Dask turns every object column into strings with pd.NA, which scikit-learn refuses.
    cells = pd.Series(values.to_numpy(object, na_value=np.nan), values.index, object)
    if column.dtype == "boolean":
        return cells.map(lambda cell: _TRUTH.get(cell, cell))
    if column.dtype in ("integer", "float"):
        return cells.astype(float)
    return pd.to_datetime(cells) if column.dtype == "date" else cells
