"""The noise flags as keyword arguments of `wrap`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tabtta.io.options import Flags

if TYPE_CHECKING:
    import pandas as pd

    from tabtta.io.tables import TableFile

_CALIBRATE: dict[str, dict[str, Any]] = {
    "scores": {},
    "labels": {"calibrate": "labels"},
    "none": {"calibrate": False},
}


@dataclass(frozen=True)
class Noise(Flags):
    """What TTA may do."""

    alpha: float | str = "auto"
    beta: float | str = "auto"
    shrinkage: float | str = "auto"
    leaves: str = "auto"
    calibrate: str = "scores"
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    special: tuple[str, ...] = ()


def noise_params(
    noise: Noise, source: "TableFile", X: "pd.DataFrame", spelling: Mapping[str, str]
) -> dict[str, Any]:
    """`spelling` gives X's name for each column of the table that the model uses."""

    def used(names: Iterable[str], flag: str) -> list[str]:
        found = source.find_all(names, flag)
        if unused := [name for name in found if name not in spelling]:
            raise ValueError(f"{flag} names {unused[0]!r}, which the model does not use; omit it")
        return [spelling[name] for name in found]

    special: dict[str, list[Any]] = {}
    numbers = [name for name, dtype in X.dtypes.items() if dtype.kind in "iuf"]
    for entry in noise.special:
        column, _, codes = entry.rpartition("=")
        for name in used([column], "--special") if column else numbers:
            special.setdefault(name, []).extend(_code(code, X[name]) for code in codes.split(","))
    excluded = source.find_all(noise.exclude, "--exclude")
    given = {
        "include": used(noise.include, "--include"),
        "exclude": [spelling[name] for name in excluded if name in spelling],
        "special_values": special,
    }
    searched = {name: getattr(noise, name) for name in ("alpha", "beta", "shrinkage", "leaves")}
    fixed = {name: value for name, value in searched.items() if value != "auto"}
    named = {name: value for name, value in given.items() if value}
    return fixed | named | _CALIBRATE[noise.calibrate]


def _code(text: str, values: "pd.Series") -> str | float:
    if isinstance(next(iter(values.dropna()), 0), str):
        return text
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"--special {text!r} is not a number, as {values.name!r} needs") from None
