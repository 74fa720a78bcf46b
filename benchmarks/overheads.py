"""What tabtta costs besides the model: sampling, wrapping, tuning, memory and compiling.

python benchmarks/overheads.py
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from common import credit_like, duration, race
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import tabtta
from tabtta.evaluation import make_model

FIRST_USE = """
import time
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from tabtta import wrap
X, y = make_classification(200, random_state=0)
models = [RandomForestClassifier().fit(X, y), GradientBoostingClassifier(n_estimators=5).fit(X, y)]
start = time.perf_counter()
for model in models:
    for engine in ("auto", "sampled"):
        wrap(model, X, alpha=0.2, shrinkage=5, engine=engine).predict(X)
print(time.perf_counter() - start)
"""


class Clocked:
    """A model that adds up the time spent inside it."""

    def __init__(self, model: object) -> None:
        self.model, self.classes_, self.seconds = model, model.classes_, 0.0

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        start = time.perf_counter()
        answer = self.model.predict_proba(X)
        self.seconds += time.perf_counter() - start
        return answer


def pandas_loop(data: pd.DataFrame, model: object, n_copies: int) -> np.ndarray:
    """The recipe as one would first write it, but with all the columns in one step."""
    generator, spread = np.random.default_rng(0), data.std().to_numpy()
    total = model.predict_proba(data)
    for _ in range(n_copies):
        total += model.predict_proba(data + 0.1 * spread * generator.standard_normal(data.shape))
    return total / (n_copies + 1)


def sampling() -> None:
    X, y = credit_like(5000, 20)
    model = Clocked(RandomForestClassifier(100, random_state=1).fit(X, y))
    tta, rows = tabtta.wrap(model, X, alpha=0.3), credit_like(100_000, 20, seed=1)[0]
    tta.predict_proba(X)
    model.seconds, start = 0.0, time.perf_counter()
    tta.predict_proba(rows)
    ratio = (time.perf_counter() - start) / model.seconds
    print(f"sampled engine, 100-tree forest: {ratio:.2f} times its own model calls")

    X, y = credit_like(5000, 100)
    rows = credit_like(100_000, 100, seed=1)[0]
    X, rows = (X - X.mean()) / X.std(), (rows - X.mean()) / X.std()
    linear = LogisticRegression().fit(X, y)
    for n in (5, 16):
        tta = tabtta.wrap(linear, X, alpha=0.3, n_copies=n)
        times = race(
            {
                "tabtta": lambda tta=tta: tta.predict_proba(rows),
                "loop": lambda n=n: pandas_loop(rows, linear, n),
            }
        )
        ratio = times["loop"] / times["tabtta"]
        print(
            f"sampled engine, logistic regression, {n} copies: {ratio:.1f} times the loop's speed"
        )


def wrapping(n_rows: int) -> None:
    X, y = credit_like(n_rows, 14, 6)
    start = time.perf_counter()
    model = make_model("forest", X, "classification").fit(X, y)
    training = time.perf_counter() - start

    def fixed() -> object:
        return tabtta.wrap(model, X, alpha=0.3, beta=0.15, shrinkage=10)

    times = race({"fixed": fixed, "tuned": lambda: tabtta.wrap(model, X, y)}, 2)
    tracemalloc.start()
    tta = fixed()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    arrays = (tree.tree_.__getstate__() for tree in tta.estimator_[-1].estimators_)
    size = sum(state["nodes"].nbytes + state["values"].nbytes for state in arrays)
    print(
        f"500 trees on {n_rows:,} rows train in {duration(training)}; as shares of that, wrapping "
        f"takes {times['fixed'] / training:.1%} and tuning {times['tuned'] / training:.0%}. Of the "
        f"forest's memory, the wrapper keeps {kept / size:.0%} and peaks at {peak / size:.0%}"
    )


def small_forest() -> None:
    (X, y), (rows, _) = credit_like(20_000, 20), credit_like(5000, 20, seed=1)
    model = RandomForestClassifier(50, random_state=1).fit(X, y)
    wrappers = {name: tabtta.wrap(model, X, alpha=0.3, engine=name) for name in ("auto", "exact")}
    calls = {name: partial(each.predict_proba, rows) for name, each in wrappers.items()}
    times = race(calls | {"plain": partial(model.predict_proba, rows)})
    for name, each in wrappers.items():
        ratio = times[name] / times["plain"]
        print(f"50 deep trees, {each.engine_} engine: {ratio:.2f} times the plain model's time")


def compiling() -> None:
    with tempfile.TemporaryDirectory() as folder:
        first, second = (
            float(
                subprocess.check_output(
                    [sys.executable, "-c", FIRST_USE], env=os.environ | {"NUMBA_CACHE_DIR": folder}
                )
            )
            for _ in range(2)
        )
    print(
        f"first use of all three engines: {duration(first)}; in a later process: {duration(second)}"
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        sampling()
        small_forest()
        wrapping(5000)
        wrapping(20_000)
    compiling()
