"""The products with the chances of reaching leaves, and the refit, against dense matrices."""

from functools import cache

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from samples import native, target

import tabtta
from tabtta.columns.table import as_table
from tabtta.engines.sampled import chunks
from tabtta.engines.smoothing import Smoothing
from tabtta.leaves.likelihood import Likelihood
from tabtta.leaves.reach import Reach
from tabtta.leaves.ridge import LeafFit
from tabtta.losses import Loss

SMALL = {"n_estimators": 4, "num_leaves": 8, "min_child_samples": 5, "verbose": -1, "n_jobs": 1}


@cache
def case(name):
    """An engine, its noise, its rows in uneven pieces, and their labels."""
    X = native(n=333)
    y = target(X, "regression")
    if name != "values":
        y = np.digitize(y, np.quantile(y, [0.3, 0.6] if name != "binary" else [0.6]))
    if name == "vectors":
        catboost = pytest.importorskip("catboost")
        X = X.select_dtypes("number")
        model = catboost.CatBoostClassifier(4, depth=3, verbose=0, allow_writing_files=False)
    else:
        model = (LGBMRegressor if name == "values" else LGBMClassifier)(**SMALL)
        X = X.select_dtypes(["number", "category"])
    predictor = tabtta.wrap(model.fit(X, y), X, alpha=0.3, beta=0.2)._predictor
    (engine,) = predictor.engines()
    pieces = list(map(engine.prepare, chunks(as_table(X), 290)))
    return engine, predictor.plan.smoothing.noise, pieces, y


def dense(reach, trees, pieces):
    """W as (rows * outputs, entries of the leaves' values), and those entries."""
    entries = np.flatnonzero(np.repeat(trees.feature < 0, trees.value.shape[1]))
    units = np.eye(trees.value.size)[entries].reshape(-1, *trees.value.shape)
    return np.array([(reach.margins(u, pieces) - trees.base).ravel() for u in units]).T, entries


@pytest.mark.parametrize("name", ["binary", "classes", "vectors"])
def test_totals_are_the_transpose_of_the_margins(name):
    engine, noise, pieces, y = case(name)
    reach, trees = Reach(engine, noise, n_threads=2), engine.feature_map.trees
    W, entries = dense(reach, trees, pieces)
    by_row = np.random.default_rng(0).normal(size=(len(y), len(trees.base)))
    found = reach.totals(by_row, pieces).ravel()[entries]
    assert found == pytest.approx(by_row.ravel() @ W, abs=1e-4)


@pytest.mark.parametrize("name", ["values", "classes", "vectors"])
def test_slopes_are_the_change_of_the_margins_with_each_strength(name):
    engine, noise, pieces, _ = case(name)
    value, slot_of = engine.feature_map.trees.value, np.arange(len(noise.strengths)) % 4 - 1
    reach = Reach(engine, noise)
    slopes = reach.slopes(value, pieces, slot_of)
    assert len(slopes) == 3
    for slot, found in enumerate(slopes):
        other = Reach(engine, noise.at(noise.strengths * np.where(slot_of == slot, 0.95, 1)))
        wanted = (other.margins(value, pieces) - reach.margins(value, pieces)) / np.log(0.95)
        assert wanted.any()
        assert found == pytest.approx(wanted, abs=0.03 * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("values", Loss("squared_error")),
        ("values", Loss("huber", 0.5)),
        ("binary", Loss("log_loss")),
        ("classes", Loss("log_loss")),
        ("vectors", Loss("log_loss")),
    ],
)
def test_a_refit_ends_where_the_penalised_loss_is_flat(name, loss, monkeypatch):
    monkeypatch.setattr("tabtta.leaves.ridge._ROWS_PER_GAIN", 1e20)
    engine, noise, pieces, y = case(name)
    trees, weight = engine.feature_map.trees, np.random.default_rng(0).uniform(0, 2, len(y))
    likelihood = Likelihood(loss, engine.outputs, y[:, None] if name == "values" else y, weight)
    fit = LeafFit(engine, pieces, likelihood, np.full(len(trees.base), 0.2), Smoothing(noise))
    centre, value = fit.value, fit.fit(noise, freedom=5, max_steps=100)

    W, entries = dense(fit.reach, trees, pieces)
    before, after = (
        likelihood(fit.reach.margins(v, pieces))[0].ravel() @ W for v in (centre, value)
    )
    pull = ((value - centre) * fit._stiffness / 5).ravel()[entries]
    assert np.abs(after + pull).max() < 1e-3 * np.abs(before).max()
