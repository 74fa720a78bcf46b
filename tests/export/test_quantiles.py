"""A forest's quantile map as stock scikit-learn steps."""

import pickle

import numpy as np
import pytest
from samples import noisy
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from tabtta.calibration.maps import QuantileMap
from tabtta.export.sklearn.quantiles import followed_by


@pytest.fixture(
    scope="module",
    params=[(RandomForestClassifier, ["bad", "good"]), (ExtraTreesClassifier, [3, 5, 9])],
)
def case(request):
    kind, classes = request.param
    rng, X = np.random.default_rng(0), noisy(0, 300)[0].astype(np.float32)
    forest = kind(5, min_samples_leaf=3, random_state=0).fit(X, rng.choice(classes, len(X)))
    width = len(classes) if len(classes) > 2 else 1

    def knots():
        return tuple((0, *np.sort(rng.random(40 + k)), 1) for k in range(width))

    quantiles = QuantileMap(knots(), knots())
    mapped = quantiles(forest.predict_proba(X)[:, -width:])
    expected = mapped if width > 1 else np.hstack([1 - mapped, mapped])
    return followed_by(forest, quantiles), X, expected


@pytest.mark.filterwarnings("error")
def test_the_stock_steps_give_the_maps_probabilities_and_classes(case):
    exported, X, expected = case
    exported = pickle.loads(pickle.dumps(exported))
    np.testing.assert_allclose(exported.predict_proba(X), expected, atol=1e-12)
    np.testing.assert_array_equal(exported.predict(X), exported.classes_[expected.argmax(axis=1)])


def test_onnx_runtime_follows_the_lines_between_the_knots(case):
    to_onnx = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx
    runtime = pytest.importorskip("onnxruntime")
    exported, X, expected = case
    graph = to_onnx(exported, X[:1], options={id(exported): {"zipmap": False}})
    labels, found = runtime.InferenceSession(graph.SerializeToString()).run(None, {"X": X})
    np.testing.assert_allclose(found, expected, atol=2e-5)
    np.testing.assert_array_equal(labels, exported.predict(X))
