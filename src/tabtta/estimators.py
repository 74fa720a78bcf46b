"""The scikit-learn estimators, and `wrap` and `load`, which make them from fitted models."""

from collections.abc import Sequence
from dataclasses import replace
from inspect import signature
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tabtta._utils.compat import FrozenEstimator, legacy_tags, with_tags_of
from tabtta._utils.progress import shown_if_slow
from tabtta._utils.typing import Array
from tabtta.columns.data import check_data
from tabtta.columns.table import Table, is_a
from tabtta.models.hints import is_fitted
from tabtta.models.outputs import Response, declared_kind, gives_probabilities, is_classifier
from tabtta.models.refit import fit, unfitted_copy
from tabtta.models.structure import frozen, members, thawed
from tabtta.noise.law import Copier
from tabtta.plans.build import in_model_order, make_plan, sample_of
from tabtta.plans.description import describe
from tabtta.plans.options import MAX_COPIES, Options, require_count
from tabtta.plans.plan import Plan
from tabtta.plans.predictor import Predictor
from tabtta.plans.spread import spread
from tabtta.plans.storage import StrPath, read_plan, write_plan
from tabtta.plans.transfer import carry_over
from tabtta.preprocessing.pipelines import private_copy
from tabtta.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tabtta.evaluation import Report
    from tabtta.explanation import Explanation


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
        calibrate: bool | str = True,
        n_draws: int | str = "auto",
        leaves: str = "auto",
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
        self.n_draws = n_draws
        self.leaves = leaves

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
        data = check_data(X, y, sample_weight, groups, classify=self._classifies)
        table, labels = data.table, data.labels
        if labels is not None or isinstance(self.cv, Real | str):
            options = replace(options, cv=data.checked_cv(self.cv))

        if isinstance(self.estimator, FrozenEstimator):
            models = _require_fitted(self.estimator)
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
                fit(unfitted_copy(self.estimator), private_copy(table.native), labels, data.weight)
            ]
            options = replace(options, rows="train")

        folds = isinstance(thawed(self.estimator), list | tuple)
        data = replace(data, table=table)
        with shown_if_slow():
            fitted = make_plan(models, data, reference, options, self._classifies, folds=folds)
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
        n_copies = predictor.plan.averaging.n_copies if n_copies is None else n_copies
        require_count("n_copies", n_copies, 1, MAX_COPIES)
        return Copier(predictor.plan.smoothing.noise, n_copies)(predictor.at_noise(self._table(X)))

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

    def explain(self, X: Any) -> "Explanation":
        """Each column's Shapley value in each row's wrapped score, with reason codes.

        It is in closed form on the tree engines. Other models need SHAP, and far more time.
        """
        from tabtta.explanation import explain

        if is_dask(X):
            raise TypeError("X is a Dask DataFrame. Use reasons(X), or explain X.compute().")
        return explain(self._fitted(), self._table(X), self._threads())

    def reasons(self, X: Any, n: int = 3, adverse: Any = None, **options: Any) -> Any:
        """``explain(X).reasons(n, adverse)``, which is lazy for a Dask DataFrame."""
        if is_dask(X):
            return self._lazily("reasons", X, n=n, adverse=adverse, **options)
        return self.explain(X).reasons(n, adverse, **options)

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

    def plot_response(self, X: Any, column: Any, *, positive: Any = None) -> "Figure":
        """The mean prediction of some rows against one column: plain steps, and the smoothed curve.

        Pass one row for that row's own response. `positive` names a classifier's class.
        """
        from tabtta.evaluation.response import plot_response

        return plot_response(self, X, column, positive=positive)

    def export(
        self,
        n_draws: int | None = None,
        *,
        tolerance: float | None = None,
        X: Any = None,
        return_report: bool = False,
    ) -> Any:
        """For a forest or booster, a stock model of its library with TTA built in.

        Each tree becomes `n_draws` copies. By default a baked wrapper keeps its own, so that the
        two predict the same. An exact one takes the fewest for which the root mean square
        difference is within `tolerance` standard deviations of its predictions, on `X` or else on
        made-up rows; with no tolerance it aims for 0.05, and stops at 8. With `return_report`, the
        result is the model and its `ExportReport`.
        """
        from tabtta.export.wrapper import export_model

        table = None if X is None else self._table(X)
        exported, report = export_model(self._fitted(), n_draws, tolerance, table)
        return (exported, report) if return_report else exported

    def save(self, path: StrPath) -> None:
        """Write everything that is fitted except the model, as JSON, for `tabtta.load`."""
        write_plan(self._fitted(), path)

    def apply_to(self, model: Any) -> Self:
        """A wrapper of a retrained model, with these column statistics and strengths.

        Refitted leaves belong to one model's trees, so it gets the best strengths without them.
        """
        models = _require_fitted(model)
        self._require_kind(models[0])
        n_draws = None if isinstance(self.n_draws, str) else self.n_draws
        return self._around(model, carry_over(self._fitted(), models, self.engine, n_draws))

    @property
    def plain_(self) -> Self:
        predictor = self._fitted()
        smoothing = predictor.plan.smoothing.plain()
        summary = describe(smoothing, self.engine_, self.summary().engine_reason, None, None)
        plan = replace(
            predictor.plan, smoothing=smoothing, leaves=None, fallback=None, summary=summary
        )
        return self._around(self.estimator_, Predictor(predictor.models, plan))

    def _around(self, model: Any, predictor: Predictor) -> Self:
        params = self.get_params(deep=False) | _fixed_params(predictor.plan)
        return type(self)(**params | {"estimator": frozen(model)})._adopt(predictor)

    def _adopt(self, predictor: Predictor) -> Self:
        plan, models = predictor.plan, predictor.models
        for stale in ("feature_names_in_", "oof_predictions_"):
            self.__dict__.pop(stale, None)
        self._predictor = predictor
        given = models[0].models if plan.blend else models
        self.estimator_ = given if isinstance(thawed(self.estimator), list | tuple) else given[0]
        self.engine_ = plan.engine
        self.schema_ = plan.schema
        self.strengths_ = _strengths(plan)
        self.shrinkage_ = plan.smoothing.shrinkage
        self.tuning_predictions_ = None
        self.n_features_in_ = len(plan.schema.columns)
        if plan.schema.named and plan.schema.container != "pandas-numbered":
            self.feature_names_in_ = np.array(plan.schema.names, dtype=object)
        if plan.outputs.classes is not None:
            self.classes_ = np.array(getattr(models[0], "classes_", plan.outputs.classes))
        return self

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
        from tabtta.plans.dask import predict_lazily

        self._fitted()
        return predict_lazily(self, method, X, **arguments)

    def _model(self) -> Any:
        return members(getattr(self, "estimator_", self.estimator))[0]

    def __sklearn_is_fitted__(self) -> bool:
        return "_predictor" in vars(self)

    def __sklearn_tags__(self) -> Any:
        return with_tags_of(super().__sklearn_tags__(), self._model(), self._classifies)

    def _more_tags(self) -> Any:
        return legacy_tags(self._model(), self._classifies)

    def __getstate__(self) -> dict[str, Any]:
        """The parameters, the models and the plan's versioned state; engines are built again."""
        state = dict(super().__getstate__())
        if predictor := state.pop("_predictor", None):
            del state["schema_"]
            state["plan"] = predictor.plan.to_state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        plan = state.pop("plan", None)
        # A wrapper of an older format lacks the newer parameters.
        super().__setstate__(vars(type(self)(None)) | state)
        if plan is not None:
            plan = Plan.from_state(plan, self.average)
            self._adopt(Predictor(plan.bound(members(self.estimator_)), plan))
            self.__dict__.update(state)


def _require_fitted(model: Any) -> list[Any]:
    if not (models := members(model)):
        raise ValueError("The list of models is empty.")
    for each in models:
        if not is_fitted(each):
            raise NotFittedError(
                f"The {type(each).__name__} is not fitted. Fit it first, or pass it to "
                "TTAClassifier or TTARegressor, which fit it."
            )
    return models


def _strengths(plan: Plan) -> dict[str, float]:
    noise = plan.smoothing.noise
    names = (variable.name for variable in noise.schema.variables)
    return dict(zip(names, noise.strengths.tolist(), strict=True))


def _fixed_params(plan: Plan) -> dict[str, Any]:
    """The parameters that state a plan's strengths."""
    noise = plan.smoothing.noise
    alpha, beta = (
        {
            noise.schema.names[noise.schema.variables[v].columns[0]]: float(noise.strengths[v])
            for v in np.flatnonzero(kind)
        }
        for kind in (noise.schema.is_numeric, ~noise.schema.is_numeric)
    )
    return {
        "alpha": alpha, "beta": beta, "shrinkage": plan.smoothing.shrinkage, "engine": plan.engine,
        "scale": noise.scale, "category_noise": noise.category_law, "random_state": noise.seed,
        "noise_at": plan.noise_at, **vars(plan.averaging),
        "n_draws": "auto", "leaves": "keep" if plan.leaves is None else "refit",
    }  # fmt: skip


def is_dask(X: Any) -> bool:
    return is_a(X, "dask.dataframe", "DataFrame")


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
    leaves : "auto", "keep" or "refit"
        Whether the leaf values of a booster or a two-class forest are fitted again under the noise,
        which needs its training rows. "auto" tries that along with a search for the noise, and
        takes it on clear evidence.
    n_copies : int or "auto"
        The sampled engine's number of copies; "auto" is 16.
    engine : "auto", "sampled", "exact", "baked" or "members"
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
    calibrate : True, False or "labels"
        What follows a search. True keeps a classifier's distribution of scores, and so its
        cut-offs; "labels" makes them as confident as the labels show; False maps nothing.
    n_draws : int or "auto"
        The baked engine's number of copies of each tree.

    Attributes
    ----------
    estimator_ : the fitted model, or the list of fold models
    engine_ : "sampled", "exact", "baked" or "members"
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
    first, data = _require_fitted(model)[0], check_data(X, y)
    classify = is_classifier(first, sample_of(in_model_order(first, data.table)), data.labels)
    kind = TTAClassifier if classify else TTARegressor
    if unknown := sorted(params.keys() - signature(kind).parameters.keys()):
        raise TypeError(f"wrap() has no parameter {unknown[0]!r}; see {kind.__name__}.")
    return kind(frozen(model), **params).fit(X, y, sample_weight, groups, reference)


def load(path: StrPath, model: Any) -> TTAClassifier | TTARegressor:
    """Open a saved plan with the model that it was made for. Reading a plan runs no code."""
    predictor = read_plan(path, _require_fitted(model))
    kind = TTARegressor if predictor.plan.outputs.classes is None else TTAClassifier
    return kind(frozen(model))._around(model, predictor)
