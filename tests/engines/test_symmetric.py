"""CatBoost with categories: its reading, its engines and its explanations."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

import tabtta
from tabtta.engines.symmetric import engine as symmetric
from tabtta.libraries.catboost import levels, reader
from tabtta.libraries.reading import read_trees
from tabtta.models.training_rows import trained_on
from tabtta.trees.walk import predict_raw

catboost = pytest.importorskip("catboost")

LABELS = ["city", "code", "owns"]
NOISE = {"alpha": 0.5, "beta": 0.3, "special_values": {"x": [9.0], "code": [4]}}
CASES = {
    "combined": {},
    "single": {"max_ctr_complexity": 1},
    "one-hot": {"one_hot_max_size": 10},
    "classes": {"loss_function": "MultiClass", "nan_mode": "Max"},
    "means": {
        "loss_function": "RMSE",
        "simple_ctr": ["BinarizedTargetMeanValue", "Borders:TargetBorderCount=3"],
        "combinations_ctr": ["Buckets:TargetBorderCount=2", "Counter:Prior=0.3"],
    },
    "depthwise": {"grow_policy": "Depthwise"},
}


def table(n=500, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Zürich", "", 'a "long"\n' * 20, "17"], n),
            "x": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n).round(2)),
            "code": rng.integers(-2, 5, n),
            "owns": rng.random(n) < 0.4,
            "z": rng.normal(size=n),
        }
    )
    sign = np.where((X["city"] < "P") ^ (X["code"] % 2 == 0), 1, -1)
    value = sign * (1 + 2 * (X["x"] > 0)) + X["z"] * X["owns"] + X["code"] / 3
    return X, value.to_numpy() + rng.normal(size=n) / 2


def booster(**params):
    usual = {"iterations": 25, "depth": 4, "learning_rate": 0.3, "max_ctr_complexity": 4}
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    is_regressor = params.get("loss_function") == "RMSE"
    kind = catboost.CatBoostRegressor if is_regressor else catboost.CatBoostClassifier
    return kind(**usual | quiet | {"cat_features": LABELS} | params)


@cache
def fitted(case):
    X, y = table()
    cuts = {"MultiClass": [-1, 1], None: [0]}.get(CASES[case].get("loss_function"))
    return booster(**CASES[case]).fit(X, np.digitize(y, cuts) if cuts else y)


def odd_rows(n=12):
    """With missing, special and unseen cells."""
    rows = table(n, seed=1)[0]
    rows.loc[0, ["city", "x"]], rows.loc[1, ["code", "x"]] = ("Unseen", np.nan), (4, 9.0)
    rows.loc[2, ["code", "z"]] = 10**12, np.inf
    return rows


def margin(model, X):
    return np.reshape(catboost.CatBoost.predict(model, X, "RawFormulaVal"), (len(X), -1))


def wrapped_margin(tta, X):
    (engine,) = tta._predictor.engines()
    run = engine.configure(tta._predictor.plan.smoothing)
    return run(run.prepare(tta._table(X)))


@pytest.mark.parametrize("case", CASES)
def test_the_reading_gives_the_models_own_margin(case):
    model, rows = read_trees(fitted(case)), odd_rows(300)
    encode = pickle.loads(pickle.dumps(model.encode))
    for X in (rows, rows.astype(dict.fromkeys(LABELS, "category")), rows.to_numpy(), rows[:1]):
        found = predict_raw(model.trees, encode(X))
        np.testing.assert_allclose(found, margin(fitted(case), X), atol=1e-9)


def test_an_array_of_integers_and_a_table_of_only_categories_take_a_tree_engine():
    X, y = table()
    codes = np.c_[X["code"], pd.factorize(X["city"])[0], (3 * X["z"]).astype(int)]
    for rows, labelled in ((codes, [0, 1]), (X[LABELS], LABELS)):
        model = booster(cat_features=labelled).fit(rows, y > 0)
        tta = tabtta.wrap(model, rows, alpha=0, beta=1e-9)
        assert tta.engine_ == "baked"
        np.testing.assert_allclose(tta.predict_proba(rows), model.predict_proba(rows), atol=1e-9)


@pytest.mark.parametrize("engine", ["exact", "baked"])
def test_a_model_may_split_on_none_of_its_categories(engine):
    X = table()[0]
    model = booster(ignored_features=[0, 2, 3]).fit(X, X["z"] > 0)
    tta = tabtta.wrap(model, X, alpha=0, beta=0.5, engine=engine)
    np.testing.assert_allclose(tta.predict_proba(X), model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("cell", [np.nan, None, 1.5])
def test_a_level_that_the_model_refuses_is_refused_by_name(cell):
    tta = tabtta.wrap(fitted("combined"), table()[0], **NOISE)
    rows = odd_rows().astype({"city": object})
    rows.loc[5, "city"] = cell
    with pytest.raises(ValueError, match=r"column 'city'.*integer or a string"):
        tta.predict(rows)


def test_hashes_stay_right_when_they_collide_or_are_forgotten(monkeypatch):
    hasher, texts = levels.Hasher(), [f"id{i}" for i in range(150_000)]
    monkeypatch.setattr(levels, "_MOST_KEPT", 1000)
    first = hasher((np.arange(3), texts[:3]))
    hashes = hasher((np.arange(len(texts)), texts))
    assert len(texts) - 20 < len(set(hashes)) < len(texts)
    assert len(hasher._known) <= 1000
    np.testing.assert_array_equal(hashes[:3], first)


def assert_agrees_with_sampling(model, X, **params):
    rows, n = odd_rows(), 2000
    tta = tabtta.wrap(model, X, **NOISE | params)
    steps, final = (
        (model[:-1].transform, model[-1]) if hasattr(model, "steps") else (lambda X: X, model)
    )
    copies = margin(final, steps(tta.augment(rows[rows["z"] < np.inf], n)))
    rows = rows[rows["z"] < np.inf]
    copies, found = copies.reshape(n, len(rows), -1), wrapped_margin(tta, rows)
    error = copies.std(axis=0) / np.sqrt(n)
    assert (np.abs(found - copies.mean(axis=0)) <= 4 * error + 1e-3).all()
    assert np.abs(found - margin(final, steps(rows))).mean() > 10 * error.mean()
    return tta.engine_


@pytest.mark.parametrize(
    ("case", "params", "engine"),
    [
        ("combined", {"n_draws": 1000}, "baked"),
        ("combined", {"n_draws": 1000, "scale": "std", "exclude": ["city"]}, "baked"),
        ("classes", {"n_draws": 1000}, "baked"),
        ("one-hot", {"n_draws": 1000, "engine": "baked"}, "baked"),
        ("one-hot", {}, "exact"),
        ("single", {}, "exact"),
        ("depthwise", {}, "exact"),
    ],
)
def test_the_engines_agree_with_a_large_sample(case, params, engine):
    assert assert_agrees_with_sampling(fitted(case), table()[0], **params) == engine


def test_they_agree_behind_steps_that_turn_levels_into_numbers():
    X, y = table()
    steps = make_column_transformer(
        ("passthrough", ["city", "code"]),
        (StandardScaler(), ["x", "z"]),
        (TargetEncoder(), ["owns"]),
    )
    model = make_pipeline(steps, booster(cat_features=[0, 1])).fit(X, y > 0)
    assert assert_agrees_with_sampling(model, X, n_draws=1000) == "baked"


def test_a_rows_score_depends_on_nothing_else_and_survives_saving(tmp_path, monkeypatch):
    model, rows = fitted("combined"), odd_rows(600)
    tta = tabtta.wrap(model, table()[0], shrinkage=5, **NOISE)
    found = tta.predict_proba(rows)
    np.testing.assert_array_equal(tta.predict_proba(rows[7:8]), found[7:8])
    monkeypatch.setattr(symmetric, "map_rows", lambda run, n, *_, **__: (run(0, 5), run(5, n)))
    tta.save(tmp_path / "plan.json")
    for again in (tabtta.load(tmp_path / "plan.json", model), pickle.loads(pickle.dumps(tta))):
        np.testing.assert_array_equal(again.predict_proba(rows[::-1])[::-1], found)


def test_shrinkage_is_the_same_as_on_the_sampled_engine():
    params = {"alpha": 0, "beta": 0, "shrinkage": 30}
    baked, sampled = (
        tabtta.wrap(fitted("combined"), table()[0], engine=engine, **params).predict_proba(
            odd_rows()
        )
        for engine in ("baked", "sampled")
    )
    np.testing.assert_allclose(baked, sampled, atol=1e-9)
    assert np.abs(baked - fitted("combined").predict_proba(odd_rows())).max() > 0.01


@pytest.mark.parametrize("case", ["combined", "single", "classes"])
def test_explanations_add_up(case):
    tta, rows = tabtta.wrap(fitted(case), table()[0], n_draws=3, shrinkage=5, **NOISE), odd_rows(40)
    found = tta.explain(rows)
    total = (found.values.sum(axis=1) + found.base_values).reshape(len(rows), -1)
    np.testing.assert_allclose(total, wrapped_margin(tta, rows), atol=1e-5)


@pytest.mark.parametrize("engine", ["exact", "baked"])
def test_with_no_noise_explanations_are_catboosts_own(engine):
    """Its own give a number no share in a combination, so these combinations hold only levels."""
    (X, y), model = table(), fitted("single")
    if engine == "baked":
        X = X[LABELS]
        model = booster(one_hot_max_size=0).fit(X, y > 0)
    tta, rows = tabtta.wrap(model, X, alpha=0, beta=0), odd_rows(40)[X.columns]
    pool = catboost.Pool(rows, cat_features=LABELS)
    own = model.get_feature_importance(pool, type="ShapValues", thread_count=1)
    assert tta.engine_ == engine
    np.testing.assert_allclose(tta.explain(rows).values, own[:, :-1], atol=1e-5)


def test_what_cannot_be_run_is_sampled_with_its_reason(monkeypatch):
    def reason(case):
        tta = tabtta.wrap(fitted(case), table()[0], **NOISE)
        assert tta.engine_ == "sampled"
        return tta.summary().engine_reason

    with pytest.raises(ValueError, match="several columns together"):
        tabtta.wrap(fitted("combined"), table()[0], engine="exact", **NOISE)
    with pytest.raises(ValueError, match="not symmetric"):
        tabtta.wrap(fitted("depthwise"), table()[0], engine="baked", **NOISE)
    monkeypatch.setattr(levels, "_text", lambda label: f"{label}!")
    assert "differ from its own output" in reason("combined")
    monkeypatch.setattr(reader, "MAX_FILE_BYTES", 1000)
    assert "take over" in reason("combined")


@pytest.mark.parametrize("params", [{}, {"nan_mode": "Max"}, {"auto_class_weights": "Balanced"}])
def test_training_rows_are_recognised_and_no_rows_are_disowned(params):
    (X, y), (new, other) = table(), table(seed=1)
    model = booster(**params).fit(X, y > 1)
    assert trained_on(model, X[::-1], y[::-1] > 1) is True
    assert trained_on(model, new, other > 1) is None
    assert trained_on(model, X[:400], y[:400] > 1) is None


def test_fold_models_share_an_engine_when_only_some_combine_columns():
    assert (
        tabtta.wrap([fitted("single"), fitted("combined")], table()[0], **NOISE).engine_ == "baked"
    )
