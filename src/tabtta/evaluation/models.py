"""Ready-made models for a raw table."""

from importlib import import_module
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tabtta.columns.table import as_table
from tabtta.evaluation.tuned_lightgbm import TunedLightGBM

Task = Literal["classification", "regression"]

MOST_LEVELS = 40
MOST_INTEGER_CLASSES = 20
_NUMBERS_IN_OBJECTS = ("boolean", "decimal", "floating", "integer", "mixed-integer-float")

# The module, the classifier and the regressor.
_CLASSES = {
    "forest": ("sklearn.ensemble", "RandomForestClassifier", "RandomForestRegressor"),
    "extra-trees": ("sklearn.ensemble", "ExtraTreesClassifier", "ExtraTreesRegressor"),
    "histgb": (
        "sklearn.ensemble",
        "HistGradientBoostingClassifier",
        "HistGradientBoostingRegressor",
    ),
    "lightgbm": ("lightgbm", "LGBMClassifier", "LGBMRegressor"),
    "tuned-lightgbm": ("lightgbm", "LGBMClassifier", "LGBMRegressor"),
    "xgboost": ("xgboost", "XGBClassifier", "XGBRegressor"),
    "linear": ("sklearn.linear_model", "LogisticRegression", "Ridge"),
    "mlp": ("sklearn.neural_network", "MLPClassifier", "MLPRegressor"),
}
LINEAR_TASKS: dict[str, Task] = {"logistic": "classification", "ridge": "regression"}

MODEL_NAMES = tuple(_CLASSES)


class ScaledMLPRegressor(MLPRegressor):
    """Trains on the standardised target, as its steps are too small to reach a price."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        scaler = StandardScaler()
        scaled = scaler.fit_transform(np.reshape(np.asarray(y), (len(y), -1)))
        weights = () if sample_weight is None else (sample_weight,)  # older releases take none
        super().fit(X, scaled.reshape(np.shape(y)), *weights)
        # The last layer is linear, so it can give the target's own units.
        self.coefs_[-1] = self.coefs_[-1] * scaler.scale_
        self.intercepts_[-1] = self.intercepts_[-1] * scaler.scale_ + scaler.mean_
        return self


def make_model(
    name: str, X: Any, task: Task, *, random_state: int = 1, n_jobs: int | None = None
) -> Any:
    """An unfitted Pipeline that imputes and encodes the columns of `X`, then runs a model.

    Numbers and booleans get their median where missing. Other columns are one-hot encoded, with
    the rarest levels merged beyond 40. Dates and durations are left out. `name` is one of
    `MODEL_NAMES`; "logistic" and "ridge" stand for "linear". For "tuned-lightgbm" the Pipeline is
    inside a search, whose `best_estimator_` it becomes.
    """
    check_task(task)
    if LINEAR_TASKS.get(name, task) != task:
        raise ValueError(f"The model {name!r} does not do {task}; use 'linear'.")
    name = "linear" if name in LINEAR_TASKS else name
    if name not in _CLASSES:
        raise ValueError(f"Unknown model {name!r}; use one of {', '.join(MODEL_NAMES)}.")
    prepare = _preprocessing(as_table(X).to_pandas(), scale=name in ("linear", "mlp"))
    model = Pipeline([("prepare", prepare), ("model", _model(name, task, random_state, n_jobs))])
    return TunedLightGBM(model) if name == "tuned-lightgbm" else model


def infer_task(y: Any) -> Task:
    """Guess the task from the target.

    Text, booleans, categories, any two values and up to 20 whole numbers are classes.
    """
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        return "regression"
    values = pd.Series(y if isinstance(y, pd.Series) else np.ravel(y)).dropna().infer_objects()
    if not pd.api.types.is_any_real_numeric_dtype(values):
        return "classification"
    distinct = values.unique().astype(float)
    whole = len(distinct) <= MOST_INTEGER_CLASSES and np.all(distinct == np.round(distinct))
    return "classification" if whole or len(distinct) <= 2 else "regression"


def check_task(task: object) -> None:
    if task not in ("classification", "regression"):
        raise ValueError(f"task={task!r} is unknown; use 'classification' or 'regression'.")


def date_columns(frame: pd.DataFrame) -> list[Any]:
    """The columns that `make_model` leaves out."""
    kinds = ("date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period")
    return [name for name in frame if pd.api.types.infer_dtype(frame[name]) in kinds]


def _model(name: str, task: Task, random_state: int, n_jobs: int | None) -> Any:
    module, classifier, regressor = _CLASSES[name]
    try:
        library = import_module(module)
    except ModuleNotFoundError:
        raise ValueError(
            f"The model {name!r} needs the package {module}; run pip install {module}."
        ) from None
    settings: dict[str, dict[str, Any]] = {
        "forest": {"n_estimators": 500, "n_jobs": n_jobs},
        "extra-trees": {"n_estimators": 500, "n_jobs": n_jobs},
        "lightgbm": {"verbose": -1, "n_jobs": n_jobs},
        "tuned-lightgbm": {"verbose": -1, "n_jobs": n_jobs},
        "xgboost": {"n_jobs": n_jobs},
        "linear": {"max_iter": 1000},
        "mlp": {"max_iter": 500, "early_stopping": True},
    }
    model_class = getattr(library, classifier if task == "classification" else regressor)
    if model_class is MLPRegressor:
        model_class = ScaledMLPRegressor
    return model_class(random_state=random_state, **settings.get(name, {}))


def _preprocessing(frame: pd.DataFrame, *, scale: bool) -> ColumnTransformer:
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"The column name {repeated!r} appears twice; rename one.")
    dates = set(date_columns(frame))
    # scikit-learn reads a whole number as a position, whatever the columns are called.
    named = all(isinstance(name, str) for name in frame)
    columns: dict[str, list[Any]] = {"numbers": [], "categories": [], "nullable": [], "codes": []}
    for position, (name, values) in enumerate(frame.items()):
        if name not in dates:
            columns[_branch(name, values)].append(name if named else position)
    if not any(columns.values()):
        raise ValueError("X has only dates; add a column of numbers or categories.")
    impute = SimpleImputer(strategy="median", keep_empty_features=True)
    encode = OneHotEncoder(
        max_categories=MOST_LEVELS, handle_unknown="infrequent_if_exist", sparse_output=False
    )
    branches = [
        (
            "numbers",
            make_pipeline(impute, StandardScaler()) if scale else impute,
            columns["numbers"],
        ),
        ("categories", encode, columns["categories"]),
    ]
    # The encoder takes None and NaN for a level, but fails on pandas' NA.
    for branch, gap in (("nullable", "(missing)"), ("codes", -(2**53))):
        if columns[branch]:
            fill = SimpleImputer(
                missing_values=pd.NA, strategy="constant", fill_value=gap, keep_empty_features=True
            )
            branches.append((branch, make_pipeline(fill, clone(encode)), columns[branch]))
    return ColumnTransformer(branches)


def _branch(name: object, values: pd.Series) -> str:
    kind = pd.api.types.infer_dtype(values)
    has_na = any(gap is pd.NA for gap in np.asarray(values[values.isna()], dtype=object))
    if pd.api.types.is_numeric_dtype(values) or kind in _NUMBERS_IN_OBJECTS:
        if has_na and values.dtype == object:
            raise ValueError(
                f"Column {name!r} holds numbers and NA as objects; cast it to Float64."
            )
        if np.isinf(values.to_numpy(dtype=float, na_value=np.nan)).any():
            raise ValueError(f"Column {name!r} holds infinite values; make them missing.")
        return "numbers"
    if kind in ("mixed", "mixed-integer"):
        raise ValueError(f"Column {name!r} mixes types; make it all text or all numbers.")
    codes = kind == "categorical" and pd.api.types.is_numeric_dtype(values.cat.categories)
    if not has_na or np.asarray(values).dtype != object:
        return "categories"
    return "codes" if codes else "nullable"
