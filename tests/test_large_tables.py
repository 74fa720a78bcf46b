"""Tables of 2,000 columns, and columns of 15,000 levels."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from trees import kit

import tabtta
from tabtta.columns.groups import find_groups

N_LEVELS = 15_000
NOISE = {"alpha": 0.3, "beta": 0.2}


def assert_smooths(tta, X):
    found = tta.predict(X[:100])
    np.testing.assert_allclose(tta.predict(X[:1]), found[:1])
    assert 0.6 < np.corrcoef(found, tta.estimator_.predict(X[:100]))[0, 1] < 1 - 1e-6


@pytest.mark.parametrize("engine", ["sampled", "baked"])
def test_two_thousand_columns(engine):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(np.c_[rng.integers(9, size=(200, 1500)), rng.random((200, 500)) < 0.1])
    X = X.add_prefix("c")
    model = (
        Ridge()
        if engine == "sampled"
        else RandomForestRegressor(5, max_features=50, random_state=0)
    )
    assert_smooths(tabtta.wrap(model.fit(X, X["c0"]), X, engine=engine, **NOISE), X)


@pytest.fixture(scope="module")
def many_levels():
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.r_[np.arange(N_LEVELS), rng.integers(20, size=3000)])
    X = pd.DataFrame({"zip": pd.Categorical([f"z{c}" for c in codes]), "x": rng.random(len(codes))})
    return X, X["x"] + (codes < 10)


def test_fifteen_thousand_native_levels(many_levels, tmp_path):
    X, y = many_levels
    model = kit.LightR().fit(X, y)
    tabtta.wrap(model, X, engine="exact", **NOISE).save(tmp_path / "plan.json")
    assert_smooths(tabtta.load(tmp_path / "plan.json", model), X)


def test_fifteen_thousand_encoded_levels_are_tuned_without_being_made_dense(
    many_levels, monkeypatch
):
    X, y = many_levels
    monkeypatch.setattr("tabtta.tuning.validation.finder.MAX_CELLS", 1 << 22)
    monkeypatch.setattr("tabtta.tuning.validation.sets.MAX_CELLS", 1 << 22)
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["zip"]), remainder="passthrough"
    )
    model = make_pipeline(encode, RandomForestRegressor(2, max_depth=4, random_state=0)).fit(X, y)
    widest = []

    def densify(matrix, *arguments, toarray=sparse.csr_matrix.toarray, **options):
        widest.append(matrix.shape[0])
        return toarray(matrix, *arguments, **options)

    monkeypatch.setattr(sparse.csr_matrix, "toarray", densify)
    tta = tabtta.wrap(model, X, y, cv=[(np.arange(14_000), np.arange(14_000, len(X)))])
    assert tta.engine_ == "exact"
    assert "1 refitted copy" in tta.summary().tuned_on
    assert max(widest) < len(X) / 10


def test_fifteen_thousand_unnamed_dummies_are_one_group(many_levels):
    matrix = sparse.csc_array(OneHotEncoder().fit_transform(many_levels[0][["zip"]]))
    ones = dict(enumerate(np.split(matrix.indices, matrix.indptr[1:-1])))
    assert find_groups(ones, [f"x{j}" for j in ones], matrix.shape[0]) == [list(ones)]
