"""Put baked thresholds and new leaf values into a copy of a scikit-learn forest."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn import config_context, ensemble
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from tabtta._utils.compat import empty_tree
from tabtta._utils.typing import Array
from tabtta.export.sklearn.features import as_floats, variant_steps
from tabtta.export.sklearn.probe import float32_steps
from tabtta.export.sklearn.splits import FAR, Movable, restate
from tabtta.export.sklearn.stock import stock_copy
from tabtta.models.hints import input_names
from tabtta.preprocessing.lineage import follow, trace
from tabtta.preprocessing.pipelines import split
from tabtta.trees.flat import UnsupportedModel

_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)


def export_forest(
    model: Any,
    *,
    names: Sequence[str] | None,
    n_columns: int,
    value: Array,
    moved: Array,
    columns: Mapping[int, Movable],
    dtypes: Sequence[Any] | None = None,
) -> Any:
    """A fitted scikit-learn object that predicts as the baked forest does.

    Parameters
    ----------
    model : fitted random forest or extra trees, bare or in a Pipeline. It is not changed.
    names, n_columns : the raw table's columns.
    value : array of shape (n_nodes, width)
        New leaf values, as in `tabtta.trees.flat.Trees`.
    moved : array of shape (n_nodes,), or (n_draws, n_nodes) for so many copies of each tree
        The threshold that a movable cell meets at each split, or NaN for the original one. A fixed
        cell goes where the original model sends it, and so does a feature that is NaN.
    columns : the raw columns with noise, by position.
    dtypes : the NumPy dtype of each raw column, or anything else for a column that has none.
        A float32 table needs it: a scaler rounds a special value differently there.

    Returns
    -------
    A forest of the same class if `model` is bare and no column has levels or special values.
    Otherwise a Pipeline that takes the raw table and ends in such a forest;
    ``pipeline[-2].get_feature_names_out()`` names any features that were rewritten. It is for
    predicting only: fitting it again undoes the export.
    """
    steps, forest = split(model)
    _check_forest(forest)
    try:
        sources = trace(steps, names, n_columns)
    except UnsupportedModel as reason:
        raise ValueError(f"The model cannot be exported: {reason}.") from None
    expected = input_names(model)
    if len(sources) != forest.n_features_in_ or (
        not steps and names is not None and expected not in (None, list(names))
    ):
        raise ValueError("The table's columns must be the ones that the forest takes, in order.")

    nodes = np.concatenate([tree.tree_.__getstate__()["nodes"] for tree in forest.estimators_])
    leaves = _leaf_values(forest, value, len(nodes))
    if moved.shape[-1] != len(nodes):
        raise ValueError(f"moved has shape {moved.shape}, but the forest has {len(nodes)} nodes.")
    if (n_draws := moved.size // len(nodes)) > 1:
        nodes, leaves = np.tile(nodes, n_draws), np.tile(leaves, (n_draws, 1, 1))
    moved = moved.ravel()
    splits = nodes["left_child"] >= 0
    single = set() if dtypes is None else float32_steps(follow(steps, names, n_columns), dtypes)
    variants, index, threshold = restate(nodes[splits], moved[splits], sources, columns, single)
    rewritten = any(variant.is_pushed for variant in variants)
    # Converters and explainers want finite thresholds, and a pushed cell must lie beyond them all.
    bound = FAR / 2 if rewritten else float(np.finfo(np.float32).max)
    nodes["threshold"][splits] = np.clip(threshold, -bound, bound)

    original = [(f"step{i}", s) for i, s in enumerate(stock_copy(steps, names, n_columns))]
    with config_context(transform_output="default"):
        cast = [("floats", as_floats(forest))]
        if not rewritten:
            baked = _rebuild(forest, nodes, leaves, n_features=None)
            if not steps and all(c.levels is None and not c.special for c in columns.values()):
                return baked
            if not steps:
                vars(baked).pop("feature_names_in_", None)
            return Pipeline([*(original or cast), ("forest", baked)])
        labels = (expected or [f"x{i}" for i in range(n_columns)]) if names is None else names
        prepare = variant_steps(original + cast, variants, sources, columns, labels)
    nodes["feature"][splits] = index
    return Pipeline([*prepare, ("forest", _rebuild(forest, nodes, leaves, len(variants)))])


def _check_forest(forest: Any) -> None:
    if type(forest) not in _FORESTS:
        raise ValueError(
            f"{type(forest).__name__} cannot be exported: only scikit-learn's random forests and "
            "extra trees can. Deploy the model with a saved plan instead."
        )
    if is_classifier(forest) and forest.n_outputs_ > 1:
        raise ValueError(f"A {type(forest).__name__} with several targets cannot be exported.")


def _leaf_values(forest: Any, value: Array, n_nodes: int) -> Array:
    """From the flat form to scikit-learn's (nodes, outputs, classes), undivided."""
    shape = forest.estimators_[0].tree_.value.shape[1:]
    binary = is_classifier(forest) and forest.n_classes_ == 2
    wanted = (n_nodes, 1 if binary else shape[0] * shape[1])
    if value.shape != wanted:
        raise ValueError(f"value has shape {value.shape}, but the forest needs {wanted}.")
    whole = value.astype(np.float64) * len(forest.estimators_)
    return (np.hstack([1 - whole, whole]) if binary else whole).reshape(n_nodes, *shape)


def _rebuild(forest: Any, nodes: Array, values: Array, n_features: int | None) -> Any:
    """A copy of the forest with these nodes, on `n_features` new features or on its own."""
    stale = {"estimators_", "oob_score_", "oob_decision_function_", "oob_prediction_"}
    result = copy.copy(forest)
    result.__dict__ = copy.deepcopy({k: v for k, v in vars(forest).items() if k not in stale})
    result.oob_score = False
    result.estimators_ = []
    start = 0
    n_draws = len(nodes) // sum(each.tree_.node_count for each in forest.estimators_)
    result.n_estimators = n_draws * len(forest.estimators_)
    for estimator in list(forest.estimators_) * n_draws:
        old = estimator.tree_
        own = slice(start, start := start + old.node_count)
        _fill_inner_values(nodes[own], values[own])
        result.estimators_.append(with_nodes(estimator, nodes[own], values[own], n_features))
    if n_features is not None:
        _take_features(result, n_features)
    return result


def with_nodes(
    estimator: Any, nodes: Array, values: Array, n_features: int | None, **changes: Any
) -> Any:
    """A copy of a single tree with these nodes, and these other `changes` to its state."""
    old = estimator.tree_
    tree = empty_tree(old, n_features or old.n_features, old.n_classes)
    tree.__setstate__(old.__getstate__() | {"nodes": nodes, "values": values, **changes})
    result = copy.deepcopy(estimator, memo={id(old): tree})
    if n_features is not None:
        _take_features(result, n_features)
    return result


def _take_features(estimator: Any, n_features: int) -> None:
    vars(estimator).pop("feature_names_in_", None)
    estimator.n_features_in_ = n_features
    estimator.monotonic_cst = None  # it is by position, and only fitting reads it


def _fill_inner_values(nodes: Array, values: Array) -> None:
    """Make each split's value the weighted mean of its children's, which explainers rely on."""
    left, right = nodes["left_child"], nodes["right_child"]
    weight = nodes["weighted_n_node_samples"][:, None, None]
    levels, level = [], np.zeros(1, np.intp)
    while (level := level[left[level] >= 0]).size:
        levels.append(level)
        level = np.concatenate([left[level], right[level]])
    for level in reversed(levels):
        a, b = left[level], right[level]
        values[level] = (weight[a] * values[a] + weight[b] * values[b]) / (weight[a] + weight[b])
