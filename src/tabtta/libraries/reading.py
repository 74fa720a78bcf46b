"""Reading an estimator's trees, whatever its library."""

from typing import Any

from tabtta.libraries import library_of
from tabtta.libraries.base import FORMAT_ERRORS
from tabtta.trees.flat import TreeModel, UnsupportedModel


def read_trees(estimator: Any) -> TreeModel:
    """Restate a fitted tree model in the flat form, or raise `UnsupportedModel`."""
    library, name = library_of(estimator), type(estimator).__name__
    if library.package and library.own_method:
        raise UnsupportedModel(f"{name} has its own {library.own_method} method")
    if library.package and not library.is_fitted():
        raise UnsupportedModel(f"{name} is not fitted")
    try:
        return library.read()
    except FORMAT_ERRORS as error:
        raise UnsupportedModel(
            f"this release of {library.title} stores its trees in a form that is not known "
            f"({type(error).__name__}: {error})"
        ) from error
