"""How large an export is, and how closely it follows its wrapper."""

from dataclasses import dataclass

import numpy as np

from tabtta._utils.typing import Array


@dataclass(frozen=True)
class ExportReport:
    """The differences are between predictions: probabilities, or a regressor's values."""

    n_draws: int  # for each of the model's trees
    n_trees: int
    n_nodes: int
    plain_trees: int
    plain_nodes: int
    gap: float  # the root mean square difference over the standard deviation of the predictions
    mean_difference: float
    largest_difference: float
    n_rows: int  # on which those were taken

    def __str__(self) -> str:
        size = (
            f"{self.n_trees:,} trees ({self.n_trees / self.plain_trees:.1f} times the model's) and "
            f"{self.n_nodes:,} nodes ({self.n_nodes / self.plain_nodes:.1f} times), from "
            f"{self.n_draws} draw{'s' * (self.n_draws > 1)} a tree"
        )
        if not self.gap:
            return f"{size}. It predicts as the wrapper does."
        return (
            f"{size}. Its gap from the wrapper is {self.gap:.3f} standard deviations on "
            f"{self.n_rows:,} rows: predictions differ by {self.mean_difference:.2g} on average, "
            f"and by {self.largest_difference:.2g} at most."
        )


def gap(found: Array, wanted: Array) -> float:
    error, variance = np.mean((found - wanted) ** 2), wanted.var(axis=0).mean()
    return float(np.sqrt(error / variance)) if variance else np.inf if error else 0.0
