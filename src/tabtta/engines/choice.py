"""Opening up a fitted model, and choosing its engine by a fixed rule."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from tabtta._typing import Array
from tabtta.columns.schema import Schema
from tabtta.columns.table import Table
from tabtta.engines.baked import BakedEngine
from tabtta.engines.exact import ExactEngine
from tabtta.engines.restating import Restated
from tabtta.engines.sampled import Average, Sampler, chunk_copier, rows_per_chunk
from tabtta.engines.setting import Calibration, Setting
from tabtta.models.hints import has_monotone_constraints, input_width
from tabtta.models.outputs import Outputs, own_raw
from tabtta.models.pipelines import split, transform
from tabtta.trees import TreeModel, Unreadable, check_trees, predict_raw, read_trees, shrink

EngineName = Literal["sampled", "exact", "baked"]

MIN_BAKED_TREES = 100
# The exact engine visits every node for every row; past this, sampling is faster.
MAX_EXACT_NODES = 500_000
_TREE_CHUNK_CELLS = 1 << 24
_TREE_CHUNK_ROWS = 1 << 16


@dataclass(frozen=True)
class Sampling:
    """The options of the sampled engine."""

    n_copies: int = 16
    average: Average = "mean"
    original_weight: float = 0.0


@dataclass(frozen=True)
class Runner:
    """An engine at one setting. It keeps nothing that only a search would need."""

    prepare: Callable[[Table], Any]
    run: Any  # (prepared, n_threads) -> raw output
    finish: Callable[[Array], Array] | None
    chunk_rows: int
    is_self_contained: bool = False  # it runs none of the user's code, so threads may share it

    def __call__(self, prepared: Any, n_threads: int = 1) -> Array:
        raw: Array = self.run(prepared, n_threads)
        return self.finish(raw) if self.finish else raw


class Subject:
    """A fitted model with its engine, ready to be run at any setting.

    ``sample`` is a few rows on which to check the model's trees; without it they are not read.
    """

    def __init__(
        self, model: Any, outputs: Outputs, schema: Schema, sample: Any,
        engine: EngineName | Literal["auto"], sampling: Sampling,
    ) -> None:  # fmt: skip
        self.model, self.outputs, self.schema, self.sampling = model, outputs, schema, sampling
        self.steps, self.final = split(model)
        self._width = max(len(schema.columns), input_width(self.final) or 0)
        self.tree_model: TreeModel | None = None
        self.engine: BakedEngine | ExactEngine | None = None
        self.name: EngineName = "sampled"
        self._shrunk: tuple[float, Array] | None = None
        try:
            self.tree_model = self._read(sample)
            self.reason = self._choose(self.tree_model, engine)
        except Unreadable as obstacle:
            self.reason = str(obstacle)
            if engine in ("exact", "baked"):
                raise ValueError(
                    f"engine={engine!r} cannot run this model: {obstacle}. Use engine='auto'."
                ) from None

    @property
    def can_shrink(self) -> bool:
        return self.tree_model is not None and self.tree_model.trees.count is not None

    @property
    def is_monotone(self) -> bool:
        """Whether the model was fitted under a monotone constraint."""
        return has_monotone_constraints(self.final)

    @property
    def averaged(self) -> Outputs:
        """The layout of what the engine returns."""
        if self.sampling.average != "vote":
            return self.outputs
        classes = self.outputs.classes or ()
        return Outputs((("votes", len(classes)),), classes, decided_by="votes")

    @property
    def is_forest(self) -> bool:
        return self.tree_model is not None and self.tree_model.is_forest

    @property
    def prepare(self) -> Callable[[Table], Any]:
        """The part of a prediction that no setting changes."""
        return self.engine.prepare if self.engine else _as_it_is

    def chunk_rows(self) -> int:
        if self.engine is None:
            return rows_per_chunk(self._width, self.sampling.n_copies)
        return min(_TREE_CHUNK_ROWS, max(64, _TREE_CHUNK_CELLS // self._width))

    def runner(self, setting: Setting) -> Runner:
        if self.engine is None:
            return self._sampled_runner(setting, self.sampling)
        run = self.engine.configure(setting.noise, self.leaf_values(setting))
        stock = not self.steps or self.engine.restated.read.shortcut is not None
        finish = self._finish(setting.calibration)
        return Runner(self.prepare, run, finish, self.chunk_rows(), stock)

    def copy_runner(self, setting: Setting) -> Runner:
        """Predicts rows as they are, with the setting's shrinkage and calibration."""
        still = setting.without_noise()
        # A sweep of every node pays for a booster's small trees, and not for a forest's deep ones.
        walks = self.name == "exact" and self.is_forest
        by_engine = self.engine is not None and not walks
        return self.runner(still) if by_engine else self._sampled_runner(still, Sampling())

    def _sampled_runner(self, setting: Setting, sampling: Sampling) -> Runner:
        raw: Callable[[Any], Array] = partial(own_raw, self.model, self.outputs)
        if setting.shrinkage or (setting.calibration and self.is_forest):
            assert self.tree_model is not None
            derived = replace(self.tree_model.trees, value=self.leaf_values(setting))
            raw = partial(_derived_raw, self.steps, replace(self.tree_model, trees=derived))
        copier = chunk_copier(setting.noise, sampling.n_copies)
        run = Sampler(raw, self.outputs, copier, sampling.average, sampling.original_weight)
        finish = self._finish(setting.calibration)
        return Runner(_as_it_is, run, finish, rows_per_chunk(self._width, copier.n_copies))

    def leaf_values(self, setting: Setting) -> Array:
        """The trees' values after shrinkage and, in a forest, calibration."""
        assert self.tree_model is not None
        trees, calibration = self.tree_model.trees, setting.calibration
        value = trees.value
        if setting.shrinkage:
            kept = self._shrunk  # a search tries many noises on one shrinkage
            if kept is None or kept[0] != setting.shrinkage:
                kept = self._shrunk = setting.shrinkage, shrink(trees, setting.shrinkage)
            value = kept[1]
        if calibration and self.is_forest:
            leaves = np.flatnonzero(trees.feature < 0)
            value = value.copy()
            value[leaves] = self.map_of(calibration)(value[leaves] * trees.n_trees) / trees.n_trees
        return value

    def _finish(self, calibration: Calibration | None) -> Callable[[Array], Array] | None:
        return self.map_of(calibration) if calibration and not self.is_forest else None

    def map_of(self, calibration: Calibration) -> Callable[[Array], Array]:
        """The calibration as a function of this model's raw output."""
        probabilities = self.outputs.parts[0][0] == "probability"
        return calibration.of_probabilities if probabilities else calibration.of_values

    def _read(self, sample: Any) -> TreeModel:
        if sample is None:
            raise Unreadable("its trees are not needed")
        model = read_trees(self.final)
        part, width = self.outputs.parts[0]
        if len(self.outputs.parts) > 1 or width != len(model.trees.base):
            raise Unreadable("its predictions do not follow from its trees alone")
        if not model.is_forest and part != "margin":
            raise Unreadable("the link from its margin to its predictions is not a known one")
        check_trees(model, self.final, transform(self.steps, sample))
        return model

    def _choose(self, model: TreeModel, wanted: str) -> str:
        if wanted == "sampled":
            return "it was asked for"
        if self.sampling.average != "mean" or self.sampling.original_weight:
            raise Unreadable("only sampling gives an average other than the plain mean")
        restated, trees = Restated(self.steps, model, self.schema), model.trees
        from_sklearn = model.is_forest and hasattr(self.final, "criterion")
        if wanted == "baked" and not from_sklearn:
            raise Unreadable("only scikit-learn's forests can be baked")
        obstacle = f"its {trees.n_nodes:,} nodes are too many to sweep for every row"
        if wanted == "baked" or (
            wanted == "auto" and from_sklearn and trees.n_trees >= MIN_BAKED_TREES
        ):
            try:
                self.engine, self.name = BakedEngine(restated), "baked"
                return f"each of the forest's {trees.n_trees} trees takes its own draw"
            except Unreadable as found:
                if wanted == "baked":
                    raise
                obstacle = str(found)
        if wanted == "auto" and trees.n_nodes > MAX_EXACT_NODES:
            raise Unreadable(obstacle)
        self.engine, self.name = ExactEngine(restated), "exact"
        return "the average over the noise has a closed form for these trees"


def _derived_raw(steps: list[Any], model: TreeModel, X: Any) -> Array:
    return predict_raw(model.trees, model.encode(transform(steps, X)))


def _as_it_is(table: Table) -> Table:
    return table
