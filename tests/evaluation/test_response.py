import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import tabtta
from tabtta.evaluation import make_model, response, tuning_report
from tabtta.evaluation.report import wording

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": rng.integers(18, 80, 300),
        "debt": rng.normal(size=300),
        "job": rng.choice(["$a^$", "b", "c"], 300),
        "opened": pd.date_range("2020", periods=300),
    }
)
X.loc[:9, "age"] = 999
value = (1.0 * (X["age"] > 40) - X["debt"] + 2 * (X["job"] == "b")).to_numpy()
labels = np.where(value > 1.5, "bad", "good")
NOISE = {"alpha": 0.3, "beta": 0.2, "n_copies": 4}


def curves(figure):
    figure.draw_without_rendering()
    return [(line.get_xdata(), line.get_ydata()) for line in figure.axes[0].lines]


@pytest.fixture(scope="module")
def tta():
    model = make_model("linear", X, "classification").fit(X, labels)
    return tabtta.wrap(model, X, special_values={"age": [999]}, exclude=["debt"], **NOISE)


@pytest.mark.parametrize("n_rows", [1, 30])
def test_a_numeric_response_is_the_mean_prediction_at_each_value(tta, n_rows):
    rows = X[20 : 20 + n_rows]
    found = curves(tta.plot_response(rows, "age", positive="bad"))
    for (ages, curve), model in zip(found, (tta.estimator_, tta), strict=True):
        assert len(ages) > 50
        assert max(ages) < 80
        expected = [model.predict_proba(rows.assign(age=age))[:, 0].mean() for age in ages[::20]]
        np.testing.assert_allclose(curve[::20], expected)


def test_a_categorical_response_has_a_point_for_each_level(tta):
    figure = tta.plot_response(X[:30], "job")
    levels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert levels == ["$a^$", "b", "c"]
    expected = [tta.predict_proba(X[:30].assign(job=job))[:, 1].mean() for job in levels]
    np.testing.assert_allclose(curves(figure)[1][0], expected)


def test_a_column_without_noise_takes_its_range_from_the_rows(tta):
    (debts, _), _ = curves(tta.plot_response(X, "debt"))
    assert min(debts) < -1.5 < 1.5 < max(debts)


@pytest.mark.parametrize(
    ("column", "message"),
    [("wage", "'wage', which X lacks"), ("opened", "no range"), (["age"], "one name")],
)
def test_a_column_that_cannot_be_drawn_is_refused(tta, column, message):
    with pytest.raises(ValueError, match=message):
        tta.plot_response(X, column)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, np.array, sparse.csr_array])
def test_a_one_hot_group_moves_as_one_column(container, monkeypatch):
    monkeypatch.setattr(response, "_CELLS_AT_ONCE", 800)
    rows = container(pd.get_dummies(X[["debt", "job"]], dtype=float))
    model = Ridge(1e-9).fit(rows, 2 * (X["job"] == "b"))
    tta = tabtta.wrap(model, rows, one_hot={"job": [1, 2, 3]}, **NOISE)
    for column in ("job", 2):
        plain = curves(tta.plot_response(rows, column))[0][0]
        np.testing.assert_allclose(plain, [0, 2, 0], atol=1e-3)


def test_a_report_draws_the_columns_that_matter_most():
    rows = np.random.default_rng(1).normal(size=(200, 9))
    y = rows[:, [7, 2, 5, 0]] @ [8, 4, 2, 1]
    report = tuning_report(tabtta.wrap(Ridge().fit(rows, y), rows, **NOISE), X=rows)
    assert [each.column for each in report.tables[0].responses] == ["x7", "x2", "x5", "x0"]
    assert report.to_html().count("<img") == 4


def test_a_named_models_response_names_the_users_class():
    table = tabtta.evaluate("linear", X, labels, cv=2, rivals=False, tta=NOISE).tables[0]
    job = next(each for each in table.responses if each.column == "job")
    assert job.subject == "probability of class bad"
    assert job.points[np.argmax(job.plain)] == "b"


def test_monotone_columns_are_checked_and_a_reversal_is_the_verdict():
    rows = X[["age", "debt"]]
    model = DecisionTreeRegressor(max_depth=5, monotonic_cst=[1, -1]).fit(rows, value)
    table = tabtta.wrap(model, rows, engine="exact", **NOISE).evaluate(rows, value).tables[0]
    checks = [(c.column, c.direction, c.plain, c.tta) for c in table.monotone]
    assert checks == [("age", 1, 0, 0), ("debt", -1, 0, 0)]

    def uneven(copies):
        return copies[0] - copies[1:].mean(axis=0)

    report = tabtta.wrap(model, rows, average=uneven, **NOISE).evaluate(rows, value)
    assert "breaks the monotone constraint on age, debt" in report.verdict
    assert wording.verdict_tone(report.tables[0]) == "worse"
    assert "reverses by" in report.to_html()


@pytest.mark.parametrize(("positive", "direction"), [("good", 1), ("bad", -1)])
def test_a_constraints_direction_is_that_of_the_class_in_the_charts(positive, direction):
    model = DecisionTreeClassifier(max_depth=3, monotonic_cst=[1]).fit(X[["debt"]], labels)
    tta = tabtta.wrap(model, X[["debt"]], engine="exact", **NOISE)
    table = tta.evaluate(X[["debt"]], labels, positive=positive).tables[0]
    (check,), (curve,) = table.monotone, table.responses
    assert check.direction == np.sign(curve.tta[-1] - curve.tta[0]) == direction
    assert check.plain == check.tta == 0


def test_many_classes_have_no_monotone_probabilities_to_check():
    rows, three = X[["debt"]], np.digitize(value, [0.5, 2])
    model = lightgbm.LGBMClassifier(n_estimators=2, monotone_constraints=[1], verbose=-1, n_jobs=1)
    tta = tabtta.wrap(model.fit(rows, three), rows, engine="sampled", **NOISE)
    assert tta.evaluate(rows, three).tables[0].monotone == ()
