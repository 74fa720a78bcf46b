"""Write a baked forest as an ordinary scikit-learn model."""

from tabtta.export.forest import export_forest
from tabtta.export.splits import Movable

__all__ = ["Movable", "export_forest"]
