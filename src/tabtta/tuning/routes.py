"""Tuning a model, or fold models, on the best rows that can be had."""

from dataclasses import dataclass, replace

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.data import LabelledData
from tabtta.engines.base import Engine
from tabtta.tuning.objective import Goal
from tabtta.tuning.search import Space
from tabtta.tuning.tuner import Tuned, tune
from tabtta.tuning.validation.finder import RowKind, ValidationFinder
from tabtta.tuning.validation.sets import HeldOut, NoValidationRows, Part, ValidationSet


@dataclass(frozen=True)
class Tuning:
    data: LabelledData
    space: Space
    goal: Goal
    n_threads: int

    def of_model(self, finder: ValidationFinder, kind: RowKind) -> Tuned:
        model, found = finder.engine, finder.find(kind)
        twins = finder.with_twins(found)
        if (blocks := finder.in_blocks(found)) is not None:
            # New rows may or may not have relatives among these, so neither case may be harmed.
            found = twins or found
            tuned = self._on(model, blocks, guard=found)
            if tuned.gain.low > 0 or self._is_changed(tuned := self._on(model, found, blocks)):
                return tuned
            raise NoValidationRows(
                "neighbouring rows are related, and no smoothing clearly helped both new rows "
                "that have relatives among them and those that have none; pass groups or cv to "
                "say which kind you will predict"
            )
        tuned = self._on(model, found, guard=twins)
        if self._is_changed(tuned) or found.certain or not (other := finder.second_opinion()):
            return tuned
        return self._on(model, other)

    def of_folds(self, parts: list[Part]) -> Tuned:
        return self._on(parts[0].engine, HeldOut(self.data.table, parts, "out-of-fold rows"))

    def out_of_fold(self, parts: list[Part]) -> Array:
        """Each fold's rows from its own model, at strengths that were tuned on the other folds."""
        outputs, table = parts[0].engine.outputs, self.data.table
        responses = []
        for part in parts:
            others = [replace(each, rows=np.setdiff1d(each.rows, part.rows)) for each in parts]
            others, smoothing = [each for each in others if len(each.rows)], self.space.start
            if self.space.is_open and others and (self.goal.loss.is_known or self.goal.scoring):
                try:
                    tuned = self.of_folds(others)
                    smoothing = tuned.smoothing
                    if tuned.refit:
                        leaves = tuned.refit.leaves_of(part.engine, part.train, self.n_threads)
                        smoothing = replace(smoothing, leaves=leaves)
                except NoValidationRows:
                    smoothing = self.space.start
            raw = HeldOut(table, [part], "rows").predict(smoothing).raw
            response = outputs.respond(raw, outputs.main)
            responses.append(self.goal.undo(response) if self.goal.undo else response)
        rows = np.concatenate([part.rows for part in parts])
        total = np.zeros((len(table), responses[0].shape[1]))
        np.add.at(total, rows, np.concatenate(responses))
        counts = np.bincount(rows, minlength=len(table))[:, None]
        mean = total / np.where(counts > 0, counts, np.nan)
        return mean[:, 0] if mean.shape[1] == 1 else mean

    def _on(self, model: Engine, rows: ValidationSet, guard: ValidationSet | None = None) -> Tuned:
        return tune(model, rows, self.data, self.space, self.goal, self.n_threads, guard)

    def _is_changed(self, tuned: Tuned) -> bool:
        return tuned.smoothing is not self.space.start
