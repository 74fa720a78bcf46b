"""Bad input gets an error that names its cause."""

import numpy as np
import polars as pl
import pytest
from samples import numbers, target
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import tabtta
from tabtta import TTAClassifier, TTARegressor
from tabtta._utils.compat import FrozenEstimator

X = numbers(n=150)
y = target(X)
MODEL = DecisionTreeClassifier(max_depth=3).fit(X, y)


def short(rows):
    return [1.5]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"alpha": -0.1}, "alpha must be a non-negative number.*-0.1"),
        ({"alpha": {"age": np.nan}}, "alpha must be"),
        ({"alpha": [0.1, 0.2]}, "alpha must be"),
        ({"alpha": {"agee": 0.1}}, "alpha names column 'agee', which X lacks"),
        ({"alpha": {"flag": 0.1}}, "'flag', which is categorical. Use beta"),
        ({"beta": 1.5}, "beta must be a number from 0 to 1"),
        ({"beta": 0.7, "category_noise": "flip"}, "beta must be a number from 0 to 0.5"),
        ({"shrinkage": -1}, "shrinkage must be"),
        ({"n_copies": 0}, "n_copies must be"),
        ({"n_copies": 10**9}, "n_copies must be.*100,000"),
        ({"engine": "fast"}, "engine must be one of"),
        ({"average": "mode"}, "average must be one of"),
        ({"average": lambda copies: copies.mean()}, "average must turn"),
        ({"original_weight": 2}, "original_weight must be"),
        ({"exclude": ["age", "sex"]}, "exclude names column 'sex'"),
        ({"include": [99]}, "include names column 99"),
        ({"include": X.columns == "age"}, "not booleans"),
        ({"special_values": {"lat": [98]}}, "special_values names column 'lat'"),
        ({"one_hot": [["age", "flag"]]}, "'age', which must hold only 0s and 1s"),
        ({"one_hot": [["home_own", "flag"]]}, "some rows set two"),
        ({"one_hot": ["home_own", "home_rent"]}, "one_hot must list groups"),
        ({"cv": 1}, "cv must be"),
        ({"cv": [([0, 1], [1, 2])]}, "test rows that do not train"),
        ({"cv": [([0, 1], [999])]}, "row numbers below 150"),
        ({"scoring": "best"}, "best"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"sample_weight": -np.ones(150)}, "sample_weight must be non-negative"),
        ({"sample_weight": np.ones(3)}, r"sample_weight has shape \(3,\)"),
        ({"groups": np.ones(3)}, r"groups has shape \(3,\)"),
        ({"reference": X.iloc[:0]}, "reference is empty"),
        ({"reference": X.drop(columns="age")}, "reference lacks column 'age'"),
        ({"y": None}, "requires y"),
        ({"y": y[:9]}, r"y has shape \(9,\), but X has 150 rows"),
        ({"y": np.where(np.arange(150) == 4, np.nan, y)}, "y contains NaN.*row 4"),
        ({"y": y * 0}, "only one class"),
        ({"y": y + 1}, r"label 2, but the model's classes are \[0, 1\]"),
    ],
)
def test_a_bad_argument_is_named(params, message):
    with pytest.raises(ValueError, match=message):
        tabtta.wrap(MODEL, X, **{"y": y} | params)


@pytest.mark.parametrize("stage", ["fit", "predict"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X.drop(columns="age"), "lacks column 'age'"),
        (X.assign(extra=1), "unexpected column 'extra'"),
        (X.rename(columns={"late": "age"}), "repeats column 'age'"),
        (X.iloc[:0], "empty"),
        (X.to_numpy(float)[:, 1:], "has 10 features.*expecting 11"),
        (X["age"], "must be a table"),
        (pl.from_pandas(X).lazy(), "collect"),
    ],
)
def test_a_bad_table_is_explained(rows, message, stage):
    tta = tabtta.wrap(MODEL, X, alpha=0.2, beta=0.1)
    with pytest.raises((ValueError, TypeError), match=message):
        (tta.fit if stage == "fit" else tta.predict)(rows)


@pytest.mark.parametrize("engine", ["sampled", "exact"])
def test_text_in_a_numeric_column_is_named(engine):
    with pytest.raises(ValueError, match="'age'"):
        tabtta.wrap(MODEL, X, alpha=0.2, beta=0.1, engine=engine).predict(X.assign(age="old"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tabtta.wrap(Ridge(), X, y), NotFittedError, "Ridge is not fitted"),
        (lambda: tabtta.wrap([], X, y), ValueError, "list of models is empty"),
        (lambda: tabtta.wrap("model.pkl", X, y), TypeError, "str is not a model"),
        (lambda: tabtta.wrap([MODEL] * 2, X, y), ValueError, "needs their splits"),
        (lambda: tabtta.wrap(short, X, alpha=1, beta=0).predict(X), ValueError, "gave 1"),
        (lambda: tabtta.wrap(short, X, alpha=0, beta=0).predict(X), ValueError, "gave 1"),
        (lambda: TTARegressor(FrozenEstimator(MODEL)).fit(X, y), TypeError, "is a classifier"),
        (lambda: TTAClassifier(MODEL).fit(X), ValueError, "requires y"),
        (lambda: TTAClassifier(MODEL).fit(X, y * 0), ValueError, "one class"),
        (lambda: TTAClassifier(MODEL).predict(X), NotFittedError, "TTAClassifier"),
        (lambda: TTAClassifier(KNeighborsClassifier()).fit(X, y, y + 1), ValueError, "weight"),
        (lambda: tabtta.wrap(len, sparse.eye(50_001)), ValueError, "limit is 50,000"),
    ],
)  # fmt: skip
def test_a_bad_model_or_call_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_misspelt_parameter_and_a_column_name_for_groups_are_named():
    rows = np.arange(40.0).reshape(20, 2)
    with pytest.raises(TypeError, match="no parameter 'alhpa'"):
        tabtta.wrap(np.sqrt, rows, alhpa=0.1)
    with pytest.raises(ValueError, match="not the column name 'Age'"):
        tabtta.wrap(np.sqrt, rows, alpha=0.1, groups="Age")


def test_a_special_code_written_as_text_still_counts():
    rows = np.arange(40.0).reshape(20, 2)
    copies = tabtta.wrap(np.sqrt, rows, alpha=1, special_values={0: "10"}).augment(rows)
    np.testing.assert_array_equal(copies[:, 0] == 10, np.tile(rows[:, 0] == 10, 16))
