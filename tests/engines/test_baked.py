"""Several draws a tree, and boosters, in the baked engine."""

import numpy as np
import pandas as pd
import pytest
from samples import SPECIAL, TREE_CASES, mixed, noisy, output, tree_case
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from trees import kit

import tabtta
from tabtta.columns.table import as_table
from tabtta.engines.baked import engine as baked
from tabtta.engines.baked.thresholds import draws_of_copies
from tabtta.trees.walk import find_leaves

NOISE = {"alpha": 0.5, "beta": 0.3, "special_values": SPECIAL | {"age": [35], "flag": [-9]}}
BOOSTERS = TREE_CASES[4:]


def awkward_rows(case):
    X = tree_case(case)[1]
    rows = mixed(7, 120)[X.columns].astype(X.dtypes).astype({"flag": float, "job_b": float})
    rows.iloc[:10, X.columns.get_loc("flag")] = -9
    rows.iloc[10:20, X.columns.get_loc("amount")] = 1e7
    if case.endswith("pipeline"):
        rows.iloc[::7, X.columns.get_loc("city")] = "Unseen"
    return rows


def baked_trees(tta):
    predictor = tta._fitted()
    (engine,), smoothing = predictor.engines(), predictor.plan.smoothing
    return engine.form.bake(smoothing.noise, engine.leaf_values(smoothing)).trees, engine


def test_draws_are_stratified_over_a_trees_copies_and_over_all_of_them():
    uniform = draws_of_copies(n_trees=7, n_draws=4, n_variables=3, seed=5)
    assert (np.sort(np.floor(uniform * 4), axis=1) == np.arange(4)[:, None]).all()
    np.testing.assert_allclose(np.sort(uniform.reshape(3, -1)) * 28 - 0.5, [range(28)] * 3)


@pytest.mark.parametrize("case", ["forest-pipeline", *BOOSTERS])
def test_more_draws_come_closer_to_the_exact_engine(case):
    (model, X, _), rows = tree_case(case), awkward_rows(case)
    exact = output(tabtta.wrap(model, X, engine="exact", **NOISE), rows)
    few, many = (
        np.abs(output(tabtta.wrap(model, X, engine="baked", n_draws=n, **NOISE), rows) - exact)
        for n in (2, 400)
    )
    assert many.mean() < few.mean() / 8
    assert many.max() < np.abs(output(model, rows) - exact).max() / 15


@pytest.mark.parametrize("case", ["forest", *BOOSTERS])
def test_the_copies_give_the_mean_of_the_leaves_that_the_routes_lead_to(case):
    (model, X, _), rows = tree_case(case), awkward_rows(case)
    predictor = tabtta.wrap(model, X, engine="baked", n_draws=3, **NOISE | {"alpha": 2})._fitted()
    (engine,), smoothing = predictor.engines(), predictor.plan.smoothing
    trees, prepared = engine.feature_map.trees, engine.prepare(as_table(rows))
    splits, expected = np.flatnonzero(trees.feature >= 0), np.tile(trees.base, (len(rows), 1))
    for draw in range(3):
        reach = np.ones((trees.n_nodes, len(rows)))
        routes = engine.routes(smoothing.noise)(prepared, 0, len(rows), draw, splits)
        for node, left in zip(splits, routes, strict=True):
            reach[[trees.left[node], trees.right[node]]] = reach[node] * [left, ~left]
        reach[splits] = 0
        for first, start, stop in zip(trees.output, trees.offsets, trees.offsets[1:], strict=False):
            value = reach[start:stop].T @ trees.value[start:stop]
            expected[:, first : first + value.shape[1]] += value / 3
    np.testing.assert_allclose(engine.configure(smoothing)(prepared), expected, atol=1e-12)


@pytest.mark.parametrize("case", BOOSTERS)
def test_a_boosters_fixed_cells_keep_their_routes_and_little_noise_changes_nothing(case):
    model, X, _ = tree_case(case)
    moving = [name for name in ("amount", "late", "age", "city") if name in X]
    rows = X.iloc[:60].assign(amount=np.nan, late=np.int8(98), age=35, age_again=35)
    if "city" in rows:
        rows["city"] = rows["city"].mask(rows["age"] > 0, "?" if "pipeline" in case else np.nan)
    params = {"engine": "baked", "special_values": [35, 98]}
    tta = tabtta.wrap(model, X, include=moving, alpha=1.5, beta=0.5, **params)
    np.testing.assert_allclose(output(tta, rows), output(model, rows), atol=2e-5)
    assert np.abs(output(tta, X) - output(model, X)).mean() > 0.005
    tta = tabtta.wrap(model, X, alpha=1e-6, beta=1e-7, **params)
    np.testing.assert_allclose(output(tta, X), output(model, X), atol=2e-5)


def test_infinities_and_numbers_that_are_no_level_keep_their_routes():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=300), "grade": rng.choice([1.0, 2, 5, 6, 9], 300)})
    model = kit.LightR(min_child_samples=2).fit(X, X["x"] ** 3 + np.sin(X["grade"]))
    tta = tabtta.wrap(model, X, alpha=3, beta=0.9, categorical=["grade"], engine="baked")
    rows = pd.DataFrame({"x": [np.inf, -np.inf, np.nan] * 4, "grade": [0.0, 3, 7, 12] * 3})
    np.testing.assert_allclose(tta.predict(rows), model.predict(rows), atol=1e-12)


def test_values_that_only_float64_tells_apart_move_like_any_others():
    X = np.arange(200.0)[:, None] + 1e12
    model = kit.LightR().fit(X, np.arange(200) // 50)
    exact = tabtta.wrap(model, X, alpha=0.5).predict(X)
    found = tabtta.wrap(model, X, alpha=0.5, engine="baked", n_draws=100).predict(X)
    assert np.abs(found - exact).max() < np.abs(model.predict(X) - exact).max() / 50


@pytest.mark.parametrize("imputed", [False, True])
def test_every_leaf_of_the_copies_can_be_reached_and_holds_its_share_of_the_rows(imputed):
    X, y = noisy(0, 400, "regression")
    X = X[:, :2].round(1)
    model = (
        make_pipeline(SimpleImputer(strategy="median"), kit.LightR()) if imputed else kit.LightR()
    )
    trees, engine = baked_trees(tabtta.wrap(model.fit(X, y), X, alpha=1, engine="baked"))
    values = [np.nan, -np.inf, np.inf, *np.arange(-100, 100) / 20]
    axes = [values] * 2 + [[0, 1]] * len(engine.form.flagged)
    reached = find_leaves(trees, np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes)))
    np.testing.assert_array_equal(np.unique(reached), np.flatnonzero(trees.feature < 0))
    np.testing.assert_allclose(trees.count[trees.offsets[:-1]], 400, rtol=1e-6)


def test_equal_copies_are_merged():
    X, y = noisy(0, 300)
    X[:, 0] = X[:, 0] > 0
    model = kit.Light().fit(X, y)
    trees, _ = baked_trees(tabtta.wrap(model, X, alpha=0, beta=0.5, engine="baked", n_draws=50))
    assert 8 < trees.n_trees <= 3 * 8  # the one flag is kept, set or cleared


def test_a_small_forest_of_deep_trees_is_baked_with_several_draws(tmp_path):
    X, y = noisy(0, 500, "regression")
    model = RandomForestRegressor(30, random_state=0).fit(X, y)
    tta = tabtta.wrap(model, X, alpha=0.3)
    assert tta.engine_ == "baked"
    assert "7 draws" in tta.summary().engine_reason
    tta.save(tmp_path / "plan.json")
    np.testing.assert_array_equal(
        tabtta.load(tmp_path / "plan.json", model).predict(X), tta.predict(X)
    )


def test_more_draws_than_memory_holds_are_refused(monkeypatch):
    model, X, _ = tree_case("forest")
    monkeypatch.setattr(baked, "MAX_NODES", 5000)
    with pytest.raises(ValueError, match=r"room for n_draws=\d at most"):
        tabtta.wrap(model, X, alpha=0.3, engine="baked", n_draws=100)
