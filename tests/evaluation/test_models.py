from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier

from tabtta.evaluation import MODEL_NAMES, infer_task, make_model

N = 60


def awkward_table():
    def cycle(values, dtype=None):
        return pd.Series((values * N)[:N], dtype=dtype)

    return pd.DataFrame(
        {
            "flag": cycle([True, False]),
            "maybe": cycle([True, None, False], "boolean"),
            "count": cycle([1, None, 3], "Int64"),
            "money": cycle([Decimal("1.5"), None, Decimal(2)]),
            "text": cycle(["a", None, "b"], "string"),
            "objects": cycle(["a", None, "b"], object),
            "level": cycle(["x", None, "y"], "category"),
            "code": cycle([1, None, 2], "Int64").astype("category"),
            "empty": cycle([np.nan]),
            "opened": pd.date_range("2020", periods=N, tz="UTC"),
        }
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_every_model_fits_a_raw_table(name, task):
    X, y = awkward_table(), np.arange(N) % 2
    model = make_model(name, X, task)
    final = getattr(model, "estimator", model)[-1]
    rounds = {"n_estimators", "max_iter"} & set(final.get_params())
    final.set_params(**dict.fromkeys(rounds, 5))
    assert is_classifier(model) == (task == "classification")
    assert np.isfinite(model.fit(X, y).predict(X)).all()
    # Five numbers and four columns of three levels; the date is left out.
    assert getattr(model, "best_estimator_", model)[0].transform(X).shape == (N, 5 + 4 * 3)


def test_the_perceptron_reaches_a_target_in_large_units():
    X = np.random.default_rng(0).normal(size=(400, 2))
    price = 300_000 + 50_000 * X[:, 0]
    assert make_model("mlp", X, "regression").fit(X, price).score(X, price) > 0.9


def test_thousands_of_levels_become_forty_columns():
    X = pd.DataFrame({"city": [f"c{k}" for k in range(5000)]})
    assert make_model("forest", X, "regression")[0].fit_transform(X).shape == (5000, 40)


def test_columns_named_by_numbers_are_not_taken_for_positions():
    X = pd.DataFrame({1: ["a", "b"], 0: [5.0, 7.0]})
    encoded = make_model("forest", X, "regression")[0].fit_transform(X)
    assert encoded.tolist() == [[5, 1, 0], [7, 0, 1]]


@pytest.mark.parametrize(
    ("name", "X", "message"),
    [
        ("svm", {"a": [1, 2]}, "Unknown model 'svm'; use one of forest"),
        ("logistic", {"a": [1, 2]}, "does not do regression"),
        ("forest", {"ratio": [1, np.inf]}, "'ratio' holds infinite"),
        ("forest", {"zip": [1, "b"]}, "'zip' mixes types"),
    ],
)
def test_a_model_that_cannot_work_is_refused(name, X, message):
    with pytest.raises(ValueError, match=message):
        make_model(name, pd.DataFrame(X), "regression")


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (["good", "bad"], "classification"),
        ([True, False], "classification"),
        ([3.0, 4.0, 5.0, np.nan], "classification"),
        (pd.Series(range(50), dtype="category"), "classification"),
        ([0.5, 1.5, 2.0], "regression"),
        (pd.Series(range(50), dtype="Int64"), "regression"),
        (np.eye(3), "regression"),
    ],
)
def test_the_task_follows_from_the_target(y, task):
    assert infer_task(y) == task
