"""The engines average over one law, and each keeps the promises."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import FORESTS, LABELS, SPECIAL, TREE_CASES, mixed, noisy, numbers, output, tree_case
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from trees import kit

import tabtta
from tabtta.engines import base
from tabtta.plans import predictor

NOISE = {"alpha": 0.5, "beta": 0.3, "special_values": SPECIAL}
every_engine = pytest.mark.parametrize(
    ("case", "engine"),
    [(case, "exact") for case in TREE_CASES]
    + [(case, "baked") for case in FORESTS]
    + [(case, "sampled") for case in ("forest-pipeline", "lightgbm", "xgboost", "histogram")],
)


def awkward_rows(case):
    """Training rows and new ones, with missing, special, unseen and out-of-range values."""
    X = tree_case(case)[1]
    rows = pd.concat([X.iloc[:8], mixed(7, 8)[X.columns].astype(X.dtypes)], ignore_index=True)
    rows.loc[[0, 8], "amount"] = np.nan
    rows.loc[[1, 9], "late"] = 98
    rows.loc[2, ["amount", "age", "age_again"]] = [1e5, 3, 3]
    rows.loc[3, "age_again"] = 44  # a duplicate that no longer is one
    if "city" in rows:
        rows.loc[4, "city"] = np.nan
        if case.endswith("pipeline"):
            rows.loc[5, "city"] = "Unseen"
    return rows


def assert_exact_is_sampled(case, n_copies=3000, **params):
    model, X, _ = tree_case(case)
    rows, params = awkward_rows(case), NOISE | params
    exact = output(tabtta.wrap(model, X, engine="exact", **params), rows)
    sampler = tabtta.wrap(model, X, engine="sampled", n_copies=n_copies, **params)
    each = output(model, sampler.augment(rows, 200)).reshape(200, *exact.shape)
    error = each.std(axis=0) / np.sqrt(n_copies)
    assert (np.abs(exact - output(sampler, rows)) <= 4 * error + 5e-4).all()
    assert np.abs(exact - output(model, rows)).mean() > 8 * error.mean()


@pytest.mark.parametrize("case", TREE_CASES)
def test_the_exact_engine_agrees_with_a_large_sample(case):
    assert_exact_is_sampled(case)


@pytest.mark.parametrize("case", ["forest-pipeline", "lightgbm"])
@pytest.mark.parametrize(
    "params",
    [{"scale": "std"}, {"category_noise": "flip"}, {"shrinkage": 8}, {"alpha": 0, "beta": 1}],
    ids=lambda params: "-".join(params),
)
def test_they_agree_under_the_other_laws(case, params):
    assert_exact_is_sampled(case, **params)


def repeated(model, times):
    """The same forest with each tree many times, so that only the number of draws grows."""
    model = copy.deepcopy(model)
    forest = model[-1] if hasattr(model, "steps") else model
    forest.estimators_ = forest.estimators_[:2] * times
    forest.n_estimators = len(forest.estimators_)
    return model


@pytest.mark.parametrize(("case", "scale"), [*((c, "rank") for c in FORESTS), ("forest", "std")])
def test_the_baked_engine_converges_to_the_exact_one(case, scale):
    model, X, _ = tree_case(case)
    rows = awkward_rows(case)

    def predict(times, engine):
        tta = tabtta.wrap(repeated(model, times), X, engine=engine, scale=scale, n_draws=1, **NOISE)
        return output(tta, rows)

    exact = predict(1, "exact")
    few, many = (np.abs(predict(times, "baked") - exact).mean() for times in (5, 500))
    assert many < few / 4
    assert many < np.abs(output(repeated(model, 1), rows) - exact).mean() / 15


@every_engine
def test_a_prediction_depends_on_its_row_alone(case, engine, monkeypatch):
    model, X, _ = tree_case(case)
    rows = pd.concat([awkward_rows(case), X], ignore_index=True)
    tta = tabtta.wrap(model, X, engine=engine, **NOISE)
    whole = output(tta, rows)

    def assert_same(found, expected):
        np.testing.assert_allclose(found, expected, rtol=1e-6 if engine == "sampled" else 0)

    assert_same(output(tta, rows.iloc[::-1, ::-1]), whole[::-1])
    for i in (0, 1, 4, 5, 6):
        alone = rows.iloc[[i]].copy()
        for name in LABELS:
            if name in alone and alone[name].dtype == "category":
                alone[name] = alone[name].cat.remove_unused_categories()
        assert_same(output(tta, alone), whole[[i]])
    monkeypatch.setattr(base, "_TREE_CHUNK_ROWS", 150)
    assert_same(output(tabtta.wrap(model, X, engine=engine, n_jobs=3, **NOISE), rows), whole)
    monkeypatch.setattr(predictor, "_ROWS_PER_THREAD", 40)
    assert_same(output(tabtta.wrap(model, X, engine=engine, n_jobs=3, **NOISE), rows), whole)


@every_engine
def test_little_noise_is_the_model(case, engine):
    model, X, _ = tree_case(case)
    rows = pd.concat([awkward_rows(case), X])
    tta = tabtta.wrap(model, X, engine=engine, alpha=1e-6, beta=1e-7, special_values=SPECIAL)
    np.testing.assert_allclose(output(tta, rows), output(model, rows), atol=2e-5)


@every_engine
def test_missing_special_and_unseen_values_keep_the_models_own_routes(case, engine):
    model, X, _ = tree_case(case)
    moving = [name for name in ("amount", "late", "city") if name in X]
    rows = X.iloc[:60].assign(amount=np.nan, late=np.int8(98))
    if "city" in rows:
        rows["city"] = rows["city"].mask(rows["age"] > 0, "?" if "pipeline" in case else np.nan)
    tta = tabtta.wrap(model, X, engine=engine, include=moving, **NOISE | {"alpha": 1.5})
    np.testing.assert_allclose(output(tta, rows), output(model, rows), atol=2e-5)
    assert np.abs(output(tta, X) - output(model, X)).mean() > 0.005


@pytest.mark.parametrize("engine", ["exact", "baked"])
def test_a_special_code_in_a_flag_keeps_its_route(engine):
    X = numbers()[["flag", "ratio"]].astype(float)
    model = RandomForestRegressor(10, random_state=0).fit(X, 3 * X["flag"] + X["ratio"])
    tta = tabtta.wrap(model, X, alpha=0, beta=0.9, special_values=[-9, 98], engine=engine)
    rows = X.assign(flag=np.where(X["flag"], 98, -9))
    np.testing.assert_allclose(tta.predict(rows), model.predict(rows), atol=1e-5)


@pytest.mark.parametrize("engine", ["exact", "baked"])
@pytest.mark.parametrize("dtypes", [(np.float32, float), (float, np.float32)], ids=["up", "down"])
def test_imputed_cells_keep_their_route_in_a_batch_of_another_precision(engine, dtypes):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(300, 8))
    y = X.sum(axis=1)
    X = np.where(rng.random(X.shape) < 0.2, np.nan, X).astype(dtypes[0])
    steps = SimpleImputer(strategy="median"), StandardScaler()
    model = make_pipeline(*steps, RandomForestRegressor(10, random_state=0)).fit(X, y)
    tta = tabtta.wrap(model, X, alpha=0.5, beta=0, engine=engine)
    gaps = np.full((1, 8), np.nan, dtypes[1])
    np.testing.assert_allclose(tta.predict(gaps), model.predict(gaps), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "engine"),
    [("forest", "baked"), ("forest", "exact"), ("forest", "sampled")]
    + [(name, "exact") for name in ("histogram", "lightgbm", "xgboost")],
)
def test_monotone_constraints_survive_tuning(name, engine):
    signs = (1, 1, -1, 0)
    model = {
        "forest": RandomForestRegressor(50, monotonic_cst=signs, random_state=0),
        "histogram": kit.HistR(monotonic_cst=signs, learning_rate=0.9),
        "lightgbm": kit.LightR(monotone_constraints=signs, learning_rate=0.9),
        "xgboost": kit.XgbR(monotone_constraints=signs, learning_rate=0.9),
    }[name]
    X, y = noisy(0, 250, "regression")
    model.fit(X, y)
    assert tabtta.wrap(model, X, y, engine=engine).shrinkage_ == 0
    tta = tabtta.wrap(model, X, alpha=0.4, beta=0, engine=engine)
    rows = np.repeat(X[:5], 200, axis=0)
    rows[:, 0] = np.tile(np.sort(np.concatenate([X[:100, 0], np.linspace(-5, 5, 100)])), 5)
    steps = np.diff(tta.predict(rows).reshape(5, 200))
    assert steps.min() > -1e-6
    assert steps.sum() > 5


@pytest.mark.parametrize("engine", ["exact", "baked"])
def test_a_row_that_arrives_alone_in_any_frame_gets_the_same_prediction(engine):
    model, X, _ = tree_case("forest-pipeline")
    # The model's own encoder tells a missing label in Polars from one in pandas.
    rows = awkward_rows("forest-pipeline").dropna(subset="city")
    expected = tabtta.wrap(model, X, engine=engine, **NOISE).predict_proba(rows)
    tta = tabtta.wrap(model, pl.from_pandas(X), engine=engine, **NOISE)
    np.testing.assert_allclose(tta.predict_proba(pl.from_pandas(rows)), expected, atol=1e-6)
    for i, record in enumerate(rows.to_dict("records")[:6]):
        np.testing.assert_allclose(
            tta.predict_proba(pd.DataFrame([record])), expected[[i]], atol=1e-6
        )
