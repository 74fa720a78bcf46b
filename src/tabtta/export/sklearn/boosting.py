"""Put baked trees into a copy of one of scikit-learn's two boosters."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from tabtta._utils.typing import Array
from tabtta.export.rounds import Nodes, Rounds, bit_words
from tabtta.export.sklearn.forest import with_nodes

_OF_TRAINING = ("oob_improvement_", "oob_scores_", "oob_score_")
_BITSET_WORDS = 8


def write_gradient(estimator: Any, baked: Rounds) -> Any:
    single = estimator.estimators_[0, 0]
    blank = single.tree_.__getstate__()["nodes"].dtype
    stages = np.empty((len(baked.rounds), len(baked.rounds[0])), object)
    for k, tree in enumerate(baked.trees):
        nodes, is_leaf = np.zeros(len(tree.left), blank), tree.left < 0
        nodes["left_child"], nodes["right_child"] = tree.left, tree.right
        nodes["feature"] = np.where(is_leaf, -2, tree.feature)
        nodes["threshold"] = np.where(is_leaf, -2, tree.threshold)
        nodes["n_node_samples"] = nodes["weighted_n_node_samples"] = tree.count
        nodes["impurity"] = _squares_below(tree) / tree.count
        shape = {"node_count": len(nodes), "max_depth": int(tree.depth[-1])}
        stages.flat[k] = with_nodes(single, nodes, tree.value[:, None], baked.n_features, **shape)

    result = _copy_with(estimator, baked, estimators_=stages, train_score_=np.zeros(0))
    result.n_estimators = result.n_estimators_ = len(stages)
    result.learning_rate = 1.0  # it is in the leaves
    for stale in _OF_TRAINING:
        vars(result).pop(stale, None)
    return result


def _squares_below(tree: Nodes) -> Array:
    """The sum of squares of the leaves' values about each node's own."""
    total = tree.gain
    for depth in range(tree.depth[-1] - 1, -1, -1):
        at = np.flatnonzero((tree.depth == depth) & (tree.left >= 0))
        total[at] += total[tree.left[at]] + total[tree.left[at] + 1]
    return total


def write_histogram(estimator: Any, baked: Rounds) -> Any:
    is_categorical = np.zeros(baked.n_features, bool)
    if estimator.is_categorical_ is not None:
        is_categorical[: len(estimator.is_categorical_)] = estimator.is_categorical_
    # The model moves its category columns to the front.
    place = np.argsort(np.argsort(~is_categorical, kind="stable"))
    like = estimator._predictors[0][0]
    predictors = [[_predictor(like, tree, place) for tree in trees] for trees in baked.rounds]
    none = np.zeros(0)
    result = _copy_with(
        estimator, baked, _predictors=predictors, train_score_=none, validation_score_=none
    )
    result.max_iter, result._n_features = len(predictors), baked.n_features
    if baked.flags:
        _add_flags(result, is_categorical)
    return result


def _predictor(like: Any, tree: Nodes, place: Array) -> Any:
    nodes, is_leaf = np.zeros(len(tree.left), like.nodes.dtype), tree.left < 0
    nodes["value"], nodes["count"], nodes["depth"] = tree.value[:, 0], tree.count, tree.depth
    nodes["is_leaf"], nodes["gain"] = is_leaf, np.where(is_leaf, -1, tree.gain)
    nodes["left"], nodes["right"] = tree.left.clip(0, None), tree.right.clip(0, None)
    nodes["feature_idx"] = np.where(is_leaf, 0, place[tree.feature])
    nodes["num_threshold"], nodes["missing_go_to_left"] = tree.threshold, tree.missing_left
    nodes["is_categorical"][list(tree.sets)] = True
    nodes["bitset_idx"][list(tree.sets)] = range(len(tree.sets))
    words = [bit_words(np.flatnonzero(members), _BITSET_WORDS) for members in tree.sets.values()]
    bitsets = np.array(words, np.uint32).reshape(-1, _BITSET_WORDS)
    return type(like)(nodes, bitsets, bitsets.copy())  # a category's bin is its code


def _add_flags(result: Any, is_categorical: Array) -> None:
    mapper = result._bin_mapper
    n_flags = len(is_categorical) - len(mapper.is_categorical_)
    mapper.is_categorical_ = np.pad(mapper.is_categorical_, (0, n_flags))
    mapper.bin_thresholds_ = [*mapper.bin_thresholds_, *[np.array([0.5])] * n_flags]
    mapper.n_bins_non_missing_ = np.pad(mapper.n_bins_non_missing_, (0, n_flags), constant_values=2)
    if result.is_categorical_ is None:
        return
    result.is_categorical_ = is_categorical
    result._is_categorical_remapped = np.pad(result._is_categorical_remapped, (0, n_flags))
    # Its own encoder is fitted again, with the same levels, on one wider row.
    levels = result._preprocessor.named_transformers_["encoder"].categories_
    wider = clone(result._preprocessor).set_params(encoder__categories=levels)
    masks = is_categorical, ~is_categorical
    wider.transformers = [
        (*old[:2], mask) for old, mask in zip(wider.transformers, masks, strict=True)
    ]
    cells = dict(zip(np.flatnonzero(is_categorical).tolist(), levels, strict=True))
    row = pd.DataFrame({j: cells.get(j, np.zeros(1))[:1] for j in range(len(is_categorical))})
    row.columns = getattr(result, "feature_names_in_", row.columns)
    result._preprocessor = wider.fit(row)


def _copy_with(estimator: Any, baked: Rounds, **fitted: Any) -> Any:
    result = copy.copy(estimator)
    kept = {name: value for name, value in vars(estimator).items() if name not in fitted}
    result.__dict__ = copy.deepcopy(kept) | fitted
    result.n_features_in_ = baked.n_features
    if hasattr(result, "feature_names_in_"):
        result.feature_names_in_ = np.array([*result.feature_names_in_, *baked.flags], object)
    return result
