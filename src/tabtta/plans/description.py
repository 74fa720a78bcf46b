"""Putting a smoothing, and the search that found it, into a summary."""

import numpy as np

from tabtta.columns.schema import Numeric
from tabtta.columns.statistics import suspected_codes
from tabtta.engines.smoothing import Smoothing
from tabtta.noise.draws import stratified
from tabtta.noise.law import Noise
from tabtta.noise.numeric import unit_shifts
from tabtta.summary import ColumnChange, Summary
from tabtta.tuning.tuner import Tuned


def describe(
    smoothing: Smoothing, engine: str, reason: str, tuned: Tuned | None, obstacle: str | None
) -> Summary:
    is_plain = smoothing.is_plain and not (tuned and tuned.refit)
    noise, variables = smoothing.noise, smoothing.noise.schema.variables
    changed = [_change(noise, int(v)) for v in np.flatnonzero(noise.strengths)]
    still = [(variables[v].name, "no noise") for v in np.flatnonzero(noise.strengths == 0)]
    codes = [(v.name, suspected_codes(v)) for v in variables if isinstance(v, Numeric)]
    return Summary(
        verdict=_verdict(is_plain, tuned, obstacle),
        engine=engine,
        engine_reason=reason,
        tuned_on=tuned.description if tuned else "no rows",
        scale=noise.scale,
        shrinkage=smoothing.shrinkage,
        spread=smoothing.calibration.slope if smoothing.calibration else 1.0,
        changed=tuple(changed),
        unchanged=(*still, *noise.schema.unchanged),
        suspected_special=tuple((name, found) for name, found in codes if found),
        gain=tuned.gain if tuned else None,
        decisions_changed=tuned.decisions_changed if tuned else None,
        curves=tuned.curves if tuned else (),
        loss=tuned.loss if tuned and not is_plain else None,
        shares=tuned.shares if tuned else (),
        refitted=bool(tuned and tuned.refit),
        why_kept=tuned.why_kept if tuned else None,
    )


def _verdict(is_plain: bool, tuned: Tuned | None, obstacle: str | None) -> str:
    itself = "the wrapper predicts exactly as the model does"
    if obstacle is not None:
        return f"Nothing was tuned, because {obstacle}" + (f"; {itself}." if is_plain else ".")
    if is_plain and tuned and not tuned.certain:
        return (
            f"TTA does not help on these rows: {itself}. If the model has trained on them, pass "
            "other rows."
        )
    if is_plain:
        return f"{'TTA does not help this model' if tuned else 'There is no noise'}: {itself}."
    if tuned is None:
        return "The strengths were given rather than tuned, so there is no estimate of the gain."
    if tuned.loss and tuned.loss.change > 0:
        return f"TTA is a trade: the estimated gain is {tuned.gain}, but {tuned.loss}."
    if tuned.gain.low > 0:
        return f"TTA helps: the estimated gain is {tuned.gain}."
    return f"TTA does not clearly help: the estimated gain is {tuned.gain}."


def _change(noise: Noise, v: int) -> ColumnChange:
    variable, strength = noise.schema.variables[v], float(noise.strengths[v])
    if not isinstance(variable, Numeric):
        share = noise.redraw_of(v).chance_of_change(variable.frequencies)
        return ColumnChange(
            variable.name, "categorical", strength, f"{_percent(share)} change level"
        )

    # Rows at 25 quantiles of the column, each under 24 draws.
    top = np.cumsum(variable.mass[1::2])
    start = np.searchsorted(top / top[-1], (np.arange(25) + 0.5) / 25)
    shifts = strength * unit_shifts(stratified(24, 1, 0)[0])
    end = noise.scale_of(v).destinations(2 * start + 1, shifts, stay=-1)
    moves = np.abs(variable.values[end] - variable.values[start])[end >= 0]
    if not len(moves):
        return ColumnChange(variable.name, "numeric", strength, "almost never moves")
    size = np.format_float_positional(np.median(moves), 3, fractional=False, trim="-")
    move = f"{_percent(len(moves) / end.size)} move, typically by {size}"
    return ColumnChange(variable.name, "numeric", strength, move)


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
