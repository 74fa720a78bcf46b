"""Random mixed tables, the containers that hold them, and models of them."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

HOME = ["home_own", "home_rent", "home_other"]
JOB = ["job_b", "job_c"]  # the first level is dropped
SPECIAL = {"late": [98]}
LABELS = ["city", "grade"]


def numbers(seed=0, n=400):
    """Heavy tails with gaps, ties, a special code, a duplicate column and one-hot groups."""
    rng = np.random.default_rng(seed)
    age, home, job = rng.integers(18, 70, n), rng.choice(3, n, p=[0.5, 0.3, 0.2]), rng.choice(3, n)
    columns = {
        "amount": np.where(rng.random(n) < 0.15, np.nan, rng.lognormal(3, 1, n).round(1)),
        "ratio": rng.normal(size=n).astype(np.float32),
        "age": age,
        "late": np.where(rng.random(n) < 0.08, 98, rng.poisson(0.6, n)).astype(np.int8),
        "age_again": age,
        **{name: home == k for k, name in enumerate(HOME)},
        "flag": (rng.random(n) < 0.45).astype(np.uint8),
        **{name: (job == k + 1).astype(float) for k, name in enumerate(JOB)},
    }
    return pd.DataFrame(columns, index=rng.permutation(n) + 1000)


def mixed(seed=0, n=400):
    """`numbers` with labels, nullable types, dates and text, in a random order of columns."""
    rng = np.random.default_rng([seed, 1])

    def with_gaps(values, dtype):
        return pd.array(np.where(rng.random(n) < 0.1, None, values).tolist(), dtype)

    frame = numbers(seed, n).assign(
        city=with_gaps(rng.choice(["Oslo", "Rome", "Bern", "Lima"], n), "str"),
        grade=pd.Categorical(rng.choice(list("ABCDE"), n), categories=list("ECABD")),
        children=with_gaps(rng.poisson(2, n), "Int64"),
        phone=with_gaps(rng.random(n) < 0.6, "boolean"),
        opened=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
        note=[f"note {i}" for i in rng.integers(10**9, size=n)],
    )
    return frame[rng.permutation(frame.columns)]


def margin(frame):
    """A fixed function of each row, with steps and interactions. A saved plan pins it."""

    def number(name):
        return frame[name].astype("Float64").to_numpy(float, na_value=np.nan)

    total = np.nan_to_num(np.log1p(number("amount")) - 3, nan=1.5) + number("ratio")
    total += (number("age") < 35) * (0.5 + number("flag")) + np.minimum(number("late"), 3) * 0.6
    total += number("home_rent") - number("home_other") - 0.8 * number("job_c") - 1
    if "city" in frame:
        total += frame["city"].isin(["Rome", "Lima"]).to_numpy(float) - 0.5
        total += frame["grade"].isin(["A", "D"]).to_numpy(float) * 1.5 - 0.6
    return total


def probability(frame):
    return expit(margin(frame))


def target(frame, task="binary", seed=0):
    noisy = margin(frame) + 1.3 * np.random.default_rng([seed, 2]).logistic(size=len(frame))
    if task == "regression":
        return noisy
    return (noisy > 0).astype(int) if task == "binary" else np.digitize(noisy, [-1, 1.5])


def _arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


FRAMES = {
    "pandas": lambda frame: frame,
    "pandas-arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "arrow": _arrow,
    "objects": lambda frame: frame.to_numpy(object, na_value=None),
}
ARRAYS = {
    "array": lambda frame: frame.to_numpy(float),
    "float32": lambda frame: np.ascontiguousarray(frame.to_numpy(np.float32)),
    "csr": lambda frame: sparse.csr_matrix(frame.to_numpy(float)),
    "csc": lambda frame: sparse.csc_array(frame.to_numpy(float)),
}


def as_frame(X, names):
    """Any container as a pandas frame."""
    if isinstance(X, pl.DataFrame | pa.Table):
        return X.to_pandas()
    if isinstance(X, pd.DataFrame):
        return X.reset_index(drop=True)
    return pd.DataFrame(X.toarray() if sparse.issparse(X) else X, columns=names)


def take(X, rows):
    return X.take(rows) if isinstance(X, pd.DataFrame | pa.Table) else X[rows]


def preprocessed(final):
    """A Pipeline over the raw columns of `mixed`."""
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["amount", "ratio", "children"]),
        (OneHotEncoder(handle_unknown="ignore"), LABELS),
        ("passthrough", ["age", "age_again", "late", "flag", *HOME, *JOB]),
        sparse_threshold=0,
    )
    return make_pipeline(prepare, final)


def native(seed=0, n=400):
    """A table for boosters that take categories as they are."""
    frame = mixed(seed, n)[[*numbers(n=1).columns, *LABELS]]
    return frame.astype({"city": "category"})


def noisy(seed, n, task="binary"):
    """A few weak numeric columns, on which deep trees overfit."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    value = X[:, 0] + 0.7 * X[:, 1] - 0.5 * X[:, 2] + 1.1 * rng.logistic(size=n)
    return X, (value if task == "regression" else (value > 0).astype(int))


@cache
def tree_case(name):
    """A fitted tree model, its table and its labels. Shared between tests, so never changed."""
    from sklearn import ensemble, tree
    from trees import kit

    leafy = {"min_samples_leaf": 4, "random_state": 0}
    forest, extra = ensemble.RandomForestClassifier, ensemble.ExtraTreesRegressor
    make, table, task = {
        "tree": (tree.DecisionTreeClassifier(**leafy), numbers, "binary"),
        "forest": (forest(10, **leafy), numbers, "binary"),
        "forest-pipeline": (preprocessed(forest(10, **leafy)), mixed, "many"),
        "extra-pipeline": (preprocessed(extra(10, **leafy)), mixed, "regression"),
        "gradient-pipeline": (preprocessed(kit.Gradient(learning_rate=0.5)), mixed, "binary"),
        "histogram": (kit.Hist(learning_rate=0.4), native, "many"),
        "lightgbm": (kit.Light(learning_rate=0.4, cat_smooth=1), native, "binary"),
        "xgboost": (kit.XgbR(max_cat_to_onehot=1), native, "regression"),
        "xgboost-pipeline": (preprocessed(kit.Xgb()), mixed, "many"),
        "catboost": (kit.Cat(learning_rate=0.5), numbers, "binary"),
    }[name]  # fmt: skip
    X = table()
    y = target(X, task)
    return make.fit(X, y), X, y


FORESTS = ["forest", "forest-pipeline", "extra-pipeline"]
TREE_CASES = [
    *("tree", *FORESTS, "gradient-pipeline", "histogram"),
    *("lightgbm", "xgboost", "xgboost-pipeline", "catboost"),
]


def output(model, X):
    """Probabilities, or else predictions."""
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)
