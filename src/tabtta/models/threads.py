"""How many threads a model runs on."""

from typing import Any

from tabtta.libraries import library_of
from tabtta.models.refit import unfitted_copy
from tabtta.models.structure import inner_models
from tabtta.preprocessing.pipelines import split


def thread_count(model: Any) -> int:
    """How many threads the final estimator predicts with. This takes milliseconds: keep it."""
    final = split(model)[1]
    # Members of one class are alike, and there may be hundreds.
    kinds = {type(split(inner)[1]): inner for inner, _ in inner_models(final)}
    return max([library_of(final).threads(), *map(thread_count, kinds.values())])


def within_threads(model: Any, n_threads: int) -> Any:
    """An unfitted copy in which no estimator takes more threads than this.

    Some ignore the OpenMP limit that joblib and Dask set in a worker. Two that then train on the
    same cores wait for each other at every split, and take minutes in place of seconds.
    """
    model = unfitted_copy(model)
    for part in (model, *model.get_params().values()):
        library = library_of(part)
        is_copy = library.package and not library.is_fitted()  # a frozen one is not
        if is_copy and (limit := library.thread_limit(n_threads)):
            part.set_params(**limit)
    return model
