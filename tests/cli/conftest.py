from dataclasses import dataclass

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import tabtta
from tabtta.cli import main, terminal

FEATURES = ["income", "age", "branch", "job"]


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Run a command line in the test's folder, expecting success."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", np.inf)  # a slow machine says no more

    def run(line, *, fails=False):
        capfd.readouterr()
        outcome = Outcome(main(line.split()), *capfd.readouterr())
        assert bool(outcome.status) == fails, outcome.err
        return outcome

    return run


@pytest.fixture
def refusal(command):
    """Run a command line that must fail with one line, and return that line."""

    def run(line):
        outcome = command(line, fails=True)
        assert outcome.out == ""
        assert outcome.err.count("\n") == 1, outcome.err
        assert "TABTTA_TRACEBACK" not in outcome.err
        return outcome.err

    return run


@pytest.fixture(scope="session")
def loans():
    rng, n = np.random.default_rng(0), 300
    table = pd.DataFrame(
        {
            "id": [f"{i:05d}" for i in range(n)],
            "income": rng.lognormal(7, 0.5, n).round(2),
            "age": rng.integers(18, 80, n),
            "branch": rng.choice(["01", "02", "10"], n),
            "job": rng.choice(["clerk", "baker", "nurse"], n),
        }
    )
    risk = (50 - table["age"]) / 15 + (table["branch"] == "01") + rng.logistic(size=n)
    table["status"] = np.where(risk > 0.5, "BAD", "GOOD")
    table.loc[::17, "income"] = np.nan
    table.loc[::23, "job"] = np.nan
    return table


@pytest.fixture(scope="session")
def forest(loans):
    encode = make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    prepare = make_column_transformer((SimpleImputer(), FEATURES[:2]), (encode, FEATURES[2:]))
    model = make_pipeline(prepare, RandomForestClassifier(10, max_depth=4, random_state=0))
    return model.fit(loans[FEATURES], loans["status"])


@pytest.fixture(scope="session")
def wrapped(forest, loans):
    return tabtta.wrap(forest, loans[FEATURES], alpha=0.3, beta=0.2, engine="sampled", n_copies=8)


@pytest.fixture
def files(tmp_path, loans, forest):
    """loans.csv and model.joblib in the test's folder."""
    loans.to_csv(tmp_path / "loans.csv", index=False)
    joblib.dump(forest, tmp_path / "model.joblib")
    return tmp_path


@pytest.fixture
def planned(files, wrapped):
    """The same with plan.json."""
    wrapped.save(files / "plan.json")
    return files
