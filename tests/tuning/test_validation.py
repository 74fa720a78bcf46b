"""Validation rows to tune on, whatever the user hands over."""

import pickle
from functools import partial

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from samples import native, noisy, output, target
from sklearn import ensemble
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeClassifier
from trees import kit

import tabtta
from tabtta.tuning.validation import clones

X, y = noisy(0, 500)
X_other, y_other = noisy(1, 500)
X_test, y_test = noisy(2, 3000)
LIGHTGBM = {"objective": "binary", "learning_rate": 0.6, "min_data_in_leaf": 3, "verbose": -1}
XGBOOST = {"objective": "binary:logistic", "eta": 0.7, "max_depth": 7}
Forest = partial(ensemble.RandomForestClassifier, 50, random_state=0)
Light = partial(kit.Light, learning_rate=0.6, min_child_samples=3)
Xgb = partial(kit.Xgb, learning_rate=0.7, max_depth=7)
Cat = partial(kit.Cat, learning_rate=1, depth=7, iterations=12, l2_leaf_reg=0.1)
wrap = partial(tabtta.wrap, cv=3, n_copies=8)

OVERFITTED = {
    "tree": lambda: DecisionTreeClassifier(random_state=0).fit(X, y),
    "extra-trees": lambda: ensemble.ExtraTreesClassifier(10, random_state=0).fit(X, y),
    "subsampled": lambda: kit.Gradient(learning_rate=0.6, max_depth=8, subsample=0.7).fit(X, y),
    "histogram": lambda: kit.Hist(learning_rate=0.6, min_samples_leaf=3).fit(X, y),
    "neighbours": lambda: make_pipeline(
        StandardScaler(), KNeighborsClassifier(1, algorithm="brute")
    ).fit(X, y),
    "search": lambda: make_pipeline(GridSearchCV(Light(), {"num_leaves": [31]}, cv=2)).fit(X, y),
    "lightgbm": lambda: Light().fit(X, y),
    "xgboost": lambda: Xgb().fit(X, y),
    "catboost": lambda: Cat().fit(X, y),
    "lightgbm-booster": lambda: lgb.train(LIGHTGBM, lgb.Dataset(X, y), 8),
    "xgboost-booster": lambda: xgb.train(XGBOOST, xgb.DMatrix(X, y), 8),
}


def gain(tta):
    """The share of the plain model's Brier score on new rows that the wrapper saves."""
    own, wrapped = (np.mean((output(m, X_test)[:, 1] - y_test) ** 2) for m in (tta.plain_, tta))
    return 1 - wrapped / own


@pytest.fixture
def twins(monkeypatch):
    """The copies of the model that tuning fits, each with its rows."""
    made = []

    def record(model, rows, *arguments, fit=clones.fit_like):
        made.append((fit(model, rows, *arguments), rows))
        return made[-1][0]

    monkeypatch.setattr(clones, "fit_like", record)
    return made


def test_a_bagged_forest_is_tuned_out_of_bag_with_no_refit(twins):
    model = make_pipeline(StandardScaler(), Forest(oob_score=True)).fit(X, y)
    tta = wrap(model, X, y)
    assert (tta.summary().tuned_on, twins) == ("500 out-of-bag rows", [])
    np.testing.assert_allclose(
        tta.tuning_predictions_.plain, model[-1].oob_decision_function_, atol=1e-12
    )
    assert gain(tta) > 0.02


@pytest.mark.parametrize("obstacle", ["order", "labels", "groups", "time"])
def test_bags_are_not_used_where_they_would_not_be_honest(obstacle):
    model = Forest(max_depth=3)
    model = make_pipeline(SelectKBest(k=3), model) if obstacle == "labels" else model
    rows = slice(None, None, -1 if obstacle == "order" else 1)
    params = {"groups": {"groups": np.arange(500) // 5}, "time": {"cv": TimeSeriesSplit(2)}}
    tta = wrap(model.fit(X, y), X[rows], y[rows], **{"cv": 2} | params.get(obstacle, {}))
    assert "refitted copies" in tta.summary().tuned_on


@pytest.mark.parametrize("name", OVERFITTED)
def test_a_model_with_its_own_training_rows_gains_and_stays_untouched(name):
    model = OVERFITTED[name]()
    before = pickle.dumps(model)
    tta = wrap(model, X, y)
    assert pickle.dumps(model) == before
    assert "training rows, through 3 refitted copies" in tta.summary().tuned_on
    assert gain(tta) > 0.03


@pytest.mark.parametrize("name", OVERFITTED)
def test_other_rows_are_used_as_they_are(name):
    tta = wrap(OVERFITTED[name](), X_other, y_other)
    assert tta.summary().tuned_on == "500 rows taken to be new to the model"
    np.testing.assert_allclose(
        tta.tuning_predictions_.plain, output(tta.plain_, X_other), atol=1e-4
    )
    assert gain(tta) > 0.03


@pytest.mark.parametrize("rows", ["part", "mixed", "function"])
@pytest.mark.parametrize("name", ["forest", "extra-trees", "lightgbm", "xgboost", "neighbours"])
def test_partial_or_unrecognised_training_rows_never_make_the_model_worse(name, rows):
    model = Forest().fit(X, y) if name == "forest" else OVERFITTED[name]()
    arguments = {
        "part": (model, X[:250], y[:250]),
        "mixed": (model, np.r_[X[:350], X_other[:150]], np.r_[y[:350], y_other[:150]]),
        "function": (model.predict_proba, X, y),
    }[rows]
    assert gain(wrap(*arguments)) > -0.003


def test_a_function_is_tuned_on_held_out_rows():
    model = Light().fit(X, y)
    assert gain(wrap(lambda rows: model.predict_proba(rows)[:, 1], X_other, y_other)) > 0.03
    with pytest.raises(ValueError, match="rows='train' needs a model that can be cloned"):
        wrap(model.predict_proba, X, y, rows="train")


def test_declared_rows_are_believed(twins):
    model = Light().fit(X, y)
    assert (wrap(model, X, y, rows="holdout").summary().tuned_on, twins) == (
        "500 held-out rows",
        [],
    )
    wrap(model, X_other, y_other, rows="train")
    assert twins


@pytest.mark.parametrize("library", ["lightgbm", "lightgbm-booster", "xgboost", "catboost"])
def test_copies_of_an_early_stopped_model_stop_where_it_did(library, twins):
    later = [(X_other, y_other)]
    if library == "lightgbm":
        model = Light(n_estimators=200, early_stopping_rounds=3).fit(X, y, eval_set=later)
        rounds, count = model.best_iteration_, lambda twin: twin.booster_.num_trees()
    elif library == "lightgbm-booster":
        params, valid = LIGHTGBM | {"early_stopping_round": 3}, [lgb.Dataset(*later[0])]
        model = lgb.train(params, lgb.Dataset(X, y), 200, valid_sets=valid)
        rounds, count = model.best_iteration, lambda twin: twin.num_trees()
    elif library == "xgboost":
        model = Xgb(n_estimators=200, early_stopping_rounds=3).fit(X, y, eval_set=later, verbose=0)
        rounds, count = model.best_iteration + 1, lambda t: t.get_booster().num_boosted_rounds()
    else:
        model = Cat(iterations=200, early_stopping_rounds=3).fit(X, y, eval_set=later)
        rounds, count = model.tree_count_, lambda twin: twin.tree_count_
    assert gain(wrap(model, X, y)) > -0.003
    assert [count(twin) for twin, _ in twins] == [rounds] * 3
    assert rounds < 20


def test_a_lightgbm_booster_from_its_file_is_tuned(tmp_path):
    OVERFITTED["lightgbm-booster"]().save_model(path := tmp_path / "model.txt")
    assert gain(wrap(lgb.Booster(model_file=path), X, y)) >= 0.03


@pytest.mark.parametrize("estimator", [False, True])
@pytest.mark.parametrize("params", [{}, {"learning_rate": 0.25}, {"max_depth": 4}])
def test_an_xgboost_file_is_cloned_only_if_the_defaults_give_it_back(params, estimator, tmp_path):
    path = tmp_path / "model.json"
    xgb.XGBClassifier(n_estimators=30, n_jobs=1, **params).fit(X, y).save_model(path)
    model = xgb.XGBClassifier(n_jobs=1) if estimator else xgb.Booster()
    model.load_model(path)
    tta = wrap(model, X, y)
    if params:
        assert "does not hold the parameters" in tta.summary().verdict
        assert gain(tta) == 0
    else:
        assert gain(tta) > 0.03
    assert gain(wrap(model, X_other, y_other)) > 0.02


def test_an_xgboost_file_is_not_cloned_with_the_defaults_after_it_has_been_evaluated(tmp_path):
    rows = xgb.DMatrix(X, y)
    xgb.train(XGBOOST | {"max_depth": 2, "eta": 0.1}, rows, 30).save_model(tmp_path / "model.json")
    model = xgb.Booster(model_file=tmp_path / "model.json")
    model.eval(rows)
    assert "fits them far more closely" in wrap(model, X, y, rows="train").summary().verdict


def test_tuning_repeats_behind_an_unseeded_target_encoder():
    frame = pd.DataFrame(X).add_prefix("x").assign(job=np.digitize(X[:, 0], [-1, 0, 1]))
    encode = make_column_transformer((TargetEncoder(), ["job"]), remainder="passthrough")
    model = make_pipeline(encode, Light()).fit(frame, y)
    first, second = (wrap(model, frame, y).tuning_predictions_.plain for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("how", ["lightgbm", "xgboost", "catboost", "catboost-fit", "unfitted"])
def test_copies_keep_native_categories(how):
    frame = native().dropna(subset="city")
    labels, declared = target(frame), {"cat_features": ["city", "grade"]}
    if how == "unfitted":
        tta = tabtta.TTAClassifier(kit.Cat(**declared), cv=2, n_copies=2).fit(frame, labels)
    else:
        make = {"lightgbm": Light, "xgboost": Xgb, "catboost": partial(kit.Cat, **declared)}
        model = make.get(how, kit.Cat)().fit(frame, labels, **({} if how in make else declared))
        tta = wrap(model, frame, labels, cv=2, n_copies=2)
    assert "2 refitted copies" in tta.summary().tuned_on


def test_an_unfitted_estimator_is_cross_validated_by_group_and_then_fitted_on_all_rows(twins):
    groups = np.arange(500) // 10
    tta = tabtta.TTAClassifier(Light(), cv=3).fit(np.c_[X, groups], y, groups=groups)
    assert len(twins) == 3
    for _, rows in twins:
        assert set(np.bincount(rows[:, -1].astype(int))) == {0, 10}
    whole = Light().fit(np.c_[X, groups], y).booster_
    assert tta.estimator_.booster_.model_to_string() == whole.model_to_string()


def test_duplicate_rows_stay_in_one_fold(twins):
    tabtta.TTAClassifier(GaussianNB(), cv=3, n_copies=2).fit(np.r_[X, X[:200]], np.r_[y, y[:200]])
    for _, rows in twins:
        assert set((rows[:, :1] == X[:200, 0]).sum(axis=0)) == {0, 2}


def test_a_level_that_occurs_once_does_not_break_the_copies():
    frame = pd.DataFrame({"x": X[:, 0], "level": ["rare", *"ab" * 249, "rarer"]})
    encode = make_column_transformer((OneHotEncoder(), ["level"]), remainder="passthrough")
    tta = wrap(make_pipeline(encode, kit.Forest()).fit(frame, y), frame, y)
    assert tta.summary().tuned_on.startswith("498 training rows")


def test_rows_of_no_weight_take_no_part():
    model = Light().fit(X, y)
    padded = np.r_[X_other, X * 9], np.r_[y_other, 1 - y]
    weighted = wrap(model, *padded, sample_weight=np.repeat([2, 0], 500), rows="holdout")
    plain = wrap(model, X_other, y_other, rows="holdout")
    np.testing.assert_allclose(output(weighted, X_test), output(plain, X_test), atol=1e-6)


def test_too_few_rows_mean_no_noise():
    model = Forest().fit(X[:60], y[:60])
    tta = wrap(model, X[:60], y[:60])
    assert "a search needs 100 rows and there are 60" in tta.summary().verdict
    np.testing.assert_array_equal(tta.predict_proba(X), model.predict_proba(X))


def test_fold_models_share_one_tuning_and_each_fold_is_predicted_without_its_labels():
    splits = list(KFold(3).split(X))
    models = [clone(Light()).fit(X[train], y[train]) for train, _ in splits]
    # A refit of the other folds' models reads these labels, as their own training did.
    tta = wrap(models, X, y, cv=splits, leaves="keep")
    assert tta.summary().tuned_on == "500 out-of-fold rows"
    mean = np.mean([model.predict_proba(X_test) for model in models], axis=0)
    np.testing.assert_allclose(tta.plain_.predict_proba(X_test), mean)
    assert gain(tta) > 0

    first = splits[0][1]
    own = np.concatenate(
        [m.predict_proba(X[test]) for m, (_, test) in zip(models, splits, strict=True)]
    )
    assert np.mean((tta.oof_predictions_[:, 1] - y) ** 2) < np.mean((own[:, 1] - y) ** 2)
    spoiled = y.copy()
    spoiled[first] = 1 - y[first]
    again = wrap(models, X, spoiled, cv=KFold(3), leaves="keep").oof_predictions_
    np.testing.assert_array_equal(again[first], tta.oof_predictions_[first])
    assert not np.allclose(again, tta.oof_predictions_)


def test_fold_models_that_order_their_columns_differently_are_refused():
    frame = pd.DataFrame(X, columns=list("abcd"))
    models = [Light().fit(frame, y), Light().fit(frame.iloc[:, ::-1], y)]
    with pytest.raises(ValueError, match="in one order"):
        wrap(models, frame, alpha=0.1, beta=0)


def test_held_out_rows_may_lack_a_class():
    model = Light().fit(X, y + (X[:, 3] > 1) * (2 - y))
    tta = wrap(model, X_other[X_other[:, 3] < 1], y_other[X_other[:, 3] < 1], rows="holdout")
    assert tta.classes_.tolist() == [0, 1, 2]
    assert (tta.predict(X_test[X_test[:, 3] > 2]) == 2).mean() > 0.9


def test_fold_models_with_the_wrong_splits_are_refused():
    splits = list(KFold(3).split(X))
    models = [Light().fit(X[train], y[train]) for train, _ in splits]
    with pytest.raises(ValueError, match="3 models but 2 splits"):
        wrap(models, X, y, cv=splits[:2])
