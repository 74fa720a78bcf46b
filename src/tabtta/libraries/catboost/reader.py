"""Reading CatBoost's JSON export, for models whose features are all numbers."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.matrix import category_positions, require_columns, to_matrix
from tabtta.trees.assembly import Tree, assemble
from tabtta.trees.flat import Encoding, TreeModel, UnsupportedModel


class _Encoder(Encoding):
    def __call__(self, X: Any) -> Array:
        require_columns(X, self.n_features, self.names)
        if positions := category_positions(X):
            raise ValueError(
                f"X has category dtypes in columns {positions}, but the model was trained on "
                "numbers; pass those columns as numbers."
            )
        with np.errstate(over="ignore"):
            return to_matrix(X, np.float32, parse=True)


def read(estimator: Any) -> TreeModel:
    if estimator.get_cat_feature_indices():
        raise UnsupportedModel("CatBoost splits categories by hashed statistics, not by thresholds")
    if estimator.get_text_feature_indices() or estimator.get_embedding_feature_indices():
        raise UnsupportedModel("it has text or embedding features")
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        estimator.save_model(str(path), format="json")
        model = json.loads(path.read_bytes())
    features = model["features_info"]["float_features"]
    nan_left = np.array([feature["nan_value_treatment"] != "AsTrue" for feature in features])
    scale, bias = model["scale_and_bias"]
    if "oblivious_trees" in model:
        layouts = [_oblivious(tree) for tree in model["oblivious_trees"]]
    else:
        layouts = [_nested(tree) for tree in model["trees"]]
    trees = [
        Tree(
            feature=feature,
            threshold=border.astype(np.float32),
            left=left,
            right=left + 1,
            missing_left=nan_left[feature],
            value=value * scale,
            count=count,
        )
        for feature, border, left, value, count in layouts
    ]
    names = [feature["feature_id"] for feature in features]
    is_named = all(names) and names != [str(j) for j in range(len(names))]
    encode = _Encoder(
        n_features=len(features), precision=np.float32, names=names if is_named else None
    )
    width = trees[0].value.shape[1] if trees else 1
    base = np.broadcast_to(bias or 0.0, width)
    return TreeModel(assemble(trees, base), encode, len(features), is_forest=False)


def _oblivious(tree: Any) -> tuple[Array, ...]:
    """Split d sets bit d of the leaf's number, so the last split goes at the root."""
    splits = (tree["splits"] or [])[::-1]
    n_leaves = 1 << len(splits)
    per_level = 1 << np.arange(len(splits) + 1)
    left = np.concatenate([2 * np.arange(n_leaves - 1) + 1, np.full(n_leaves, -1)])
    leaves = np.reshape(tree["leaf_values"], (n_leaves, -1))
    return (
        np.repeat([*(split["float_feature_index"] for split in splits), 0], per_level),
        np.repeat([*(split["border"] for split in splits), 0.0], per_level),
        left,
        np.concatenate([np.zeros_like(leaves[1:]), leaves]),
        np.concatenate([np.zeros(n_leaves - 1), tree["leaf_weights"]]),
    )


def _nested(root: Any) -> tuple[Array, ...]:
    nodes, left = [root], []
    for node in nodes:  # grows as it goes: breadth first
        left.append(len(nodes) if "split" in node else -1)
        if "split" in node:
            nodes += [node["left"], node["right"]]
    splits = [node.get("split", {}) for node in nodes]
    blank = np.zeros_like(nodes[-1]["value"], np.float64)
    return (
        np.array([split.get("float_feature_index", 0) for split in splits]),
        np.array([split.get("border", 0.0) for split in splits]),
        np.array(left),
        np.array([node.get("value", blank) for node in nodes]).reshape(len(nodes), -1),
        np.array([node.get("weight", 0.0) for node in nodes]),
    )
