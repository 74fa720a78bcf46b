"""Which models can have their leaves refitted."""

from tabtta.engines.base import Engine, TreeEngine
from tabtta.engines.select import MAX_EXACT_NODES
from tabtta.models.training_loss import training_loss
from tabtta.models.training_rows import is_resampled
from tabtta.preprocessing.pipelines import uses_labels

MAX_FOREST_NODES = 2_000_000  # a plan holds a value for each


def refit_obstacle(engine: Engine) -> str | None:
    """Why this model's leaves cannot be refitted, as a clause; None if they can."""
    view, model = engine.view, engine.view.tree_model
    if model is None:
        return f"only a booster's or a forest's can be, and {view.obstacle}"
    if model.is_forest and len(view.outputs.classes or ()) != 2:
        return "of forests, only one of two classes can be"
    if view.is_monotone:
        return "new values need not respect its monotone constraints"
    if is_resampled(view.model):
        return "it trained on resampled rows"
    if model.inputs is not None or uses_labels(view.steps):
        return "its features may hold the training rows' own labels"
    if not isinstance(engine, TreeEngine):
        return f"its noise is sampled, as {engine.reason}"
    if model.is_forest and engine.name != "baked":
        return "a forest's refit needs the baked engine, which engine='baked' asks for"
    if model.trees.n_nodes > (MAX_FOREST_NODES if model.is_forest else MAX_EXACT_NODES):
        return f"its {model.trees.n_nodes:,} nodes are too many"
    if model.trees.n_nodes == model.trees.n_trees:
        return "its trees have no splits"
    loss = training_loss(view.model)
    if not loss.is_known:
        return loss.reason
    if loss.classifies != (view.outputs.classes is not None):
        return "its loss is not one for these labels"
    return None
