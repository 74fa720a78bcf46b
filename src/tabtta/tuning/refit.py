"""The search with refitted leaves: how freely they move, and the strengths that then suit them.

Every model is refitted on its own training rows, and judged on its validation rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, TypeVar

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
from tabtta.leaves.widths import MOST_ALPHA, Widths, rounded
from tabtta.noise.law import Noise
from tabtta.tuning.judge import Judge
from tabtta.tuning.objective import Scores
from tabtta.tuning.refit_rows import row_weights, training_rows, trees_of
from tabtta.tuning.search import SHARED_EVIDENCE, best_of
from tabtta.tuning.validation.sets import Part, ValidationOutput


class Effort(NamedTuple):
    freedoms: tuple[float, ...]
    promises: tuple[float, ...]  # what each round of widths must promise, in the likelihood's units
    # The most steps: at one freedom, in one round, and for a model that starts afresh.
    steps: tuple[int, int, int]
    widenings: int


THOROUGH = Effort((6, 25, 100, 400), (0.5, 0.5, 0.5, 4, 4), (4, 3, 20), 2)
BRIEF = Effort((25, 150), (4, 4, 4, 4), (3, 2, 8), 1)
# Past this many training rows times nodes, a thorough search takes longer than all else together.
MAX_THOROUGH_WORK = 5e8
MAX_OWN_WIDTHS = 64
# Of a large table, only as many models are searched as give this many validation rows.
ENOUGH_ROWS = 8000
_WIDER, _FREER = 1.5, 2.5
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

    smoothing: Smoothing  # without its leaves
    leaves: dict[Engine, Array]  # of the models that have had this refit so far
    output: ValidationOutput  # each row's as if the strengths had been chosen without it
    scores: Scores
    is_steady: bool  # whether the distribution of its scores on new rows is known well enough

    def leaves_of(self, engine: Engine, train: Array | None, n_threads: int) -> Array:
        return self.leaves[engine]

    def leaves_for(self, parts: Sequence[Part], n_threads: int = 1) -> list[Array]:
        return map_threads(
            lambda part: self.leaves_of(part.engine, part.train, 1), parts, n_threads
        )


@dataclass(frozen=True)
class BoosterRefit(Refit):
    refitter: Refitter
    freedom: float

    def leaves_of(self, engine: Engine, train: Array | None, n_threads: int) -> Array:
        """This refit of any model, on its own training rows."""
        if engine not in self.leaves:
            noise = self.smoothing.noise
            fit = self.refitter.start(engine, train, noise, n_threads)
            self.leaves[engine] = fit.fit(noise, self.freedom, self.refitter.effort.steps[2])
        return self.leaves[engine]


R = TypeVar("R", bound=Refit)


def until_no_better(refits: Iterable[R]) -> list[R]:
    """The refits up to the first that is no better than the one before it."""
    tried: list[R] = []
    for refit in refits:
        tried.append(refit)
        if len(tried) > 1 and refit.scores.search.mean() <= tried[-2].scores.search.mean():
            break
    return tried


class BoosterSearch:
    # In standard errors, over the best smoothing without a refit. A booster's lead is usually real
    # and seldom clear, so it must only not clearly lose.
    lead = -1.0

    def __init__(self, judge: Judge, data: LabelledData, start: Smoothing, n_threads: int) -> None:
        """`start` has the best strengths without a refit."""
        whole_set, judge = judge.validation, judge.of_first(ENOUGH_ROWS)
        self.judge, self._n_threads, self._noise = judge, n_threads, start.noise
        objective, validation = judge.objective, judge.validation
        self.scores_of, weight = judge.scores_of, row_weights(data, objective.goal)
        whole = Likelihood(objective.loss, objective.outputs, data.target, weight)
        own = replace(whole, y=objective.y, weight=weight[validation.rows])
        self._likelihood = own = own.scaled_at(judge.plain.raw)
        curvature = own.mean(own(judge.plain.raw)[1])
        whole, trees = replace(whole, scale=own.scale), trees_of(validation.engine)
        work = training_rows(validation) * trees.n_nodes * trees.value.shape[1]
        effort = THOROUGH if validation is whole_set and work <= MAX_THOROUGH_WORK else BRIEF
        self._refitter = Refitter(data, whole, curvature, start.shrinkage, effort)

        doing("refitting the leaves")
        parts, inner = validation.parts, max(1, n_threads // len(validation.parts))
        self._fits = [self._refitter.start(p.engine, p.train, start.noise, inner) for p in parts]
        self._rows = [self._refitter.prepared(part.engine, part.rows) for part in parts]
        self._correction = np.zeros(judge.plain.raw.shape)

    def run(self, free: Array, ranked: list[int]) -> tuple[BoosterRefit, Array]:
        """The refit, and the optimism of the choices among refits.

        `ranked` lists the free variables, those that matter most first.
        """
        room = min(MAX_OWN_WIDTHS, _MAX_SLOPES // self._correction.size)
        validation, effort = self.judge.validation, self._refitter.effort
        n_rows = training_rows(validation) // len(validation.parts)
        widths = Widths(self._noise, free, ranked[:room], n_rows)
        last, optimism = self._freest(widths.noise)
        for done, least in enumerate(effort.promises * bool(free.any())):
            doing(f"refitting the leaves, round {done + 1} of at most {len(effort.promises)}")
            margins, slopes = self._slopes(last, widths.slot_of)
            block = self.judge.objective.block
            promise, correction = widths.step(slopes, margins, self._likelihood, block)
            if not promise > least:
                break
            self._correction = correction
            last = self._try(widths.noise, last.freedom, effort.steps[1])
        moved = free & self._noise.schema.is_numeric
        if self.judge.objective.classify or not last.smoothing.noise.strengths[moved].any():
            return last, optimism
        last, further = self._widest(last, moved)
        return last, optimism + further

    def _freest(self, noise: Noise) -> tuple[BoosterRefit, Array]:
        """Give the leaves more freedom for as long as that is better."""
        effort = self._refitter.effort
        return self._while_better(self._try(noise, x, effort.steps[0]) for x in effort.freedoms)

    def _widest(self, start: BoosterRefit, moved: Array) -> tuple[BoosterRefit, Array]:
        """Widen the noise and free the leaves together, which no step at fixed leaves would."""
        noise, effort = start.smoothing.noise, self._refitter.effort

        def widened(times: int) -> BoosterRefit:
            wider = rounded(np.minimum(noise.strengths * _WIDER**times, MOST_ALPHA))
            at = noise.at(np.where(moved, wider, noise.strengths))
            return self._try(at, start.freedom * _FREER**times, 2 * effort.steps[1])

        further = map(widened, range(1, effort.widenings + 1))
        return self._while_better(chain([start], further), SHARED_EVIDENCE)

    def _while_better(
        self, refits: Iterable[BoosterRefit], evidence: float | None = None
    ) -> tuple[BoosterRefit, Array]:
        """The best of the refits that get tried. The fits go on from its leaves."""
        tried = until_no_better(refits)
        chosen, optimism = best_of([each.scores for each in tried], evidence)
        for fit, value in zip(self._fits, tried[chosen].leaves.values(), strict=True):
            fit.value = value
        return tried[chosen], optimism

    def _try(self, noise: Noise, freedom: float, max_steps: int) -> BoosterRefit:
        def refit(i: int) -> Array:
            fit = self._fits[i]
            value = fit.fit(noise, freedom, max_steps)
            return fit.reach.margins(value, self._rows[i])

        raw = np.concatenate(map_threads(refit, range(len(self._fits)), self._n_threads))
        output, parts = ValidationOutput(raw + self._correction), self.judge.validation.parts
        leaves = {part.engine: fit.value for part, fit in zip(parts, self._fits, strict=True)}
        smoothing, scores = Smoothing(noise, self._refitter.shrinkage), self.judge.scores(output)
        return BoosterRefit(smoothing, leaves, output, scores, True, self._refitter, freedom)

    def _slopes(self, at: BoosterRefit, slot_of: Array) -> tuple[Array, Array]:
        def of_part(i: int) -> Array:
            return self._fits[i].reach.slopes(self._fits[i].value, self._rows[i], slot_of)

        slopes = map_threads(of_part, range(len(self._fits)), self._n_threads)
        return at.output.raw - self._correction, np.concatenate(slopes, axis=1)
