"""What TTA gains with its defaults, on held-out folds, beside its rivals.

    python benchmarks/gains.py DATA --record         # every study; resumes where it stopped
    python benchmarks/gains.py DATA --study credit --match hmeq

DATA holds credit/ and other/, with one Parquet file a table and the label in `target`. Each
fold's model, and its scores, are kept in --cache. --record updates benchmarks/results/gains.csv.
"""

import argparse
import re
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import further
import joblib
import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, f1_score

import tabtta
from tabtta.calibration.matching import cutoff_shift
from tabtta.columns.data import check_data
from tabtta.columns.folds import make_folds
from tabtta.evaluation import make_model, retrain_forest
from tabtta.evaluation.fold import article_protocol
from tabtta.evaluation.outputs import Target
from tabtta.metrics import METRICS

REGRESSION = {"abalone", "california", "concrete", "cpu_act", "diamonds", *further.VALUES}
# The credit tables with at most 10,000 rows and 25 columns.
SMALL_CREDIT = ["australian", "credit_data", "german", "hmeq", "lendingclub"]
RESULTS = Path(__file__).parent / "results" / "gains.csv"
KEY = ["study", "table", "model", "method"]


@dataclass(frozen=True)
class Run:
    study: str
    table: str
    model: str
    methods: tuple[str, ...] = ("tta",)
    rows: int = 0  # train on at most this many
    flipped: int = 0  # the percentage of training labels that are redrawn

    @property
    def name(self) -> str:
        return (
            self.table + f"@{self.rows}" * bool(self.rows) + f"~{self.flipped}" * bool(self.flipped)
        )


def runs(data: Path) -> Iterator[Run]:
    credit, other = (
        sorted(p.stem for p in (data / d).glob("*.parquet")) for d in ("credit", "other")
    )
    for table in credit:
        yield Run("credit", table, "forest", ("tta", "retrained", "article"))
        yield from (Run("credit", table, model) for model in ("lightgbm", "xgboost"))
        yield from (Run("weighted", table, f"{m}-weighted") for m in ("lightgbm", "xgboost"))
    for table in other:
        yield from (Run("other", table, m, rows=6000) for m in ("small-forest", "lightgbm"))
    for table in SMALL_CREDIT:
        yield from (Run("families", table, m) for m in ("histgb", "linear", "mlp"))
    for model in ("small-forest", "lightgbm"):
        yield from (Run("size", "taiwan", model, rows=n) for n in (500, 2000, 8000))
        yield from (Run("labels", "hmeq", model, flipped=share) for share in (20, 50))


def load(data: Path, table: str) -> tuple[pd.DataFrame, np.ndarray]:
    if table in further.CLASSES | further.VALUES:
        return further.load(table)
    frame = pd.read_parquet(next(data.glob(f"*/{table}.parquet")))
    return frame.drop(columns="target"), frame["target"].to_numpy()


def outer_folds(X: pd.DataFrame, y: np.ndarray, table: str) -> list:
    stratify = table not in REGRESSION
    return make_folds(
        X, y, n_splits=5, stratify=stratify, keep_duplicates_together=True, random_state=23
    )


def cached(path: Path, make: Callable[[], object]) -> object:
    if not path.exists():
        made = make()
        joblib.dump(made, draft := path.with_suffix(".draft"))
        draft.replace(path)
        return made
    return joblib.load(path)


def timed(make: Callable[[], object]) -> tuple[object, float]:
    start = time.process_time()
    return make(), time.process_time() - start


def fit(name: str, X: pd.DataFrame, y: np.ndarray, task: str, **params: object) -> object:
    base = name.removeprefix("small-").removesuffix("-weighted")
    model = make_model(base, X, task, n_jobs=1)
    final = model[-1].set_params(**params)
    if name == "small-forest":
        final.set_params(n_estimators=100)
    if name == "lightgbm-weighted":
        final.set_params(class_weight="balanced")
    if name == "xgboost-weighted":
        final.set_params(scale_pos_weight=(1 - y.mean()) / y.mean())
    return model.fit(X, y)


def run_fold(run: Run, k: int, X: pd.DataFrame, y: np.ndarray, fold: tuple, cache: Path) -> dict:
    train, test = fold
    generator = np.random.default_rng(k)
    # Shuffled, as several tables are in order of time or place, and their test rows are not.
    train = generator.permutation(train)[: run.rows] if run.rows else train
    X_train, y_train, X_test = X.iloc[train], y[train], X.iloc[test]
    if run.flipped:
        redrawn = generator.random(len(train)) < run.flipped / 100
        y_train = np.where(redrawn, generator.permutation(y_train), y_train)
    task = "regression" if run.table in REGRESSION else "classification"

    def fitted(label: str, **params: object) -> tuple:
        def make() -> tuple:
            return timed(lambda: fit(run.model, X_train, y_train, task, **params))

        return cached(cache / f"{run.name}-{label}-{k}.joblib", make)

    model, seconds = fitted(run.model)
    target = Target.of(model, getattr(model, "classes_", ()))
    known = np.isin(y[test], target.classes) if task == "classification" else slice(None)
    X_test = X_test[known]
    found = {"y": target.encode(y[test][known]), "plain": target.predict(model, X_test)}
    for method in run.methods:
        if method == "article":
            found[method] = article_protocol(model, target, check_data(X_train, y_train), X_test)
            continue
        if method == "retrained":
            rival = retrain_forest(
                model, X_train, y_train, keep_duplicates_together=False,
                fit=lambda size: fitted(f"leaf{size}", min_samples_leaf=size)[0],
            )  # fmt: skip
        else:
            rival, tuning = timed(lambda: tabtta.wrap(model, X_train, y_train))
            gain = rival.summary().gain
            found |= {"cost": tuning / seconds, "estimate": gain.estimate if gain else 0.0}
        found[method] = target.predict(rival, X_test)
    return found


def decisions(folds: list[dict], method: str, *, weighted: bool) -> dict[str, np.ndarray]:
    """For each fold, the cut-offs' largest shift, and the gains of `predict`."""
    found = {"shift": [], "f1": [], "balanced_accuracy": [], "loss_pct": []}
    for fold in folds:
        y, plain, scores = fold["y"], fold["plain"], fold[method]
        share = np.full(len(y), 1 / len(y))
        found["shift"].append(cutoff_shift(scores[:, 1], plain[:, 1], share))
        for name, metric in (("f1", f1_score), ("balanced_accuracy", balanced_accuracy_score)):
            found[name].append(metric(y, scores.argmax(axis=1)) - metric(y, plain.argmax(axis=1)))
        weight = 1 / np.bincount(y)[y] if weighted else share  # the model's own loss
        before, after = (METRICS["log_loss"].measure(y, p, weight).value for p in (plain, scores))
        found["loss_pct"].append(100 * (1 - after / before))
    return {name: np.array(values) for name, values in found.items()}


def summarise(run: Run, folds: list[dict]) -> Iterator[dict]:
    """Gains as means over folds with their standard errors; losses' gains are in per cent."""

    def measure(metric: str, y: np.ndarray, output: np.ndarray) -> float:
        return METRICS[metric].measure(y, output, np.ones(len(y))).value

    def each(metric: str, method: str) -> np.ndarray:
        return np.array([measure(metric, fold["y"], fold[method]) for fold in folds])

    regression, binary = run.table in REGRESSION, folds[0]["plain"].shape[1] == 2
    metric = "r2" if regression else "auc" if binary else "accuracy"
    for method in run.methods:
        row = {"study": run.study, "table": run.name, "model": run.model, "method": method}
        row |= {"metric": metric, "plain": each(metric, "plain").mean()}
        gains = {"gain": each(metric, method) - each(metric, "plain")}
        if regression:
            gains["loss_pct"] = 100 * (1 - (each("rmse", method) / each("rmse", "plain")) ** 2)
        else:
            gains["loss_pct"] = 100 * (1 - each("log_loss", method) / each("log_loss", "plain"))
            gains["accuracy"] = each("accuracy", method) - each("accuracy", "plain")
        if binary and not regression:
            gains |= decisions(folds, method, weighted=run.study == "weighted")
        if regression or binary:
            levels = [fold[method][:, -1].mean() / fold["plain"][:, -1].mean() for fold in folds]
            gains["mean_pct"] = 100 * (np.array(levels) - 1)
        for name, values in gains.items():
            row |= {name: values.mean(), f"{name}_se": values.std(ddof=1) / np.sqrt(len(values))}
        if method == "tta":
            row |= {key: np.mean([fold[key] for fold in folds]) for key in ("estimate", "cost")}
        if method == "article":
            pooled = {
                key: np.concatenate([f[key] for f in folds]) for key in ("y", "plain", method)
            }
            for key in ("plain", method):
                row[f"pooled_{key}"] = measure(metric, pooled["y"], pooled[key])
        yield row


def record(rows: list[dict]) -> None:
    """Put these rows in the results, in place of any that measured the same."""
    table = pd.concat([pd.read_csv(RESULTS), pd.DataFrame(rows)])
    table = table.drop_duplicates(KEY, keep="last").sort_values(KEY)
    table.to_csv(RESULTS, index=False, float_format="%.5g")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, default=Path(".cache/gains"))
    parser.add_argument("--study", nargs="*", help="only these studies")
    parser.add_argument("--match", default="", help="a pattern for TABLE-MODEL")
    parser.add_argument("--no-rivals", action="store_true", help="only the default wrapper")
    parser.add_argument("--record", action="store_true", help="write to results/gains.csv")
    options = parser.parse_args()
    (scores := options.cache / ("wrapper" if options.no_rivals else "scores")).mkdir(
        parents=True, exist_ok=True
    )
    warnings.simplefilter("ignore")

    for run in runs(options.data):
        label = f"{run.name}-{run.model}"
        if run.study not in (options.study or [run.study]) or not re.search(options.match, label):
            continue
        run = replace(run, methods=("tta",)) if options.no_rivals else run
        X, y = load(options.data, run.table)
        folds = [
            cached(
                scores / f"{label}-{k}.joblib",
                lambda given=(run, k, X, y, fold, options.cache): run_fold(*given),
            )
            for k, fold in enumerate(outer_folds(X, y, run.table))
        ]
        rows = list(summarise(run, folds))
        for row in rows:
            figures = {name: row[name] for name in ("gain", "shift", "f1") if name in row}
            told = " ".join(f"{name} {value:+.4f}" for name, value in figures.items())
            print(f"{label:32} {row['method']:10} loss {row['loss_pct']:+5.1f}% {told}", flush=True)
        if options.record:
            record(rows)


if __name__ == "__main__":
    main()
