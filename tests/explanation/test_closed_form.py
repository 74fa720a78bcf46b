"""Shapley values on the tree engines."""

import gc
import pickle
import weakref
from dataclasses import replace
from math import comb

import numpy as np
import pandas as pd
import pytest
import xgboost
from samples import (
    FORESTS,
    HOME,
    SPECIAL,
    TREE_CASES,
    mixed,
    noisy,
    numbers,
    preprocessed,
    target,
    tree_case,
)
from sklearn.dummy import DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor
from trees import kit

import tabtta
from tabtta.calibration.maps import Line, QuantileMap
from tabtta.explanation import closed_form, explainer, routes
from tabtta.explanation.groups import UNTRACED, Groups
from tabtta.plans.predictor import Predictor
from tabtta.preprocessing.pipelines import transform

NOISE = {"alpha": 0.5, "beta": 0.3, "special_values": SPECIAL}


def total(explanation):
    return explanation.values.sum(axis=1) + explanation.base_values


def score(tta, X):
    """The margin, or a forest's average, as the wrapper predicts it."""
    predictor = tta._predictor
    runners = [
        e.configure(predictor.plan.smoothing_of(i)) for i, e in enumerate(predictor.engines())
    ]
    rows = predictor.at_noise(tta._table(X))
    return np.mean([run(run.prepare(rows)) for run in runners], axis=0).squeeze()


def brute_force(tta, row, n_copies=8000):
    """The sum over all subsets, with each column's chances counted in the row's noisy copies."""
    (engine,) = tta._predictor.engines()
    model, groups = engine.view.tree_model, Groups(tta.schema_)
    trees, n = model.trees, len(groups)
    twins = [groups.names.index(name) for name in ("age", "age_again")]
    player = np.where(groups.of_column == twins[1], twins[0], groups.of_column)
    features = model.encode(transform(engine.view.steps, tta.augment(row, n_copies)))
    value = engine.leaf_values(tta._predictor.plan.smoothing)
    known = np.arange(2**n)[:, None] >> np.arange(n) & 1 == 1
    game = np.tile(trees.base, (2**n, 1))

    def descend(node, place, passes, shares):
        if (f := trees.feature[node]) < 0:
            weight = np.where(known, passes.mean(axis=1), shares).prod(axis=1)
            game[:, place : place + value.shape[1]] += weight[:, None] * value[node]
            return
        x, j = features[:, f], player[engine.feature_map.column_of[f]]
        left = x <= trees.threshold[node]
        if trees.category_set[node] >= 0:
            left = trees.sets[trees.category_set[node]][
                np.nan_to_num(x).astype(int).clip(max=trees.sets.shape[1] - 1)
            ]
        left = np.where(np.isnan(x), trees.missing_left[node], left)
        for child, goes in ((trees.left[node], left), (trees.right[node], ~left)):
            a, b = passes.copy(), shares.copy()
            a[j] &= goes
            b[j] *= trees.count[child] / trees.count[node] if trees.count[node] else 0.5
            descend(child, place, a, b)

    for root, place in zip(trees.offsets, trees.output, strict=False):
        descend(root, place, np.ones((n, n_copies), bool), np.ones(n))
    values = []
    for j in range(n):
        without = np.flatnonzero(~known[:, j])
        weight = [1 / (n * comb(n - 1, size)) for size in known[without].sum(axis=1)]
        values.append(weight @ (game[without | 1 << j] - game[without]))
    # The two equal columns are one player, and those that the trees use share its value.
    values, used = np.squeeze(values), trees.feature[trees.feature >= 0]
    used = np.intersect1d(twins, groups.of_column[engine.feature_map.column_of[used]])
    whole, values[twins[0]] = values[twins[0]].copy(), 0
    values[used] = whole / max(1, len(used))
    return values, game[0].squeeze()


def assert_is_brute_force(tta, rows):
    found = tta.explain(rows)
    for i in range(len(rows)):
        values, base = brute_force(tta, rows.iloc[[i]])
        np.testing.assert_allclose(found.values[i], values, atol=1e-3 * np.abs(values).max())
        np.testing.assert_allclose(found.base_values[i], base, atol=1e-6)
    assert np.abs(found.values - tta.plain_.explain(rows).values).max() > 0.01


def odd_rows(X):
    rows = X.iloc[:2].copy()
    rows.loc[rows.index[0], ["amount", "late"]] = np.nan, 98
    return rows


@pytest.mark.parametrize("case", ["tree", "forest-pipeline", "histogram", "lightgbm", "catboost"])
def test_with_noise_it_equals_the_sum_over_all_subsets(case):
    model, X, _ = tree_case(case)
    tta = tabtta.wrap(model, X, engine="exact", shrinkage=5, **NOISE)
    assert_is_brute_force(tta, odd_rows(X))


def test_a_column_and_its_missing_flag_are_one_player_as_is_a_fixed_column():
    X = numbers()
    model = make_pipeline(SimpleImputer(add_indicator=True), kit.LightR(learning_rate=0.5))
    model.fit(X, target(X, "regression"))
    assert_is_brute_force(tabtta.wrap(model, X, exclude=["ratio"], **NOISE), odd_rows(X))


def own_contributions(model, X):
    if hasattr(model, "get_booster"):
        matrix = xgboost.DMatrix(X, enable_categorical=True)
        return model.get_booster().predict(matrix, pred_contribs=True)
    return model.predict(X, pred_contrib=True)


@pytest.mark.parametrize("task", ["binary", "many", "regression"])
@pytest.mark.parametrize("library", ["Light", "Xgb"])
def test_with_no_noise_it_equals_the_librarys_own_contributions(library, task):
    X = mixed()
    y, X = target(X, task), X[["amount", "ratio", "age", "late", "flag", "grade"]]
    model = getattr(kit, library + "R" * (task == "regression"))(n_estimators=30, subsample=0.7)
    model.fit(X, y, sample_weight=np.random.default_rng(0).uniform(0.2, 3, len(X)))
    found = tabtta.wrap(model, X, alpha=0, beta=0).explain(X)
    own = own_contributions(model, X).reshape(len(X), -1, X.shape[1] + 1).transpose(0, 2, 1)
    assert found.feature_names == list(X)
    np.testing.assert_allclose(found.values, own[:, :-1].squeeze(), atol=1e-5)
    np.testing.assert_allclose(found.base_values, own[:, -1].squeeze(), atol=1e-5)


@pytest.mark.parametrize(
    ("case", "engine"), [(c, "exact") for c in TREE_CASES] + [(c, "baked") for c in FORESTS]
)
def test_values_add_up_and_depend_on_their_row_alone(case, engine, monkeypatch):
    model, X, _ = tree_case(case)
    monkeypatch.setattr(routes, "_SPLITS_AT_ONCE", 100)
    tta = tabtta.wrap(model, X, engine=engine, shrinkage=3, **NOISE)
    found = tta.explain(X)
    np.testing.assert_allclose(total(found), score(tta, X), atol=1e-5)
    np.testing.assert_array_equal(tta.explain(X.iloc[[37]]).values[0], found.values[37])
    monkeypatch.setattr(explainer._READY[tta._predictor], "chunk_rows", 150)
    monkeypatch.setattr(closed_form, "map_rows", lambda run, n, *_: (run(0, 5), run(5, n)))
    np.testing.assert_array_equal(tta.explain(X.iloc[::-1]).values[::-1], found.values)


def test_a_deep_tree_with_large_values_keeps_its_precision():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 30))
    model = DecisionTreeRegressor(random_state=0).fit(X, 1e5 + rng.lognormal(size=len(X)))
    tta = tabtta.wrap(model, X, alpha=0.2)
    assert model.get_depth() > 30
    np.testing.assert_allclose(total(tta.explain(X[:32])), tta.predict(X[:32]), rtol=0, atol=1e-4)


def test_trees_with_no_split_give_only_a_base_value():
    X, y = noisy(0, 50, "regression")
    model = DecisionTreeRegressor(min_samples_leaf=40).fit(X, y)
    found = tabtta.wrap(model, X, alpha=0.3).explain(X)
    assert not found.values.any()
    np.testing.assert_allclose(found.base_values, DummyRegressor().fit(X, y).predict(X))


def calibrated(tta, calibration):
    plan = tta._predictor.plan
    plan = replace(plan, smoothing=replace(plan.smoothing, calibration=calibration))
    return tta._around(tta.estimator_, Predictor(tta._predictor.models, plan))


@pytest.mark.parametrize("bounds", [None, ((-1.0,), (1.0,))])
def test_a_calibrating_line_is_included(bounds):
    model, X, _ = tree_case("xgboost")
    before = tabtta.wrap(model, X, **NOISE)
    tta = calibrated(before, Line(1.4, (0.3,), bounds=bounds))
    found = tta.explain(X)
    np.testing.assert_allclose(total(found), tta.predict(X), atol=1e-5)
    assert np.mean(np.sign(found.values) == np.sign(before.explain(X).values)) == 1


def test_a_quantile_map_comes_after_the_values():
    model, X, _ = tree_case("forest")
    bend = QuantileMap(((0, 0.5, 1),), ((0, 0.3, 1),))
    tta = calibrated(tabtta.wrap(model, X, **NOISE), bend)
    found = tta.explain(X)
    assert found.scale == "average"
    np.testing.assert_allclose(bend(total(found)[:, None]), tta.predict_proba(X)[:, 1:], atol=1e-5)


def test_fold_models_add_up_to_their_mean_margin():
    X, y = noisy(0, 300)
    models = [kit.Hist().fit(X[k::2], y[k::2]) for k in range(2)]
    tta = tabtta.wrap(models, X, alpha=0.3)
    np.testing.assert_allclose(total(tta.explain(X)), tta.decision_function(X), atol=1e-5)


def test_noise_on_the_models_features_is_still_told_by_raw_column():
    X = mixed()
    tta = tabtta.wrap(
        preprocessed(kit.Light()).fit(X, target(X)), X, noise_at="model", alpha=0.3, beta=0.1
    )
    found = tta.explain(X)
    assert found.to_frame()["city"].abs().max() > 0.05
    assert not found.to_frame()["note"].any()
    np.testing.assert_allclose(total(found), score(tta, X), atol=1e-5)


@pytest.mark.parametrize(
    ("columns", "name"), [(["opened"], "opened"), (["opened", "note"], UNTRACED)]
)
def test_a_feature_made_from_a_fixed_column_is_never_put_down_to_another(columns, name):
    def months(frame):
        return np.c_[frame["opened"].dt.month, frame["ratio"]]

    X = mixed()[[*columns, "ratio"]]
    model = make_pipeline(FunctionTransformer(months), kit.LightR(learning_rate=0.5))
    tta = tabtta.wrap(model.fit(X, X["opened"].dt.month), X, alpha=0.3)
    found = tta.explain(X)
    assert tta.engine_ == "exact"
    assert found.to_frame().abs().mean().idxmax() == name
    np.testing.assert_allclose(total(found), tta.predict(X), atol=1e-5)


def test_a_one_hot_group_is_one_column_under_a_name_of_its_own():
    model, X, _ = tree_case("forest")
    names = tabtta.wrap(model, X, **NOISE).explain(X[:1]).feature_names
    assert names == ["amount", "ratio", "age", "late", "age_again", "home", "flag", "job"]
    assert tabtta.wrap(model, X, exclude=HOME, **NOISE).explain(X[:1]).feature_names == names
    names = tabtta.wrap(model, X, one_hot={"flag": HOME}, **NOISE).explain(X[:1]).feature_names
    assert names[5:7] == [" / ".join(HOME), "flag"]


def test_explaining_leaves_a_wrapper_picklable_and_free_to_go():
    model, X, _ = tree_case("lightgbm")
    tta = tabtta.wrap(model, X, **NOISE)
    found = tta.explain(X[:5])
    again = pickle.loads(pickle.dumps(tta)).explain(X[:5])
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(found)).to_frame(), again.to_frame())
    predictor = weakref.ref(tta._predictor)
    del tta
    gc.collect()
    assert predictor() is None
