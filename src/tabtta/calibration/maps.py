"""The two maps of raw output, and where each is applied."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from scipy.special import expit, logit, softmax

from tabtta._utils.typing import Array

# A map on the leaves is applied to each tree of a forest, before the average.
Placement = Literal["output", "leaves"]


@dataclass(frozen=True)
class Line:
    """``slope * x + intercept``, with an intercept for each output."""

    slope: float
    intercept: tuple[float, ...]
    placement: Placement = "output"
    # For each output, the range out of which the line never takes a value.
    bounds: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    # Set where the raw output is probabilities: x is then their log-odds. No line there moves a
    # pure leaf, so the result is multiplied by the first of these, and the second is added.
    blend: tuple[float, tuple[float, ...]] | None = None

    @property
    def width(self) -> int:
        return len(self.intercept)

    def __call__(self, raw: Array) -> Array:
        if self.blend is not None:
            keep, rest = self.blend
            return np.asarray(keep * self._in_log_odds(raw.clip(0, 1)) + np.array(rest))
        if self.bounds is None:
            return self._affine(raw)
        low, high = self.bounds
        return np.asarray(self._affine(raw).clip(np.minimum(raw, low), np.maximum(raw, high)))

    def _affine(self, x: Array) -> Array:
        return np.asarray(x * self.slope + np.array(self.intercept))

    def _in_log_odds(self, probability: Array) -> Array:
        if probability.shape[1] == 1:
            return np.asarray(expit(self._affine(logit(probability))))
        with np.errstate(divide="ignore"):
            return np.asarray(softmax(self._affine(np.log(probability)), axis=1))


@dataclass(frozen=True)
class QuantileMap:
    """For each column of probabilities, straight lines between knots that run from 0 to 1.

    Two classes have one column, that of the second. More are then divided by their sum.
    """

    inputs: tuple[tuple[float, ...], ...]  # strictly increasing
    outputs: tuple[tuple[float, ...], ...]
    placement: ClassVar[Placement] = "output"

    def __post_init__(self) -> None:
        if not all(len(x) == len(y) > 1 and (np.diff(x) > 0).all() for x, y in self.knots):
            raise ValueError("the knots of the quantile map are out of order")

    @property
    def width(self) -> int:
        return len(self.inputs)

    @property
    def slope(self) -> float:
        """The mean rise over the middle half of the knots."""
        rises = [
            np.ptp(np.quantile([x, y / y[-1]], [0.25, 0.75], axis=1), axis=0) for x, y in self.knots
        ]
        return float(np.mean([y / x for x, y in rises]))

    @cached_property
    def knots(self) -> list[tuple[Array, Array]]:
        return [(np.array(x), np.array(y)) for x, y in zip(self.inputs, self.outputs, strict=True)]

    def __call__(self, raw: Array) -> Array:
        mapped = np.empty(raw.shape)
        for k, knots in enumerate(self.knots):
            mapped[:, k] = np.interp(raw[:, k], *knots)
        return mapped if raw.shape[1] == 1 else mapped / mapped.sum(axis=1, keepdims=True)


Calibration = Line | QuantileMap
