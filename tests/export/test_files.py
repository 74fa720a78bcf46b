"""An exported file gives the same scores wherever the plain model's file would."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import xgboost as xgb
from catboost import Pool
from samples import numbers, output, target, tree_case
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from trees import kit

import tabtta
from tabtta.export.writers import export_suffixes, save_export
from tabtta.libraries import library_of

MODELS = {
    "lightgbm.txt": (kit.Light, "binary"),
    "lightgbm-classes.txt": (kit.Light, "many"),
    "xgboost.json": (kit.Xgb, "binary"),
    "xgboost-classes.ubj": (kit.Xgb, "many"),
    "catboost.cbm": (kit.Cat, "binary"),
    "histogram.pkl": (kit.Hist, "binary"),
    "gradient.pkl": (kit.Gradient, "binary"),
    "imputed.pkl": (lambda: make_pipeline(SimpleImputer(), kit.Gradient()), "binary"),
}
# What scores each file where tabtta cannot be imported.
SCRIPT = """
import sys
sys.modules["tabtta"] = None
import pathlib, pickle
import catboost, lightgbm, numpy, onnxruntime, treelite, xgboost

def scores(path, X):
    if path.suffix == ".txt":
        yield "own", lightgbm.Booster(model_file=path).predict(X)
        yield "treelite", treelite.gtil.predict(treelite.frontend.load_lightgbm_model(path), X)
    elif path.suffix in (".json", ".ubj"):
        yield "own", xgboost.Booster(model_file=path).inplace_predict(X)
        yield "treelite", treelite.gtil.predict(treelite.frontend.load_xgboost_model(path), X)
    elif path.suffix == ".cbm":
        yield "own", catboost.CatBoostClassifier().load_model(path).predict_proba(X)
    elif path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        found = session.run(None, {session.get_inputs()[0].name: X})[1]
        yield "onnx", [list(row.values()) for row in found] if isinstance(found, list) else found
    else:
        yield "own", (model := pickle.loads(path.read_bytes())).predict_proba(X)
        if not hasattr(model, "steps"):
            yield "treelite", treelite.gtil.predict(treelite.sklearn.import_model(model), X)

found = {
    (path.stem, runtime): numpy.reshape(result, (len(X), -1))[:, -1]
    for path in pathlib.Path("models").iterdir()
    for X in [numpy.load(path.stem + ".npy")]
    for runtime, result in scores(path, X)
}
pathlib.Path("found").write_bytes(pickle.dumps(found))
"""


@pytest.fixture(scope="module")
def exports():
    found = {}
    for name, (make, task) in MODELS.items():
        X = numbers().to_numpy(np.float32)
        X = np.nan_to_num(X) if name == "gradient.pkl" else X
        model = make().fit(X, target(numbers(), task))
        codes = {2: [35], 3: [98]}
        tta = tabtta.wrap(model, X, alpha=0.5, beta=0.3, engine="baked", special_values=codes)
        found[name] = tta.export(), X, output(tta, X)
    return found


def save_onnx(model, X, path):
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    package, types = library_of(model).package, [("X", FloatTensorType([None, X.shape[1]]))]
    if package == "catboost":
        return model.save_model(str(path), format="onnx")
    if package in ("lightgbm", "xgboost"):
        graph = getattr(onnxmltools, f"convert_{package}")(model, initial_types=types)
    else:
        graph = skl2onnx.to_onnx(model, X[:1])
    return path.write_bytes(graph.SerializeToString())


def test_the_files_score_alike_in_their_library_onnx_runtime_and_treelite(exports, tmp_path):
    for package in ("treelite", "onnxruntime", "onnxmltools", "skl2onnx"):
        pytest.importorskip(package, exc_type=ImportError)
    (folder := tmp_path / "models").mkdir()
    for name, (exported, X, _) in exports.items():
        path = folder / name
        np.save(tmp_path / path.stem, X)
        save_onnx(exported, X, path.with_suffix(".onnx"))
        if path.suffix == ".pkl":
            path.write_bytes(pickle.dumps(exported))
        else:
            save_export(exported, path)
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=True)

    found = pickle.loads((tmp_path / "found").read_bytes())
    wanted = {name.partition(".")[0]: scores[:, -1] for name, (*_, scores) in exports.items()}
    assert len(found) == 3 * len(MODELS) - 2  # Treelite reads neither CatBoost nor a Pipeline
    for (name, runtime), scores in found.items():
        np.testing.assert_allclose(scores, wanted[name], atol=1e-5, err_msg=f"{name}, {runtime}")


def contributions(model, X):
    """Each row's sum of contributions, base value included, for each output."""
    package = library_of(model).package
    if package == "lightgbm":
        found = model.predict(X, pred_contrib=True)
    elif package == "xgboost":
        rows = xgb.DMatrix(X, enable_categorical=True)
        found = model.get_booster().predict(rows, pred_contribs=True)
    elif package == "catboost":
        found = model.get_feature_importance(Pool(X), type="ShapValues")
    else:
        explainer = pytest.importorskip("shap").TreeExplainer(model)
        return explainer.shap_values(X).sum(axis=1) + explainer.expected_value
    return found.reshape(len(X), -1, X.shape[1] + 1).sum(axis=2).squeeze()


@pytest.mark.parametrize("name", list(MODELS)[:-1])
def test_the_librarys_own_contributions_add_up(exports, name):
    exported, X, _ = exports[name]
    margin = library_of(exported).raw_output(X[:40])
    np.testing.assert_allclose(contributions(exported, X[:40]), margin, atol=1e-5)


@pytest.mark.parametrize(("case", "suffix"), [("lightgbm", ".txt"), ("xgboost", ".ubj")])
def test_native_categories_survive_the_file_and_their_contributions_add_up(case, suffix, tmp_path):
    model, X, _ = tree_case(case)
    exported = tabtta.wrap(model, X, alpha=0.5, beta=0.5).export(n_draws=4)
    save_export(exported, path := tmp_path / f"model{suffix}")
    margin = library_of(exported).raw_output(X)
    loaded = library_of(library_of(model).load(path))
    np.testing.assert_array_equal(loaded.raw_output(X), margin)
    np.testing.assert_allclose(contributions(exported, X), margin, atol=1e-5)


def test_which_files_can_hold_an_export_is_known_before_tuning(tmp_path):
    assert ".txt" in export_suffixes(tree_case("lightgbm")[0])
    assert export_suffixes(tree_case("xgboost-pipeline")[0]) == ()
    assert export_suffixes(tree_case("forest")[0]) == ()
    with pytest.raises(ValueError, match="not a LogisticRegression"):
        export_suffixes(LogisticRegression())
    with pytest.raises(ValueError, match=r"cannot be saved as model\.json"):
        save_export(tree_case("lightgbm")[0], tmp_path / "model.json")
