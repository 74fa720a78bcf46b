"""The cells that a plan can hold, and the JSON form of those that JSON has no type for."""

import datetime as dt
import math
from collections.abc import Callable
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd


def is_label(value: Any) -> bool:
    return isinstance(value, str | int | float | pd.Interval | pd.Period | dt.date | dt.timedelta)


def label_to_json(value: Any) -> Any:
    """A band, date, period or duration as an object with a ``type``; anything else as it is."""
    if isinstance(value, pd.Interval):
        left, right = map(label_to_json, pd.Index([value.left, value.right]).tolist())
        return {"type": "interval", "left": left, "right": right, "closed": value.closed}
    if isinstance(value, dt.datetime):
        zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
        return {"type": "timestamp", "value": value.isoformat(), "zone": zone}
    if isinstance(value, dt.date):
        return {"type": "date", "value": value.isoformat()}
    if isinstance(value, dt.timedelta):
        return {"type": "duration", "value": str(pd.Timedelta(value))}
    if isinstance(value, pd.Period):
        return {"type": "period", "value": str(value.start_time), "frequency": value.freqstr}
    if isinstance(value, float) and math.isinf(value):
        return {"type": "infinity", "value": str(value)}  # the open end of a band
    return value


def label_from_json(value: Any) -> Any:
    return _READERS[value["type"]](value) if isinstance(value, dict) else value


def _timestamp(saved: dict[str, Any]) -> Any:
    moment = pd.Timestamp(saved["value"])
    return moment.tz_convert(ZoneInfo(saved["zone"])) if saved["zone"] else moment


_READERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "interval": lambda saved: pd.Interval(
        label_from_json(saved["left"]), label_from_json(saved["right"]), saved["closed"]
    ),
    "timestamp": _timestamp,
    "date": lambda saved: dt.date.fromisoformat(saved["value"]),
    "duration": lambda saved: pd.Timedelta(saved["value"]),
    "period": lambda saved: pd.Period(saved["value"], saved["frequency"]),
    "infinity": lambda saved: float(saved["value"]),
}
