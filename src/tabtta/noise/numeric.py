"""The law of numeric noise: shift a value's score, and read the result back as a value.

A value in bin ``c`` has the score ``scores[c]``. Shifted upward, it becomes the last training
value whose interval it has reached, if that is above itself; likewise downward. So a move always
ends on a training value or nowhere, and for a fixed shift it is monotone in the value.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import betaincinv, ndtri

from tabtta._utils.jit import kernel
from tabtta._utils.simd import where
from tabtta._utils.typing import Array
from tabtta.columns.schema import Numeric

ScaleName = Literal["rank", "std"]

# Shifts have the triweight density, which at unit variance ends three units from zero.
REACH = 3.0
_SEARCHES = 256


def unit_shifts(uniform: Array) -> Array:
    """Turn uniform draws into triweight ones. The triweight is a stretched Beta(4, 4)."""
    distinct, place = np.unique(uniform, return_inverse=True)
    shifts: Array = REACH * (2 * betaincinv(4, 4, distinct) - 1)
    return shifts[place].reshape(uniform.shape)


@kernel
def triweight_cdf(u: Any) -> Any:
    """The chance of a shift below ``u * REACH``: 1/2 + (35u - 35u³ + 21u⁵ - 5u⁷) / 32.

    `u` is a float32, or a vector of them.
    """
    f = np.float32
    u = where(u > f(-1), u, f(-1))
    u = where(u < f(1), u, f(1))
    v = u * u
    return f(0.5) + u * (f(35 / 32) + v * (f(-35 / 32) + v * (f(21 / 32) + v * f(-5 / 32))))


@kernel
def count_below(ordered: Array, x: float) -> int:
    """How many entries of a non-empty ordered array are below x, without a branch to mispredict."""
    start, size = np.uint64(0), np.uint64(len(ordered))
    while size > 1:
        half = size >> np.uint64(1)
        start += half * np.uint64(ordered[start + half - np.uint64(1)] < x)
        size -= half
    return int(np.int64(start) + (ordered[start] < x))


@kernel
def locate(values: Array, x: Array, bins: Array) -> None:
    """Find the bin of each x: 2k + 1 if it is ``values[k]``, and 2k in the gap below that."""
    if len(x) == 1:
        below = count_below(values, x[0])
        bins[0] = 2 * below + (values[min(below, len(values) - 1)] == x[0])
        return
    # Many binary searches take each step together, so that no load waits for the one before.
    found = np.empty(min(len(x), _SEARCHES), np.uint32)
    for first in range(0, len(x), _SEARCHES):
        block, out = x[first : first + _SEARCHES], bins[first : first + _SEARCHES]
        for i in range(len(block)):
            found[i] = 0
        size = len(values)
        while size > 1:
            half = np.uint32(size >> 1)
            ahead = values[half:]
            for i in range(len(block)):
                found[i] += half * np.uint32(ahead[found[i]] <= block[i])
            size -= size >> 1
        for i in range(len(block)):
            nearest = values[found[i]]
            out[i] = 2 * np.int64(found[i]) + (block[i] >= nearest) + (block[i] > nearest)


@dataclass(frozen=True)
class Scale:
    """Where a column's bins lie on the line along which noise acts."""

    scores: Array  # (2m + 1,), one for each bin
    lower: Array  # (m,): each training value owns the scores from `lower` to `upper`
    upper: Array

    def destinations(self, bins: Array, shifts: Array, stay: int) -> Array:
        """The training value that each bin moves to (shifts, bins), or ``stay``."""
        score = self.scores[bins] + shifts[:, None]
        up = np.searchsorted(self.lower, score, side="right") - 1
        down = np.searchsorted(self.upper, score, side="left")
        return np.where(2 * up + 1 > bins, up, np.where(2 * down + 1 < bins, down, stay))


def make_scale(variable: Numeric, name: ScaleName) -> Scale:
    return _rank_scale(variable) if name == "rank" else _std_scale(variable)


def _rank_scale(variable: Numeric) -> Scale:
    """Normal scores: a bin lies at Φ⁻¹ of its mid-rank, and a value owns its rank interval."""
    mass = variable.mass / variable.mass.sum()
    top = np.cumsum(mass)
    edges = ndtri(top[:-1])
    return Scale(ndtri(top - mass / 2), edges[0::2].copy(), edges[1::2].copy())


def _std_scale(variable: Numeric) -> Scale:
    """Standard deviations: a value owns only its own point, and a gap lies at its middle."""
    points = (variable.values - variable.values[len(variable.values) // 2]) / variable.std
    scores = np.empty(2 * len(points) + 1)
    scores[1::2] = points
    scores[2:-1:2] = (points[:-1] + points[1:]) / 2
    scores[0], scores[-1] = points[0] - 1, points[-1] + 1
    return Scale(scores, points, points)
