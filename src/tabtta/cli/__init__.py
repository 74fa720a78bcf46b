"""The tabtta command. Nothing heavy is imported until a command runs, so help is quick."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import typer

from tabtta._utils.text import Note
from tabtta.cli import terminal
from tabtta.cli.app import app


def start() -> NoReturn:
    """Run the command as a process of its own."""
    # Importing makes very many objects that stay. Looking for garbage among them, again and again
    # and then at exit, takes much of a short command.
    gc.set_threshold(20_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def main(args: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Any failure is one line on stderr."""
    args = list(sys.argv[1:] if args is None else args) or ["--help"]
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default", Note)
            # A plan keeps the table's names even for a model that was fitted on an array.
            warnings.filterwarnings("ignore", "X has feature names, but")
            status = app(args, prog_name="tabtta", standalone_mode=False)
    except Exception as error:
        if os.environ.get("TABTTA_TRACEBACK"):
            raise
        terminal.tell(" ".join(["error:", *getattr(error, "__notes__", ()), _explain(error)]))
        return getattr(error, "exit_code", 1)
    if status:
        terminal.tell("interrupted")
        return int(status)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        terminal.tell(f"note: {message}")
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, typer.TyperException):
        return f"{error.format_message()} (see --help)"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ModuleNotFoundError):
        return f"this needs the package {error.name}, which is not installed"
    if isinstance(error, ValueError | TypeError | OSError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error} (set TABTTA_TRACEBACK=1 to see where)"
