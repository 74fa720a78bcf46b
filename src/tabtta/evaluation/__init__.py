"""Comparing a model with and without TTA."""

from tabtta._utils.text import printable, spreadsheet_safe
from tabtta.evaluation.cross_validation import evaluate
from tabtta.evaluation.models import MODEL_NAMES, infer_task, make_model
from tabtta.evaluation.report import Report
from tabtta.evaluation.rivals import retrain_forest
from tabtta.evaluation.wrappers import compare, tuning_report

__all__ = [
    "MODEL_NAMES",
    "Report",
    "compare",
    "evaluate",
    "infer_task",
    "make_model",
    "printable",
    "retrain_forest",
    "spreadsheet_safe",
    "tuning_report",
]
