import numpy as np
import pytest
from scipy import special
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tabtta.evaluation import retrain_forest
from tabtta.evaluation.outputs import Target
from tabtta.evaluation.rivals import fit_recalibration


def table(noise, n=400):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    return X, X[:, 0] + noise * rng.normal(size=n)


@pytest.mark.parametrize("forest", [RandomForestRegressor, ExtraTreesRegressor])
def test_noisy_labels_get_larger_leaves_and_clean_ones_keep_the_plain_fit(forest):
    for noise in (0, 3):
        X, y = table(noise)
        model = make_pipeline(StandardScaler(), forest(12, random_state=0)).fit(X, y)
        best = retrain_forest(model, X, y)
        assert best[-1].min_samples_leaf > 1 if noise else best is model
        assert model[-1].min_samples_leaf == 1


def test_out_of_bag_choice_matches_scikit_learns_and_fits_each_other_size_once(monkeypatch):
    X, y = table(0.7)
    forests = [
        RandomForestRegressor(30, min_samples_leaf=size, oob_score=True, random_state=0).fit(X, y)
        for size in (1, 5, 20)
    ]
    fitted, fit = [], RandomForestRegressor.fit
    monkeypatch.setattr(
        RandomForestRegressor,
        "fit",
        lambda self, *data: fitted.append(self.min_samples_leaf) or fit(self, *data),
    )
    best = retrain_forest(forests[0], X, y)
    assert best.min_samples_leaf == max(forests, key=lambda f: f.oob_score_).min_samples_leaf
    assert fitted == [5, 20]


def test_duplicate_rows_do_not_flatter_small_leaves():
    X, y = table(2, n=200)
    X, y = np.tile(X, (3, 1)), np.tile(np.where(y > 0, "bad", "good"), 3)
    model = RandomForestClassifier(10, random_state=0).fit(X, y)
    assert retrain_forest(model, X, y, keep_duplicates_together=False) is model
    assert retrain_forest(model, X, y).min_samples_leaf == 20


@pytest.mark.parametrize("n_classes", [2, 3])
def test_recalibration_undoes_overconfidence(n_classes):
    rng = np.random.default_rng(0)
    margins = rng.normal(size=(20_000, n_classes)) * 0.7
    y = (margins + rng.gumbel(size=margins.shape)).argmax(axis=1)
    output = special.softmax(2 * margins + np.eye(n_classes)[0], axis=1)
    target = Target(np.arange(n_classes), "predict_proba")
    mended = fit_recalibration(target, y, output, np.ones(len(y)))(output)
    assert np.abs(mended - special.softmax(margins, axis=1)).mean() < 0.01


def test_recalibration_of_a_regression_follows_the_weights():
    output, y = np.array([[0.0], [1], [2]]), np.array([[1.0], [3], [99]])
    mend = fit_recalibration(Target(np.empty(0)), y, output, np.array([1.0, 1, 0]))
    assert mend(np.array([[5.0]]))[0, 0] == pytest.approx(11)
