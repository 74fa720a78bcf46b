"""Steps that cannot be read keep the tree engines if, and only if, they act column by column."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

import tabtta
from tabtta.columns.table import as_table
from tabtta.preprocessing.origins import origins
from tabtta.preprocessing.pipelines import split, transform

pytestmark = pytest.mark.filterwarnings("ignore")
BRANCHES = [1010, 2500, 4400, 8020, 9999]


def loans(n=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": rng.lognormal(size=n),
            "age": rng.integers(18, 80, n),
            "debt": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "branch": rng.choice(BRANCHES, n),
            "job": pd.Series(rng.choice(list("abcd"), n), dtype=object),
        }
    )
    z = np.log(X.income) + (X.age - 50) / 20 + (X.branch == 4400) + (X.job == "a")
    return X, (z + X.debt.fillna(1) + rng.normal(size=n) > 0.5).astype(int)


X, y = loans()


class Own(TransformerMixin, BaseEstimator):
    def __init__(self, function):
        self.function = function

    def fit(self, X, y=None):
        self.fitted_ = True
        return self

    def transform(self, X):
        return self.function(X.assign(job=X.job.map({"a": 0, "b": 1, "c": 2, "d": 3})))


def fitted(*steps, rows=X):
    booster = lightgbm.LGBMClassifier(n_estimators=12, num_leaves=8, verbose=-1, n_jobs=1)
    return make_pipeline(*steps, booster).fit(rows, y)


def wrapped(model, rows=X, **options):
    return tabtta.wrap(model, rows, **{"alpha": 0.4, "beta": 0.2} | options)


def encoder(name, **options):
    kind = getattr(pytest.importorskip("category_encoders"), name)
    return kind(cols=["branch", "job"], **options)


def feature_engine(module, name, **options):
    return getattr(pytest.importorskip(f"feature_engine.{module}"), name)(**options)


def codes(name, **options):
    variables = ["branch", "job"]
    return feature_engine("encoding", name, variables=variables, ignore_format=True, **options)


def imputer():
    return feature_engine("imputation", "MeanMedianImputer", variables=["debt"])


def binning():
    optbinning = pytest.importorskip("optbinning")
    return optbinning.BinningProcess(list(X), categorical_variables=["branch"], max_n_prebins=6)


def vectorizer():
    skrub = pytest.importorskip("skrub")
    own = [(OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), ["branch"])]
    return skrub.TableVectorizer(specific_transformers=own)


LIBRARIES = {
    "one-hot": lambda: [encoder("OneHotEncoder")],
    "weight of evidence, scaled": lambda: [encoder("WOEEncoder"), StandardScaler()],
    "in a branch": lambda: [
        make_column_transformer(
            (encoder("TargetEncoder"), ["job", "branch"]), remainder=StandardScaler()
        )
    ],
    "imputed, capped and counted": lambda: [
        feature_engine("imputation", "AddMissingIndicator"),
        imputer(),
        feature_engine("outliers", "Winsorizer", fold=1.5, tail="both", variables=["income"]),
        codes("CountFrequencyEncoder", unseen="encode"),
    ],
    "binned, then encoded": lambda: [
        feature_engine(
            "discretisation",
            "EqualFrequencyDiscretiser",
            variables=["age"],
            q=5,
            return_object=True,
        ),
        feature_engine("encoding", "MeanEncoder", variables=["age"]),
        codes("OrdinalEncoder", unseen="encode"),
    ],
    "optimal bins": lambda: [binning()],
    "vectorizer": lambda: [vectorizer()],
}


@pytest.mark.parametrize("case", LIBRARIES)
def test_other_libraries_steps_keep_the_exact_engine_and_are_tabulated(case):
    model = fitted(*LIBRARIES[case]())
    tta = wrapped(model, alpha=0.4, beta=0.1)
    assert tta.engine_ == "exact", tta.summary().engine_reason
    assert tta.strengths_ == {"income": 0.4, "age": 0.4, "debt": 0.4, "branch": 0.1, "job": 0.1}

    new = loans(300, 1)[0]
    new.loc[0, "job"], new.loc[1, "branch"], new.loc[2, "income"] = "unseen", 5000, 1e15
    read = tta._predictor.engines()[0].feature_map.read
    assert read.shortcut is not None
    own = read.encode(transform(split(model)[0], new)).T
    np.testing.assert_array_equal(read(as_table(new)).features, own)

    sampled = wrapped(model, alpha=0.4, beta=0.1, engine="sampled", n_copies=512)
    np.testing.assert_allclose(
        tta.predict_proba(new[:30]), sampled.predict_proba(new[:30]), atol=0.012
    )


def test_ordinary_rows_never_reach_a_tabulated_step(monkeypatch, tmp_path):
    model = fitted(imputer(), codes("MeanEncoder"))
    tta = wrapped(model)
    tta.save(tmp_path / "plan.json")
    loaded, new = tabtta.load(tmp_path / "plan.json", model), loans(500, 2)[0]
    monkeypatch.setattr(type(model[0]), "transform", None)
    np.testing.assert_array_equal(loaded.predict_proba(new), tta.predict_proba(new))


def test_gaps_in_a_category_column_are_tabulated():
    rows = X.assign(job=X.job.mask(X.age < 25).astype("category"))
    model = fitted(encoder("TargetEncoder"), rows=rows)
    read = wrapped(model, rows)._predictor.engines()[0].feature_map.read
    assert read.shortcut is not None
    np.testing.assert_array_equal(read(as_table(rows)).features.T, model[0].transform(rows))


def test_a_special_code_of_the_bins_never_moves():
    optbinning = pytest.importorskip("optbinning")
    rows = X[["income", "age"]].assign(age=X.age.mask(X.index % 9 == 0, 50))
    step = optbinning.BinningProcess(["age", "income"], special_codes=[50], max_n_prebins=4)
    ages = wrapped(fitted(step, rows=rows), rows).augment(rows, 1).age
    np.testing.assert_array_equal(ages == 50, rows.age == 50)


def bent(X):
    return X.assign(income=np.log(X.income), age=(X.age - 50) ** 2, gap=X.debt.isna(), one=1)


def test_a_users_own_step_is_followed_but_always_runs():
    model = fitted(Own(bent))
    tta = wrapped(model)
    found = [(s.column, s.ordered) for s in origins(split(model)[0], tta.schema_)]
    assert found == [(0, True), (1, False), (2, True), (3, True), (4, False), (2, True), (-1, True)]
    assert tta.engine_ == "exact"
    assert tta._predictor.engines()[0].feature_map.read.shortcut is None
    again = pickle.loads(pickle.dumps(tta))
    np.testing.assert_array_equal(again.predict_proba(X), tta.predict_proba(X))


def changed(where):
    return lambda X: X.assign(income=X.income.mask(where(X), 0))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda X: X.assign(ratio=X.debt / X.income), "mixes columns, such as 'income' and 'debt'"),
        (lambda X: X.assign(debt=X.debt.fillna(X.job)), "mixes columns, such as 'debt' and 'job'"),
        (changed(lambda X: (X.age == 79) & (X.job == 3)), "mixes columns"),
        (lambda X: X.assign(age=X.age - X.age.mean()), "the others in its batch"),
        (lambda X: X.assign(debt=X.debt.fillna(X.debt.median())), "the others in its batch"),
    ],
)
def test_any_other_step_is_sampled_for_its_true_reason(function, reason):
    tta = wrapped(fitted(Own(function)))
    assert tta.engine_ == "sampled"
    assert reason in tta.summary().engine_reason


def test_cells_for_which_a_step_drops_the_row_count_as_refused():
    assert wrapped(fitted(Own(lambda X: X.dropna(subset="income")))).engine_ == "exact"


def test_a_rule_that_only_one_real_row_meets_is_found_and_remembered(tmp_path):
    row = X.dropna().iloc[7]
    one = changed(lambda X: (X.debt == row.debt) & (X.age == row.age) & (X.branch == row.branch))
    model = fitted(Own(one))
    tta = wrapped(model)
    assert tta.engine_ == "sampled"
    assert "these rows" in tta.summary().engine_reason
    tta.save(tmp_path / "plan.json")
    assert tabtta.load(tmp_path / "plan.json", model).engine_ == "sampled"


def test_a_rule_on_an_excluded_column_is_found():
    rarest = "abcd".index(X.job.value_counts().idxmin())
    model = fitted(Own(changed(lambda X: X.job == rarest)))
    assert wrapped(model, exclude=["job"]).engine_ == "sampled"


def test_a_sampler_is_passed_over():
    pipeline = pytest.importorskip("imblearn.pipeline")
    sampler = pytest.importorskip("imblearn.under_sampling").RandomUnderSampler(random_state=0)
    encode, booster = fitted(encoder("OrdinalEncoder"))
    model = pipeline.make_pipeline(encode, sampler, booster).fit(X, y)
    assert wrapped(model).engine_ == "exact"
