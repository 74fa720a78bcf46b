"""The old entry to `columns.data`, until its last callers have moved."""

from typing import Any

from tabtta.columns.data import LabelledData, check_data
from tabtta.evaluation.models import Task

__all__ = ["Task", "check_rows"]


def check_rows(
    X: Any, y: Any, task: Task, sample_weight: Any = None, groups: Any = None, time: Any = None
) -> LabelledData:
    return check_data(X, y, sample_weight, groups, time, classify=task == "classification")
