"""Reasons point the right way, whatever stands between the trees and the prediction."""

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor, VotingClassifier

import tabtta

X = np.random.default_rng(1).normal(size=(400, 3))
TOTAL = X[:, 0] + X[:, 1]


def test_a_transform_that_reverses_the_target_does_not_reverse_the_reasons():
    forest = RandomForestRegressor(10, random_state=0)
    model = TransformedTargetRegressor(forest, func=np.negative, inverse_func=np.negative)
    tta = tabtta.wrap(model.fit(X, TOTAL), X, alpha=0.2)
    assert tta.reasons([[2, -1, 0]], 1, "high").iloc[0, 0] == "x0"
    assert tta.reasons([[2, -1, 0]], 1, "low").iloc[0, 0] == "x1"


def test_a_hard_vote_on_a_rare_event_is_not_taken_for_a_constant():
    pytest.importorskip("shap")
    forests = [(str(i), RandomForestClassifier(5, max_depth=4, random_state=i)) for i in range(3)]
    model = VotingClassifier(forests).fit(X, np.quantile(TOTAL, 0.98) < TOTAL)
    found = tabtta.wrap(model, X, alpha=0.1).explain(X[[TOTAL.argmax()]])
    assert (found.values.sum(axis=1) + found.base_values).tolist() == pytest.approx([1])
