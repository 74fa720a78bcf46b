"""scikit-learn's trees, forests and two boosters, and every estimator without an adapter."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.libraries.base import Adapter, Function, Params, listed, openmp_threads
from tabtta.libraries.sklearn import reader
from tabtta.libraries.sklearn.losses import loss_of
from tabtta.losses import Loss
from tabtta.trees.flat import TreeModel, Trees, UnsupportedModel


class Estimator(Adapter):
    title = "scikit-learn"

    def loss(self) -> Loss:
        classifies = self.n_classes() > 0 or hasattr(self.estimator, "predict_proba")
        return loss_of(self.estimator, classifies)


class _OfSingleTrees(Estimator):
    package = "sklearn"

    def singles(self) -> list[Any]:
        """Its single trees, in the order of the flat form."""
        found = getattr(self.estimator, "estimators_", [self.estimator])
        return list(found.flat if isinstance(found, np.ndarray) else found)

    def recorded_rows(self, trees: Trees, tree: int) -> Array:
        # The counts in the flat form are weighted.
        return np.asarray(self.singles()[tree].tree_.n_node_samples)

    def _stock_singles(self) -> list[Any]:
        singles = self.singles()
        # Members of one class with the same attributes are of one kind, and each check is slow.
        for single in {(type(s), *getattr(s, "__dict__", ())): s for s in singles}.values():
            own = (cls for cls in type(single).__mro__ if cls.__module__.startswith("sklearn.tree"))
            if (stock := next(own, None)) is None or Forest(single, stock).own_method:
                raise UnsupportedModel("it holds members that are not scikit-learn's own trees")
        return singles


class Forest(_OfSingleTrees):
    classes = """
        DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor
        RandomForestClassifier RandomForestRegressor ExtraTreesClassifier ExtraTreesRegressor
    """
    is_forest = True

    def read(self) -> TreeModel:
        return reader.read_forest(self.estimator, self._stock_singles(), self.feature_names())

    def raw_output(self, X: Any) -> Array:
        if not self.n_classes():
            return self.predict(X)
        proba = np.asarray(self.estimator.predict_proba(X))
        return proba[:, 1] if proba.shape[1] == 2 else proba

    def samples_uniformly(self) -> bool:
        is_bagged = getattr(self.estimator, "bootstrap", False)
        return not is_bagged or getattr(self.estimator, "_sample_weight", None) is None


class GradientBoosting(_OfSingleTrees):
    classes = "GradientBoostingClassifier GradientBoostingRegressor"

    def read(self) -> TreeModel:
        singles = self._stock_singles()
        return reader.read_gradient_boosting(self.estimator, singles, self.feature_names())

    def _margin_function(self) -> Function:
        # No loss of the regressor has a link, so its prediction is its margin.
        margin: Function = getattr(self.estimator, "decision_function", self.predict)
        return margin


class HistogramBoosting(Estimator):
    package = "sklearn"
    classes = "HistGradientBoostingClassifier HistGradientBoostingRegressor"

    def categories(self) -> dict[int, Sequence[Any]]:
        if self.estimator.is_categorical_ is None:
            return {}
        positions = self.estimator.is_categorical_.nonzero()[0].tolist()
        try:
            levels = self.estimator._preprocessor.named_transformers_["encoder"].categories_
        except (AttributeError, KeyError):  # the attribute is private, and may move
            return dict.fromkeys(positions, ())
        return dict(zip(positions, map(listed, levels), strict=True))

    def takes_category_dtype(self) -> bool:
        by_dtype = isinstance(self.estimator.categorical_features, str)
        return by_dtype and self.estimator.is_categorical_ is not None

    def read(self) -> TreeModel:
        return reader.read_histogram_boosting(self.estimator, self.feature_names())

    def _margin_function(self) -> Function | None:
        if self.n_classes():
            return lambda X: np.asarray(self.estimator.decision_function(X))
        # The regressor has no public way to stop short of its link.
        raw = getattr(self.estimator, "_raw_predict", None)
        return None if raw is None else lambda X: np.asarray(raw(X)[:, 0])

    def threads(self) -> int:
        return openmp_threads()

    def refit_parameters(self) -> Params:
        # Nothing records whether it stopped by rows of its own, or by others that it was given.
        return {"max_iter": self.estimator.n_iter_, "early_stopping": False}
