"""What the default `wrap` gains over tuned boosters, and what refitted leaves add.

    python benchmarks/tuned.py DATA --quick     # the four smallest tables, on one fold
    python benchmarks/tuned.py DATA             # every table, cut to 6,000 rows, on three folds
    python benchmarks/tuned.py DATA --further --models lightgbm forced forest shallow
    python benchmarks/tuned.py DATA --models xgboost catboost --folds 1
    python benchmarks/tuned.py DATA --models lightgbm --rows 0 --folds 1 --tables taiwan adult

DATA is as for gains.py. Models and scores are kept in --cache, so a run resumes where it stopped.
With --save, all the scores in the cache go to benchmarks/results/tuned.csv, one row a fold.

The refit's defaults were chosen on the first half of each set of tables, not on the second.
"""

import argparse
import warnings
from pathlib import Path
from unittest import mock

import further
import joblib
import numpy as np
import pandas as pd
from gains import REGRESSION, cached, load, timed
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_squared_error, r2_score, roc_auc_score

import tabtta
from tabtta.columns.folds import make_folds
from tabtta.evaluation import make_model
from tabtta.metrics import METRICS
from tabtta.tuning.routes import Tuning

CLASSIFICATION = [
    "australian", "credit_data", "german", "gmsc", "hmeq", "lendingclub", "polish_5year", "taiwan",
    "adult", "bank_marketing", "magic", "phoneme",
]  # fmt: skip
FURTHER = [*further.CLASSES, *further.VALUES]
MAIN = [*CLASSIFICATION, *sorted(REGRESSION - set(FURTHER))]
HALF = {
    table: ("first", "second")[i % 2]
    for tables in (MAIN, FURTHER)
    for i, table in enumerate(tables)
}
QUICK = ["australian", "german", "abalone", "concrete"]
# "bagged" is five fold models of the tuned LightGBM, and "forced" is it with leaves="refit".
MODELS = ["lightgbm", "bagged", "xgboost", "catboost", "forced", "forest", "shallow"]
FORESTS = {"forest": {}, "shallow": {"n_estimators": 200, "max_depth": 6}}  # two classes only
# Depth, least child weight, column share and row share.
XGBOOST = [(2, 1, 0.5, 0.7), (4, 3, 0.5, 0.7), (6, 1, 0.7, 0.8)]
RESULTS = Path(__file__).parent / "results" / "tuned.csv"


def folds_of(X: pd.DataFrame, y: np.ndarray, table: str, n_folds: int) -> list:
    stratify = table not in REGRESSION
    return make_folds(
        X, y, n_splits=n_folds, stratify=stratify, keep_duplicates_together=True, random_state=23
    )


def fit(name: str, X: pd.DataFrame, y: np.ndarray, table: str) -> object:
    task = "regression" if table in REGRESSION else "classification"
    if name == "lightgbm":
        return make_model("tuned-lightgbm", X, task, n_jobs=1).fit(X, y).best_estimator_
    if name in FORESTS:
        model = make_model("forest", X, task, n_jobs=1)
        model[-1].set_params(**FORESTS[name])
        return model.fit(X, y)
    model = make_model("xgboost", X, task, n_jobs=1)
    if name == "catboost":
        import catboost

        kind = catboost.CatBoostRegressor if table in REGRESSION else catboost.CatBoostClassifier
        model.set_params(model=kind(thread_count=1, verbose=0, allow_writing_files=False))
        return model.fit(X, y)
    import xgboost

    rows, trials = xgboost.DMatrix(clone(model[0]).fit_transform(X), y, nthread=1), []
    names = ("max_depth", "min_child_weight", "colsample_bytree", "subsample")
    for candidate in XGBOOST:
        params = dict(zip(names, candidate, strict=True), learning_rate=0.05)
        given = params | {"objective": model[-1].objective, "nthread": 1}
        folds = folds_of(X, y, table, 3)
        losses = xgboost.cv(given, rows, 1000, folds=folds, early_stopping_rounds=40).iloc[:, 2]
        trials.append((losses.iloc[-1], params | {"n_estimators": len(losses)}))
    model[-1].set_params(**min(trials, key=lambda trial: trial[0])[1])
    return model.fit(X, y)


def run_fold(name: str, table: str, n_rows: int, k: int, data: Path, cache: Path) -> dict:
    X, y = load(data, table)
    shuffled = np.random.default_rng(0).permutation(len(y))[: n_rows or None]
    X, y = X.iloc[shuffled].reset_index(drop=True), y[shuffled]
    train, test = folds_of(X, y, table, 3)[k]
    X_test, y_test, X, y = X.iloc[test], y[test], X.iloc[train], y[train]
    single = "lightgbm" if name in ("bagged", "forced") else name
    model = cached(cache / f"{table}-{n_rows}-{single}-{k}", lambda: fit(single, X, y, table))
    options = {"leaves": "refit"} if name == "forced" else {}
    if name == "bagged":
        options["cv"] = folds_of(X, y, table, 5)
        model = [clone(model).fit(X.iloc[rows], y[rows]) for rows, _ in options["cv"]]
    # Out-of-fold predictions take five more searches, and change no other prediction.
    with mock.patch.object(Tuning, "out_of_fold", return_value=None):
        tta, seconds = timed(lambda: tabtta.wrap(model, X, y, **options))

    def measure(wrapper: object) -> tuple[float, float, np.ndarray]:
        if table in REGRESSION:
            found = wrapper.predict(X_test)
            return r2_score(y_test, found), mean_squared_error(y_test, found), found[:, None]
        found = wrapper.predict_proba(X_test)
        return roc_auc_score(y_test, found[:, 1]), log_loss(y_test, found), found

    summary, plain, wrapped = tta.summary(), measure(tta.plain_), measure(tta)
    kept = measure(tta.apply_to(model)) if summary.refitted else wrapped
    metric, truth = ("r2", y_test[:, None]) if table in REGRESSION else ("auc", y_test.astype(int))
    before, after = (
        METRICS[metric].measure(truth, each[2], np.ones(len(truth))).influence
        for each in (plain, wrapped)
    )
    return {
        "model": name, "rows": n_rows or "all", "table": table, "half": HALF[table], "fold": k,
        "metric": metric, "plain": plain[0], "gain": wrapped[0] - plain[0],
        "gain_se": np.linalg.norm(after - before),
        "estimate": summary.gain.estimate if summary.gain else 0.0,
        "loss_pct": 100 * (1 - wrapped[1] / plain[1]), "kept_gain": kept[0] - plain[0],
        "kept_loss_pct": 100 * (1 - kept[1] / plain[1]), "refitted": float(summary.refitted),
        "seconds": seconds,
    }  # fmt: skip


def overview(folds: pd.DataFrame) -> pd.DataFrame:
    """Means and medians over tables. "kept" is the best that was found without a refit."""
    figures = ["gain", "estimate", "kept_gain", "loss_pct", "kept_loss_pct"]
    folds = folds.assign(set=np.where(folds["table"].isin(FURTHER), "further", "main"))
    keys = ["set", "model", "rows", "metric", "half"]
    tables = folds.groupby([*keys, "table"], as_index=False)[figures].mean()
    groups = pd.concat([tables, tables.assign(half="both")]).groupby(keys)
    found = groups[figures].agg(["mean", "median"]).round(4)
    return found.assign(tables=groups.size())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, default=Path(".cache/tuned"))
    parser.add_argument("--models", nargs="*", choices=MODELS, default=MODELS[:2])
    parser.add_argument("--tables", nargs="*", choices=HALF, default=MAIN)
    parser.add_argument("--further", action="store_true", help="the tables of further.py")
    parser.add_argument("--rows", type=int, default=6000, help="0 keeps them all")
    parser.add_argument("--folds", type=int, choices=(1, 2, 3), default=3)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--save", action="store_true")
    options = parser.parse_args()
    (scores := options.cache / "scores").mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")

    for name in options.models:
        for table in QUICK if options.quick else FURTHER if options.further else options.tables:
            if name in FORESTS and table in REGRESSION:
                continue
            for k in range(1 if options.quick else options.folds):
                given = name, table, options.rows, k, options.data, options.cache
                path = scores / f"{name}-{options.rows}-{table}-{k}.joblib"
                row = cached(path, lambda given=given: run_fold(*given))
                print(
                    f"{name:9} {table:15} {row['gain']:+.4f} {row['loss_pct']:+5.1f}%"
                    f"  kept {row['kept_gain']:+.4f}  estimate {row['estimate']:+.4f}",
                    flush=True,
                )
    folds = pd.DataFrame(map(joblib.load, sorted(scores.glob("*.joblib"))))
    print(overview(folds).to_string())
    if options.save:
        folds.to_csv(RESULTS, index=False, float_format="%.5g")


if __name__ == "__main__":
    main()
