"""The table of draws that every row shares."""

import numpy as np

from tabtta._utils.typing import Array


def stratified(n_draws: int, n_variables: int, seed: int) -> Array:
    """Uniform draws (variables, draws): each row holds the midpoints of equal strata, shuffled.

    The shuffle comes from a fixed hash rather than from NumPy's generators, whose streams may
    change between releases: a saved plan must keep its predictions.
    """
    variables = np.arange(n_variables, dtype=np.uint64)[:, None]
    draws = np.arange(n_draws, dtype=np.uint64)
    keys = _mix(_mix(_mix(np.array([seed], np.uint64)) + variables) + draws)
    return (np.argsort(keys, axis=1, kind="stable") + 0.5) / n_draws


def _mix(x: Array) -> Array:
    """The SplitMix64 output function."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))
