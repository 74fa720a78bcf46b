"""Checking the wrapper's parameters and data, and resolving column names to positions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from tabtta._utils.typing import Array
from tabtta.columns.groups import group_name
from tabtta.columns.inference import Declared
from tabtta.columns.schema import Numeric, Schema, listing
from tabtta.engines.base import Averaging
from tabtta.models.hints import Hints

MAX_COPIES = 100_000
MAX_DRAWS = 1000

_CHOICES = {
    "engine": ("auto", "sampled", "exact", "baked", "members"),
    "rows": ("auto", "train", "holdout"),
    "scale": ("auto", "rank", "std"),
    "category_noise": ("redraw", "flip"),
    "leaves": ("auto", "keep", "refit"),
    "noise_at": ("input", "model"),
    "calibrate": (True, False, "labels"),
}


@dataclass(frozen=True)
class Options:
    """The wrapper's parameters, as `tabtta.TTAClassifier` describes them."""

    alpha: Any
    beta: Any
    shrinkage: Any
    n_copies: Any
    engine: Any
    include: Any
    exclude: Any
    special_values: Any
    rows: Any
    scoring: Any
    cv: Any
    random_state: Any
    n_jobs: Any
    scale: Any
    categorical: Any
    one_hot: Any
    category_noise: Any
    average: Any
    original_weight: Any
    noise_at: Any
    calibrate: Any
    n_draws: Any
    leaves: Any

    def check(self, classify: bool) -> None:
        choices: dict[str, tuple[Any, ...]] = dict(_CHOICES)
        if not callable(self.average):
            choices["average"] = ("mean", "median", "vote") if classify else ("mean", "median")
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}; got {getattr(self, name)!r}.")
        for name, top in (("alpha", np.inf), ("beta", 0.5 if self.flips else 1.0)):
            given = getattr(self, name)
            for value in given.values() if isinstance(given, Mapping) else [given]:
                require_number(name, value, top, "auto")
        require_number("shrinkage", self.shrinkage, np.inf, "auto", "search")
        require_number("original_weight", self.original_weight, 1.0)
        if self.n_copies != "auto":
            require_count("n_copies", self.n_copies, 1, MAX_COPIES)
        if self.n_draws != "auto":
            require_count("n_draws", self.n_draws, 1, MAX_DRAWS)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise ValueError(f"n_jobs must be None or a whole number but 0; got {self.n_jobs!r}.")

    @property
    def flips(self) -> bool:
        return bool(self.category_noise == "flip")

    def averaging(self) -> Averaging:
        n_copies = Averaging.n_copies if self.n_copies == "auto" else int(self.n_copies)
        n_draws = None if self.n_draws == "auto" else int(self.n_draws)
        return Averaging(n_copies, self.average, float(self.original_weight), n_draws)

    def seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state) % 2**32
        if self.random_state is None:
            return int(np.random.default_rng().integers(2**32))
        return int(check_random_state(self.random_state).randint(2**31))

    def declared(self, names: Sequence[str], hints: Hints) -> Declared:
        """What the user and the model say of the columns."""
        find = _Finder(names)
        one_hot = self.one_hot or ()
        pairs = one_hot.items() if isinstance(one_hot, Mapping) else ((None, g) for g in one_hot)
        groups = [(name, find("one_hot", group)) for name, group in pairs]
        flat = not isinstance(one_hot, Mapping) and any(
            np.ndim(g) == 0 for g in one_hot if not isinstance(g, set)
        )
        grouped = [j for _, group in groups for j in group]
        if len(set(grouped)) < len(grouped) or flat or not all(group for _, group in groups):
            raise ValueError("one_hot must list groups of columns, with each column in only one.")
        find.groups = {name or group_name([names[j] for j in g]): g for name, g in groups}

        special: dict[int, list[Any]] = {j: list(c) for j, c in hints.missing_codes.items()}
        given = self.special_values
        by_column = given.items() if isinstance(given, Mapping) else [(range(len(names)), given)]
        for key, codes in by_column:
            for j in find("special_values", key):
                special.setdefault(j, []).extend(c for c in _listed(codes) if not pd.isna(c))

        fixed = dict.fromkeys(hints.unused, "not used by the model")
        if self.include is not None:
            left_out = set(range(len(names))) - set(find("include", self.include))
            fixed |= dict.fromkeys(left_out, "not included")
        fixed |= dict.fromkeys(find("exclude", self.exclude), "excluded")
        categorical = dict.fromkeys(find("categorical", self.categorical), ()) | hints.categorical
        categorical = {j: levels for j, levels in categorical.items() if j not in grouped}
        return Declared(
            categorical, groups, special, fixed, not self.flips, hints.absent_is_missing
        )

    def strengths(self, schema: Schema) -> Array:
        """Each variable's strength, with NaN for those that a search is to find."""
        strengths = np.zeros(len(schema.variables))
        find = _Finder(schema.names)
        find.groups = {variable.name: list(variable.columns) for variable in schema.variables}
        owner = {j: v for v, variable in enumerate(schema.variables) for j in variable.columns}
        for name, numeric in (("alpha", True), ("beta", False)):
            given = getattr(self, name)
            if not isinstance(given, Mapping):
                strengths[schema.is_numeric == numeric] = np.nan if given == "auto" else given
                continue
            for key, value in given.items():
                for v in (owner[j] for j in find(name, key) if j in owner):
                    if isinstance(schema.variables[v], Numeric) != numeric:
                        kind, other = ("categorical", "beta") if numeric else ("numeric", "alpha")
                        raise ValueError(f"{name} names {key!r}, which is {kind}. Use {other}.")
                    strengths[v] = np.nan if value == "auto" else value
        return strengths


class _Finder:
    """Positions of columns that are given by name, by position, or by their group's name."""

    def __init__(self, names: Sequence[str]) -> None:
        self.places = {name: j for j, name in enumerate(names)}
        self.groups: Mapping[str, Sequence[int]] = {}

    def __call__(self, parameter: str, given: Any) -> list[int]:
        found, unknown = [], []
        for key in _listed(given):
            if isinstance(key, bool):
                raise ValueError(f"{parameter} takes column names or positions, not booleans.")
            if isinstance(given, range):
                found.append(key)
            elif str(key) in self.places:
                found.append(self.places[str(key)])
            elif isinstance(key, int) and 0 <= key < len(self.places):
                found.append(key)
            elif key in self.groups:
                found += self.groups[key]
            else:
                unknown.append(key)
        if unknown or any(not 0 <= j < len(self.places) for j in found):
            raise ValueError(f"{parameter} names {listing(unknown or found)}, which X lacks.")
        return found


def find_columns(names: Sequence[str], parameter: str, given: Any) -> list[int]:
    return _Finder(names)(parameter, given)


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [item.item() if isinstance(item, np.generic) else item for item in items]


def require_number(name: str, value: Any, top: float, *words: str) -> None:
    if isinstance(value, str) and value in words:
        return
    if not isinstance(value, Real) or not (np.isfinite(float(value)) and 0 <= float(value) <= top):
        allowed = "a non-negative number" if top == np.inf else f"a number from 0 to {top:g}"
        allowed = " or ".join([allowed, *map(repr, words)])
        raise ValueError(f"{name} must be {allowed}; got {value!r}.")


def require_count(name: str, value: Any, low: int, high: int) -> None:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}; got {value!r}.")
