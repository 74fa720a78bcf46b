"""Writing a file so that an existing one is replaced only by a complete one."""

import os
import shutil
from collections.abc import Iterator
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
