import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import tabtta

rng = np.random.default_rng(0)
income = rng.normal(size=200).round(3)
step = pd.Series(rng.integers(0, 3, 200))
days = pd.Timestamp("2023-02-01") + pd.to_timedelta(step * 89, "D")
y = (income + step + rng.logistic(size=200) > 1).astype(int)
bands = pd.cut(step, [-np.inf, 0.5, 1.5, np.inf])
KINDS = {
    "bands": bands,
    "bands as objects": bands.astype(object),
    "date categories": days.astype("category"),
    "quarter categories": days.dt.to_period("Q").astype("category"),
    "nanoseconds": days.astype("datetime64[ns]"),
    "zoned": days.dt.tz_localize("Europe/Paris"),
    "days": days.dt.date,
    "months": days.dt.to_period("M"),
}


def scorecard(column, prepare=None):
    X = pd.DataFrame({"income": income, "when": column})
    encode = make_column_transformer(
        (prepare or OneHotEncoder(), ["when"]), remainder="passthrough"
    )
    model = make_pipeline(encode, LogisticRegression()).fit(X, y)
    return X, model, tabtta.wrap(model, X, alpha=0.3, beta=0.4)


def month(frame):
    return pd.to_datetime(frame["when"]).dt.month.to_frame()


def test_bands_are_redrawn_like_any_category():
    X, _, tta = scorecard(bands)
    copies = tta.augment(X[:1], 1000)["when"]
    assert copies.dtype == bands.dtype
    assert (copies != bands[0]).mean() == pytest.approx(0.4 * (bands != bands[0]).mean(), abs=0.01)


@pytest.mark.parametrize(
    ("column", "prepare"),
    [
        *((column, None) for column in KINDS.values()),
        (days - days.min(), None),
        ((days + pd.to_timedelta(np.arange(200), "min")).astype(str), FunctionTransformer(month)),
    ],
    ids=[*KINDS, "durations", "dates as text"],
)
def test_a_plan_holds_bands_and_dates(column, prepare, tmp_path, request):
    if request.node.callspec.id == "durations" and np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        pytest.skip("scikit-learn's encoder cannot be fitted on durations with this NumPy")
    X, model, tta = scorecard(column, prepare)
    tta.save(tmp_path / "plan.json")
    loaded = tabtta.load(tmp_path / "plan.json", model)
    for other in (loaded, pickle.loads(pickle.dumps(tta)), tta.apply_to(model)):
        np.testing.assert_array_equal(other.predict_proba(X), tta.predict_proba(X))


@pytest.mark.parametrize("kind", KINDS)
def test_the_commands_read_bands_and_dates_as_the_model_met_them(kind, command, tmp_path):
    X, model, tta = scorecard(KINDS[kind])
    joblib.dump(model, tmp_path / "model.joblib")
    X.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)

    def scores():
        command("predict model.joblib rows.csv --plan plan.json -o out.csv")
        return pd.read_csv(tmp_path / "out.csv")["probability_1"]

    tta.save(tmp_path / "plan.json")
    np.testing.assert_allclose(scores(), tta.predict_proba(X)[:, 1], atol=1e-6)
    command("tune model.joblib rows.csv --target y --alpha 0 --beta 0 -o plan.json")
    np.testing.assert_allclose(scores(), model.predict_proba(X)[:, 1], atol=1e-6)


def test_a_time_without_an_offset_is_on_the_models_clock(command, tmp_path):
    X, model, tta = scorecard(KINDS["zoned"], FunctionTransformer(month))
    joblib.dump(model, tmp_path / "model.joblib")
    tta.save(tmp_path / "plan.json")
    written = X["when"].astype(str).where(np.arange(200) % 2 == 0, days.astype(str))
    X.assign(when=written).to_csv(tmp_path / "rows.csv", index=False)
    command("predict model.joblib rows.csv --plan plan.json -o out.csv")
    scores = pd.read_csv(tmp_path / "out.csv")["probability_1"]
    np.testing.assert_allclose(scores, tta.predict_proba(X)[:, 1], atol=1e-6)
