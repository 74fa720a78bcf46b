import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn import preprocessing as pre
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from tabtta.export.sklearn.forest import export_forest
from tabtta.export.sklearn.splits import Movable
from tabtta.preprocessing.lineage import trace
from tabtta.preprocessing.pipelines import split, transform

NUMBERS = ["income", "late", "owner"]
MOVABLE = [
    Movable("income", None, ()),
    Movable("late", None, (98, -9)),
    Movable("owner", None, ()),
    Movable("city", ("rare", "b", "a", "c"), ()),
    Movable("grade", (5, 1, 2), ()),
]


def table(seed, n=300, unseen=False):
    rng = np.random.default_rng(seed)
    cities = ["a", "b", "c"] * 5 + ["rare", "closed", np.nan] + ["new"] * unseen
    return pd.DataFrame(
        {
            "income": np.where(rng.random(n) < 0.2, np.nan, rng.gamma(2, size=n).round(1)),
            "late": rng.choice([0, 1, 2, 3, 7, 98, -9], n),
            "owner": rng.random(n) < 0.5,
            "city": rng.choice(np.array(cities, object), n),
            "grade": rng.choice([1, 2, 5, 9] + [0, 3] * unseen, n),
            "fixed": rng.normal(size=n),
        }
    )


def by_column(numbers, words, **options):
    parts = (numbers, NUMBERS), (words, ["city", "grade"]), ("passthrough", ["fixed"])
    return make_column_transformer(*parts, **options)


def imputed(*steps, **options):
    return make_pipeline(SimpleImputer(strategy="median", **options), *steps)


def one_hot(**options):
    return pre.OneHotEncoder(handle_unknown="infrequent_if_exist", **options)


def ordinal():
    return pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


PREPARE = {
    "usual": lambda: [by_column(imputed(pre.StandardScaler(), add_indicator=True), one_hot())],
    "clipped": lambda: [
        by_column(
            imputed(pre.QuantileTransformer(n_quantiles=20)),
            make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot(min_frequency=30)),
            sparse_threshold=1,
        )
    ],
    "nan": lambda: [by_column(pre.MinMaxScaler(clip=True), ordinal()), pre.RobustScaler()],
    "function": lambda: [
        by_column(
            imputed(pre.FunctionTransformer(np.cbrt)),
            pre.TargetEncoder(),
        ).set_params(transformer_weights={"pipeline": 3})
    ],
    "bins": lambda: [
        by_column(imputed(pre.KBinsDiscretizer(4, strategy="uniform")), one_hot()),
        VarianceThreshold(0.06),
    ],
    "frames": lambda: [
        by_column(
            imputed(SimpleImputer(missing_values=-9), pre.PowerTransformer()),
            one_hot(sparse_output=False),
        ).set_output(transform="pandas")
    ],
    "encoded flag": lambda: [
        make_column_transformer((one_hot(), ["owner", "late", "city"]), remainder=imputed())
    ],
}
FORESTS = {
    "binary": (ensemble.RandomForestClassifier, lambda rng, n: rng.choice(["bad", "good"], n)),
    "classes": (ensemble.ExtraTreesClassifier, lambda rng, n: rng.integers(3, size=n)),
    "number": (ensemble.RandomForestRegressor, lambda rng, n: rng.normal(size=n)),
    "numbers": (ensemble.ExtraTreesRegressor, lambda rng, n: rng.normal(size=(n, 2))),
}


class Case:
    """A fitted model with random moved thresholds and leaf values, and its export."""

    def __init__(self, steps, task="binary", X=None, movable=MOVABLE, **options):
        rng = np.random.default_rng(1)
        X = table(0) if X is None else X
        kind, labels = FORESTS[task]
        self.forest = kind(6, max_depth=7, random_state=0, **options)
        self.model = make_pipeline(*steps, self.forest) if steps else self.forest
        self.model.fit(X, labels(rng, len(X)))
        self.steps = split(self.model)[0]
        self.names = list(X) if isinstance(X, pd.DataFrame) else None
        self.width = X.shape[1]
        self.columns = {i: column for i, column in enumerate(movable) if column}
        self.sources = trace(self.steps, self.names, self.width)

        features = self.features(X)
        used = np.concatenate([tree.tree_.feature for tree in self.forest.estimators_])
        self.moved = np.full(len(used), np.nan, np.float32)
        for node in np.flatnonzero(used >= 0):
            if column := self.columns.get(self.sources[used[node]].column):
                # A value that occurs, so that any change in the arithmetic shows.
                occurring = [] if column.levels else list(rng.choice(features[:, used[node]], 5))
                self.moved[node] = rng.choice([np.nan, np.inf, -np.inf, *occurring])
        shares = rng.dirichlet(np.ones(3), len(used)) / 6
        self.value = shares[:, : {"classes": 3, "numbers": 2}.get(task, 1)]

    def export(self, **changes):
        arguments = {"value": self.value, "moved": self.moved, "columns": self.columns} | changes
        return export_forest(self.model, names=self.names, n_columns=self.width, **arguments)

    def features(self, X):
        result = transform(self.steps, X)
        return np.asarray(result.toarray() if hasattr(result, "toarray") else result, np.float32)

    def walk(self, X):
        total = np.zeros((len(X), self.value.shape[1]))
        for out, raw, row in zip(total, np.asarray(X, object), self.features(X), strict=True):
            start = 0
            for tree in (estimator.tree_ for estimator in self.forest.estimators_):
                node = 0
                while (j := tree.feature[node]) >= 0:
                    threshold, c = tree.threshold[node], self.sources[j].column
                    if not np.isnan(self.moved[start + node]) and self.is_movable(c, raw[c]):
                        threshold = self.moved[start + node]
                    left = (
                        tree.missing_go_to_left[node] if np.isnan(row[j]) else row[j] <= threshold
                    )
                    node = (tree.children_left if left else tree.children_right)[node]
                out += self.value[start + node]
                start += tree.node_count
        return total

    def is_movable(self, position, cell):
        column = self.columns[position]
        if pd.isna(cell):
            return False
        return cell not in column.special if column.levels is None else cell in column.levels


def output(model, X):
    result = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    return flat(result, is_classifier(model))


def flat(result, classes):
    result = result.reshape(len(result), -1)
    return result[:, 1:] if classes and result.shape[1] == 2 else result


def assert_exact(case, X):
    np.testing.assert_allclose(output(case.export(), X), case.walk(X), atol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("prepare", PREPARE)
def test_frozen_cells_keep_their_routes_and_the_rest_follow_the_moved_splits(prepare):
    case = Case(PREPARE[prepare]())
    before = pickle.dumps(case.model)
    assert_exact(case, table(2, unseen=True))
    assert pickle.dumps(case.model) == before


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("task", FORESTS)
def test_a_bare_forest_of_numbers_stays_a_forest(task):
    X = table(0)[NUMBERS]
    movable = [Movable(name, None, ()) for name in X]
    case = Case([], task, X, movable, bootstrap=True, oob_score=lambda y, p: 0)
    exported = case.export()
    assert type(exported) is type(case.forest)
    assert not [name for name in vars(exported) if name.startswith("oob_") and name.endswith("_")]
    assert_exact(case, table(2)[NUMBERS])
    for tree in (estimator.tree_ for estimator in pickle.loads(pickle.dumps(exported)).estimators_):
        leaves = tree.children_left < 0
        mean = np.average(tree.value[leaves], axis=0, weights=tree.weighted_n_node_samples[leaves])
        np.testing.assert_allclose(tree.value[0], mean)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("container", [pd.DataFrame, lambda X: X.to_numpy(np.float32)])
def test_a_bare_forest_with_codes_and_levels_routes_unseen_values_by_their_size(container):
    movable = MOVABLE[:3] + MOVABLE[4:]
    case = Case([], "classes", container(table(0).drop(columns="city")), movable)
    assert_exact(case, container(table(2, unseen=True).drop(columns="city")))


@pytest.mark.parametrize(
    "dtypes",
    [
        {"income": "float32", "late": "int8"},
        {"income": "Float64", "late": "Int64", "owner": "boolean", "grade": "float64"},
        {"city": "category", "grade": "category"},
    ],
)
def test_other_dtypes_are_exported_exactly(dtypes):
    case = Case(PREPARE["usual"](), X=table(0).astype(dtypes))
    assert_exact(case, table(2, unseen=True).astype(dtypes))


def test_a_special_value_midway_between_others_keeps_its_route_in_float32():
    movable = [None, Movable("late", None, (2, 98))]
    for seed in range(8):
        X = table(seed).astype({"income": "float32", "late": "float32"})
        case = Case([by_column(pre.StandardScaler(), one_hot())], X=X, movable=movable)
        np.testing.assert_allclose(output(case.export(dtypes=list(X.dtypes)), X), case.walk(X))


def test_a_batch_in_which_a_text_column_is_all_missing_is_scored():
    assert_exact(Case(PREPARE["clipped"]()), table(2, n=5).assign(city=np.nan))


def test_a_table_too_wide_for_a_dense_matrix_is_exported_exactly(monkeypatch):
    monkeypatch.setattr("tabtta.export.sklearn.features._MAX_DENSE_WEIGHTS", 0)
    for prepare in ("nan", "clipped"):
        assert_exact(Case(PREPARE[prepare]()), table(2, unseen=True))


def test_columns_are_still_matched_by_name():
    case, X = Case(PREPARE["usual"]()), table(2)
    np.testing.assert_allclose(output(case.export(), X[X.columns[::-1]]), case.walk(X))


def test_shap_values_add_up_to_the_prediction_under_readable_names():
    shap = pytest.importorskip("shap")
    exported, X = Case(PREPARE["usual"]()).export(), table(2, n=40, unseen=True)
    explainer = shap.TreeExplainer(exported[-1])
    shares = explainer.shap_values(exported[:-1].transform(X))
    total = shares.sum(axis=1) + explainer.expected_value
    np.testing.assert_allclose(total, exported.predict_proba(X), atol=1e-9)
    names = set(exported[:-1].get_feature_names_out())
    assert {
        "fixed [NaN left]",
        "income",
        "income [missing left]",
        "city_a [movable right]",
    } <= names


def onnx_output(model, feed):
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
    runtime = pytest.importorskip("onnxruntime")
    from skl2onnx.common.data_types import guess_data_type

    types = [(name, type(guess_data_type(x)[0][1])([None, x.shape[1]])) for name, x in feed.items()]
    options = {"zipmap": False} if is_classifier(model) else None
    graph = skl2onnx.convert_sklearn(model, initial_types=types, options=options)
    result = runtime.InferenceSession(graph.SerializeToString()).run(None, feed)[-1]
    return flat(result, is_classifier(model))


@pytest.mark.parametrize("task", ["binary", "classes", "number"])
def test_a_pipeline_converts_to_onnx_with_its_missing_special_and_unseen_routes(task):
    def rows(seed):
        X = table(seed, unseen=bool(seed)).fillna({"city": "none"})
        return X.astype(dict.fromkeys([*NUMBERS, "fixed"], np.float32) | {"city": object})

    words = pre.OneHotEncoder(handle_unknown="ignore")
    parts = (imputed(pre.StandardScaler()), NUMBERS), (words, ["city"]), (words, ["grade"])
    case = Case([make_column_transformer(*parts, remainder="passthrough")], task, rows(0))
    # ONNX scales with other rounding, so a value must not sit right on a threshold.
    case.moved += np.float32(1e-4)
    X = rows(2)
    result = onnx_output(case.export(), {name: X[[name]].to_numpy() for name in X})
    np.testing.assert_allclose(result, case.walk(X), atol=1e-6)


@pytest.mark.parametrize("special", [(), (98, -9)])
def test_a_bare_forest_converts_to_onnx_exactly_at_its_thresholds(special):
    # skl2onnx drops a forest's own routes for NaN, which only rewritten features make up for.
    X = (table(0) if special else table(0).dropna())[NUMBERS].to_numpy(np.float32)
    case = Case([], "binary", X, [Movable(name, None, special) for name in NUMBERS])
    np.testing.assert_allclose(onnx_output(case.export(), {"X": X}), case.walk(X), atol=1e-6)


def test_the_pickle_predicts_where_tabtta_cannot_be_imported(tmp_path):
    prepare = make_column_transformer((imputed(), lambda X: NUMBERS), (one_hot(), ["city"]))
    case, X = Case([prepare]), table(2, unseen=True)
    (tmp_path / "in.pkl").write_bytes(pickle.dumps((case.export(), X)))
    script = (
        "import sys; sys.modules['tabtta'] = None; import pickle, numpy;"
        "model, X = pickle.load(open('in.pkl', 'rb')); numpy.save('out', model.predict_proba(X))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy")[:, 1:], case.walk(X))


def test_what_cannot_be_exported_is_refused_by_name():
    case = Case(PREPARE["usual"]())
    with pytest.raises(ValueError, match=r"'city'|'grade'"):
        case.export(moved=np.where(np.isinf(case.moved), 0.5, case.moved))
    with pytest.raises(ValueError, match="value has shape"):
        case.export(value=case.value[1:])
    X = table(0)[["late", "fixed"]]
    own_score = SelectKBest(lambda X, y: np.arange(X.shape[1]), k=1)
    with pytest.raises(ValueError, match=r"SelectKBest.*lambda"):
        Case([own_score], X=X, movable=[]).export()
    case = Case([], X=X, movable=[])
    case.model = make_pipeline(PCA().fit(X), case.forest)
    with pytest.raises(ValueError, match="PCA"):
        case.export()
    case.model = ensemble.GradientBoostingRegressor()
    with pytest.raises(ValueError, match="GradientBoostingRegressor"):
        case.export()
