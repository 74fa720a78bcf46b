import json

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import tabtta
from tabtta.cli import terminal
from tabtta.io.model_files import load_model
from tabtta.libraries import library_of

FEATURES = ["income", "age", "branch", "job"]
FIXED = "--alpha 0.3 --beta 0.2 --engine sampled --copies 8 --jobs 1"
PARAMS = {"alpha": 0.3, "beta": 0.2, "engine": "sampled", "n_copies": 8}
pytestmark = pytest.mark.usefixtures("files")


def lightgbm_file(X, y, path):
    import lightgbm

    model = lightgbm.LGBMClassifier(n_estimators=5, min_data_per_group=5, verbose=-1, n_jobs=1)
    model.fit(X, y).booster_.save_model(path)
    return model


def xgboost_file(X, y, path):
    import xgboost

    model = xgboost.XGBClassifier(enable_categorical=True, early_stopping_rounds=3, n_jobs=1)
    model.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False).save_model(path)
    return model


def catboost_file(X, y, path):
    import catboost

    model = catboost.CatBoostClassifier(
        5, cat_features=["branch"], verbose=0, thread_count=1, allow_writing_files=False
    )
    model.fit(X, y).save_model(path)
    return model


@pytest.mark.parametrize(
    ("save", "name"),
    [(lightgbm_file, "m.txt"), (xgboost_file, "m.json"), (catboost_file, "m.cbm")],
)
def test_a_boosters_own_file_scores_as_its_model_does(command, loans, save, name):
    X = loans[["income", "age", "branch"]].astype({"branch": "category"})
    model = save(X, (loans["status"] == "BAD").astype(int), name)
    command(f"tune {name} loans.csv --target status --positive BAD -o plan.json {FIXED}")
    command(f"predict {name} loans.csv --plan plan.json -o s.csv")
    expected = tabtta.wrap(model, X, **PARAMS).predict_proba(X)[:, 1]
    np.testing.assert_allclose(pd.read_csv("s.csv")["probability_1"], expected, atol=1e-6)


def test_the_search_is_the_librarys(command, loans, forest):
    outcome = command(
        "tune model.joblib loans.csv --target status -o p.json --json --report r.html"
    )
    X = loans[FEATURES]
    expected = tabtta.wrap(forest, X, loans["status"]).predict_proba(X)
    np.testing.assert_allclose(tabtta.load("p.json", forest).predict_proba(X), expected)
    assert json.loads(outcome.out)["tables"][0]["kind"] == "tuning"
    assert "wrote p.json, r.html" in outcome.err


@pytest.mark.parametrize(("flag", "value"), [("labels", "labels"), ("none", False)])
def test_calibrate_is_the_librarys(command, loans, flag, value):
    X, y = loans[["age"]], loans["status"]
    model = DecisionTreeClassifier(min_samples_leaf=3).fit(X[:100], y[:100])
    joblib.dump(model, "m.pkl")
    command(f"tune m.pkl loans.csv --target status --rows holdout --calibrate {flag} -o p.json")
    found = tabtta.load("p.json", model).predict_proba(X)
    asked, default = (tabtta.wrap(model, X, y, rows="holdout", calibrate=c) for c in (value, True))
    np.testing.assert_allclose(found, asked.predict_proba(X))
    assert not np.allclose(found, default.predict_proba(X))


def test_a_long_tuning_says_what_it_is_doing(command, loans, monkeypatch):
    joblib.dump(LogisticRegression().fit(loans[["age"]], loans["status"]), "m.pkl")
    line = "tune m.pkl loans.csv --target status --rows holdout -o p.json --jobs 1"
    assert "tuning on" not in command(line).err
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", 0)
    assert "tuning on loans.csv: searching" in command(line).err


def test_leaves_are_kept_or_refitted_as_asked(command, loans):
    X, y = loans[["age"]], loans["status"]
    model = GradientBoostingClassifier(n_estimators=4, max_depth=2, random_state=0).fit(X, y)
    joblib.dump(model, "m.pkl")
    flags = "--alpha 0.3 --beta 0 --rows train --folds 2 --jobs 1"
    params = {"alpha": 0.3, "beta": 0, "rows": "train", "cv": 2}
    found = []
    for leaves in ("keep", "refit"):
        command(f"tune m.pkl loans.csv --target status {flags} --leaves {leaves} -o p.json")
        found.append(tabtta.load("p.json", model).predict_proba(X))
        expected = tabtta.wrap(model, X, y, leaves=leaves, **params).predict_proba(X)
        np.testing.assert_allclose(found[-1], expected)
    assert not np.allclose(*found)


def test_excluded_columns_and_special_codes_stay_as_they_are(command, loans, forest):
    flags = "--exclude JOB --special age=30,31"
    command(f"tune model.joblib loans.csv --target status -o p.json {FIXED} {flags}")
    X = loans[FEATURES].assign(age=[30, 31, 60] * 100)
    expected = tabtta.wrap(
        forest, loans[FEATURES], exclude=["job"], special_values={"age": [30, 31]}, **PARAMS
    )
    found = tabtta.load("p.json", forest)
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X))


def test_with_a_time_column_tuning_only_looks_forward(command, loans, monkeypatch):
    month = np.random.default_rng(0).integers(202401, 202407, len(loans))
    loans.assign(month=month).to_csv("t.csv", index=False)
    joblib.dump(LogisticRegression().fit(loans[["age"]], loans["status"]), "m.pkl")
    trained_on, fit = [], LogisticRegression.fit

    def spy(self, X, y, **kwargs):
        trained_on.append(np.asarray(X).ravel().tolist())
        return fit(self, X, y, **kwargs)

    monkeypatch.setattr(LogisticRegression, "fit", spy)
    command("tune m.pkl t.csv --target status --time month --rows train -o p.json --jobs 1")
    pasts = [loans["age"][month < end].tolist() for end in range(202402, 202407)]
    assert sorted(trained_on, key=len) == pasts


def test_export_writes_a_forest_that_predicts_what_the_plan_does(command, loans):
    X = loans[["age"]]
    model = RandomForestClassifier(100, max_depth=2, random_state=0).fit(X, loans["status"])
    joblib.dump(model, "m.joblib")
    command("tune m.joblib loans.csv --target status --alpha 0.5 -o p.json --export e.joblib")
    exported = joblib.load("e.joblib").predict_proba(X)
    np.testing.assert_allclose(exported, tabtta.load("p.json", model).predict_proba(X), atol=1e-6)
    assert not np.allclose(exported, model.predict_proba(X))


@pytest.mark.parametrize(("save", "name"), [(lightgbm_file, "m.txt"), (xgboost_file, "m.json")])
def test_a_booster_is_exported_as_its_own_kind_of_file(command, loans, files, save, name):
    X = loans[["income", "age"]]
    save(X, (loans["status"] == "BAD").astype(int), name)
    line = f"tune {name} loans.csv --target status --positive BAD --alpha 0.4 --beta 0 -o p.json"
    figures = json.loads(command(f"{line} --export e{name} --draws 3 --json").out)["export"]
    model, exported = (load_model(files / each, ()) for each in (name, f"e{name}"))
    wrapped = tabtta.load("p.json", model).predict_proba(X)[:, 1]
    difference = np.abs(library_of(exported).predict(X) - wrapped)
    assert figures["largest_difference"] == pytest.approx(difference.max(), abs=1e-5)
    assert figures["n_trees"] <= 3 * figures["plain_trees"]
    assert figures["bytes"] == (files / f"e{name}").stat().st_size
    assert difference.mean() < np.abs(library_of(model).predict(X) - wrapped).mean()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("model.joblib --export e.txt", "Pipeline cannot be a .txt file"),
        ("model.joblib --export e.pkl --engine sampled", "--engine baked"),
        ("linear.pkl --export e.pkl", "not a LogisticRegression"),
    ],
)
def test_what_cannot_be_exported_is_refused_before_tuning(refusal, loans, files, flags, message):
    joblib.dump(LogisticRegression().fit(loans[["age"]], loans["status"]), "linear.pkl")
    assert message in refusal(f"tune {flags} loans.csv --target status -o p.json")
    assert not (files / "p.json").exists()


def test_a_failed_export_does_not_cost_the_plan(refusal, files, forest, monkeypatch):
    def fill_the_disk(model, path):
        raise OSError("No space left on device")

    monkeypatch.setattr(joblib, "dump", fill_the_disk)
    line = "tune model.joblib loans.csv --target status --alpha 0.3 --beta 0 -o p.json"
    assert "The plan is saved in p.json. No space" in refusal(f"{line} --export e.pkl")
    assert tabtta.load("p.json", forest).strengths_["age"] == 0.3
    assert not (files / "e.pkl").exists()


def test_a_skops_file_loads_only_the_types_that_the_user_trusts(command, refusal, forest):
    import skops.io

    skops.io.dump(forest, "m.skops")
    line = f"tune m.skops loans.csv --target status -o p.json {FIXED}"
    types = refusal(line).split("--trust ")[1]
    assert "numpy.dtype" in types
    command(f"{line} --trust {types}")


def test_a_model_without_names_takes_the_columns_in_order(command, refusal, loans):
    X = loans[["age"]].to_numpy()
    model = LogisticRegression().fit(X, loans["status"] == "BAD")
    joblib.dump(model, "m.pkl")
    line = f"tune m.pkl loans.csv --target status -o p.json {FIXED}"
    assert "use --drop" in refusal(line)
    line += " --drop id,income,branch,job"
    assert "--positive" in refusal(line)
    assert "note" not in command(f"{line} --positive bad").err
    command("predict m.pkl loans.csv --plan p.json -o s.csv")
    expected = tabtta.wrap(model, X, **PARAMS).predict_proba(X)[:, 1]
    np.testing.assert_allclose(pd.read_csv("s.csv")["probability_True"], expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.joblib loans.csv -o loans.csv", "is one of the inputs"),
        ("model.joblib loans.csv -o p.json --export ./model.joblib", "is one of the inputs"),
        ("model.joblib loans.csv -o p.json --report p.json", "two outputs"),
        ("model.joblib loans.csv -o p.json --drop age", "--exclude"),
        ("model.joblib short.csv -o p.json", "no column 'age' (the model needs it)"),
        ("unfitted.pkl loans.csv -o p.json", "is not fitted"),
        ("dict.pkl loans.csv -o p.json", "not a model"),
        ("loans.csv loans.csv -o p.json", "not named as a model file"),
        ("junk.joblib loans.csv -o p.json", "cannot load junk.joblib"),
        ("junk.txt loans.csv -o p.json", "cannot load junk.txt"),
        ("junk.json loans.csv -o p.json", "cannot load junk.json"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(refusal, loans, files, line, message):
    loans.drop(columns="age").to_csv("short.csv", index=False)
    joblib.dump(LogisticRegression(), "unfitted.pkl")
    joblib.dump({}, "dict.pkl")
    for suffix in ("joblib", "txt", "json"):
        (files / f"junk.{suffix}").write_text("junk")
    before = {path: path.read_bytes() for path in files.iterdir()}
    assert message in refusal(f"tune {line} --target status")
    assert {path: path.read_bytes() for path in files.iterdir()} == before
