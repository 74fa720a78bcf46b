import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, make_pipeline

from tabtta.preprocessing.lineage import FeatureOrigin, trace
from tabtta.preprocessing.pipelines import flatten, transform
from tabtta.trees.flat import UnsupportedModel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

rng = np.random.default_rng(0)
N = 120
X = pd.DataFrame(
    {
        "a": rng.gamma(2, size=N),
        "city": rng.choice(list("pqrst"), N, p=[0.4, 0.3, 0.22, 0.04, 0.04]),
        "empty": np.nan,
        "b": np.where(rng.random(N) < 0.2, np.nan, rng.gamma(2, size=N)),
        "flag": rng.choice(["no", "yes"], N),
        "c": rng.gamma(2, size=N),
    }
)
y = rng.integers(3, size=N)
WORDS = ["city", "flag"]


def columns(*parts, **options):
    return make_column_transformer(*parts, sparse_threshold=0, **options)


def scaled():
    return make_pipeline(SimpleImputer(add_indicator=True), pre.StandardScaler())


CASES = {
    "names": columns((scaled(), ["b", "empty", "a"]), (pre.OneHotEncoder(), WORDS)),
    "positions": columns((pre.RobustScaler(), [-1, 0]), (pre.OrdinalEncoder(), [4, 1])),
    "mask": columns((pre.PowerTransformer(), [True, False, False, False, False, True])),
    "slices": columns((scaled(), slice("empty", "b")), (pre.MinMaxScaler(), slice(0, 1))),
    "callable": columns((scaled(), make_column_selector(dtype_include="number"))),
    "remainder": columns(("drop", WORDS), (PCA(), []), remainder=scaled()),
    "passthrough": columns((pre.TargetEncoder(), WORDS), ("drop", [2]), remainder="passthrough"),
    "infrequent": columns((pre.OneHotEncoder(drop="first", min_frequency=15), WORDS)),
    "binary": columns((pre.OneHotEncoder(drop="if_binary", max_categories=3), WORDS)),
    "kept empty": columns((SimpleImputer(keep_empty_features=True), ["empty", "b"])),
    "union": make_pipeline(
        columns(("passthrough", ["c", "a"])),
        FeatureUnion(
            [
                ("bins", pre.KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform")),
                ("rank", pre.KBinsDiscretizer(4, encode="ordinal", strategy="uniform")),
                ("log", pre.FunctionTransformer(np.log1p)),
                ("cos", pre.FunctionTransformer(np.cos)),
                ("minus", pre.MaxAbsScaler()),
                ("same", "passthrough"),
                ("none", "drop"),
            ],
            transformer_weights={"minus": -2, "log": 3},
        ),
    ),
    "selected": make_pipeline(
        columns((scaled(), ["a", "b", "c"]), (pre.OneHotEncoder(), WORDS)), SelectKBest(k=5)
    ),
    "frames": make_pipeline(
        columns((SimpleImputer(), ["c", "b"]), (MissingIndicator(), ["a", "b"])),
        columns(
            (pre.QuantileTransformer(n_quantiles=9), ["simpleimputer__b"]), ("passthrough", [0])
        ),
    ).set_output(transform="pandas"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_feature_changes_with_its_source_alone_and_in_order(case):
    steps = flatten(CASES[case].fit(X, y))
    sources = trace(steps, list(X), X.shape[1])
    before = np.asarray(transform(steps, X), float)
    assert len(sources) == before.shape[1]
    for position, name in enumerate(X):
        after = np.asarray(transform(steps, X.assign(**{name: np.roll(X[name], 1)})), float)
        for feature, source in enumerate(sources):
            own = source.column == position
            expected = np.roll(before[:, feature], 1) if own else before[:, feature]
            np.testing.assert_allclose(after[:, feature], expected)
            if own and source.ordered:
                assert name not in WORDS
                rising = X[name].dropna().sort_values().index
                assert (np.diff(before[rising, feature]) >= 0).all()


def test_increasing_steps_are_known_to_keep_order():
    sources = trace(flatten(CASES["union"].fit(X)), list(X), 6)
    assert [s.ordered for s in sources] == [False] * 6 + [True] * 4 + [False] * 4 + [True] * 2


def test_a_code_that_is_imputed_after_scaling_breaks_the_order():
    data = np.array([[0.0], [1.0], [2.0]])
    first = make_pipeline(SimpleImputer(missing_values=1), pre.MaxAbsScaler()).fit(data)
    last = make_pipeline(pre.MaxAbsScaler(), SimpleImputer(missing_values=1)).fit(data)
    assert trace(flatten(first), None, 1) == [FeatureOrigin(0, True)]
    assert trace(flatten(last), None, 1) == [FeatureOrigin(0, False)]


def test_columns_are_found_by_name_in_a_table_of_another_order():
    step = ColumnTransformer([("s", pre.StandardScaler(), ["c", "a"])]).fit(X)
    assert [s.column for s in trace([step], ["extra", "c", "b", "a"], 4)] == [1, 3]
    with pytest.raises(UnsupportedModel, match="lacks"):
        trace([step], ["c", "b"], 2)


class Reversed(pre.StandardScaler):
    def transform(self, X):
        return super().transform(X)[:, ::-1]


@pytest.mark.parametrize(
    "step", [PCA(), KNNImputer(), pre.Normalizer(), pre.FunctionTransformer(np.fliplr), Reversed()]
)
def test_a_step_that_may_mix_columns_is_refused_by_name(step):
    with pytest.raises(UnsupportedModel, match=type(step).__name__):
        trace([columns((step, ["a", "c"])).fit(X)], list(X), 6)
