import os
import signal
import subprocess
import sys
from pathlib import Path

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder
from sklearn.tree import DecisionTreeRegressor

import tabtta
from tabtta.io.tables import delimited, source

FEATURES = ["income", "age", "branch", "job"]
PREDICT = "predict model.joblib loans.csv --plan plan.json"
pytestmark = pytest.mark.usefixtures("planned")


def text_of(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
def test_scores_are_the_wrappers_in_any_chunks_and_column_order(
    command, loans, wrapped, monkeypatch, name
):
    monkeypatch.setattr(source, "CHUNK_ROWS", 37)
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 2048)
    # The first chunks have no job at all, and only whole incomes.
    table = loans[loans.columns[::-1]].copy()
    table.loc[:120, ["job", "income"]] = [np.nan, 1000]
    save = {"t.csv": table.to_csv, "t.parquet": table.to_parquet, "t.xlsx": table.to_excel}
    save[name](name, index=False)
    command(f"predict model.joblib {name} --plan plan.json --keep id -o s.parquet")
    scores = pd.read_parquet("s.parquet")
    assert list(scores) == ["id", "probability_BAD", "probability_GOOD", "prediction"]
    assert scores["id"].tolist() == loans["id"].tolist()
    np.testing.assert_allclose(scores.iloc[:, 1:3], wrapped.predict_proba(table[FEATURES]))
    assert scores["prediction"].tolist() == wrapped.predict(table[FEATURES]).tolist()


def test_kept_text_is_unchanged_unless_a_spreadsheet_would_run_it(command, loans):
    plain = ["007", " padded ", "NA", "", "1.50", "-12.5", "a-b", 'say "hi", twice\nover']
    formulas = ["=1+1", "@SUM(A1)"]
    loans[:10].assign(note=plain + formulas).to_csv("loans.csv", index=False)
    outcome = command(f"{PREDICT} --keep note -o s.csv")
    assert text_of("s.csv")["note"].tolist() == [*plain, "'=1+1", "'@SUM(A1)"]
    assert "2 cells got an apostrophe" in outcome.err
    command(f"{PREDICT} --keep note -o s.csv --verbatim")
    assert text_of("s.csv")["note"].tolist() == plain + formulas
    command(f"{PREDICT} --keep note -o s.parquet")
    assert pd.read_parquet("s.parquet")["note"].tolist() == plain + formulas


def test_spread_and_decisions_follow_the_cutoff(command, loans, wrapped):
    command(f"{PREDICT} -o s.csv --spread --cutoff 0.3 --positive bad")
    scores = pd.read_csv("s.csv")
    expected = wrapped.predict_spread(loans[FEATURES], cutoff=0.3, positive="BAD")
    np.testing.assert_allclose(scores[[f"spread_{name}" for name in expected]], expected)
    assert (scores["prediction"] == "BAD").equals(scores["probability_BAD"] >= 0.3)


def test_reasons_are_the_wrappers_in_any_chunks_and_stay_text(command, loans, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_ROWS", 37)
    X = loans[["age", "income"]].rename(columns={"age": "=age"})
    model = RandomForestClassifier(3, max_depth=3, random_state=0).fit(X, loans["status"])
    joblib.dump(model, "m.pkl")
    tta = tabtta.wrap(model, X, alpha=0.3, beta=0)
    tta.save("p.json")
    X.to_parquet("t.parquet")
    expected = tta.reasons(X, 3, "BAD").fillna("").to_numpy().tolist()
    line = "predict m.pkl t.parquet --plan p.json --reasons 3"
    command(f"{line} --positive bad -o s.parquet")
    assert pd.read_parquet("s.parquet").iloc[:, -3:].fillna("").to_numpy().tolist() == expected
    command(f"{line} --positive good --adverse bad -o s.csv")
    written = text_of("s.csv")
    assert set(written["reason_1"]) == {"'=age", "income", ""}
    assert written.iloc[:, -3:].replace("'=age", "=age").to_numpy().tolist() == expected


def test_a_regressors_reasons_have_the_files_names(command, loans):
    X = loans[["income", "age"]].to_numpy()
    model = DecisionTreeRegressor(max_depth=1).fit(X, loans["age"])
    joblib.dump(model, "model.joblib")
    tabtta.wrap(model, X, alpha=0.01, beta=0).save("plan.json")
    command(f"{PREDICT} -o s.csv --drop id,branch,job,status --reasons 1 --adverse low")
    reasons = text_of("s.csv")["reason_1"]
    assert set(reasons[loans["age"] < 30]) == {"age"}
    assert set(reasons[loans["age"] > 70]) == {""}


def test_a_plan_for_an_array_takes_the_columns_in_order(command, refusal, loans):
    X = loans[["age"]].to_numpy()
    model = Ridge().fit(X, np.sqrt(X[:, 0]))
    joblib.dump(model, "model.joblib")
    tta = tabtta.wrap(model, X, alpha=0.3, beta=0)
    tta.save("plan.json")
    assert "use --drop" in refusal(f"{PREDICT} -o s.csv")
    command(f"{PREDICT} -o s.csv --keep id --drop income,branch,job,status")
    np.testing.assert_allclose(pd.read_csv("s.csv")["prediction"], tta.predict(X))


def test_2000_columns_and_15000_levels(command):
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(30, 2000)).round(2)).add_prefix("x")
    tall = pd.DataFrame({"zip": [f"{i:05d}" for i in range(15_000)]})
    for X, model in [(wide, Ridge()), (tall, make_pipeline(OrdinalEncoder(), Ridge()))]:
        y = rng.normal(size=len(X))
        joblib.dump(model.fit(X, y), "m.pkl")
        X.assign(y=y).to_csv("t.csv", index=False)
        command("tune m.pkl t.csv --target y --alpha 0.2 --beta 0.2 --copies 2 -o p.json")
        command("predict m.pkl t.csv --plan p.json -o s.csv")
        expected = tabtta.wrap(model, X, alpha=0.2, beta=0.2, n_copies=2).predict(X)
        np.testing.assert_allclose(pd.read_csv("s.csv")["prediction"], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o loans.csv", "is one of the inputs"),
        ("-o link.csv", "is one of the inputs"),
        ("-o s.xlsx", "name the output .csv"),
        ("-o s.csv --keep nothing", "no column 'nothing' (--keep)"),
        ("-o s.csv --cutoff 0.3", "--positive"),
        ("-o s.csv --cutoff 30 --positive BAD", "not a probability"),
        ("-o s.csv --reasons 2", "--adverse to name the bad outcome: 'BAD', 'GOOD'"),
        ("-o s.csv --reasons 2 --adverse high", "choose from 'BAD', 'GOOD'"),
        ("-o s.csv --adverse BAD", "add --reasons"),
        ("-o s.csv --plan absent.json", "absent.json"),
    ],
)
def test_bad_flags_are_named(refusal, flags, message):
    Path("link.csv").symlink_to("loans.csv")
    assert message in refusal(f"{PREDICT} {flags}")


def test_a_cell_that_the_model_refuses_is_located(refusal, loans):
    loans.assign(income=loans["income"].mask(loans.index == 5, np.inf)).to_csv("loans.csv")
    assert "row 7, column 'income'" in refusal(f"{PREDICT} -o s.csv")


def test_a_plan_refuses_another_model(refusal, forest, loans):
    joblib.dump(clone(forest).fit(loans[FEATURES][:100], loans["status"][:100]), "model.joblib")
    assert "model" in refusal(f"{PREDICT} -o s.csv")


def test_a_fault_in_the_last_row_leaves_the_old_output(refusal, planned, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_ROWS", 37)
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 2048)
    with Path("loans.csv").open("a") as file:
        file.write("00300,lots,30,01,baker,BAD\n")
    Path("s.csv").write_text("old")
    before = set(planned.iterdir())
    assert "row 302, column 'income': 'lots'" in refusal(f"{PREDICT} -o s.csv")
    assert Path("s.csv").read_text() == "old"
    assert set(planned.iterdir()) == before


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGKILL")
def test_a_killed_run_leaves_no_partial_output_and_the_old_file_whole(planned):
    def die_at_the_marked_row(X):
        if (X["mark"] == 1).any():
            os.kill(os.getpid(), signal.SIGKILL)
        return X

    X = pd.DataFrame({"x": np.arange(3000.0), "mark": 0})
    model = make_pipeline(FunctionTransformer(die_at_the_marked_row), Ridge()).fit(X, X["x"])
    tabtta.wrap(model, X, alpha=0.1, beta=0, include=["x"]).save(planned / "plan.json")
    (planned / "model.joblib").write_bytes(cloudpickle.dumps(model))
    X.assign(mark=X.index // 2999).to_parquet(planned / "t.parquet", row_group_size=1000)
    (planned / "s.csv").write_text("old")
    before = set(planned.iterdir())
    line = "-m tabtta predict model.joblib t.parquet --plan plan.json -o s.csv"
    result = subprocess.run([sys.executable, *line.split()], cwd=planned, check=False)
    assert result.returncode == -signal.SIGKILL
    assert (planned / "s.csv").read_text() == "old"
    assert set(planned.iterdir()) == before
