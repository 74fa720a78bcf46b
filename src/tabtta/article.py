"""The recipe of N. Kozodoi's article on test-time augmentation for tabular data (2021)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.data import require_usable
from tabtta.columns.schema import align, listing
from tabtta.columns.table import Change, Table, as_table
from tabtta.engines.sampled import chunks, rows_per_chunk
from tabtta.models.hints import is_fitted, read_hints
from tabtta.noise.categorical import FLIP_FREQUENCIES, Redraw
from tabtta.plans.build import in_model_order
from tabtta.plans.options import (
    MAX_COPIES,
    find_columns,
    require_count,
    require_number,
)
from tabtta.preprocessing.pipelines import private_copy


def predict_proba_with_tta(
    data: Any,
    model: Any,
    dummies: Any = None,
    num_tta: int = 4,
    alpha: float = 0.01,
    beta: float = 0.01,
    seed: int = 0,
    *,
    reference: Any = None,
) -> Array:
    """Average a classifier's probabilities over the rows and noisy copies of them.

    This is the article's recipe, kept as a baseline; `tabtta.wrap` is the one to deploy. Here a
    prediction depends on the other rows, and a copy need not be a valid row.

    Parameters
    ----------
    data : data frame, array or sparse matrix
    model : fitted classifier with ``predict_proba``
    dummies : column names or positions, optional
        The 0/1 columns to flip. Boolean columns always count as dummies.
    num_tta : int
        The number of copies.
    alpha : float
        Every other numeric column gets ``alpha * std * N(0, 1)`` added.
    beta : float
        The chance that a dummy is flipped.
    seed : int
    reference : table, optional
        The rows to take ``std`` from, in place of ``data``.

    Returns
    -------
    array of shape (n_rows, n_classes)

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> predict_proba_with_tta(X, GaussianNB().fit(X, y)).shape
    (150, 3)
    """
    if not hasattr(model, "predict_proba"):
        raise TypeError(f"model needs predict_proba, and a {type(model).__name__} has none.")
    if not is_fitted(model):
        raise ValueError(f"The {type(model).__name__} is not fitted. Fit it first.")
    arguments = (dummies, num_tta, alpha, beta, seed, reference)
    return predict_with_recipe(data, model.predict_proba, *arguments)


def predict_with_recipe(
    data: Any, predict: Callable[[Any], Any], dummies: Any, num_tta: int, alpha: float,
    beta: float, seed: int, reference: Any = None,
) -> Array:  # fmt: skip
    """The recipe around any predict method."""
    require_count("num_tta", num_tta, 0, MAX_COPIES)
    require_number("alpha", alpha, np.inf)
    require_number("beta", beta, 1.0)
    given, model = as_table(data), getattr(predict, "__self__", None)
    require_usable(given, "data")
    names = [column.name for column in given.columns()]
    declared = {names[j] for j in find_columns(names, "dummies", dummies)}
    table = in_model_order(model, given)
    hints = read_hints(model, table.names, table.shape[1])
    table = as_table(table.native, absent_is_missing=hints.absent_is_missing)

    columns = table.columns()
    flipped = [j for j, c in enumerate(columns) if c.name in declared or c.dtype == "boolean"]
    still = {*flipped, *hints.categorical}
    shifted = [
        j for j, c in enumerate(columns) if c.dtype in ("float", "integer") and j not in still
    ]
    if bad := [columns[j].name for j in flipped if not _is_dummy(table, j)]:
        raise ValueError(f"dummies names {listing(bad)}, which must hold only 0s and 1s.")
    if not (num_tta and ((alpha and shifted) or (beta and flipped))):
        return np.asarray(predict(private_copy(table.native)))
    shifted = shifted if alpha else []
    widths = alpha * _deviations(table, reference, shifted)

    generator, flip = np.random.default_rng(seed), Redraw(2 * beta, FLIP_FREQUENCIES)
    averages = []
    for chunk in chunks(table, rows_per_chunk(table.shape[1], num_tta + 1)):
        shape = (num_tta + 1, len(chunk))
        picks = np.arange(shape[0] * shape[1]).reshape(shape)
        changes = {}
        for j, x, width in zip(shifted, chunk.numbers(shifted), widths, strict=True):
            noise = np.vstack([np.zeros(len(x)), generator.standard_normal((num_tta, len(x)))])
            changes[j] = Change((x + width * noise).ravel(), picks)
        for j, x in zip(flipped, chunk.numbers(flipped), strict=True):
            flips = generator.random(shape) < flip.chance_of_change(FLIP_FREQUENCIES)
            flips[0] = False
            own = 2 + np.arange(len(x))
            changes[j] = Change(np.array([False, True]), np.where(flips & (x == x), x == 0, own))
        predicted = np.asarray(predict(chunk.stack(shape[0], changes)), dtype=np.float64)
        averages.append(predicted.reshape(*shape, *predicted.shape[1:]).mean(axis=0))
    return np.concatenate(averages)


def _is_dummy(table: Table, position: int) -> bool:
    return set(table.factorize(position)[1]) <= {0, 1}


def _deviations(table: Table, reference: Any, positions: list[int]) -> Array:
    rows = table
    if reference is not None:
        rows = align(as_table(reference), table.names, table.shape[1], "the model", "reference")
    if positions and len(rows) < 2:
        raise ValueError(
            f"A standard deviation needs at least 2 rows, and there are {len(rows)}. "
            "Pass reference=X_train to take it from the training rows."
        )
    finite = (x[np.isfinite(x)] for j in positions for x in rows.numbers([j]))
    return np.array([x.std(ddof=1) if len(x) > 1 else 0.0 for x in finite])
