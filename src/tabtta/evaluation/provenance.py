"""What someone needs to know to repeat a result."""

import platform
import sys
from importlib.metadata import version
from typing import Any

import joblib
import pandas as pd

import tabtta
from tabtta.columns.data import LabelledData
from tabtta.evaluation.tuned_lightgbm import CANDIDATES, TunedLightGBM
from tabtta.libraries import library_of
from tabtta.preprocessing import pipelines


def versions(model: Any) -> dict[str, str]:
    """The versions of Python, of the numeric libraries and of the model's own."""
    model = model[0] if isinstance(model, list) else model
    model = model.estimator if isinstance(model, TunedLightGBM) else model
    found = {"tabtta": tabtta.__version__, "Python": platform.python_version()}
    found |= {name: version(name) for name in ("scikit-learn", "numpy", "scipy", "pandas", "numba")}
    final = pipelines.split(model)[1]
    library = library_of(final).package or type(final).__module__.partition(".")[0]
    if library != "sklearn" and hasattr(sys.modules.get(library), "__version__"):
        found[library] = str(sys.modules[library].__version__)
    return found


def fingerprint(rows: LabelledData) -> str:
    """A hash of the rows' contents, which does not depend on how a frame is laid out in memory."""
    X, y = rows.X, rows.y
    if rows.table.names is not None:
        frame = rows.table.to_pandas()
        kinds = [
            (repr(name), str(dtype), repr(list(getattr(dtype, "categories", ()))))
            for name, dtype in frame.dtypes.items()
        ]
        cells = pd.util.hash_pandas_object(frame, index=False).to_numpy()
        X = (type(X).__module__, repr(kinds), cells)
    if y.dtype.kind in "OU":
        y = pd.util.hash_array(y.astype(object))
    groups = None if rows.groups is None else rows.units
    return str(joblib.hash((X, y, rows.weight, groups, rows.time)))


def describe_model(model: Any) -> dict[str, str]:
    if isinstance(model, list):
        return {"fold models": str(len(model))} | describe_model(model[0])
    if isinstance(model, TunedLightGBM) and not hasattr(model, "best_estimator_"):
        search = (
            f"the best of {len(CANDIDATES)} candidates, stopped early, by {model.cv} inner folds"
        )
        return describe_model(model.estimator) | {"model tuning": search}
    steps, final = pipelines.split(model)
    described = {"model": _one_line(final)}
    if steps:
        described["preprocessing"] = "; ".join(map(_one_line, steps))
    return described


def describe_rows(rows: LabelledData) -> dict[str, str]:
    given = [name for name in ("weight", "groups", "time") if getattr(rows, name) is not None]
    return {"given for each row": ", ".join(["target", *given]), "data hash": fingerprint(rows)}


def describe_parameters(params: dict[str, Any]) -> str:
    shown = {name: _one_line(value) for name, value in params.items() if name != "cv"}
    if "cv" in params:
        cv = params["cv"]
        shown["cv"] = f"{len(cv)} given folds" if isinstance(cv, list | tuple) else _one_line(cv)
    return ", ".join(f"{name}={value}" for name, value in shown.items()) or "defaults"


def _one_line(value: Any) -> str:
    return " ".join(repr(value).split())
