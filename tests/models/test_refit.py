import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost as xgb
from catboost import CatBoostClassifier
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter
from trees.kit import CAT, Cat, Forest, Hist, Light, LightR, Xgb, XgbR

import tabtta
from tabtta._utils.compat import FrozenEstimator
from tabtta.libraries import library_of
from tabtta.models.refit import can_refit, fit_like
from tabtta.models.threads import within_threads

rng = np.random.default_rng(0)
table = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc"))
table["k"] = rng.integers(7, size=600)
labels = (table.a + table.k % 2 + 2 * rng.normal(size=600) > 1.5).to_numpy(int)
X, y, X_new, y_new = table[:400], labels[:400], table[400:], labels[400:]
STOP = {"eval_set": [(X_new, y_new)]}
XGB_STOPS = {"n_estimators": 40, "early_stopping_rounds": 2}


class OwnLight(lgb.LGBMClassifier): ...


class OwnXgb(xgb.XGBClassifier): ...


class OwnCat(CatBoostClassifier): ...


def output(model, rows):
    if hasattr(model, "predict_proba"):
        return model.predict_proba(rows)
    return library_of(model).predict(rows)


def assert_replayed(model, rows=X, weight=None, atol=1e-6):
    """Fitted on the model's own rows, a faithful copy is the model."""
    assert can_refit(model)
    twin = fit_like(model, rows, y, weight, 0)
    np.testing.assert_allclose(output(twin, rows), output(model, rows), atol=atol)


def searched(model):
    return Pipeline([("m", GridSearchCV(model, {"random_state": [1]}, cv=2))])


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (xgb.XGBRFClassifier(n_estimators=8, n_jobs=1, random_state=1), {}),
        (OwnXgb(n_jobs=1, **XGB_STOPS), STOP),
        (OwnLight(max_iter=60, n_iter_no_change=2, n_jobs=1, verbose=-1, random_state=1), STOP),
        (Light(nrounds=60, early_stopping=2, random_state=1), STOP),
        (Light(cat_feature=[3], random_state=1), {}),
        (Light(random_state=1), {"categorical_feature": ["k"]}),
        (OwnCat(cat_features=["k"], **CAT), {}),
        (searched(Xgb(**XGB_STOPS)), {"m__eval_set": STOP["eval_set"]}),
        (searched(Cat()), {"m__cat_features": ["k"]}),
        (CalibratedClassifierCV(Cat(), cv=2, ensemble=False), {"cat_features": ["k"]}),
        (TransformedTargetRegressor(XgbR(**XGB_STOPS)), STOP),
        (TransformedTargetRegressor(LightR(random_state=1)), {"categorical_feature": [3]}),
        (
            ensemble.VotingClassifier(
                [("a", Forest()), ("b", "drop"), ("c", Xgb())], voting="soft"
            ),
            {},
        ),
    ],
)
def test_a_copy_is_fitted_as_its_model_was(model, arguments):
    assert_replayed(model.fit(X, y, **arguments))


@pytest.mark.skipif(not has_fit_parameter(Hist(), "X_val"), reason="needs scikit-learn 1.7")
def test_a_copy_stops_where_other_rows_stopped_the_model():
    model = Hist(max_iter=60, early_stopping=True, n_iter_no_change=2)
    assert_replayed(model.fit(X, y, X_val=X_new, y_val=y_new))


def test_a_copy_neither_reads_nor_writes_a_snapshot(tmp_path):
    model = Cat(allow_writing_files=True, save_snapshot=True, train_dir=str(tmp_path)).fit(X, y)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert_replayed(model)
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_weights_and_categories_follow_metadata_routing():
    weight = rng.gamma(2, size=len(y))
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        model = make_pipeline(scaler, Hist().set_fit_request(sample_weight=True))
        assert_replayed(model.fit(X, y, sample_weight=weight), weight=weight)
        light = Light(random_state=1).set_fit_request(categorical_feature=True, sample_weight=True)
        model = make_pipeline(SimpleImputer(), light)
        model.fit(X, y, categorical_feature=[3], sample_weight=weight)
        assert_replayed(model, weight=weight)


@pytest.mark.parametrize(
    "params",
    [
        {"num_parallel_tree": 5, "colsample_bynode": 0.5, "subsample": 0.8, "seed": 3},
        {"booster": "dart", "rate_drop": 0.5, "base_score": 0.2, "scale_pos_weight": 2},
        {"tree_method": "approx", "max_bin": 8, "monotone_constraints": "(1,0,0,0)"},
        {"booster": "gblinear"},
    ],
)
def test_a_bare_xgboost_booster_is_trained_again_as_it_was(params):
    rows, types = X.to_numpy(), None if params.get("booster") == "gblinear" else list("qqqc")
    matrix = xgb.DMatrix(rows, y, feature_types=types, enable_categorical=True)
    booster = xgb.train({"objective": "binary:logistic", "nthread": 1, **params}, matrix, 3)
    assert_replayed(booster, rows)


@pytest.mark.parametrize("params", [{}, {"class_weight": "balanced"}, {"is_unbalance": True}])
def test_a_lightgbm_file_is_trained_again_with_its_class_weights(params):
    model = Light(**params).fit(X, y, categorical_feature=["k"])
    assert_replayed(lgb.Booster(model_str=model.booster_.model_to_string()), atol=1e-4)


def test_a_model_around_a_frozen_one_cannot_be_refitted():
    inner, scaler = Light().fit(X, y), StandardScaler().fit(X)
    assert can_refit(FrozenEstimator(inner))
    assert can_refit(make_pipeline(FrozenEstimator(scaler), Light()).fit(X, y))
    assert not can_refit(make_pipeline(None, FrozenEstimator(inner)))
    assert not can_refit(make_pipeline(CalibratedClassifierCV(FrozenEstimator(inner))))
    assert not can_refit(ensemble.StackingClassifier([("a", inner)], cv="prefit").fit(X, y))


def test_a_subclass_keeps_to_a_workers_threads():
    assert within_threads(make_pipeline(None, OwnLight(n_jobs=8)), 2)[-1].n_jobs == 2


def test_a_cvbooster_is_its_list_of_fold_models():
    params = {"objective": "binary", "verbose": -1, "num_threads": 1, "early_stopping_round": 2}
    folds = list(KFold(3).split(X))
    found = lgb.cv(params, lgb.Dataset(X, y), 40, folds=folds, return_cvbooster=True)["cvbooster"]
    tta = tabtta.wrap(found, X, alpha=1e-9, beta=0)
    own = np.mean(found.predict(X, num_iteration=found.best_iteration), axis=0)
    np.testing.assert_allclose(tta.predict_proba(X)[:, 1], own, atol=1e-6)
