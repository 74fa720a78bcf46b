import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
import xgboost as xgb
from scipy import sparse
from sklearn import ensemble, tree
from trees.kit import (
    EXTRA_TREES_TAKE_NAN,
    FOREST,
    ONE_OF_EACH,
    XGB_KEEPS_LEVELS,
    Cat,
    CatR,
    Forest,
    Gradient,
    GradientR,
    Hist,
    HistR,
    Light,
    LightR,
    Xgb,
    XgbR,
    assert_matches,
    own_output,
)

import tabtta
from tabtta.libraries.reading import read_trees

MODELS = {
    "tree": (tree.DecisionTreeClassifier(random_state=0), "multiclass"),
    "extra tree": (tree.ExtraTreeRegressor(random_state=0), "regression"),
    "forest": (Forest(), "binary"),
    "forest class weights": (Forest(class_weight="balanced"), "multiclass"),
    "forest multioutput": (ensemble.RandomForestRegressor(**FOREST), "multioutput"),
    "extra trees": (ensemble.ExtraTreesClassifier(**FOREST), "binary"),
    "gradient": (Gradient(), "multiclass"),
    "gradient exponential": (Gradient(loss="exponential"), "binary"),
    "gradient zero init": (Gradient(init="zero"), "binary"),
    "gradient huber": (GradientR(loss="huber", subsample=0.7), "regression"),
    "gradient quantile": (GradientR(loss="quantile"), "regression"),
    "gradient stopped": (Gradient(n_estimators=99, n_iter_no_change=1, tol=0.05), "binary"),
    "histogram": (Hist(), "multiclass"),
    "histogram stopped": (Hist(early_stopping=True, n_iter_no_change=1, tol=0.1), "binary"),
    "histogram poisson": (HistR(loss="poisson"), "positive"),
    "histogram gamma": (HistR(loss="gamma"), "positive"),
    "lightgbm": (Light(sigmoid=2.0), "binary"),
    "lightgbm multiclass": (Light(), "multiclass"),
    "lightgbm ova": (Light(objective="multiclassova"), "multiclass"),
    "lightgbm dart": (LightR(boosting_type="dart", drop_rate=0.5, skip_drop=0), "regression"),
    "lightgbm rf": (Light(boosting_type="rf", subsample=0.6, subsample_freq=1), "multiclass"),
    "lightgbm zero as missing": (Light(zero_as_missing=True), "binary"),
    "lightgbm no missing": (Light(use_missing=False), "binary"),
    "lightgbm no split": (LightR(min_child_samples=999), "regression"),
    "xgboost": (Xgb(), "binary"),
    "xgboost logitraw": (Xgb(objective="binary:logitraw"), "binary"),
    "xgboost softprob": (Xgb(), "multiclass"),
    "xgboost dart": (XgbR(booster="dart", rate_drop=0.5), "regression"),
    "xgboost poisson": (XgbR(objective="count:poisson"), "positive"),
    "xgboost tweedie": (XgbR(objective="reg:tweedie"), "positive"),
    "xgboost multioutput": (XgbR(), "multioutput"),
    "xgboost vector leaves": (XgbR(multi_strategy="multi_output_tree"), "multioutput"),
    "xgboost pruned": (XgbR(tree_method="exact", gamma=20, enable_categorical=False), "regression"),
    "xgboost forest": (xgb.XGBRFClassifier(n_estimators=3, n_jobs=1), "multiclass"),
    "catboost": (Cat(), "binary"),
    "catboost multiclass": (Cat(nan_mode="Max"), "multiclass"),
    "catboost multioutput": (CatR(loss_function="MultiRMSE"), "multioutput"),
    "catboost depthwise": (Cat(grow_policy="Depthwise"), "multiclass"),
    "catboost lossguide": (CatR(grow_policy="Lossguide", nan_mode="Max"), "regression"),
}


def at_every_threshold(trees, X, special):
    rng = np.random.default_rng(0)
    rows = X.sample(3000, replace=True, random_state=0)
    for j, name in enumerate(X):
        cuts = trees.threshold[(trees.feature == j) & (np.abs(trees.threshold) < 1e30)]
        single = cuts.astype(np.float32)
        near = [np.nextafter(c, c.dtype.type(to)) for c in (cuts, single) for to in (-99, 99)]
        values = np.concatenate([cuts, single, *near, np.repeat(special, 1 + len(cuts) // 3)])
        rows[name] = rng.choice(values, len(rows))
    return rows


@pytest.mark.parametrize("name", MODELS)
def test_trees_give_the_librarys_output_at_thresholds_and_missing_values(name, draw):
    estimator, task = MODELS[name]
    if name == "xgboost vector leaves" and not XGB_KEEPS_LEVELS:
        pytest.skip("this XGBoost stores them in another form, and they are sampled")
    takes_nan = (
        EXTRA_TREES_TAKE_NAN if name.startswith("extra") else not name.startswith("gradient")
    )
    X, y = draw(task=task, missing=takes_nan)
    trees = read_trees(estimator.fit(X, y)).trees
    special = [0.0, 1e-36, -1e-36, *[np.nan] * takes_nan]
    if name.startswith(("histogram", "lightgbm", "xgboost", "catboost")):
        special += [np.inf, -np.inf]
    assert_matches(estimator, at_every_threshold(trees, X, special))
    assert_matches(estimator, X)

    splits = np.flatnonzero(trees.feature >= 0)
    children = np.concatenate([trees.left[splits], trees.right[splits]])
    assert (children > np.tile(splits, 2)).all()
    assert sorted([*children, *trees.offsets[:-1]]) == list(range(trees.n_nodes))
    assert (np.delete(trees.right, splits) == -1).all()
    below = trees.count[trees.left[splits]] + trees.count[trees.right[splits]]
    np.testing.assert_allclose(trees.count[splits], below, rtol=1e-5)


CONTAINERS = {
    "numpy": lambda X: X.to_numpy(np.float64),
    "float32": lambda X: X.to_numpy(np.float32),
    "nullable": lambda X: X.convert_dtypes(),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "list": lambda X: X.to_numpy(np.float64).tolist(),
    "sparse": lambda X: sparse.csr_matrix(X.fillna(0).to_numpy(np.float64)),
    "csc array": lambda X: sparse.csc_array(X.fillna(0).to_numpy(np.float64)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", ONE_OF_EACH, ids=lambda make: make.func.__name__)
def test_every_container_is_read_as_the_library_reads_it(make, draw):
    X, y = draw(missing=make is not Gradient)
    X["flag"] = X.whole > 4
    estimator = make().fit(X.to_numpy(np.float64), y)
    compared = 0
    for convert in CONTAINERS.values():
        table = convert(X)
        try:
            own_output(estimator, table)
        except Exception:
            continue
        assert_matches(estimator, table)
        compared += 1
    assert compared >= (4 if make is Cat else 6)  # CatBoost 1.2.5 takes only four


@pytest.mark.parametrize("make", [Hist, Light, Xgb], ids=lambda make: make.func.__name__)
def test_categories_are_matched_by_label_not_by_code(make, draw):
    X, y = draw(categories=True)
    X["whole"] = pd.Categorical(X.whole * 10)
    estimator = make().fit(X, y)
    assert len(read_trees(estimator).trees.sets)
    assert_matches(estimator, X)
    assert_matches(estimator, X.assign(town=X.town.cat.reorder_categories(list("aberz"))))
    assert_matches(estimator, X.assign(town=X.town.cat.set_categories(list("ra"))))


STRICT_XGBOOST = XGB_KEEPS_LEVELS and not xgboost.__version__.startswith(("3.1.", "3.2."))


@pytest.mark.parametrize("make", [Hist, Light, Xgb], ids=lambda make: make.func.__name__)
def test_unseen_levels_go_where_the_library_sends_them(make, draw):
    X, y = draw(categories=True)
    X["whole"] = pd.Categorical(X.whole * 10)
    estimator = make().fit(X, y)
    X["town"] = X.town.cat.rename_categories({"z": "new", "a": "A", "b": "ear"})
    X["whole"] = X.whole.cat.rename_categories({0: 15, 50: -3})
    if make is Xgb and STRICT_XGBOOST:
        with pytest.raises(ValueError, match="not in the training set"):
            estimator.predict(X)
        with pytest.raises(ValueError, match=r"town|whole"):
            read_trees(estimator).encode(X)
    else:
        assert_matches(estimator, X)


@pytest.mark.parametrize("make", [Hist, Xgb], ids=lambda make: make.func.__name__)
@pytest.mark.parametrize("container", ["polars", "arrow"])
def test_polars_and_arrow_categories(make, container, draw):
    X, y = draw(categories=True)
    if make is Xgb and container == "polars" and STRICT_XGBOOST:
        pytest.skip("this XGBoost refuses Polars' Categorical")
    table = CONTAINERS[container](X)
    try:
        estimator = make(**{"categorical_features": [1]} if make is Hist else {}).fit(table, y)
    except (NotImplementedError, TypeError, ValueError):
        pytest.skip("this release does not take the container")
    assert_matches(estimator, table)
    assert_matches(estimator, table[7:])


def test_histogram_boosting_takes_plain_strings_as_categories(draw):
    X, y = draw(categories=True)
    X["town"] = X.town.astype("str")
    assert_matches(Hist(categorical_features=["town"]).fit(X, y), X.replace({"z": "new"}))


def test_lightgbm_splits_ordered_categories_by_their_codes(draw):
    X, y = draw(categories=True)
    X["town"] = X.town.cat.as_ordered()
    assert_matches(Light().fit(X, y), X)


@pytest.mark.parametrize("library", ["histogram", "lightgbm", "xgboost"])
def test_coded_categories_with_unseen_negative_and_fractional_codes(library, draw):
    X, y = draw()
    X = X.to_numpy(copy=True)
    estimator = {
        "histogram": lambda: Hist(categorical_features=[3]).fit(X, y),
        "lightgbm": lambda: Light().fit(X, y, categorical_feature=[3]),
        "xgboost": lambda: Xgb(feature_types=["q", "q", "q", "c"]).fit(X, y),
    }[library]()
    X[:, 3] = np.resize([0, 2, 5, 8, 9, 40, 1000, -1, -0.5, 0.5, 2.7, np.nan], len(X))
    before = X.copy()
    assert len(read_trees(estimator).trees.sets)
    assert_matches(estimator, X)
    np.testing.assert_array_equal(X, before)


@pytest.mark.skipif(not XGB_KEEPS_LEVELS, reason="needs XGBoost 3.1")
def test_xgboost_refuses_a_level_beyond_its_last_even_if_no_row_has_it(draw):
    X, y = draw(categories=True)
    estimator = Xgb().fit(X, y)
    X["town"] = X.town.cat.add_categories("zz")
    with pytest.raises(xgb.core.XGBoostError):
        estimator.predict(X)
    with pytest.raises(ValueError, match=r"'town'.*'zz'"):
        read_trees(estimator).encode(X)


@pytest.mark.parametrize("marker", [-999, 0])
def test_xgboost_missing_marker(marker, draw):
    X, y = draw()
    X = X.fillna(marker).to_numpy(np.float32)
    before = X.copy()
    estimator = Xgb(missing=marker).fit(X, y)
    assert_matches(estimator, X)
    assert_matches(estimator, sparse.csr_matrix(X))
    np.testing.assert_array_equal(X, before)


def test_xgboost_reads_absent_sparse_entries_as_missing_and_stored_zeros_as_zero(draw):
    X, y = draw(missing=False)
    table = sparse.csr_matrix(X.to_numpy())
    estimator = Xgb().fit(table, y)
    assert np.abs(own_output(estimator, table) - own_output(estimator, X.to_numpy())).max() > 0.1
    table.data[::3] = 0
    assert_matches(estimator, table)


def test_xgboost_estimator_stops_early_but_its_booster_does_not(draw):
    X, y = draw(task="multiclass")
    estimator = Xgb(n_estimators=50, learning_rate=1, early_stopping_rounds=2)
    estimator.fit(X, y, eval_set=[draw(seed=1, task="multiclass")], verbose=False)
    booster = estimator.get_booster()
    assert read_trees(estimator).trees.n_trees == read_trees(booster).trees.n_trees - 6
    assert_matches(estimator, X)
    assert_matches(booster, X)


def test_lightgbm_booster_stops_at_its_best_iteration(draw):
    X, y = draw()
    booster = lgb.train(
        {"objective": "binary", "verbose": -1, "learning_rate": 1, "early_stopping_round": 2},
        lgb.Dataset(X, y),
        valid_sets=[lgb.Dataset(*draw(seed=1))],
        keep_training_booster=True,
    )
    assert read_trees(booster).trees.n_trees < booster.num_trees()
    assert_matches(booster, X)


def test_lightgbm_rounds_integer_arrays_but_not_integer_frames():
    X = pd.DataFrame({"id": 2**30 + np.arange(400) % 40})
    estimator = LightR().fit(X, X.id % 40)
    assert np.ptp(estimator.predict(X)) > 1
    assert_matches(estimator, X)
    assert_matches(estimator.booster_, X.to_numpy())


@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise"])
def test_catboost_with_scale_bias_and_unused_columns(policy, draw):
    X, y = draw(task="regression")
    X.insert(0, "constant", 1.0)
    estimator = CatR(grow_policy=policy, ignored_features=[1]).fit(X, y)
    estimator.set_scale_and_bias(0.5, 3.0)
    assert_matches(estimator, X)


@pytest.mark.parametrize("make", ONE_OF_EACH, ids=lambda make: make.func.__name__)
def test_a_root_counts_the_training_rows(make, draw):
    X, y = draw(missing=False)
    weights = {"sample_weight": np.linspace(50, 90, 400)} if make in (Forest, Gradient) else {}
    trees = read_trees(make().fit(X, y, **weights)).trees
    np.testing.assert_allclose(trees.count[trees.offsets[:-1]], 400, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "marker", "near"),
    [(Light(zero_as_missing=True), 0, 1e-36), (Xgb(missing=-9.9), -9.9, np.float32(-9.9))],
)
def test_a_value_that_the_model_takes_for_its_missing_marker_is_fixed(model, marker, near, draw):
    X, y = draw(missing=False)
    X.loc[np.flatnonzero(y)[::3], "smooth"] = marker
    rows = X[:30].assign(smooth=float(near))
    tta = tabtta.wrap(model.fit(X, y), X, alpha=0.5, beta=0, include=["smooth"])
    np.testing.assert_allclose(tta.predict_proba(rows), model.predict_proba(rows), atol=1e-5)
