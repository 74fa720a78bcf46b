"""Tuning knows which rows it has, or says that it does not."""

from functools import partial

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from samples import noisy
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from trees import kit

import tabtta
from tabtta._utils.compat import FrozenEstimator

(X, y), (X_other, y_other), (X_new, y_new) = noisy(0, 600), noisy(1, 400), noisy(2, 3000)
RARE = y * (np.arange(600) % 4 == 0)
Light = partial(kit.Light, learning_rate=0.6, min_child_samples=3)
Forest = partial(RandomForestClassifier, 40, random_state=0)
wrap = partial(tabtta.wrap, cv=3, n_copies=4)


def brier(model):
    return brier_score_loss(y_new, model.predict_proba(X_new)[:, 1])


@pytest.mark.parametrize("kind", ["SMOTE", "RandomOverSampler", "RandomUnderSampler", "forest"])
def test_training_rows_are_known_behind_a_sampler(kind):
    imblearn = pytest.importorskip("imblearn")
    if kind == "forest":
        model = imblearn.ensemble.BalancedRandomForestClassifier(40, random_state=0)
    else:
        module = imblearn.under_sampling if "Under" in kind else imblearn.over_sampling
        model = imblearn.pipeline.make_pipeline(getattr(module, kind)(random_state=0), Forest())
    assert "600 training rows" in wrap(model.fit(X, RARE), X, RARE).summary().tuned_on


def test_rows_that_were_oversampled_by_hand_are_not_taken_for_new_ones():
    drawn = np.r_[np.arange(600), np.tile(np.flatnonzero(RARE), 5)]
    summary = wrap(Light().fit(X[drawn], RARE[drawn]), X, RARE).summary()
    assert "training rows" in summary.tuned_on or "did not train on" in summary.verdict


def test_a_frozen_inner_models_training_rows_are_named_as_such():
    model = CalibratedClassifierCV(FrozenEstimator(Light().fit(X, y))).fit(X_other, y_other)
    assert "pass rows that it did not train on" in wrap(model, X, y).summary().verdict
    with pytest.raises(ValueError, match="frozen part"):
        wrap(model, X, y, rows="train")
    assert brier(wrap(model, *noisy(3, 600))) < brier(model)


def test_a_class_balanced_forest_is_tuned_on_all_its_rare_rows():
    labels = y * (np.arange(600) % 10 == 0)
    tta = wrap(Forest(class_weight="balanced").fit(X, labels), X, labels)
    assert tta.tuning_predictions_.y.sum() == labels.sum()


@pytest.mark.parametrize("make", [Light, partial(KNeighborsClassifier, 1)], ids=["trees", "other"])
@pytest.mark.parametrize("wrong", ["seed", "order"])
def test_fold_models_with_other_splits_are_refused(make, wrong):
    splits = list(KFold(3, shuffle=True, random_state=0).split(X))
    models = [make().fit(X[train], y[train]) for train, _ in splits]
    given = KFold(3, shuffle=True, random_state=1) if wrong == "seed" else [*splits[1:], splits[0]]
    with pytest.raises(ValueError, match="not those of these fold models"):
        wrap(models, X, y, cv=given)


def test_fold_models_that_learn_nothing_by_heart_pass_with_their_splits():
    splits = list(KFold(3).split(X))
    models = [LogisticRegression().fit(X[train], y[train]) for train, _ in splits]
    assert wrap(models, X, y, cv=splits).summary().tuned_on == "600 out-of-fold rows"


def test_lightgbms_own_cross_validation_gives_fold_models():
    splits, params = list(KFold(3).split(X)), {"objective": "binary", "verbose": -1, "eta": 0.5}
    params["num_threads"] = 1
    folds = lgb.cv(params, lgb.Dataset(X, y), 20, folds=splits, return_cvbooster=True)["cvbooster"]
    tta = wrap(folds, X, y, cv=splits)
    assert tta.summary().tuned_on == "600 out-of-fold rows"
    assert brier(tta) < brier(tta.plain_)


def test_clones_that_lack_the_models_weights_are_not_trusted():
    weight = np.where(RARE, 8.0, 1.0)
    model = kit.Light(num_leaves=4).fit(X, RARE, sample_weight=weight)
    assert "pass the sample_weight" in wrap(model, X, RARE, rows="train").summary().verdict
    assert "refitted copies" in wrap(model, X, RARE, sample_weight=weight).summary().tuned_on


def test_related_neighbours_are_kept_together_and_a_sorted_table_is_not_taken_for_them():
    customers = np.repeat(np.arange(200), 4)
    statements = X[customers] + np.random.default_rng(0).normal(0, 0.5, (800, 4))
    model = Light().fit(statements, y[customers])
    tta = wrap(model, statements, y[customers])
    assert "contiguous blocks" in tta.summary().tuned_on
    assert brier(tta) < brier(model)
    by_class = pd.DataFrame(X).assign(y=y).sort_values(["y", 0]).index
    tta = wrap(Light().fit(X[by_class], y[by_class]), X[by_class], y[by_class])
    assert "contiguous" not in tta.summary().tuned_on


def test_rows_that_recur_keep_the_prediction_that_the_model_has_learnt():
    generator = np.random.default_rng(0)
    seen, recurring = generator.integers(600, size=(2, 800))
    model = Light(n_estimators=30).fit(X[seen], y[seen])
    tta = wrap(model, X[seen], y[seen])
    before, after = (
        brier_score_loss(y[recurring], each.predict_proba(X[recurring])[:, 1])
        for each in (model, tta)
    )
    assert after <= 1.02 * before


def test_a_splitter_of_too_many_folds_is_refused():
    rows, labels = noisy(0, 1100)
    with pytest.raises(ValueError, match="limit of 1,000"):
        tabtta.wrap(LogisticRegression().fit(rows, labels), rows, labels, cv=KFold(1001))
