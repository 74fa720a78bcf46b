"""Everything that is fitted except the model, and its versioned JSON form."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from tabtta._utils.typing import Array
from tabtta.calibration.maps import Calibration, Line, QuantileMap
from tabtta.columns.labels import label_from_json, label_to_json
from tabtta.columns.schema import Category, Dummies, Numeric, Schema, Variable
from tabtta.columns.table import Column, Container
from tabtta.engines.base import Averaging, EngineName
from tabtta.engines.smoothing import Smoothing
from tabtta.models.blend import blend_of
from tabtta.models.outputs import Outputs
from tabtta.noise.categorical import CategoryLaw
from tabtta.noise.law import Noise
from tabtta.noise.numeric import ScaleName
from tabtta.plans.options import MAX_COPIES, MAX_DRAWS
from tabtta.preprocessing.probing import covering_rows
from tabtta.summary import Summary

FORMAT = "tabtta-plan"
VERSION = 2

_CLASSES: dict[str, type] = {
    "numeric": Numeric, "category": Category, "dummies": Dummies,
    "line": Line, "quantiles": QuantileMap,
}  # fmt: skip
_KINDS = {cls: name for name, cls in _CLASSES.items()}
# What reading a file that is not as it was written can raise.
DAMAGE = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True, eq=False)
class Plan:
    schema: Schema  # of the input; the noise has its own, which differs if `noise_at` is "model"
    noise_at: Literal["input", "model"]
    smoothing: Smoothing
    outputs: Outputs
    engine: EngineName
    averaging: Averaging
    summary: Summary
    leaves: tuple[Array, ...] | None = None  # each model's `Smoothing.leaves`
    fallback: Smoothing | None = None  # with those, the best smoothing for the model's own leaves
    own_scale: bool = False  # whether the models are smoothed inside the transform of their target
    blend: bool = False  # whether a list's models are one model, which predicts their mean

    def smoothing_of(self, model: int) -> Smoothing:
        leaves = None if self.leaves is None else self.leaves[model]
        return dataclasses.replace(self.smoothing, leaves=leaves)

    @property
    def needs_trees(self) -> bool:
        return self.engine != "sampled" or self.smoothing_of(0).changes_leaves

    @cached_property
    def check_rows(self) -> Any:
        """Made-up rows that cover each column's range, always the same. Never write to them."""
        return covering_rows(self.schema)

    def bound(self, models: list[Any]) -> list[Any]:
        """The models as the plan takes them."""
        return [blend_of(models, self.outputs)] if self.blend else models

    def to_state(self) -> dict[str, Any]:
        noise, averaging = self.smoothing.noise, self.averaging
        return {
            "format": FORMAT,
            "version": VERSION,
            "engine": self.engine,
            "noise_at": self.noise_at,
            "category_noise": noise.category_law,
            "seed": noise.seed,
            **_smoothing_state(self.smoothing),
            "fallback": self.fallback and _smoothing_state(self.fallback),
            "leaves": _plain(self.leaves),
            "own_scale": self.own_scale,
            "blend": self.blend,
            "n_draws": averaging.n_draws,
            "n_copies": averaging.n_copies,
            "average": None if callable(averaging.average) else averaging.average,
            "original_weight": averaging.original_weight,
            "outputs": _plain(self.outputs),
            "summary": _plain(self.summary),
            "schema": _plain(self.schema),
            "noise_schema": None if noise.schema is self.schema else _plain(noise.schema),
        }

    @classmethod
    def from_state(cls, state: Any, average: Any = None) -> "Plan":
        """Read a state. ``average`` supplies a function, which a state cannot hold."""
        if not isinstance(state, dict) or state.get("format") != FORMAT:
            raise ValueError("This is not a tabtta plan. Make one with save() or `tabtta tune`.")
        if type(version := state.get("version")) is not int or version < 1:
            raise damaged(f"its version is {version!r}")
        if version > VERSION:
            raise ValueError(
                f"The plan has format version {version}, and this release of tabtta "
                f"reads up to version {VERSION}. Upgrade tabtta to open a newer plan."
            )
        try:
            return _read(_from_version_1(state) if version == 1 else state, average)
        except DAMAGE as error:
            raise damaged(error) from error


def _smoothing_state(smoothing: Smoothing) -> dict[str, Any]:
    return {
        "scale": smoothing.noise.scale,
        "strengths": _plain(smoothing.noise.strengths),
        "shrinkage": smoothing.shrinkage,
        "calibration": _plain(smoothing.calibration),
    }


def damaged(cause: object) -> ValueError:
    told = f"it lacks {cause}" if isinstance(cause, KeyError) else str(cause)[:200]
    return ValueError(f"The plan is damaged ({told}). Save it again.")


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 knew one calibration, a line, and gave each baked tree one draw."""
    if (line := state["calibration"]) is not None:
        in_log_odds = state["outputs"]["parts"][0][0] == "probability"
        line = {
            "kind": "line", "slope": line["slope"], "intercept": line["intercept"],
            "placement": "leaves" if state["on_leaves"] else "output",
            "blend": [line["keep"], line["rest"]] if in_log_odds else None,
        }  # fmt: skip
    added = {"leaves": None, "fallback": None, "n_draws": 1, "own_scale": False, "blend": False}
    return state | added | {"calibration": line}


class _StoredSchema(msgspec.Struct):
    columns: tuple[Column, ...]
    container: Container
    variables: list[dict[str, Any]]
    unchanged: tuple[tuple[str, str], ...]
    absent_is_missing: bool
    fixed_groups: tuple[tuple[str, tuple[int, ...]], ...] = ()

    def restored(self) -> Schema:
        variables = tuple(_of_kind(each, Variable) for each in self.variables)
        return Schema(
            self.columns,
            self.container,
            variables,
            self.unchanged,
            self.absent_is_missing,
            self.fixed_groups,
        )


class _StoredSmoothing(msgspec.Struct):
    scale: ScaleName
    strengths: Array
    shrinkage: Annotated[float, msgspec.Meta(ge=0, le=1e300)]
    calibration: dict[str, Any] | None

    def restored(self, law: Noise, outputs: Outputs) -> Smoothing:
        noise = law.at(self.strengths, self.scale)
        _require_sound(noise)

        calibration = self.calibration and _of_kind(self.calibration, Calibration)
        if calibration and calibration.width != outputs.parts[0][1]:
            raise ValueError("the calibration does not fit the outputs")
        return Smoothing(noise, self.shrinkage, calibration or None)


class _Stored(_StoredSmoothing):
    engine: EngineName
    noise_at: Literal["input", "model"]
    category_noise: CategoryLaw
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
    fallback: _StoredSmoothing | None
    leaves: Annotated[tuple[Array, ...], msgspec.Meta(min_length=1)] | None
    n_copies: Annotated[int, msgspec.Meta(ge=1, le=MAX_COPIES)]
    n_draws: Annotated[int, msgspec.Meta(ge=1, le=MAX_DRAWS)] | None
    average: Literal["mean", "median", "vote"] | None
    original_weight: Annotated[float, msgspec.Meta(ge=0, le=1)]
    own_scale: bool
    blend: bool
    outputs: Outputs
    summary: Summary
    schema: _StoredSchema
    noise_schema: _StoredSchema | None


def _read(state: dict[str, Any], average: Any) -> Plan:
    stored = _typed(_with_labels(state), _Stored)
    schema = stored.schema.restored()
    noise = Noise(
        stored.noise_schema.restored() if stored.noise_schema else schema,
        stored.strengths, stored.scale, stored.category_noise, stored.seed,
    )  # fmt: skip
    if not stored.outputs.parts:
        raise ValueError("it has no outputs")
    if (merge := stored.average or average) is None:
        raise ValueError("the average is missing")
    if (stored.leaves is None) != (stored.fallback is None):
        raise ValueError("refitted leaves and their fallback come together")
    return Plan(
        schema, stored.noise_at, stored.restored(noise, stored.outputs),
        stored.outputs, stored.engine,
        Averaging(stored.n_copies, merge, stored.original_weight, stored.n_draws),
        stored.summary, stored.leaves,
        stored.fallback and stored.fallback.restored(noise, stored.outputs),
        stored.own_scale, stored.blend,
    )  # fmt: skip


def _require_sound(noise: Noise) -> None:
    """The kernels trust these sizes, and do not check their indices."""
    variables, width = noise.schema.variables, len(noise.schema.columns)
    strengths = noise.strengths
    if (
        strengths.shape != (len(variables),)
        or not (np.isfinite(strengths) & (strengths >= 0)).all()
    ):
        raise ValueError("the strengths do not fit the columns")
    for variable in variables:
        if not (
            _is_sound(variable)
            and variable.columns
            and all(0 <= j < width for j in variable.columns)
        ):
            raise ValueError(f"the statistics of {variable.name!r} are inconsistent")


def _is_sound(variable: Variable) -> bool:
    if isinstance(variable, Numeric):
        values, mass = variable.values, variable.mass
        sized = (
            values.ndim == 1 and 1 < len(values) < 1 << 14 and mass.shape == (2 * len(values) + 1,)
        )
        return bool(sized and (np.diff(values) > 0).all() and (mass > 0).all() and variable.std > 0)
    shares = variable.frequencies
    if not ((shares >= 0).all() and np.isclose(shares.sum(), 1)):
        return False
    if isinstance(variable, Category):
        return shares.shape == (len(variable.levels),)
    sized = shares.shape == (len(set(variable.hot)) + 1,)
    return sized and len(variable.hot) == len(variable.columns)


def _plain(value: Any) -> Any:
    """A value as JSON's own types."""
    if dataclasses.is_dataclass(value):
        kind = {"kind": _KINDS[type(value)]} if type(value) in _KINDS else {}
        return kind | {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return label_to_json(value)


def _with_labels(value: Any) -> Any:
    """JSON's types, with the bands and dates among them restored."""
    if isinstance(value, dict):
        is_label = "type" in value
        return (
            label_from_json(value) if is_label else {k: _with_labels(v) for k, v in value.items()}
        )
    nested = isinstance(value, list) and not {dict, list}.isdisjoint(map(type, value))
    return list(map(_with_labels, value)) if nested else value


def _typed(value: Any, kind: Any) -> Any:
    """Only the classes that annotations name are ever built."""
    return msgspec.convert(value, kind, dec_hook=lambda _, cells: np.array(cells, np.float64))


def _of_kind(value: dict[str, Any], allowed: Any) -> Any:
    if not issubclass(kind := _CLASSES[value["kind"]], allowed):
        raise TypeError(f"a {value['kind']} is out of place")
    return _typed(value, kind)
