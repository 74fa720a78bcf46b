"""The engines under threads, after fork, and in fresh processes."""

import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from samples import tree_case

import tabtta

ENGINES = ["sampled", "exact", "baked"]


def wrapped(engine, **params):
    model, X, _ = tree_case("forest")
    return tabtta.wrap(model, X, alpha=0.4, beta=0.2, engine=engine, **params), X


@pytest.mark.parametrize("engine", ENGINES)
def test_threads_and_concurrent_callers_change_no_bit(engine):
    alone, X = wrapped(engine, n_jobs=1)
    rows = pd.concat([X] * (2 if engine == "sampled" else 40))  # enough to be worth two threads
    expected, shared = alone.predict_proba(rows), wrapped(engine, n_jobs=2)[0]
    with ThreadPoolExecutor(4) as pool:
        for i, found in enumerate(pool.map(lambda i: shared.predict_proba(rows[i:]), range(8))):
            np.testing.assert_array_equal(found, expected[i:])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("engine", ["exact", "baked"])
def test_a_forked_child_predicts_the_same(engine):
    tta, X = wrapped(engine, n_jobs=2)
    rows = np.tile(X.to_numpy(float), (40, 1))
    expected = tta.predict_proba(rows)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(tta.predict_proba(rows), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


FRESH = """
import json, sys
import numba.core.caching, numba.core.event
import numpy as np, pandas as pd

def refuse(self):
    raise PermissionError("read-only")

# Permissions do not bind root, so every cache directory is refused here instead.
numba.core.caching._CacheLocator.ensure_cache_path = refuse
with numba.core.event.install_recorder("numba:compile") as compiled:
    import tabtta.estimators, tabtta.article, tabtta.export.wrapper
heavy = sorted({"lightgbm", "xgboost", "catboost", "matplotlib", "dask"} & set(sys.modules))

X = pd.DataFrame({"x": np.arange(40.0), "city": ["Oslo", "Rome", "Lima", "Bern"] * 10})
model = lambda rows: np.sin(rows["x"]) + rows["city"].map(lambda city: ord(city[0]))
found = tabtta.wrap(model, X, alpha=0.5, beta=0.5).predict(X).tolist()
print(json.dumps({"compiled": len(compiled.buffer), "heavy": heavy, "predictions": found}))
"""


def test_a_read_only_install_compiles_nothing_at_import_and_predicts_the_same():
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    done = subprocess.run(
        [sys.executable, "-c", FRESH], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    here = {"np": np, "pd": pd, "tabtta": tabtta}
    exec(FRESH[FRESH.index("X = ") : FRESH.index("print(")], here)
    assert json.loads(done.stdout) == {"compiled": 0, "heavy": [], "predictions": here["found"]}
