"""Choosing how a wrapper is explained, and explaining whole tables."""

from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from tabtta._utils.typing import Array
from tabtta.columns.table import Table, as_table
from tabtta.engines.sampled import chunks
from tabtta.explanation.black_box import FunctionValues
from tabtta.explanation.closed_form import ClosedForm, closed_form
from tabtta.explanation.groups import UNTRACED, Groups
from tabtta.explanation.result import Explanation, Scale
from tabtta.models.outputs import own_raw
from tabtta.models.target import to_own_scale
from tabtta.plans.predictor import Predictor
from tabtta.preprocessing.origins import origins
from tabtta.preprocessing.pipelines import private_copy
from tabtta.trees.flat import UnsupportedModel

_CHUNK_VALUES = 1 << 21
# Setting up costs far more than one row. An entry goes with its predictor, and is never pickled.
_READY: WeakKeyDictionary[Predictor, "_Explainer"] = WeakKeyDictionary()


def explain(predictor: Predictor, table: Table, n_threads: int | None) -> Explanation:
    if (explainer := _READY.get(predictor)) is None:
        explainer = _READY[predictor] = _Explainer(predictor)
    groups, outputs = explainer.groups, predictor.outputs
    values: Array = np.empty(0)
    base, start = values, 0
    for chunk in chunks(table, explainer.chunk_rows):
        found, expected = explainer(predictor, chunk, n_threads)
        if not start:
            values = np.empty((len(table), *found.shape[1:]))
            base = np.empty((len(table), found.shape[2]))
        rows = slice(start, start := start + len(chunk))
        values[rows], base[rows] = found, expected
    if values.shape[2] == 1:
        values, base = values[:, :, 0], base[:, 0]
    is_pandas = isinstance(table.native, pd.DataFrame)
    index = table.native.index if is_pandas else pd.RangeIndex(len(table))
    return Explanation(
        values, base, list(explainer.names), explainer.scale, outputs.classes, index,
        explainer.is_softmax, partial(groups.cells, table), explainer.directions,
    )  # fmt: skip


class _Explainer:
    """It holds no reference to its predictor, which would keep both alive."""

    def __init__(self, predictor: Predictor) -> None:
        plan, outputs = predictor.plan, predictor.outputs
        self.groups, part = Groups(plan.schema), outputs.parts[0][0]
        self.names = list(self.groups.names)
        self.scale: Scale
        self._function: FunctionValues | None = None
        self.directions = np.ones(outputs.parts[0][1])
        try:
            self._models = _closed_forms(predictor, self.groups)
        except UnsupportedModel as obstacle:
            self._function = FunctionValues(self.groups, plan.smoothing.noise.seed, str(obstacle))
            self.scale = "value" if outputs.classes is None else part
            self.chunk_rows = self._function.chunk_rows
        else:
            if any(len(self.groups) in model.used for model in self._models):
                self.names.append(UNTRACED)
            if predictor.back is not None:
                self.directions = _directions(predictor)
            outputs = self._models[0].outputs
            self.scale = "margin" if outputs.parts[0][0] == "margin" else "average"
            most = max(256, _CHUNK_VALUES // (len(self.groups) * outputs.parts[0][1]))
            self.chunk_rows = min(most, *(model.chunk_rows for model in self._models))
        self.is_softmax = self.scale == "margin" and outputs.link == "softmax"

    def __call__(
        self, predictor: Predictor, table: Table, asked: int | None
    ) -> tuple[Array, Array]:
        if self._function:
            return self._function(partial(_score, predictor, self.scale), table, asked)
        rows, n_threads = predictor.at_noise(table), predictor.threads(asked)
        values, base = self._models[0](rows, n_threads)
        for model in self._models[1:]:
            more, extra = model(rows, n_threads)
            values, base = values + more, base + extra
        return values[:, : len(self.names)] / len(self._models), base / len(self._models)


def _directions(predictor: Predictor) -> Array:
    """For each output, -1 where the target's transform reverses its order, and else 1."""
    values = predictor.respond(as_table(predictor.plan.check_rows), "value", 1)
    scaled = to_own_scale(predictor.back, values)
    together = ((values - values.mean(axis=0)) * (scaled - scaled.mean(axis=0))).sum(axis=0)
    return np.where(together < 0, -1.0, 1.0)


def _closed_forms(predictor: Predictor, groups: Groups) -> list[ClosedForm]:
    plan, group_of = predictor.plan, np.append(groups.of_column, groups.untraced)
    if predictor.front:
        group_of = group_of[[*(each.column for each in origins(predictor.front, plan.schema)), -1]]
    return [
        closed_form(engine, plan.smoothing_of(i), group_of, len(groups) + 1)
        for i, engine in enumerate(predictor.engines())
    ]


def _score(predictor: Predictor, scale: Scale, table: Table, n_threads: int | None) -> Array:
    """What is explained. Of two classes' probabilities or votes, the second's."""
    outputs, plan = predictor.outputs, predictor.plan
    if scale == "margin" and plan.smoothing_of(0).is_plain:  # it may lack decision_function
        raws = [own_raw(model, outputs, private_copy(table.native)) for model in predictor.models]
        return np.asarray(np.mean(raws, axis=0)[:, : outputs.parts[0][1]])
    assert scale != "average"
    found = predictor.respond(table, "score" if scale == "margin" else scale, n_threads)
    return found[:, -1:] if len(outputs.classes or ()) == 2 else found
