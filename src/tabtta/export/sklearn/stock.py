"""Copy a user's steps, making sure that the copy loads wherever their packages are installed."""

import copy
import io
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

from sklearn.compose import ColumnTransformer

from tabtta.preprocessing.lineage import follow

_STOCK = {"sklearn", "numpy", "scipy", "pandas", "joblib", *sys.stdlib_module_names}


def stock_copy(steps: Sequence[Any], names: Sequence[str] | None, n_columns: int) -> list[Any]:
    """A deep copy of the steps. Raises ValueError if one holds code from no installed package."""
    steps = copy.deepcopy(list(steps))
    visited = [step for step, _ in follow(steps, names, n_columns).visits]
    for step in visited:
        if getattr(step, "copy", None) is False:  # later branches need the raw values too
            step.copy = True
        if isinstance(step, ColumnTransformer):
            # A function that chose the columns has done its work, and may be a lambda.
            step.transformers = [
                (name, branch, chosen if callable(given) else given)
                for (name, branch, given), (_, _, chosen) in zip(
                    step.transformers, step.transformers_, strict=False
                )
            ]
    # Inner steps first, so that the error names the one at fault.
    for step in reversed(visited):
        _Inspector(step).dump(step)
    return steps


class _Inspector(pickle.Pickler):
    """Pickling meets every class and function that loading would have to import."""

    def __init__(self, step: Any) -> None:
        super().__init__(io.BytesIO())
        self.step = step

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType) and not _is_installed(obj.__module__):
            raise ValueError(
                f"The step {type(self.step).__name__} cannot be exported: it holds "
                f"{obj.__module__}.{obj.__qualname__}, which is in no installed package. "
                "Replace it, or deploy the model with a saved plan."
            )
        return NotImplemented


def _is_installed(module: str) -> bool:
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
    if package in _STOCK:
        return True
    folders = {"site-packages", "dist-packages"}
    return package not in ("tabtta", "__main__") and not folders.isdisjoint(Path(file or "").parts)
