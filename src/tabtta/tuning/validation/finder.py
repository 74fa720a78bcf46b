"""Deciding where validation rows come from, given whatever the user handed over."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse

from tabtta._utils.typing import Array
from tabtta.columns.data import LabelledData
from tabtta.columns.folds import Fold, neighbours_are_related
from tabtta.engines.baked.engine import BakedEngine
from tabtta.engines.base import Engine
from tabtta.engines.select import Wanted, select_engine
from tabtta.models.refit import can_refit
from tabtta.models.structure import inner_models, training_row_count
from tabtta.models.training_rows import is_resampled, out_of_bag, trained_on
from tabtta.preprocessing.pipelines import split, transform, uses_labels
from tabtta.tuning.validation.clones import Cloner, NewRows
from tabtta.tuning.validation.sets import (
    MAX_CELLS,
    MAX_ROWS,
    HeldOut,
    NoValidationRows,
    OutOfBag,
    Part,
    ValidationSet,
    row_limit,
    some_rows,
)

RowKind = Literal["auto", "train", "holdout"]
MIN_BAGGED_TREES = 40
# Each class must be out of this share of the bags. Class weights put a rare one in nearly all.
_MIN_LEFT_OUT = 0.15
_COMMON_TWINS = 0.03


@dataclass(frozen=True)
class ValidationFinder:
    """Finds rows that one fitted model, or its like, did not train on."""

    engine: Engine
    data: LabelledData
    cv: int | list[Fold]
    seed: int
    wanted: Wanted

    def find(self, kind: RowKind) -> ValidationSet:
        if kind == "holdout":
            return self._holdout("held-out rows", certain=True)
        if (bagged := self._out_of_bag()) is not None:
            return bagged
        known = True if kind == "train" else self._is_trained_on
        refits = can_refit(self.engine.view.model)
        if known and not refits:
            advice = "can be cloned and fitted again, which a function or a frozen part cannot"
            if kind == "train":
                raise ValueError(
                    f"rows='train' needs a model that {advice}. Pass rows that it did not train on."
                )
            raise NoValidationRows(
                f"these are training rows, which need a model that {advice}; pass rows that it did "
                "not train on"
            )
        found = self._through_clones(bool(known)) if refits and known is not False else None
        return found or self._holdout("rows taken to be new to the model", certain=False)

    def second_opinion(self) -> ValidationSet | None:
        """Clones, if rows that are not the model's training set were in it all the same.

        That is so for a part of it, and for the rows from which it was resampled.
        """
        doubtful = self._is_trained_on is False and can_refit(self.engine.view.model)
        return self._through_clones(known=False) if doubtful else None

    def in_blocks(self, found: ValidationSet) -> ValidationSet | None:
        """Contiguous folds, where shuffled ones would put related rows on both sides."""
        data, is_shuffled = self.data, found.are_clones or isinstance(found, OutOfBag)
        if not (is_shuffled and isinstance(self.cv, int) and data.groups is None):
            return None
        classes = None if data.classes is None else data.target
        if not neighbours_are_related(data.table, self.engine.schema, classes):
            return None
        folds = self._cloner.folds(self.cv, contiguous=True)
        blocks = self._cloner.validation(folds, None, " in contiguous blocks")
        blocks.in_runs = True
        return blocks

    def with_twins(self, found: ValidationSet) -> ValidationSet | None:
        """The same clones, but each repeated row goes to one that has learnt it.

        Equal rows share a fold. Yet if they are common, new rows will repeat training rows too,
        and the model is then right to know them by heart.
        """
        data, parts = self.data, found.parts
        if not (found.are_clones and len(parts) > 1 and isinstance(self.cv, int)):
            return None
        if data.groups is not None or (identity := self._cloner.repeats) is None:
            return None
        has_twin = np.bincount(identity)[identity] > 1
        if has_twin.mean() < _COMMON_TWINS:
            return None
        if data.classes is not None:
            by_class = np.bincount(data.target, has_twin) / np.bincount(data.target).clip(1)
            if by_class[np.bincount(data.target) >= 30].min(initial=1) < 0.1 * by_class.max():
                return None  # some classes were oversampled, and new rows will not be
        mixed = [
            replace(
                part,
                rows=np.append(part.rows[~has_twin[part.rows]], other.rows[has_twin[other.rows]]),
            )
            for part, other in zip(parts, [*parts[1:], parts[0]], strict=True)
        ]
        return HeldOut(data.table, mixed, found.kind, are_clones=True)

    @cached_property
    def _cloner(self) -> Cloner:
        return Cloner(self.engine, self.data, self.seed, self.wanted)

    def _through_clones(self, known: bool) -> ValidationSet | None:
        try:
            folds = self._cloner.folds(self.cv) if isinstance(self.cv, int) else self.cv
            return self._cloner.validation(folds, known)
        except NewRows:
            return None
        except NoValidationRows:
            raise
        except Exception as error:  # each library has error classes of its own
            if known:
                raise ValueError(
                    f"These are the model's training rows, so tuning fits copies of it, and that "
                    f"failed: {error}. Pass rows that the model did not train on."
                ) from error
            return None

    @cached_property
    def _final_input(self) -> Any:
        """The rows as the trees take them, if those can show what they were trained on."""
        view = self.engine.view
        if uses_labels(view.steps) or is_resampled(view.model):
            return None
        if view.tree_model is None and (can_refit(view.model) or not inner_models(view.final)):
            return None
        features = transform(view.steps, self.data.X)
        # Recognising rows makes them dense.
        return None if issparse(features) and np.prod(features.shape) > MAX_CELLS else features

    @cached_property
    def _left_out(self) -> list[Array] | None:
        view = self.engine.view
        if view.tree_model is None or self._final_input is None:
            return None
        return out_of_bag(view.final, view.tree_model, self._final_input, self.data.y)

    @cached_property
    def _is_trained_on(self) -> bool | None:
        view, y = self.engine.view, self.data.y
        if self._left_out is not None:
            return True
        if (features := self._final_input) is not None:
            if view.tree_model is None:
                return _inner_trained_on(view.final, features, y) or None
            if (verdict := trained_on(view.final, features, y, view.tree_model)) is not None:
                return verdict
        recorded = None if is_resampled(view.model) else training_row_count(view.model)
        return False if recorded is not None and len(y) < 0.8 * recorded else None

    def _out_of_bag(self) -> ValidationSet | None:
        """Bags know nothing of groups or of time, so those call for real folds."""
        engine, data, left_out = self.engine, self.data, self._left_out
        plain_folds = isinstance(self.cv, int) and data.groups is None
        if not (plain_folds and left_out and len(left_out) >= MIN_BAGGED_TREES):
            return None
        if data.classes is not None:
            labels = data.target
            times = np.bincount(labels, np.bincount(np.concatenate(left_out), minlength=len(data)))
            rows = np.bincount(labels, data.weight_or_ones > 0)
            if (times < _MIN_LEFT_OUT * len(left_out) * rows).any():
                return None
        try:
            if engine.name != "baked":
                one_draw = replace(engine.averaging, n_draws=1)
                engine = select_engine(engine.view, engine.schema, "baked", one_draw)
        except ValueError:
            return None
        assert isinstance(engine, BakedEngine)
        rows = some_rows(np.arange(len(data)), MAX_ROWS, data.weight, self.seed)
        found = OutOfBag(engine, data.table, rows, left_out)
        return found if len(found.rows) >= 0.9 * len(rows) else None

    def _holdout(self, description: str, certain: bool) -> ValidationSet:
        data = self.data
        rows = some_rows(np.arange(len(data)), row_limit(self.engine), data.weight, self.seed)
        return HeldOut(data.table, [Part(self.engine, rows)], description, certain=certain)


def _inner_trained_on(final: Any, X: Any, y: Array) -> bool:
    """Whether a tree model inside a meta-estimator shows that it trained on these rows."""
    for inner, columns in inner_models(final):
        steps, last = split(inner)
        if columns is None and not uses_labels(steps):
            rows = transform(steps, X)
            if trained_on(last, rows, y) or _inner_trained_on(last, rows, y):
                return True
    return False
