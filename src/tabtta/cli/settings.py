"""The flags of a run, grouped by what they settle."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True)
class _Flags:
    @classmethod
    def pick(cls, given: Mapping[str, Any]) -> Self:
        """Take this group's flags from a command's arguments."""
        names = (field.name for field in fields(cls))
        return cls(**{name: given[name] for name in names if given.get(name) is not None})


@dataclass(frozen=True)
class ReadOptions(_Flags):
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
class Roles(_Flags):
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
class Noise(_Flags):
    """What TTA may do."""

    alpha: float | str = "auto"
    beta: float | str = "auto"
    shrinkage: float | str = "auto"
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    special: tuple[str, ...] = ()


@dataclass(frozen=True)
class Columns(_Flags):
    """What a scored file holds."""

    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    spread: bool = False
    cutoff: float | None = None
    positive: str | None = None
    verbatim: bool = False
