import pickle
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from samples import mixed, noisy, numbers, output, preprocessed, target, tree_case
from scipy.special import expit, logit
from sklearn import ensemble, linear_model, svm
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks
from trees import kit

import tabtta
from tabtta import TTAClassifier, TTARegressor
from tabtta.engines import sampled

NOISE = {"alpha": 0.4, "beta": 0.2}
METHODS = ("predict", "predict_proba", "decision_function")
X, value = noisy(0, 200, "regression")
y, three = (value > 0).astype(int), np.array(["low", "mid", "top"])[np.digitize(value, [-1, 1])]


@parametrize_with_checks(
    [
        TTAClassifier(DecisionTreeClassifier(max_depth=4, random_state=0), alpha=0.1, beta=0.05),
        TTAClassifier(linear_model.LogisticRegression(), cv=2, n_copies=4),
        TTARegressor(linear_model.Ridge(), alpha=0.1, beta=0.05),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (linear_model.LogisticRegression(), y),
        (linear_model.LogisticRegression(), three),
        (linear_model.RidgeClassifier(), three),
        (linear_model.SGDClassifier(loss="modified_huber", alpha=0.1, random_state=0), y),
        (svm.SVC(), y.astype(bool)),
        (svm.SVC(decision_function_shape="ovo"), three),
        (GaussianNB(), three),
        (FixedThresholdClassifier(GaussianNB(), threshold=np.float32(0.2).item()), y),
        (GridSearchCV(kit.Forest(), {"max_depth": [2, 3]}, cv=2), three),
        (kit.Gradient(loss="exponential"), y),
        (kit.Light(objective="multiclassova"), three),
        (kit.Xgb(), y),
        (kit.Cat(), three),
        (kit.Cat(), y.astype(bool)),
        (linear_model.Ridge(), value),
        (linear_model.Ridge(), X[:, :2]),
        (kit.HistR(loss="poisson"), np.exp(value / 3)),
        (ensemble.RandomForestRegressor(5, random_state=0), X[:, :2]),
        (KNeighborsRegressor(), value[:, None]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_wrapper_has_its_models_methods_and_meets_it_as_noise_vanishes(model, labels):
    model.fit(X, labels)
    for alpha in (0, 1e-7):
        tta = tabtta.wrap(model, X, alpha=alpha, beta=0)
        for method in METHODS:
            assert hasattr(tta, method) == hasattr(model, method)
            if not hasattr(model, method):
                continue
            found, own = getattr(tta, method)(X), getattr(model, method)(X)
            if method == "predict" and hasattr(model, "classes_"):
                np.testing.assert_array_equal(found, own.ravel())
            else:
                np.testing.assert_allclose(found, own, atol=1e-5 if alpha else 0, rtol=0)


def each_copy(tta, predict):
    answers = predict(tta.augment(X))
    return answers.reshape(-1, len(X), *answers.shape[1:])


@pytest.mark.parametrize(
    ("params", "merge"),
    [
        ({}, lambda p, own: p.mean(axis=0)),
        ({"average": "median"}, lambda p, own: np.median(p, axis=0)),
        ({"average": "vote"}, lambda p, own: (p > 0.5).mean(axis=0)),
        ({"average": lambda copies: copies.max(axis=0)}, lambda p, own: p.max(axis=0)),
        ({"original_weight": 0.25}, lambda p, own: 0.75 * p.mean(axis=0) + 0.25 * own),
    ],
)
def test_the_average_is_the_stated_one(params, merge):
    model = GaussianNB().fit(X, y)
    tta = tabtta.wrap(model, X, n_copies=7, **NOISE, **params)
    expected = merge(each_copy(tta, model.predict_proba)[..., 1], model.predict_proba(X)[:, 1])
    np.testing.assert_allclose(tta.predict_proba(X), np.c_[1 - expected, expected], atol=1e-12)
    np.testing.assert_array_equal(tta.predict(X), expected > 0.5)


def test_margins_are_averaged_where_the_link_is_known():
    model = linear_model.LogisticRegression().fit(X, y)
    tta = tabtta.wrap(model, X, **NOISE)
    mean = logit(each_copy(tta, model.predict_proba)[..., 1]).mean(axis=0)
    np.testing.assert_allclose(tta.decision_function(X), mean, atol=1e-9)
    np.testing.assert_allclose(tta.predict_proba(X)[:, 1], expit(mean))


@pytest.mark.parametrize("threshold", [0.25, 0.5001])
def test_a_models_own_cut_off_decides(threshold):
    model = FixedThresholdClassifier(linear_model.LogisticRegression(), threshold=threshold)
    tta, rows = tabtta.wrap(model.fit(X, y), X, **NOISE), noisy(1, 5000)[0]
    np.testing.assert_array_equal(tta.predict(rows), tta.predict_proba(rows)[:, 1] >= threshold)


class LabelsOnly:
    def predict(self, rows):
        return np.where(rows[:, 0] > 0, "yes", "no")


def test_functions_and_bare_objects_are_judged_by_what_they_return():
    words = np.array(["no", "yes"])[y]
    chance = tabtta.wrap(lambda rows: expit(rows[:, 0]), X, words, **NOISE)
    assert chance.classes_.tolist() == ["no", "yes"]
    np.testing.assert_array_equal(chance.predict(X) == "yes", chance.predict_proba(X)[:, 1] > 0.5)
    assert isinstance(tabtta.wrap(lambda rows: rows[:, 0], X, value, **NOISE), TTARegressor)
    voter = tabtta.wrap(LabelsOnly(), X, **NOISE)
    assert not hasattr(voter, "predict_proba")
    assert (voter.predict(X) == LabelsOnly().predict(X)).mean() > 0.95


@pytest.mark.parametrize("how", ["encoder", "lightgbm", "histogram", "declared"])
def test_an_integer_column_that_the_model_treats_as_a_category_is_one(how):
    rows = np.c_[X[:, 0], np.arange(200) % 5]
    encode = make_column_transformer((OneHotEncoder(), [1]), remainder="passthrough")
    model = {
        "encoder": lambda: make_pipeline(encode, GaussianNB()).fit(rows, y),
        "lightgbm": lambda: kit.Light().fit(rows, y, categorical_feature=[1]),
        "histogram": lambda: kit.Hist(categorical_features=[1]).fit(rows, y),
        "declared": lambda: GaussianNB().fit(rows, y),
    }[how]()
    tta = tabtta.wrap(model, rows, categorical=1 if how == "declared" else None, **NOISE)
    assert tta.strengths_ == {"x0": NOISE["alpha"], "x1": NOISE["beta"]}


def test_reference_rows_give_the_statistics():
    model = GaussianNB().fit(X, y)
    small = tabtta.wrap(model, X[:5], reference=X, **NOISE)
    whole = tabtta.wrap(model, X, **NOISE)
    np.testing.assert_array_equal(small.predict_proba(X), whole.predict_proba(X))


def test_fit_clones_an_unfitted_estimator_and_keeps_a_frozen_one():
    unfitted = GaussianNB()
    tta = TTAClassifier(unfitted, **NOISE).fit(X, y)
    assert not hasattr(unfitted, "classes_")
    frozen = tabtta.wrap(tta.estimator_, X, **NOISE)
    assert clone(frozen).fit(X[:50], 1 - y[:50]).estimator_ is tta.estimator_
    np.testing.assert_array_equal(frozen.plain_.predict_proba(X), tta.estimator_.predict_proba(X))
    assert not frozen.plain_.summary().changed


def use_everything(tta, rows, folder):
    output(tta, rows), tta.predict_spread(rows, n_copies=2), tta.augment(rows, 2)
    output(tta.plain_, rows), tta.save(folder / "plan.json"), pickle.dumps(tta.summary())


@pytest.mark.parametrize("case", ["forest-pipeline", "lightgbm"])
def test_the_callers_data_and_model_stay_as_they_were(case, tmp_path):
    model, rows, labels = tree_case(case)
    weight = np.ones(len(rows))
    saved, copy = joblib.hash((model, labels, weight)), rows.copy()
    use_everything(tabtta.wrap(model, rows, labels, sample_weight=weight, cv=2), rows, tmp_path)
    assert joblib.hash((model, labels, weight)) == saved
    pd.testing.assert_frame_equal(rows, copy)


@pytest.mark.parametrize("params", [{"engine": "exact"}, {"original_weight": 0.5}])
def test_a_step_that_works_in_place_changes_neither_the_data_nor_the_result(params, tmp_path):
    found, rows = [], X * 7 + 3
    for copy in (True, False):
        model = make_pipeline(StandardScaler(copy=copy), kit.Forest())
        tta = TTAClassifier(model, **NOISE, **params).fit(rows, y)
        use_everything(tta, rows, tmp_path)
        found.append(tta.predict_proba(rows))
        np.testing.assert_array_equal(rows, X * 7 + 3)
    np.testing.assert_array_equal(*found)


def test_a_function_that_adds_columns_to_its_frame_leaves_the_callers_alone(tmp_path):
    def model(frame):
        frame["total"] = frame.pop("age") + frame["ratio"]
        return frame["total"]

    frame = numbers()
    use_everything(tabtta.wrap(model, frame, **NOISE), frame, tmp_path)
    pd.testing.assert_frame_equal(frame, numbers())


def test_memory_is_bounded_by_the_chunk_and_not_by_rows_times_copies(monkeypatch):
    monkeypatch.setattr(sampled, "CHUNK_CELLS", 1 << 16)
    rows = np.tile(X, (50, 1))
    tta = tabtta.wrap(lambda batch: batch[:, 0], X, n_copies=200, **NOISE)
    tta.predict(X)
    tracemalloc.start()
    tta.predict(rows), tta.predict_spread(rows[:3000], n_copies=200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * rows.nbytes / 16


def test_a_pipeline_over_raw_columns_can_be_searched_as_any_estimator():
    frame = mixed(n=150)
    tta = TTAClassifier(preprocessed(GaussianNB()), beta=0.1, n_copies=4)
    search = GridSearchCV(tta, {"alpha": [0, 0.3]}, cv=2, scoring="roc_auc", error_score="raise")
    assert len(set(search.fit(frame, target(frame)).cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_.feature_names_in_.tolist() == list(frame)


def test_the_summary_names_columns_moves_and_codes_as_plain_text():
    frame = mixed().rename(columns={"ratio": "ratio\x1b[2J"})
    text = str(tabtta.wrap(lambda rows: rows["age"], frame, exclude="flag", **NOISE).summary())
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert {"flag excluded", "opened dates", "late 98"} <= set(lines)
    assert any(line.startswith("age alpha 0.4") and "typically by" in line for line in lines)
    assert any(line.startswith("home beta 0.2 13% change level") for line in lines)
    assert "\x1b" not in text
