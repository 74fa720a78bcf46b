"""Which rows are trained on and which are scored."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.data import LabelledData
from tabtta.columns.folds import make_folds

Split = tuple[Array, Array]


@dataclass(frozen=True)
class Splitter:
    """Makes the outer folds, and by the same rules the inner folds of their training rows."""

    stratify: bool
    keep_duplicates_together: bool
    random_state: int

    def outer(self, rows: LabelledData, cv: Any) -> list[Split]:
        if isinstance(cv := rows.checked_cv(cv), int):
            # The first fold trains on two time values, so that its tuning can look forward too.
            splits = self._split(rows, cv, lead=2)
        elif rows.time is not None:
            raise ValueError("With time, the folds are made here; pass cv as a number of folds.")
        else:
            splits = cv
        if not splits:
            raise ValueError(
                "time leaves no fold that looks forward; it needs three distinct values or more "
                "and, with groups, groups that do not span all periods."
            )
        for number, (train, _) in enumerate(splits, 1):
            if not self._can_train(rows, train):
                raise ValueError(
                    f"The training rows of fold {number} hold one class or no weight; "
                    "add rows of the other classes, or change cv."
                )
        return splits

    def inner(self, rows: LabelledData, n_splits: int) -> list[Split]:
        """The inner folds that can be trained on, which may be none."""
        if rows.time is None and rows.units.max() + 1 < n_splits:
            return []
        splits = self._split(rows, n_splits, lead=1)
        return [split for split in splits if self._can_train(rows, split[0])]

    def _split(self, rows: LabelledData, n_splits: int, lead: int) -> list[Split]:
        if n_splits > len(rows) and rows.time is None:
            raise ValueError(f"cv={n_splits} does not suit {len(rows):,} rows; use fewer folds.")
        if rows.time is not None:
            return forward_folds(rows.time, n_splits, lead, rows.units)
        return make_folds(
            rows.table,
            rows.y,
            n_splits=n_splits,
            stratify=self.stratify,
            groups=rows.groups,
            keep_duplicates_together=self.keep_duplicates_together,
            random_state=self.random_state,
        )

    def _can_train(self, rows: LabelledData, train: Array) -> bool:
        labels = rows.y[train][rows.weight_or_ones[train] > 0]
        return len(np.unique(labels) if self.stratify else labels) >= 2


def forward_folds(time: Array, n_splits: int, lead: int, groups: Array) -> list[Split]:
    """Cut time into blocks of about equal rows, and score each after training on all before it.

    A time value is never split and the first block holds `lead` values at least, so few values
    give fewer folds. A group that is scored is taken out of that fold's training rows.
    """
    _, period, counts = np.unique(time, return_inverse=True, return_counts=True)
    before = np.cumsum(counts) - counts
    n_splits = min(n_splits, len(counts) - lead)
    starts = [lead - 1]
    for k in range(n_splits):
        even = int(np.abs(before - len(time) * (k + 1) / (n_splits + 1)).argmin())
        starts.append(min(max(even, starts[-1] + 1), len(counts) - (n_splits - k)))
    splits = []
    for start, stop in pairwise([*starts[1:], len(counts)]):
        train, test = period < start, (period >= start) & (period < stop)
        train &= ~np.isin(groups, groups[test])
        if train.any():
            splits.append((np.flatnonzero(train), np.flatnonzero(test)))
    return splits
