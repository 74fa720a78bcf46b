"""Reading XGBoost's JSON model."""

import json
import sys
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.special import expit, logit, softmax

from tabtta._utils import compat
from tabtta._utils.typing import Array
from tabtta.columns.matrix import (
    Codes,
    category_positions,
    codes_of,
    columns_of,
    is_frame,
    levels_and_codes,
    require_columns,
    to_matrix,
)
from tabtta.trees.assembly import Tree, assemble, category_features
from tabtta.trees.flat import Encoding, TreeModel, Trees, UnsupportedModel

# These objectives store their base score after the link.
_LOGIT_LINK = ("binary:logistic", "reg:logistic")
_LOG_LINK = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")


class _Levels:
    """A column's training levels, looked up as XGBoost does it.

    In release 3.2 its binary search does not confirm a hit. So an unseen label is read as the next
    level in sorted order, and is refused only if there is none. Later releases refuse them all.
    """

    def __init__(self, labels: list[Any]) -> None:
        self.codes = sorted(range(len(labels)), key=labels.__getitem__)
        self.labels = sorted(labels)
        self.confirms = compat.xgboost_refuses_unseen(sys.modules["xgboost"].__version__)

    def get(self, label: Any, unseen: float, /) -> float:
        place = bisect_left(self.labels, label)
        if self.confirms and self.labels[place : place + 1] != [label]:
            return unseen
        is_garbled = isinstance(label, str) and not label.isascii()
        return unseen if is_garbled or place == len(self.codes) else self.codes[place]


class _Encoder(Encoding):
    def __call__(self, X: Any) -> Array:
        require_columns(X, self.n_features, self.names)
        if issparse(X):
            stored = X.tocsr().tocoo()
            features = np.full(X.shape, np.nan, np.float32)
            features[stored.row, stored.col] = stored.data
        else:
            changes = bool(self.missing or self.categorical)
            with np.errstate(over="ignore"):
                features = to_matrix(
                    X, np.float32, self._codes(X), refuse_unseen=True, writable=changes
                )
        if self.missing:  # one marker for all features
            features[features == np.float32(self.missing[0][0])] = np.nan
        for j in self.categorical:
            np.floor(features[:, j], out=features[:, j])
        return features

    def _codes(self, X: Any) -> Mapping[int, Codes]:
        positions = category_positions(X)
        if not positions and not (self.codes and is_frame(X)):
            return {}
        if not self.codes:
            columns = columns_of(X)
            return {j: codes_of(levels_and_codes(columns[j])[0]) for j in positions}
        if positions != list(self.codes):
            raise ValueError(
                f"X has category dtypes in columns {positions}, but the model was trained with "
                f"them in {list(self.codes)}; give the columns the dtypes that they had then."
            )
        return self.codes


def read(booster: Any, last_round: int | None, missing: Any) -> TreeModel:
    learner = json.loads(booster.save_raw("json"))["learner"]
    ensemble = learner["gradient_booster"]
    if ensemble["name"] == "gblinear":
        raise UnsupportedModel("it is a linear model (gblinear), with no trees")
    model = ensemble.get("gbtree", ensemble)["model"]
    n_trees = len(model["trees"])
    if last_round is not None:
        n_trees = model["iteration_indptr"][last_round + 1]
    weights = ensemble.get("weight_drop") or model.get("weight_drop") or [1.0] * n_trees
    trees = assemble(
        [_tree(model["trees"][t], weights[t], model["tree_info"][t]) for t in range(n_trees)],
        _base_margin(learner),
        listed_go_left=False,
    )
    codes = _training_codes(model)
    if any(missing in levels.codes for levels in codes.values()):
        # It compares the marker with a table's own codes, before it matches their labels.
        raise UnsupportedModel(f"its missing={missing} is also the code of a category level")
    n_features, marker = booster.num_features(), np.nan if missing is None else float(missing)
    encode = _Encoder(
        n_features=n_features,
        precision=np.float32,
        names=booster.feature_names,
        codes=codes,
        categorical=tuple(category_features(trees).tolist()),
        missing={} if np.isnan(marker) else dict.fromkeys(range(n_features), (marker, marker)),
    )
    trees = _covers_as_rows(trees, learner["objective"]["name"])
    return TreeModel(trees, encode, encode.n_features, is_forest=False)


def _base_margin(learner: Any) -> Array:
    shape = learner["learner_model_param"]
    score = np.array(json.loads(shape["base_score"]), np.float32).astype(np.float64)
    if learner["objective"]["name"] in _LOGIT_LINK:
        score = logit(np.clip(score, 1e-6, 1 - 1e-6))
    elif learner["objective"]["name"] in _LOG_LINK:
        score = np.log(score)
    return np.broadcast_to(score, max(int(shape["num_class"]), int(shape["num_target"])))


def _tree(tree: Any, weight: float, output: int) -> Tree:
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    condition = np.array(tree["split_conditions"], np.float32)
    width = int(tree["tree_param"]["size_leaf_vector"])
    value = condition.astype(np.float64)
    if width > 1:
        # In place of a right child, a leaf has its row of the leaf weights.
        value = np.zeros((len(left), width))
        leaves = np.array(tree["leaf_weights"], np.float32).reshape(-1, width)
        value[left < 0] = leaves[right[left < 0]]
    listed = np.array(tree["categories"], np.int64)
    spans = zip(tree["categories_segments"], tree["categories_sizes"], strict=True)
    return Tree(
        feature=np.array(tree["split_indices"]),
        threshold=np.nextafter(condition, np.float32(-np.inf)),
        left=left,
        right=right,
        missing_left=np.array(tree["default_left"]),
        value=value * weight,
        count=np.array(tree["sum_hessian"]),
        output=output,
        categories={
            node: listed[start : start + size]
            for node, (start, size) in zip(tree["categories_nodes"], spans, strict=True)
        },
    )


def _training_codes(model: Any) -> dict[int, _Levels]:
    codes = {}
    for j, column in enumerate(compat.xgboost_level_columns(model)):
        labels = column["values"]
        if "offsets" in column:
            if not all(0 <= byte < 128 for byte in labels):
                # From pandas it cuts the labels' bytes at offsets that it counted in characters.
                raise UnsupportedModel(
                    "XGBoost does not store its non-ASCII category labels reliably"
                )
            labels = [bytes(labels[a:b]).decode() for a, b in pairwise(column["offsets"])]
        if labels:
            codes[j] = _Levels(labels)
    return codes


def _covers_as_rows(trees: Trees, objective: str) -> Trees:
    """Rescale each tree's hessian covers so that its root holds the number of rows.

    In the first round every row has the same known hessian, which gives that number away.
    """
    if objective in _LOGIT_LINK or objective == "binary:logitraw":
        hessians = expit(trees.base) * expit(-trees.base)
    elif objective.startswith("multi:"):
        hessians = 2 * softmax(trees.base) * (1 - softmax(trees.base))
    elif objective == "reg:squarederror":
        hessians = np.ones_like(trees.base)
    else:
        return trees
    covers = trees.count[trees.offsets[:-1]].astype(np.float64)
    n_rows = covers[0] / hessians[: trees.value.shape[1]].sum()
    scale = np.divide(n_rows, covers, out=np.zeros_like(covers), where=covers > 0)
    count = trees.count * np.repeat(scale, np.diff(trees.offsets))
    return replace(trees, count=count.astype(np.float32))
