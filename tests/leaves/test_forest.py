"""A forest's refitted leaves."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline

import tabtta
from tabtta.calibration.matching import cutoff_shift
from tabtta.columns.table import as_table
from tabtta.leaves import forest
from tabtta.leaves.ridge import PRIOR_ROWS


def table(seed, n=1500):
    """Much of the signal is in columns that shallow trees get to late."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    return X, (3 * X[:, 0] + 2 * X[:, 1] * X[:, 2] + X[:, 3] + rng.logistic(size=n) > 1).astype(int)


def shallow(kind=RandomForestClassifier, **params):
    return kind(**{"n_estimators": 100, "max_depth": 4, "random_state": 0} | params)


(X, y), (X_new, y_new) = table(0), table(1, 5000)


@cache
def refitted():
    model = shallow().fit(X, y)
    return model, model.predict_proba(X_new), tabtta.wrap(model, X, y)


@pytest.mark.parametrize("n_draws", [1, 3])
def test_the_fit_is_a_weighted_ridge_regression_on_the_leaves_reached(n_draws, monkeypatch):
    monkeypatch.setattr(forest, "_SETTLED", 1e-9)
    rows, labels, freedom = X[:200], y[:200], 8
    model = shallow(n_estimators=5).fit(rows, labels)
    fitted = tabtta.wrap(model, rows, alpha=0.3, beta=0, engine="baked", n_draws=n_draws)._fitted()
    (engine,), smoothing = fitted.engines(), fitted.plan.smoothing
    words, trees = engine.prepare(as_table(rows)), engine.feature_map.trees
    W = engine.form.bake(smoothing.noise, np.eye(trees.n_nodes))(words)
    weights = np.random.default_rng(0).integers(0, 3, (200, forest.FITS)).astype(float)
    found = forest.ForestFit(engine, words, smoothing.noise, labels, weights).fit(freedom)

    variance = freedom / (trees.n_trees * (W.T @ weights.mean(axis=1) + PRIOR_ROWS))
    for weight, value in zip(weights.T, found.T, strict=True):
        mean = np.average(labels, weights=weight)
        curvature = W.T * weight @ W + np.diag(1 / variance)
        wanted = W @ np.linalg.solve(curvature, W.T @ (weight * (labels - mean)))
        wanted += np.average(labels - wanted, weights=weight)
        np.testing.assert_allclose(W @ value, wanted, atol=1e-3)


def test_the_default_refits_a_forest_where_it_pays_and_keeps_its_cutoffs():
    model, plain, tta = refitted()
    np.testing.assert_array_equal(model.predict_proba(X_new), plain)
    found, kept = tta.predict_proba(X_new), tta.apply_to(model).predict_proba(X_new)
    before, without, after = (roc_auc_score(y_new, each[:, 1]) for each in (plain, kept, found))
    gain = tta.summary().gain
    assert tta.summary().refitted and after > max(before, without) + 0.01
    assert gain.low < after - before < gain.high
    assert log_loss(y_new, found) < log_loss(y_new, plain)
    assert cutoff_shift(found[:, 1], plain[:, 1], np.full(len(y_new), 1 / len(y_new))) < 0.04


def test_the_leaves_reach_plans_pickles_exports_spreads_and_explanations(tmp_path):
    model, _, tta = refitted()
    rows, wanted = X_new[:200], tta.predict_proba(X_new[:200])
    tta.save(tmp_path / "plan.json")
    for other in (tabtta.load(tmp_path / "plan.json", model), pickle.loads(pickle.dumps(tta))):
        np.testing.assert_array_equal(other.predict_proba(rows), wanted)
    np.testing.assert_allclose(tta.export().predict_proba(rows), wanted, atol=1e-6)
    means = [each.predict_spread(rows, n_copies=64)["mean"] for each in (tta, tta.apply_to(model))]
    own, kept = np.abs(np.array(means) - wanted[:, 1]).mean(axis=1)
    assert own < 0.75 * kept
    total = tta.explain(rows).values.sum(axis=1)
    assert (np.diff(wanted[np.argsort(total), 1]) > -1e-4).all()


def test_an_export_cannot_take_other_draws_than_the_leaves_were_fitted_to():
    with pytest.raises(ValueError, match="fitted to its own draws"):
        refitted()[2].export(n_draws=2)


def test_a_refit_on_shuffled_labels_claims_no_gain():
    gains = []
    for seed in range(5):
        labels = np.random.default_rng(seed).permutation(y[:600])
        model = shallow(max_depth=None).fit(X[:600], labels)
        gains.append(tabtta.wrap(model, X[:600], labels, leaves="refit").summary().gain)
    assert sum(gain.low > 0 for gain in gains) <= 1
    assert np.mean([gain.estimate for gain in gains]) < 0.01


def test_weights_are_followed_if_passed_and_never_undone():
    weight = (np.arange(len(y)) % 3 > 0) * 1.0
    spoilt = np.where(weight > 0, y, X[:, 4] > 0)
    model = shallow().fit(X, spoilt, sample_weight=weight)
    assert "none were passed" in tabtta.wrap(model, X, spoilt).summary().why_kept
    found = [
        tabtta.wrap(model, X, labels, sample_weight=weight, leaves="refit", alpha=0.1, beta=0)
        for labels in (spoilt, y)
    ]
    np.testing.assert_allclose(*(each.predict_proba(X_new) for each in found))


def copied(times_by_class):
    rows = np.repeat(np.arange(500), np.take(times_by_class, y[:500]))
    return X[rows], y[rows]


def blended():
    rare = np.flatnonzero(y[:1000])[:100]
    nearest = rare[cdist(X[rare], X[rare]).argsort(axis=1)[:, 1:4]].ravel()
    a, b = np.tile(X[rare].repeat(3, axis=0), (2, 1)), np.tile(X[nearest], (2, 1))
    blends = a + np.random.default_rng(0).random((len(a), 1)) * (b - a)
    real = np.union1d(rare, np.flatnonzero(y[:1000] == 0))
    return np.vstack([X[real], blends]), np.append(y[real], np.ones(len(blends), int))


def of_customers():
    customer = np.arange(len(y)) // 10
    return np.column_stack([X[customer, :3], X[:, 3:], X_new[: len(y), :2]]), y[customer]


@pytest.mark.parametrize(
    "make", [lambda: copied([3, 3]), lambda: copied([1, 3]), blended, of_customers]
)
def test_rows_that_give_one_another_away_are_not_learnt_by_heart(make):
    rows, labels = make()
    order = np.random.default_rng(0).permutation(len(labels))
    rows, labels = rows[order], labels[order]
    summary = tabtta.wrap(shallow().fit(rows, labels), rows, labels).summary()
    assert not summary.refitted and summary.why_kept.startswith("many rows are")


def test_a_table_of_few_values_repeats_its_rows_by_itself():
    rows = np.column_stack([X > 0, X[:, 0] > 1]).astype(float)
    model = shallow(max_depth=2).fit(rows, y)
    assert tabtta.wrap(model, rows, y, engine="baked").summary().refitted


def test_a_column_of_lists_that_the_model_drops_does_no_harm():
    frame = pd.DataFrame(X).rename(columns=str).assign(tags=[[i] for i in range(len(X))])
    model = make_pipeline(make_column_transformer(("passthrough", list("01234"))), shallow())
    assert tabtta.wrap(model.fit(frame, y), frame, y).summary().refitted


@pytest.mark.parametrize("seed", [0, 2])
def test_low_cutoffs_hold_where_most_scores_lie_close_together(seed):
    rows = np.random.default_rng(seed).normal(size=(9500, 4))
    labels, new = rows[:1500, :2].sum(axis=1) > 1.5, rows[1500:]
    model = shallow().fit(rows[:1500], labels)
    tta = tabtta.wrap(model, rows[:1500], labels, leaves="refit")
    found, plain = (each.predict_proba(new)[:, 1] for each in (tta, model))
    assert cutoff_shift(found, plain, np.full(len(new), 1 / len(new))) < 0.05


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (shallow(ExtraTreesClassifier), {"cv": 2}, "out of bag"),
        (shallow(), {"cv": 2, "groups": np.arange(len(y)) // 3}, "out of bag"),
        (shallow(), {"calibrate": False}, "default calibration"),
        (shallow(), {"calibrate": "labels"}, "default calibration"),
        (shallow(), {"engine": "exact"}, "baked engine"),
        (shallow(monotonic_cst=[1, 0, 0, 0, 0]), {}, "monotone"),
    ],
)
def test_a_refit_that_cannot_be_judged_or_mapped_is_refused(model, options, reason):
    with pytest.raises(ValueError, match=f"cannot be refitted.*{reason}"):
        tabtta.wrap(model.fit(X, y), X, y, leaves="refit", alpha=0.1, beta=0, **options)
