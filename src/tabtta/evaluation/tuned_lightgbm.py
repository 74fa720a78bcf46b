"""A LightGBM that is tuned as a careful user would tune it: the hardest model to improve."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.metaestimators import available_if

from tabtta.columns.data import LabelledData, check_data
from tabtta.columns.folds import Fold
from tabtta.evaluation.splits import Splitter
from tabtta.models.refit import fit
from tabtta.models.threads import thread_count

MOST_ROUNDS, PATIENCE = 1000, 40
_SHARED = {"learning_rate": 0.05, "subsample_freq": 1}
_AXES = ("num_leaves", "min_child_samples", "colsample_bytree", "subsample", "reg_lambda")
CANDIDATES: tuple[dict[str, Any], ...] = tuple(
    _SHARED | dict(zip(_AXES, values, strict=True)) | {"extra_trees": extra_trees}
    for *values, extra_trees in [
        (31, 20, 0.8, 0.8, 0, False),
        (4, 20, 0.5, 0.7, 0, False),
        (8, 40, 0.3, 0.8, 5, False),
        (16, 5, 0.5, 0.7, 1, False),
        (48, 5, 0.6, 0.7, 0, False),
        (24, 5, 0.7, 0.8, 0, True),
    ]
)


class TunedLightGBM(BaseEstimator):
    """Picks one of six candidates, and its number of rounds, by `cv` inner folds.

    `estimator` is a Pipeline that ends in LightGBM. Once fitted, `best_estimator_` is such a
    Pipeline with the winner's parameters, so its clones do not search again.
    """

    def __init__(self, estimator: Any, cv: int = 3) -> None:
        self.estimator = estimator
        self.cv = cv

    def choose(self, rows: LabelledData, folds: Sequence[Fold]) -> Any:
        """An unfitted Pipeline with the best candidate, or the first if there are no folds."""
        import lightgbm

        model = clone(self.estimator)
        best = CANDIDATES[0]
        if folds:
            y, params = rows.y, {"objective": "l2", "verbose": -1, "feature_pre_filter": False}
            params |= {"seed": model[-1].random_state, "num_threads": thread_count(model)}
            if is_classifier(model):
                classes, y = np.unique(y, return_inverse=True)
                many = {"objective": "multiclass", "num_class": len(classes)}
                params |= many if len(classes) > 2 else {"objective": "binary"}
            features = clone(model[:-1]).fit_transform(rows.X)
            table = lightgbm.Dataset(features, y, weight=rows.weight, params=params)
            trials = []
            for candidate in CANDIDATES:
                stop: Any = lightgbm.early_stopping(PATIENCE, verbose=False)
                found = lightgbm.cv(params | candidate, table, MOST_ROUNDS, folds, callbacks=[stop])
                losses: Any = next(v for name, v in found.items() if name.endswith("-mean"))
                losses = losses[: np.argmin(losses) + 1]
                trials.append((losses[-1], candidate | {"n_estimators": len(losses)}))
            best = min(trials, key=lambda trial: trial[0])[1]
        model[-1].set_params(**best)
        return model

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        classify = is_classifier(self.estimator)
        rows = check_data(X, y, sample_weight, groups, classify=classify)
        model = self.choose(rows, Splitter(classify, True, 23).inner(rows, self.cv))
        self.best_estimator_ = fit(model, X, rows.y, rows.weight)
        if classify:
            self.classes_ = model.classes_
        return self

    def predict(self, X: Any) -> Any:
        return self.best_estimator_.predict(X)

    @available_if(lambda self: is_classifier(self.estimator))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        return self.best_estimator_.predict_proba(X)

    @property
    def _estimator_type(self) -> str:
        return "classifier" if is_classifier(self.estimator) else "regressor"

    def __sklearn_tags__(self) -> Any:
        return self.estimator.__sklearn_tags__()
