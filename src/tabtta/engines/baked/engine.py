"""The baked engine: copies of each tree, each with its own draw, predicted in one pass."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.engines.baked.booster import BoosterForm
from tabtta.engines.baked.forest import ForestForm, Words
from tabtta.engines.baked.thresholds import Baker
from tabtta.engines.base import Averaging, Run, TreeEngine
from tabtta.engines.feature_map import FeatureMap
from tabtta.engines.smoothing import Smoothing
from tabtta.models.view import ModelView
from tabtta.noise.law import Noise
from tabtta.trees.flat import UnsupportedModel

MAX_NODES = 1 << 26  # in all the copies, where there are several
_BOOSTER_DRAWS = 8  # for each tree
_LARGE_FOREST = 100  # from this many trees on, one draw each is enough
_SMALL_FOREST_DRAWS = 200  # over all the trees; 100 lost a fifth of the exact engine's gain
# A small forest is baked if its trees are too large to sweep, and few copies of each will do.
_FEWEST_TREES, _FEWEST_NODES_A_TREE = 25, 500

Routes = Callable[[Any, int, int, int, Array], Array]


class BakedEngine(TreeEngine):
    name = "baked"

    @staticmethod
    def suits(view: ModelView) -> bool:
        """Whether ``engine="auto"`` prefers this engine."""
        if view.tree_model is None or not view.is_forest:
            return False
        trees = view.tree_model.trees
        deep = trees.n_nodes >= _FEWEST_NODES_A_TREE * trees.n_trees
        return trees.n_trees >= (_FEWEST_TREES if deep else _LARGE_FOREST)

    def __init__(self, view: ModelView, feature_map: FeatureMap, averaging: Averaging) -> None:
        if feature_map.model.inputs is not None:
            raise UnsupportedModel("its trees split on statistics of categories")
        trees = feature_map.trees
        usual = 1 if trees.n_trees >= _LARGE_FOREST else -(-_SMALL_FOREST_DRAWS // trees.n_trees)
        usual = usual if view.is_forest else _BOOSTER_DRAWS
        most = max(1, MAX_NODES // trees.n_nodes)
        self.n_draws = averaging.n_draws or min(usual, most)
        if self.n_draws > most:
            raise UnsupportedModel(
                f"its {trees.n_nodes:,} nodes leave room for n_draws={most} at most"
            )
        kind = "forest" if view.is_forest else "booster"
        draws = "its own draw" if self.n_draws == 1 else f"{self.n_draws} draws of its own"
        reason = f"each of the {kind}'s {trees.n_trees} trees takes {draws}"
        super().__init__(view, feature_map, replace(averaging, n_draws=self.n_draws), reason)
        self.baker = Baker(feature_map, self.n_draws)
        self.form = ForestForm(self.baker) if view.is_forest else BoosterForm(self.baker)
        self.prepare = self.form.prepare

    def _run(self, smoothing: Smoothing) -> Run:
        return self.form.bake(smoothing.noise, self.leaf_values(smoothing))

    def routes(self, noise: Noise) -> Routes:
        """From (prepared rows, start, stop, draw, splits) to whether each row goes left at each.

        The splits are nodes of the model's own trees, and the result is (splits, rows).
        """
        return self.form.routes(noise)

    def reached(self, noise: Noise, table: Words, offsets: Array, rows: Array) -> Array:
        """The leaf of each of ``rows[offsets[t]:offsets[t + 1]]`` in a forest's tree t, by draw."""
        assert isinstance(self.form, ForestForm)
        return np.asarray(self.form.reached(noise, table, offsets, rows))
