"""Test-time augmentation for tabular models: better predictions with no retraining."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tabtta.article import predict_proba_with_tta
    from tabtta.estimators import TTAClassifier, TTARegressor, load, wrap
    from tabtta.evaluation import Report, evaluate
    from tabtta.explanation import Explanation
    from tabtta.export.report import ExportReport
    from tabtta.summary import Summary

__version__ = "0.1.0"
__all__ = [
    "Explanation",
    "ExportReport",
    "Report",
    "Summary",
    "TTAClassifier",
    "TTARegressor",
    "evaluate",
    "load",
    "predict_proba_with_tta",
    "wrap",
]

# Names load on first use, so that `tabtta --help` does not wait for scikit-learn.
_HOMES = {
    "Explanation": "explanation",
    "ExportReport": "export.report",
    "Report": "evaluation",
    "Summary": "summary",
    "TTAClassifier": "estimators",
    "TTARegressor": "estimators",
    "evaluate": "evaluation",
    "load": "estimators",
    "predict_proba_with_tta": "article",
    "wrap": "estimators",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tabtta' has no attribute {name!r}")
    return getattr(import_module(f"tabtta.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
