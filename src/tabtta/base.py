"""What the classifier and the regressor share: fitting, and the methods of a fitted wrapper."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from tabtta._typing import Array
from tabtta.carrying import carry_over
from tabtta.columns.table import Table, as_table, is_a
from tabtta.describing import describe
from tabtta.models.fitting import fit, unfitted_copy
from tabtta.models.members import frozen, members, require_fitted, thawed
from tabtta.models.outputs import Response, declared_kind
from tabtta.models.pipelines import private_copy
from tabtta.noise.law import Copier
from tabtta.options import (
    MAX_COPIES,
    Options,
    checked_weights,
    per_row,
    require_count,
    require_usable,
)
from tabtta.plan import Plan
from tabtta.planning import Data, in_model_order, make_plan
from tabtta.predictor import Predictor
from tabtta.spread import spread
from tabtta.storage import StrPath, write_plan
from tabtta.summary import Summary

if TYPE_CHECKING:
    from tabtta.evaluation import Report


class BaseTTA(MetaEstimatorMixin, BaseEstimator):
    _classifies: bool

    def __init__(
        self,
        estimator: Any,
        alpha: Any = "auto",
        beta: Any = "auto",
        shrinkage: float | str = "auto",
        n_copies: int | str = "auto",
        engine: str = "auto",
        include: Any = None,
        exclude: Any = None,
        special_values: Any = None,
        rows: str = "auto",
        scoring: Any = None,
        cv: Any = 5,
        random_state: Any = 0,
        n_jobs: int | None = None,
        *,
        scale: str = "auto",
        categorical: Any = None,
        one_hot: Any = None,
        category_noise: str = "redraw",
        average: Any = "mean",
        original_weight: float = 0.0,
        noise_at: str = "input",
        calibrate: bool = True,
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.beta = beta
        self.shrinkage = shrinkage
        self.n_copies = n_copies
        self.engine = engine
        self.include = include
        self.exclude = exclude
        self.special_values = special_values
        self.rows = rows
        self.scoring = scoring
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.scale = scale
        self.categorical = categorical
        self.one_hot = one_hot
        self.category_noise = category_noise
        self.average = average
        self.original_weight = original_weight
        self.noise_at = noise_at
        self.calibrate = calibrate

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        reference: Any = None,
    ) -> Self:
        """Take the columns' statistics, choose the engine and search for the strengths.

        `y` is needed for a search or an unfitted estimator. Rows of one group stay in one fold.
        `reference` gives the rows for the statistics, when `X` is a small holdout.
        """
        params = self.get_params(deep=False)
        del params["estimator"]
        options = Options(**params)
        options.check(self._classifies)
        if isinstance(self.cv, np.integer):
            options = replace(options, cv=int(self.cv))
        table = as_table(X)
        require_usable(table)
        labels = None if y is None else self._labels(y, len(table))
        weight = checked_weights(sample_weight, len(table))
        groups = None if groups is None else per_row("groups", groups, len(table))

        if isinstance(self.estimator, FrozenEstimator):
            models = require_fitted(self.estimator)
            self._require_kind(models[0])
            table = in_model_order(models[0], table)
            if any(in_model_order(each, table) is not table for each in models[1:]):
                raise ValueError("The fold models must all take their columns in one order.")
        elif labels is None:
            raise ValueError(
                "Fitting the estimator requires y to be passed, but the target y is None. "
                "For a fitted model use tabtta.wrap."
            )
        else:
            self._require_kind(self.estimator)
            if self._classifies and len(np.unique(labels)) < 2:
                raise ValueError("y holds only one class, and a classifier needs two.")
            models = [
                fit(unfitted_copy(self.estimator), private_copy(table.native), labels, weight)
            ]
            options = replace(options, rows="train")

        folds = isinstance(thawed(self.estimator), list | tuple)
        data = Data(table, labels, weight, groups, reference)
        fitted = make_plan(models, data, options, self._classifies, folds=folds)
        self._adopt(fitted.predictor)
        self.tuning_predictions_ = fitted.tuned.predictions if fitted.tuned else None
        if fitted.out_of_fold is not None:
            self.oof_predictions_ = fitted.out_of_fold
        return self

    def summary(self) -> Summary:
        """The columns that change and by how much, the engine, and the estimated gain."""
        return self._fitted().plan.summary

    def augment(self, X: Any, n_copies: int | None = None) -> Any:
        """The sampled engine's copies of `X`, in its container, one whole copy under another."""
        predictor = self._fitted()
        n_copies = predictor.plan.sampling.n_copies if n_copies is None else n_copies
        require_count("n_copies", n_copies, 1, MAX_COPIES)
        return Copier(predictor.plan.setting.noise, n_copies)(predictor.at_noise(self._table(X)))

    def predict_spread(
        self,
        X: Any,
        *,
        quantiles: Sequence[float] = (0.05, 0.5, 0.95),
        cutoff: float | None = None,
        positive: Any = None,
        n_copies: int = 64,
    ) -> Any:
        """For each row, the mean, std and quantiles of its copies' predictions, as a DataFrame.

        A classifier's figures are for the probability of `positive`: by default the second of two
        classes, or else the predicted one. ``class_change`` is the share of copies whose class, or
        whose side of `cutoff`, is not the wrapper's own.
        """
        require_count("n_copies", n_copies, 2, MAX_COPIES)
        if is_dask(X):
            given = {"quantiles": quantiles, "cutoff": cutoff, "positive": positive}
            return self._lazily("predict_spread", X, n_copies=n_copies, **given)
        arguments = (n_copies, quantiles, cutoff, positive, self._threads())
        return spread(self._fitted(), self._table(X), *arguments)

    def evaluate(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        by: Any = None,
        cutoff: float | None = None,
        positive: Any = None,
    ) -> "Report":
        """Compare this wrapper with its plain model on rows that neither has seen, with no refit.

        `by` is a column or an array of segments. With `cutoff`, the report counts the approvals
        gained and lost, where a row is approved if the probability of `positive` is below it.
        """
        from tabtta.evaluation import compare

        return compare(
            self, X, y, sample_weight=sample_weight, by=by, cutoff=cutoff, positive=positive
        )

    def export(self) -> Any:
        """For a forest, an ordinary fitted scikit-learn model that predicts as this wrapper."""
        from tabtta.export.wrapper import export

        return export(self._fitted())

    def save(self, path: StrPath) -> None:
        """Write everything that is fitted except the model, as JSON, for `tabtta.load`."""
        write_plan(self._fitted(), path)

    def apply_to(self, model: Any) -> Self:
        """A wrapper of a retrained model, with these column statistics and strengths."""
        models = require_fitted(model)
        self._require_kind(models[0])
        return self._around(model, carry_over(self._fitted(), models, self.engine))

    @property
    def plain_(self) -> Self:
        predictor = self._fitted()
        setting = predictor.plan.setting.plain()
        summary = describe(setting, self.engine_, self.summary().engine_reason, None, None)
        plan = replace(predictor.plan, setting=setting, on_leaves=False, summary=summary)
        return self._around(self.estimator_, Predictor(predictor.models, plan))

    def _around(self, model: Any, predictor: Predictor) -> Self:
        params = self.get_params(deep=False) | _fixed_params(predictor.plan)
        return type(self)(**params | {"estimator": frozen(model)})._adopt(predictor)

    def _adopt(self, predictor: Predictor) -> Self:
        plan, models = predictor.plan, predictor.models
        for stale in ("feature_names_in_", "oof_predictions_"):
            self.__dict__.pop(stale, None)
        self._predictor = predictor
        self.estimator_ = models if isinstance(thawed(self.estimator), list | tuple) else models[0]
        self.engine_ = plan.engine
        self.schema_ = plan.schema
        self.strengths_ = _strengths(plan)
        self.shrinkage_ = plan.setting.shrinkage
        self.tuning_predictions_ = None
        self.n_features_in_ = len(plan.schema.columns)
        if plan.schema.named and plan.schema.container != "pandas-numbered":
            self.feature_names_in_ = np.array(plan.schema.names, dtype=object)
        if plan.outputs.classes is not None:
            self.classes_ = np.array(getattr(models[0], "classes_", plan.outputs.classes))
        return self

    def _labels(self, y: Any, n_rows: int) -> Array:
        labels = per_row("y", y, n_rows, max_dimensions=2)
        if not self._classifies:
            return labels
        labels = np.asarray(column_or_1d(labels, warn=True))
        check_classification_targets(labels)
        return labels

    def _require_kind(self, model: Any) -> None:
        kind = declared_kind(model)
        if kind is not None and (kind == "classifier") != self._classifies:
            raise TypeError(
                f"{type(model).__name__} is not a model for {type(self).__name__}: "
                f"it is a {kind}. tabtta.wrap picks the right class."
            )

    def _fitted(self) -> Predictor:
        if not self.__sklearn_is_fitted__():  # the full check costs as much as predicting a row
            check_is_fitted(self)
        return self._predictor

    def _table(self, X: Any) -> Table:
        return self._fitted().table(X, type(self).__name__)

    def _threads(self) -> int | None:
        return int(effective_n_jobs(self.n_jobs)) if self.n_jobs else None

    def _respond(self, X: Any, response: Response) -> Array:
        return self._fitted().respond(self._table(X), response, self._threads())

    def _lazily(self, method: str, X: Any, **arguments: Any) -> Any:
        from tabtta.cluster import predict_lazily

        self._fitted()
        return predict_lazily(self, method, X, **arguments)

    def _model(self) -> Any:
        return members(getattr(self, "estimator_", self.estimator))[0]

    def __sklearn_is_fitted__(self) -> bool:
        return "_predictor" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(model := self._model(), "__sklearn_tags__"):
            inner = model.__sklearn_tags__()
            tags.input_tags = replace(inner.input_tags, pairwise=False)
            tags.target_tags.multi_output = inner.target_tags.multi_output and not self._classifies
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The parameters, the models and the plan's versioned state; engines are built again."""
        state = dict(super().__getstate__())
        if predictor := state.pop("_predictor", None):
            del state["schema_"]
            state["plan"] = predictor.plan.to_state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        plan = state.pop("plan", None)
        super().__setstate__(state)
        if plan is not None:
            self._adopt(Predictor(members(self.estimator_), Plan.from_state(plan, self.average)))
            self.__dict__.update(state)


def _strengths(plan: Plan) -> dict[str, float]:
    noise = plan.setting.noise
    names = (variable.name for variable in noise.schema.variables)
    return dict(zip(names, noise.strengths.tolist(), strict=True))


def _fixed_params(plan: Plan) -> dict[str, Any]:
    """The parameters that state a plan's strengths."""
    noise = plan.setting.noise
    alpha, beta = (
        {
            noise.schema.names[noise.schema.variables[v].columns[0]]: float(noise.strengths[v])
            for v in np.flatnonzero(kind)
        }
        for kind in (noise.schema.is_numeric, ~noise.schema.is_numeric)
    )
    return {
        "alpha": alpha, "beta": beta, "shrinkage": plan.setting.shrinkage, "engine": plan.engine,
        "scale": noise.scale, "category_noise": noise.category_law, "random_state": noise.seed,
        "noise_at": plan.noise_at, **vars(plan.sampling),
    }  # fmt: skip


def is_dask(X: Any) -> bool:
    return is_a(X, "dask.dataframe", "DataFrame")
