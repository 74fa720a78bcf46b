import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from trees.kit import Cat, Forest, Hist, Light, Xgb

import tabtta
from tabtta.models.monotone import column_directions, monotone_directions

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc"))
y = (X.a * (X.b > 0) + np.sin(3 * X.b) - X.c + rng.normal(size=600) > 0).astype(int)


def through_a_file(model):
    return xgb.Booster(model_file=model.get_booster().save_raw("json"))


@pytest.mark.parametrize(
    "model",
    [
        Forest(monotonic_cst=[1, 0, -1]),
        Hist(monotonic_cst={"c": -1, "a": 1}),
        Light(mc=[1, 0, -1]),
        Xgb(monotone_constraints={"c": -1, "a": 1}),
        Cat(monotone_constraints={"c": -1, "a": 1}),
    ],
)
def test_each_librarys_constraints_are_read(model):
    assert monotone_directions(model.fit(X, y)) == {0: 1, 2: -1}


def test_an_xgboost_files_constraints_are_read_from_its_trees():
    free = Xgb(n_estimators=20).fit(X, y)
    assert monotone_directions(free) == monotone_directions(through_a_file(free)) == {}
    bound = through_a_file(Xgb(n_estimators=20, monotone_constraints=(1, 0, -1)).fit(X, y))
    assert monotone_directions(bound) == {0: 1, 2: -1}
    assert tabtta.wrap(bound, X[:300], y[:300], rows="holdout").shrinkage_ == 0


def test_directions_are_followed_back_to_the_columns():
    steps = make_column_transformer((StandardScaler(), ["c", "a"]), ("passthrough", ["a", "b"]))
    model = make_pipeline(steps, Light(mc=[-1, 1, 0, 1])).fit(X, y)
    assert column_directions(model, list(X), 3) == {2: -1, 1: 1}
