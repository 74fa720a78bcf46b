"""The law of categorical noise: with some chance, redraw the level from fixed frequencies."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.schema import Category, Dummies

CategoryLaw = Literal["redraw", "flip"]

FLIP_FREQUENCIES = np.array([0.5, 0.5])
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Redraw:
    """The chance of ending in a set is ``(1 - rate) * [started in it] + rate * frequency``."""

    rate: float
    frequencies: Array

    def chance_of_change(self, shares: Array) -> float:
        """How often the level changes, over rows whose levels have these shares."""
        return float(self.rate * (1 - shares @ self.frequencies))

    def levels(self, uniform: Array, own: Array | None = None) -> Array:
        """The new level for each stratified draw, or -1 where the level is kept.

        Given the rows' own levels the result is (draws, rows), and each own level starts at a
        different point of the frequencies: otherwise few copies would send all rows to one level.
        Two levels share their points, which keeps a model monotone in a 0/1 column.
        """
        redrawn = uniform < self.rate
        point = uniform * (len(uniform) / max(1, int(redrawn.sum())))
        if own is not None:
            start = own * _GOLDEN * (len(self.frequencies) > 2)
            point, redrawn = (point[:, None] + start) % 1, redrawn[:, None]
        top = np.cumsum(self.frequencies)
        return np.where(redrawn, np.searchsorted(top / top[-1], point, side="right"), -1)


def make_redraw(variable: Category | Dummies, beta: float, law: CategoryLaw) -> Redraw:
    if law == "flip" and isinstance(variable, Dummies):
        # A fair redraw changes a 0/1 value half of the time.
        return Redraw(min(1.0, 2 * beta), FLIP_FREQUENCIES)
    return Redraw(beta, variable.frequencies)
