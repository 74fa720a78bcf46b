"""Generated tables and a timer, shared by the speed benchmarks."""

import time
from collections.abc import Callable

import joblib
import numpy as np
import pandas as pd

memory = joblib.Memory(".cache/models", verbose=0)


def credit_like(n_rows: int, n_numbers: int, n_labels: int = 0, seed: int = 0) -> tuple:
    """Amounts, counts and ratios, and a noisy label. Label columns bring missing values too."""
    generator = np.random.default_rng(seed)
    z = generator.standard_normal((n_numbers + n_labels, n_rows))
    shapes = (lambda x: x, lambda x: np.exp(x + 8).round(), lambda x: np.exp(x).astype(int))
    columns = {f"n{j}": shapes[j % 3](z[j]) for j in range(n_numbers)}
    for j in range(n_labels):
        levels = np.array(list("abcdefgh"))
        columns[f"c{j}"] = levels[(z[n_numbers + j] * 2 + 4).clip(0, 7).astype(int)]
        columns[f"n{j}"] = np.where(generator.random(n_rows) < 0.1, np.nan, columns[f"n{j}"])
    risk = z.T @ (1 / np.arange(1, len(z) + 1) ** 0.7) + 0.5 * z[0] * z[1] - 1.5
    return pd.DataFrame(columns), (risk + generator.logistic(size=n_rows) > 0).astype(int)


def race(calls: dict[str, Callable[[], object]], seconds: float = 1.0) -> dict[str, float]:
    """Each call's best time. They take turns, so that a busy moment hits them all alike."""
    times = {name: [] for name in calls}
    while due := [n for n, t in times.items() if sum(t) < seconds * (1 if len(t) > 2 else 4)]:
        for name in due:
            start = time.perf_counter()
            calls[name]()
            times[name].append(time.perf_counter() - start)
    return {name: min(found) for name, found in times.items()}


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
