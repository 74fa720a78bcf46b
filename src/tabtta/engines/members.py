"""The members engine: each model inside a meta-estimator is averaged by its own engine."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.schema import Schema
from tabtta.columns.table import Table
from tabtta.engines.base import Averaging, Configured, Engine, Run, TreeEngine
from tabtta.engines.linear import LinearEngine
from tabtta.engines.smoothing import Smoothing
from tabtta.models.outputs import declared_kind, own_raw, read_outputs
from tabtta.models.rule import Rule
from tabtta.models.structure import (
    has_stock_rule,
    inner_models,
    meta_name,
)
from tabtta.models.view import ModelView, view_of
from tabtta.preprocessing.pipelines import Subset, joined, private_copy, split
from tabtta.preprocessing.probing import check_rows, covering_rows
from tabtta.trees.flat import UnsupportedModel

_TOLERANCE = 1e-4


class MembersEngine(Engine):
    name = "members"

    def __init__(
        self, view: ModelView, schema: Schema, averaging: Averaging,
        select: Callable[[ModelView], Engine], real: Table | None = None,
    ) -> None:  # fmt: skip
        """`select` gives a member its engine. The members' steps are checked on `real` rows."""
        steps, final = split(view.model)
        name = type(final).__name__
        if meta_name(final) is None:
            raise UnsupportedModel(view.obstacle or f"{name} has no members")
        if not has_stock_rule(final):
            raise UnsupportedModel(f"{name} has its own way of predicting")
        if meta_name(final) == "AdaBoostClassifier":
            # It counts weak learners' votes, which are as abrupt after smoothing as before.
            raise UnsupportedModel(view.obstacle or f"{name} is read as one booster")
        # A loaded plan has no other rows than these, and must come to the same engines.
        rows = covering_rows(schema)
        try:
            with warnings.catch_warnings(action="ignore"):
                views = _member_views(view, rows)
                models = [model for model, _ in inner_models(final)]
                self.rule = Rule(steps, final, view.outputs, models, [v.outputs for v in views])
                gap = max(_gap(self.rule, view, views, each) for each in (rows, view.sample))
        except Exception as error:  # each library has error classes of its own
            cause = str(error).partition("\n")[0]
            raise UnsupportedModel(f"its members could not be asked apart ({cause})") from error
        if not gap <= _TOLERANCE:
            raise UnsupportedModel(f"its members' rule misses its own output by {gap:.2g}")

        self.members = [select(each) for each in views]
        super().__init__(view, schema, averaging, _reason(name, self.members))
        if all(member.name == "sampled" for member in self.members):
            cause = next((m for m in self.members if m.can_shrink), self.members[0]).reason
            raise UnsupportedModel(f"none of its members takes a tree engine; of one, {cause}")
        for k, member in enumerate(self.members):
            if member.name == "sampled":
                with suppress(UnsupportedModel):
                    self.members[k] = LinearEngine(member.view, schema, averaging)
        if real is not None:
            self._check(real)
        self.prepare = Preparer([member.prepare for member in self.members])
        # A search and a prediction both hold every member's prepared rows at once.
        rows_each = [m.chunk_rows for m in self.members if m.name != "sampled"]
        shared = max(64, min(rows_each) // max(1, len(rows_each) // 4))
        self.chunk_rows = min(shared, *(member.chunk_rows for member in self.members))
        self.is_cheap = all(member.is_cheap for member in self.members)  # type: ignore[misc]
        runs_own_code = hasattr(final, "final_estimator_") or hasattr(final, "transformer_")
        self.is_self_contained = not runs_own_code and all(
            member.is_self_contained for member in self.members
        )

    @property
    def can_shrink(self) -> bool:
        return any(member.can_shrink for member in self.members)

    @property
    def is_monotone(self) -> bool:
        return any(member.is_monotone for member in self.members)

    def _check(self, rows: Table) -> None:
        """A loaded plan could not tell which member had failed, so one fails them all."""
        for member in self.members:
            if isinstance(member, MembersEngine):
                member._check(rows)
            elif isinstance(member, TreeEngine | LinearEngine):
                check_rows(member.view.steps, self.schema, member.feature_map.step_columns, rows)

    def _run(self, smoothing: Smoothing) -> Run:
        runners = [
            member.configure(Smoothing(smoothing.noise, smoothing.shrinkage * member.can_shrink))
            for member in self.members
        ]
        return Combiner(runners, self.rule)


@dataclass(frozen=True)
class MemberRows:
    """A table, and what each member's engine makes of it."""

    table: Table
    prepared: list[Any]

    def __len__(self) -> int:
        return len(self.table)


@dataclass(frozen=True)
class Preparer:
    prepares: list[Callable[[Table], Any]]

    def __call__(self, table: Table) -> MemberRows:
        return MemberRows(table, [prepare(table) for prepare in self.prepares])


@dataclass(frozen=True)
class Combiner:
    """The members engine at one smoothing."""

    runners: list[Configured]
    rule: Rule

    def __call__(self, rows: MemberRows, n_threads: int = 1) -> Array:
        raws = [run(each, n_threads) for run, each in zip(self.runners, rows.prepared, strict=True)]
        return self.rule(raws, rows.table.native)


def _member_views(view: ModelView, rows: Any) -> list[ModelView]:
    """Each member with the steps before it, so that it takes the raw table."""
    steps, final = split(view.model)
    views = []
    for member, subset in inner_models(final):
        model = joined(steps if subset is None else [*steps, Subset(subset)], member)
        kind = declared_kind(member)
        classify = kind == "classifier" if kind else view.outputs.classes is not None
        views.append(view_of(model, read_outputs(model, rows, None, classify), rows))
    return views


def _gap(rule: Rule, view: ModelView, members: list[ModelView], rows: Any) -> float:
    """How far the rule, on the members' plain outputs, is from the model's own output."""
    if rows is None:
        return 0.0
    own, *raws = (own_raw(v.model, v.outputs, private_copy(rows)) for v in (view, *members))
    size = np.abs(own).max(axis=0, initial=1.0)
    return float(np.nan_to_num(np.abs(rule(raws, rows) - own) / size, nan=np.inf).max())


def _reason(name: str, members: list[Engine]) -> str:
    names = [member.name for member in members]
    counts = ", ".join(f"{names.count(each)} {each}" for each in dict.fromkeys(names))
    return f"each member of the {name} takes its own engine: {counts}"
