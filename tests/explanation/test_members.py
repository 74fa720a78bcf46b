"""Trees inside meta-estimators."""

import sys

import numpy as np
import pytest
from samples import noisy, output
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.multioutput import MultiOutputRegressor
from trees import kit

import tabtta


def total(explanation):
    return explanation.values.sum(axis=1) + explanation.base_values


@pytest.mark.parametrize("kind", ["voting", "stacking", "outputs", "classes"])
def test_values_pass_through_a_meta_estimators_linear_rule(kind, monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    X, y = noisy(0, 200, "regression")
    members = [("a", kit.LightR()), ("b", kit.GradientR())]
    forests = [("a", kit.Forest()), ("b", kit.Forest(max_depth=3))]
    model, y = {
        "voting": (ensemble.VotingRegressor(members, weights=[1, 3]), y),
        "stacking": (ensemble.StackingRegressor(members, cv=2), y),
        "outputs": (MultiOutputRegressor(kit.LightR()), np.c_[y, 1e6 * X[:, 3]]),
        "classes": (ensemble.VotingClassifier(forests, voting="soft"), np.digitize(y, [-1, 1])),
    }[kind]
    tta = tabtta.wrap(model.fit(X, y), X, alpha=0.3, shrinkage=3)
    predicted = output(tta, X)
    scale = np.abs(predicted).max(axis=0)
    np.testing.assert_allclose(total(tta.explain(X)) / scale, predicted / scale, atol=1e-5)


def test_under_a_calibrator_it_is_the_members_mean_margin_and_a_bent_rule_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    X, y = noisy(0, 200)
    model = CalibratedClassifierCV(kit.Light(), cv=2).fit(X, y)
    found = tabtta.wrap(model, X, alpha=0.3).explain(X)
    members = [each.estimator for each in model.calibrated_classifiers_]
    assert found.scale == "margin"
    np.testing.assert_allclose(found.values, tabtta.wrap(members, X, alpha=0.3).explain(X).values)
    voting = ensemble.VotingClassifier([("a", kit.Light()), ("b", kit.Forest())], voting="soft")
    with pytest.raises(ImportError, match="not linear"):
        tabtta.wrap(voting.fit(X, y), X, alpha=0.3).explain(X)
