"""The search with refitted leaves: how freely they move, and the strengths that then suit them.

Every model is refitted on its own training rows, and judged on its validation rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tabtta._utils.jit import map_threads
from tabtta._utils.progress import doing
from tabtta._utils.typing import Array
from tabtta.columns.data import LabelledData
from tabtta.engines.base import Engine, TreeEngine
from tabtta.engines.exact.engine import ExactEngine
from tabtta.engines.rows import Rows
from tabtta.engines.sampled import chunks
from tabtta.engines.smoothing import Smoothing
from tabtta.leaves.likelihood import Likelihood
from tabtta.leaves.ridge import LeafFit
from tabtta.leaves.widths import Widths
from tabtta.noise.law import Noise
from tabtta.tuning.judge import Judge
from tabtta.tuning.objective import Scores
from tabtta.tuning.refit_rows import training_rows, trees_of
from tabtta.tuning.search import best_of
from tabtta.tuning.validation.sets import Part, ValidationOutput


class Effort(NamedTuple):
    freedoms: tuple[float, ...]
    promises: tuple[float, ...]  # what each round of widths must promise, in the likelihood's units
    # The most steps: at one freedom, in one round, and for a model that starts afresh.
    steps: tuple[int, int, int]


THOROUGH = Effort((6, 25, 100, 400), (0.5, 0.5, 0.5, 4, 4), (4, 3, 20))
BRIEF = Effort((25, 150), (4, 4), (3, 2, 8))
# Past this many training rows times nodes, a thorough search takes longer than all else together.
MAX_THOROUGH_WORK = 5e8
MAX_OWN_WIDTHS = 64
_MAX_SLOPES = 1 << 25  # slots times rows times outputs
_PIECE_ROWS = 1 << 14


@dataclass(frozen=True)
class Refitter:
    """What the refits of a model and of its like have in common."""

    data: LabelledData
    likelihood: Likelihood  # of all the rows
    curvature: Array
    shrinkage: float  # of the leaves that a refit is drawn to
    effort: Effort

    def of_rows(self, rows: Array) -> Likelihood:
        whole = self.likelihood
        return replace(whole, y=whole.y[rows], weight=whole.weight[rows])

    def prepared(self, engine: Engine, rows: Array) -> list[Rows]:
        size = min(_PIECE_ROWS, engine.chunk_rows)
        return list(map(engine.prepare, chunks(self.data.table.take(rows), size)))

    def start(self, engine: Engine, rows: Array | None, noise: Noise, n_threads: int) -> LeafFit:
        assert isinstance(engine, TreeEngine) and rows is not None
        if not isinstance(engine, ExactEngine):
            engine = ExactEngine(engine.view, engine.feature_map, engine.averaging)
        return LeafFit(
            engine, self.prepared(engine, rows), self.of_rows(rows), self.curvature,
            Smoothing(noise, self.shrinkage), n_threads,
        )  # fmt: skip


@dataclass(frozen=True)
class Refit:
    """One candidate."""

    refitter: Refitter
    noise: Noise
    freedom: float
    leaves: dict[Engine, Array]  # of the models that have had this refit so far
    output: ValidationOutput  # each row's as if the strengths had been chosen without it
    scores: Scores

    @property
    def smoothing(self) -> Smoothing:
        return Smoothing(self.noise, self.refitter.shrinkage)

    def leaves_of(self, engine: Engine, train: Array | None, n_threads: int) -> Array:
        """This refit of any model, on its own training rows."""
        if engine not in self.leaves:
            fit = self.refitter.start(engine, train, self.noise, n_threads)
            self.leaves[engine] = fit.fit(self.noise, self.freedom, self.refitter.effort.steps[2])
        return self.leaves[engine]

    def leaves_for(self, parts: Sequence[Part], n_threads: int = 1) -> list[Array]:
        return map_threads(
            lambda part: self.leaves_of(part.engine, part.train, 1), parts, n_threads
        )


class RefitSearch:
    def __init__(self, judge: Judge, data: LabelledData, start: Smoothing, n_threads: int) -> None:
        """`start` has the best strengths without a refit."""
        self._judge, self._n_threads, self._noise = judge, n_threads, start.noise
        objective, validation = judge.objective, judge.validation
        weight = data.weight_or_ones
        if objective.goal.class_weight is not None:
            weight = weight * objective.goal.class_weight[data.target]
        weight = weight / weight[weight > 0].mean()
        whole = Likelihood(objective.loss, objective.outputs, data.target, weight)
        own = replace(whole, y=objective.y, weight=weight[validation.rows])
        self._likelihood = own = own.scaled_at(judge.plain.raw)
        curvature = own.mean(own(judge.plain.raw)[1])
        whole, trees = replace(whole, scale=own.scale), trees_of(validation.engine)
        work = training_rows(validation) * trees.n_nodes * trees.value.shape[1]
        effort = THOROUGH if work <= MAX_THOROUGH_WORK else BRIEF
        self._refitter = Refitter(data, whole, curvature, start.shrinkage, effort)

        doing("refitting the leaves")
        parts, inner = validation.parts, max(1, n_threads // len(validation.parts))
        self._fits = [self._refitter.start(p.engine, p.train, start.noise, inner) for p in parts]
        self._rows = [self._refitter.prepared(part.engine, part.rows) for part in parts]
        self._correction = np.zeros(judge.plain.raw.shape)

    def run(self, free: Array, ranked: list[int]) -> tuple[Refit, Array]:
        """The refit, and the optimism of its choice of freedom.

        `ranked` lists the free variables, those that matter most first.
        """
        room = min(MAX_OWN_WIDTHS, _MAX_SLOPES // self._correction.size)
        widths, effort = Widths(self._noise, free, ranked[:room]), self._refitter.effort
        last, optimism = self._freest(widths.noise)
        for done, least in enumerate(effort.promises * bool(free.any())):
            doing(f"refitting the leaves, round {done + 1} of at most {len(effort.promises)}")
            margins, slopes = self._slopes(last, widths.slot_of)
            block = self._judge.objective.block
            promise, correction = widths.step(slopes, margins, self._likelihood, block)
            if not promise > least:
                break
            self._correction = correction
            last = self._try(widths.noise, last.freedom, effort.steps[1])
        return last, optimism

    def _freest(self, noise: Noise) -> tuple[Refit, Array]:
        """Give the leaves more freedom for as long as that is better."""
        effort = self._refitter.effort
        tried: list[Refit] = []
        for freedom in effort.freedoms:
            tried.append(self._try(noise, freedom, effort.steps[0]))
            if len(tried) > 1 and tried[-1].scores.search.mean() <= tried[-2].scores.search.mean():
                break
        chosen, optimism = best_of([each.scores for each in tried])
        for fit, value in zip(self._fits, tried[chosen].leaves.values(), strict=True):
            fit.value = value
        return tried[chosen], optimism

    def _try(self, noise: Noise, freedom: float, max_steps: int) -> Refit:
        def refit(i: int) -> Array:
            fit = self._fits[i]
            value = fit.fit(noise, freedom, max_steps)
            return fit.reach.margins(value, self._rows[i])

        raw = np.concatenate(map_threads(refit, range(len(self._fits)), self._n_threads))
        output, parts = ValidationOutput(raw + self._correction), self._judge.validation.parts
        leaves = {part.engine: fit.value for part, fit in zip(parts, self._fits, strict=True)}
        scores = self._judge.scores(output)
        return Refit(self._refitter, noise, freedom, leaves, output, scores)

    def _slopes(self, at: Refit, slot_of: Array) -> tuple[Array, Array]:
        def of_part(i: int) -> Array:
            return self._fits[i].reach.slopes(self._fits[i].value, self._rows[i], slot_of)

        slopes = map_threads(of_part, range(len(self._fits)), self._n_threads)
        return at.output.raw - self._correction, np.concatenate(slopes, axis=1)
