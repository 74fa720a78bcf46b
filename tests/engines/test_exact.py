"""The exact engine's paths give one answer, and it is the expectation."""

import numpy as np
import pytest
from samples import output, tree_case
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer
from trees import kit

import tabtta
from tabtta.columns.table import as_table
from tabtta.engines.exact import program, sweep
from tabtta.engines.exact.program import ALWAYS, NEVER
from tabtta.engines.exact.questions import ask, fill_table

rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=400).round(1), rng.integers(-6, 7, 400), rng.normal(size=400)])
y = np.cos(2 * X[:, 0]) + (X[:, 1] % 3) * X[:, 2] + 0.3 * rng.normal(size=400)


def step_by_step(engine, noise, rows):
    """The program's meaning, read in its own order in double precision."""
    steps, trees = engine.program, engine.feature_map.trees
    table = np.zeros((len(steps.questions), 64), np.float32)
    fill_table(ask(engine.feature_map, steps, noise), rows.features, rows.bins, 0, 40, table)
    assert (table[NEVER] == 0).all() and (table[ALWAYS] == 1).all()
    table, raw = table[:, :40, None].astype(float), np.tile(trees.base, (40, 1))
    for tree, first in enumerate(trees.output):
        stack = {0: trees.value[trees.offsets[tree]]}
        for step in steps.steps[slice(*steps.step_offsets[tree : tree + 2])].tolist():
            chance, low, high = table[list(step[:3])]
            p = ((chance - low) / np.maximum(high - low, 1e-30)).clip(0, 1)
            left, right = (stack[c] if c >= 0 else trees.value[~c] for c in step[3:5])
            stack[step[5]] = p * left + (1 - p) * right
        raw[:, first : first + trees.value.shape[1]] += stack[0]
    return raw


def assert_programs_value(model, rows):
    predictor = tabtta.wrap(model, rows, alpha=0.4, beta=0.2, engine="exact")._predictor
    engine, smoothing = predictor.engines()[0], predictor.plan.smoothing
    prepared, run = engine.prepare(as_table(rows[:40])), engine.configure(smoothing).run
    found = run(prepared)
    np.testing.assert_allclose(found, step_by_step(engine, smoothing.noise, prepared), atol=2e-5)
    np.testing.assert_array_equal(run(engine.prepare(as_table(rows[:1]))), found[:1])
    return run


@pytest.mark.parametrize("case", ["forest-pipeline", "histogram", "lightgbm"])
@pytest.mark.parametrize("batch", [3, 256])
def test_any_schedule_gives_the_programs_value(case, batch, monkeypatch):
    monkeypatch.setattr(sweep, "_BATCH", batch)
    assert_programs_value(*tree_case(case)[:2])


@pytest.mark.parametrize("alpha", [1e-3, 0.05, 0.6])
@pytest.mark.parametrize("n_targets", [1, 2])
def test_walked_and_swept_rows_get_the_same_bits(alpha, n_targets):
    """Little noise lets a row reach few of a deep tree's splits, and much noise most of them."""
    targets = np.column_stack([y, X[:, 2]])[:, :n_targets].squeeze()
    model = ExtraTreesRegressor(6, random_state=0).fit(X, targets)
    tta = tabtta.wrap(model, X, alpha=alpha, beta=0)
    rows = X[:96] + 0.01
    whole = tta.predict(rows)
    for size in (1, 2, 3, 8, 33):
        parts = [tta.predict(rows[start : start + size]) for start in range(0, 96, size)]
        np.testing.assert_array_equal(np.concatenate(parts), whole)


@pytest.mark.parametrize("depth", [2, 4, 6, 7])
def test_symmetric_trees_give_the_programs_value(depth):
    catboost = pytest.importorskip("catboost")
    rows = np.hstack([X, np.random.default_rng(1).normal(size=(400, 9))])
    options = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    model = catboost.CatBoostRegressor(12, 0.5, depth, **options).fit(rows, y)
    schedule = assert_programs_value(model, rows).schedule
    assert bool(len(schedule.symmetric)) == (depth > 2)
    assert bool(len(schedule.trunks)) == (depth > 5)


@pytest.mark.parametrize("n_rows", [1, 50])
def test_trees_without_a_split_are_their_constant(n_rows):
    model = RandomForestRegressor(3).fit(X, np.full(len(X), 2.5))
    tta = tabtta.wrap(model, X, alpha=0.5, beta=0, engine="exact")
    np.testing.assert_allclose(tta.predict(X[:n_rows]), 2.5)


FOLDS = {
    "wave": FunctionTransformer(np.cos),
    "falling": FunctionTransformer(np.negative),
    "with itself": make_union(FunctionTransformer(np.abs), FunctionTransformer()),
}


@pytest.mark.parametrize(
    ("fold", "scale"), [*((name, "rank") for name in FOLDS), ("with itself", "std")]
)
def test_features_that_rise_and_fall_agree_with_a_large_sample(fold, scale):
    train = np.where(rng.random(X.shape) < 0.05, np.nan, X)
    model = make_pipeline(FOLDS[fold], kit.LightR(learning_rate=0.5)).fit(train, y)
    # Training values, values between and beyond them, gaps and a special code.
    rows = np.vstack([train[:12], X[:12] + 0.04, [[9, -9, np.nan], [np.nan, 5, -7]]])
    noise = {"alpha": 0.4, "beta": 0, "scale": scale, "special_values": [5]}
    tta = tabtta.wrap(model, train, **noise)
    assert tta.engine_ == "exact"
    sampler = tabtta.wrap(model, train, engine="sampled", n_copies=4000, **noise)
    exact = tta.predict(rows)
    error = model.predict(sampler.augment(rows, 200)).reshape(200, -1).std(axis=0) / np.sqrt(4000)
    assert (np.abs(exact - sampler.predict(rows)) <= 4 * error + 5e-4).all()
    assert np.abs(exact - model.predict(rows)).mean() > 8 * error.mean()
    np.testing.assert_array_equal([tta.predict(row[None])[0] for row in rows], exact)
    faint = tabtta.wrap(model, train, **noise | {"alpha": 1e-6})
    np.testing.assert_allclose(output(faint, rows), model.predict(rows), atol=2e-5)


def test_a_forest_behind_such_features_is_not_baked():
    model = make_pipeline(FOLDS["wave"], RandomForestRegressor(100, max_depth=2)).fit(X, y)
    assert tabtta.wrap(model, X, alpha=0.3, beta=0).engine_ == "exact"
    with pytest.raises(ValueError, match="numeric order"):
        tabtta.wrap(model, X, alpha=0.3, beta=0, engine="baked")


def test_features_that_turn_too_often_are_sampled(monkeypatch):
    monkeypatch.setattr(program, "_MAX_SPANS", 20)
    model = make_pipeline(FOLDS["wave"], kit.LightR()).fit(X, y)
    tta = tabtta.wrap(model, X, alpha=0.3, beta=0)
    assert tta.engine_ == "sampled"
    assert "rise and fall too often" in tta.summary().engine_reason
