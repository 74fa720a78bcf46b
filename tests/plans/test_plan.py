import json
import pickle
from pathlib import Path

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from samples import (
    ARRAYS,
    FRAMES,
    SPECIAL,
    TREE_CASES,
    as_frame,
    margin,
    mixed,
    noisy,
    numbers,
    output,
    probability,
    target,
    tree_case,
)
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from trees import kit

import tabtta

FIXTURES = Path(__file__).parents[1] / "fixtures"
NOISE = {"alpha": 0.4, "beta": 0.2}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "plan.json"


def assert_survives(tta, model, rows, path):
    tta.save(path)
    for other in (tabtta.load(path, model), pickle.loads(pickle.dumps(tta))):
        assert (type(other), other.engine_) == (type(tta), tta.engine_)
        assert other.summary() == tta.summary()
        np.testing.assert_array_equal(output(other, rows), output(tta, rows))
        np.testing.assert_array_equal(other.predict(rows), tta.predict(rows))


@pytest.mark.parametrize("case", TREE_CASES)
def test_a_saved_or_pickled_wrapper_predicts_the_same(case, path):
    model, X, _ = tree_case(case)
    engine = "baked" if case == "forest-pipeline" else "auto"
    tta = tabtta.wrap(model, X, shrinkage=3, engine=engine, special_values=SPECIAL, **NOISE)
    assert_survives(tta, model, X, path)


@pytest.mark.parametrize("container", FRAMES | ARRAYS)
def test_a_plan_holds_every_container(container, path):
    frame = (mixed if container in FRAMES else numbers)(n=100)
    X = (FRAMES | ARRAYS)[container](frame)

    def model(rows):
        return margin(as_frame(rows, list(frame)))

    tta = tabtta.wrap(model, X, random_state=None, **NOISE)
    tta.save(path)
    np.testing.assert_array_equal(tabtta.load(path, model).predict(X), tta.predict(X))


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (kit.Forest(n_estimators=100), {}),
        (kit.Light(learning_rate=0.9, min_child_samples=2), {}),
        (make_pipeline(PCA(), kit.Forest()), {"n_copies": 4}),
        (make_pipeline(PCA(), kit.Forest()), {"noise_at": "model"}),
        (GaussianNB(), {"average": "vote", "original_weight": 0.2, "scale": "std", **NOISE}),
    ],
)
def test_a_tuned_wrapper_survives(model, params, path):
    X, y = noisy(0, 400)
    tta = tabtta.wrap(model.fit(X, y := np.array(["good", "bad"])[y]), X, y, cv=2, **params)
    assert not np.allclose(tta.predict_proba(X), model.predict_proba(X))
    assert_survives(tta, model, X, path)


def test_fold_models_survive(path):
    X, y = noisy(0, 300)
    models = [kit.Light().fit(X[i::2], y[i::2]) for i in range(2)]
    assert_survives(tabtta.wrap(models, X, **NOISE), models, X, path)
    with pytest.raises(ValueError, match="different model"):
        tabtta.load(path, models[0])


@pytest.mark.parametrize("name", ["function", "lightgbm"])
def test_a_version_1_plan_keeps_its_predictions(name):
    model = probability
    if name == "lightgbm":
        model = lgb.Booster(model_file=FIXTURES / "lightgbm-model.txt")
    tta = tabtta.load(FIXTURES / f"{name}-plan-v1.json", model)
    rows = pd.read_csv(FIXTURES / "rows.csv", dtype={"city": "category", "grade": "category"})
    pinned = {each: rows.pop(f"pinned_{each}") for each in ("function", "lightgbm")}
    assert tta.engine_ == ("sampled" if name == "function" else "exact")
    np.testing.assert_allclose(tta.predict_proba(rows)[:, 1], pinned[name], atol=1e-6)


@pytest.mark.parametrize("name", ["tree-plan-v1.json", "tree-plan-v2.json", "wrapper-v1.pickle"])
def test_a_stored_calibration_keeps_its_predictions(name):
    X, y = noisy(0, 200)
    if name.endswith(".json"):
        tree = DecisionTreeClassifier(min_samples_leaf=3, random_state=0).fit(X[:, :1], y)
        tta, rows = tabtta.load(FIXTURES / name, tree), X[:20, :1]
    else:
        pytest.importorskip("sklearn.frozen")  # which the pickle names
        tta, rows = pickle.loads((FIXTURES / name).read_bytes()), X[:20]
        assert clone(tta).get_params()["leaves"] == "auto"
    assert tta.summary().spread != 1
    pinned = json.loads((FIXTURES / "pinned.json").read_text())[name]
    np.testing.assert_allclose(tta.predict_proba(rows)[:, 1], pinned, atol=1e-7)


def test_a_plan_refuses_another_model(path):
    X, y = noisy(0, 200)
    tabtta.wrap(LogisticRegression().fit(X, y), X, **NOISE).save(path)
    for rows, labels in ((X[1:], y[1:]), (X, y + 1), (X[:, :3], y)):
        with pytest.raises(ValueError, match=r"different model.*apply_to"):
            tabtta.load(path, LogisticRegression().fit(rows, labels))


def edit(*keys, to):
    def change(state):
        for key in keys[:-1]:
            state = state[key]
        state[keys[-1]] = to

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (edit("version", to=3), "version 3.*Upgrade"),
        (edit("format", to="other"), "not a tabtta plan"),
        (edit("engine", to="os.system"), "damaged"),
        (edit("strengths", to=[0.1]), "damaged"),
        (edit("seed", to=-1), "damaged"),
        (edit("n_copies", to=10**12), "damaged"),
        (edit("schema", "variables", 0, "mass", to=[1.0]), "damaged"),
        (edit("schema", "variables", 0, "columns", to=[99]), "damaged"),
        (edit("schema", "variables", -1, "frequencies", to=[1.0]), "damaged"),
        (edit("checks", to=None), "damaged"),
        (edit("version", to="one"), "damaged"),
        (edit("shrinkage", to=10**400), "damaged"),
        (edit("shrinkage", to=-1), "damaged"),
        (edit("calibration", to={"kind": "line", "slope": 1, "intercept": [0, 0]}), "damaged"),
        (
            edit("calibration", to={"kind": "quantiles", "inputs": [[0, 1]], "outputs": [[0]]}),
            "damaged",
        ),
        (edit("outputs", "parts", to=[]), "damaged"),
        (edit("schema", "columns", 0, "storage", to="nonsense"), "damaged"),
        (edit("schema", "variables", 0, "columns", to=[]), "damaged"),
        (edit("strengths", 0, to=2.0), "was edited"),
    ],
)
def test_a_newer_or_damaged_plan_is_explained(change, message, path):
    model, X, _ = tree_case("forest")
    tabtta.wrap(model, X, **NOISE).save(path)
    change(state := json.loads(path.read_text()))
    path.write_text(json.dumps(state))
    with pytest.raises(ValueError, match=message):
        tabtta.load(path, model)


@pytest.mark.parametrize("content", [pickle.dumps(print), b"[" * 200_000], ids=["pickle", "nested"])
def test_other_files_are_not_read_as_plans(content, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="not valid JSON"):
        tabtta.load(path, margin)


def test_a_pickle_from_a_newer_format_is_refused():
    tta = tabtta.wrap(margin, numbers(), **NOISE)
    state = tta.__getstate__()
    state["plan"]["version"] = 3
    with pytest.raises(ValueError, match="version 3"):
        clone(tta).__setstate__(state)


def test_a_failed_save_leaves_the_old_plan_whole(path):
    tabtta.wrap(margin, numbers(), **NOISE).save(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="holds no code"):
        tabtta.wrap(margin, numbers(), average=lambda copies: copies[0], **NOISE).save(path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [before]


def test_a_plan_holds_no_free_text(path):
    tabtta.wrap(margin, mixed(), **NOISE).save(path)
    assert "note " not in path.read_text(encoding="utf-8")


def test_apply_to_carries_the_strengths_to_a_retrained_model(path):
    model, X, y = tree_case("forest")
    tuned = tabtta.wrap(model, X, y, cv=2)
    tuned.save(path)
    new = clone(model).fit(later := numbers(1), target(later, seed=1))
    fixed = tabtta.load(path, model)
    for source in (tuned, fixed):
        carried = source.apply_to(new)
        assert (carried.strengths_, carried.shrinkage_) == (tuned.strengths_, tuned.shrinkage_)
        assert carried.summary().gain is None
        same = source.apply_to(model)
        np.testing.assert_array_equal(same.predict_proba(X), tuned.predict_proba(X))
    assert not np.allclose(carried.predict_proba(X), new.predict_proba(X))


def test_apply_to_keeps_the_new_models_own_level():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(600, 3))
    y = X[:, 0] + 2 * generator.normal(size=600) > 1.5
    forest = kit.Forest(n_estimators=100, max_depth=None, min_samples_leaf=3)
    tuned = tabtta.wrap(clone(forest).fit(X, y), X, y)
    weighted = forest.set_params(class_weight={False: 1, True: 20}).fit(X, y)
    carried = tuned.apply_to(weighted)
    assert carried.summary().spread != 1
    new = generator.normal(size=(2000, 3))
    level = weighted.predict_proba(new)[:, 1].mean()
    assert carried.predict_proba(new)[:, 1].mean() == pytest.approx(level, abs=0.02)


def test_apply_to_changes_the_engine_only_where_it_must():
    X, y = noisy(0, 200)
    old, booster = kit.Forest().fit(X, y), kit.Light().fit(X, y)
    assert tabtta.wrap(old, X, engine="sampled", **NOISE).apply_to(booster).engine_ == "sampled"
    baked = tabtta.wrap(old, X, engine="baked", shrinkage=2, **NOISE)
    with pytest.raises(ValueError, match="cannot take shrinkage"):
        baked.apply_to(GaussianNB().fit(X, y))
    with pytest.raises(ValueError, match="features"):
        baked.apply_to(kit.Forest().fit(X[:, :2], y))
