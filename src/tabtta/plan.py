"""Everything that is fitted except the model, and its versioned JSON form."""

import dataclasses
import types
import typing
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np

from tabtta._typing import Array
from tabtta.columns.labels import label_from_json, label_to_json
from tabtta.columns.schema import Category, Dummies, Numeric, Schema, Variable
from tabtta.columns.synthetic import n_states, rows_in_states
from tabtta.engines.choice import EngineName, Sampling
from tabtta.engines.setting import Calibration, Setting
from tabtta.models.outputs import Outputs
from tabtta.noise.draws import stratified
from tabtta.noise.law import Noise
from tabtta.options import MAX_COPIES
from tabtta.summary import Summary

FORMAT = "tabtta-plan"
VERSION = 1
N_CHECK_ROWS = 48

_VARIABLES = {"numeric": Numeric, "category": Category, "dummies": Dummies}
_hints = cache(typing.get_type_hints)
_KINDS: dict[type, str] = {cls: name for name, cls in _VARIABLES.items()}


@dataclass(frozen=True, eq=False)
class Plan:
    schema: Schema  # of the input; the noise has its own, which differs if `noise_at` is "model"
    noise_at: Literal["input", "model"]
    setting: Setting
    outputs: Outputs
    engine: EngineName
    sampling: Sampling
    on_leaves: bool  # whether a calibration maps the leaves of a forest
    summary: Summary

    @property
    def needs_trees(self) -> bool:
        return self.engine != "sampled" or bool(self.setting.shrinkage) or self.on_leaves

    @cached_property
    def check_rows(self) -> Any:
        """Made-up rows that cover each column's range, always the same. Never write to them."""
        sizes = np.array([n_states(variable) for variable in self.schema.variables])
        draws = stratified(N_CHECK_ROWS, len(sizes), seed=0)
        return rows_in_states(self.schema, (draws * sizes[:, None]).astype(int))

    def to_state(self) -> dict[str, Any]:
        noise, sampling = self.setting.noise, self.sampling
        return {
            "format": FORMAT,
            "version": VERSION,
            "engine": self.engine,
            "noise_at": self.noise_at,
            "scale": noise.scale,
            "category_noise": noise.category_law,
            "seed": noise.seed,
            "strengths": _plain(noise.strengths),
            "shrinkage": self.setting.shrinkage,
            "calibration": _plain(self.setting.calibration),
            "on_leaves": self.on_leaves,
            "n_copies": sampling.n_copies,
            "average": None if callable(sampling.average) else sampling.average,
            "original_weight": sampling.original_weight,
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
        if state.get("version") != VERSION:
            raise ValueError(
                f"The plan has format version {state.get('version')!r}, and this release of tabtta "
                f"reads up to version {VERSION}. Upgrade tabtta to open a newer plan."
            )
        try:
            return cls._read(state, average)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"The plan is damaged ({error!r}). Save it again.") from error

    @classmethod
    def _read(cls, state: dict[str, Any], average: Any) -> "Plan":
        def field(owner: type, name: str, key: str | None = None) -> Any:
            return _typed(_hints(owner)[name], state[key or name])

        schema = field(Plan, "schema")
        noise = Noise(
            _typed(Schema | None, state["noise_schema"]) or schema,
            field(Noise, "strengths"),
            field(Noise, "scale"),
            field(Noise, "category_law", "category_noise"),
            field(Noise, "seed"),
        )
        _require_sound(noise)
        calibration = _typed(Calibration | None, state["calibration"])
        merge = _typed(Literal["mean", "median", "vote"] | None, state["average"]) or average
        sampling = Sampling(field(Sampling, "n_copies"), merge, field(Sampling, "original_weight"))
        if merge is None or not 1 <= sampling.n_copies <= MAX_COPIES:
            raise ValueError("the average is missing, or the number of copies is out of range")
        setting = Setting(noise, field(Setting, "shrinkage"), calibration)
        named = ("noise_at", "outputs", "engine", "on_leaves", "summary")
        rest = {name: field(Plan, name) for name in named}
        return cls(schema=schema, setting=setting, sampling=sampling, **rest)


def _require_sound(noise: Noise) -> None:
    """The kernels trust these sizes, and do not check their indices."""
    variables, width = noise.schema.variables, len(noise.schema.columns)
    strengths = noise.strengths
    if not 0 <= noise.seed < 2**32:
        raise ValueError("the seed is out of range")
    if (
        strengths.shape != (len(variables),)
        or not (np.isfinite(strengths) & (strengths >= 0)).all()
    ):
        raise ValueError("the strengths do not fit the columns")
    for variable in variables:
        if not (_is_sound(variable) and all(0 <= j < width for j in variable.columns)):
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


def _typed(hint: Any, value: Any) -> Any:
    """JSON's types as the annotated one. Only the classes that annotations name are ever built."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    value = label_from_json(value) if hint in (Any, float) else value
    if hint is Any:
        return value
    if hint == Array:
        return np.array(value, dtype=np.float64)
    if origin in (typing.Union, types.UnionType):
        if value is None and type(None) in arguments:
            return None
        return _typed(_VARIABLES[value["kind"]] if Numeric in arguments else arguments[0], value)
    if origin is tuple:
        hints = [arguments[0]] * len(value) if arguments[-1] is ... else arguments
        return tuple(_typed(each, item) for each, item in zip(hints, value, strict=True))
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        hints_by_name = _hints(hint)
        return hint(**{name: _typed(each, value[name]) for name, each in hints_by_name.items()})
    if value in arguments if origin is Literal else isinstance(value, hint):
        return value
    if hint is float and isinstance(value, int):
        return float(value)
    raise TypeError(f"{value!r} is not a {hint}")
