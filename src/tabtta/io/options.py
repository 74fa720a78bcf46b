"""What the user settles about a run's files, in groups."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True)
class Flags:
    @classmethod
    def pick(cls, given: Mapping[str, Any]) -> Self:
        """Take this group's flags from a command's arguments."""
        names = (field.name for field in fields(cls))
        return cls(**{name: given[name] for name in names if given.get(name) is not None})


@dataclass(frozen=True)
class ReadOptions(Flags):
    """What a file leaves open."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    skip: int | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    date_format: str | None = None


@dataclass(frozen=True)
class Roles(Flags):
    """What the columns of a labelled table are for."""

    target: str
    positive: str | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    skip_unlabelled: bool = False


@dataclass(frozen=True)
class Columns(Flags):
    """What a scored file holds."""

    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    spread: bool = False
    cutoff: float | None = None
    positive: str | None = None
    verbatim: bool = False
