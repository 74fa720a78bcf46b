"""Reading scikit-learn's trees, forests and two boosters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from tabtta._utils.compat import allows_nan
from tabtta._utils.typing import Array
from tabtta.columns.matrix import Codes, codes_of, require_columns, to_matrix
from tabtta.trees.assembly import Tree, assemble, bitset_members
from tabtta.trees.flat import Encoding, TreeModel, Trees, UnsupportedModel


class _TreeEncoder(Encoding):
    def __call__(self, X: Any) -> Array:
        require_columns(X, self.n_features, self.names)
        with np.errstate(over="ignore"):
            features = to_matrix(X, np.float32, parse=True)
        allow_nan = self.allow_nan and not issparse(X)
        refused = np.isinf(features) if allow_nan else ~np.isfinite(features)
        if refused.any():
            row, j = np.argwhere(refused)[0]
            found = "NaN" if np.isnan(features[row, j]) else "infinity or a value beyond float32"
            raise ValueError(
                f"Column {self.names[j] if self.names else int(j)!r} contains {found}, "
                "which this model does not accept; replace those values."
            )
        return features


class _HistogramEncoder(Encoding):
    def __call__(self, X: Any) -> Array:
        require_columns(X, self.n_features, self.names)
        if issparse(X):
            raise ValueError("X is sparse, which histogram boosting refuses; pass X.toarray().")
        return to_matrix(X, np.float64, self.codes, parse=True)


def read_forest(estimator: Any, singles: list[Any], names: list[str] | None) -> TreeModel:
    if np.any(getattr(estimator, "is_categorical_", None)):
        raise UnsupportedModel("its trees split on categories themselves")
    columns = slice(None)
    width = estimator.n_outputs_
    if hasattr(estimator, "classes_"):
        if estimator.n_outputs_ > 1:
            raise UnsupportedModel("it classifies several targets at once")
        width = len(estimator.classes_)
        if width == 2:
            columns, width = slice(1, 2), 1
    # A bootstrap tree counts only its distinct rows, so the forest's own record is needed.
    n_rows = getattr(estimator, "_n_samples", None) or singles[0].tree_.n_node_samples[0]
    trees = _flatten(
        singles, 1 / len(singles), columns, n_rows, np.zeros(len(singles)), np.zeros(width)
    )
    n_features = estimator.n_features_in_
    encode = _TreeEncoder(
        n_features=n_features, precision=np.float32, names=names, allow_nan=allows_nan(singles[0])
    )
    return TreeModel(trees, encode, n_features, is_forest=True)


def read_gradient_boosting(
    estimator: Any, singles: list[Any], names: list[str] | None
) -> TreeModel:
    from sklearn.dummy import DummyClassifier, DummyRegressor

    init = estimator.init_
    if not (
        (isinstance(init, str) and init == "zero")
        or type(init) is DummyRegressor
        or (type(init) is DummyClassifier and init.strategy != "stratified")
    ):
        raise UnsupportedModel(f"it starts from the predictions of a {type(init).__name__}")
    n_features = estimator.n_features_in_
    stages = estimator.estimators_[: estimator.n_estimators_]
    trees = _flatten(
        singles[: stages.size],
        estimator.learning_rate,
        slice(None),
        round(stages[0, 0].tree_.n_node_samples[0] / estimator.subsample),
        np.tile(np.arange(stages.shape[1]), len(stages)),
        estimator._raw_predict_init(np.zeros((1, n_features), np.float32))[0],
    )
    encode = _TreeEncoder(n_features=n_features, precision=np.float32, names=names, allow_nan=False)
    return TreeModel(trees, encode, n_features, is_forest=False)


def read_histogram_boosting(estimator: Any, names: list[str] | None) -> TreeModel:
    n_features = estimator.n_features_in_
    source = np.arange(n_features)
    codes: dict[int, Codes] = {}
    if estimator.is_categorical_ is not None:
        # The model moves its category columns to the front, and codes their sorted labels.
        source = np.argsort(~estimator.is_categorical_, kind="stable")
        labels = estimator._preprocessor.named_transformers_["encoder"].categories_
        for j, known in zip(source.tolist(), labels, strict=False):
            codes[j] = codes_of(label for label in known.tolist() if label == label)
    trees = [
        _histogram_tree(predictor, source, output)
        for iteration in estimator._predictors
        for output, predictor in enumerate(iteration)
    ]
    encode = _HistogramEncoder(
        n_features=n_features, precision=np.float64, names=names, categorical=(*codes,), codes=codes
    )
    flat = assemble(trees, estimator._baseline_prediction)
    return TreeModel(flat, encode, n_features, is_forest=False)


def _histogram_tree(predictor: Any, source: Array, output: int) -> Tree:
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"].astype(bool)
    return Tree(
        feature=source[nodes["feature_idx"]],
        threshold=nodes["num_threshold"],
        left=np.where(is_leaf, -1, nodes["left"].astype(np.int64)),
        right=nodes["right"].astype(np.int64),
        missing_left=nodes["missing_go_to_left"],
        value=nodes["value"],
        count=nodes["count"],
        output=output,
        categories={
            node: bitset_members(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
            for node in np.flatnonzero(nodes["is_categorical"]).tolist()
        },
    )


def _flatten(
    singles: Sequence[Any], weight: float, columns: slice, n_rows: int, output: Array, base: Array
) -> Trees:
    """Forests run to millions of nodes, so each tree is written straight into its place."""
    offsets = np.cumsum([0, *(single.tree_.node_count for single in singles)], dtype=np.int64)
    n_nodes = int(offsets[-1])
    if n_nodes > np.iinfo(np.int32).max:
        raise UnsupportedModel(f"it has {n_nodes} nodes, more than 32-bit indices can address")
    width = singles[0].tree_.value[0].ravel()[columns].size
    feature, left, right = (np.empty(n_nodes, np.int32) for _ in range(3))
    threshold, value = np.empty(n_nodes), np.empty((n_nodes, width))
    missing_left, count = np.empty(n_nodes, bool), np.empty(n_nodes, np.float32)
    for single, start, stop in zip(singles, offsets.tolist(), offsets[1:].tolist(), strict=False):
        tree, nodes = single.tree_, slice(start, stop)
        feature[nodes] = tree.feature
        np.maximum(feature[nodes], -1, out=feature[nodes])
        threshold[nodes] = tree.threshold
        left[nodes], right[nodes] = tree.children_left, tree.children_right
        shift = (left[nodes] >= 0) * np.int32(start)
        left[nodes] += shift
        right[nodes] += shift
        missing_left[nodes] = tree.missing_go_to_left
        np.multiply(tree.value.reshape(stop - start, -1)[:, columns], weight, out=value[nodes])
        weights = tree.weighted_n_node_samples
        np.multiply(weights, n_rows / weights[0], out=count[nodes])
    return Trees(
        offsets=offsets,
        feature=feature,
        threshold=threshold,
        left=left,
        right=right,
        missing_left=missing_left,
        category_set=np.full(n_nodes, -1, np.int32),
        sets=np.zeros((0, 1), bool),
        value=value,
        count=count,
        output=output.astype(np.int32),
        base=np.array(base, np.float64),
    )
