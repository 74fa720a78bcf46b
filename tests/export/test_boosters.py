"""A booster's export is a stock model that predicts as the baked engine does."""

import pickle
from dataclasses import replace
from functools import partial

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from samples import (
    LABELS,
    SPECIAL,
    TREE_CASES,
    mixed,
    native,
    noisy,
    numbers,
    output,
    target,
    tree_case,
)
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from trees import kit

import tabtta
from tabtta.calibration.maps import Line
from tabtta.libraries import library_of
from tabtta.plans.predictor import Predictor

BAKED = {"alpha": 0.5, "beta": 0.3, "engine": "baked", "n_draws": 3}
CODES = SPECIAL | {"age": [35], "flag": [-9]}


def assert_exports(tta, rows):
    saved = pickle.dumps(tta.export())
    assert b"tabtta" not in saved
    exported, wanted = pickle.loads(saved), output(tta, rows)
    found = (
        library_of(exported).predict(rows)
        if library_of(exported).is_bare
        else output(exported, rows)
    )
    np.testing.assert_allclose(
        found, wanted if found.ndim == wanted.ndim else wanted[:, 1], rtol=1e-5, atol=1e-5
    )
    assert np.abs(wanted - output(tta.plain_, rows)).mean() > 1e-3
    return exported


def awkward(X):
    rows = mixed(5, 150)[X.columns].astype(X.dtypes).astype({"flag": float})
    rows.iloc[:20, X.columns.get_loc("flag")] = -9
    rows.iloc[20:40, X.columns.get_loc("amount")] = 1e7
    if "city" in rows and rows["city"].dtype != "category":
        rows.iloc[::7, X.columns.get_loc("city")] = "Unseen"
    return rows


@pytest.mark.parametrize("params", [{}, {"special_values": CODES, "shrinkage": 5}])
@pytest.mark.parametrize("case", TREE_CASES[4:])
def test_the_export_equals_the_baked_wrapper_on_awkward_rows(case, params):
    model, X, _ = tree_case(case)
    before = output(model, X)
    exported = assert_exports(tabtta.wrap(model, X, **BAKED, **params), awkward(X))
    assert type(exported) is type(model)
    assert not case.endswith("pipeline") or type(exported[-1]) is type(model[-1])
    np.testing.assert_array_equal(output(model, X), before)


def stopped(make, **options):
    def fit(X, y):
        model = make(n_estimators=60, learning_rate=0.9, early_stopping_rounds=3)
        return model.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], **options)

    return fit


def fit(make, **params):
    return make(**params).fit


def bare_lightgbm(X, y):
    return lgb.train({"objective": "binary", "verbose": -1, "sigmoid": 2}, lgb.Dataset(X, y), 6)


def bare_xgboost(X, y):
    return xgb.train({"objective": "count:poisson", "nthread": 1}, xgb.DMatrix(X, y), 6)


KINDS = {
    "lightgbm stopped": (stopped(kit.Light), "binary"),
    "lightgbm bare": (bare_lightgbm, "binary"),
    "lightgbm classes": (fit(kit.Light), "many"),
    "lightgbm tweedie": (fit(kit.LightR, objective="tweedie"), "many"),
    "lightgbm rf": (fit(kit.Light, boosting_type="rf", colsample_bytree=0.7), "binary"),
    "lightgbm dart": (fit(kit.LightR, boosting_type="dart"), "regression"),
    "lightgbm zeros": (fit(kit.Light, zero_as_missing=True), "binary"),
    "xgboost stopped": (stopped(kit.Xgb, verbose=False), "many"),
    "xgboost bare": (bare_xgboost, "many"),
    "xgboost dart": (fit(kit.Xgb, booster="dart", rate_drop=0.5), "binary"),
    "xgboost forest": (fit(partial(xgb.XGBRFClassifier, n_estimators=4, n_jobs=1)), "binary"),
    "xgboost marker": (fit(kit.XgbR, missing=98), "regression"),
    "xgboost vectors": (fit(kit.Xgb, multi_strategy="multi_output_tree"), "many"),
    "catboost classes": (fit(kit.Cat), "many"),
    "catboost uneven": (fit(kit.CatR, grow_policy="Lossguide", nan_mode="Max"), "regression"),
    "catboost uneven classes": (fit(kit.Cat, grow_policy="Depthwise"), "many"),
    "histogram poisson": (fit(kit.HistR, loss="poisson"), "many"),
    "gradient classes": (fit(kit.Gradient, subsample=0.7), "many"),
    "gradient exponential": (fit(kit.Gradient, loss="exponential"), "binary"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_links_classes_and_modes_carry_over_with_a_line_and_new_leaves(kind):
    if kind == "xgboost vectors" and not kit.XGB_KEEPS_LEVELS:
        pytest.skip("this release's vector leaves cannot be read")
    make, task = KINDS[kind]
    X = numbers().astype(float)
    X = X.assign(late=X["late"] + 1) if "zeros" in kind else X
    X = X.fillna(0) if "gradient" in kind else X
    tta = tabtta.wrap(model := make(X, target(X, task)), X, **BAKED)
    plan, (engine,) = tta._fitted().plan, tta._fitted().engines()
    line = Line(1.3, (0.4, -0.2, 0.1)[: plan.outputs.parts[0][1]])
    leaves = (engine.feature_map.trees.value * 0.8 + 0.01,)
    smoothing = replace(plan.smoothing, calibration=line)
    plan = replace(plan, smoothing=smoothing, leaves=leaves, fallback=plan.smoothing)
    assert type(assert_exports(tta._adopt(Predictor([model], plan)), X)) is type(model)


def by_column(words, **options):
    imputed = make_pipeline(SimpleImputer(copy=False), StandardScaler(copy=False))
    parts = (
        (words, LABELS),
        (imputed, ["amount", "ratio"]),
        ("passthrough", ["age", "late", "flag"]),
    )
    return make_column_transformer(*parts, verbose_feature_names_out=False, **options)


def codes():
    return OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("prepare", "make"),
    [
        (by_column(OneHotEncoder(handle_unknown="ignore"), sparse_threshold=1), kit.Light),
        (by_column(OneHotEncoder(handle_unknown="ignore", sparse_output=False)), kit.Cat),
        (by_column(codes()), partial(kit.Hist, categorical_features=[0, 1])),
        *(
            (by_column("passthrough").set_output(transform="pandas"), make)
            for make in (kit.Light, kit.Xgb, partial(kit.Hist, categorical_features="from_dtype"))
        ),
    ],
)
def test_imputed_and_unseen_cells_keep_their_routes_through_flags(prepare, make):
    X = native()[["amount", "ratio", "age", "late", "flag", *LABELS]]
    model = make_pipeline(prepare, make()).fit(X, target(native()))
    exported = assert_exports(tabtta.wrap(model, X, special_values=CODES, **BAKED), awkward(X))
    names = list(exported[:-1].get_feature_names_out())
    assert names[: model[-1].n_features_in_] == list(model[:-1].get_feature_names_out())
    assert "amount_movable" in names
    assert "late_movable" not in names


@pytest.mark.parametrize(
    "words",
    [
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=5, sparse_output=False),
        make_pipeline(
            SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
        ),
    ],
)
def test_labels_that_set_a_movable_levels_dummy_still_keep_their_routes(words):
    X = mixed()[LABELS].astype(object)
    X["city"] = (
        X["city"].fillna("Bern").mask(np.arange(400) < 25, "Bonn").mask(np.arange(400) < 5, np.nan)
    )
    model = make_pipeline(words, kit.Light(min_child_samples=2)).fit(
        X, X["city"].isin(["Bern", "Bonn"])
    )
    tta = tabtta.wrap(model, X, **BAKED | {"beta": 0.9, "include": ["city"]})
    rows = X.assign(city=np.array([np.nan, "Unseen"] * 200, object))
    np.testing.assert_allclose(output(assert_exports(tta, X), rows), output(model, rows))


@pytest.mark.parametrize("package", ["category_encoders", "feature_engine"])
def test_another_packages_steps_go_into_the_export(package):
    WOEEncoder = pytest.importorskip("category_encoders").WOEEncoder
    MeanMedianImputer = pytest.importorskip("feature_engine.imputation").MeanMedianImputer
    X = mixed()[
        ["amount", "ratio", "city"] if package == "category_encoders" else ["amount", "ratio"]
    ]
    step = WOEEncoder() if "city" in X else MeanMedianImputer()
    model = make_pipeline(step, kit.Light()).fit(X, target(mixed()))
    assert_exports(tabtta.wrap(model, X, **BAKED), X)


def test_xgboost_still_takes_absent_entries_of_sparse_features_as_missing():
    X = mixed()[LABELS]
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), kit.Xgb()).fit(X, target(mixed()))
    assert_exports(tabtta.wrap(model, X, **BAKED), X.assign(city=X["city"].replace("Oslo", "New")))


def test_a_pipeline_that_needs_no_flags_keeps_its_steps_and_features():
    X, y = noisy(0, 200)
    model = make_pipeline(StandardScaler(), kit.Light()).fit(X, y)
    exported = assert_exports(tabtta.wrap(model, X, **BAKED), X)
    assert [type(step) for step in exported] == [type(step) for step in model]


@pytest.mark.parametrize(
    "model",
    [
        kit.LightR(monotone_constraints=(1, 1, -1, 0)),
        kit.XgbR(monotone_constraints=(1, 1, -1, 0)),
        kit.HistR(monotonic_cst=(1, 1, -1, 0)),
        kit.CatR(monotone_constraints=[1, 1, -1, 0]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_monotone_stays_monotone(model):
    X, y = noisy(0, 300, "regression")
    exported = assert_exports(tabtta.wrap(model.fit(X, y), X, **BAKED), X)
    rows = np.repeat(X[:5], 300, axis=0)
    rows[:, 2] = np.tile(np.linspace(5, -5, 300), 5)
    steps = np.diff(exported.predict(rows).reshape(5, 300))
    assert steps.min() > -1e-6 < 0.1 < steps.sum()
