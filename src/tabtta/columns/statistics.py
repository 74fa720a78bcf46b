"""The weighted distribution of one column."""

import hashlib

import numpy as np
from scipy.special import ndtr, ndtri

from tabtta._utils.typing import Array
from tabtta.columns.schema import Numeric, is_fixed

MAX_VALUES = 1024
# The share of the rank line that is set aside, evenly, for values not seen at fit.
UNSEEN_SHARE = 0.01


def describe_numbers(
    name: str, column: int, x: Array, weight: Array, special: tuple[float, ...]
) -> Numeric | None:
    """The column's distribution, or None if it has fewer than two ordinary values."""
    ordinary = ~is_fixed(x, special)
    values, place = np.unique(x[ordinary] + 0.0, return_inverse=True)
    if len(values) < 2:
        return None
    share = np.bincount(place, weight[ordinary]) / weight[ordinary].sum()
    size = np.abs(values).max()  # squares of very large values would overflow
    std = size * float(np.sqrt(np.cov(values / size, aweights=share, ddof=0)))

    kept = _thin(share)
    bins = 2 * np.searchsorted(kept, np.arange(len(values)))
    bins[kept] += 1
    mass = np.bincount(bins, share, 2 * len(kept) + 1) * (1 - UNSEEN_SHARE)
    mass[::2] += UNSEEN_SHARE / (len(kept) + 1)
    # Seven digits keep a plan short, and make sums taken in another order agree.
    digits = 10.0 ** np.minimum(6 - np.floor(np.log10(mass + 1e-300)), 22)
    mass = np.maximum(np.round(mass * digits), 1) / digits
    return Numeric(name, (column,), values[kept], mass, std, special)


def digest(array: Array) -> bytes:
    """A key that only equal columns share."""
    return hashlib.sha1(array.tobytes(), usedforsecurity=False).digest()


def _thin(share: Array) -> Array:
    """At most `MAX_VALUES` values, evenly spaced in normal scores. Frequent values always stay."""
    if len(share) <= MAX_VALUES:
        return np.arange(len(share))
    reach = -ndtri(0.5 / len(share))
    grid = ndtr(np.linspace(-reach, reach, MAX_VALUES - 2))
    inner = np.searchsorted(np.cumsum(share), grid).clip(0, len(share) - 1)
    return np.unique(np.concatenate([[0], inner, [len(share) - 1]]))


def suspected_codes(variable: Numeric) -> tuple[float, ...]:
    """Values at either end that look like codes: repeated, of a usual form, and set apart."""
    values, mass = variable.values, variable.mass[1::2]
    found: list[float] = []
    for sign in (1, -1):
        ordered, shares = (sign * values)[::sign], mass[::sign]
        for count in (3, 2, 1):
            rest, tail = ordered[:-count], sign * ordered[-count:]
            if len(rest) < 3 or not all(map(_looks_like_code, tail)):
                continue
            apart = ordered[-count] - rest[-1] > max(rest[-1] - rest[0], 3 * np.diff(rest).max())
            below_zero = sign < 0 and rest[-1] <= 0 and len(rest) > 20
            if (apart or below_zero) and shares[-count:].sum() > 2 * mass.min():
                found += tail.tolist()
                break
    return tuple(sorted(found))


def _looks_like_code(value: float) -> bool:
    digits = f"{abs(value):.0f}"
    nines = len(digits) > 1 and set(digits[:-1]) == {"9"}
    return value == round(value) and (nines or -10 < value < 0)
