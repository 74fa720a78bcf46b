"""How every Numba kernel is compiled, and how kernels are spread over threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
import numpy as np

from tabtta._utils.typing import Array

F = TypeVar("F", bound=Callable[..., object])
T = TypeVar("T")
R = TypeVar("R")


def kernel(function: F) -> F:
    """Compile on first call: serial, without the GIL, cached on disk where that is possible.

    Numba's own parallel loops abort under concurrent callers and after fork, so threads are
    started from Python instead. There is no fast-math: NaN has a meaning here, and a row must get
    the same bits in a vector lane as alone.
    """
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no writable cache directory
        return cast(F, numba.njit(**options)(function))


def map_threads(function: Callable[[T], R], items: Iterable[T], n_threads: int) -> list[R]:
    """Apply a function to the items in order. No thread outlives the call, so fork is safe."""
    if n_threads == 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, items))


def read_only(array: Array) -> Array:
    """A read-only view, so that kernels are compiled for one kind of array only."""
    view = array.view()
    view.setflags(write=False)
    return view


def ragged(pieces: list[Any]) -> tuple[Array, Array]:
    """Pieces end to end as float64, and where each starts, with the end appended."""
    starts = np.cumsum([0, *map(len, pieces)])
    return np.concatenate([np.zeros(0), *pieces]), starts


def map_rows(
    function: Callable[[int, int], None], n_rows: int, n_threads: int, work_per_row: int
) -> None:
    """Call ``function(start, stop)`` on equal ranges of rows, with as many threads as pay off.

    ``work_per_row`` is in rough nanoseconds; starting a thread costs a few hundred microseconds.
    """
    n_threads = max(1, min(n_threads, n_rows, n_rows * work_per_row // 400_000))
    cuts = [n_rows * i // n_threads for i in range(n_threads + 1)]
    map_threads(lambda i: function(cuts[i], cuts[i + 1]), range(n_threads), n_threads)
