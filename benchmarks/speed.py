"""Whole calls of `predict_proba`, side by side with the fastest ways to predict without TTA.

    python benchmarks/speed.py [DATA] [--cases lightgbm ...] [--threads 1 2] [--alpha 0.3]

DATA is a folder that holds credit/taiwan.parquet; without it, only a generated table is timed.
Each figure is the peer's time over tabtta's, so above 1 tabtta is the faster. oneDAL comes with
scikit-learn-intelex. A peer that is not installed is left out. Fitted models are kept in .cache/.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from category_encoders import TargetEncoder
from common import credit_like, duration, memory, race
from feature_engine.imputation import MeanMedianImputer
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import tabtta
from tabtta.evaluation import make_model

TRAINING_ROWS, BATCH = 10_000, 20_000
PEERS = ("own", "oneDAL", "ONNX Runtime")


def lightgbm(trees: int = 300, leaves: int = 31) -> LGBMClassifier:
    return LGBMClassifier(n_estimators=trees, num_leaves=leaves, n_jobs=1, verbose=-1)


def xgboost(trees: int = 300, depth: int = 6) -> XGBClassifier:
    return XGBClassifier(n_estimators=trees, max_depth=depth, n_jobs=1)


def catboost(X: pd.DataFrame) -> CatBoostClassifier:
    labels = X.select_dtypes(exclude="number").columns.tolist()
    return CatBoostClassifier(cat_features=labels or None, verbose=0, allow_writing_files=False)


def pipeline(X: pd.DataFrame) -> object:
    return make_model("forest", X, "classification").set_params(model=lightgbm())


@dataclass(frozen=True)
class Case:
    title: str
    make: Callable[[pd.DataFrame], object]
    peer: str = "own"  # the one besides the model's own predict
    one_row: bool = False  # one row is timed too
    labels: bool = False  # the table keeps its text columns


CASES = {
    "lightgbm": Case("LightGBM, 300 trees", lambda _: lightgbm(), "oneDAL", True),
    "xgboost": Case("XGBoost, 300 trees of depth 6", lambda _: xgboost(), "oneDAL"),
    "deep-xgboost": Case("XGBoost, 500 trees of depth 10", lambda _: xgboost(500, 10)),
    "deep-lightgbm": Case(
        "LightGBM, 1,000 trees of 127 leaves", lambda _: lightgbm(1000, 127), one_row=True
    ),
    "catboost": Case("CatBoost, defaults", catboost),
    "categories": Case("CatBoost with categories", catboost, labels=True),
    "small-forest": Case(
        "forest of 50 trees", lambda _: RandomForestClassifier(50, random_state=1)
    ),
    "forest": Case(
        "forest of 500 trees",
        lambda _: RandomForestClassifier(500, random_state=1),
        "ONNX Runtime",
        True,
    ),
    "pipeline": Case("LightGBM in a Pipeline", pipeline, one_row=True, labels=True),
    "calibrated": Case("calibrated LightGBM", lambda _: CalibratedClassifierCV(lightgbm(), cv=3)),
    "voting": Case(
        "vote of LightGBM and XGBoost",
        lambda _: VotingClassifier([("a", lightgbm()), ("b", xgboost())], voting="soft"),
    ),
    "third-party": Case(
        "LightGBM behind feature_engine", lambda _: make_pipeline(MeanMedianImputer(), lightgbm())
    ),
    "encoder": Case(
        "LightGBM behind category_encoders",
        lambda _: make_pipeline(TargetEncoder(), lightgbm()),
        labels=True,
    ),
}


def load(path: Path | None, labels: bool) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame]:
    """Training rows with their labels, and new rows. Both tables have 23 columns."""
    if path is None:
        X, y = credit_like(TRAINING_ROWS + BATCH, *((20, 3) if labels else (23, 0)))
    else:
        X = pd.read_parquet(path).sample(frac=1, random_state=0, ignore_index=True)
        y = X.pop("target").to_numpy()
        for name in () if labels else X.select_dtypes(exclude="number"):
            X[name] = pd.factorize(X[name], sort=True)[0]
    return X[:TRAINING_ROWS], y[:TRAINING_ROWS], X[TRAINING_ROWS : TRAINING_ROWS + BATCH]


@memory.cache
def fitted(model: object, X: pd.DataFrame, y: np.ndarray) -> object:
    return model.fit(X, y)


@memory.cache(ignore=["forest"])
def onnx_graph(forest: object, thresholds: list[float]) -> bytes:
    """The roots' thresholds stand for the forest in the cache, as it is slow to hash."""
    from skl2onnx import to_onnx

    example = np.zeros((1, forest.n_features_in_), np.float32)
    return to_onnx(forest, example, options={"zipmap": False}).SerializeToString()


def own_predict(model: object, threads: int) -> Callable:
    if isinstance(model, CatBoostClassifier):
        return lambda rows: model.predict_proba(rows, thread_count=threads)
    members = [each.estimator for each in getattr(model, "calibrated_classifiers_", ())]
    members += model.estimators_ if isinstance(model, VotingClassifier) else []
    for member in members or [model[-1] if hasattr(model, "steps") else model]:
        member.set_params(n_jobs=threads)
    return model.predict_proba


def other_predict(peer: str, model: object, threads: int) -> Callable | None:
    if peer == "oneDAL" and find_spec("daal4py"):
        import daal4py

        daal4py.daalinit(threads)
        return daal4py.mb.convert_model(model).predict_proba
    if peer == "ONNX Runtime" and find_spec("onnxruntime") and find_spec("skl2onnx"):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Its threads would otherwise keep spinning while the next call is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        graph = onnx_graph(model, [float(tree.tree_.threshold[0]) for tree in model.estimators_])
        session = onnxruntime.InferenceSession(graph, options)
        return lambda rows: session.run(None, {"X": np.asarray(rows, np.float32)})[1]
    return None


def measure(case: Case, path: Path | None, options: argparse.Namespace) -> None:
    X, y, new = load(path, case.labels)
    model = fitted(case.make(X), X, y)
    tta = tabtta.wrap(model, X, alpha=options.alpha, beta=options.alpha / 2, shrinkage=10)
    batches = {f"{len(new):,}": new}
    if case.one_row:
        batches["1"] = new[:1] if case.labels else new[:1].to_numpy()
    found: dict[str, list[dict[str, float]]] = {size: [] for size in batches}
    for threads in options.threads:
        calls = {
            "tabtta": tta.set_params(n_jobs=threads).predict_proba,
            "own": own_predict(model, threads),
        }
        if other := other_predict(case.peer, model, threads):
            # The median, as single precision sends a few rows across a threshold.
            assert np.median(np.abs(other(new[:50]) - calls["own"](new[:50]))) < 1e-4
            calls[case.peer] = other
        with threadpool_limits(threads):
            for size, rows in batches.items():
                calls["tabtta"](rows[:1000])  # compiles
                timed = {name: lambda f=f, rows=rows: f(rows) for name, f in calls.items()}
                found[size].append(race(timed, options.seconds))
    for size, runs in found.items():
        ratios = [
            " / ".join(f"{times[peer] / times['tabtta']:.2f}" for times in runs if peer in times)
            for peer in PEERS
        ]
        ours = " / ".join(duration(times["tabtta"]) for times in runs)
        cells = [case.title, path.stem if path else "generated", size, tta.engine_, ours, *ratios]
        print("| " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--alpha", type=float, default=0.3, help="beta is half of it")
    parser.add_argument("--seconds", type=float, default=0.15, help="the least for each timing")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| model | table | rows | engine | time | its own predict | oneDAL | ONNX Runtime |")
    print("|---" * 8 + "|")
    for name in options.cases:
        for path in [None, *([options.data / "credit" / "taiwan.parquet"] if options.data else [])]:
            measure(CASES[name], path, options)


if __name__ == "__main__":
    main()
