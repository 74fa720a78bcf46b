"""Which engine a model gets, and why."""

import numpy as np
import pandas as pd
import pytest
from samples import mixed, native, noisy, numbers, output, preprocessed, target, tree_case
from scipy import sparse
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    StandardScaler,
)
from trees import kit

import tabtta
from tabtta.models import view

NOISE = {"alpha": 0.4, "beta": 0.2}
X, y = noisy(0, 200)


def forest(n_trees=5):
    return ensemble.RandomForestClassifier(n_trees, max_depth=4, random_state=0)


class Overriding(ensemble.RandomForestClassifier):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, ::-1]


@pytest.mark.parametrize(
    ("model", "params", "engine", "reason"),
    [
        (forest(100), {}, "baked", "100 trees"),
        (make_pipeline(StandardScaler(), forest(100)), {}, "baked", "100 trees"),
        (forest(99), {}, "exact", "closed form"),
        (kit.Light(), {}, "exact", "closed form"),
        (make_pipeline(KBinsDiscretizer(encode="ordinal"), forest(100)), {}, "exact", "closed"),
        (forest(), {"engine": "sampled"}, "sampled", "asked for"),
        (forest(), {"average": "median"}, "sampled", "other than the plain mean"),
        (forest(), {"original_weight": 0.5}, "sampled", "other than the plain mean"),
        (LogisticRegression(), {}, "sampled", "LogisticRegression is not one of"),
        (make_pipeline(PCA(), forest()), {}, "sampled", "PCA mixes columns"),
        (make_pipeline(FunctionTransformer(np.abs), forest()), {}, "exact", "closed form"),
        (Overriding(5), {}, "sampled", "its own predict_proba"),
        (kit.Light(linear_tree=True), {}, "sampled", "linear"),
    ],
)
def test_the_engine_follows_a_fixed_rule_and_the_summary_says_why(model, params, engine, reason):
    tta = tabtta.wrap(model.fit(X, y), X, **NOISE, **params)
    assert tta.engine_ == engine
    assert reason in str(tta.summary())
    assert 0 < np.abs(tta.predict_proba(X) - model.predict_proba(X)).mean() < 0.3


def test_a_huge_leaf_does_not_swamp_the_others():
    values = np.r_[1e9, X[1:, 0]]
    model = ensemble.ExtraTreesRegressor(3, random_state=0).fit(X, values)
    tta = tabtta.wrap(model, X, alpha=1e-6, beta=0)
    assert tta.engine_ == "exact"
    np.testing.assert_allclose(tta.predict(X), model.predict(X), rtol=1e-6, atol=1e-6)


def test_zeros_that_a_sparse_step_turns_into_gaps_are_sampled():
    rows = X.round()
    columns = make_column_transformer(
        (OneHotEncoder(), [3]), ("passthrough", [0]), sparse_threshold=1
    )
    model = make_pipeline(columns, kit.Xgb()).fit(rows, y)
    tta = tabtta.wrap(model, rows, alpha=1e-6, beta=0)
    assert "some values of 'x0' as missing" in tta.summary().engine_reason
    np.testing.assert_allclose(tta.predict_proba(rows), model.predict_proba(rows), atol=1e-6)


def test_a_tree_reading_that_differs_from_the_model_is_not_used(monkeypatch):
    def misread(estimator, read=view.read_trees):
        model = read(estimator)
        model.trees.threshold[:] += 0.3
        return model

    monkeypatch.setattr(view, "read_trees", misread)
    tta = tabtta.wrap(kit.Light().fit(X, y), X, **NOISE)
    assert tta.engine_ == "sampled"
    assert "differ from its own output" in tta.summary().engine_reason


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (LogisticRegression(), {"engine": "exact"}, "engine='exact' cannot run this model"),
        (LogisticRegression(), {"shrinkage": 5}, "cannot take shrinkage"),
    ],
)
def test_what_is_asked_for_and_cannot_be_had_is_an_error(model, params, message):
    with pytest.raises(ValueError, match=message):
        tabtta.wrap(model.fit(X, y), X, **NOISE, **params)


@pytest.mark.parametrize("library", ["catboost", "xgboost"])
def test_categories_are_sampled_only_if_they_cannot_be_read(library):
    frame = native().dropna(subset="city")
    frame["city"] = frame["city"].cat.rename_categories({"Bern": "Köln", "Rome": "Zoé"})
    frame["children"] = frame["age"] % 5
    model = (
        kit.Cat(cat_features=["city", "grade", "children"]) if library == "catboost" else kit.Xgb()
    )
    tta = tabtta.wrap(model.fit(frame, target(frame)), frame, **NOISE)
    assert tta.engine_ == ("exact" if library == "catboost" else "sampled")
    assert np.abs(tta.predict_proba(frame) - model.predict_proba(frame)).mean() < 0.15
    kinds = {change.name: change.kind for change in tta.summary().changed}
    assert kinds["children"] == ("categorical" if library == "catboost" else "numeric")


def test_noise_at_the_model_keeps_the_fast_engine_behind_any_step():
    model = make_pipeline(PCA(3), forest(100)).fit(X, y)
    tta = tabtta.wrap(model, X, noise_at="model", **NOISE)
    features = model[0].transform(X)
    inner = tabtta.wrap(model[-1], features, **NOISE)
    assert tta.engine_ == "baked"
    assert list(tta.strengths_) == ["pca0", "pca1", "pca2"]
    np.testing.assert_array_equal(tta.predict_proba(X), inner.predict_proba(features))


def test_noise_at_the_model_finds_the_encoders_one_hot_groups():
    frame = mixed()
    model = preprocessed(LogisticRegression(max_iter=500)).fit(frame, target(frame))
    copies = tabtta.wrap(model, frame, noise_at="model", **NOISE).augment(frame)
    grades = ["grade" in name for name in model[0].get_feature_names_out()]
    assert (copies[:, grades].sum(axis=1) == 1).all()


def test_shrinkage_is_the_same_in_every_engine():
    model, frame, _ = tree_case("forest-pipeline")
    found = [
        tabtta.wrap(model, frame, alpha=0, beta=0, shrinkage=20, engine=engine).predict_proba(frame)
        for engine in ("sampled", "exact", "baked")
    ]
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=1e-6)
    assert found[0].std() < 0.8 * model.predict_proba(frame).std()


@pytest.mark.parametrize("engine", ["sampled", "exact", "baked"])
def test_trees_with_no_splits_and_tables_with_nothing_to_move(engine):
    constant = np.ones((50, 2))
    for rows, values in ((constant, X[:50, 0]), (X[:50, :2], np.full(50, 3.0))):
        model = ensemble.RandomForestRegressor(3, random_state=0).fit(rows, values)
        tta = tabtta.wrap(model, rows, shrinkage=1, engine=engine, **NOISE)
        np.testing.assert_allclose(tta.predict(rows), model.predict(rows), atol=1e-6)


@pytest.mark.parametrize("engine", ["sampled", "exact"])
@pytest.mark.parametrize("make", [kit.Light, kit.Forest])
def test_arrays_and_frames_can_stand_in_for_one_another(make, engine):
    frame = numbers().astype(float)
    model = make().fit(frame, target(frame))
    on_frame, on_array = (
        tabtta.wrap(model, rows, engine=engine, **NOISE) for rows in (frame, frame.to_numpy())
    )
    expected = on_frame.predict_proba(frame)
    np.testing.assert_allclose(on_frame.predict_proba(frame.to_numpy()), expected)
    np.testing.assert_allclose(on_array.predict_proba(frame.iloc[:, ::-1]), expected)


def test_category_codes_in_an_array_are_never_taken_for_labels():
    frame = pd.DataFrame({"x": X[:, 0], "level": pd.Categorical(np.arange(200) % 3 + 1)})
    codes = frame.assign(level=frame["level"].cat.codes).to_numpy()
    with pytest.raises(ValueError, match=r"'level'.*as a data frame"):
        output(tabtta.wrap(kit.Light().fit(frame, y), frame, **NOISE), codes)
    model = kit.Light().fit(codes, y, categorical_feature=[1])
    with pytest.raises(ValueError, match=r"'level'.*as an array"):
        output(tabtta.wrap(model, codes, **NOISE), frame)


@pytest.mark.parametrize("make", [kit.Xgb, kit.Light, kit.Forest])
def test_sparse_input_means_to_each_engine_what_it_means_to_the_model(make):
    rows = sparse.csr_matrix(np.where(np.abs(X) > 0.5, X, 0))
    model = make().fit(rows, y)
    exact, sampled, slight = (
        tabtta.wrap(model, rows, beta=0, **params).predict_proba(rows[:30])
        for params in (
            {"alpha": 0.5, "engine": "exact"},
            {"alpha": 0.5, "engine": "sampled", "n_copies": 2000},
            {"alpha": 1e-6, "engine": "sampled"},
        )
    )
    np.testing.assert_allclose(exact, sampled, atol=0.015)
    np.testing.assert_allclose(slight, model.predict_proba(rows[:30]), atol=1e-6)
