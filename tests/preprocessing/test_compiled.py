"""Skipping a Pipeline's steps never changes a feature."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import tabtta
from tabtta.columns.table import as_table
from tabtta.evaluation import make_model
from tabtta.preprocessing.pipelines import split, transform

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NUMBERS, TEXT = ["amount", "age", "owner"], ["job", "city"]


def loans(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "amount": rng.lognormal(size=n) * (rng.random(n) > 0.2),
            "job": rng.choice(list("abcdef"), n, p=[0.4, 0.3, 0.2, 0.05, 0.03, 0.02]),
            "age": rng.integers(18, 80, n),
            "city": rng.choice(["Oslo", "Łódź", ""], n),
            "grade": rng.integers(1, 5, n).astype(float),
            "owner": rng.random(n) < 0.4,
        }
    )
    y = X["amount"] + (X["job"] == "a") + X["age"] / 30 + X["grade"] + (X["city"] == "")
    for name in ("amount", "job", "grade"):
        X[name] = X[name].mask(rng.random(n) < 0.15)
    return X, y + X["owner"]


def branches(numbers, labels, **options):
    return make_column_transformer(
        (numbers, NUMBERS), (labels, TEXT), (one_hot(), ["grade"]), **options
    )


def one_hot(**options):
    return pre.OneHotEncoder(**{"handle_unknown": "ignore", "sparse_output": False} | options)


def ordinal():
    return pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


def imputed(step, **options):
    return make_pipeline(SimpleImputer(**options), step)


def sparse_output():
    labels = (one_hot(sparse_output=True), [*TEXT, "grade"])
    return make_column_transformer(("passthrough", ["age"]), labels, sparse_threshold=1)


STEPS = {
    "ready-made": lambda: [make_model("linear", loans(50, 0)[0], "regression")[0]],
    "indicators": lambda: [
        branches(
            imputed(pre.RobustScaler(), add_indicator=True),
            imputed(one_hot(drop="first"), strategy="most_frequent"),
        )
    ],
    "constants": lambda: [
        branches(
            imputed(pre.MinMaxScaler(), strategy="constant", fill_value=-1.5),
            imputed(one_hot(min_frequency=0.1), strategy="constant", fill_value="none"),
        )
    ],
    "gaps kept": lambda: [branches(pre.MaxAbsScaler(), ordinal())],
    "imputed after encoding": lambda: [branches("passthrough", ordinal()), SimpleImputer()],
    "scaled and selected": lambda: [
        branches(SimpleImputer(), one_hot()),
        pre.StandardScaler(with_mean=False),
        VarianceThreshold(),
    ],
    "target encoded": lambda: [branches("passthrough", pre.TargetEncoder())],
    "frames": lambda: [branches(pre.StandardScaler(), one_hot()).set_output(transform="pandas")],
    "sparse": lambda: [sparse_output()],
}
MODELS = {
    "forest": lambda: RandomForestRegressor(5, random_state=0),
    "histogram": lambda: HistGradientBoostingRegressor(max_iter=5),
    "lightgbm": lambda: lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1),
    "xgboost": lambda: xgboost.XGBRegressor(n_estimators=5, n_jobs=1),
}
CASES = [(steps, "lightgbm") for steps in STEPS] + [
    ("indicators", "forest"),
    ("gaps kept", "histogram"),
    ("constants", "xgboost"),
]


def reader_of(tta):
    return tta._predictor._runners[0].prepare


def wrapped(steps, final="lightgbm", form=lambda X: X):
    X, y = loans(300, 0)
    model = make_pipeline(*steps, MODELS[final]()).fit(form(X), y)
    return tabtta.wrap(model, form(X), alpha=0.3, beta=0.2, engine="exact")


def assert_own_features(tta, rows):
    read = reader_of(tta)
    own = read.encode(transform(split(tta.estimator_)[0], rows)).T
    np.testing.assert_array_equal(read(as_table(rows)).features, own, strict=True)


def new_rows():
    X = loans(200, 1)[0]
    X.loc[3, "job"], X.loc[4, "grade"], X.loc[5, "amount"] = "unseen", 9.0, -1e9
    return X


@pytest.mark.parametrize(("steps", "final"), CASES)
def test_features_have_the_steps_own_bits_in_every_form_of_batch(steps, final):
    tta, X = wrapped(STEPS[steps](), final), new_rows()
    assert reader_of(tta).shortcut is not None
    objects = X.astype({"job": object})
    objects.loc[[6, 70], "job"] = None
    for rows in (
        X,
        objects,
        X.astype({"job": "category", "age": "int8"}),
        X.astype({"amount": "float32", "age": "float32"}),
        X.astype({"amount": object, "age": float}),
    ):
        for batch in (rows, rows[:20], rows[3:4]):
            assert_own_features(tta, batch)


def with_views(X):
    return pa.table(pl.from_pandas(X))


@pytest.mark.parametrize("form", [pl.from_pandas, pa.Table.from_pandas, with_views])
@pytest.mark.parametrize("steps", ["gaps kept", "scaled and selected"])
def test_nulls_in_polars_and_arrow_are_read_as_the_steps_read_them(steps, form):
    tta = wrapped(STEPS[steps](), form=form)
    assert reader_of(tta).shortcut is not None
    assert_own_features(tta, form(new_rows()))
    assert_own_features(tta, form(new_rows().astype({"job": "category"})))


def test_unusual_rows_that_change_type_when_taken_alone_are_still_predicted():
    X, y = loans(300, 0)
    model = make_pipeline(imputed(one_hot(), strategy="constant"), MODELS["lightgbm"]())
    tta = tabtta.wrap(model.fit(X[["grade"]], y), X[["grade"]], alpha=0, beta=0.2)
    assert reader_of(tta).shortcut is not None
    assert_own_features(tta, pl.DataFrame({"grade": [1, None, 9]}))


def test_xgboost_keeps_telling_an_imputed_zero_from_an_absent_one():
    tta = wrapped([sparse_output(), SimpleImputer(strategy="constant")], "xgboost")
    assert_own_features(tta, new_rows().assign(age=[np.nan, 0] * 100))


def test_an_array_takes_the_shortcut_too():
    def form(X):
        return X[[*NUMBERS, "grade"]].to_numpy(float)

    step = make_column_transformer((one_hot(), [3]), remainder=imputed(pre.StandardScaler()))
    tta = wrapped([step], form=form)
    assert reader_of(tta).shortcut is not None
    for dtype in (np.float64, np.float32):
        assert_own_features(tta, form(new_rows()).astype(dtype))


def test_only_the_unusual_rows_go_through_the_steps(monkeypatch):
    tta, sizes, own = wrapped(STEPS["constants"]()), [], ColumnTransformer.transform
    monkeypatch.setattr(
        ColumnTransformer, "transform", lambda self, X: sizes.append(len(X)) or own(self, X)
    )
    tta.predict(loans(200, 2)[0])
    assert sizes == []
    tta.predict(new_rows())
    assert sizes == [2]


def test_what_the_steps_refuse_is_still_refused():
    tta = wrapped([branches(SimpleImputer(), one_hot(handle_unknown="error"))])
    assert reader_of(tta).shortcut is not None
    with pytest.raises(ValueError, match="unknown categories"):
        tta.predict(new_rows())
    with pytest.raises(ValueError, match="infinity"):
        tta.predict(loans(5, 1)[0].assign(amount=np.inf))


@pytest.mark.parametrize(
    "step",
    [
        pre.QuantileTransformer(n_quantiles=20),
        pre.MinMaxScaler(clip=True),
        make_pipeline(SimpleImputer(), SimpleImputer(missing_values=0.0)),
    ],
)
def test_other_steps_run_as_they_are(step):
    tta = wrapped([branches(step, one_hot())])
    assert reader_of(tta).shortcut is None
    assert_own_features(tta, new_rows())


def test_a_shortcut_that_misreads_a_step_is_dropped(monkeypatch):
    monkeypatch.setattr(pre.MaxAbsScaler, "transform", lambda self, X: np.asarray(X, float) * 2)
    assert reader_of(wrapped(STEPS["gaps kept"]())).shortcut is None
