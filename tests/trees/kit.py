"""Small models of every library, and the comparison with their own output."""

import pickle
from functools import partial

import lightgbm as lgb
import numpy as np
import sklearn
import xgboost as xgb
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn import ensemble

from tabtta._utils.compat import release
from tabtta.libraries import library_of
from tabtta.libraries.reading import read_trees
from tabtta.models.verify import check_trees
from tabtta.trees.walk import predict_raw

XGB_KEEPS_LEVELS = release(xgb.__version__) >= (3, 1)
EXTRA_TREES_TAKE_NAN = release(sklearn.__version__) >= (1, 6)

HIST = {"max_iter": 8, "random_state": 0, "categorical_features": "from_dtype"}
FOREST = {"n_estimators": 5, "random_state": 0}
LGB = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5}
XGB = {"n_estimators": 8, "max_depth": 4, "n_jobs": 1, "enable_categorical": True}
CAT = {"iterations": 6, "depth": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
Forest = partial(ensemble.RandomForestClassifier, **FOREST)
Gradient = partial(ensemble.GradientBoostingClassifier, **FOREST)
GradientR = partial(ensemble.GradientBoostingRegressor, **FOREST)
Hist = partial(ensemble.HistGradientBoostingClassifier, **HIST)
HistR = partial(ensemble.HistGradientBoostingRegressor, **HIST)
Light, LightR = partial(lgb.LGBMClassifier, **LGB), partial(lgb.LGBMRegressor, **LGB)
Xgb, XgbR = partial(xgb.XGBClassifier, **XGB), partial(xgb.XGBRegressor, **XGB)
Cat, CatR = partial(CatBoostClassifier, **CAT), partial(CatBoostRegressor, **CAT)

ONE_OF_EACH = [Forest, Gradient, Hist, Light, Xgb, Cat]


def own_output(estimator, X):
    if margin := library_of(estimator).margin_function():
        return margin(X)
    if not hasattr(estimator, "classes_"):
        return estimator.predict(X)
    proba = estimator.predict_proba(X)
    return proba[:, 1] if proba.shape[1] == 2 else proba


def assert_matches(estimator, X):
    model = read_trees(estimator)
    raw = predict_raw(model.trees, pickle.loads(pickle.dumps(model.encode))(X))
    expected = own_output(estimator, X).reshape(len(raw), -1)
    np.testing.assert_allclose(raw, expected, rtol=1e-6, atol=1e-5)
    check_trees(model, estimator, X)
