"""Whether the default wrapper ever harms: model families × objectives × awkward targets.

    python benchmarks/sweep.py [--seeds 5] [--match PATTERN]

Each model trains on 1,500 generated rows (6,000 where 1% are positive), is wrapped on those, and is
scored by its own loss on 20,000 new ones. The losses here are written apart from the library's.
"""

import argparse
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import special
from sklearn import ensemble, linear_model, neighbors
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from xgboost import XGBClassifier, XGBRegressor

import tabtta

RESULTS = Path(__file__).parent / "results" / "sweep.csv"
LIGHT = {"n_estimators": 60, "n_jobs": 1, "verbose": -1}
XGB = {"n_estimators": 40, "n_jobs": 1}
CAT = {"iterations": 80, "depth": 5, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
FOREST = {"n_estimators": 100, "random_state": 0}
BALANCED_FOREST = partial(ensemble.RandomForestClassifier, class_weight="balanced", **FOREST)


def table(target: str, n_rows: int, seed: int, *, train: bool) -> tuple[np.ndarray, np.ndarray]:
    """In a grouped table, each customer has five rows; new rows are of new customers."""
    generator = np.random.default_rng([seed, train])
    repeats = 5 if train and "grouped" in target else 1
    X = generator.normal(size=(n_rows // repeats, 6))
    signal = 0.7 * X[:, 0] + 0.5 * X[:, 1] * (X[:, 2] > 0) - 0.3 * X[:, 3]
    luck, odds = generator.normal(size=len(X)), generator.logistic(size=len(X))
    y = {
        "even": signal * 1.5 + odds > 0.5,
        "1% positives": signal + odds > 4.95,
        "resampled": signal + odds > 2.5,
        "four classes": np.digitize(signal * 2 + odds, [-1.5, 1, 3.5]),
        "amounts": np.exp(1 + 0.4 * signal + 0.3 * luck),
        "zero-inflated": np.maximum(0, signal + 0.4 * luck - 0.3) * 10,
        "heavy-tailed": np.exp(1 + signal + luck),
    }[target.partition(",")[0]]
    order = np.repeat(np.arange(len(X)), repeats)
    order = generator.permutation(order) if "shuffled" in target else order
    return X[order] + 0.05 * (repeats > 1) * generator.normal(size=(len(order), 6)), y[order] * 1


def log_loss(y: np.ndarray, p: np.ndarray) -> np.ndarray:
    """A forest's zeros would decide everything, so no chance counts as less than 1 in 10,000."""
    return -np.log(p[np.arange(len(y)), y].clip(1e-4, None))


def balanced_log_loss(y: np.ndarray, p: np.ndarray) -> np.ndarray:
    return log_loss(y, p) / np.bincount(y)[y]


def squared(y: np.ndarray, p: np.ndarray) -> np.ndarray:
    return (y - p) ** 2


def squared_log(y: np.ndarray, p: np.ndarray) -> np.ndarray:
    return squared(np.log1p(y), np.log1p(p.clip(-0.999, None)))


def pinball(y: np.ndarray, p: np.ndarray, level: float) -> np.ndarray:
    return np.maximum(level * (y - p), (level - 1) * (y - p))


def poisson(y: np.ndarray, p: np.ndarray) -> np.ndarray:
    return special.kl_div(y, p.clip(1e-6, None))


@dataclass(frozen=True)
class Family:
    make: Callable[[], object]
    loss: Callable[[np.ndarray, np.ndarray], np.ndarray]
    refuses: str = ""  # a target that it cannot be fitted on


def light(objective: str, **params: object) -> Callable[[], object]:
    return partial(LGBMRegressor, objective=objective, **LIGHT, **params)


CLASSIFIERS = {
    "forest": Family(partial(ensemble.RandomForestClassifier, **FOREST), log_loss),
    "balanced forest": Family(partial(BALANCED_FOREST, min_samples_leaf=5), balanced_log_loss),
    "lightgbm": Family(partial(LGBMClassifier, **LIGHT), log_loss),
    "balanced lightgbm": Family(
        partial(LGBMClassifier, class_weight="balanced", **LIGHT), balanced_log_loss, "resampled"
    ),
    "xgboost": Family(partial(XGBClassifier, **XGB), log_loss),
    "catboost": Family(partial(CatBoostClassifier, learning_rate=0.15, **CAT), log_loss),
    "histogram": Family(partial(ensemble.HistGradientBoostingClassifier, max_iter=30), log_loss),
    "calibrated": Family(lambda: CalibratedClassifierCV(LGBMClassifier(**LIGHT), cv=2), log_loss),
    "logistic": Family(linear_model.LogisticRegression, log_loss),
}  # fmt: skip
REGRESSORS = {
    "forest": Family(partial(ensemble.RandomForestRegressor, max_features=0.33, **FOREST), squared),
    "squared": Family(light("l2"), squared),
    "absolute": Family(light("l1"), partial(pinball, level=0.5)),
    "quantile": Family(light("quantile", alpha=0.9), partial(pinball, level=0.9)),
    "huber": Family(light("huber"), lambda y, p: special.huber(0.9, y - p)),
    "mape": Family(light("mape"), lambda y, p: np.abs(y - p) / y.clip(1, None)),
    "poisson": Family(light("poisson"), poisson),
    "tweedie": Family(light("tweedie"), lambda y, p: (np.sqrt(y) - np.sqrt(p)) ** 2 / np.sqrt(p)),
    "gamma": Family(light("gamma"), lambda y, p: y / p - np.log(y / p) - 1, "zero-inflated"),
    "squared log": Family(
        partial(XGBRegressor, objective="reg:squaredlogerror", **XGB), squared_log
    ),
    "expectile": Family(
        partial(CatBoostRegressor, loss_function="Expectile:alpha=0.9", learning_rate=0.15, **CAT),
        lambda y, p: np.abs(0.9 - (y < p)) * (y - p) ** 2,
    ),
    "log target": Family(
        lambda: TransformedTargetRegressor(light("l2")(), func=np.log1p, inverse_func=np.expm1),
        squared_log,
    ),
    "neighbours": Family(partial(neighbors.KNeighborsRegressor, algorithm="brute"), squared),
    "ridge": Family(linear_model.Ridge, squared),
}  # fmt: skip
CLASSES = (
    "even",
    "1% positives",
    "resampled",
    "four classes",
    "even, grouped",
    "even, grouped, shuffled",
)
VALUES = (
    "amounts",
    "zero-inflated",
    "heavy-tailed",
    "amounts, grouped",
    "amounts, grouped, shuffled",
)


def cases() -> Iterator[tuple[str, str]]:
    for families, targets in ((CLASSIFIERS, CLASSES), (REGRESSORS, VALUES)):
        yield from (
            (name, t) for name, each in families.items() for t in targets if t != each.refuses
        )


def measure(name: str, target: str, seed: int) -> dict:
    classify = target in CLASSES
    family = (CLASSIFIERS if classify else REGRESSORS)[name]
    X, y = table(target, 6000 if "1%" in target else 1500, seed, train=True)
    X_new, y_new = table(target, 20_000, seed, train=False)
    model = family.make()
    if target == "resampled":
        model = make_pipeline(RandomOverSampler(random_state=0), model)
    tta = tabtta.wrap(model.fit(X, y), X, y)
    method = "predict_proba" if classify else "predict"
    plain, wrapped = (getattr(each, method)(X_new) for each in (model, tta))
    before, after = family.loss(y_new, plain), family.loss(y_new, wrapped)
    # The range is that of the labels, widened to whatever the model itself predicts here.
    low, high = (0, 1) if classify else (min(0, plain.min()), max(y.max(), plain.max()))
    return {
        "model": name, "target": target, "seed": seed,
        "loss_pct": 100 * (after.mean() / before.mean() - 1),
        "loss_pct_se": 100 * (after - before).std() / np.sqrt(len(after)) / before.mean(),
        "out_of_range": int(((wrapped < low - 1e-6) | (wrapped > high + 1e-6)).sum()),
        "negative_pct": 100 * ((wrapped < 0).mean() - (plain < 0).mean()),
        "changed": not np.array_equal(plain, wrapped),
    }  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[5])
    parser.add_argument("--match", default="", help="a pattern for 'MODEL on TARGET'")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = []
    for seed in options.seeds:
        for name, target in cases():
            if re.search(options.match, f"{name} on {target}"):
                rows.append(measure(name, target, seed))
                print(
                    *(round(x, 2) if isinstance(x, float) else x for x in rows[-1].values()),
                    flush=True,
                )
    found = pd.DataFrame(rows)
    print(f"\n{len(found)} wrappers; the loss changes by {found.loss_pct.mean():+.1f}% on average.")
    print(
        found[(found.loss_pct > 1e-4) | (found.out_of_range > 0) | (found.negative_pct > 0.5)]
        .round(2)
        .to_string(index=False)
    )
    if not options.match:
        found.to_csv(RESULTS, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
