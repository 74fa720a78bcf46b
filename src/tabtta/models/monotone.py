"""The features in which a model is monotone."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tabtta.libraries import library_of
from tabtta.libraries.base import FORMAT_ERRORS
from tabtta.libraries.reading import read_trees
from tabtta.models.hints import follow_all
from tabtta.preprocessing.pipelines import split
from tabtta.trees.flat import TreeModel, UnsupportedModel
from tabtta.trees.monotone import tree_directions


def monotone_directions(final: Any, model: TreeModel | None = None) -> dict[int, int]:
    """The direction, 1 or -1, of each of an estimator's features that is constrained.

    Where it has lost its parameters, these are all the features in which its trees are monotone.
    `model` saves reading them again.
    """
    with suppress(*FORMAT_ERRORS):
        if (declared := library_of(final).constraints()) is not None:
            return declared
    try:
        return tree_directions((model or read_trees(final)).trees)
    except UnsupportedModel:
        return {}


def column_directions(model: Any, names: Sequence[str] | None, n_columns: int) -> dict[int, int]:
    """The same by raw column: those that reach the estimator only in order and in one direction."""
    final = split(model)[1]
    if not (by_feature := monotone_directions(final)):
        return {}
    lineage = follow_all(model, names, n_columns)
    inputs = next(inputs for step, inputs in lineage.visits if step is final)
    signs: dict[int, set[int]] = {}
    for j, source in enumerate(inputs):
        if source and source.column not in lineage.swallowed:
            signs.setdefault(source.column, set()).add(by_feature.get(j, 0) * source.ordered)
    return {column: found.pop() for column, found in signs.items() if found in ({1}, {-1})}
