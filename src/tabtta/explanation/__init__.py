"""Shapley values of the wrapped score, by the user's own columns."""

from tabtta.explanation.explainer import explain
from tabtta.explanation.result import Explanation

__all__ = ["Explanation", "explain"]
