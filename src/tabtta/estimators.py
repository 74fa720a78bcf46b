"""The scikit-learn estimators, and `wrap` and `load`, which make them from fitted models."""

from inspect import signature
from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from tabtta.base import BaseTTA, is_dask
from tabtta.columns.table import as_table
from tabtta.models.members import frozen, require_fitted
from tabtta.models.outputs import gives_probabilities, is_classifier
from tabtta.options import (
    per_row,
    require_usable,
)
from tabtta.planning import in_model_order, sample_of
from tabtta.storage import StrPath, read_plan

_PARAMETERS = """
    Parameters
    ----------
    estimator : estimator
        Cloned and fitted by `fit`, unless it is a ``FrozenEstimator``.
    alpha : float, dict or "auto"
        The width of the noise on numeric columns, in normal scores or standard deviations. A dict
        gives widths by column, and no noise to the columns that it leaves out.
    beta : float, dict or "auto"
        The chance that a category is redrawn, or that a dummy is flipped.
    shrinkage : float, "auto" or "search"
        For trees, the node size at which a split's effect is halved. "auto" searches for it along
        with the noise, and is 0 when `alpha` and `beta` are fixed; "search" always searches.
    n_copies : int or "auto"
        The sampled engine's number of copies; "auto" is 16.
    engine : "auto", "sampled", "exact" or "baked"
    include, exclude : column names or positions
        The only columns that may change, and columns that may not.
    special_values : list, or dict of lists by column
        Codes, such as 98 or -9, that noise never leaves or enters.
    rows : "auto", "train" or "holdout"
        Whether a fitted model was trained on the rows that `fit` gets.
    scoring : scikit-learn scorer or its name
        What the search maximises. The default is log-loss, or squared error, after recalibration.
    cv : int, splitter or list of (train, test) row numbers
        The folds, where the search needs refitted copies of the model.
    random_state : int
        Seeds the draws and the folds.
    n_jobs : int
        Threads over rows. The default is as many as the model itself predicts with.
    scale : "auto", "rank" or "std"
        What `alpha` is measured in. "auto" is "rank", unless a search finds "std" better.
    categorical : column names or positions
        Integer-coded categories that the model does not itself declare.
    one_hot : list of lists of columns, or dict of them by name
        One-hot groups. The others are found from the data.
    category_noise : "redraw" or "flip"
        "flip" flips each 0/1 column alone, as the article does, and so makes invalid one-hot rows.
    average : "mean", "median", "vote" or callable
        A callable turns an array (copies, rows, outputs) into one of (rows, outputs).
    original_weight : float
        The unchanged row's share of the average, from 0 to 1.
    noise_at : "input" or "model"
        "model" adds the noise after a Pipeline's preprocessing, to the final model's features.
    calibrate : bool
        Whether a search may restore the level and correct the spread of the predictions.

    Attributes
    ----------
    estimator_ : the fitted model, or the list of fold models
    engine_ : "sampled", "exact" or "baked"
    strengths_ : dict of each changeable column's `alpha` or `beta`
    shrinkage_ : float
    plain_ : a wrapper with the same methods and no TTA
    oof_predictions_ : for fold models, each row's prediction, tuned without its fold
"""


class TTAClassifier(ClassifierMixin, BaseTTA):
    __doc__ = "A classifier that averages its model over slightly changed copies of each row.\n"
    __doc__ += _PARAMETERS
    _classifies = True

    def predict(self, X: Any) -> Any:
        """Each row's class, by the model's own rule applied to the average."""
        if is_dask(X):
            return self._lazily("predict", X)
        decided = self._fitted().decide(self._table(X), self._threads())
        return self.classes_[decided]

    @available_if(lambda self: gives_probabilities(self._model()))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Each row's probabilities, in the order of `classes_`."""
        return self._lazily("predict_proba", X) if is_dask(X) else self._respond(X, "probability")

    @available_if(lambda self: hasattr(self._model(), "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """Each row's average score."""
        if is_dask(X):
            return self._lazily("decision_function", X)
        scores = self._respond(X, "score")
        return scores[:, 0] if scores.shape[1] == 1 else scores


class TTARegressor(RegressorMixin, BaseTTA):
    __doc__ = "A regressor that averages its model over slightly changed copies of each row.\n"
    __doc__ += _PARAMETERS
    _classifies = False

    def predict(self, X: Any) -> Any:
        """Each row's average prediction."""
        if is_dask(X):
            return self._lazily("predict", X)
        values = self._respond(X, "value")
        return values[:, 0] if self._predictor.outputs.flat else values


def wrap(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    reference: Any = None,
    **params: Any,
) -> TTAClassifier | TTARegressor:
    """Add test-time augmentation to a fitted model, which is never refitted or changed.

    Parameters
    ----------
    model : fitted model, function of a table, or list of fold models
    X, y : the model's training rows, or other labelled rows
    sample_weight, groups, reference : as for `TTAClassifier.fit`
    **params : as for `TTAClassifier`

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> wrap(RandomForestRegressor(random_state=0).fit(X, y), X, y).engine_
    'baked'
    """
    first, table = require_fitted(model)[0], as_table(X)
    require_usable(table)
    labels = None if y is None else per_row("y", y, len(table), max_dimensions=2)
    classify = is_classifier(first, sample_of(in_model_order(first, table)), labels)
    kind = TTAClassifier if classify else TTARegressor
    if unknown := sorted(params.keys() - signature(kind).parameters.keys()):
        raise TypeError(f"wrap() has no parameter {unknown[0]!r}; see {kind.__name__}.")
    return kind(frozen(model), **params).fit(X, y, sample_weight, groups, reference)


def load(path: StrPath, model: Any) -> TTAClassifier | TTARegressor:
    """Open a saved plan with the model that it was made for. Reading a plan runs no code."""
    predictor = read_plan(path, require_fitted(model))
    kind = TTARegressor if predictor.plan.outputs.classes is None else TTAClassifier
    return kind(frozen(model))._around(model, predictor)
