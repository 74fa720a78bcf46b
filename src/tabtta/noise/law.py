"""The noise of a whole table: one law and one strength for each variable."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from tabtta._utils.jit import read_only
from tabtta._utils.typing import Array
from tabtta.columns.schema import Category, Dummies, Numeric, Schema, is_fixed
from tabtta.columns.table import Change, Table
from tabtta.noise.categorical import CategoryLaw, Redraw, make_redraw
from tabtta.noise.draws import stratified
from tabtta.noise.numeric import Scale, ScaleName, locate, make_scale, unit_shifts

_STAY = np.iinfo(np.int32).max
_BITS = np.array([False, True])


@dataclass(frozen=True, eq=False)
class Noise:
    schema: Schema
    strengths: Array  # alpha for each numeric variable, beta for each other
    scale: ScaleName = "rank"
    category_law: CategoryLaw = "redraw"
    seed: int = 0
    # Shared by all the candidates of a search.
    _scales: dict[tuple[int, ScaleName], Scale] = field(default_factory=dict, repr=False)

    def at(self, strengths: Array, scale: ScaleName | None = None) -> "Noise":
        return replace(self, strengths=strengths, scale=scale or self.scale)

    def scale_of(self, index: int) -> Scale:
        variable, key = self.schema.variables[index], (index, self.scale)
        assert isinstance(variable, Numeric)
        if key not in self._scales:
            self._scales[key] = make_scale(variable, self.scale)
        return self._scales[key]

    def redraw_of(self, index: int) -> Redraw:
        variable = self.schema.variables[index]
        assert not isinstance(variable, Numeric)
        return make_redraw(variable, float(self.strengths[index]), self.category_law)

    def draws(self, n_draws: int) -> tuple[Array, Array]:
        """Uniform draws (variables, draws), and the same as shifts at each variable's strength."""
        uniform = stratified(n_draws, len(self.strengths), self.seed)
        return uniform, unit_shifts(uniform) * self.strengths[:, None]


class Copier:
    """Makes a fixed number of changed copies of any rows.

    `room` is how many numbers it may keep, to serve many small batches faster.
    """

    def __init__(self, noise: Noise, n_copies: int, room: int = 0) -> None:
        self.noise, self.n_copies = noise, n_copies
        self._uniform, self._shifts = noise.draws(n_copies)
        self._moves: dict[int, Array] = {}
        self._n_rows = 0  # so far
        variables = noise.schema.variables
        self._active = [(int(v), variables[v]) for v in np.flatnonzero(noise.strengths)]
        n_bins = sum(len(each.mass) for _, each in self._active if isinstance(each, Numeric))
        self._has_room = n_bins * n_copies <= room
        self._read = sorted(
            j for _, each in self._active if not isinstance(each, Category) for j in each.columns
        )

    def __call__(self, table: Table) -> object:
        """A native container of ``n_copies`` whole copies of the table, one under another."""
        numbers = (
            dict(zip(self._read, table.numbers(self._read), strict=True)) if self._read else {}
        )
        own = np.arange(len(table))
        self._n_rows += len(table)
        changes = {}
        for v, variable in self._active:
            if isinstance(variable, Numeric):
                for j in variable.columns:
                    picks = self._shifted(v, variable, numbers[j])
                    changes[j] = _change(variable.values, picks, own)
            elif isinstance(variable, Category):
                for j in variable.columns:
                    levels = self._redrawn(v, variable.codes(table.labels(j)))
                    changes[j] = _change(variable.labels, levels, own)
            else:
                for j, picks in self._reset(v, variable, numbers):
                    changes[j] = _change(_BITS, picks, own)
        return table.stack(self.n_copies, changes)

    def _shifted(self, v: int, variable: Numeric, x: Array) -> Array:
        scale, bins = self.noise.scale_of(v), np.empty(len(x), np.intp)
        locate(variable.values, read_only(x), bins)
        # All rows share the draws, so many rows are served by one table over the bins.
        n_rows = self._n_rows if self._has_room else len(x)
        if n_rows > len(scale.scores) and v not in self._moves:
            every = np.arange(len(scale.scores))
            self._moves[v] = scale.destinations(every, self._shifts[v], _STAY).astype(np.int32)
        if v in self._moves:
            picks = self._moves[v].take(bins, axis=1, mode="clip")
        else:
            picks = scale.destinations(bins, self._shifts[v], _STAY)
        picks[:, np.flatnonzero(is_fixed(x, variable.special))] = _STAY
        return picks

    def _redrawn(self, v: int, own: Array) -> Array:
        distinct, place = np.unique(own, return_inverse=True)
        levels = self.noise.redraw_of(v).levels(self._uniform[v], distinct)
        return np.where((levels < 0) | (distinct < 0), _STAY, levels)[:, place]

    def _reset(
        self, v: int, variable: Dummies, numbers: dict[int, Array]
    ) -> Iterator[tuple[int, Array]]:
        bits = np.array([numbers[j] for j in variable.columns])
        none = len(variable.frequencies) - 1
        own = np.where(bits.any(axis=0), np.array(variable.hot)[bits.argmax(axis=0)], none)
        levels = self._redrawn(v, np.where(is_fixed(bits, variable.special).any(axis=0), -1, own))
        stays = np.where(levels == _STAY, _STAY, 0).astype(np.int32)
        for j, hot in zip(variable.columns, variable.hot, strict=True):
            yield j, stays | (levels == hot)


def _change(values: Array, picks: Array, own: Array) -> Change:
    return Change(values, np.minimum(picks, own + len(values)))
