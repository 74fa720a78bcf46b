"""The commands give the model the frame that it was trained on, so they agree with the library."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector as selector
from sklearn.compose import make_column_transformer as by_column
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import tabtta

lightgbm = pytest.importorskip("lightgbm")
catboost = pytest.importorskip("catboost")

rng, N = np.random.default_rng(0), 240
level = rng.integers(0, 3, N)
BASE = pd.DataFrame({"x": rng.normal(size=N).round(3), "kids": rng.integers(0, 3, N)})
y = pd.Series((BASE["x"] + 2 * (level == 0) + rng.logistic(size=N) > 0.7).astype(int))
TUNE = "tune m.joblib t.csv --target y -o cli.json --jobs 1"
PREDICT = "predict m.joblib t.csv -o s.csv --jobs 1 --plan"


def table(*levels, dtype=None):
    return BASE.assign(c=pd.Series([levels[i] for i in level], dtype=dtype))


def ordered(*levels):
    return table(*levels, dtype=pd.CategoricalDtype(levels, ordered=True))


def encoder():
    return OneHotEncoder(handle_unknown="ignore", sparse_output=False)


def scorecard(*front, encode=None, columns=("c",)):
    columns = columns if callable(columns) else list(columns)
    prepare = by_column((encode or encoder(), columns), remainder="passthrough")
    return make_pipeline(*map(FunctionTransformer, front), prepare, LogisticRegression())


def selecting(**types):
    prepare = by_column((encoder(), selector(**types)), (StandardScaler(), ["x"]))
    return make_pipeline(prepare, LogisticRegression())


def booster(*front):
    model = lightgbm.LGBMClassifier(
        n_estimators=8, min_data_per_group=5, learning_rate=0.5, verbose=-1, n_jobs=1
    )
    return make_pipeline(*map(FunctionTransformer, front), model) if front else model


def cat_booster():
    return catboost.CatBoostClassifier(
        5, depth=2, cat_features=["c"], verbose=0, thread_count=1, allow_writing_files=False
    )


def fill(X):
    return X.fillna({"c": "unknown"})


def categorize(X):
    return fill(X).astype({"c": "category"})


def double(X):
    return X.assign(x=2 * X["x"])


def look_up(X):
    return X.assign(c=X["c"].map({"None": 3, "01": 3, " rent": 3, "own": 1, "02": 1}).fillna(0))


def looking_up():
    return make_pipeline(FunctionTransformer(look_up), LogisticRegression())


def texts(X):
    return (X.dtypes == "category").to_numpy()


@pytest.fixture
def agree(command):
    """Check both commands against the library, on a file that holds the training table."""

    def check(model, X, suffix="csv", flags="", **params):
        joblib.dump(model.fit(X, y), "m.joblib")
        getattr(X.assign(y=y), {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))(
            f"t.{suffix}", index=False
        )
        # Noise is forced on the categories, so that their levels matter; alpha is searched.
        tta = tabtta.wrap(model, X, y, beta=0.3, n_copies=4, cv=2, **params)
        tta.save("api.json")
        flags += " --beta 0.3 --copies 4 --folds 2"
        command(f"{TUNE} {flags}".replace("t.csv", f"t.{suffix}"))
        tuned = tabtta.load("cli.json", model)
        pd.testing.assert_series_equal(pd.Series(tuned.strengths_), pd.Series(tta.strengths_))
        assert str(tuned.summary()) == str(tta.summary())
        for plan in ("api.json", "cli.json"):
            command(f"{PREDICT} {plan}".replace("t.csv", f"t.{suffix}"))
            scores = pd.read_csv("s.csv")["probability_1"]
            np.testing.assert_allclose(scores, tta.predict_proba(X)[:, 1], atol=1e-9)

    return check


def imputing(marker):
    return make_pipeline(SimpleImputer(missing_values=marker, strategy="most_frequent"), encoder())


@pytest.mark.parametrize(
    ("model", "X", "suffix"),
    [
        (scorecard(), table(None, "a", "b", dtype=object), "csv"),
        (scorecard(), table(None, "a", "b", dtype=object), "parquet"),
        (scorecard(double), table(None, "a", "b", dtype=object), "csv"),
        (scorecard(encode=imputing(None)), table(None, "a", "b", dtype=object), "csv"),
        (scorecard(encode=imputing("?")), table("?", "a", "b"), "csv"),
        (scorecard(), table(None, 1, 2, dtype=object), "csv"),
        (scorecard(), table(np.nan, True, False, dtype=object), "csv"),
        (scorecard(), table("", "a", "b"), "xlsx"),
    ],
)
def test_an_empty_cell_is_what_the_model_learnt_as_missing(agree, model, X, suffix):
    agree(model, X, suffix)


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (scorecard(fill), table("None", "rent", np.nan)),
        (scorecard(fill), table("01", "02", "10")),
        (scorecard(fill), table("1", "2", "3+")),
        (booster(categorize), table("None", "rent", np.nan)),
        (booster(double), table(10, 2, 1, dtype="category")),
        (cat_booster(), table("None", "NA", "rent")),
        (cat_booster(), table("1", "2", "NA")),
        (cat_booster(), table(10, 2, 1)),
    ],
)
def test_levels_behind_a_custom_step_or_a_hash_stay_levels(agree, model, X):
    agree(model, X)


@pytest.mark.parametrize(
    ("model", "X", "advice"),
    [
        (looking_up(), table("None", "own", "rent"), "--text c if it is, or --missing None"),
        (looking_up(), table("01", "20", "10"), "--text c or --numeric c"),
        (looking_up(), table(" rent", "own", "let"), "--text c if it is, or remove its spaces"),
        (cat_booster(), table("", "own", "let"), "--text c"),
    ],
)
def test_a_cell_with_two_readings_needs_a_flag(agree, refusal, model, X, advice):
    agree(model, X, flags="--text c")
    message = refusal(TUNE)
    assert advice in message
    assert f"row {np.argmax(level == 0) + 2}, column 'c'" in message


def test_the_other_reading_has_its_flag_too(agree, command, refusal):
    X = table(np.nan, "own", "rent")
    agree(looking_up(), X)
    expected = pd.read_csv("s.csv")
    X.assign(y=y).to_csv("t.csv", index=False, na_rep="None")
    command(f"{TUNE} --missing None --beta 0.3 --copies 4 --folds 2")
    command(f"{PREDICT} cli.json")
    pd.testing.assert_frame_equal(pd.read_csv("s.csv"), expected)


def test_a_plan_without_a_columns_levels_does_not_guess(command, refusal):
    X = table("None", "own", "rent")
    joblib.dump(model := looking_up().fit(X, y), "m.joblib")
    X.to_csv("t.csv", index=False)
    tta = tabtta.wrap(model, X, alpha=0.2, beta=0, exclude=["c"])
    tta.save("api.json")
    assert "--text c" in refusal(f"{PREDICT} api.json")
    command(f"{PREDICT} api.json --text c")
    np.testing.assert_allclose(pd.read_csv("s.csv")["probability_1"], tta.predict_proba(X)[:, 1])


@pytest.mark.parametrize(
    ("model", "X", "suffix"),
    [
        (booster(), ordered("young", "mid", "None"), "csv"),
        (
            booster(),
            ordered("young", "mid", "old").assign(
                d=table(1, 0, 1, dtype="category").c.sample(frac=1, random_state=0).array
            ),
            "xlsx",
        ),
        (booster(), ordered(30, 20, 10), "csv"),
        (booster(), ordered(30, 20, 10), "parquet"),
        (booster(), ordered("10", "02", "01"), "csv"),
        (booster(double), ordered("young", "mid", "old"), "csv"),
    ],
)
def test_lightgbm_gets_its_ordered_categories(agree, model, X, suffix):
    agree(model, X, suffix)


def test_codes_that_get_category_noise_stay_numbers_to_lightgbm(agree):
    agree(
        booster(),
        table(5, 7, 9, dtype="category"),
        flags="--categorical kids",
        categorical=["kids"],
    )


def test_an_ordered_category_that_could_be_either_column_is_asked_for(agree, refusal):
    agree(booster(), ordered(2, 1, 0), flags="--categorical c")
    assert "--categorical (it may be any of 'kids', 'c')" in refusal(TUNE)


@pytest.mark.parametrize(
    ("model", "X", "suffix"),
    [
        (selecting(dtype_include="category"), table("a", "b", "c", dtype="category"), "csv"),
        (selecting(dtype_include="category"), table("a", "b", "c", dtype="category"), "parquet"),
        (selecting(dtype_include=object), table(1, 2, 3, dtype=object), "csv"),
        (selecting(dtype_include="string"), table("a", "b", "c", dtype="string"), "csv"),
        (selecting(dtype_exclude="number"), table(1, 2, 3, dtype="category"), "csv"),
        (selecting(dtype_include="integer"), table(1, 2, 3).astype({"kids": float}), "xlsx"),
        (scorecard(double, columns=texts), table(1, 2, 3, dtype="category"), "csv"),
        (scorecard(categorize, columns=texts), table("a", "b", np.nan), "csv"),
    ],
)
def test_refitted_copies_select_the_columns_that_the_model_did(agree, model, X, suffix):
    agree(model, X, suffix)


def codes(X):
    return X.assign(c=X["c"].cat.codes)


def test_a_parquet_category_keeps_its_order(agree):
    model = make_pipeline(FunctionTransformer(codes), LogisticRegression())
    agree(model, ordered("young", "mid", "old"), "parquet")


def test_single_precision_levels_are_found(command):
    X = table(0.1, 0.2, 0.3, dtype="float32")
    joblib.dump(model := scorecard().fit(X, y), "m.joblib")
    X.assign(y=y).to_csv("t.csv", index=False)
    command(f"{TUNE} --alpha 0 --beta 0")
    command(f"{PREDICT} cli.json")
    np.testing.assert_allclose(pd.read_csv("s.csv")["probability_1"], model.predict_proba(X)[:, 1])


@pytest.mark.parametrize("as_array", [False, True])
def test_numbers_get_the_precision_of_tuning(command, as_array):
    frame = BASE.assign(x=BASE["x"] / 7).astype({"x": "float32", "kids": "int8"})
    X = frame.to_numpy() if as_array else frame
    joblib.dump(model := make_pipeline(StandardScaler(), booster()).fit(X, y), "m.joblib")
    frame.to_csv("t.csv", index=False)
    tta = tabtta.wrap(model, X, alpha=0.3, beta=0)
    tta.save("api.json")
    command(f"{PREDICT} api.json")
    scores = pd.read_csv("s.csv")["probability_1"]
    np.testing.assert_allclose(scores, tta.predict_proba(X)[:, 1], atol=1e-12)
