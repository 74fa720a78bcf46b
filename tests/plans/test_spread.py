import numpy as np
import pandas as pd
import pytest
from samples import noisy, output, tree_case
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB

import tabtta
from tabtta.engines import sampled

NOISE = {"alpha": 0.5, "beta": 0.2}
X, value = noisy(0, 120, "regression")


def each_copy(tta, predict, rows, n_copies=64):
    answers = predict(tta.augment(rows, n_copies))
    return answers.reshape(n_copies, len(rows), *answers.shape[1:])


@pytest.mark.parametrize(("case", "engine"), [("forest", "baked"), ("lightgbm", "exact")])
def test_the_figures_are_those_of_the_copies(case, engine):
    model, rows, _ = tree_case(case)
    tta = tabtta.wrap(model, rows, engine=engine, **NOISE)
    copies, own = each_copy(tta, model.predict_proba, rows)[..., 1], tta.predict_proba(rows)[:, 1]
    expected = {
        "mean": copies.mean(axis=0),
        "std": copies.std(axis=0),
        "q2.5": np.quantile(copies, 0.025, axis=0),
        "q50": np.median(copies, axis=0),
        "class_change": ((copies >= 0.3) != (own >= 0.3)).mean(axis=0),
    }
    found = tta.predict_spread(rows, quantiles=[0.025, 0.5], cutoff=0.3)
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, rows.index))
    changes = (each_copy(tta, model.predict, rows) != tta.predict(rows)).mean(axis=0)
    np.testing.assert_allclose(tta.predict_spread(rows)["class_change"], changes)


def test_many_classes_follow_the_predicted_or_the_named_one():
    labels = np.array(["a", "b", "c"])[np.digitize(value, [-1, 1])]
    model = GaussianNB().fit(X, labels)
    tta = tabtta.wrap(model, X, n_copies=64, **NOISE)
    mean = tta.predict_proba(X)
    np.testing.assert_allclose(tta.predict_spread(X)["mean"], mean.max(axis=1))
    np.testing.assert_allclose(tta.predict_spread(X, positive="a")["mean"], mean[:, 0])
    with pytest.raises(ValueError, match="needs positive"):
        tta.predict_spread(X, cutoff=0.5)


def test_scores_and_several_outputs():
    tta = tabtta.wrap(RidgeClassifier().fit(X, value > 0), X, n_copies=64, **NOISE)
    np.testing.assert_allclose(tta.predict_spread(X)["mean"], tta.decision_function(X))
    tta = tabtta.wrap(Ridge().fit(X, X[:, :2]), X, n_copies=64, **NOISE)
    found = tta.predict_spread(X, quantiles=[])
    assert list(found) == ["mean_0", "std_0", "mean_1", "std_1"]
    np.testing.assert_allclose(found[["mean_0", "mean_1"]], tta.predict(X))


@pytest.mark.parametrize("case", ["tree", "xgboost"])
def test_a_tuned_wrappers_spread_centres_on_its_own_prediction(case):
    model, rows, labels = tree_case(case)
    tta = tabtta.wrap(
        model, rows, labels, alpha=0.2, beta=0.1, shrinkage="search", cv=2, calibrate=case != "tree"
    )
    assert tta.shrinkage_ > 0
    own = output(tta, rows[:20]).reshape(20, -1)[:, -1]
    found = tta.predict_spread(rows[:20], n_copies=1000)
    assert (np.abs(found["mean"] - own) < 4 * found["std"] / np.sqrt(1000) + 1e-3).all()


def test_a_rows_spread_depends_on_that_row_alone(monkeypatch):
    tta = tabtta.wrap(lambda rows: np.sin(rows[:, 0]) * rows[:, 1], X, **NOISE)
    whole = tta.predict_spread(X, cutoff=0).to_numpy()
    np.testing.assert_array_equal(tta.predict_spread(X[7:8], cutoff=0), whole[7:8])
    monkeypatch.setattr(sampled, "CHUNK_ROWS", 64 * 25)
    np.testing.assert_array_equal(tta.predict_spread(X, cutoff=0), whole)
    assert not tta.plain_.predict_spread(X)["std"].any()


@pytest.mark.parametrize(
    "params", [{"quantiles": [5]}, {"cutoff": 30}, {"positive": "bad"}, {"n_copies": 1}]
)
def test_bad_arguments_are_named(params):
    tta = tabtta.wrap(GaussianNB().fit(X, value > 0), X, **NOISE)
    with pytest.raises(ValueError, match=next(iter(params))):
        tta.predict_spread(X, **params)


def test_a_cutoff_on_text_labels_must_name_its_class():
    rows = np.arange(40.0).reshape(20, 2)
    model = GaussianNB().fit(rows, ["bad", "good"] * 10)
    with pytest.raises(ValueError, match="positive"):
        tabtta.wrap(model, rows, alpha=0.1).predict_spread(rows, cutoff=0.4)
