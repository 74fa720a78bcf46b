"""Saying what a long search is doing, to a person who is watching and to nobody else."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_PATIENCE = 3.0  # seconds before anything is shown
_listener: ContextVar[Callable[[str], object] | None] = ContextVar("listener", default=None)


def doing(stage: str) -> None:
    if listener := _listener.get():
        listener(stage)


@contextmanager
def reporting_to(listener: Callable[[str], object]) -> Iterator[None]:
    """Hand each stage's name to `listener`, and show none."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def shown_if_slow() -> Iterator[None]:
    """On a terminal or in a notebook, one line that is rewritten each second and then cleared."""
    stream = sys.stderr
    in_notebook = type(stream).__module__.startswith("ipykernel")
    if _listener.get() or not (in_notebook or getattr(stream, "isatty", bool)()):
        yield
        return
    stages, done, start = ["reading the model"], threading.Event(), time.monotonic()

    def show() -> None:
        width, wait = 0, _PATIENCE
        while not done.wait(wait):
            line = f"tabtta: {stages[-1]} ({time.monotonic() - start:.0f} s)".ljust(width)
            print("\r" + line, end="", file=stream, flush=True)
            width, wait = len(line), 1.0
        if width:
            print("\r" + " " * width, end="\r", file=stream, flush=True)

    # A thread of its own, as one fit of a clone can take minutes.
    ticker = threading.Thread(target=show, daemon=True)
    ticker.start()
    try:
        with reporting_to(stages.append):
            yield
    finally:
        done.set()
        ticker.join()
