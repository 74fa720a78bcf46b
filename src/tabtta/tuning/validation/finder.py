"""Deciding where validation predictions come from, given whatever the user handed over."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse

from tabtta._utils.typing import Array
from tabtta.columns.folds import Fold, make_folds
from tabtta.columns.table import Table
from tabtta.engines.baked.engine import BakedEngine
from tabtta.engines.base import Engine, TreeEngine
from tabtta.engines.select import Wanted, select_engine
from tabtta.libraries.base import is_bare_booster
from tabtta.models.hints import read_hints
from tabtta.models.outputs import own_response
from tabtta.models.refit import can_refit, fit_like, keeps_parameters
from tabtta.models.training_rows import out_of_bag, trained_on
from tabtta.models.view import view_of
from tabtta.preprocessing.pipelines import library, training_row_count, transform, uses_labels
from tabtta.tuning.validation.sets import HeldOut, OutOfBag, ValidationSet

RowKind = Literal["auto", "train", "holdout"]

# More rows than these would slow a search without changing its choice.
MAX_ROWS = 50_000
MAX_SAMPLED_ROWS = 10_000
MAX_CELLS = 1 << 27  # the tree engines keep the tuning rows as dense features
MIN_BAGGED_TREES = 40


class NoValidationRows(Exception):
    """There is nothing to tune on. The message says why."""


@dataclass(frozen=True)
class Labelled:
    table: Table
    y: Array  # as the user gave it
    target: Array  # class positions, or values as (rows, outputs)
    weight: Array | None
    groups: Array | None

    def weight_of(self, rows: Array) -> Array | None:
        return None if self.weight is None else self.weight[rows]


@dataclass(frozen=True)
class ValidationFinder:
    """Finds validation predictions for one fitted model."""

    engine: Engine
    data: Labelled
    cv: Any
    seed: int
    wanted: Wanted

    def find(self, kind: RowKind) -> ValidationSet:
        if kind == "holdout":
            return self._holdout("held-out rows", certain=True)
        engine = self.engine
        final_input = None
        if engine.view.tree_model is not None:
            final_input = transform(engine.view.steps, self.data.table.native)
            # Recognising rows makes them dense.
            if issparse(final_input) and np.prod(final_input.shape) > MAX_CELLS:
                final_input = None
        left_out = self._left_out(final_input)
        if left_out is not None and (bagged := self._out_of_bag(left_out)) is not None:
            return bagged

        known = True if kind == "train" or left_out is not None else self._recognise(final_input)
        if known is False or not (known or can_refit(engine.view.model)):
            return self._holdout("rows taken to be new to the model")
        if not can_refit(engine.view.model):
            raise ValueError(
                "rows='train' needs a model that can be cloned and fitted again. "
                "Pass rows that the model did not train on."
            )
        folds = None if isinstance(self.cv, int) else given_folds(self.cv, self.data)
        try:
            return self._cross_validate(known, folds)
        except NoValidationRows:
            raise
        except Exception as error:  # each library has error classes of its own
            if known:
                raise ValueError(
                    f"These are the model's training rows, so tuning fits copies of it, and that "
                    f"failed: {error}. Pass rows that the model did not train on."
                ) from error
            return self._holdout("rows taken to be new to the model")

    def _recognise(self, final_input: Any) -> bool | None:
        engine, n_rows = self.engine, len(self.data.table)
        if final_input is not None and not uses_labels(engine.view.steps):
            verdict = trained_on(
                engine.view.final, final_input, self.data.y, engine.view.tree_model
            )
            if verdict is not None:
                return verdict
        recorded = training_row_count(engine.view.model)
        return False if recorded is not None and n_rows < 0.8 * recorded else None

    def _left_out(self, final_input: Any) -> list[Array] | None:
        engine = self.engine
        if engine.view.tree_model is None or final_input is None or uses_labels(engine.view.steps):
            return None
        return out_of_bag(engine.view.final, engine.view.tree_model, final_input, self.data.y)

    def _out_of_bag(self, left_out: list[Array]) -> ValidationSet | None:
        """Bags know nothing of groups or of time, so those call for real folds."""
        plain_folds = isinstance(self.cv, int) and self.data.groups is None
        averaging = self.engine.averaging
        if not plain_folds or len(left_out) < MIN_BAGGED_TREES or averaging.average != "mean":
            return None
        try:
            engine = self.engine
            if engine.name != "baked":
                engine = select_engine(engine.view, engine.schema, "baked", averaging)
        except ValueError:
            return None
        assert isinstance(engine, BakedEngine)
        rows = self._sample(np.arange(len(self.data.table)), MAX_ROWS)
        found = OutOfBag(engine, self.data.table, rows, left_out)
        return found if len(found.rows) >= 0.9 * len(rows) else None

    def _holdout(self, description: str, certain: bool = False) -> ValidationSet:
        rows = self._sample(np.arange(len(self.data.table)), self._limit)
        return HeldOut(self.data.table, [(self.engine, rows)], description, certain)

    def _cross_validate(self, known: bool | None, folds: list[Fold] | None) -> ValidationSet:
        data, model, final = self.data, self.engine.view.model, self.engine.view.final
        y = data.target.squeeze() if is_bare_booster(model) else data.y
        parts: list[tuple[Engine, Array]] = []
        n_rows = 0
        # Forward-only folds end with the largest and latest, which are the ones to keep.
        for train, test in reversed(folds or self._folds()):
            rows = data.table.take(train).native
            twin = fit_like(model, rows, y[train], data.weight_of(train), self.seed)
            if not parts:
                # Once a model from an XGBoost file has been evaluated, only its fit gives it away.
                doubtful = not known or library(final) == "xgboost"
                alike = not doubtful or self._resembles(twin, train, test, known)
                if not (alike or known):
                    return self._holdout("rows taken to be new to the model")
                if not (alike and (keeps_parameters(final) or self._is_replayed(y))):
                    raise NoValidationRows(
                        "these are its training rows, and an XGBoost file does not hold the "
                        "parameters to fit a copy; pass rows that it did not train on, or the "
                        "pickled model"
                    )
            own = self.engine
            view = view_of(twin, own.view.outputs, own.view.sample)
            engine = select_engine(view, own.schema, self.wanted, own.averaging)
            if engine.can_shrink != self.engine.can_shrink:
                raise NoValidationRows("copies of the model cannot be read as the model is")
            parts.append((engine, self._sample(test, self._limit)))
            n_rows += len(parts[-1][1])
            if n_rows >= self._limit:
                break
        validation = HeldOut(
            data.table, parts, f"training rows, through {len(parts)} refitted copies"
        )
        validation.clones = tuple(engine for engine, _ in parts)
        return validation

    def _is_replayed(self, y: Array) -> bool:
        """Whether a copy that is fitted on all these rows is the model itself."""
        data, engine = self.data, self.engine
        twin = fit_like(engine.view.model, data.table.native, y, data.weight, self.seed)
        X = data.table.take(self._sample(np.arange(len(y)), MAX_SAMPLED_ROWS)).native
        outputs = engine.view.outputs
        own, copy = (own_response(m, outputs, outputs.main, X) for m in (engine.view.model, twin))
        return bool(np.allclose(own, copy, rtol=1e-3, atol=1e-4))

    def _resembles(self, twin: Any, train: Array, test: Array, known: bool | None) -> bool:
        """Whether the model fits these rows as closely as a copy fits its own.

        If it trained on them, it beats the copy on the copy's test rows and matches it on the
        rest. If it did not, the copy wins on its own rows by at least as much as it loses.
        """
        outputs, leads = self.engine.view.outputs, []
        for fold in (train, test):
            rows = self._sample(fold, MAX_SAMPLED_ROWS)
            X, truth = self.data.table.take(rows).native, self.data.target[rows]
            response = "votes" if outputs.main == "score" else outputs.main
            if outputs.classes is not None:
                truth = truth[:, None] == np.arange(len(outputs.classes))
            own, copy = (
                np.square(own_response(model, outputs, response, X) - truth).sum(axis=1)
                for model in (self.engine.view.model, twin)
            )
            leads.append(copy - own)
        lost, won = -leads[0].mean(), leads[1].mean()
        if known:  # only a clear difference counts against rows that are known
            return bool(lost - 3 * leads[0].std() / np.sqrt(len(leads[0])) <= won)
        return bool(won > 2 * max(lost, 0))

    def _folds(self) -> list[Fold]:
        data, classify = self.data, self.engine.view.outputs.classes is not None
        folds = make_folds(
            data.table, data.target, n_splits=self.cv, stratify=classify, groups=data.groups,
            keep_duplicates_together=_mostly_distinct(data.table), random_state=self.seed,
        )  # fmt: skip
        # A copy may refuse a class or level that it has not met, so one row of each always trains.
        table = data.table
        encoded = read_hints(self.engine.view.model, table.names, table.shape[1]).categorical
        labels = [table.factorize(j)[0] for j in encoded] + [data.target] * classify
        fixed = []
        for train, test in folds:
            needed = np.zeros(len(test), bool)
            for codes in labels:
                found, first = np.unique(codes[test], return_index=True)
                needed[first[~np.isin(found, codes[train])]] = True
            if data.groups is not None:
                # Moving one row of a group would leak the rest, so such rows are only left out.
                for codes in labels:
                    needed |= ~np.isin(codes[test], codes[train])
                fixed.append((train, test[~needed]))
            else:
                fixed.append((np.union1d(train, test[needed]), test[~needed]))
        if not all(len(test) for _, test in fixed):
            raise NoValidationRows("nearly every row has a level of its own")
        return fixed

    @property
    def _limit(self) -> int:
        if not isinstance(self.engine, TreeEngine):
            return MAX_SAMPLED_ROWS
        return min(MAX_ROWS, MAX_CELLS // self.engine.feature_map.model.n_features)

    def _sample(self, rows: Array, limit: int) -> Array:
        if self.data.weight is not None:
            rows = rows[self.data.weight[rows] > 0]
        if len(rows) <= limit:
            return rows
        return np.sort(np.random.default_rng(self.seed).choice(rows, limit, replace=False))


def given_folds(cv: Any, data: Labelled) -> list[Fold]:
    """The folds of a scikit-learn splitter, or of a list of (train, test) row numbers."""
    n_rows = len(data.table)
    pairs = cv.split(data.table.native, data.y, data.groups) if hasattr(cv, "split") else cv
    try:
        every = np.arange(n_rows)
        folds = [(every[np.asarray(train)], every[np.asarray(test)]) for train, test in pairs]
    except (IndexError, TypeError) as error:
        raise ValueError(
            f"cv must give pairs of training and test row numbers below {n_rows}: {error}."
        ) from None
    if not folds or any(np.isin(test, train).any() or not len(test) for train, test in folds):
        raise ValueError("cv must give at least one fold, each with test rows that do not train.")
    return folds


def _mostly_distinct(table: Table) -> bool:
    """In a table of a few distinct rows, repeats are the data rather than leaks."""
    try:
        return bool(table.row_identities().max() >= len(table) // 2)
    except TypeError:  # cells such as lists have no hash
        return False
