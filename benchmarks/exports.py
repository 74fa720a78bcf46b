"""How much of a wrapper's gain its export keeps, and at what size, on the credit tables.

    python benchmarks/exports.py DATA             # DATA and --cache are as for gains.py
    python benchmarks/exports.py DATA --forests   # 50 deep trees: the baked engine beside the exact

Each default booster is wrapped with the defaults on its training rows, then exported in three ways.
Gains are in AUC times 1,000 on the held-out fold, and sizes are multiples of the model's.
pakdd is left out unless it is named, as it takes as long as all the others.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from common import race
from gains import cached, fit, load, outer_folds, timed
from sklearn.metrics import roc_auc_score

import tabtta

EXPORTS = {"default": {}, "4 draws": {"n_draws": 4}, "gap 0.05": {"tolerance": 0.05}}
FOREST_ROWS, TIMED_ROWS = 10_000, 10_000


def auc(model: object, X: pd.DataFrame, y: object) -> float:
    return 1000 * roc_auc_score(y, model.predict_proba(X)[:, 1])


def boosters(table: str, k: int, train: tuple, test: tuple, cache: Path) -> Iterator[dict]:
    for name in ("lightgbm", "xgboost"):
        model, _ = cached(
            cache / f"{table}-{name}-{k}.joblib",
            lambda name=name: timed(lambda: fit(name, *train, "classification")),
        )
        tta, plain = tabtta.wrap(model, *train), auc(model, *test)
        gain = auc(tta, *test) - plain
        for label, options in EXPORTS.items():
            exported, report = tta.export(**options, return_report=True)
            yield {
                "form": label, "model": name, "wrapper": gain,
                "kept": auc(exported, *test) - plain, "gap": report.gap,
                "trees": report.n_trees / report.plain_trees,
                "nodes": report.n_nodes / report.plain_nodes,
            }  # fmt: skip


def forests(table: str, k: int, train: tuple, test: tuple, cache: Path) -> Iterator[dict]:
    """`speed` is the time of the forest's own predict over the wrapper's."""
    X, y = train[0].iloc[:FOREST_ROWS], train[1][:FOREST_ROWS]
    model = fit("forest", X, y, "classification", n_estimators=50)
    plain, rows = auc(model, *test), test[0].sample(TIMED_ROWS, replace=True, random_state=0)
    exact, auto = (tabtta.wrap(model, X, y, engine=engine) for engine in ("exact", "auto"))
    calls = {"own": model, "auto": auto}
    times = race({name: lambda m=each: m.predict_proba(rows) for name, each in calls.items()}, 0.3)
    yield {
        "form": f"auto: {auto.engine_}", "model": "forest", "wrapper": auc(exact, *test) - plain,
        "kept": auc(auto, *test) - plain, "speed": times["own"] / times["auto"],
    }  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, default=Path(".cache/gains"))
    parser.add_argument("--tables", nargs="*")
    parser.add_argument("--folds", type=int, default=1, help="how many of the five to run")
    parser.add_argument("--forests", action="store_true")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")

    found, run = [], forests if options.forests else boosters
    credit = {path.stem for path in (options.data / "credit").glob("*.parquet")}
    for table in options.tables or sorted(credit - {"pakdd"}):
        X, y = load(options.data, table)
        for k, fold in enumerate(outer_folds(X, y, table)[: options.folds]):
            train, test = ((X.iloc[rows], y[rows]) for rows in fold)
            found += [row | {"table": table} for row in run(table, k, train, test, options.cache)]

    results = pd.DataFrame(found)
    print(results.groupby(["form", "model", "table"]).mean().round(3).to_string(), end="\n\n")
    means = results.groupby("form").mean(numeric_only=True)
    print(means.assign(share=means["kept"] / means["wrapper"]).round(3).to_string())


if __name__ == "__main__":
    main()
