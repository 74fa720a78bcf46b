"""Predicting whole tables: chunks, threads, and the mean over several fold models."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from tabtta._utils.jit import map_threads
from tabtta._utils.typing import Array
from tabtta.columns.schema import align, listing
from tabtta.columns.table import Table, as_table
from tabtta.engines.base import Configured, Engine
from tabtta.engines.sampled import chunks, rows_per_chunk
from tabtta.engines.select import Wanted, copy_engine, select_engine
from tabtta.models.hints import match_names
from tabtta.models.outputs import Outputs, Response, own_response
from tabtta.models.target import from_own_scale, without_transform
from tabtta.models.threads import thread_count
from tabtta.models.view import view_of
from tabtta.plans.plan import Plan, damaged
from tabtta.preprocessing.pipelines import split, transform

_ROWS_PER_THREAD = 4096


class Predictor:
    """A plan bound to its models."""

    def __init__(self, models: list[Any], plan: Plan, engines: list[Engine] | None = None) -> None:
        self.models, self.plan = models, plan
        self.front, self.targets, self.backs = noise_targets(models, plan.noise_at, plan.own_scale)
        self.back = self.backs[0]
        self.outputs = plan.outputs
        self._plain_rows = rows_per_chunk(len(plan.schema.columns), 1)
        self._runners: list[Configured] = []
        if not plan.smoothing_of(0).is_plain:
            engines = engines or self.engines()
            _require_own_leaves(plan, engines)
            self._runners = [each.configure(plan.smoothing_of(i)) for i, each in enumerate(engines)]
            self.outputs = engines[0].outputs

    def engines(self, wanted: Wanted | None = None) -> list[Engine]:
        """Each model's engine, the plan's unless another is wanted. They are built anew, as they
        hold much that predicting does not need.
        """
        plan, schema = self.plan, self.plan.smoothing.noise.schema
        sample = transform(self.front, plan.check_rows) if wanted or plan.needs_trees else None
        views = (view_of(target, plan.outputs, sample) for target in self.targets)
        return [
            select_engine(view, schema, wanted or plan.engine, plan.averaging) for view in views
        ]

    @cached_property
    def copy_runners(self) -> list[Configured]:
        """For each model, what predicts single copies."""
        return [
            copy_engine(engine).configure(self.plan.smoothing_of(i).without_noise())
            for i, engine in enumerate(self.engines())
        ]

    def threads(self, asked: int | None) -> int:
        return asked or self._model_threads

    @cached_property
    def _model_threads(self) -> int:
        return thread_count(self.models[0])

    def table(self, X: Any, owner: str) -> Table:
        """The rows, checked and in the columns' fitted order."""
        schema = self.plan.schema
        table = as_table(X, absent_is_missing=schema.absent_is_missing)
        if len(table) == 0:
            raise ValueError("X is empty: it has 0 rows, and at least one is needed.")
        names = schema.names if schema.named else None
        if names is None and table.names and (expected := match_names(self.models[0], table.names)):
            names = tuple(expected)
        table = align(table, names, len(schema.columns), owner)
        if schema.named != (table.names is not None):
            self._require_no_codes(table, owner)
        return table

    def _require_no_codes(self, table: Table, owner: str) -> None:
        """A booster reads a category from a frame by its label, and from an array by its code."""
        schema = self.plan.schema
        columns = schema.columns if schema.named else table.columns()
        numeric = (table.container if schema.named else schema.container) != "objects"
        if numeric and (found := [c.name for c in columns if c.dtype == "category"]):
            fitted = "a data frame" if schema.named else "an array"
            raise ValueError(
                f"{owner} was fitted on {fitted}, and the numbers of an array cannot be matched "
                f"with the categories of {listing(found)}. Pass X as {fitted}."
            )

    def at_noise(self, table: Table) -> Table:
        """The rows as they are where the noise is added."""
        if not self.front:
            return table
        absent = self.plan.smoothing.noise.schema.absent_is_missing
        return as_table(transform(self.front, table.native), absent_is_missing=absent)

    def respond(self, table: Table, response: Response, n_threads: int | None) -> Array:
        if not self._runners:
            return _joined(
                [self._own(chunk, response) for chunk in chunks(table, self._plain_rows)]
            )

        if table.shape[0] == 1 == len(self._runners) and not self.front:
            runner = self._runners[0]  # dividing the work would cost a third of such a call
            raw = runner(runner.prepare(table))
            return from_own_scale(self.back, self.outputs.respond(raw, response))

        outer, inner, size = self._division(len(table), n_threads)

        def run(chunk: Table) -> Array:
            rows = self.at_noise(chunk)
            raws = (runner(runner.prepare(rows), inner) for runner in self._runners)
            return self.response_of(raws, self.outputs, response)

        return _joined(map_threads(run, chunks(table, size), outer))

    def response_of(self, raws: Iterable[Array], outputs: Outputs, response: Response) -> Array:
        """The mean response of the models, from each one's raw output."""
        each = (outputs.respond(raw, response) for raw in raws)
        return _mean(list(map(from_own_scale, self.backs, each)))

    def _division(self, n_rows: int, asked: int | None) -> tuple[int, int, int]:
        """The threads over chunks, the threads within one, and a chunk's rows."""
        most = self._runners[0].chunk_rows
        if self.plan.engine == "sampled":
            # The model runs on its own threads, unless threads over rows are asked for.
            return asked or 1, 1, min(most, max(256, -(-n_rows // (asked or 1))))
        threads = self.threads(asked)
        shared = not self.front and all(runner.is_self_contained for runner in self._runners)
        if not shared or n_rows < threads * _ROWS_PER_THREAD:
            return 1, threads, most
        # Reading the rows is then spread too. Each thread gets as many chunks as the next.
        size = max(most // threads, min(most, _ROWS_PER_THREAD))
        n_chunks = threads * -(-n_rows // (threads * size))
        return threads, 1, -(-n_rows // n_chunks)

    def _own(self, table: Table, response: Response) -> Array:
        return _mean([own_response(m, self.outputs, response, table.native) for m in self.models])

    def decide(self, table: Table, n_threads: int | None) -> Array:
        """The position of each row's class."""
        if not self._runners and len(self.models) == 1 and self.plan.outputs.predicts:
            return np.asarray(self.respond(table, "votes", n_threads).argmax(axis=1))
        return self.outputs.decide(self.respond(table, self.outputs.decided_by, n_threads))


def noise_targets(
    models: list[Any], noise_at: str, own_scale: bool
) -> tuple[list[Any], list[Any], list[Any]]:
    """The steps that run before the noise, the models that take the noisy rows, and for each the
    ``TransformedTargetRegressor`` that follows the average, or None.
    """
    pairs = [without_transform(model) if own_scale else (model, None) for model in models]
    models, backs = (list(each) for each in zip(*pairs, strict=True))
    if noise_at == "input":
        return [], models, backs
    if len(models) > 1:
        raise ValueError("noise_at='model' needs a single model: fold models' features differ.")
    steps, final = split(models[0])
    return steps, [final], backs


def _require_own_leaves(plan: Plan, engines: list[Engine]) -> None:
    """The kernels do not check their indices."""
    if plan.leaves is None:
        return
    shapes = [each.view.tree_model and each.view.tree_model.trees.value.shape for each in engines]
    if shapes != [value.shape for value in plan.leaves]:
        raise damaged("its leaves do not fit the model's trees")
    if not all(np.isfinite(value).all() for value in plan.leaves):
        raise damaged("its leaves are not all finite")


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _mean(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else sum(arrays[1:], arrays[0]) / len(arrays)
