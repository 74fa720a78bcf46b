import numpy as np
import pandas as pd
import pytest


def _draw(n_rows=400, seed=0, task="binary", missing=True, categories=False):
    """A table with a continuous, a one-decimal, a mostly-zero and a whole-number column."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "smooth": rng.normal(size=n_rows),
            "tenths": rng.normal(size=n_rows).round(1),
            "sparse": rng.normal(size=n_rows) * (rng.random(n_rows) < 0.4),
            "whole": rng.integers(0, 9, n_rows),
        }
    )
    score = X.smooth + X.tenths + (X["sparse"] == 0) + X.whole % 3 + rng.normal(size=n_rows)
    if categories:
        X.insert(1, "town", pd.Categorical(rng.choice(list("zebra"), n_rows), list("zebra")))
        score += 3 * X.town.isin(["z", "r"])
    if missing:
        for name in X.columns.intersection(["tenths", "town"]):
            gone = rng.random(n_rows) < 0.15
            X[name] = X[name].mask(gone)
            score += 2 * gone
    score = (score - score.median()).to_numpy()
    targets = {
        "binary": (score > 0.5).astype(int),
        "multiclass": np.digitize(score, [-1, 1.5]),
        "regression": score,
        "positive": np.exp(score / 4),
        "multioutput": np.column_stack([score, 10 - score**2]),
    }
    return X, targets[task]


@pytest.fixture
def draw():
    return _draw
