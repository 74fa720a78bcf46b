import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as reference

from tabtta.evaluation.diagnostics import calibration
from tabtta.evaluation.outputs import Target
from tabtta.evaluation.scoring import Predictions, estimate
from tabtta.metrics import METRICS


def classified(n_classes, n=300):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n)
    # Whole-number margins give tied scores.
    margins = np.round(rng.normal(size=(n, n_classes)) + np.eye(n_classes)[y])
    return y, special.softmax(margins, axis=1), rng.exponential(size=n)


def regressed(n=300):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(n, 2)) * [1, 5]
    return y, y + rng.normal(size=(n, 2)), rng.exponential(size=n)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_weighted_classification_metrics_match_scikit_learn(n_classes):
    y, p, w = classified(n_classes)
    score = p[:, 1] if n_classes == 2 else p
    auc = reference.roc_auc_score(y, score, sample_weight=w, multi_class="ovr")
    expected = {
        "auc": auc,
        "gini": 2 * auc - 1,
        "log_loss": reference.log_loss(y, p, sample_weight=w),
        "brier": reference.brier_score_loss(y, score, sample_weight=w),
        "accuracy": reference.accuracy_score(y, p.argmax(axis=1), sample_weight=w),
    }
    assert {m: METRICS[m].measure(y, p, w).value for m in expected} == pytest.approx(expected)


def test_ks_is_the_largest_gap_between_the_classes():
    y, p, _ = classified(2)
    repeats = 1 + np.arange(len(y)) % 3
    by_class = (np.repeat(p[y == k, 1], repeats[y == k]) for k in (0, 1))
    expected = stats.ks_2samp(*by_class).statistic
    assert METRICS["ks"].measure(y, p, repeats).value == pytest.approx(expected)
    assert METRICS["ks"].measure(1 - y, p, repeats).value == pytest.approx(expected)


def test_weighted_regression_metrics_match_scikit_learn():
    y, p, w = regressed()
    expected = {
        "r2": reference.r2_score(y, p, sample_weight=w),
        "rmse": reference.root_mean_squared_error(y, p, sample_weight=w),
    }
    assert {m: METRICS[m].measure(y, p, w).value for m in expected} == pytest.approx(expected)


@pytest.mark.parametrize("name", METRICS)
def test_a_rows_influence_is_the_derivative_by_its_weight(name):
    y, p, w = regressed() if name in ("r2", "rmse") else classified(2 if name == "ks" else 3)
    measure = METRICS[name].measure
    found = measure(y, p, w)
    for row in range(10):
        nudged = w.copy()
        nudged[row] *= 1 + 1e-5
        slope = (measure(y, p, nudged).value - found.value) / 1e-5
        assert found.influence[row] == pytest.approx(slope, rel=1e-3, abs=1e-9)


def test_auc_averages_the_classes_that_are_present():
    y, p, w = classified(3)
    y = np.minimum(y, 1)
    expected = np.mean([reference.roc_auc_score(y == k, p[:, k], sample_weight=w) for k in (0, 1)])
    assert METRICS["auc"].measure(y, p, w).value == pytest.approx(expected)
    assert METRICS["auc"].measure(0 * y, p, w) is None


def draw(rng, n, regression, cluster_size=1):
    """Two models, of which "tta" is the less noisy. The rows of a cluster are alike."""
    clusters = np.arange(n) // cluster_size
    signal, noise, extra, luck = rng.normal(size=(4, n))[:, clusters]
    margins = {"plain": signal + 0.3 * noise + 0.8 * extra, "tta": signal + 0.5 * noise}
    if regression:
        y, outputs = (signal + luck)[:, None], {k: m[:, None] for k, m in margins.items()}
    else:
        y = (signal + luck > 0.7).astype(int)
        outputs = {k: special.expit(np.c_[0.7 - m, m - 0.7]) for k, m in margins.items()}
    decisions = {} if regression else {k: p.argmax(axis=1) for k, p in outputs.items()}
    return Predictions(y, outputs, rng.uniform(0.2, 2, size=n), clusters, decisions)


@pytest.mark.parametrize("name", ["auc", "ks", "log_loss", "brier", "accuracy", "r2", "rmse"])
@pytest.mark.parametrize(("n_folds", "cluster_size"), [(1, 1), (3, 1), (1, 5)])
def test_intervals_cover_the_true_gain_95_times_in_100(name, n_folds, cluster_size):
    rng = np.random.default_rng(1)
    regression, metric = name in ("r2", "rmse"), METRICS[name]
    truth = estimate([draw(rng, 200_000, regression)], "tta", metric).gain
    covered = []
    for _ in range(300):
        rows = draw(rng, 300 * cluster_size * n_folds, regression, cluster_size)
        folds = [rows.take(part) for part in np.split(np.arange(len(rows.y)), n_folds)]
        found = estimate(folds, "tta", metric)
        covered.append(found.low <= truth <= found.high)
    assert truth > 0
    assert 0.91 <= np.mean(covered) <= 0.985


def test_rounding_is_neither_a_win_nor_a_loss():
    rows = draw(np.random.default_rng(0), 200, regression=True)
    rows.outputs["tta"] = rows.outputs["plain"] * (1 + 1e-14)
    found = estimate([rows], "tta", METRICS["rmse"])
    assert (found.gain, found.low, found.high) == (0, 0, 0)


def test_calibration_shows_the_weighted_rate_of_the_positive_class():
    p = np.array([[0.9, 0.1]] * 2 + [[0.2, 0.8]] * 2)
    y, weight = np.array([0, 1, 0, 1]), np.array([3.0, 1, 1, 4])
    rows = Predictions(y, {"plain": p, "tta": p}, weight, np.arange(4))
    (plain, _), subject = calibration(rows, Target(np.array(["bad", "good"]), "predict_proba"), 0)
    assert subject == "rate of class bad"
    assert plain.predicted == pytest.approx((0.2, 0.9))
    assert plain.observed == pytest.approx((0.2, 0.75))
