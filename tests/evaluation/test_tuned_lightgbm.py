import lightgbm
import numpy as np
import pytest

import tabtta
from tabtta.evaluation import make_model, tuned_lightgbm

rng = np.random.default_rng(0)
X = rng.normal(size=(240, 3))
value = X[:, 0] + 1.5 * rng.normal(size=240)
labels = np.array(["a", "b", "c"])[np.digitize(value, [-1, 1])]


@pytest.fixture
def searches(monkeypatch):
    """Each call of `lightgbm.cv`: its parameters, table, folds and losses by round."""
    calls, cv = [], lightgbm.cv

    def recording(params, table, rounds, folds, **more):
        found = cv(params, table, rounds, folds, **more)
        calls.append((params, table, folds, next(iter(found.values()))))
        return found

    monkeypatch.setattr(lightgbm, "cv", recording)
    monkeypatch.setattr(tuned_lightgbm, "MOST_ROUNDS", 40)
    return calls


def test_the_winner_is_kept_and_wrapping_does_not_search_again(searches):
    model = make_model("tuned-lightgbm", X, "classification", n_jobs=1).fit(X, labels)
    params, _, _, losses = min(searches, key=lambda call: min(call[3]))
    final = model.best_estimator_[-1]
    assert (final.num_leaves, final.n_estimators) == (params["num_leaves"], np.argmin(losses) + 1)
    tta = tabtta.wrap(model, X, labels, rows="train", cv=2)
    assert tta.engine_ == "exact"
    assert "refitted" in tta.summary().tuned_on
    assert len(searches) == 6


def test_in_evaluate_the_search_sees_only_training_rows_and_keeps_groups_whole(searches):
    groups = np.arange(240) // 4  # the weight tells each row's group
    options = {"cv": 2, "rivals": False, "tta": {"alpha": 0.1, "beta": 0}, "n_jobs": 1}
    tabtta.evaluate("tuned-lightgbm", X, value, groups=groups, sample_weight=groups + 2, **options)
    assert len(searches) == 12
    for _, table, folds, _ in searches:
        group = table.get_weight()
        assert len(group) == 120
        assert not any(set(group[train]) & set(group[test]) for train, test in folds)
