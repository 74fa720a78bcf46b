"""Writing XGBoost's JSON model."""

import copy
import json
from pathlib import Path
from typing import Any

import numpy as np

from tabtta.engines.baked.thresholds import FAR, all_rounded_down
from tabtta.export.rounds import Nodes, Rounds
from tabtta.libraries import library_of


def write(estimator: Any, baked: Rounds) -> Any:
    import xgboost

    library = library_of(estimator)
    document = json.loads(library.booster.save_raw("json"))
    learner = document["learner"]
    ensemble = learner["gradient_booster"]
    model, trees = ensemble.get("gbtree", ensemble)["model"], baked.trees
    no_parent, n_outputs = model["trees"][0]["parents"][0], len(baked.rounds[0])
    model["trees"] = [
        _tree(tree, baked.n_features, no_parent) | {"id": i} for i, tree in enumerate(trees)
    ]
    model["tree_info"] = list(range(n_outputs)) * len(baked.rounds)
    model["iteration_indptr"] = list(range(0, len(trees) + 1, n_outputs))
    model["gbtree_model_param"] |= {"num_trees": str(len(trees)), "num_parallel_tree": "1"}
    # A dart tree's weight is in its leaves.
    model.pop("weight_drop", None)
    learner["gradient_booster"] = {"name": "gbtree", "model": model}
    for stale in ("best_iteration", "best_score", "best_ntree_limit"):
        learner["attributes"].pop(stale, None)
    if baked.flags:
        _add_flags(learner, model, baked)

    booster = xgboost.Booster(model_file=bytearray(json.dumps(document).encode()))
    if library.is_bare:
        return booster
    result = copy.deepcopy(estimator, memo={id(library.booster): booster})
    result.n_estimators, result.early_stopping_rounds = len(baked.rounds), None
    result.booster = result.num_parallel_tree = None
    vars(result).pop("evals_result_", None)
    if result.feature_types is not None:
        result.feature_types = booster.feature_types
    if result.n_jobs:
        booster.set_param("nthread", result.n_jobs)
    return result


def save(estimator: Any, path: Path) -> None:
    estimator.save_model(path)


def _add_flags(learner: Any, model: Any, baked: Rounds) -> None:
    n_flags = len(baked.flags)
    learner["learner_model_param"]["num_feature"] = str(baked.n_features)
    for key, more in (("feature_names", baked.flags), ("feature_types", ["float"] * n_flags)):
        if learner.get(key):
            learner[key] += more
    if (levels := model.get("cats", {})).get("enc"):
        levels["enc"] += [{"offsets": [], "values": []}] * n_flags
        levels["feature_segments"] += levels["feature_segments"][-1:] * n_flags


def _tree(tree: Nodes, n_features: int, no_parent: int) -> dict[str, Any]:
    is_split, (n_nodes, width) = tree.left >= 0, tree.value.shape
    # A row goes left if it is below the condition, in float32.
    condition = np.nextafter(all_rounded_down(tree.threshold), np.float32(np.inf))
    parents, right = np.full(n_nodes, no_parent), tree.right
    parents[1:] = np.repeat(np.flatnonzero(is_split), 2)

    # The codes that a split lists go right. It must list one, so NaN alone is split off by size.
    listed = {node: np.flatnonzero(~members) for node, members in tree.sets.items()}
    condition[list(listed)] = FAR
    listed = {node: codes for node, codes in listed.items() if len(codes)}
    sizes, kinds = [len(codes) for codes in listed.values()], np.zeros(n_nodes, int)
    kinds[list(listed)] = 1

    value = tree.value.astype(np.float32)
    arrays = {"base_weights": value.ravel()}
    if width > 1:  # in place of a right child, a leaf has its row of the leaf weights
        arrays["leaf_weights"] = value[~is_split].ravel()
        right[~is_split] = np.arange(np.count_nonzero(~is_split))
    arrays |= {
        "left_children": tree.left,
        "right_children": right,
        "parents": parents,
        "split_indices": tree.feature.clip(0, None),
        "split_conditions": np.where(is_split, condition, value[:, 0]),
        "split_type": kinds,
        "default_left": tree.missing_left.astype(int),
        "loss_changes": tree.gain,
        "sum_hessian": tree.count,
        "categories": np.concatenate([np.zeros(0, int), *listed.values()]),
        "categories_nodes": np.array(list(listed), int),
        "categories_segments": np.cumsum([0, *sizes])[:-1],
        "categories_sizes": np.array(sizes, int),
    }
    shape = {"num_deleted": 0, "num_feature": n_features, "num_nodes": n_nodes}
    shape["size_leaf_vector"] = width
    written = {key: array.tolist() for key, array in arrays.items()}
    return written | {"tree_param": {key: str(size) for key, size in shape.items()}}
