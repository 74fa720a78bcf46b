import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import tabtta
from tabtta._utils.compat import FrozenEstimator
from tabtta.evaluation import evaluate, make_model

FIXED = {"alpha": 0.2, "beta": 0.1}
QUICK = {"cv": 3, "rivals": False, "tta": FIXED}


def loans(n=240):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"debt": rng.normal(size=n), "job": rng.choice(["a", "b", "c"], n)})
    risk = X["debt"] + (X["job"] == "a") + rng.normal(size=n)
    return X, np.where(risk > 0.8, "bad", "good")


def numbers(n=120):
    X = np.random.default_rng(0).normal(size=(n, 3))
    return X, (X[:, 0] + X[:, 2] ** 2 > 1).astype(int)


def figures(report, metric="auc"):
    frame = report.to_frame()
    return frame[frame["metric"] == metric].set_index("method")


def test_each_method_scores_what_its_protocol_gives_by_hand():
    X, y = loans()
    before, weight = X.copy(), np.random.default_rng(1).uniform(0.5, 2, len(y))
    model = make_model("forest", X, "classification").set_params(model__n_estimators=8)
    found = figures(evaluate(model, X, y, sample_weight=weight, **QUICK))

    scores = {method: np.empty(len(y)) for method in ("plain", "article", "tta")}
    folds = list(StratifiedKFold(3, shuffle=True, random_state=23).split(X, y))
    for train, test in folds:
        rows, w = (X.iloc[train], y[train]), weight[train]
        fitted = clone(model).fit(*rows, model__sample_weight=w)
        alpha, encoded = np.sqrt(len(train)) / 3000, fitted[0].transform(X.iloc[test])
        recipe = tabtta.predict_proba_with_tta(
            encoded, fitted[1], [1, 2, 3], 5, alpha, alpha / 10, 1
        )
        tta = tabtta.wrap(fitted, *rows, sample_weight=w, rows="train", **FIXED)
        scores["plain"][test] = fitted.predict_proba(X.iloc[test])[:, 1]
        scores["article"][test] = recipe[:, 1]
        scores["tta"][test] = tta.predict_proba(X.iloc[test])[:, 1]
    for method, score in scores.items():
        by_fold = [roc_auc_score(y[t], score[t], sample_weight=weight[t]) for _, t in folds]
        pooled = roc_auc_score(y, score, sample_weight=weight)
        assert found.loc[method, "value"] == pytest.approx(pooled)
        assert found.loc[method, "fold_value"] == pytest.approx(np.mean(by_fold))
    assert not hasattr(model[1], "estimators_")
    pd.testing.assert_frame_equal(X, before)


def test_a_forest_meets_all_its_rivals_for_three_fits_a_fold(monkeypatch):
    X, y = loans(700)
    model = make_model("forest", X, "classification").set_params(model__n_estimators=40)
    fitted, fit = [], RandomForestClassifier.fit
    monkeypatch.setattr(
        RandomForestClassifier,
        "fit",
        lambda self, *data: fitted.append(self.min_samples_leaf) or fit(self, *data),
    )
    report = evaluate(model, X, y, cv=2, positive="bad")
    assert fitted == [1, 5, 20] * 2
    assert (figures(report).loc[["tta", "shrinkage", "retrained"], "fold_low"] > 0).all()
    assert figures(report, "log_loss").loc["recalibrated", "gain"] > 0
    assert "recalibrated" not in figures(report).index
    assert max(map(len, str(report).splitlines())) <= 100
    assert "rate of class bad" in report.to_html()


def test_a_boosters_gain_is_split_among_shrinkage_noise_and_leaves():
    X, _ = numbers(400)
    y = 3 * X[:, 0] + X[:, 1]
    model = lightgbm.LGBMRegressor(n_estimators=5, num_leaves=6, verbose=-1, n_jobs=1)
    report = evaluate(model, X, y, cv=KFold(2), tta={"cv": 2})
    table = report.tables[0]
    assert all(fold.refitted for fold in table.folds)  # five rounds leave much to fit

    by_hand = {"kept": {"leaves": "keep"}, "leaves": {"alpha": 0, "beta": 0, "leaves": "refit"}}
    by_hand["leaves"]["shrinkage"] = 0
    for method, params in by_hand.items():
        scores = [
            tabtta.TTARegressor(model, cv=2, **params).fit(X[a], y[a]).score(X[b], y[b])
            for a, b in KFold(2).split(X)
        ]
        assert table.headline(method).value == pytest.approx(np.mean(scores))
    parts = {part.method: part.folds.gain for part in table.gain_from}
    assert sum(parts.values()) == pytest.approx(table.headline("tta").gain)
    assert parts["shrinkage"] + parts["noise"] == pytest.approx(table.headline("kept").gain)
    assert "from noise with calibration" in str(report)
    assert "from leaves" in str(report)
    assert "leaves refitted, no noise" in report.to_html()


def test_a_forest_that_cannot_be_shrunk_still_meets_the_retrained_one():
    model = make_pipeline(PCA(2), RandomForestClassifier(3, random_state=0))
    found = figures(evaluate(model, *numbers(), cv=2, tta=FIXED | {"cv": 2}))
    assert list(found.index) == ["plain", "article", "tta", "retrained"]


def test_duplicate_rows_cannot_inflate_the_score():
    X = np.tile(numbers()[0], (3, 1))
    y = np.tile(np.random.default_rng(5).integers(2, size=120), 3)
    memory = KNeighborsClassifier(1)
    assert figures(evaluate(memory, X, y, **QUICK)).loc["plain", "value"] < 0.65
    leaky = evaluate(memory, X, y, keep_duplicates_together=False, **QUICK)
    assert figures(leaky).loc["plain", "value"] > 0.85


def test_groups_stay_in_one_fold_and_count_once_in_the_interval():
    X, _ = numbers()
    groups, options = np.arange(120), QUICK | {"keep_duplicates_together": False}
    once = figures(evaluate(Ridge(), X, X[:, 0] ** 3, groups=groups, **options), "r2")
    X, groups = np.tile(X, (9, 1)), np.tile(groups, 9)
    ninefold = figures(evaluate(Ridge(), X, X[:, 0] ** 3, groups=groups, **options), "r2")
    widths = [f.loc["tta", "high"] - f.loc["tta", "low"] for f in (once, ninefold)]
    assert widths[1] == pytest.approx(widths[0], rel=0.3)


class RecordsItsPeriods(RandomForestClassifier):
    """The first column holds the period."""

    def fit(self, X, y):
        TRAINED_ON.append(set(X[:, 0]))
        return super().fit(X, y)


TRAINED_ON = []


def test_with_time_every_fit_sees_only_a_prefix_of_the_periods():
    X, y = numbers(1200)
    X[:, 0] = np.arange(1200) % 4
    TRAINED_ON.clear()
    report = evaluate(RecordsItsPeriods(3, random_state=0), X, y, time=X[:, 0], tta={"cv": 2})
    assert {frozenset(s) for s in TRAINED_ON} == {frozenset(range(k)) for k in (1, 2, 3)}
    assert report.tables[0].overall.rows == 600
    assert "2 of the 5 folds" in str(report)
    assert not any("out-of-bag" in fold.tuned_on for fold in report.tables[0].folds)


@pytest.mark.parametrize("model", ["linear", "xgboost"])
def test_a_class_may_be_absent_from_a_fold(model):
    X, y = numbers()
    labels = np.array(["low", "top"])[y]
    labels[0] = "odd"
    found = evaluate(model, X, labels, **QUICK).to_frame()
    assert np.isfinite(found[["value", "fold_value"]]).all(axis=None)
    assert found.query("metric == 'accuracy'")["value"].min() > 0.6


def test_every_container_gives_the_same_report():
    import polars as pl

    X, y = numbers()
    frame = pl.DataFrame(X, schema=list("abc"))
    expected = evaluate(LogisticRegression(), X, y, **QUICK).to_frame()
    for table in (frame, frame.to_pandas(), frame.to_arrow(), sparse.coo_array(X)):
        found = evaluate(LogisticRegression(), table, y, **QUICK).to_frame()
        pd.testing.assert_frame_equal(found, expected, atol=1e-6)


def test_a_model_without_probabilities_gets_no_losses():
    found = evaluate(LinearSVC(), *numbers(), cv=3, tta=FIXED).to_frame()
    assert set(found["metric"]) == {"auc", "gini", "ks", "accuracy", "precision", "recall"}
    assert found.query("metric == 'auc'")["value"].min() > 0.7


def test_regression_with_a_date_column_says_that_it_is_left_out():
    X, _ = loans()
    X["opened"] = pd.date_range("2020", periods=len(X))
    report = evaluate("ridge", X, 3 * X["debt"], cv=3, tta=FIXED)
    assert figures(report, "r2").loc["plain", "value"] > 0.99
    assert figures(report, "rmse").loc["recalibrated", "gain"] > 0
    assert "date columns: opened" in str(report)


class Interrupted(Exception):
    pass


def test_an_interrupted_run_resumes_with_the_same_result(tmp_path):
    def stop_after_two(done, total):
        if done == 2:
            raise Interrupted

    def run(X, progress):
        return evaluate("linear", X, y, checkpoint=tmp_path, progress=progress, **QUICK)

    X, y = loans()
    with pytest.raises(Interrupted):
        run(X, stop_after_two)
    calls = []
    resumed = run(X.copy(), lambda *call: calls.append(call))
    assert calls == [(2, 3), (3, 3)]
    assert resumed.to_dict() == evaluate("linear", X, y, **QUICK).to_dict()

    damaged = next(tmp_path.iterdir())
    damaged.write_bytes(damaged.read_bytes()[:200])
    assert run(X, None).to_dict() == resumed.to_dict()
    assert len(list(tmp_path.iterdir())) == 3


def test_a_checkpoint_is_never_used_for_other_data_models_or_settings(tmp_path):
    X, y = numbers()
    first = {"estimator": LogisticRegression(), "X": X, "y": y, "checkpoint": tmp_path} | QUICK
    changes = [
        {},
        {"X": X + np.eye(*X.shape)},
        {"y": 1 - y},
        {"estimator": LogisticRegression(C=2)},
        {"sample_weight": 1 + y},
        {"tta": FIXED | {"alpha": 0.3}},
        {"random_state": 1},
    ]
    for runs, change in enumerate(changes, 1):
        evaluate(**first | change)
        assert len(list(tmp_path.iterdir())) == 3 * runs


@pytest.mark.parametrize("threads", [{}, {"n_jobs": -1}, {"num_threads": 8}])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_folds_do_not_let_lightgbm_take_more_than_their_share_of_cores(
    monkeypatch, threads, n_jobs
):
    used, train = [], lightgbm.sklearn.train

    def recording(**arguments):
        used.append(arguments["params"]["num_threads"])
        return train(**arguments)

    monkeypatch.setattr(lightgbm.sklearn, "train", recording)
    model = make_pipeline(PCA(), lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, **threads))
    before = model[-1].get_params()
    with joblib.parallel_config(backend="threading"):
        evaluate(model, *numbers(), n_jobs=n_jobs, **QUICK)
    assert used == [1, 1, 1]
    assert model[-1].get_params() == before


def test_sharing_the_cores_leaves_a_frozen_model_as_it_is():
    booster = lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=2).fit(*numbers())
    evaluate(CalibratedClassifierCV(FrozenEstimator(booster)), *numbers(), n_jobs=1, **QUICK)
    assert booster.n_jobs == 2


def test_dask_workers_run_the_folds_and_give_the_local_result():
    from distributed import Client, LocalCluster, get_task_stream

    X, y = loans()
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address=None
    )
    with (
        cluster,
        Client(cluster),
        get_task_stream() as stream,
        joblib.parallel_config(backend="dask"),
    ):
        spread = evaluate("linear", X, y, **QUICK)
    assert len(stream.data) == 3
    assert len({task["worker"] for task in stream.data}) == 2
    pd.testing.assert_frame_equal(spread.to_frame(), evaluate("linear", X, y, **QUICK).to_frame())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.zeros(120)}, "one class"),
        ({"y": np.arange(120)}, "120 classes"),
        ({"y": [None] + ["a"] * 119}, "y contains NaN.*row 0"),
        ({"y": [0, 1]}, "X has 120 rows"),
        ({"X": np.empty((0, 3))}, "X is empty"),
        ({"sample_weight": -np.ones(120)}, "sample_weight must be non-negative"),
        ({"positive": "bad"}, r"use one of \[0, 1\]"),
        ({"task": "regression"}, "estimator does classification"),
        ({"tta": {"rows": "holdout"}}, "tta sets 'rows'"),
        ({"estimator": FrozenEstimator(LogisticRegression())}, "frozen"),
        ({"estimator": KNeighborsClassifier(), "sample_weight": np.ones(120)}, "cannot be fitted"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    X, y = numbers()
    with pytest.raises((ValueError, TypeError), match=message):
        evaluate(**{"estimator": LogisticRegression(), "X": X, "y": y} | change)
