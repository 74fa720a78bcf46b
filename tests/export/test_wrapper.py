"""What export() gives predicts as the wrapper does."""

import pickle
import warnings

import numpy as np
import pytest
from samples import FORESTS, SPECIAL, mixed, noisy, numbers, output, target, tree_case
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from trees import kit

import tabtta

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
    import onnxruntime

    # The converter follows new releases of scikit-learn with some delay.
    to_onnx = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx
    tta, exported, X = deployed
    graph = to_onnx(exported, X[:1], options={"zipmap": False})
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    np.testing.assert_allclose(session.run(None, {"X": X})[1], tta.predict_proba(X), atol=1e-5)


def test_shap_values_add_up_to_the_wrappers_predictions(deployed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import shap

    tta, forest, X = deployed
    features = X[:40]
    if hasattr(forest, "steps"):
        features, forest = forest[:-1].transform(features), forest[-1]
    explainer = shap.TreeExplainer(forest)
    total = explainer.shap_values(features).sum(axis=1) + explainer.expected_value
    np.testing.assert_allclose(total, tta.predict_proba(X[:40]), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (kit.Light(), {}, "not a LGBMClassifier"),
        (kit.Forest(), {}, "exact engine.*engine='baked'"),
        (kit.Forest(), {"alpha": 0, "shrinkage": 3, "average": "vote"}, "sampled engine"),
        (make_pipeline(PCA(), kit.Forest()), {}, "PCA may mix columns"),
    ],
)
def test_what_cannot_be_exported_exactly_is_an_error(model, params, message):
    X, y = noisy(0, 100)
    with pytest.raises(ValueError, match=message):
        tabtta.wrap(model.fit(X, y), X, **{"alpha": 0.3, "beta": 0} | params).export()
