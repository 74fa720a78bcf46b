"""The scale on which a regressor learnt its target."""

import copy
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor

from tabtta._utils.typing import Array
from tabtta.losses import Loss
from tabtta.preprocessing.pipelines import is_pipeline, unwrap


def without_transform(model: Any) -> tuple[Any, Any]:
    """The model on its own scale, and any ``TransformedTargetRegressor`` that it ends in."""
    inner = unwrap(model)
    if type(inner) is TransformedTargetRegressor:
        return inner.regressor_, inner
    if is_pipeline(inner):
        name, last = inner.steps[-1]
        last, back = without_transform(last)
        if back is not None:
            inner = copy.copy(inner)
            inner.steps = [*inner.steps[:-1], (name, last)]
            return inner, back
    return model, None


def share_a_scale(models: list[Any], sample: Any) -> bool:
    """Whether the models all transform their target, and alike. Each fold fits a scaler anew."""
    backs = [without_transform(model)[1] for model in models]
    if any(back is None for back in backs):
        return False
    if len(backs) == 1:
        return True
    values = np.reshape(models[0].predict(sample), (sample.shape[0], -1))
    with np.errstate(all="ignore"):
        first, *others = (back.transformer_.transform(values.copy()) for back in backs)
    return all(np.allclose(first, other, equal_nan=True) for other in others)


def to_own_scale(back: Any, y: Array) -> Array:
    with np.errstate(all="ignore"):
        scaled = np.asarray(back.transformer_.transform(y.reshape(len(y), -1).copy()), float)
    if not np.isfinite(scaled).all():
        raise ValueError(
            f"y holds {y[~np.isfinite(scaled).all(axis=1)][0]}, which the model's transform of its "
            "target does not take. Pass y as it was passed to the model's fit."
        )
    return scaled.reshape(len(y), -1) if y.ndim > 1 else scaled.ravel()


def from_own_scale(back: Any, values: Array) -> Array:
    """Predictions (rows, outputs) in the target's own units."""
    if back is None:
        return values
    return np.asarray(back.transformer_.inverse_transform(values.copy()), float).reshape(
        len(values), -1
    )


def floor_of(back: Any, y: Array) -> Array:
    """For each column of `y`, on the model's own scale: zero if it is never negative, or -inf."""
    zero = np.zeros((1, y.shape[1]))
    if back is not None:
        try:
            with np.errstate(all="ignore"):
                zero = np.asarray(back.transformer_.transform(zero), float).reshape(1, -1)
        except ValueError:  # the transform keeps predictions above zero by itself
            zero = zero - np.inf
    return np.where((y >= zero).all(axis=0), zero[0], -np.inf)


def require_same_scale(loss: Loss, y: Array, predicted: Array, weight: Array) -> None:
    """Refuse a target that plainly is not what the model predicts. Both are (rows, outputs)."""
    share = weight / weight.sum()
    n_rows = 1 / (share @ share)

    def deviation(values: Array) -> Array:
        return np.asarray(np.sqrt(share @ (values - share @ values) ** 2))

    mean, own = share @ y, share @ predicted
    gap, size = np.abs(mean - own), np.maximum(np.abs(mean), np.abs(own))
    apart = (gap > 4 * deviation(predicted)) & (gap > size / 2)
    apart |= (gap > 0.8 * size) & (share @ (y >= 0) > 0.9) & (own > 0)
    if loss.aims_at_mean:
        apart &= gap > 4 * deviation(y - predicted) / np.sqrt(n_rows)
    else:  # a quantile may lie far from the mean, but not beyond nearly every value
        quantile = loss.parameter if loss.name in ("quantile", "expectile") else 0.5
        assert quantile is not None
        few = 0.04 * np.array([[quantile], [1 - quantile]])
        sides = np.array([share @ (y <= predicted), share @ (y >= predicted)])
        apart &= ((sides < few) & (few * n_rows > 1)).any(axis=0) & (share @ (y == 0) < 0.5)
    for k in np.flatnonzero(apart)[:1]:
        raise ValueError(
            f"y is not what the model predicts: its mean is {mean[k]:.4g}, and that of the "
            f"predictions {own[k]:.4g}. Pass y on the scale that the model was fitted on, such as "
            "its logarithm. If it has an offset, or is a function that predicts no mean, pass "
            "a scorer of your own."
        )
