"""Everything that an engine needs to know besides the model."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, softmax

from tabtta._typing import Array
from tabtta.noise.law import Noise


@dataclass(frozen=True)
class Calibration:
    """An increasing affine map of margins or values, or of the log-odds of probabilities.

    No map of log-odds moves a pure leaf, so probabilities are then also multiplied by ``keep``, and
    the rest is shared out as ``rest``.
    """

    slope: float
    intercept: tuple[float, ...]
    keep: float = 1.0
    rest: tuple[float, ...] = (0.0,)

    def of_values(self, raw: Array) -> Array:
        return np.asarray(raw * self.slope + np.array(self.intercept))

    def of_probabilities(self, probability: Array) -> Array:
        probability = probability.clip(0, 1)
        if probability.shape[1] == 1:
            mapped = expit(self.of_values(logit(probability)))
        else:
            with np.errstate(divide="ignore"):
                mapped = softmax(self.of_values(np.log(probability)), axis=1)
        return np.asarray(self.keep * mapped + np.array(self.rest))


@dataclass(frozen=True, eq=False)
class Setting:
    noise: Noise
    shrinkage: float = 0.0
    calibration: Calibration | None = None

    def without_noise(self) -> "Setting":
        return replace(self, noise=self.noise.at(0 * self.noise.strengths))

    def plain(self) -> "Setting":
        """The model itself."""
        return Setting(self.without_noise().noise)

    @property
    def is_plain(self) -> bool:
        """Whether this setting is the model itself."""
        return not (self.noise.strengths.any() or self.shrinkage or self.calibration)
