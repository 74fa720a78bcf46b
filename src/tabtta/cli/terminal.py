"""What the commands say besides their results. All of it goes to stderr."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path

from tabtta._utils.progress import reporting_to
from tabtta._utils.text import printable

_LONGEST_MESSAGE = 700
_SECONDS_BETWEEN_LINES = 10


def tell(message: str) -> None:
    print(f"tabtta: {_one_line(message)}", file=sys.stderr, flush=True)


def show(result: str) -> None:
    """Print a result, even on a terminal whose encoding lacks some of its characters."""
    encoding = sys.stdout.encoding or "utf-8"
    print(result.encode(encoding, "backslashreplace").decode(encoding))


@contextmanager
def quiet_models() -> Iterator[None]:
    """Keep the boosters' training logs out of the results."""
    with Path(os.devnull).open("w", encoding="utf-8") as nowhere, redirect_stdout(nowhere):
        yield


@contextmanager
def progress(
    title: str, unit: str, *, log: bool = False
) -> Iterator[Callable[[int, int | None], None]]:
    """Give a callable(done, total). Off a terminal it prints a line a step, if `log` is set."""
    if not sys.stderr.isatty():
        yield (
            lambda done, total: tell(f"{title}: {done} of {total} {unit}") if log and done else None
        )
        return

    with _bar(title) as update:
        yield lambda done, total: update(completed=done, total=total, count=f"{done:,} {unit}")


@contextmanager
def stages(title: str) -> Iterator[None]:
    """Show what a search is doing. Off a terminal a long one prints a line now and then."""
    if sys.stderr.isatty():
        with _bar(title) as update, reporting_to(lambda stage: update(count=stage)):
            yield
        return
    last = time.monotonic()

    def log(stage: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            tell(f"{title}: {stage}")
            last = time.monotonic()

    with reporting_to(log):
        yield


@contextmanager
def _bar(title: str) -> Iterator[Callable[..., None]]:
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[count]}", markup=False),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        yield partial(bar.update, bar.add_task(_one_line(title), total=None, count=""))


def _one_line(message: str) -> str:
    line = " ".join(part.strip() for part in message.strip().split("\n"))
    line = printable(line)
    return line if len(line) <= _LONGEST_MESSAGE else line[:_LONGEST_MESSAGE] + "..."
