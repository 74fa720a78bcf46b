"""Time `explain` on a wrapped model against the usual explainers on the plain one.

Each figure is the other's time over tabtta's, at the same number of threads. SHAP hands a booster
to its own library, and has one thread for a forest. The last column is the peak memory that a large
call takes beyond its result, on one thread.

Usage: python benchmarks/explain.py [threads]
"""

import sys
import tracemalloc
from functools import partial

import catboost
import lightgbm
import shap
import xgboost
from common import credit_like, duration, memory, race
from sklearn.ensemble import RandomForestClassifier

import tabtta

QUIET = {"verbose": 0, "allow_writing_files": False}
# Each model, the rows that are timed, and the rows whose memory is measured.
MODELS = {
    "LightGBM, 300 trees": (lightgbm.LGBMClassifier(n_estimators=300, verbose=-1), 1000, 100_000),
    "XGBoost, 300 trees of depth 6": (xgboost.XGBClassifier(n_estimators=300), 1000, 100_000),
    "CatBoost, 300 trees": (catboost.CatBoostClassifier(300, **QUIET), 1000, 100_000),
    "forest, 100 trees": (RandomForestClassifier(100, min_samples_leaf=5, n_jobs=-1), 64, 10_000),
}


@memory.cache
def fitted(name: str) -> object:
    return MODELS[name][0].fit(*credit_like(10_000, 23))


def peers(model: object, X: object, threads: int) -> dict:
    calls = {}
    if isinstance(model, lightgbm.LGBMClassifier):
        model.booster_.params["num_threads"] = threads
        calls["own"] = partial(model.predict, X, pred_contrib=True, num_threads=threads)
    elif isinstance(model, xgboost.XGBClassifier):
        booster = model.set_params(n_jobs=threads).get_booster()
        calls["own"] = lambda: booster.predict(xgboost.DMatrix(X), pred_contribs=True)
    elif isinstance(model, catboost.CatBoostClassifier):
        # SHAP would call this too, but on every core.
        importance = partial(model.get_feature_importance, type="ShapValues", thread_count=threads)
        return {"own": lambda: importance(catboost.Pool(X))}
    return calls | {
        "SHAP": partial(shap.TreeExplainer(model).shap_values, X, check_additivity=False)
    }


def extra_megabytes(tta: tabtta.TTAClassifier, X: object) -> float:
    tracemalloc.start()
    result = tta.explain(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - result.values.nbytes - result.base_values.nbytes) / 2**20


def main(threads: int) -> None:
    from threadpoolctl import threadpool_limits

    X, new = credit_like(10_000, 23)[0], credit_like(100_000, 23, seed=1)[0]
    print("| model | engine | rows | explain | own contributions | TreeExplainer | memory |")
    print("|---|---|---|---|---|---|---|")
    for name, (_, n_rows, n_many) in MODELS.items():
        model = fitted(name)
        tta = tabtta.wrap(model, X, alpha=0.3, beta=0.1, n_jobs=threads)
        tta.explain(new[:1])
        for rows in (new[:n_rows], new[:1]):
            with threadpool_limits(threads):
                times = race(
                    {"tabtta": partial(tta.explain, rows)} | peers(model, rows, threads), 0.3
                )
            ours = times.pop("tabtta")
            cells = [f"{times[k] / ours:.1f}×" if k in times else "" for k in ("own", "SHAP")]
            used = ""
            if len(rows) > 1 and threads == 1:
                used = f"{extra_megabytes(tta, new[:n_many]):.0f} MB at {n_many:,} rows"
            print(
                "|",
                " | ".join([name, tta.engine_, f"{len(rows):,}", duration(ours), *cells, used]),
                "|",
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1)
