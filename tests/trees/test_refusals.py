import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy import sparse
from sklearn import ensemble
from sklearn.linear_model import LinearRegression
from trees.kit import (
    FOREST,
    ONE_OF_EACH,
    XGB_KEEPS_LEVELS,
    Forest,
    Gradient,
    GradientR,
    Hist,
    Light,
    Xgb,
    assert_matches,
)

import tabtta
from tabtta.libraries.reading import read_trees
from tabtta.trees.flat import UnsupportedModel


class Renamed(ensemble.RandomForestClassifier):
    pass


class Flipped(ensemble.RandomForestClassifier):
    def predict_proba(self, X):
        return 1 - super().predict_proba(X)


def test_a_subclass_that_predicts_as_its_parent_is_read(draw):
    X, y = draw()
    assert_matches(Renamed(**FOREST).fit(X, y), X)


@pytest.mark.parametrize(
    ("fit", "reason"),
    [
        (lambda X, y: LinearRegression().fit(X, y), "not one of the tree models"),
        (lambda X, y: Flipped(**FOREST).fit(X, y), "its own predict_proba"),
        (lambda X, y: Forest().fit(X, np.column_stack([y, y])), "several targets"),
        (lambda X, y: GradientR(init=LinearRegression()).fit(X, y), "LinearRegression"),
        (lambda X, y: Light(linear_tree=True).fit(X, y), "linear"),
        (lambda X, y: Light(pred_early_stop=True).fit(X, y), "skips trees"),
        (lambda X, y: xgb.XGBClassifier(n_estimators=2, booster="gblinear").fit(X, y), "linear"),
        (lambda X, y: Xgb().fit(X.assign(c=pd.Categorical(["é", "a"] * 200)), y), "non-ASCII"),
        (lambda X, y: Xgb(missing=0).fit(X.astype({"whole": "category"}), y), "missing=0"),
        *[(lambda X, y, make=make: make(), "not fitted") for make in ONE_OF_EACH],
    ],
)
def test_what_cannot_be_restated_says_why(fit, reason, draw):
    if reason in ("non-ASCII", "missing=0") and not XGB_KEEPS_LEVELS:
        pytest.skip("needs XGBoost 3.1")
    with pytest.raises(UnsupportedModel, match=reason):
        read_trees(fit(*draw(missing=False)))


@pytest.mark.parametrize(
    ("make", "spoil", "message"),
    [
        (Forest, lambda X: X.assign(tenths=np.inf), "'tenths' contains infinity"),
        (Forest, lambda X: X.assign(tenths=1e300), "'tenths' contains infinity"),
        (Gradient, lambda X: X.assign(tenths=np.nan), "'tenths' contains NaN"),
        (Forest, lambda X: X[X.columns[::-1]], "'whole' where the model expects 'smooth'"),
        (Xgb, lambda X: X[X.columns[::-1]], "'whole' where the model expects 'smooth'"),
        (Hist, lambda X: sparse.csr_matrix(X.to_numpy()), "sparse"),
        (Light, lambda X: X.astype({"whole": "category"}), "'whole'"),
        *[(make, lambda X: X.iloc[:, :3], "4 columns") for make in ONE_OF_EACH],
        *[(make, lambda X: X.assign(whole="many"), "'whole'") for make in ONE_OF_EACH],
    ],
)
def test_input_that_the_library_refuses_is_refused(make, spoil, message, draw):
    X, y = draw(100, missing=False)
    with pytest.raises(ValueError, match=message):
        read_trees(make().fit(X, y)).encode(spoil(X))


def test_reading_a_forest_imports_no_booster():
    code = """
import sys
from sklearn.tree import DecisionTreeRegressor
from tabtta.libraries.reading import read_trees
read_trees(DecisionTreeRegressor().fit([[0], [1]], [0, 1]))
sys.exit(bool({"lightgbm", "xgboost", "catboost"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_model_in_an_unknown_format_is_sampled_with_the_reason(draw, monkeypatch):
    X, y = draw()
    model, own = Xgb().fit(X, y), xgb.Booster.save_raw
    monkeypatch.setattr(xgb.Booster, "save_raw", lambda *a: own(*a).replace(b"tree_info", b"new"))
    tta = tabtta.wrap(model, X, y, alpha=0.1, beta=0, shrinkage=0, n_copies=2)
    assert tta.engine_ == "sampled"
    assert "this release of XGBoost" in tta.summary().engine_reason
