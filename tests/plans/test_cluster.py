import json
import os
import socket
from collections import Counter

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from distributed.utils import get_mp_context
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import tabtta
from tabtta.cli import main, remote

NOISE = {"alpha": 0.3, "beta": 0.2, "n_copies": 4, "exclude": ["mark"]}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Workers start from one process that has done the imports, and so do their replacements.
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        preload = ["distributed", "dask.dataframe", "tabtta.estimators", "tabtta.cli.predict"]
        get_mp_context().set_forkserver_preload(preload)
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
        with cluster, Client(cluster) as client:
            yield client


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 240
    X = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "job": pd.Series(rng.choice(["clerk", "baker", "nurse"], n), dtype=object),
            "grade": pd.Categorical(rng.choice(list("CBA"), n), categories=list("CBA")),
            "mark": 0,
        }
    )
    X.loc[::9, "job"] = np.nan
    X.index = X.index * 3 + 7
    return X, np.where(X["x"] + X["grade"].cat.codes + rng.normal(size=n) > 1, "BAD", "GOOD")


def fitted(table, first_step=None):
    """A model that minds pd.NA, and the order of a category's levels."""
    job = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    codes = FunctionTransformer(lambda X: X["grade"].cat.codes.to_frame())
    prepare = make_column_transformer(("passthrough", ["x"]), (job, ["job"]), (codes, ["grade"]))
    model = make_pipeline(FunctionTransformer(first_step), prepare, LogisticRegression())
    return model.fit(*table)


def killer(witness):
    """A step that ends the first worker to meet a marked row."""
    client_process = os.getpid()

    def step(X):
        if os.getpid() != client_process and X["mark"].any() and not witness.exists():
            witness.touch()
            os._exit(1)
        return X

    return step


def marked(X):
    return X.assign(mark=(np.arange(len(X)) == 150).astype(int))


@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "decision_function", "predict_spread"]
)
def test_lazy_predictions_equal_the_local_ones(client, table, method):
    X = table[0]
    tta = tabtta.wrap(fitted(table), X, **NOISE)
    # Levels in another order, columns too, and a first partition with no rows.
    shuffled = X.astype({"grade": str}).iloc[:, ::-1]
    frame = dd.from_pandas(shuffled, npartitions=6).astype({"grade": "category"})
    frame = frame.map_partitions(lambda part: part[part.index > 150])
    lazy = getattr(tta, method)(frame)
    assert lazy.npartitions == 6
    result, later = lazy.compute(), X[X.index > 150]
    assert result.index.equals(later.index)
    expected = np.asarray(getattr(tta, method)(later))
    if method == "predict":
        assert result.tolist() == expected.tolist()
    else:
        np.testing.assert_allclose(result, expected, atol=1e-12)
    if method == "predict_proba":
        assert list(lazy.columns) == list(result.columns) == ["BAD", "GOOD"]


def test_a_missing_column_is_refused_before_any_work(table):
    tta = tabtta.wrap(fitted(table), table[0], **NOISE)
    with pytest.raises(ValueError, match="'job'"):
        tta.predict(dd.from_pandas(table[0].drop(columns="job"), npartitions=2))


def test_each_worker_gets_the_model_once(client, table, tmp_path):
    class Announcer:
        def __init__(self):
            self.log = tmp_path / "arrivals"

        def __call__(self, X):
            return X

        def __setstate__(self, state):
            self.log = state["log"]
            with self.log.open("a") as file:
                print(os.getpid(), file=file)

    tta = tabtta.wrap(fitted(table, Announcer()), table[0], **NOISE)
    tta.predict(dd.from_pandas(table[0], npartitions=24)).compute()
    arrivals = Counter((tmp_path / "arrivals").read_text().split())
    del arrivals[str(os.getpid())]
    assert set(arrivals.values()) == {1}


def test_evaluate_on_a_cluster_gives_the_local_result(client, table, tmp_path, capsys):
    table[0].assign(y=table[1]).to_csv(tmp_path / "t.csv", index=False)
    line = f"evaluate {tmp_path}/t.csv --target y --model linear --folds 2 --alpha 0.2 --beta 0.1"
    assert main(f"{line} --json --jobs 1".split()) == 0
    local = json.loads(capsys.readouterr().out)
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    assert main(f"{line} --json --scheduler {client.scheduler.address}".split()) == 0
    assert json.loads(capsys.readouterr().out) == local
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) >= before + 2


def test_scores_survive_a_killed_worker(client, table, tmp_path):
    tta = tabtta.wrap(fitted(table, killer(tmp_path / "killed")), table[0], **NOISE)
    X = marked(table[0])
    result = tta.predict_proba(dd.from_pandas(X, npartitions=8)).compute()
    assert (tmp_path / "killed").exists()
    np.testing.assert_allclose(result, tta.predict_proba(X), atol=1e-12)


def test_the_command_scores_a_folder_through_a_killed_worker(client, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = fitted(table, killer(tmp_path / "killed"))
    (tmp_path / "m.pkl").write_bytes(cloudpickle.dumps(model))
    tabtta.wrap(model, table[0], **NOISE).save("plan.json")
    (tmp_path / "parts").mkdir()
    for i in range(12):
        marked(table[0])[20 * i : 20 * i + 20].to_parquet(f"parts/part.{i}.parquet")
    line = "predict m.pkl parts --plan plan.json --keep x"
    assert main(f"{line} -o here.csv".split()) == 0
    assert main(f"{line} -o there.csv --scheduler {client.scheduler.address}".split()) == 0
    assert (tmp_path / "killed").exists()
    pd.testing.assert_frame_equal(pd.read_csv("there.csv"), pd.read_csv("here.csv"))
    np.testing.assert_allclose(pd.read_csv("there.csv")["x"], table[0]["x"])


def test_a_scheduler_that_does_not_answer_is_named(table, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(remote, "_PATIENCE_SECONDS", 0.2)
    table[0].assign(y=table[1]).to_csv(tmp_path / "t.csv", index=False)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert main(f"evaluate {tmp_path}/t.csv --target y --scheduler {address}".split()) == 1
    assert capfd.readouterr().err.splitlines() == [
        f"tabtta: error: no Dask scheduler answers at {address}; check --scheduler"
    ]
