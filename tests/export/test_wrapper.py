"""What export() gives predicts as the wrapper does."""

import pickle
import warnings
from functools import partial

import numpy as np
import pytest
from samples import FORESTS, SPECIAL, mixed, noisy, numbers, output, target, tree_case
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from trees import kit

import tabtta
from tabtta.export.wrapper import export_model
from tabtta.libraries.reading import read_trees

NOISE = {"alpha": 0.5, "beta": 0.3, "engine": "baked"}


def assert_exports(tta, rows):
    saved = pickle.dumps(exported := tta.export())
    assert b"tabtta" not in saved
    np.testing.assert_allclose(output(pickle.loads(saved), rows), output(tta, rows), atol=1e-9)
    assert np.abs(output(tta, rows) - output(tta.plain_, rows)).mean() > 0.01
    return exported


@pytest.mark.parametrize(
    "params", [{}, {"special_values": SPECIAL, "shrinkage": 5}, {"special_values": [98]}]
)
@pytest.mark.parametrize("case", FORESTS)
def test_the_export_equals_the_wrapper_on_awkward_rows(case, params):
    model, X, _ = tree_case(case)
    rows = mixed(5)[X.columns]
    rows.iloc[:20, X.columns.get_loc("flag")] = 98
    rows.iloc[20:40, X.columns.get_loc("amount")] = 1e7
    if "city" in rows:
        rows.iloc[::7, X.columns.get_loc("city")] = "Unseen"
    exported = assert_exports(tabtta.wrap(model, X, **NOISE, **params), rows)
    assert params or type(exported) is type(model)


def test_a_gap_in_one_dummy_of_a_group_is_exported_as_it_is_predicted():
    model, X, _ = tree_case("forest")
    assert_exports(tabtta.wrap(model, X, **NOISE), X.assign(job_b=np.nan))


def test_a_tuned_forest_exports_with_its_calibration():
    X, y = noisy(0, 600)
    tta = tabtta.wrap(RandomForestClassifier(100, random_state=0).fit(X, y), X, y)
    exported = assert_exports(tta, noisy(1, 300)[0])
    forest = exported.estimators_[0] if hasattr(exported, "stack_method_") else exported
    assert type(forest) is RandomForestClassifier


def test_noise_at_the_model_exports_behind_any_step():
    X, y = noisy(0, 200)
    model = make_pipeline(PCA(), kit.Forest()).fit(X, y)
    assert_exports(tabtta.wrap(model, X, noise_at="model", **NOISE), X)


def test_no_noise_exports_a_copy_of_the_model():
    model, X, _ = tree_case("forest")
    exported = tabtta.wrap(model, X, alpha=0, beta=0).export()
    assert exported is not model
    np.testing.assert_array_equal(exported.predict_proba(X), model.predict_proba(X))


@pytest.fixture(scope="module", params=["bare", "imputed"])
def deployed(request):
    X = numbers().to_numpy(np.float32)
    model = kit.Forest(min_samples_leaf=3)
    if request.param == "imputed":
        model = make_pipeline(SimpleImputer(), model)
    else:
        X = np.nan_to_num(X)
    tta = tabtta.wrap(model.fit(X, target(numbers())), X, shrinkage=3, **NOISE)
    return tta, tta.export(), X


def test_onnx_runtime_gives_the_wrappers_predictions(deployed):
    onnxruntime = pytest.importorskip("onnxruntime")
    # The converter follows new releases of scikit-learn with some delay.
    to_onnx = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx
    tta, exported, X = deployed
    graph = to_onnx(exported, X[:1], options={"zipmap": False})
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    np.testing.assert_allclose(session.run(None, {"X": X})[1], tta.predict_proba(X), atol=1e-5)


def test_shap_values_add_up_to_the_wrappers_predictions(deployed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        shap = pytest.importorskip("shap")

    tta, forest, X = deployed
    features = X[:40]
    if hasattr(forest, "steps"):
        features, forest = forest[:-1].transform(features), forest[-1]
    explainer = shap.TreeExplainer(forest)
    total = explainer.shap_values(features).sum(axis=1) + explainer.expected_value
    np.testing.assert_allclose(total, tta.predict_proba(X[:40]), atol=1e-6)


@pytest.mark.parametrize("case", ["forest-pipeline", "lightgbm", "catboost"])
def test_from_the_exact_engine_the_fewest_draws_within_the_tolerance_are_taken(case):
    model, X, _ = tree_case(case)
    tta = tabtta.wrap(model, X, alpha=0.5, beta=0.2, engine="exact")
    exported, report = tta.export(tolerance=0.06, X=X, return_report=True)
    found, wanted = output(exported, X), output(tta, X)
    gap = np.sqrt(np.mean((found - wanted) ** 2) / wanted.var(axis=0).mean())
    assert report.gap == pytest.approx(gap) and gap <= 0.06
    assert report.largest_difference == pytest.approx(np.abs(found - wanted).max())
    assert tta.export(report.n_draws // 2, X=X, return_report=True)[1].gap > 0.06
    trees = read_trees(exported[-1] if hasattr(exported, "steps") else exported).trees
    assert (report.n_trees, report.n_nodes) == (trees.n_trees, trees.n_nodes)
    assert f"{report.n_trees:,} trees" in str(report)


def test_with_no_tolerance_the_draws_stop_at_eight():
    X, y = noisy(0, 200)
    tta = tabtta.wrap(kit.Light(n_estimators=2).fit(X, y), X, alpha=1)
    report = export_model(tta._fitted())[1]
    assert report.n_draws == 8 and report.gap > 0.05


def test_shrinkage_alone_needs_one_copy_of_each_tree():
    model, X, _ = tree_case("lightgbm")
    tta = tabtta.wrap(model, X, alpha=0, beta=0, shrinkage=30)
    assert assert_exports(tta, X).booster_.num_trees() == model.booster_.num_trees()


@pytest.mark.parametrize("make", [kit.LightR, partial(RandomForestRegressor, 5)])
@pytest.mark.parametrize("outside", [False, True])
def test_a_transformed_target_is_still_turned_back(make, outside):
    X, y = noisy(0, 200, "regression")
    logged = partial(TransformedTargetRegressor, func=np.log, inverse_func=np.exp)
    if outside:
        model = logged(make_pipeline(SimpleImputer(), make()))
    else:
        model = make_pipeline(SimpleImputer(), logged(make()))
    exported = assert_exports(tabtta.wrap(model.fit(X, np.exp(y / 3)), X, **NOISE), X)
    assert type(exported) is TransformedTargetRegressor


def test_a_threshold_classifier_keeps_its_cut_off():
    X, y = noisy(0, 200)
    model = FixedThresholdClassifier(kit.Light(), threshold=0.35).fit(X, y)
    tta = tabtta.wrap(model, X, **NOISE)
    exported = assert_exports(tta, X)
    np.testing.assert_array_equal(exported.predict(X), tta.predict(X))
    assert (exported.predict(X) != exported.predict_proba(X).argmax(axis=1)).any()


def test_refitted_leaves_go_into_the_export():
    X, y = noisy(0, 400, "regression")
    tta = tabtta.wrap(kit.LightR().fit(X, y), X, y, engine="baked", leaves="refit")
    assert tta._fitted().plan.leaves is not None
    assert_exports(tta, X)


def test_bagged_trees_export_as_a_forest():
    X, y = noisy(0, 200)
    model = BaggingClassifier(n_estimators=4, max_features=3, random_state=0).fit(X, y)
    assert type(assert_exports(tabtta.wrap(model, X, **NOISE), X)) is RandomForestClassifier


def test_trees_that_were_written_wrongly_are_not_handed_out(monkeypatch):
    model, X, _ = tree_case("lightgbm")
    monkeypatch.setattr("tabtta.export.lightgbm._DEFAULT_LEFT", 0)  # only missing cells can tell
    with pytest.raises(ValueError, match="miss the wrapper's"):
        tabtta.wrap(model, X, **NOISE).export()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_draws": 0}, "n_draws"),
        ({"tolerance": 0}, "positive number"),
        ({"tolerance": "0.1"}, "positive number"),
        ({"tolerance": 1e-9}, "Raise the tolerance, or set n_draws"),
    ],
)
def test_draws_and_tolerances_that_cannot_be_had_are_errors(arguments, message):
    X, y = noisy(0, 100)
    tta = tabtta.wrap(kit.Light(n_estimators=2).fit(X, y), X, alpha=0.3)
    with pytest.raises(ValueError, match=message):
        tta.export(**arguments)


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (LogisticRegression(), {}, "not a LogisticRegression"),
        (kit.Light(linear_tree=True), {}, "linear models"),
        (kit.Forest(), {"engine": "sampled"}, "sampled engine.*engine='baked'"),
        (kit.Forest(), {"alpha": 0, "shrinkage": 3, "average": "vote"}, "sampled engine"),
        (make_pipeline(PCA(), kit.Forest()), {}, "step PCA"),
    ],
)
def test_what_cannot_be_exported_exactly_is_an_error(model, params, message):
    X, y = noisy(0, 100)
    with pytest.raises(ValueError, match=message):
        tabtta.wrap(model.fit(X, y), X, **{"alpha": 0.3, "beta": 0} | params).export()


def test_catboost_with_categories_is_refused_with_the_reason():
    X = mixed()[["ratio", "grade"]]
    model = kit.Cat(cat_features=["grade"]).fit(X, target(mixed()))
    with pytest.raises(ValueError, match=r"CatBoost's format.*plan"):
        tabtta.wrap(model, X, alpha=0.3, beta=0).export()
