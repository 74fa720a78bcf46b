"""What a fitted model was trained to minimise."""

from typing import Any

from tabtta._utils.typing import Array
from tabtta.libraries import library_of
from tabtta.libraries.base import FORMAT_ERRORS, Adapter
from tabtta.losses import Loss
from tabtta.models.structure import inner_models
from tabtta.preprocessing.pipelines import split


def training_loss(model: Any) -> Loss:
    """The loss at the end of its Pipelines, searches and meta-estimators.

    A regressor or function that does not say is taken to minimise squared error.
    """
    final = split(model)[1]
    library = library_of(final)
    stacked = getattr(final, "final_estimator_", None)
    inner = [each for each, _ in inner_models(final)] if stacked is None else [stacked]
    losses = [training_loss(each) for each in inner] or [_own_loss(library)]
    if unknown := [loss for loss in losses if not loss.is_known]:
        return unknown[0]
    first, agree = losses[0], len(set(losses)) == 1
    if library.n_classes() or hasattr(final, "predict_proba"):
        return first if agree and first.classifies else Loss("log_loss")
    if first.classifies and agree:  # a regressor of proportions predicts their mean
        return Loss("squared_error")
    if {loss.name for loss in losses} == {"huber"} and not agree:  # each bends at its own scale
        return Loss("huber")
    return first if agree else Loss.unknown("its members were trained on different losses")


def _own_loss(library: Adapter) -> Loss:
    try:
        return library.loss()
    except FORMAT_ERRORS as error:
        return Loss.unknown(f"its record of its objective is in a form that is not known ({error})")


def class_weights(final: Any, y: Array) -> Array | None:
    """The weights that an estimator gave its training rows by itself, from their class numbers."""
    library = library_of(final)
    weights = library.class_weights(y) if library.n_classes() else None
    return None if weights is None else weights[y]
