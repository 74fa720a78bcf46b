"""Every public call and command, once each on a small and a large table, on all cores.

python benchmarks/calls.py
"""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import joblib
from common import credit_like, duration

import tabtta
from tabtta.evaluation import make_model

# Training rows, and rows to predict.
SIZES = [(1000, 1000), (10_000, 100_000)]


def measure(n_train: int, n_new: int, folder: Path) -> dict[str, float]:
    (X, y), (X_new, y_new) = credit_like(n_train, 11, 4, 7), credit_like(n_new, 11, 4, 8)
    times = {}

    def clock(name: str, call: Callable[[], object]) -> object:
        start = time.perf_counter()
        result = call()
        times[name] = time.perf_counter() - start
        print(f"{n_train} {name}: {duration(times[name])}", file=sys.stderr)
        return result

    def command(name: str, *arguments: str) -> None:
        line = [sys.executable, "-m", "tabtta", name, *arguments]
        clock(
            f"`tabtta {name}`",
            lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True),
        )

    model = make_model("lightgbm", X, "classification")
    clock("the plain model's `fit`", lambda: model.fit(X, y))
    clock("its `predict_proba`", lambda: model.predict_proba(X_new))
    clock("`wrap`, fixed strengths", lambda: tabtta.wrap(model, X, alpha=0.3, beta=0.1))
    tta = clock("`wrap`, tuned", lambda: tabtta.wrap(model, X, y))
    clock("`predict_proba`", lambda: tta.predict_proba(X_new))
    clock("`predict_spread`, a tenth of the rows", lambda: tta.predict_spread(X_new[::10]))
    clock("`augment`", lambda: tta.augment(X_new))
    clock("`predict_proba_with_tta`", lambda: tabtta.predict_proba_with_tta(X_new, model))
    report = clock("`tta.evaluate`", lambda: tta.evaluate(X_new, y_new, by="c0", cutoff=0.3))
    clock("`Report.to_html`", report.to_html)
    clock("`save`", lambda: tta.save(folder / "saved.json"))
    clock("`load`", lambda: tabtta.load(folder / "saved.json", model))
    clock("pickling and unpickling", lambda: pickle.loads(pickle.dumps(tta)))
    clock("`apply_to`", lambda: tta.apply_to(model))
    forest = make_model("forest", X, "classification", n_jobs=-1).set_params(
        model__n_estimators=100
    )
    baked = tabtta.wrap(forest.fit(X, y), X, alpha=0.3, beta=0.1, shrinkage=10)
    clock("`export`, a 100-tree forest", baked.export)

    joblib.dump(model, folder / "model.joblib")
    X.assign(bad=y).to_csv(folder / "train.csv", index=False)
    X_new.to_csv(folder / "new.csv", index=False)
    command("--help")
    command("tune", "model.joblib", "train.csv", "--target", "bad", "-o", "plan.json")
    command("predict", "model.joblib", "new.csv", "--plan", "plan.json", "-o", "scores.csv")
    command("evaluate", "train.csv", "--target", "bad", "--model", "lightgbm")
    return times


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        X, y = credit_like(500, 4, 1)
        for kind in ("lightgbm", "forest"):  # loads the kernels, which no one call should pay for
            tabtta.wrap(make_model(kind, X, "classification").fit(X, y), X, y).predict(X)
        small, large = (measure(*size, Path(name)) for size in SIZES)
    print("| call | small | large |\n|---|---|---|")
    for call in small:
        print(f"| {call} | {duration(small[call])} | {duration(large[call])} |")
