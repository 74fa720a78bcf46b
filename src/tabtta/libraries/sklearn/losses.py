"""The losses of scikit-learn's estimators."""

from collections.abc import Callable
from typing import Any

from tabtta.libraries.base import CUSTOM_LOSS, not_understood
from tabtta.losses import Loss

_SQUARED, _ABSOLUTE = Loss("squared_error"), Loss("quantile", 0.5)
_Rule = Callable[[Any], Loss]


def _tweedie(model: Any) -> Loss:
    if model.power < 0:
        return not_understood(f"a Tweedie power of {model.power:g}")
    return Loss("tweedie", float(model.power)) if model.power else _SQUARED


def _insensitive(model: Any) -> Loss:
    return Loss("insensitive", float(model.epsilon))


_BY_CLASS: dict[str, _Rule] = {
    "PoissonRegressor": lambda _: Loss("tweedie", 1.0),
    "GammaRegressor": lambda _: Loss("tweedie", 2.0),
    "TweedieRegressor": _tweedie,
    "HuberRegressor": lambda model: Loss("huber", float(model.epsilon * model.scale_)),
    "QuantileRegressor": lambda model: Loss("quantile", float(model.quantile)),
    "SVR": _insensitive,
    "NuSVR": lambda _: not_understood("a tube whose width it does not keep"),
}
# By the value of `loss`, or of a forest's `criterion`.
_BY_NAME: dict[str, _Rule] = {
    "absolute_error": lambda _: _ABSOLUTE,
    "epsilon_insensitive": _insensitive,
    "poisson": lambda _: Loss("tweedie", 1.0),
    "gamma": lambda _: Loss("tweedie", 2.0),
    "huber": lambda model: Loss("huber", getattr(model, "epsilon", None)),
    "quantile": lambda model: Loss("quantile", getattr(model, "quantile", None) or model.alpha),
}


def loss_of(model: Any, classifies: bool) -> Loss:
    names = [cls.__name__ for cls in type(model).__mro__ if cls.__module__.startswith("sklearn.")]
    given = getattr(model, "loss", getattr(model, "criterion", "")) if names else ""
    if not isinstance(given, str):
        return CUSTOM_LOSS
    if classifies:
        return Loss("exponential" if given == "exponential" else "log_loss")
    rule = next((_BY_CLASS[name] for name in names if name in _BY_CLASS), _BY_NAME.get(given))
    return rule(model) if rule else _SQUARED
