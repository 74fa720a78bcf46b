"""What a user could do instead of TTA: retrain the forest, or recalibrate the model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize, sparse, special
from sklearn import ensemble
from sklearn.base import is_classifier

from tabtta._utils.typing import Array
from tabtta.columns.data import LabelledData, check_data
from tabtta.columns.table import as_table
from tabtta.evaluation.outputs import Target
from tabtta.evaluation.splits import Split, Splitter
from tabtta.metrics import METRICS
from tabtta.models.refit import fit, last_step, unfitted_copy
from tabtta.preprocessing import pipelines

LEAF_SIZES = (1, 5, 20)
_FEW_DUPLICATES = 0.02

_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)


def is_forest(model: Any) -> bool:
    """Whether the model is a scikit-learn forest, alone or at the end of Pipelines."""
    return isinstance(last_step(model)[1], _FORESTS)


def fit_clone(model: Any, rows: LabelledData, **final_params: Any) -> Any:
    """Fit a clone on the weighted rows, with `final_params` set on its final estimator."""
    model = unfitted_copy(model)
    if final_params:
        last_step(model)[1].set_params(**final_params)
    return fit(model, rows.X, rows.y, rows.weight)


def retrain_forest(
    model: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    splits: Sequence[Split] | None = None,
    leaf_sizes: Sequence[int] = LEAF_SIZES,
    keep_duplicates_together: bool = True,
    fit: Callable[[int], Any] | None = None,
) -> Any:
    """The forest whose `min_samples_leaf` scores best, by AUC or R², on its training rows.

    `model` is a forest, or a Pipeline that ends in one, fitted on exactly these rows. It stands
    for its own leaf size, and is returned if no other is better. The scores are out-of-bag where
    that leaks nothing and no `splits` are given, and else cross-validated. `fit` supplies the
    forest for a leaf size, from a cache for example.
    """
    if not is_forest(model):
        raise TypeError(f"model is a {type(model).__name__}; pass a scikit-learn forest.")
    classifies = is_classifier(model)
    rows = check_data(X, y, sample_weight, classify=classifies)
    target = Target.of(model, model.classes_ if classifies else ())
    sizes = list(dict.fromkeys([last_step(model)[1].min_samples_leaf, *leaf_sizes]))

    def refit(size: int) -> Any:
        if size == sizes[0]:
            return model
        return fit(size) if fit else fit_clone(model, rows, min_samples_leaf=size)

    def score(index: Array, output: Array) -> float:
        truth, weight = target.encode(rows.y[index]), rows.weight_or_ones[index]
        metric = METRICS[target.metrics[0]]
        measured = metric.measure(truth, output, weight) if weight.any() else None
        return -np.inf if measured is None else measured.value

    if splits is None and _out_of_bag_is_unseen(model, rows.X, keep_duplicates_together):
        return max(map(refit, sizes), key=lambda fitted: score(*_out_of_bag(fitted, rows.X)))
    folds = (
        Splitter(classifies, keep_duplicates_together, 0).inner(rows, 5)
        if splits is None
        else splits
    )
    if not folds:
        return model
    scores = [score(*out_of_fold(model, rows, target, folds, min_samples_leaf=s)) for s in sizes]
    return refit(sizes[int(np.argmax(scores))])


def out_of_fold(
    model: Any, rows: LabelledData, target: Target, splits: Sequence[Split], **final_params: Any
) -> tuple[Array, Array]:
    """The rows that the folds score, and the outputs there of clones that have not seen them."""
    outputs = [
        target.predict(fit_clone(model, rows.take(train), **final_params), rows.take(test).X)
        for train, test in splits
    ]
    return np.concatenate([test for _, test in splits]), np.concatenate(outputs)


def fit_recalibration(
    target: Target, y: Array, output: Array, weight: Array
) -> Callable[[Array], Array]:
    """Fit a map from validation outputs to the truth.

    It is a line for each regression target, and softmax(a log p + b) for classes, which for two
    classes is Platt's scaling.
    """
    share = weight / weight.sum()
    if target.is_regression:
        centre, level = share @ output, share @ y
        variance = share @ (output - centre) ** 2
        covariance = share @ ((output - centre) * (y - level))
        slope = np.divide(covariance, variance, out=np.ones_like(level), where=variance > 0)
        return lambda new: level + slope * (new - centre)

    # Forests give exact zeros, and n rows cannot vouch for a chance below 1 / n.
    floor = 1 / len(y)
    logs = np.log(output + floor)
    truth = np.eye(output.shape[1])[y]

    def loss(change: Array) -> tuple[float, Array]:
        fitted = special.log_softmax((1 + change[0]) * logs + change[1:], axis=1)
        residual = share[:, None] * (np.exp(fitted) - truth)
        gradient = np.r_[(residual * logs).sum(), residual.sum(axis=0)]
        # The slight pull toward no change keeps separable or absent classes finite.
        value = -share @ (truth * fitted).sum(axis=1) + floor * (change @ change) / 2
        return value, gradient + floor * change

    best = optimize.minimize(loss, np.zeros(output.shape[1] + 1), jac=True, method="L-BFGS-B").x
    return lambda new: special.softmax((1 + best[0]) * np.log(new + floor) + best[1:], axis=1)


def _out_of_bag_is_unseen(model: Any, X: Any, keep_duplicates_together: bool) -> bool:
    steps, forest = pipelines.split(model)
    resampled = any(hasattr(part, "fit_resample") for part in model.get_params().values())
    if not forest.bootstrap or resampled or pipelines.uses_labels(steps):
        return False
    if not keep_duplicates_together:
        return True
    # A row whose duplicate is in the bag has been seen, and that flatters small leaves.
    distinct = len(np.unique(as_table(X).row_identities()))
    return bool(distinct >= (1 - _FEW_DUPLICATES) * X.shape[0])


def _out_of_bag(model: Any, X: Any) -> tuple[Array, Array]:
    """The rows that some tree has not seen, and the mean output of those trees."""
    steps, forest = pipelines.split(model)
    encoded = pipelines.transform(steps, X)
    encoded = encoded.tocsr() if sparse.issparse(encoded) else pipelines.dense(encoded)
    encoded = encoded.astype(np.float32)
    classifies = is_classifier(forest)
    total = np.zeros((encoded.shape[0], forest.n_classes_ if classifies else forest.n_outputs_))
    trees = np.zeros(len(total))
    for tree, in_bag in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        unseen = np.flatnonzero(np.bincount(in_bag, minlength=len(total)) == 0)
        if len(unseen):
            predict = tree.predict_proba if classifies else tree.predict
            total[unseen] += predict(encoded[unseen]).reshape(len(unseen), -1)
            trees[unseen] += 1
    index = np.flatnonzero(trees)
    return index, total[index] / trees[index, None]
