"""How strongly the counts in a tree's leaves tie it to a given table.

In every function `recorded` is what the model stored for each leaf, and `found` is how many of
the table's rows end there. Evidence is in nats: 7 is odds of about a thousand to one.
"""

import numpy as np
from scipy.special import betainc, gammainc, gammaln, xlog1py, xlogy

from tabtta._utils.typing import Array

# Jeffreys' prior on a leaf's share of rows, which keeps empty leaves possible.
_PRIOR = 0.5


def containment(recorded: Array, found: Array) -> float:
    """-log of the chance that fresh rows would put at least the recorded rows in every leaf."""
    share = recorded.sum() / found.sum()
    recorded = recorded[recorded > 0]
    if len(recorded) < 2:
        return 0.0
    # Given that the totals agree, the last leaf is no news.
    return float(-np.log(betainc(recorded, recorded + _PRIOR, 1 / (1 + share)))[1:].sum())


def subsample(recorded: Array, found: Array) -> float:
    """Log odds that the recorded rows are a uniform draw from the table, against independent.

    Given a leaf's recorded rows, its other rows are negative binomial in the first case, and all
    its rows are in the second.
    """
    share = recorded.sum() / found.sum()

    def log_odds(recorded: Array, found: Array) -> float:
        shape = recorded + _PRIOR
        drawn = _log_negative_binomial(found - recorded, shape, share)
        return float((drawn - _log_negative_binomial(found, shape, share / (1 + share))).sum())

    return log_odds(recorded, found) - log_odds(recorded.sum(), found.sum())


def proportionality(recorded: Array, found_by_class: Array) -> float:
    """-log of the chance that fresh rows would follow the recorded weights this closely.

    Each class may have a weight of its own. Fresh counts scatter with a variance of at least
    their size, whereas training rows differ only through the spread of their own weights.
    """
    found = found_by_class.sum(axis=1)
    design, recorded, found = found_by_class[found > 0], recorded[found > 0], found[found > 0]
    if len(found) <= design.shape[1] + 1:
        design = found[:, None]
    freedom = len(found) - design.shape[1]
    if freedom < 1 or not recorded.any():
        return 0.0
    scale = 1 / np.sqrt(found)
    weights = np.linalg.lstsq(design * scale[:, None], recorded * scale)[0]
    if weights.min() <= 0:
        weights = np.full_like(weights, recorded.sum() / found.sum())
    # Counts are whole, so an exact match is no likelier than one within a rounding error.
    scatter = (recorded - design @ weights) ** 2 / (design @ weights**2) + 1 / (12 * found)
    return float(-np.log(max(gammainc(freedom / 2, scatter.sum() / 2), 1e-300)))


def _log_negative_binomial(k: Array, shape: Array, p: float) -> Array:
    ways = gammaln(k + shape) - gammaln(shape) - gammaln(k + 1)
    return np.asarray(ways + xlogy(shape, p) + xlog1py(k, -p))
