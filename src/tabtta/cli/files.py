"""Output files: never one of the inputs, and known to be writable before any work is done."""

import os
from collections.abc import Iterable
from pathlib import Path


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, outputs that cannot be written or would destroy data."""
    sources = [path for path in inputs if path.exists()]
    seen: set[Path] = set()
    for output in filter(None, outputs):
        target = output.resolve()
        for source in sources:
            if target.exists() and target.samefile(source):
                raise ValueError(f"{output} is one of the inputs; choose another output")
            if target.is_relative_to(source.resolve()):
                raise ValueError(f"{output} is inside the input {source}; choose another output")
        if target in seen:
            raise ValueError(f"{output} is given for two outputs; choose another for one")
        seen.add(target)
        if target.exists() and not target.is_file():
            raise ValueError(f"{output} exists and is not a plain file; choose another output")
        folder = next(parent for parent in target.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ValueError(f"cannot write {output}: {folder} is not a writable folder")
