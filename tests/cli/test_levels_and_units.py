"""Files whose levels or units are not written as the model met them."""

import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from tabtta.io.tables import source

EVALUATE = "--target status --model linear --folds 2 --jobs 1 --alpha 0.2 --beta 0.1 --no-rivals"
TUNE = "tune m.pkl t.csv --target status --alpha 0 --beta 0 --engine sampled -o p.json --jobs 1"
PREDICT = "predict model.joblib t.parquet --plan plan.json -o s.csv --jobs 1"


def shouted(loans):
    return loans.assign(job=loans["job"].mask(loans.index % 3 == 0, loans["job"].str.upper()))


def test_evaluate_takes_two_spellings_for_one_level(command, loans):
    def result(table, flags=""):
        table[["age", "job", "status"]].to_csv("t.csv", index=False)
        outcome = command(f"evaluate t.csv {EVALUATE} --json {flags}")
        return json.loads(outcome.out)["tables"][0]["overall"], outcome.err

    merged, said = result(shouted(loans))
    assert merged == result(loans)[0] != result(shouted(loans), "--text job")[0]
    assert "and 2 more like it; give --text job" in said


def measure(X):
    return X.assign(job=X["job"].isin(["clerk", "BAKER"]))


def test_tune_asks_where_the_model_may_know_both_spellings(command, refusal, loans):
    table = shouted(loans)
    model = make_pipeline(FunctionTransformer(measure), LogisticRegression())
    joblib.dump(model.fit(table[["age", "job"]], table["status"]), "m.pkl")
    table.to_csv("t.csv", index=False)
    assert "may be one level or two" in refusal(TUNE)
    command(f"{TUNE} --text job")


@pytest.mark.usefixtures("planned")
def test_predict_knows_a_level_in_another_case(command, loans, wrapped):
    shouted(loans).to_parquet("t.parquet")
    assert "unseen" not in command(PREDICT).err
    expected = wrapped.predict_proba(loans[wrapped.feature_names_in_])[:, 0]
    np.testing.assert_allclose(pd.read_csv("s.csv")["probability_BAD"], expected)


@pytest.mark.usefixtures("planned")
def test_predict_counts_unseen_levels_over_all_chunks(command, loans, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_ROWS", 100)
    loans.assign(branch=loans["branch"].mask(loans.index < 130, "77")).to_parquet("t.parquet")
    said = command(PREDICT).err
    assert "'branch' has an unseen level in 130 of 300 filled cells, such as '77'" in said
    assert "'job'" not in said


@pytest.mark.usefixtures("planned")
def test_predict_stops_when_a_whole_column_is_unseen(command, refusal, loans):
    loans.assign(job="code " + loans["job"]).to_parquet("t.parquet")
    Path("s.csv").write_text("old")
    assert "--allow-unseen job" in refusal(PREDICT)
    assert Path("s.csv").read_text() == "old"
    assert "286 of 286" in command(f"{PREDICT} --allow-unseen job").err


@pytest.mark.parametrize(
    ("model", "unit", "flag"),
    [
        (DecisionTreeClassifier(max_depth=3), 1, ""),
        (make_pipeline(StandardScaler(), LogisticRegression()), 1, ""),
        (LogisticRegression(), 1, "--percent age"),
        (DecisionTreeClassifier(max_depth=3), 100, "--fraction age"),
        (make_pipeline(StandardScaler(), LogisticRegression()), 100, "--fraction age"),
    ],
)
@pytest.mark.parametrize("times", [1, 5])  # fractions can be above 1
def test_percent_is_read_as_shown_only_if_the_model_learnt_it_so(
    command, refusal, loans, model, unit, flag, times
):
    X = loans[["age"]] * times / unit
    joblib.dump(model.fit(X, loans["status"]), "m.pkl")
    loans.assign(age=(loans["age"] * times).map("{:.2f}%".format)).to_csv("t.csv", index=False)
    predict = "predict m.pkl t.csv --plan p.json -o s.csv --jobs 1"
    if flag:
        assert flag in refusal(TUNE)
    command(f"{TUNE} {flag}")
    if unit == 100:  # the plan shows the values where the model does not
        assert flag in refusal(predict)
        predict += f" {flag}"
    command(predict)
    scores = pd.read_csv("s.csv")["probability_BAD"]
    np.testing.assert_allclose(scores, model.predict_proba(X)[:, 0], atol=1e-9)
