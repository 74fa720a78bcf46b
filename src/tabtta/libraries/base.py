"""What an adapter tells of a model. The defaults follow scikit-learn's conventions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from inspect import getattr_static
from pathlib import Path
from typing import Any, ClassVar

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_info

from tabtta._utils.typing import Array
from tabtta.losses import Loss
from tabtta.trees.flat import TreeModel, Trees, UnsupportedModel

Function = Callable[[Any], Array]  # of a table
Params = dict[str, Any]

# What comes of asking for a record that another release keeps in another form.
FORMAT_ERRORS = (AttributeError, LookupError, TypeError, ValueError)
CUSTOM_LOSS = Loss.unknown("it was trained on a custom objective")
OFFSET_LOSS = Loss.unknown("it was fitted with an offset, which its predictions leave out")
_PREDICTION_METHODS = (
    "predict", "predict_proba", "decision_function", "inplace_predict",
    "_predict", "_raw_predict", "_preprocess_X", "_validate_X_predict",
)  # fmt: skip


class Adapter(ABC):
    """One estimator, seen through what is known of its library."""

    package: ClassVar[str] = ""  # empty for an estimator that is no known tree model
    title: ClassVar[str] = ""
    classes: ClassVar[str] = ""  # the names of the package's model classes
    suffixes: ClassVar[tuple[str, ...]] = ()  # of its own model files
    is_forest: ClassVar[bool] = False
    absent_is_missing: ClassVar[bool] = False  # of the entries that a sparse matrix does not store
    hashes_levels: ClassVar[bool] = False  # by their text, so it keeps no list and takes no gap
    records_weights: ClassVar[bool] = False  # its nodes hold sums of weights, not counts of rows
    forgets_parameters: ClassVar[bool] = False  # when it is saved to its own kind of file

    def __init__(self, estimator: Any, stock: type | None) -> None:
        self.estimator = estimator
        self.stock = stock  # the library's class that the estimator is, or inherits from

    @classmethod
    def applies_to(cls, estimator: Any) -> bool:
        """Whether it serves this estimator, which is of one of its `classes`."""
        return True

    @staticmethod
    def load(path: Path) -> Any:
        """The model in a file with one of the `suffixes`."""
        raise NotImplementedError

    @property
    def is_bare(self) -> bool:
        """Whether it is a library's Booster, with no scikit-learn interface."""
        return self.stock is not None and self.stock.__name__ == "Booster"

    @property
    def booster(self) -> Any:
        """The object that holds the trees."""
        return self.estimator

    @property
    def own_method(self) -> str | None:
        """A step of prediction in which the estimator departs from the library's class."""
        for name in _PREDICTION_METHODS:
            own, stock = (getattr_static(each, name, None) for each in (self.estimator, self.stock))
            if own is not stock:
                return name
        return None

    def is_fitted(self) -> bool:
        """One that gives no way to tell is taken to be."""
        if hasattr(self.estimator, "__sklearn_is_fitted__"):
            return bool(self.estimator.__sklearn_is_fitted__())
        if isinstance(self.estimator, BaseEstimator) and hasattr(self.estimator, "fit"):
            try:
                check_is_fitted(self.estimator)
            except NotFittedError:
                return False
        return True

    # Its input.

    def feature_names(self) -> list[str] | None:
        """None if it was fitted without names."""
        names = getattr(self.estimator, "feature_names_in_", None)
        return None if names is None else [str(name) for name in names]

    def spelling(self, name: str) -> str:
        """A column's name as the model stores it."""
        return name

    def n_features(self) -> int | None:
        width = getattr(self.estimator, "n_features_in_", None)
        return None if width is None else int(width)

    def categories(self) -> dict[int, Sequence[Any]]:
        """The levels of each feature that it treats as categorical; empty where not known."""
        return {}

    def takes_category_dtype(self) -> bool:
        """Whether it tells its categorical columns by their pandas type."""
        return False

    def unplaced_levels(self) -> list[list[Any]]:
        """The levels of each pandas category in turn, if it keeps them without their columns."""
        return []

    def feature_ranges(self) -> dict[int, tuple[float, float]]:
        """The least and greatest training value of each feature for which it keeps them."""
        return {}

    def missing_marker(self) -> Any:
        """The value that it reads as missing, besides NaN."""
        return None

    # Its output.

    def n_classes(self) -> int:
        """Zero for a regressor."""
        classes = getattr(self.estimator, "classes_", None)
        return 0 if classes is None else len(classes)

    def predict(self, X: Any) -> Array:
        """Its ordinary prediction on a table, which a bare Booster's own method may not take."""
        return np.asarray(self.estimator.predict(X))

    def margin_function(self) -> Function | None:
        """A booster's output before its link: (rows,) for one output, else (rows, outputs)."""
        return None if self.own_method else self._margin_function()

    def _margin_function(self) -> Function | None:
        return None

    def raw_output(self, X: Any) -> Array:
        """What its trees add up to, by the library's own arithmetic."""
        margin = self._margin_function()
        assert margin is not None
        return margin(X)

    def probability_function(self) -> Function | None:
        """A classifier's probabilities, if its own method gives margins or class numbers instead.

        Raises TypeError if there is no known way from those to probabilities.
        """
        return None

    def _no_probabilities(self, objective: str) -> TypeError:
        return TypeError(
            f"With {objective}, {type(self.estimator).__name__} gives margins, not probabilities. "
            "Wrap a function that returns probabilities, or wrap its Booster as a regressor and "
            "pass scoring."
        )

    def read(self) -> TreeModel:
        """Its trees. Call `reading.read_trees`, which first checks that they can be read."""
        raise UnsupportedModel(
            f"{type(self.estimator).__name__} is not one of the tree models that can be read"
        )

    # Its training.

    @abstractmethod
    def loss(self) -> Loss:
        """What it was trained to minimise."""

    def class_weights(self, y: Array) -> Array | None:
        """The weight that it gave each class by itself. `y` holds its training rows' classes."""
        given = getattr(self.estimator, "class_weight", None)
        if not self.n_classes() or not isinstance(given, str | dict):
            return None
        if isinstance(given, dict):
            return np.array([given.get(label, 1.0) for label in self.estimator.classes_], float)
        weights, present = np.ones(self.n_classes()), np.unique(y)
        weights[present] = compute_class_weight("balanced", classes=present, y=y)
        return weights

    def constraints(self) -> dict[int, int] | None:
        """The direction, 1 or -1, of each monotone feature. None if it has lost that record."""
        given = getattr(self.estimator, "__dict__", {}).get("monotonic_cst")
        if isinstance(given, dict):
            given = [given.get(name, 0) for name in self.feature_names() or ()]
        return directions(() if given is None else given)

    def counted_trees(self, trees: Trees) -> int:
        """How many of its first trees record their rows, up to each row's own weight."""
        return trees.n_trees

    def recorded_rows(self, trees: Trees, tree: int) -> Array:
        """The training rows in each node of one tree; their weight under `records_weights`."""
        return trees.count[trees.offsets[tree] : trees.offsets[tree + 1]]

    def samples_uniformly(self) -> bool:
        """Whether every row had the same chance to be drawn for a tree."""
        return True

    def splits_at_values(self) -> bool | None:
        """Whether each threshold is just below a training value; None if it may be."""
        return False

    # Fitting it again.

    def threads(self) -> int:
        """How many threads it predicts with."""
        n_jobs = getattr(self.estimator, "n_jobs", None)
        return int(joblib.effective_n_jobs(n_jobs)) if isinstance(n_jobs, int) and n_jobs else 1

    def thread_limit(self, n_threads: int) -> Params:
        """The parameters to set, if it ignores the process's OpenMP limit."""
        return {}

    def can_refit(self) -> bool:
        return hasattr(self.estimator, "fit") and hasattr(self.estimator, "get_params")

    def keeps_parameters(self) -> bool:
        """Whether it still knows how it was trained."""
        return True

    def unfitted_copy(self) -> Any:
        return clone(self.estimator)

    def refit_parameters(self) -> Params:
        """What a copy needs in place of the stopping rule and arguments of the model's fit."""
        return {}

    def refit_arguments(self) -> Params:
        """Arguments of `fit` that the parameters cannot always stand in for."""
        return {}

    def train_like(self, X: Any, y: Array, weight: Array | None) -> Any:
        """A new bare Booster, trained on these rows as this one was on its own."""
        raise NotImplementedError


def directions(signs: Any) -> dict[int, int]:
    return {j: int(sign) for j, sign in enumerate(signs) if int(sign)}


def listed(levels: Any) -> list[Any]:
    """NumPy would list times in nanoseconds as integers."""
    return list((pd.Index(levels) if levels.dtype.kind in "mM" else levels).tolist())


def not_understood(objective: str) -> Loss:
    return Loss.unknown(f"its objective, {objective}, is not one of those that are understood")


def openmp_threads(n_jobs: Any = None) -> int:
    """A booster with no number of its own counts as keeping to the process's OpenMP limit."""
    if isinstance(n_jobs, int) and n_jobs > 0:
        return n_jobs
    limits = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"]
    return int(min([joblib.cpu_count(), *limits]))
