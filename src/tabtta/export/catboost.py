"""Writing CatBoost's JSON model, for models whose features are all numbers."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tabtta.engines.baked.thresholds import all_rounded_down
from tabtta.export.rounds import Nodes, Rounds

# Each question doubles a symmetric tree. CatBoost converts only that kind to ONNX.
_MOST_ADDED_QUESTIONS, _MOST_QUESTIONS = 4, 16
_Question = tuple[int, float]  # whether a feature is above a border


def write(estimator: Any, baked: Rounds) -> Any:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        estimator.save_model(str(path), format="json")
        model = json.loads(path.read_bytes())
        _fill(model, baked, named=baked.encoding.names is not None)
        path.write_text(json.dumps(model), encoding="utf-8")
        return type(estimator)().load_model(str(path), format="json")


def save(estimator: Any, path: Path) -> None:
    estimator.save_model(str(path))


def n_leaves(estimator: Any) -> int:
    """A symmetric tree has one for every set of answers, and so more than it was given."""
    return int(estimator.get_tree_leaf_counts().sum())


def _fill(model: Any, baked: Rounds, named: bool) -> None:
    trees = baked.trees
    asked = [_questions(tree) for tree in trees]
    features = model["features_info"]["float_features"]
    for j, name in enumerate(baked.flags, baked.encoding.n_features):
        places = {"feature_index": j, "flat_feature_index": j, "feature_id": name if named else ""}
        features.append(places | {"has_nans": False, "nan_value_treatment": "AsIs"})
    for feature in features:
        feature["borders"] = []
    # A split is known by its place among all the borders. A model must have one.
    splits = {}
    for k, (j, border) in enumerate(
        sorted({q for own in asked for q in own.values()}) or [(0, 0.0)]
    ):
        features[j]["borders"].append(border)
        split = {"float_feature_index": j, "border": border, "split_index": k}
        splits[j, border] = split | {"split_type": "FloatFeature"}

    symmetric = model.pop("oblivious_trees", None)
    depth = max((len(tree["splits"] or ()) for tree in symmetric or ()), default=0)
    room = min(depth + _MOST_ADDED_QUESTIONS, _MOST_QUESTIONS)
    pairs = zip(trees, asked, strict=True)
    if symmetric and all(len(set(own.values())) <= room for own in asked):
        model["oblivious_trees"] = [_symmetric(tree, own, splits) for tree, own in pairs]
    else:
        model["trees"] = [_nested(tree, own, splits) for tree, own in pairs]
    model["scale_and_bias"][0] = 1
    model["model_info"].pop("training", None)


def _questions(tree: Nodes) -> dict[int, _Question]:
    nodes = np.flatnonzero(tree.left >= 0)
    borders = all_rounded_down(tree.threshold[nodes]).tolist()
    return dict(
        zip(nodes.tolist(), zip(tree.feature[nodes].tolist(), borders, strict=True), strict=True)
    )


def _symmetric(tree: Nodes, asked: dict[int, _Question], splits: dict[_Question, Any]) -> Any:
    """Question d sets bit d of a leaf's number. Answers that contradict each other get no rows."""
    questions = sorted(set(asked.values())) or [next(iter(splits))]
    bit = np.zeros(len(tree.left), int)
    bit[list(asked)] = [questions.index(question) for question in asked.values()]
    answers = np.arange(1 << len(questions))
    leaf = np.zeros(len(answers), int)
    for _ in range(tree.depth[-1]):
        leaf = np.where(tree.left[leaf] < 0, leaf, tree.left[leaf] + (answers >> bit[leaf] & 1))
    possible = np.ones(len(answers), bool)
    for d in range(1, len(questions)):
        if questions[d][0] == questions[d - 1][0]:
            possible &= answers >> (d - 1) & 3 != 2
    weights = possible * tree.count[leaf] / np.bincount(leaf, possible).clip(1, None)[leaf]
    return {
        "splits": [splits[question] for question in questions],
        "leaf_values": tree.value[leaf].ravel().tolist(),
        "leaf_weights": weights.tolist(),
    }


def _nested(tree: Nodes, asked: dict[int, _Question], splits: dict[_Question, Any]) -> Any:
    values = tree.value[:, 0] if tree.value.shape[1] == 1 else tree.value
    nodes = [
        {"value": value, "weight": weight}
        for value, weight in zip(values.tolist(), tree.count.tolist(), strict=True)
    ]
    for node in reversed(asked):
        left = tree.left[node]
        nodes[node] = {"split": splits[asked[node]], "left": nodes[left], "right": nodes[left + 1]}
    return nodes[0]
