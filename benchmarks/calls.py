"""Every public call and command on a small and a large table, on all cores.

python benchmarks/calls.py
"""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import joblib
from common import credit_like, duration, race

import tabtta
from tabtta.evaluation import make_model

# Training rows, and rows to predict.
SIZES = [(1000, 1000), (20_000, 200_000)]
PLAIN_SCRIPT = """
import joblib, pandas
scores = joblib.load("model.joblib").predict_proba(pandas.read_csv("new.csv"))
pandas.DataFrame(scores).to_csv("plain.csv", index=False)
"""

Calls = dict[str, Callable[[], object]]


def library_calls(model: object, train: tuple, new: tuple, folder: Path) -> Calls:
    (X, y), (X_new, y_new) = train, new
    tta = tabtta.wrap(model, X, y)
    tta.save(plan := folder / "saved.json")
    compare = partial(tta.evaluate, X_new, y_new, by="c0", cutoff=0.3)
    forest = make_model("forest", X, "classification", n_jobs=-1).set_params(
        model__n_estimators=100
    )
    baked = tabtta.wrap(forest.fit(X, y), X, alpha=0.3, beta=0.1, shrinkage=10)
    tenth = X_new[::10]
    copies = tta.augment(tenth, 64)
    return {
        "*the plain model's `fit`*": lambda: make_model("lightgbm", X, "classification").fit(X, y),
        "`wrap`, fixed strengths": lambda: tabtta.wrap(model, X, alpha=0.3, beta=0.1),
        "`wrap`, tuned through five clones": lambda: tabtta.wrap(model, X, y),
        "`apply_to`": lambda: tta.apply_to(model),
        "*the plain model's `predict_proba`*": lambda: model.predict_proba(X_new),
        "`predict_proba`": lambda: tta.predict_proba(X_new),
        "`predict`": lambda: tta.predict(X_new),
        "`predict_proba_with_tta`": lambda: tabtta.predict_proba_with_tta(X_new, model),
        "`augment`, 16 copies": lambda: tta.augment(X_new),
        "*the plain model on 64 copies of a tenth of the rows*": lambda: model.predict_proba(
            copies
        ),
        "`predict_spread` of that tenth": lambda: tta.predict_spread(tenth),
        "`tta.evaluate`, by eight segments": compare,
        "`Report.to_html`": compare().to_html,
        "`save`": lambda: tta.save(plan),
        "`load`": lambda: tabtta.load(plan, model),
        "pickling and unpickling": lambda: pickle.loads(pickle.dumps(tta)),
        "`export`, of a 100-tree forest": baked.export,
        "`export`, of the booster": tta.export,
        "*the plain model's contributions for that tenth*": lambda: model.predict(
            tenth, pred_contrib=True
        ),
        "`explain` of that tenth": lambda: tta.explain(tenth),
        "`reasons` of that tenth": lambda: tta.reasons(tenth),
        "`plot_response`": lambda: tta.plot_response(X_new, "n1"),
        "`tabtta.evaluate`, five folds": lambda: tabtta.evaluate("lightgbm", X, y, n_jobs=-1),
    }


def commands(model: object, train: tuple, new: tuple, folder: Path) -> Calls:
    joblib.dump(model, folder / "model.joblib")
    train[0].assign(bad=train[1]).to_csv(folder / "train.csv", index=False)
    new[0].to_csv(folder / "new.csv", index=False)
    new[0].to_parquet(folder / "new.parquet")

    def python(*arguments: str) -> Callable[[], object]:
        line = [sys.executable, *arguments]
        return lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True)

    def command(line: str) -> Callable[[], object]:
        return python("-m", "tabtta", *line.split())

    predict = "predict model.joblib new.{0} --plan plan.json -o scores.{0}".format
    return {
        "`tabtta --help`": command("--help"),
        "`tabtta tune`": command("tune model.joblib train.csv --target bad -o plan.json"),
        "`tabtta tune --export`": command(
            "tune model.joblib train.csv --target bad -o plan.json --export smooth.joblib"
        ),
        "*a pandas script that scores the CSV with the plain model*": python("-c", PLAIN_SCRIPT),
        "`tabtta predict`, CSV": command(predict("csv")),
        "`tabtta predict`, Parquet": command(predict("parquet")),
        "`tabtta predict --reasons 3`, Parquet": command(predict("parquet") + " --reasons 3"),
        "`tabtta evaluate`": command("evaluate train.csv --target bad --model lightgbm --json"),
    }


def measure(n_train: int, n_new: int, folder: Path) -> dict[str, float]:
    train, new = credit_like(n_train, 11, 4, 7), credit_like(n_new, 11, 4, 8)
    model = make_model("lightgbm", train[0], "classification").fit(*train)
    times = race(library_calls(model, train, new, folder), 0.5)
    return times | race(commands(model, train, new, folder), 1.0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        small, large = (measure(*size, Path(name)) for size in SIZES)
    print("| call | small | large |\n|---|---|---|")
    for call in small:
        print(f"| {call} | {duration(small[call])} | {duration(large[call])} |")
