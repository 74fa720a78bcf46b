import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits
from trees.kit import XGB_KEEPS_LEVELS, HistR

from tabtta.models.hints import (
    Hints,
    input_names,
    input_width,
    is_fitted,
    match_names,
    read_hints,
)
from tabtta.models.threads import thread_count

lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")
catboost = pytest.importorskip("catboost")

rng = np.random.default_rng(0)
N = 200
X = pd.DataFrame(
    {
        "net income": rng.normal(size=N),
        "city": pd.Categorical(rng.choice(list("cab"), N), categories=list("cab")),
        "code": rng.choice([1, 2, 5], N),
    }
)
NUMBERS = X[["net income", "code"]]
y = rng.normal(size=N)


def lgbm(**options):
    return lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, **{"n_jobs": 1} | options)


def xgb(**options):
    return xgboost.XGBRegressor(n_estimators=2, **{"n_jobs": 1} | options)


def cat(**options):
    return catboost.CatBoostRegressor(
        2, verbose=0, thread_count=1, allow_writing_files=False, **options
    )


def hints(model, table=X):
    return read_hints(model, list(table), table.shape[1])


def test_a_pipeline_gives_levels_codes_and_unused_columns_even_beside_a_mixing_step():
    holes = X.astype({"city": object}).mask(rng.random(X.shape) < [0, 0.1, 0.1])
    table = holes.assign(age=rng.choice([-1, 30, 40], N), mixed=y, id=np.arange(N))
    bins = pre.KBinsDiscretizer(2, encode="ordinal", strategy="uniform")
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="constant"), pre.OneHotEncoder()), ["city"]),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), pre.OrdinalEncoder()), ["code"]),
        (make_pipeline(bins, pre.OneHotEncoder()), ["net income"]),
        (SimpleImputer(missing_values=-1), ["age"]),
        (PCA(), ["mixed"]),
    )
    model = make_pipeline(prepare, PCA(2), Ridge()).fit(table, y)
    assert hints(model, table) == Hints({1: ("a", "b", "c"), 2: (1, 2, 5)}, {3: (-1,)}, {5})


def test_names_carry_categories_past_a_custom_step():
    model = make_pipeline(
        pre.FunctionTransformer(lambda table: table.assign(extra=table["net income"] * 2)),
        make_column_transformer((pre.OneHotEncoder(), ["code"]), ("passthrough", ["extra"])),
        Ridge(),
    )
    assert hints(model.fit(X, y)) == Hints({2: ()})


def test_native_categories_are_read_from_every_library():
    fitted = lgbm().fit(X, y)
    loaded = lightgbm.Booster(model_str=fitted.booster_.model_to_string())
    native = xgb(enable_categorical=True).fit(X, y)
    for model in (fitted, loaded):
        assert hints(model).categorical == {1: ("c", "a", "b")}
    for model in (native, native.get_booster()):
        assert hints(model).categorical == {1: ("c", "a", "b") if XGB_KEEPS_LEVELS else ()}
    assert hints(fitted, X[["city", "code", "net income"]]).categorical == {0: ("c", "a", "b")}
    assert hints(HistR().fit(X, y)).categorical == {1: ("a", "b", "c")}
    assert hints(cat(cat_features=["city", "code"]).fit(X, y)).categorical == {1: (), 2: ()}


def test_integer_columns_that_a_booster_treats_as_categories_are_categories():
    coded = lgbm().fit(NUMBERS, y, categorical_feature=["code"])
    assert hints(coded, NUMBERS).categorical == {1: (1, 2, 5)}
    both = lgbm().fit(X, y, categorical_feature=["city", "code"])
    assert hints(both).categorical == {1: (), 2: ()}
    typed = xgb(enable_categorical=True, feature_types=["q", "c"]).fit(NUMBERS.to_numpy(), y)
    assert read_hints(typed, None, 2).categorical == {1: ()}


def test_a_boosters_missing_code_applies_to_the_columns_that_reach_it_unchanged():
    bare = hints(xgb(missing=-999).fit(NUMBERS, y), NUMBERS)
    assert bare == Hints(missing_codes={0: (-999,), 1: (-999,)}, absent_is_missing=True)
    prepare = make_column_transformer((pre.StandardScaler(), [0]), remainder="passthrough")
    model = make_pipeline(prepare, lgbm(zero_as_missing=True)).fit(NUMBERS, y)
    assert hints(model, NUMBERS) == Hints(missing_codes={1: (0,)})
    loaded = lightgbm.Booster(model_str=model[-1].booster_.model_to_string())
    assert read_hints(loaded, None, 2).missing_codes == {0: (0,), 1: (0,)}


@pytest.mark.parametrize("model", [len, object()])
def test_an_unknown_model_says_nothing_and_counts_as_fitted(model):
    assert hints(model) == Hints()
    assert (input_names(model), input_width(model)) == (None, None)
    assert is_fitted(model)
    assert thread_count(model) == 1


@pytest.mark.parametrize(
    "make", [Ridge, lgbm, xgb, cat, lambda: make_pipeline("passthrough", PCA(1), Ridge())]
)
def test_names_width_and_fittedness_are_read_from_every_library(make):
    assert not is_fitted(make())
    assert (input_names(make()), input_width(make()), hints(make())) == (None, None, Hints())
    named, plain = make().fit(NUMBERS, y), make().fit(NUMBERS.to_numpy(), y)
    assert is_fitted(named)
    assert match_names(named, ["code", "other", "net income"]) == ["net income", "code"]
    assert match_names(named, ["net income"]) == ["net income", "code"]
    assert (input_names(plain), input_width(plain)) == (None, 2)


def test_bare_and_loaded_models_give_their_columns(tmp_path):
    cat().fit(NUMBERS, y).save_model(tmp_path / "model.cbm")
    loaded = catboost.CatBoost().load_model(tmp_path / "model.cbm")
    for model in (lgbm().fit(NUMBERS, y).booster_, xgb().fit(NUMBERS, y).get_booster(), loaded):
        assert is_fitted(model)
        assert (match_names(model, list(X)), input_width(model)) == (list(NUMBERS), 2)
    assert not is_fitted(xgboost.Booster())


def test_threads_follow_each_librarys_convention():
    cores = joblib.cpu_count()
    assert thread_count(RandomForestRegressor()) == 1
    assert thread_count(make_pipeline(PCA(), RandomForestRegressor(n_jobs=-1))) == cores
    assert thread_count(lgbm(num_threads=3)) == thread_count(xgb(n_jobs=3)) == 3
    for limit in (1, 2):
        with threadpool_limits(limit, user_api="openmp"):
            for model in (HistGradientBoostingRegressor(), xgb(n_jobs=None), lgbm(n_jobs=None)):
                assert thread_count(model) == min(limit, cores)
