import warnings
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMRegressor
from scipy.sparse import csr_matrix
from sklearn.ensemble import RandomForestRegressor
from xgboost import XGBRegressor

from tabtta.libraries.reading import read_trees
from tabtta.models.verify import check_trees
from tabtta.trees.flat import UnsupportedModel

# The sample has no missing values and none at a threshold, so plain rows would miss the first two.
FAULTS = {
    "threshold": lambda trees: {"threshold": np.nextafter(trees.threshold, -np.inf)},
    "missing_left": lambda trees: {"missing_left": ~trees.missing_left},
    "value": lambda trees: {"value": trees.value * 1.001},
    "base": lambda trees: {"base": trees.base + np.nan},
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "convert", [lambda X: X, np.asarray, pl.from_pandas, pa.Table.from_pandas, csr_matrix]
)
def test_a_corrupted_reading_is_caught(fault, convert, draw):
    estimator = LGBMRegressor(n_estimators=5, verbose=-1).fit(*draw(task="regression"))
    sample = convert(draw(50, seed=1, missing=False)[0].astype(float))
    model = read_trees(estimator)
    check_trees(model, estimator, sample)
    wrong = replace(model, trees=replace(model.trees, **FAULTS[fault](model.trees)))
    with pytest.raises(UnsupportedModel, match="differ"):
        check_trees(wrong, estimator, sample)


def test_wrong_category_sets_are_caught(draw):
    X, y = draw(task="regression", categories=True)
    estimator = XGBRegressor(n_estimators=3, enable_categorical=True).fit(X, y)
    model = read_trees(estimator)
    wrong = replace(model, trees=replace(model.trees, sets=np.roll(model.trees.sets, 1, axis=1)))
    with pytest.raises(UnsupportedModel, match="differ"):
        check_trees(wrong, estimator, X)


def test_a_forest_read_without_rounding_to_float32_is_caught(draw):
    X, y = draw(task="regression")
    estimator = RandomForestRegressor(20, random_state=0).fit(X, y)
    wrong = replace(read_trees(estimator), encode=lambda X: np.asarray(X, np.float64))
    with pytest.raises(UnsupportedModel, match="differ"):
        check_trees(wrong, estimator, X[:1])


def test_float32_sums_of_large_outputs_pass(draw):
    X, y = draw(task="regression")
    estimator = XGBRegressor(n_estimators=50).fit(X, y * 1e7)
    model = read_trees(estimator)
    check_trees(model, estimator, X)
    with pytest.raises(UnsupportedModel):
        check_trees(
            replace(model, trees=replace(model.trees, base=model.trees.base + 1e4)), estimator, X
        )


def test_checking_is_silent_and_leaves_the_sample_alone(draw):
    X, y = draw(task="regression")
    estimator = RandomForestRegressor(3).fit(X.to_numpy(), y)
    before = X.copy()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_trees(read_trees(estimator), estimator, X)
    assert not caught
    assert X.equals(before)


def test_rows_that_the_model_refuses_prove_nothing(draw):
    X, y = draw(task="regression")
    estimator = RandomForestRegressor(3).fit(X, y)
    with pytest.raises(UnsupportedModel, match="infinity"):
        check_trees(read_trees(estimator), estimator, X.assign(smooth=np.inf))
