"""Writing files safely: never over an input, and an old one is replaced only by a whole one."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` if all goes well."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".tabtta-", dir=target.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Like `replacing`, for a long job: the draft has no name, so a kill leaves nothing behind."""
    folder = path.resolve().parent
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=folder) as nameless:
        yield nameless
        nameless.seek(0)
        with replacing(path) as draft, draft.open("wb") as file:
            shutil.copyfileobj(nameless, file)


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
