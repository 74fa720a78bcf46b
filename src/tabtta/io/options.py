"""What the user settles about a run's files, in groups."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

_MISSING = (
    *("", "na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "null", "none", "\\n"),
    *("?", ".", "-", "--", "\u2013", "\u2014"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)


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
    percent: tuple[str, ...] = ()
    fraction: tuple[str, ...] = ()
    date_format: str | None = None

    @property
    def named_missing(self) -> frozenset[str]:
        return frozenset(text.strip().lower() for text in self.missing)

    @property
    def all_missing(self) -> frozenset[str]:
        """Every spelling of missing, in lower case."""
        return self.named_missing.union(_MISSING)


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
    reasons: int = 0
    adverse: str | None = None
    verbatim: bool = False
    allow_unseen: tuple[str, ...] = ()
