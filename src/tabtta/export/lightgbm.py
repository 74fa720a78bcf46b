"""Writing LightGBM's text model."""

import copy
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tabtta.export.rounds import Nodes, Rounds, bit_words
from tabtta.libraries import library_of
from tabtta.libraries.lightgbm.reader import fields

# The fields of a split's decision_type.
_CATEGORICAL, _DEFAULT_LEFT, _MISSING_ZERO, _MISSING_NAN = 1, 2, 4, 8
# The parameters that have an entry for each feature, and the entry that does nothing.
_BY_FEATURE = {"monotone_constraints": "0", "feature_contri": "1"}


def write(estimator: Any, baked: Rounds) -> Any:
    import lightgbm

    library = library_of(estimator)
    text = library.booster.model_to_string(num_iteration=1)
    header = fields(text.partition("\n\n")[0])
    header.pop("average_output", None)  # the mean is in the leaves
    parameters = "\nparameters:\n" + text.partition("\nparameters:\n")[2]
    parameters = re.sub(r"(?<=\[num_iterations: )\d+", str(len(baked.rounds)), parameters)
    parameters = re.sub(r"(?<=\[boosting: )\w+", "gbdt", parameters)
    if baked.flags:
        parameters = _add_flags(header, parameters, baked, library.feature_names() is not None)

    zero_is_missing = list(baked.encoding.missing)
    blocks = [
        f"Tree={i}\n{_block(tree, zero_is_missing)}\n\n" for i, tree in enumerate(baked.trees)
    ]
    header["tree_sizes"] = _listed(map(len, blocks))
    lines = "".join(f"{key}={value}\n" for key, value in header.items() if key != "tree")
    if "\nend of parameters" not in parameters:
        parameters = "\npandas_categorical:" + text.rpartition("\npandas_categorical:")[2]
    booster = lightgbm.Booster(
        model_str=f"tree\n{lines}\n{''.join(blocks)}end of trees\n{parameters}"
    )
    booster.pandas_categorical = copy.deepcopy(library.booster.pandas_categorical)
    if library.is_bare:
        return booster
    result = copy.deepcopy(estimator, memo={id(library.booster): booster})
    result.n_estimators, result.boosting_type = len(baked.rounds), "gbdt"
    result._best_iteration, result._best_score, result._evals_result = 0, {}, {}
    result._n_features = result._n_features_in = baked.n_features
    return result


def save(estimator: Any, path: Path) -> None:
    library_of(estimator).booster.save_model(path)


def _add_flags(header: dict[str, str], parameters: str, baked: Rounds, named: bool) -> str:
    n_flags, places = len(baked.flags), range(baked.encoding.n_features, baked.n_features)
    header["max_feature_idx"] = str(baked.n_features - 1)
    header["feature_names"] += " " + _listed(
        baked.flags if named else map("Column_{}".format, places)
    )
    header["feature_infos"] += " [0:1]" * n_flags
    if "monotone_constraints" in header:
        header["monotone_constraints"] += " 0" * n_flags
    for name, neutral in _BY_FEATURE.items():
        parameters = re.sub(rf"(\[{name}: [^\]]+)", rf"\g<1>{f',{neutral}' * n_flags}", parameters)
    return parameters


def _block(tree: Nodes, zero_is_missing: list[int]) -> str:
    """Splits and leaves are numbered apart, and leaf k is written as the child ~k."""
    is_split = tree.left >= 0
    number = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split, dtype=np.int64))
    decision = np.where(np.isin(tree.feature, zero_is_missing), _MISSING_ZERO, _MISSING_NAN)
    decision += _DEFAULT_LEFT * tree.missing_left
    threshold: list[float] = tree.threshold.tolist()
    words = []
    for k, (node, members) in enumerate(tree.sets.items()):
        decision[node], threshold[node] = _CATEGORICAL | _MISSING_NAN, k
        codes = np.flatnonzero(members)
        words.append(bit_words(codes, codes.max(initial=0) // 32 + 1))

    value, rows = tree.value[:, 0], tree.count.astype(np.int64)
    entries: dict[str, Any] = {
        "num_leaves": [np.count_nonzero(~is_split)],
        "num_cat": [len(words)],
        "split_feature": tree.feature[is_split],
        "split_gain": tree.gain[is_split].astype(np.float32),
        "threshold": [threshold[node] for node in np.flatnonzero(is_split)],
        "decision_type": decision[is_split],
        "left_child": number[tree.left[is_split]],
        "right_child": number[tree.right[is_split]],
    }
    for kind, own in (("leaf", ~is_split), ("internal", is_split)):
        entries |= {
            f"{kind}_value": value[own],
            f"{kind}_weight": rows[own],
            f"{kind}_count": rows[own],
        }
    if words:
        entries["cat_boundaries"] = np.cumsum([0, *map(len, words)])
        entries["cat_threshold"] = np.concatenate(words)
    entries |= {"is_linear": [0], "shrinkage": [1]}
    return "".join(f"{key}={_listed(values)}\n" for key, values in entries.items())


def _listed(values: Iterable[Any]) -> str:
    return " ".join(map(str, values.tolist() if isinstance(values, np.ndarray) else values))
