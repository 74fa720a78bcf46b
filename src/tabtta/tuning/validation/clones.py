"""Clones of a model, each fitted without some rows, and checked before they stand in for it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tabtta._utils.progress import doing
from tabtta._utils.typing import Array
from tabtta.columns.data import LabelledData
from tabtta.columns.folds import Fold, contiguous_folds, make_folds
from tabtta.columns.relatives import chance_twins, identities
from tabtta.engines.base import Engine
from tabtta.engines.select import Wanted, select_engine
from tabtta.libraries import library_of
from tabtta.models.hints import read_hints
from tabtta.models.outputs import own_response
from tabtta.models.refit import fit_like
from tabtta.models.view import ModelView, view_of
from tabtta.tuning.validation.sets import (
    HeldOut,
    NoValidationRows,
    Part,
    row_limit,
    some_rows,
)

_COMPARED_ROWS = 4000
_FEW_TWINS = 0.01  # for each row, by chance
_OTHER_ROWS = "pass rows that it did not train on"


class NewRows(Exception):
    """The model turns out not to have trained on these rows."""


@dataclass(frozen=True)
class Cloner:
    engine: Engine
    data: LabelledData
    seed: int
    wanted: Wanted

    def validation(self, folds: list[Fold], known: bool | None, how: str = "") -> HeldOut:
        """`known` says that the model trained on these rows; otherwise the first clone tells.

        None says that other clones have been checked already.
        """
        engine, limit = self.engine, row_limit(self.engine)
        parts: list[Part] = []
        # Forward-only folds end with the largest and latest, which are the ones to keep.
        for train, test in reversed(folds):
            doing(f"fitting copy {len(parts) + 1} of the model")
            clone = self._fitted(train)
            if not (parts or known is not False or self._has_seen(clone, train, test)):
                raise NewRows
            view = view_of(clone, engine.view.outputs, engine.view.sample)
            if not parts and known is not None:
                self._require_alike(view, train, test)
            wanted: Wanted = "sampled" if engine.name == "sampled" else self.wanted
            like = select_engine(view, engine.schema, wanted, engine.averaging)
            if like.can_shrink != engine.can_shrink:
                raise NoValidationRows("copies of the model cannot be read as the model is")
            parts.append(Part(like, self._some(test, limit), train))
            if sum(len(part.rows) for part in parts) >= limit:
                break
        return HeldOut(self.data.table, parts, f"training rows{how}", are_clones=True)

    def folds(self, n_folds: int, *, contiguous: bool = False) -> list[Fold]:
        data, table = self.data, self.data.table
        classify = data.classes is not None
        if contiguous:
            folds = contiguous_folds(data.target if classify else np.zeros(len(data), int), n_folds)
        else:
            folds = make_folds(
                table, data.target, n_splits=n_folds, stratify=classify, groups=data.groups,
                keep_duplicates_together=self.repeats is not None, random_state=self.seed,
            )  # fmt: skip
        # A clone may refuse a class or level that it has not met, so one row of each always trains.
        encoded = read_hints(self.engine.view.model, table.names, table.shape[1]).categorical
        labels = [table.factorize(j)[0] for j in encoded] + [data.target] * classify
        fixed = []
        for train, test in folds:
            needed = np.zeros(len(test), bool)
            for codes in labels:
                unmet = ~np.isin(codes[test], codes[train])
                if data.groups is None:
                    first = np.unique(codes[test], return_index=True)[1]
                    needed[first[unmet[first]]] = True
                else:  # moving one row of a group would leak the rest, so they are only left out
                    needed |= unmet
            moved = test[needed] if data.groups is None else test[:0]
            fixed.append((np.union1d(train, moved), test[~needed]))
        if not all(len(test) for _, test in fixed):
            raise NoValidationRows("nearly every row has a level of its own")
        return fixed

    @cached_property
    def repeats(self) -> Array | None:
        """A number for each row that equal rows share; None where repeats are simply the data."""
        table = self.data.table
        if (identity := identities(table)) is None or identity.max() >= len(table) // 2:
            return identity
        return identity if chance_twins(table, self.engine.schema.variables) < _FEW_TWINS else None

    def _fitted(self, rows: Array) -> Any:
        data, model = self.data, self.engine.view.model
        y = data.target.squeeze() if library_of(model).is_bare else data.y
        return fit_like(
            model, data.table.take(rows).native, y[rows], data.weight_of(rows), self.seed
        )

    def _some(self, rows: Array, limit: int) -> Array:
        return some_rows(rows, limit, self.data.weight, self.seed)

    def _answers(self, clone: Any, rows: Array) -> tuple[Array, Array, Array]:
        """The model's answers for some of these rows, the clone's, and the truth."""
        rows, view = self._some(rows, _COMPARED_ROWS), self.engine.view
        own, copy, truth = answers([view.model, clone], view, self.data, rows)
        return own, copy, truth

    def _leads(self, clone: Any, rows: Array) -> Array:
        own, copy, truth = self._answers(clone, rows)
        return np.asarray((np.square(copy - truth) - np.square(own - truth)).sum(axis=1))

    def _has_seen(self, clone: Any, train: Array, test: Array) -> bool:
        """A model that trained on these rows beats the clone on the clone's test rows, and matches
        it on the rest. Otherwise the clone wins on its own rows by at least as much as it loses.
        """
        lost, won = -self._leads(clone, train).mean(), self._leads(clone, test).mean()
        return bool(won > 2 * max(lost, 0))

    def _require_alike(self, clone: ModelView, train: Array, test: Array) -> None:
        """On rows that both have trained on, a clone must predict much as its model does."""
        library = library_of(self.engine.view.final)
        if not (library.keeps_parameters() or self._is_replayed()):
            raise NoValidationRows(
                f"these are its training rows, and its {library.title} file does not hold the "
                f"parameters to fit a copy; {_OTHER_ROWS}, or the pickled model"
            )
        if difference := self._difference(clone, train, test):
            raise NoValidationRows(
                f"a copy of the model that is fitted on these training rows {difference}; "
                f"pass the sample_weight that it was fitted with, or {_OTHER_ROWS}"
            )

    def _difference(self, clone: ModelView, train: Array, test: Array) -> str | None:
        ours, theirs = self.engine.view.tree_model, clone.tree_model
        # A model that stops early by itself may stop its clones far sooner or later.
        if ours and theirs and not 0.1 < theirs.trees.n_trees / ours.trees.n_trees < 10:
            return f"has {theirs.trees.n_trees:,} trees where it has {ours.trees.n_trees:,}"
        own, copy, truth = self._answers(clone.model, train)
        sizes = np.array([x.std(axis=0) for x in (own, copy)])
        chance = 4 * truth.std(axis=0) / np.sqrt(len(truth))
        if (np.abs((own - copy).mean(axis=0)) > 0.3 * sizes.max(axis=0) + chance).any():
            return "has another mean prediction"
        if (sizes.max(axis=0) > 2.5 * sizes.min(axis=0) + chance).any():
            return "has predictions of another range"
        is_larger = ours and theirs and theirs.trees.n_nodes > 1.5 * ours.trees.n_nodes
        if not (is_larger or library_of(clone.final).forgets_parameters):
            return None
        lost = (np.square(own - truth) - np.square(copy - truth)).sum(axis=1)
        beyond_chance = lost.mean() - 3 * lost.std() / np.sqrt(len(lost))
        # Fewer rows are learnt more closely, by no more than the clone then loses on new ones.
        if (
            beyond_chance
            > max(self._leads(clone.model, test).mean(), 0) + 0.02 * truth.var(axis=0).sum()
        ):
            return "fits them far more closely"
        return None

    def _is_replayed(self) -> bool:
        """Whether a clone that is fitted on all these rows is the model itself."""
        every = np.arange(len(self.data))
        own, copy, _ = self._answers(self._fitted(every), every)
        return bool(np.allclose(own, copy, rtol=1e-3, atol=1e-4))


def answers(models: list[Any], view: ModelView, data: LabelledData, rows: Array) -> list[Array]:
    """Each model's probabilities, votes or values for these rows, and the truth in that form."""
    outputs, X, truth = view.outputs, data.table.take(rows).native, data.target[rows]
    response = "votes" if outputs.main == "score" else outputs.main
    if outputs.classes is not None:
        truth = 1.0 * (truth[:, None] == np.arange(len(outputs.classes)))
    return [*(own_response(model, outputs, response, X) for model in models), truth]
