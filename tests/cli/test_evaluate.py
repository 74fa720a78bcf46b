import json

import numpy as np
import pytest

from tabtta.evaluation import evaluate

QUICK = "--model linear --folds 2 --jobs 1 --alpha 0.2 --beta 0.1 --no-rivals --json"
pytestmark = pytest.mark.usefixtures("files")


def library_result(table, features, **params):
    fixed = {"alpha": 0.2, "beta": 0.1}
    report = evaluate(
        "linear", table[features], table["status"], cv=2, rivals=False, tta=fixed, **params
    )
    return report.to_dict()["tables"][0]["overall"]


def test_the_result_is_the_librarys_and_an_id_is_left_out(command, loans):
    outcome = command(f"evaluate loans.csv --target status --categorical branch {QUICK}")
    result = json.loads(outcome.out)["tables"][0]["overall"]
    assert result == library_result(loans, ["income", "age", "branch", "job"])
    assert "left out 'id'" in outcome.err
    assert "2 of 2 folds" in outcome.err


def test_weights_groups_and_times_are_used_and_are_not_features(command, loans):
    rng = np.random.default_rng(1)
    table = loans.assign(
        w=rng.integers(1, 4, len(loans)),
        client=[f"c{i // 2}" for i in range(len(loans))],
        month=[f"2024-{1 + i // 50:02d}" for i in range(len(loans))],
    )
    table.to_csv("t.csv", index=False)
    roles = "--weight w --group client --time month --drop id,branch"
    result = json.loads(command(f"evaluate t.csv --target status {roles} {QUICK}").out)
    extras = {"sample_weight": table["w"], "groups": table["client"], "time": table["month"]}
    assert result["tables"][0]["overall"] == library_result(
        table, ["income", "age", "job"], **extras
    )


def test_a_folder_gives_one_report_and_a_second_run_resumes(command, loans, files):
    (files / "data").mkdir()
    loans.to_parquet("data/a.parquet")
    loans.to_excel("data/b.xlsx", index=False)
    line = f"evaluate data --target status --positive bad --drop branch --out out {QUICK}"
    first = command(line)
    a, b = json.loads(first.out)["tables"]
    assert (a["name"], b["name"]) == ("a", "b")
    assert a["overall"] == b["overall"]
    written = {path.name for path in (files / "out").iterdir()}
    assert written == {"gains.png", "results.csv", "report.json", "report.html", "folds"}
    again = command(line.replace(" data ", " data/a.parquet "))
    assert "1 of 2 folds" in first.err
    assert "1 of 2 folds" not in again.err


def test_a_number_target_is_a_regression(command):
    line = f"evaluate loans.csv --target income --skip-unlabelled {QUICK}"
    outcome = command(line)
    assert json.loads(outcome.out)["tables"][0]["metric"] == "r2"
    assert "left out 18 rows with no target" in outcome.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target statsu", "no column 'statsu' (--target); did you mean 'status'?"),
        ("--target income", "'income' is missing in row 2 and 17 more"),
        ("--target status --positive ugly", "choose from"),
        ("--target status --model tree", "--model 'tree' is unknown"),
        ("--target status --weight job", "column 'job'"),
        ("--target status --time job", "is not a date"),
        ("--target status --drop nothing", "no column 'nothing' (--drop)"),
        ("--target status --special age=old", "--special 'old' is not a number"),
    ],
)
def test_bad_flags_are_named(refusal, flags, message):
    assert message in refusal(f"evaluate loans.csv {flags}")


@pytest.mark.parametrize(
    ("labels", "message"), [(["BAD"] * 3, "only one class"), (["BAD", "bad", "GOOD"], "one way")]
)
def test_a_bad_target_in_the_last_table_stops_the_run_at_once(refusal, loans, labels, message):
    loans.assign(status=labels * 100).to_csv("last.csv", index=False)
    assert message in refusal("evaluate loans.csv last.csv --target status")


def test_the_report_never_replaces_an_input(refusal, files):
    (files / "loans.csv").rename("results.csv")
    assert "is one of the inputs" in refusal("evaluate results.csv --target status --out .")
