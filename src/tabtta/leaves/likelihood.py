"""A model's own loss, on a scale where a difference of 1 is about what chance gives."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tabtta._utils.typing import Array
from tabtta.losses import Loss
from tabtta.models.outputs import Outputs

_TINY = 1e-300


@dataclass(frozen=True)
class Likelihood:
    loss: Loss
    outputs: Outputs
    y: Array  # class positions, or values as (rows, outputs)
    weight: Array  # the rows' own, times their classes'
    scale: Array | float = 1.0  # for each output

    def __call__(self, margins: Array) -> tuple[Array, Array]:
        """The gradient and the curvature in the margins, both (rows, outputs)."""
        link = self.outputs.link, self.outputs.link_scale
        gradient, curvature = self.loss.derivatives(self.y, margins, *link)
        weight = self.weight[:, None] * self.scale
        return gradient * weight, curvature * weight

    def scaled_at(self, margins: Array) -> Self:
        """So that the gradient's variance is the curvature, as it is for a true likelihood."""
        gradient, curvature = self(margins)
        return replace(self, scale=self.scale * self.mean(curvature) / self.mean(gradient**2))

    def mean(self, by_row: Array) -> Array:
        """For each output, above zero. Classes share one, as a rare class's own is unsteady."""
        means: Array = by_row.mean(axis=0).clip(_TINY, None)
        return np.full_like(means, means.mean()) if self.loss.classifies else means
