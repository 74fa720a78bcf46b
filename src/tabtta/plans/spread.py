"""How much a row's prediction varies over its copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tabtta._utils.typing import Array
from tabtta.columns.data import positive_position
from tabtta.columns.table import Table, as_table
from tabtta.engines.sampled import chunk_copier, chunks
from tabtta.models.outputs import Outputs, Response
from tabtta.plans.predictor import Predictor


def spread(
    predictor: Predictor, table: Table, n_copies: int, quantiles: Sequence[float],
    cutoff: float | None, positive: Any, n_threads: int | None,
) -> pd.DataFrame:  # fmt: skip
    plan, outputs = predictor.plan, predictor.plan.outputs
    if not all(0 <= q <= 1 for q in quantiles):
        raise ValueError(f"quantiles must lie from 0 to 1; got {list(quantiles)}.")
    column = _followed(outputs, positive, cutoff)
    noise, runners = plan.smoothing.noise, predictor.copy_runners
    copier, threads = chunk_copier(noise, n_copies), predictor.threads(n_threads)

    parts = []
    for chunk in chunks(table, runners[0].chunk_rows // copier.n_copies):
        moved = copier(predictor.at_noise(chunk))
        rows = as_table(moved, absent_is_missing=noise.schema.absent_is_missing)
        raws = [runner(runner.prepare(rows), threads) for runner in runners]

        def copies(response: Response, raws: list[Array] = raws, n: int = len(chunk)) -> Array:
            mean = predictor.response_of(raws, outputs, response)
            return np.asarray(mean.reshape(-1, n, mean.shape[1]))

        values, changed = copies(outputs.main), None
        if cutoff is not None:
            own = predictor.respond(chunk, outputs.main, n_threads)
            changed = (values[..., column or 0] >= cutoff) != (own[:, column or 0] >= cutoff)
        if outputs.classes is not None:
            decided = predictor.decide(chunk, n_threads)
            if changed is None:
                deciding = copies(outputs.decided_by)
                each = outputs.decide(deciding.reshape(-1, deciding.shape[2]))
                changed = each.reshape(-1, len(chunk)) != decided
            followed = decided if column is None else column
            values = values[:, np.arange(len(chunk)), followed][..., None]
        parts.append(_statistics(values, quantiles, changed))
    frame = pd.concat(parts, ignore_index=True)
    return frame.set_axis(table.native.index) if isinstance(table.native, pd.DataFrame) else frame


def _followed(outputs: Outputs, positive: Any, cutoff: float | None) -> int | None:
    """Which column of the response is described; None for each row's predicted class."""
    classes, width = outputs.classes, outputs.parts[0][1]
    if cutoff is not None:
        low, high = (0, 1) if outputs.main == "probability" else (-np.inf, np.inf)
        if not low <= cutoff <= high:
            raise ValueError(f"cutoff must lie from {low} to {high}; got {cutoff!r}.")
    if classes is None and cutoff is not None and width > 1:
        raise ValueError("cutoff needs a model with one output.")
    if classes is None or outputs.main != "score" or width > 1:
        return positive_position(classes, positive, cutoff)
    if positive_position(classes, positive) != 1:
        raise ValueError(f"This model has only a score, which rises toward {classes[1]!r}.")
    return 0


def _statistics(values: Array, quantiles: Sequence[float], changed: Array | None) -> pd.DataFrame:
    columns: dict[str, Array] = {}
    for k in range(values.shape[2]):
        # One contiguous run a row, so that a row's sums do not depend on its neighbours.
        by_row = np.ascontiguousarray(values[:, :, k].T)
        found = {"mean": by_row.mean(axis=1), "std": by_row.std(axis=1)}
        levels = np.quantile(by_row, quantiles, axis=1)
        found |= {f"q{100 * q:02g}": row for q, row in zip(quantiles, levels, strict=True)}
        suffix = f"_{k}" if values.shape[2] > 1 else ""
        columns |= {name + suffix: column for name, column in found.items()}
    if changed is not None:
        columns["class_change"] = changed.mean(axis=0)
    return pd.DataFrame(columns)
