"""How many threads a model runs on."""

from typing import Any

import joblib
from threadpoolctl import threadpool_info

from tabtta.models.hints import family_of, is_fitted
from tabtta.models.refit import unfitted_copy
from tabtta.preprocessing.pipelines import split

_LIGHTGBM_THREADS = ("num_threads", "num_thread", "nthread", "nthreads", "n_jobs")


def thread_count(model: Any) -> int:
    """How many threads the final estimator predicts with. This takes milliseconds: keep it.

    A booster with no number of its own counts as keeping to the process's OpenMP limit.
    """
    final = split(model)[1]
    family, n_jobs = family_of(final), getattr(final, "n_jobs", None)
    if family == "lightgbm" and hasattr(final, "get_params"):
        params = final.get_params()
        n_jobs = next((params[k] for k in _LIGHTGBM_THREADS if params.get(k) is not None), None)
    if not isinstance(n_jobs, int):
        n_jobs = 0
    if family is None:
        return int(joblib.effective_n_jobs(n_jobs)) if n_jobs else 1
    if n_jobs > 0:
        return int(n_jobs)
    if n_jobs < 0 and family == "lightgbm":
        return max(int(joblib.cpu_count() + 1 + n_jobs), 1)
    limits = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"]
    return int(min([joblib.cpu_count(), *limits]))


def within_threads(model: Any, n_threads: int) -> Any:
    """An unfitted copy in which no LightGBM estimator takes more threads than this.

    They ignore the OpenMP limit that joblib and Dask set in a worker. Two that then train on the
    same cores wait for each other at every split, and take minutes in place of seconds.
    """
    model = unfitted_copy(model)
    for part in (model, *model.get_params().values()):
        if family_of(part) == "lightgbm" and not is_fitted(part):  # a frozen one is not a copy
            names = [name for name in _LIGHTGBM_THREADS if name in part.get_params()]
            part.set_params(**dict.fromkeys(names, min(n_threads, thread_count(part))))
    return model
