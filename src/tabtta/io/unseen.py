"""Levels in a scored table that neither the model nor its plan knows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from tabtta._utils.text import note
from tabtta.io.tables.source import listing

_EXAMPLES = 3
_NOTES = 10


@dataclass(frozen=True)
class _Count:
    filled: int = 0
    unseen: int = 0
    examples: tuple[Any, ...] = ()

    def __add__(self, other: "_Count") -> "_Count":
        examples = tuple(dict.fromkeys(self.examples + other.examples))[:_EXAMPLES]
        return _Count(self.filled + other.filled, self.unseen + other.unseen, examples)


@dataclass
class Unseen:
    """Counts by column, which add up over chunks."""

    counts: dict[str, _Count] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame, levels: Mapping[str, Collection[Any]]) -> "Unseen":
        counts = {}
        for name, known in levels.items():
            rows = frame[name].value_counts()
            found = zip(rows.index.tolist(), rows.tolist(), strict=True)
            new = {level: n for level, n in found if n and level not in known}
            counts[name] = _Count(int(rows.sum()), sum(new.values()), tuple(new)[:_EXAMPLES])
        return cls(counts)

    def add(self, other: "Unseen") -> None:
        for name, count in other.counts.items():
            self.counts[name] = self.counts.get(name, _Count()) + count

    def report(self, path: Path, allowed: Collection[str]) -> None:
        """Stop if a column has no known level at all: its codes have probably been changed."""
        found = {name: count for name, count in self.counts.items() if count.unseen}
        for name, count in found.items():
            if count.unseen == count.filled and name not in allowed:
                raise ValueError(
                    f"{path}: column {name!r} has no level that the model was trained or tuned on, "
                    f"only such as {listing(count.examples)}; write them as at training, or give "
                    f"--allow-unseen {name}"
                )
        worst_first = sorted(found, key=lambda name: -found[name].unseen)
        for name in worst_first[:_NOTES]:
            count = found[name]
            note(
                f"{path}: column {name!r} has an unseen level in {count.unseen:,} of "
                f"{count.filled:,} filled cells, such as {listing(count.examples)}"
            )
        if rest := worst_first[_NOTES:]:
            note(f"{path}: there are also unseen levels in {listing(rest)}")
