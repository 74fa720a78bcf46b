"""The losses that models are trained on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import expit, softmax, xlogy

from tabtta._utils.typing import Array

LossName = Literal[
    "log_loss", "exponential", "squared_error", "quantile", "expectile", "huber", "pseudo_huber",
    "fair", "log_cosh", "mape", "squared_log", "power", "tweedie", "insensitive", "unknown",
]  # fmt: skip
_TINY = 1e-12


@dataclass(frozen=True)
class Loss:
    """A loss by name. Those of classifiers are both measured as log-loss."""

    name: LossName
    # Which quantile or expectile, a power, or the error at which a loss bends or starts.
    parameter: float | None = None
    reason: str = ""  # why it is unknown

    @classmethod
    def unknown(cls, reason: str) -> "Loss":
        return cls("unknown", reason=reason)

    @property
    def is_known(self) -> bool:
        return self.name != "unknown"

    @property
    def classifies(self) -> bool:
        return self.name in ("log_loss", "exponential")

    @property
    def aims_at_mean(self) -> bool:
        return self.name in ("squared_error", "tweedie")

    @property
    def label(self) -> str:
        if self.classifies:
            return "log-loss"
        special = _LABELS.get((self.name, self.parameter))
        return special or _RULES[self.name].label.format(self.parameter)

    def settled(self, y: Array, prediction: Array) -> "Loss":
        """With a fixed bend, where the model adapts it: the ninth decile of these errors."""
        if self.name != "huber" or self.parameter is not None:
            return self
        return replace(self, parameter=max(float(np.quantile(np.abs(y - prediction), 0.9)), _TINY))

    def __call__(self, y: Array, prediction: Array) -> Array:
        """Each row's log-loss from class positions and probabilities, or each value's loss."""
        if self.classifies:
            return np.asarray(-np.log(np.maximum(prediction[np.arange(len(y)), y], _TINY)))
        return np.asarray(_RULES[self.name].value(y, prediction, self.parameter))

    def derivatives(
        self, y: Array, margin: Array, link: str = "identity", link_scale: float = 1.0
    ) -> tuple[Array, Array]:
        """The gradient in the margin (rows, outputs), and a positive curvature for a Newton step.

        A regression's curvature is that of the parabola which touches the loss and has its bottom
        at `y`, so it also exists where the loss has a kink.
        """
        z = margin * link_scale
        if self.classifies:
            truth = y[:, None] == (np.arange(z.shape[1]) if z.shape[1] > 1 else 1)
            if self.name == "exponential":
                sign = 2.0 * truth - 1
                each = np.exp(np.minimum(-sign * z / 2, 50))
                return -sign * each * link_scale / 2, each * link_scale**2 / 4
            p = softmax(z, axis=1) if link == "softmax" else expit(z)
            return (p - truth) * link_scale, p * (1 - p) * link_scale**2
        p = np.exp(z) if link == "exp" else expit(z) if link == "sigmoid" else z
        rise = link_scale * (p if link == "exp" else p * (1 - p) if link == "sigmoid" else 1.0)
        pull = _RULES[self.name].pull(y, p, self.parameter) * np.ones_like(p)
        return pull * (p - y) * rise, pull * rise**2


class _Rule(NamedTuple):
    label: str
    value: Callable[[Array, Array, Any], Any]  # of the truth, the prediction and the parameter
    pull: Callable[[Array, Array, Any], Any]  # the gradient over (prediction - truth)


def _size(y: Array, p: Array) -> Array:
    """The errors' sizes, kept off zero by a thousandth of the usual one."""
    size = np.abs(y - p)
    return np.asarray(np.maximum(size, 1e-3 * np.median(size) + _TINY))


def _side(y: Array, p: Array, quantile: float) -> Array:
    return np.where(y < p, 1 - quantile, quantile)


def _huber(y: Array, p: Array, bend: float) -> Array:
    near = np.minimum(size := np.abs(y - p), bend)
    return np.asarray(near * (size - near / 2))


def _log_gap(y: Array, p: Array) -> Array:
    return np.asarray(np.log1p(np.maximum(p, 1e-6 - 1)) - np.log1p(y))


def _deviance(y: Array, p: Array, power: float) -> Array:
    if power:
        p = np.maximum(p, _TINY)
    if power == 1:
        return np.asarray(2 * (xlogy(y, y / p) - y + p))
    if power == 2:
        return np.asarray(2 * (np.log(p / np.maximum(y, _TINY)) + y / p - 1))
    a, b = 1 - power, 2 - power
    return np.asarray(2 * (y**b / (a * b) - y * p**a / a + p**b / b))


_RULES: dict[LossName, _Rule] = {
    "squared_error": _Rule("squared error", lambda y, p, _: (y - p) ** 2, lambda y, p, _: 2.0),
    "quantile": _Rule(
        "pinball loss at {:g}",
        lambda y, p, quantile: _side(y, p, quantile) * np.abs(y - p),
        lambda y, p, quantile: _side(y, p, quantile) / _size(y, p),
    ),
    "expectile": _Rule(
        "expectile loss at {:g}",
        lambda y, p, quantile: _side(y, p, quantile) * (y - p) ** 2,
        lambda y, p, quantile: 2 * _side(y, p, quantile),
    ),
    "huber": _Rule("Huber loss", _huber, lambda y, p, c: np.minimum(1, c / _size(y, p))),
    "pseudo_huber": _Rule(
        "pseudo-Huber loss",
        lambda y, p, c: c * (np.hypot(c, y - p) - c),
        lambda y, p, c: c / np.hypot(c, y - p),
    ),
    "fair": _Rule(
        "fair loss",
        lambda y, p, c: c * np.abs(y - p) - c**2 * np.log1p(np.abs(y - p) / c),
        lambda y, p, c: c / (c + np.abs(y - p)),
    ),
    "insensitive": _Rule(
        "error beyond {:g}",
        lambda y, p, tube: np.maximum(np.abs(y - p) - tube, 0),
        lambda y, p, tube: (np.abs(y - p) > tube) / _size(y, p),
    ),
    "log_cosh": _Rule(
        "log-cosh loss",
        lambda y, p, _: np.logaddexp(y - p, p - y) - np.log(2),
        lambda y, p, _: np.tanh(size := _size(y, p)) / size,
    ),
    # LightGBM and CatBoost both divide by at least one.
    "mape": _Rule(
        "MAPE",
        lambda y, p, _: np.abs(y - p) / np.maximum(1, np.abs(y)),
        lambda y, p, _: 1 / (_size(y, p) * np.maximum(1, np.abs(y))),
    ),
    "squared_log": _Rule(
        "squared log error",
        lambda y, p, _: _log_gap(y, p) ** 2,
        lambda y, p, _: 2 * np.abs(_log_gap(y, p)) / (np.maximum(1 + p, 1e-6) * _size(y, p)),
    ),
    "power": _Rule(
        "error to the power {:g}",
        lambda y, p, q: np.abs(y - p) ** q,
        lambda y, p, q: q * _size(y, p) ** (q - 2),
    ),
    "tweedie": _Rule(
        "Tweedie deviance at {:g}", _deviance, lambda y, p, q: 2 * np.maximum(p, _TINY) ** -q
    ),
}
_LABELS: dict[tuple[LossName, float | None], str] = {
    ("tweedie", 1): "Poisson deviance",
    ("tweedie", 2): "gamma deviance",
}
