"""Recognising a model's training rows, and a forest's out-of-bag rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtta._utils.compat import forest_bag, forest_miscount
from tabtta._utils.typing import Array
from tabtta.libraries import library_of
from tabtta.libraries.base import Adapter
from tabtta.libraries.catboost.evidence import holds_training_rows
from tabtta.libraries.reading import read_trees
from tabtta.models.structure import inner_models
from tabtta.preprocessing.pipelines import is_pipeline, is_sampler, unwrap
from tabtta.trees import evidence
from tabtta.trees.flat import TreeModel, Trees, UnsupportedModel
from tabtta.trees.walk import find_leaves

_TREES_COUNTED = 64
_NODES_COUNTED = 50_000
_TREES_REPLAYED = 8
_MOST_CLASSES = 20
_CONVINCING = 7.0  # nats
_DOUBTFUL = -2.0


@dataclass(frozen=True)
class _Tally:
    """One tree's leaves: what the model recorded, and the table's rows by class."""

    recorded: Array
    by_class: Array
    features: frozenset[int]

    @property
    def found(self) -> Array:
        return np.asarray(self.by_class.sum(axis=1))

    def forgiving(self, slack: float) -> "_Tally":
        """Without the recorded rows that the table lacks, if they are few enough to be slips."""
        held = np.minimum(self.recorded, self.found)
        is_slip = (self.recorded - held).sum() <= slack * np.sqrt(self.recorded).sum()
        return _Tally(held, self.by_class, self.features) if is_slip else self


def trained_on(estimator: Any, X: Any, y: Any, model: TreeModel | None = None) -> bool | None:
    """Whether `X` holds the rows that the estimator was trained on, in any order.

    None means that the model cannot tell. Rows that it set aside (by subsampling, for early
    stopping or by zero weight) leave no trace, so further rows in `X` can pass as such. A part of
    the training rows gives False. `y` only serves to allow for class weights, and may be None.
    `model` saves reading the estimator again.
    """
    try:
        model = model or read_trees(estimator)
        if model.inputs is not None:
            return holds_training_rows(library_of(estimator), model, X, y) or None
        features = model.encode(X)
    except (UnsupportedModel, ValueError):
        return None
    if len(features) == 0:
        return False
    library = library_of(estimator)
    if not library.counted_trees(model.trees):
        return None
    if _is_bagged(estimator) and _bags_match(estimator, model.trees, features):
        return True
    tallies = _tallies(library, model.trees, features, _classes(y, len(features)))
    if library.is_forest and (slack := forest_miscount(features)):
        tallies = [tally.forgiving(slack / 4) for tally in tallies]
    if any((tally.recorded[tally.found == 0] > 0).any() for tally in tallies):
        return False
    if library.records_weights:
        return _judge_weights(library, model.trees, features, tallies)
    verdict = _judge_rows(tallies, library.samples_uniformly())
    if getattr(estimator, "_n_samples", len(features)) != len(features) and library.is_forest:
        # Not the training set, but one that holds it is no holdout either.
        return None if verdict else False
    return verdict


def is_resampled(model: Any) -> bool:
    """Whether a sampler changed the rows that the model was given before it learnt them."""
    model = unwrap(model)
    parts = [step for _, step in model.steps] if is_pipeline(model) else []
    parts += [inner for inner, _ in inner_models(model)]
    return is_sampler(model) or hasattr(model, "sampling_strategy") or any(map(is_resampled, parts))


def out_of_bag(estimator: Any, model: TreeModel, X: Any, y: Any) -> list[Array] | None:
    """For each tree of a bootstrap forest, the numbers of the rows that it did not draw.

    None unless `X` is verified to be the training rows in their order, and `y` is as long.
    """
    if not _is_bagged(estimator):
        return None
    features = model.encode(X)
    if y is not None and len(y) != len(features):
        return None
    if not _bags_match(estimator, model.trees, features):
        return None
    bags = (forest_bag(estimator, tree) for tree in range(model.trees.n_trees))
    return [np.flatnonzero(~bag).astype(np.int32) for bag in bags]


def _is_bagged(estimator: Any) -> bool:
    library = library_of(estimator)
    own_bags = library.is_forest and not hasattr(estimator, "estimators_features_")
    return own_bags and bool(getattr(estimator, "bootstrap", False))


def _bags_match(forest: Any, trees: Trees, features: Array) -> bool:
    """Whether replaying the draws on these rows gives the row count of every leaf."""
    if len(features) != getattr(forest, "_n_samples", None):
        return False
    # The last trees count too: a warm start may have grown them on other rows.
    which = np.unique(np.linspace(0, trees.n_trees - 1, _TREES_REPLAYED).astype(np.int64))
    leaves = find_leaves(trees, features, which) - trees.offsets[which]
    slack = forest_miscount(features)
    for tree, reached in zip(which, leaves.T, strict=True):
        if len(bag := forest_bag(forest, tree)) != len(features):
            return False
        nodes = forest.estimators_[tree].tree_
        found = np.bincount(reached[bag], minlength=nodes.node_count)
        is_leaf = nodes.children_left < 0
        recorded = nodes.n_node_samples[is_leaf]
        if np.abs(found[is_leaf] - recorded).sum() > slack * np.sqrt(recorded).sum():
            return False
    return True


def _classes(y: Any, n_rows: int) -> Array:
    """Each row's class as a number; all zero unless `y` is one column of few values."""
    from pandas import factorize

    labels = np.asarray(y)
    if labels.size == n_rows and y is not None:
        codes, classes = factorize(labels.ravel(), use_na_sentinel=False)
        if len(classes) <= _MOST_CLASSES:
            return np.asarray(codes)
    return np.zeros(n_rows, np.int64)


def _tallies(library: Adapter, trees: Trees, features: Array, classes: Array) -> list[_Tally]:
    enough = int(np.searchsorted(trees.offsets, _NODES_COUNTED))
    which = np.arange(min(library.counted_trees(trees), enough, _TREES_COUNTED))
    n_classes = int(classes.max()) + 1
    tallies = []
    for tree, reached in zip(which, find_leaves(trees, features, which).T, strict=True):
        start, stop = trees.offsets[tree : tree + 2]
        recorded = library.recorded_rows(trees, int(tree))
        cells = np.bincount(
            (reached - start) * n_classes + classes, minlength=(stop - start) * n_classes
        )
        is_leaf = trees.left[start:stop] < 0
        tallies.append(
            _Tally(
                recorded[is_leaf].astype(np.float64),
                cells.reshape(-1, n_classes)[is_leaf],
                frozenset(trees.feature[start:stop].tolist()),
            )
        )
    return [tally for tally in tallies if len(tally.recorded) > 1]


def _pooled(tallies: list[_Tally], measure: Callable[[_Tally], float]) -> float:
    """Trees split the same rows in like ways, so they count as far fewer than they are."""
    if not tallies:
        return 0.0
    independent = np.sqrt(len({tally.features for tally in tallies}))
    return float(independent * np.mean([measure(tally) for tally in tallies]))


def _judge_rows(tallies: list[_Tally], is_uniform: bool) -> bool | None:
    if any((tally.recorded > tally.found).any() for tally in tallies):
        return False
    if _pooled(tallies, lambda t: evidence.containment(t.recorded, t.found)) > _CONVINCING:
        return True
    # LightGBM's goss grows its first trees on all rows, and later ones on a biased draw.
    tallies = [t for t in tallies if t.recorded.sum() > 0.8 * tallies[0].recorded.sum()]
    odds = _pooled(tallies, lambda t: evidence.subsample(t.recorded, t.found))
    if odds > _CONVINCING:
        return True
    return False if odds < _DOUBTFUL and is_uniform else None


def _judge_weights(
    library: Adapter, trees: Trees, features: Array, tallies: list[_Tally]
) -> bool | None:
    """Some libraries record sums of weights, which are counts only if all weights are one."""
    closeness = _pooled(tallies, lambda t: evidence.proportionality(t.recorded, t.by_class))
    if closeness > _CONVINCING:
        return True
    at_values = library.splits_at_values()
    verdict = None if at_values is False else _judge_thresholds(trees, features, bool(at_values))
    if verdict is not None:
        return verdict
    has_class_weights = library.class_weights(np.arange(library.n_classes())) is not None
    if all(np.allclose(t.recorded, t.recorded.round(), rtol=1e-6, atol=1e-3) for t in tallies):
        whole = [_Tally(t.recorded.round(), t.by_class, t.features) for t in tallies]
        return _judge_rows(whole, is_uniform=True)
    # With weights by class alone, its own rows would have been proportional.
    has_enough_leaves = sum(len(t.recorded) for t in tallies) >= 16
    keeps_most_rows = (getattr(library.estimator, "subsample", None) or 1) >= 0.7
    is_far = closeness < 0.5
    return False if has_class_weights and has_enough_leaves and keeps_most_rows and is_far else None


def _judge_thresholds(trees: Trees, features: Array, is_histogram: bool) -> bool | None:
    """Some histogram methods split at values of the training data, whatever the weights."""
    is_numeric = (trees.feature >= 0) & (trees.category_set < 0)
    cuts = np.nextafter(trees.threshold[is_numeric].astype(np.float32), np.float32(np.inf))
    split_on = trees.feature[is_numeric]
    hits = [np.zeros(0, np.int64)]
    for j in np.unique(split_on):
        column = np.sort(features[~np.isnan(features[:, j]), j])
        if len(column):
            own = np.unique(cuts[split_on == j])
            own = own[(own >= column[0]) & (own <= column[-1])]  # it adds cuts beyond the range
            hits.append(np.searchsorted(column, own, "right") - np.searchsorted(column, own))
    absent, once = np.bincount(np.concatenate(hits), minlength=2)[:2]
    # Among values so rare that fresh rows hold them once, they would miss others altogether.
    if absent == 0 and once >= 30:
        return True
    return False if absent >= 5 and is_histogram else None
