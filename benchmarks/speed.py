"""Whole calls of `predict_proba`, DataFrame in, beside the plain model and the article's recipe.

    python benchmarks/speed.py [--models forest ...] [--tables narrow ...] [--threads 1 2]

A ratio above 1 means that tabtta is that many times faster.
"""

import argparse
import warnings

import numpy as np
import onnxruntime
from common import credit_like, duration, memory, race
from lightgbm import LGBMClassifier
from skl2onnx import to_onnx
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import tabtta
from tabtta.evaluation import make_model
from tabtta.preprocessing.pipelines import split, transform

TRAINING_ROWS = 5000
TABLES = {"narrow": (20, 0), "wide": (200, 0), "pipeline": (14, 6)}
MODELS = {
    "forest": RandomForestClassifier(500, random_state=1),
    "lightgbm": LGBMClassifier(n_estimators=300, num_leaves=31, verbose=-1),
    "histgb": HistGradientBoostingClassifier(random_state=1),
    "xgboost": XGBClassifier(n_estimators=300, max_depth=6),
}


@memory.cache
def fitted(model: str, table: str) -> object:
    X, y = credit_like(TRAINING_ROWS, *TABLES[table])
    if table != "pipeline":
        return MODELS[model].fit(X, y)
    return make_model("forest", X, "classification").set_params(model=MODELS[model]).fit(X, y)


def onnx_session(forest: object, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads would otherwise keep spinning while the next call is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    example = np.zeros((1, forest.n_features_in_), np.float32)
    return onnxruntime.InferenceSession(onnx_graph(forest, example), options)


@memory.cache
def onnx_graph(forest: object, example: np.ndarray) -> bytes:
    return to_onnx(forest, example, options={"zipmap": False}).SerializeToString()


def measure(name: str, table: str, threads: int, sizes: list[int]) -> None:
    model = fitted(name, table)
    steps, final = split(model)
    session = onnx_session(final, threads) if name == "forest" and not steps else None
    if "n_jobs" in final.get_params():
        final.set_params(n_jobs=threads)
    X, _ = credit_like(TRAINING_ROWS, *TABLES[table])
    tta = tabtta.wrap(model, X, alpha=0.3, beta=0.15, shrinkage=10, n_jobs=threads)
    tta.predict_proba(X)
    reference = transform(steps, X[:100])
    dummies = range(TABLES[table][0], reference.shape[1])
    for n_rows in sizes:
        rows, _ = credit_like(n_rows, *TABLES[table], seed=1)
        calls = {
            "tabtta": lambda rows=rows: tta.predict_proba(rows),
            "plain": lambda rows=rows: model.predict_proba(rows),
            "article": lambda rows=rows: tabtta.predict_proba_with_tta(
                transform(steps, rows), final, dummies, num_tta=5, reference=reference
            ),
        }
        if session:
            calls["onnx"] = lambda rows=rows: session.run(None, {"X": rows.to_numpy(np.float32)})
        times = race(calls, 0.3)
        ratios = [
            f"{times[peer] / times['tabtta']:.1f}" if peer in times else ""
            for peer in ("plain", "article", "onnx")
        ]
        cells = [name, table, threads, f"{n_rows:,}", duration(times["tabtta"]), *ratios]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 1000, 100_000])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| model | table | threads | rows | tabtta | plain | article | ONNX Runtime |")
    print("|---" * 8 + "|")
    for name in options.models:
        for table in options.tables:
            for threads in options.threads:
                with threadpool_limits(threads):
                    measure(name, table, threads, options.rows)


if __name__ == "__main__":
    main()
