"""The search: first strengths that all columns share, then widths by column.

A choice goes to the candidate with the best *lower bound* on its gain over the one in hand, which
favours mild ones and keeps no noise when nothing helps. Each choice is also made again without
some blocks of rows and scored on them. How much less it gains there is the search's optimism,
which is taken off the estimated gain.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from tabtta._utils.jit import map_threads
from tabtta._utils.typing import Array
from tabtta.engines.smoothing import Smoothing
from tabtta.noise.numeric import ScaleName
from tabtta.summary import Curve
from tabtta.tuning.objective import Scores, standard_error

Axis = Literal["alpha", "beta", "shrinkage"]
LeafChoice = Literal["auto", "keep", "refit"]

GRIDS: dict[Axis, tuple[float, ...]] = {
    "alpha": (0, 0.03, 0.06, 0.1, 0.17, 0.27, 0.4, 0.6, 0.9, 1.3),
    "shrinkage": (0, 1, 2.5, 6, 15, 40, 100, 250, 600, 1500),
    "beta": (0, 0.03, 0.07, 0.15, 0.3, 0.5),
}
STD_WIDTHS = (0.03, 0.17)
# In standard errors: how far below its gain a candidate is ranked, and how much gain it needs.
CAUTION = 0.5
SHARED_EVIDENCE = 1.0
COLUMN_EVIDENCE = 1.5
_CROSS_FITS = 5


@dataclass(frozen=True)
class Space:
    """What the search may change."""

    start: Smoothing  # the fixed strengths, with no noise where they are free
    free: Array  # for each variable
    shrinkage: bool
    scale: bool
    leaves: LeafChoice = "keep"
    leaf_obstacle: str | None = None  # why the leaves are kept, if that was not asked for

    @property
    def is_open(self) -> bool:
        return bool(self.free.any()) or self.shrinkage or self.leaves == "refit"


class _Point(NamedTuple):
    alpha: float = 0
    beta: float = 0
    shrinkage: float = 0
    scale: ScaleName | None = None


class Search:
    def __init__(self, space: Space, score: Callable[[Smoothing], Scores], n_threads: int) -> None:
        self.space, self._score, self._n_threads = space, score, n_threads
        self._numeric = space.start.noise.schema.is_numeric
        self._tried: dict[_Point, Scores] = {}
        self._point = _Point()
        self._try([self._point])
        self.smoothing, self.scores = space.start, self._tried[self._point]
        self.optimism = np.zeros_like(self.scores.shown)
        self._search_optimism = 0.0

    def shared(self) -> None:
        """Scan each strength coarsely, then step on while a neighbouring point is better."""
        axes, point = self._axes(), self._point
        if len(axes) > 1 and "shrinkage" in axes:  # for its share of the gain
            self._try(point._replace(shrinkage=s) for s in GRIDS["shrinkage"][2:7:2])
        for axis in axes:
            point = self._best([point, *(_along(point, axis, x) for x in GRIDS[axis][2:7:2])])
        if self.space.scale and "alpha" in axes:
            self._try(point._replace(alpha=width, scale="std") for width in STD_WIDTHS)
        while True:
            before = point = self._best(self._tried)
            for axis in axes:
                point = self._best([point, *_neighbours(point, axis)])
            if point == before:
                break
        points = list(self._tried)
        self._point = points[self._choose(list(self._tried.values()), SHARED_EVIDENCE)]
        self.smoothing, self.scores = self._setting(self._point), self._tried[self._point]

    def by_column(self, variables: Iterable[int]) -> None:
        """Give each variable in turn a strength of its own, where the evidence is clear."""
        for v in variables:
            grid = GRIDS["alpha" if self._numeric[v] else "beta"]
            grid = (*grid, 2.0) if self._numeric[v] else (*grid, 1.0)
            own = grid.index(self.smoothing.noise.strengths[v])
            places = [max(own - 2, 0), own + 2] if own else [2, 4]
            tried = {own: (self.smoothing, self.scores)}
            while places := [i for i in places if 0 <= i < len(grid) and i not in tried]:
                smoothings = [self._with(v, grid[i]) for i in places]
                scores = map_threads(self._score, smoothings, self._n_threads)
                tried |= zip(places, zip(smoothings, scores, strict=True), strict=True)
                # Go on only where there is something to find.
                best = list(tried)[_pick(self._gains(tried.values()), CAUTION)]
                far = [i for i in (best - 2, best + 2) if 0 <= i < len(grid) and i not in tried]
                places = [] if best == own else far or [best - 1, best + 1]
            found = list(tried.values())
            self.smoothing, self.scores = found[
                self._choose([s for _, s in found], COLUMN_EVIDENCE)
            ]

    def prefers(
        self, refit: Scores, kept: Scores, start: Scores, lead: float
    ) -> tuple[bool, Array]:
        """Whether a refit should replace the smoothing in hand, and the optimism of that.

        It must clearly beat the start, and `kept` by `lead` standard errors, all on the same rows.
        """
        if self.space.leaves == "refit":
            return True, np.zeros_like(refit.shown)
        # The refit's scores are free of the optimism of its widths, so these must be too.
        search = kept.search - max(self._search_optimism, 0)
        search = search if search.mean() > start.search.mean() else start.search

        def pick(gains: Array) -> int:
            leads = gains[2] - gains[:2]
            needed = standard_error(leads) * [SHARED_EVIDENCE, lead] + 1e-12
            return 2 if (leads.mean(axis=1) > needed).all() else 1

        in_hand = Scores(search, kept.shown - self.optimism.mean())
        chosen, optimism = _choice([start, in_hand, refit], pick)
        return chosen == 2, optimism.shown

    def ranked(self, smoothings: Sequence[Smoothing]) -> list[Smoothing]:
        """Those of the smoothings that gain over the start, best first."""
        start = self._tried[_Point()].search
        gains = [
            (s.search - start).mean() for s in map_threads(self._score, smoothings, self._n_threads)
        ]
        return [smoothings[i] for i in np.argsort(gains)[::-1] if gains[i] > 0]

    def shrinkage_alone(self) -> float:
        """The gain of the best shrinkage with no further noise."""
        alone = [s for p, s in self._tried.items() if not (p.alpha or p.beta)]
        best = max(alone, key=lambda scores: scores.search.mean())
        return float((best.shown - alone[0].shown).mean())

    def curves(self, deployed: Smoothing) -> tuple[Curve, ...]:
        """For each strength, the gain of the best point that was tried at each of its values."""
        plain, curves = self._tried[_Point()].shown.mean(), []
        ranked = sorted(self._tried.items(), key=lambda item: item[1].search.mean())
        for axis in self._axes():
            gains = {
                float(getattr(point, axis)): float(scores.shown.mean() - plain)
                for point, scores in ranked
                if point.scale == self._point.scale or not point.alpha
            }
            strengths = tuple(sorted(gains))
            columns = self.space.free & (self._numeric == (axis == "alpha"))
            chosen = deployed.shrinkage
            if axis != "shrinkage":
                chosen = float(np.median(deployed.noise.strengths[columns]))
            curves.append(Curve(axis, strengths, tuple(map(gains.__getitem__, strengths)), chosen))
        return tuple(curves)

    def _axes(self) -> list[Axis]:
        free = self.space.free
        is_open = {
            "alpha": (free & self._numeric).any(),
            "shrinkage": self.space.shrinkage,
            "beta": (free & ~self._numeric).any(),
        }
        return [axis for axis in GRIDS if is_open[axis]]

    def _setting(self, point: _Point) -> Smoothing:
        start = self.space.start
        shared = np.where(self._numeric, point.alpha, point.beta)
        noise = start.noise.at(
            np.where(self.space.free, shared, start.noise.strengths), point.scale
        )
        return Smoothing(noise, float(point.shrinkage) or start.shrinkage)

    def _with(self, v: int, strength: float) -> Smoothing:
        strengths = self.smoothing.noise.strengths.copy()
        strengths[v] = strength
        return replace(self.smoothing, noise=self.smoothing.noise.at(strengths))

    def _try(self, points: Iterable[_Point]) -> None:
        new = [point for point in dict.fromkeys(points) if point not in self._tried]
        scores = map_threads(self._score, map(self._setting, new), self._n_threads)
        self._tried |= zip(new, scores, strict=True)

    def _best(self, points: Iterable[_Point]) -> _Point:
        points = list(points)
        self._try(points)
        return max(points, key=lambda point: self._tried[point].search.mean())

    def _gains(self, tried: Iterable[tuple[Smoothing, Scores]]) -> Array:
        return np.array([scores.search - self.scores.search for _, scores in tried])

    def _choose(self, candidates: Sequence[Scores], evidence: float) -> int:
        chosen, optimism = _choice(candidates, partial(_pick, evidence=evidence))
        self.optimism += optimism.shown
        self._search_optimism += float(optimism.search.mean())
        return chosen


def best_of(candidates: Sequence[Scores], evidence: float | None = None) -> tuple[int, Array]:
    """The best candidate, by default on however little evidence, and the optimism of that."""

    def pick(gains: Array) -> int:
        return int(gains.mean(axis=1).argmax()) if evidence is None else _pick(gains, evidence)

    chosen, optimism = _choice(candidates, pick)
    return chosen, optimism.shown


def _choice(candidates: Sequence[Scores], pick: Callable[[Array], int]) -> tuple[int, Scores]:
    """The choice among candidates, of which the first is the one in hand, and its optimism."""
    scores = np.array([(c.search, c.shown) for c in candidates])
    gains = scores[:, 0] - scores[0, 0]
    part, chosen = np.arange(gains.shape[1]) % _CROSS_FITS, pick(gains)
    optimism = np.zeros_like(scores[0])
    for held in (part == k for k in np.unique(part)):
        optimism[:, held] = (scores[chosen] - scores[pick(gains[:, ~held])])[:, held]
    return chosen, Scores(*optimism)


def _pick(gains: Array, evidence: float) -> int:
    mean, error = gains.mean(axis=1), standard_error(gains)
    clear = mean > evidence * error + 1e-12
    return int(np.where(clear, mean - CAUTION * error, 0).argmax())


def _along(point: _Point, axis: Axis, strength: float) -> _Point:
    point = point._replace(**{axis: strength})  # type: ignore[arg-type]
    return point if point.alpha else point._replace(scale=None)


def _neighbours(point: _Point, axis: Axis) -> list[_Point]:
    grid = GRIDS[axis]
    at = grid.index(getattr(point, axis))
    return [_along(point, axis, grid[i]) for i in (at - 1, at + 1) if 0 <= i < len(grid)]
