"""Each library's writer, and what can be told of an export before there is one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabtta.export import catboost, lightgbm, xgboost
from tabtta.export.rounds import Rounds
from tabtta.export.sklearn import boosting
from tabtta.libraries import library_of
from tabtta.libraries.base import Adapter
from tabtta.libraries.catboost.adapter import CatBoost
from tabtta.libraries.lightgbm.adapter import LightGBM
from tabtta.libraries.sklearn.adapter import GradientBoosting, HistogramBoosting
from tabtta.libraries.xgboost.adapter import XGBoost
from tabtta.models.structure import inner_models
from tabtta.preprocessing.pipelines import split

# The meta-estimators that hold one model and only act on its answer.
_SHELLS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV", "TransformedTargetRegressor")


@dataclass(frozen=True)
class Writer:
    write: Callable[[Any, Rounds], Any]  # a copy of a booster with other trees
    save: Callable[[Any, Path], None] | None = None  # to the library's own kind of file
    n_leaves: Callable[[Any], int] | None = None  # where writing changes their number


WRITERS: dict[type[Adapter], Writer] = {
    LightGBM: Writer(lightgbm.write, lightgbm.save),
    XGBoost: Writer(xgboost.write, xgboost.save),
    CatBoost: Writer(catboost.write, catboost.save, catboost.n_leaves),
    GradientBoosting: Writer(boosting.write_gradient),
    HistogramBoosting: Writer(boosting.write_histogram),
}


def refusal(reason: object) -> ValueError:
    return ValueError(
        f"The model cannot be exported: {reason}. Deploy it with a plan instead: see save()."
    )


def taken_apart(model: Any) -> tuple[list[Any], list[Any], Any]:
    """An exportable model's shells from the outside in, its steps, and its forest or booster."""
    shells: list[Any] = []
    steps, final = split(model)
    while type(final).__name__ in _SHELLS and (inner := inner_models(final)):
        more, within = split(inner[0][0])
        shells, steps, final = [*shells, final], steps + more, within
    library = library_of(final)
    is_forest = library.is_forest and hasattr(library.booster, "bootstrap")
    if not (is_forest or type(library) in WRITERS):
        raise refusal(
            "only LightGBM, XGBoost, CatBoost and scikit-learn's forests and boosters can be, "
            f"not a {type(final).__name__}"
        )
    if isinstance(library, CatBoost) and final.get_cat_feature_indices():
        raise refusal("CatBoost's format cannot redraw a category's level in one tree alone")
    return shells, steps, final


def export_suffixes(model: Any) -> tuple[str, ...]:
    """The library's own kinds of file that can hold this fitted model's export, as a pickle can.

    Raises ValueError if no wrapper of the model could be exported.
    """
    shells, steps, final = taken_apart(model)
    return () if shells or steps else library_of(final).suffixes


def save_export(exported: Any, path: Path) -> None:
    """Write an export to a file with one of its `export_suffixes`."""
    if path.suffix.lower() not in export_suffixes(exported):
        raise ValueError(
            f"A {type(exported).__name__} cannot be saved as {path.name}; name the file .joblib."
        )
    save = WRITERS[type(library_of(exported))].save
    assert save is not None
    save(exported, path)
