"""One flat tree form, and one reader for each library."""

from tabtta.trees.checking import check_trees
from tabtta.trees.flat import TreeModel, Trees, Unreadable
from tabtta.trees.libraries import is_bare_booster
from tabtta.trees.margins import booster_predict, booster_task, margin_function
from tabtta.trees.reading import read_trees
from tabtta.trees.shrinkage import shrink
from tabtta.trees.training_rows import out_of_bag, trained_on
from tabtta.trees.walk import find_leaves, predict_raw

__all__ = [
    "TreeModel",
    "Trees",
    "Unreadable",
    "booster_predict",
    "booster_task",
    "check_trees",
    "find_leaves",
    "is_bare_booster",
    "margin_function",
    "out_of_bag",
    "predict_raw",
    "read_trees",
    "shrink",
    "trained_on",
]
