"""tabtta beside other packages that improve a fitted forest, in one run.

    pip install imodels ttts smoorf     # not dependencies of tabtta
    python benchmarks/peers.py DATA
    python benchmarks/peers.py DATA --tables concrete --trees 10

The forests and tables are small, as the peers are slow; on 100 trees smoorf needs over 23 GB.
All get the same encoded columns and folds, and run with their defaults.
"""

import argparse
import copy
import warnings
from pathlib import Path

import numpy as np
from gains import REGRESSION, load, outer_folds, timed
from sklearn.base import clone
from sklearn.metrics import mean_squared_error, roc_auc_score

import tabtta
from tabtta.evaluation import make_model


def with_tabtta(forest: object, X: np.ndarray, y: np.ndarray) -> object:
    return tabtta.wrap(forest, X, y)


def with_imodels(forest: object, X: np.ndarray, y: np.ndarray) -> object:
    import imodels

    kind = imodels.HSTreeClassifierCV if hasattr(forest, "classes_") else imodels.HSTreeRegressorCV
    shrunk = kind(clone(forest))
    shrunk.fit(X, y)
    return shrunk


def with_ttts(forest: object, X: np.ndarray, y: np.ndarray) -> object:
    from TTTS import MonteCarloRandomForestClassifier

    # Its constructor ignores the forest's parameters, so it is handed the fitted trees.
    simulated = MonteCarloRandomForestClassifier()
    vars(simulated).update(vars(copy.deepcopy(forest)))
    return simulated


def with_smoorf(forest: object, X: np.ndarray, y: np.ndarray) -> object:
    from smoorf import SRFRegressor

    return SRFRegressor(n_estimators=forest.n_estimators).fit(X, y, rf=copy.deepcopy(forest))


PEERS = {
    "classification": {"tabtta": with_tabtta, "imodels": with_imodels, "ttts": with_ttts},
    "regression": {"tabtta": with_tabtta, "imodels": with_imodels, "smoorf": with_smoorf},
}


def compare(data: Path, table: str, n_folds: int, n_trees: int) -> None:
    task = "regression" if table in REGRESSION else "classification"
    X, y = load(data, table)
    results = {name: [] for name in PEERS[task]}

    def predict(model: object, rows: np.ndarray) -> np.ndarray:
        found = model.predict(rows) if task == "regression" else model.predict_proba(rows)
        return np.asarray(found).reshape(len(rows), -1)[:, -1]

    for train, test in outer_folds(X, y, table)[:n_folds]:
        model = make_model("forest", X, task).set_params(model__n_estimators=n_trees)
        model.fit(X.iloc[train], y[train])
        seen, new = (model[0].transform(X.iloc[rows]) for rows in (train, test))
        plain = predict(model[-1], new)
        for name, improve in PEERS[task].items():
            better, tuning = timed(lambda f=improve, a=(model[-1], seen, y[train]): f(*a))
            found, predicting = timed(lambda a=(better, new): predict(*a))
            if task == "regression":
                errors = [mean_squared_error(y[test], each) for each in (found, plain)]
                gain = 100 * (1 - errors[0] / errors[1])
            else:
                gain = roc_auc_score(y[test], found) - roc_auc_score(y[test], plain)
            results[name].append((gain, tuning, 1000 * predicting))
    for name, found in results.items():
        gain, (_, tuning, predicting) = np.mean(found, axis=0)[0], np.median(found, axis=0)
        shown = f"{gain:+.1f}% squared error" if task == "regression" else f"{gain:+.4f} AUC"
        print(f"| {table} | {name} | {shown} | {tuning:.2f} s | {predicting:,.1f} ms |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", default=["german", "credit_data"])
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--trees", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| table | package | gain | tuning | predicting a fold |\n" + "|---" * 5 + "|")
    for table in options.tables:
        compare(options.data, table, options.folds, options.trees)


if __name__ == "__main__":
    main()
