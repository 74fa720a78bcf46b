"""Work on a Dask cluster."""

import logging
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tabtta.io.tables.parquet import ParquetSource, Piece
from tabtta.io.unseen import Unseen
from tabtta.plans.dask import as_task

if TYPE_CHECKING:
    from tabtta.io.scorer import Scorer

_PATIENCE_SECONDS = 10


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the scheduler, which has at least one worker."""
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise ValueError("--scheduler needs Dask; install tabtta[dask]") from None

    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # it logs tracebacks for errors that it also raises
    try:
        try:
            client = Client(address, timeout=_PATIENCE_SECONDS)
        except (OSError, ValueError):
            raise ValueError(f"no Dask scheduler answers at {address}; check --scheduler") from None
        with client:
            try:
                client.wait_for_workers(1, timeout=6 * _PATIENCE_SECONDS)
            except TimeoutError:
                raise ValueError(f"the scheduler at {address} has no workers; start one") from None
            yield client
    finally:
        logger.setLevel(level)


def score(
    client: Any, scorer: "Scorer", source: ParquetSource
) -> Iterator[tuple[pa.Table, Unseen]]:
    """Score each row group on a worker, which reads it from the same path, and yield in order."""
    if not source.n_rows:
        raise ValueError(f"{source.path} has column names but no rows")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.compute(as_task(scorer))
    ahead = 3 * sum(client.nthreads().values())
    pending: deque[Any] = deque()
    for piece in source.pieces:
        pending.append(client.submit(_score_piece, shared, piece, pure=False))
        if len(pending) > ahead:
            yield from pending.popleft().result()
    while pending:
        yield from pending.popleft().result()


def _score_piece(scorer: "Scorer", piece: Piece) -> list[tuple[pa.Table, Unseen]]:
    return [scorer(chunk) for chunk in piece.chunks(scorer.needs) if len(chunk.rows)]
