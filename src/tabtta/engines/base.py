"""What every engine offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.schema import Schema
from tabtta.columns.table import Table
from tabtta.engines.feature_map import FeatureMap
from tabtta.engines.smoothing import Smoothing
from tabtta.models.outputs import Outputs
from tabtta.models.view import ModelView
from tabtta.trees.shrinkage import shrink

EngineName = Literal["sampled", "exact", "baked", "members"]
Average = Literal["mean", "median", "vote"] | Callable[[Array], Array]
Run = Callable[[Any, int], Array]  # from prepared rows and a number of threads to raw output

_TREE_CHUNK_CELLS = 1 << 24
_TREE_CHUNK_ROWS = 1 << 16


@dataclass(frozen=True)
class Averaging:
    """How the noise is averaged over, where that is not in closed form."""

    n_copies: int = 16
    average: Average = "mean"
    original_weight: float = 0.0
    n_draws: int | None = None  # baked copies of each tree; the baked engine resolves None


@dataclass(frozen=True)
class Configured:
    """An engine at one smoothing. It keeps nothing that only a search would need."""

    prepare: Callable[[Table], Any]
    run: Run
    finish: Callable[[Array], Array] | None
    chunk_rows: int
    is_self_contained: bool  # it runs none of the user's code, so threads may share it

    def __call__(self, prepared: Any, n_threads: int = 1) -> Array:
        raw = self.run(prepared, n_threads)
        return self.finish(raw) if self.finish else raw


class Engine(ABC):
    """One model, ready to be averaged at any smoothing."""

    name: ClassVar[EngineName]
    is_cheap: ClassVar[bool] = True  # a smoothing costs about one plain prediction
    prepare: Callable[[Table], Any]  # the part of a prediction that no smoothing changes
    chunk_rows: int
    is_self_contained = False

    def __init__(self, view: ModelView, schema: Schema, averaging: Averaging, reason: str) -> None:
        self.view, self.schema, self.averaging, self.reason = view, schema, averaging, reason
        self._shrunk: tuple[float, Array] | None = None

    @property
    def outputs(self) -> Outputs:
        """The layout of what the engine returns."""
        return self.view.outputs

    @property
    def can_shrink(self) -> bool:
        return self.view.tree_model is not None

    @property
    def is_monotone(self) -> bool:
        return self.view.is_monotone

    def configure(self, smoothing: Smoothing) -> Configured:
        calibration = smoothing.calibration
        finish = calibration if calibration and calibration.placement == "output" else None
        run = self._run(smoothing)
        return Configured(self.prepare, run, finish, self.chunk_rows, self.is_self_contained)

    @abstractmethod
    def _run(self, smoothing: Smoothing) -> Run:
        """The average, before any calibration of the output."""

    def leaf_values(self, smoothing: Smoothing) -> Array:
        """`Trees.value` after shrinkage or a refit, and after any calibration of the leaves."""
        assert self.view.tree_model is not None
        trees, calibration = self.view.tree_model.trees, smoothing.calibration
        value = trees.value if smoothing.leaves is None else smoothing.leaves
        if smoothing.shrinkage and smoothing.leaves is None:
            kept = self._shrunk  # a search tries many noises on one shrinkage
            if kept is None or kept[0] != smoothing.shrinkage:
                kept = self._shrunk = smoothing.shrinkage, shrink(trees, smoothing.shrinkage)
            value = kept[1]
        if calibration and calibration.placement == "leaves":
            leaves = np.flatnonzero(trees.feature < 0)
            value = value.copy()
            value[leaves] = calibration(value[leaves] * trees.n_trees) / trees.n_trees
        return value


class TreeEngine(Engine):
    """An engine that works on the trees themselves."""

    def __init__(
        self, view: ModelView, feature_map: FeatureMap, averaging: Averaging, reason: str
    ) -> None:
        super().__init__(view, feature_map.schema, averaging, reason)
        self.feature_map, self.prepare = feature_map, feature_map.read
        width = max(len(self.schema.columns), feature_map.model.n_features)
        self.chunk_rows = min(_TREE_CHUNK_ROWS, max(64, _TREE_CHUNK_CELLS // width))
        self.is_self_contained = not view.steps or feature_map.read.shortcut is not None
