"""What a fitted model needs of its columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabtta._typing import Array
from tabtta.cli.tables import Want
from tabtta.models.hints import read_hints
from tabtta.models.pipelines import finals, library


def known_types(model: Any, names: Sequence[str]) -> dict[str, Want]:
    """The columns that the model treats as categorical. A file cannot tell "01" from 1."""
    ends = finals(model)
    native = any(map(_takes_category_dtype, ends))
    wants = {}
    for position, levels in read_hints(model, names, len(names)).categorical.items():
        want = Want("category", levels)
        if "catboost" in map(library, ends) and not levels:
            # It hashes a level's text, so 1 and "1" are the same to it.
            wants[names[position]] = Want("string")
        elif native:
            wants[names[position]] = want
        elif levels:
            wants[names[position]] = Want(
                "integer" if want.cells == "float" else want.cells, levels
            )
    return wants


def _takes_category_dtype(final: Any) -> bool:
    """Whether the final estimator tells its categorical columns by their pandas type."""
    if library(final) == "lightgbm":
        return bool(getattr(final, "booster_", final).pandas_categorical)
    if library(final) == "xgboost":
        booster = final.get_booster() if hasattr(final, "get_booster") else final
        return "c" in (booster.feature_types or ())
    by_dtype = isinstance(getattr(final, "categorical_features", None), str)
    return by_dtype and getattr(final, "is_categorical_", None) is not None


@contextmanager
def locating_errors(path: Path, X: pd.DataFrame, rows: Array) -> Iterator[None]:
    """Add to a model's refusal what it leaves out: the file, and the cell if that can be told."""
    try:
        yield
    except ValueError as error:
        first_line = str(error).strip().partition("\n")[0]
        for word, test in (("inf", np.isinf), ("NaN", np.isnan)):
            if f"contains {word}" not in first_line:
                continue
            for name, values in X.select_dtypes("floating").items():
                if len(found := np.flatnonzero(test(values))):
                    raise ValueError(
                        f"{path}, row {rows[found[0]]}, column {name!r}: {first_line} "
                        "The model needs a finite number there"
                    ) from error
        raise ValueError(f"{path}: {error}") from error
