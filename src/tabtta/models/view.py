"""A fitted model taken apart: its steps, its final estimator, its outputs and its trees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tabtta.libraries.reading import read_trees
from tabtta.models.monotone import monotone_directions
from tabtta.models.outputs import Outputs
from tabtta.models.structure import split_through
from tabtta.models.verify import check_trees
from tabtta.preprocessing.pipelines import transform
from tabtta.trees.flat import TreeModel, UnsupportedModel


@dataclass(frozen=True, eq=False)
class ModelView:
    model: Any
    steps: list[Any]
    final: Any
    outputs: Outputs
    sample: Any  # a few rows, as the model takes them; None if its trees are not wanted
    tree_model: TreeModel | None
    obstacle: str = ""  # why there are no trees

    @property
    def is_forest(self) -> bool:
        return self.tree_model is not None and self.tree_model.is_forest

    @cached_property
    def is_monotone(self) -> bool:
        """Whether the model was, or may have been, fitted under a monotone constraint."""
        return bool(monotone_directions(self.final, self.tree_model))


def view_of(model: Any, outputs: Outputs, sample: Any) -> ModelView:
    """The trees are read only if they give the model's own output on the sample."""
    steps, final = split_through(model)
    try:
        trees = _verified_trees(steps, final, outputs, sample)
    except UnsupportedModel as obstacle:
        return ModelView(model, steps, final, outputs, sample, None, str(obstacle))
    return ModelView(model, steps, final, outputs, sample, trees)


def _verified_trees(steps: list[Any], final: Any, outputs: Outputs, sample: Any) -> TreeModel:
    if sample is None:
        raise UnsupportedModel("its trees are not needed")
    model = read_trees(final)
    part, width = outputs.parts[0]
    if len(outputs.parts) > 1 or width != len(model.trees.base):
        raise UnsupportedModel("its predictions do not follow from its trees alone")
    if not model.is_forest and part != "margin":
        raise UnsupportedModel("the link from its margin to its predictions is not a known one")
    check_trees(model, final, transform(steps, sample))
    return model
