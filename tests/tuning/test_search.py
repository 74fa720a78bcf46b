import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, make_scorer, mean_squared_error, roc_auc_score

import tabtta
from tabtta.losses import Loss
from tabtta.metrics import METRICS
from tabtta.models.outputs import Outputs
from tabtta.tuning.objective import Goal, Objective
from tabtta.tuning.recalibration import fit_classes
from tabtta.tuning.search import _pick
from tabtta.tuning.validation.sets import ValidationOutput


def risks(n_rows, seed, offset=-1.0):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, 6))
    return X, (generator.random(n_rows) < expit(X[:, :3].sum(axis=1) * 0.6 + offset)).astype(int)


MODELS = {
    "forest": lambda **k: RandomForestClassifier(100, random_state=0, **k),
    "lightgbm": lambda **k: LGBMClassifier(n_estimators=60, n_jobs=1, verbose=-1, **k),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_rows_give_a_gain_on_new_rows_that_the_estimate_foretells(name):
    (X, y), (X_new, y_new) = risks(1500, 0), risks(20_000, 1)
    model = MODELS[name]().fit(X, y)
    tta = tabtta.wrap(model, X, y)
    before, after = (each.predict_proba(X_new)[:, 1] for each in (model, tta))
    real, gain = roc_auc_score(y_new, after) - roc_auc_score(y_new, before), tta.summary().gain
    assert real > 0.015
    assert gain.low < real < gain.high
    assert log_loss(y_new, after) < log_loss(y_new, before)
    assert tta.summary().verdict.startswith("TTA helps")


@pytest.mark.parametrize("name", MODELS)
def test_a_class_weighted_model_keeps_its_own_level(name):
    (X, y), (X_new, _) = risks(2000, 2, offset=-2.5), risks(10_000, 3, offset=-2.5)
    limit = {"min_samples_leaf": 10} if name == "forest" else {"num_leaves": 8}
    model = MODELS[name](class_weight="balanced", **limit).fit(X, y)
    tta = tabtta.wrap(model, X, y)
    before, after = (each.predict_proba(X_new)[:, 1].mean() for each in (model, tta))
    assert any(tta.strengths_.values()) or tta.shrinkage_
    assert before > 2 * y.mean()
    assert after == pytest.approx(before, rel=0.1)


def test_an_overfitted_booster_keeps_its_own_level_rather_than_its_clones():
    rows, levels = risks(20_000, 99, offset=-3)[0], []
    for seed in range(5):
        X, y = risks(1500, seed, offset=-3)
        model = LGBMClassifier(n_jobs=1, verbose=-1).fit(X, y)
        tta = tabtta.wrap(model, X, y, calibrate="labels")
        assert tta.shrinkage_ or any(tta.strengths_.values())
        levels.append(tta.predict_proba(rows)[:, 1].mean() / model.predict_proba(rows)[:, 1].mean())
    assert np.mean(levels) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_log_link_keeps_its_level_whether_or_not_it_is_spread_out_again(seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(22_000, 4))
    claims = generator.poisson(np.exp(0.6 * X[:2000, 0] + 0.3 * X[:2000, 1] - 1.2))
    y = generator.gamma(0.7 * claims, 1000)
    model = LGBMRegressor(objective="tweedie", n_jobs=1, verbose=-1).fit(X[:2000], y)
    tta = tabtta.wrap(model, X[:2000], y)
    assert tta.shrinkage_ or any(tta.strengths_.values())
    assert tta.predict(X[2000:]).mean() == pytest.approx(model.predict(X[2000:]).mean(), rel=0.1)


def test_a_model_that_is_already_right_is_left_alone():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(600, 3))
    y = X @ [1.0, 2.0, 3.0] + 0.01 * generator.normal(size=600)
    model = LinearRegression().fit(X, y)
    tta = tabtta.wrap(model, X, y)
    np.testing.assert_array_equal(tta.predict(X), model.predict(X))
    assert "does not help" in tta.summary().verdict


@pytest.mark.parametrize(
    "model",
    [RandomForestRegressor(100, random_state=0), LGBMRegressor(n_jobs=1, verbose=-1)],
    ids=["forest", "lightgbm"],
)
def test_a_sharp_column_stays_sharp_while_a_smooth_one_is_smoothed(model):
    def table(n_rows, seed):
        generator = np.random.default_rng(seed)
        X = generator.uniform(-1, 1, (n_rows, 2))
        return X, 10.0 * (X[:, 0] > 0) + X[:, 1] + generator.normal(size=n_rows)

    (X, y), (X_new, y_new) = table(1000, 0), table(5000, 1)
    tta = tabtta.wrap(model.fit(X, y), X, y)
    assert tta.strengths_["x0"] <= 0.03 < tta.strengths_["x1"]
    errors = [mean_squared_error(y_new, each.predict(X_new)) for each in (tta, model)]
    assert errors[0] < errors[1]


def test_the_search_follows_the_scorer():
    X, y = risks(800, 4)
    model = MODELS["forest"]().fit(X, y)
    tta = tabtta.wrap(model, X, y, scoring="roc_auc")
    assert tta.summary().gain.metric == "roc_auc"
    assert tta.summary().gain.estimate > 0.01
    # A scorer that likes the raw forest's range can only be harmed by smoothing alone.
    sharpness = make_scorer(lambda y, p: np.abs(p - 0.3).mean(), response_method="predict_proba")
    sharp = tabtta.wrap(model, X, y, scoring=sharpness, calibrate=False)
    np.testing.assert_array_equal(sharp.predict_proba(X), model.predict_proba(X))


def test_rows_without_weight_do_not_steer_the_search():
    (X, y), (X_held, y_held) = risks(600, 5), risks(1200, 6)
    model, weight = MODELS["lightgbm"]().fit(X, y), np.arange(1200) % 2
    tuned = [
        tabtta.wrap(model, X_held, labels, sample_weight=weight, rows="holdout").predict_proba(X)
        for labels in (y_held, np.where(weight, y_held, 1 - y_held))
    ]
    np.testing.assert_array_equal(*tuned)
    assert np.abs(tuned[0] - model.predict_proba(X)).max() > 0.05


def test_threads_do_not_change_the_choice():
    X, y = risks(600, 7)
    model = MODELS["forest"]().fit(X, y)
    one, two = (tabtta.wrap(model, X, y, n_jobs=n).predict_proba(X) for n in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_a_sure_small_gain_beats_a_doubtful_large_one_and_noise_alone_wins_nothing():
    wobble = np.tile([1.0, -1.0], 20)
    none, sure, doubtful = 0 * wobble, 0.1 + 0.01 * wobble, 0.15 + 0.8 * wobble
    assert _pick(np.array([none, doubtful, sure]), 1.0) == 2
    assert _pick(np.array([none, 0.05 + wobble]), 1.0) == 0


def test_the_out_of_bag_score_is_that_of_the_whole_forest():
    generator = np.random.default_rng(0)
    truth = generator.normal(size=(20_000, 1))
    trees = truth + 10 * generator.normal(size=(20_000, 100))
    halves = tuple(
        trees[:, part].mean(axis=1, keepdims=True) for part in (slice(18), slice(18, 36))
    )
    outputs, goal = Outputs((("value", 1),), None), Goal(Loss("squared_error"))
    objective = Objective(outputs, truth, None, None, goal, 0, truth)
    corrected = objective.shown(ValidationOutput(sum(halves) / 2, halves, 1 - 36 / 100)).mean()
    whole = METRICS["r2"].measure(truth, trees.mean(axis=1, keepdims=True), np.ones(20_000)).value
    assert corrected == pytest.approx(whole, abs=0.1)
    assert objective.shown(ValidationOutput(sum(halves) / 2)).mean() < whole - 1


def test_recalibration_is_logistic_regression():
    X, y = risks(3000, 8)
    line = fit_classes(np.array([0 * X[:, 0], X[:, 0] + 2]), y, np.full(3000, 1 / 3000), 3.0)
    fitted = LogisticRegression(C=1e9, tol=1e-8).fit(X[:, :1] + 2, y)
    assert line.slope == pytest.approx(fitted.coef_[0, 0], abs=1e-3)
    assert np.diff(line.intercepts)[0] == pytest.approx(fitted.intercept_[0], abs=1e-2)
