"""Everything that an engine needs to know besides the model."""

from dataclasses import dataclass, replace

from tabtta._utils.typing import Array
from tabtta.calibration.maps import Calibration
from tabtta.noise.law import Noise


@dataclass(frozen=True, eq=False)
class Smoothing:
    noise: Noise
    shrinkage: float = 0.0
    calibration: Calibration | None = None
    # One model's refitted `Trees.value`, which stands in for its own and for any shrinkage.
    leaves: Array | None = None

    def without_noise(self) -> "Smoothing":
        return replace(self, noise=self.noise.at(0 * self.noise.strengths))

    def plain(self) -> "Smoothing":
        """The model itself."""
        return Smoothing(self.without_noise().noise)

    @property
    def changes_leaves(self) -> bool:
        on_leaves = self.calibration is not None and self.calibration.placement == "leaves"
        return bool(self.shrinkage) or on_leaves or self.leaves is not None

    @property
    def is_plain(self) -> bool:
        """Whether this is the model itself."""
        return not (self.noise.strengths.any() or self.changes_leaves or self.calibration)
