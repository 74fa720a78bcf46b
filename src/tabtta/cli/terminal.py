"""What the commands say besides their results. All of it goes to stderr."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from tabtta._utils.text import printable

_LONGEST_MESSAGE = 700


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

    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[count]}"),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(_one_line(title), total=None, count="")
        yield lambda done, total: bar.update(
            task, completed=done, total=total, count=f"{done:,} {unit}"
        )


def _one_line(message: str) -> str:
    line = " ".join(part.strip() for part in message.strip().split("\n"))
    line = printable(line)
    return line if len(line) <= _LONGEST_MESSAGE else line[:_LONGEST_MESSAGE] + "..."
