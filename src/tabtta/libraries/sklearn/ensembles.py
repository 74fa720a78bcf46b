"""Meta-estimators that are really a forest or a booster, because they hold nothing but trees."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tabtta._utils.compat import empty_tree
from tabtta._utils.typing import Array
from tabtta.libraries.base import Function
from tabtta.libraries.sklearn import reader
from tabtta.libraries.sklearn.adapter import Forest
from tabtta.trees.flat import TreeModel, Trees, UnsupportedModel


class _OfTrees(Forest):
    @classmethod
    def applies_to(cls, estimator: Any) -> bool:
        members = getattr(estimator, "estimators_", None)
        return bool(members) and all(hasattr(_past_samplers(m), "tree_") for m in members or ())

    def singles(self) -> list[Any]:
        return [_past_samplers(member) for member in self.estimator.estimators_]

    def counted_trees(self, trees: Trees) -> int:
        return 0  # a member may have been fitted on resampled rows

    def constraints(self) -> dict[int, int] | None:
        found: dict[int, int] = {}
        for single, columns in zip(self.singles(), self._columns(), strict=True):
            own = Forest(single, None).constraints() or {}
            found |= {int(columns[j]): sign for j, sign in own.items()}
        return found

    def _columns(self) -> list[Array]:
        """For each tree, the columns that it takes."""
        every = [np.arange(self.estimator.n_features_in_)] * len(self.estimator.estimators_)
        return list(getattr(self.estimator, "estimators_features_", every))

    @cached_property
    def booster(self) -> Any:
        """A random forest of these trees, each of which then takes every column and class."""
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        n_classes, n_features = self.n_classes(), self.estimator.n_features_in_
        singles = self._stock_singles()
        forest = (RandomForestClassifier if n_classes else RandomForestRegressor)(len(singles))
        forest.estimator_, forest.n_features_in_ = forest.estimator, n_features
        forest.n_outputs_ = singles[0].n_outputs_
        forest.estimators_ = [
            _widened(single, columns, n_features, self._class_places(single), n_classes)
            for single, columns in zip(singles, self._columns(), strict=True)
        ]
        forest._n_samples = getattr(self.estimator, "_n_samples", None)
        if n_classes:
            forest.classes_, forest.n_classes_ = self.estimator.classes_, n_classes
        if hasattr(self.estimator, "feature_names_in_"):
            forest.feature_names_in_ = self.estimator.feature_names_in_
        return forest

    def _class_places(self, single: Any) -> Any:
        return single.classes_.astype(int) if self.n_classes() else None

    def read(self) -> TreeModel:
        return reader.read_forest(self.booster, self.booster.estimators_, self.feature_names())


class BaggedTrees(_OfTrees):
    classes = "BaggingClassifier BaggingRegressor"


class AdaBoostedTrees(_OfTrees):
    """Each tree votes for one of two classes, and the margin is twice the weighted mean vote."""

    classes = "AdaBoostClassifier"
    is_forest = False

    def _class_places(self, single: Any) -> Any:
        return np.searchsorted(self.estimator.classes_, single.classes_)

    def read(self) -> TreeModel:
        if self.n_classes() != 2:
            raise UnsupportedModel("AdaBoost's trees are read only for two classes")
        model, weights = super().read(), self.estimator.estimator_weights_
        trees = model.trees
        shares = np.concatenate([single.tree_.value[:, 0] for single in self.booster.estimators_])
        step = np.repeat(2 * weights[: trees.n_trees] / weights.sum(), np.diff(trees.offsets))
        value = np.where(shares.argmax(axis=1) == 1, step, -step)[:, None]
        encode = replace(model.encode, allow_nan=False)
        return replace(model, trees=replace(trees, value=value), encode=encode, is_forest=False)

    def _margin_function(self) -> Function | None:
        return self.estimator.decision_function if self.n_classes() == 2 else None

    def raw_output(self, X: Any) -> Array:
        return np.asarray(self.estimator.decision_function(X))


def _past_samplers(member: Any) -> Any:
    """imbalanced-learn puts a sampler before each tree."""
    *before, last = [step for _, step in getattr(member, "steps", [(None, member)])]
    return last if all(hasattr(step, "fit_resample") for step in before) else member


def _widened(single: Any, columns: Array, n_features: int, places: Any, n_classes: int) -> Any:
    """A copy of a tree that took these columns, and whose classes have these places."""
    twin, state = copy.copy(single), single.tree_.__getstate__()
    nodes, values = state["nodes"].copy(), state["values"]
    splits = nodes["left_child"] >= 0
    nodes["feature"][splits] = np.asarray(columns)[nodes["feature"][splits]]
    if n_classes:
        values = np.zeros((len(nodes), 1, n_classes))
        values[:, :, places] = state["values"]
        twin.classes_, twin.n_classes_ = np.arange(n_classes, dtype=float), n_classes
    widths = np.full(single.n_outputs_, max(n_classes, 1), np.intp)
    twin.tree_ = empty_tree(single.tree_, n_features, widths)
    twin.tree_.__setstate__(state | {"nodes": nodes, "values": values})
    twin.n_features_in_ = n_features
    return twin
