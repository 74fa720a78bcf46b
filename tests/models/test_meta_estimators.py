import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import tabtta

rng = np.random.default_rng(0)
X = pd.DataFrame({"age": rng.integers(18, 30, 200), "branch": rng.choice([10, 20, 30], 200)})
y = rng.integers(0, 2, 200)


def encoding(final):
    encode = make_column_transformer((OneHotEncoder(), [1]), remainder="passthrough")
    return make_pipeline(encode, final)


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(encoding(LogisticRegression()), cv=2),
        FixedThresholdClassifier(encoding(LogisticRegression()), threshold=0.3),
        TransformedTargetRegressor(encoding(Ridge())),
        ensemble.VotingRegressor([("bare", Ridge()), ("encoded", encoding(Ridge()))]),
        ensemble.StackingRegressor([("encoded", encoding(Ridge()))], cv=2),
        ensemble.BaggingRegressor(encoding(Ridge()), n_estimators=2, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_code_that_an_inner_model_encodes_is_a_category(model):
    tta = tabtta.wrap(model.fit(X, y), X, alpha=0.3, beta=0.1)
    assert tta.strengths_ == {"age": 0.3, "branch": 0.1}


def test_weights_tune_a_model_that_cannot_be_fitted_with_them():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.3).fit(X, y)
    weight = np.linspace(0.5, 1.5, len(y))
    tta = tabtta.wrap(model, X, y, sample_weight=weight, rows="train", cv=2)
    assert "2 refitted copies" in tta.summary().tuned_on
    np.testing.assert_allclose(np.sort(tta.tuning_predictions_.weight), weight)


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("inner", [HistGradientBoostingClassifier(max_iter=40), LinearSVC()])
def test_a_threshold_on_the_score_is_kept(inner, positive):
    generator = np.random.default_rng(1)
    rows = generator.normal(size=(3060, 2))
    labels = 1 * (rows.sum(axis=1) + generator.normal(size=3060) > 0)
    model = FixedThresholdClassifier(
        inner, threshold=0.1, pos_label=positive, response_method="decision_function"
    ).fit(rows[:300], labels[:300])
    tta = tabtta.wrap(model, rows[:20], alpha=1e-9, n_copies=2)
    assert (model.predict(rows) != (model.decision_function(rows) > 0)).sum() > 10
    np.testing.assert_array_equal(tta.predict(rows), model.predict(rows))
