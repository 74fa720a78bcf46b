"""Reading CatBoost's JSON export."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.sparse import issparse

from tabtta._utils.typing import Array
from tabtta.columns.matrix import category_positions, column_names, require_columns, to_matrix
from tabtta.columns.table import Labels, Table, as_table
from tabtta.libraries.catboost.levels import Hasher, exported
from tabtta.libraries.catboost.statistics import Columns, Statistics, derive, read_statistics
from tabtta.trees.assembly import Tree, assemble
from tabtta.trees.flat import Encoding, TreeModel, UnsupportedModel
from tabtta.trees.walk import predict_raw

# Reading the statistics takes about ten times the memory of the model's own file.
MAX_FILE_BYTES = 1 << 27
_Split = tuple[int, float, bool]  # feature, threshold, missing_left
_LEAF: _Split = (0, 0.0, False)


@dataclass(frozen=True, kw_only=True)
class _Inputs(Encoding):
    """The input columns: numbers in single precision, and levels as their hashes."""

    labelled: tuple[int, ...] = ()
    hasher: Hasher | None = field(default=None, repr=False)

    def __call__(self, X: Any) -> Array:
        require_columns(X, self.n_features, self.names)
        if positions := [j for j in category_positions(X) if j not in self.labelled]:
            raise ValueError(
                f"X has category dtypes in columns {positions}, but the model was trained on "
                "numbers; pass those columns as numbers."
            )
        with np.errstate(over="ignore"):
            if self.hasher is None:
                return to_matrix(X, np.float32, parse=True)
            X = X.toarray() if issparse(X) else X if hasattr(X, "shape") else np.array(X, object)
            table = as_table(X)
            columns = np.empty((self.n_features, len(table)))
            if numbered := [j for j in range(self.n_features) if j not in self.labelled]:
                columns[numbered] = table.numbers(numbered).astype(np.float32)
        for j in self.labelled:
            try:
                columns[j] = self.hasher(_labels(table, j))
            except ValueError as error:
                name = (column_names(X) or range(self.n_features))[j]
                raise ValueError(
                    f"The model cannot take column {name!r}: {error}. "
                    "Pass it as it was in training."
                ) from error
        return columns.T


def _labels(table: Table, j: int) -> Labels:
    if table.container != "array":
        return table.labels(j)
    values, codes = np.unique(table.native[:, j], return_inverse=True)  # integers stay integers
    return codes, values.tolist()


@dataclass(frozen=True, kw_only=True)
class CategoryEncoding(Encoding):
    """The input columns, and then the features that stand for the categories in splits."""

    read_inputs: Encoding
    statistics: Statistics = field(repr=False)

    def __call__(self, X: Any) -> Array:
        inputs = np.ascontiguousarray(self.read_inputs(X).T)
        features = np.empty((self.n_features, inputs.shape[1]), np.float32)
        features[: len(inputs)] = inputs
        derive(self.statistics, inputs, features[len(inputs) :])
        return features.T


def read(estimator: Any) -> TreeModel:
    if estimator.get_text_feature_indices() or estimator.get_embedding_feature_indices():
        raise UnsupportedModel("it has text or embedding features")
    if estimator.get_cat_feature_indices() and _file_size(estimator) > MAX_FILE_BYTES:
        raise UnsupportedModel(f"its statistics of categories take over {MAX_FILE_BYTES >> 20} MB")
    model = exported(estimator)
    columns = Columns(model["features_info"])
    width, labelled = len(columns.names), tuple(columns.labelled)
    is_named = all(columns.names) and columns.names != [str(j) for j in range(width)]
    shared: Any = {"precision": np.float32, "names": columns.names if is_named else None}
    encode = _Inputs(
        n_features=width, labelled=labelled, hasher=Hasher() if labelled else None, **shared
    )
    statistics, derived = read_statistics(model, columns) if labelled else (None, [])

    def split(told: Any) -> _Split:
        if told["split_type"] == "FloatFeature":
            _, column, nan_above, border = columns.element(told)
            return column, border, not nan_above
        return width + derived[told["split_index"]], told.get("border", 0.5), False

    scale, bias = model["scale_and_bias"]
    layout = _oblivious if "oblivious_trees" in model else _nested
    trees = []
    for tree in model.get("oblivious_trees", model.get("trees")):
        (feature, border, missing_left), left, value, count = layout(tree, split)
        splits = feature.astype(int), border.astype(np.float32), left, left + 1, missing_left > 0
        trees.append(Tree(*splits, value * scale, count))
    flat = assemble(trees, np.broadcast_to(bias or 0.0, trees[0].value.shape[1] if trees else 1))
    if statistics is None:
        return TreeModel(flat, encode, width, is_forest=False)

    by_table = [
        tuple(sorted(set(statistics.elements["column"][row[row >= 0]].tolist())))
        for row in statistics.members
    ]
    inputs = (*((j,) for j in range(width)), *(by_table[t] for t in statistics.table_of))
    whole = CategoryEncoding(
        n_features=len(inputs), read_inputs=encode, statistics=statistics, **shared
    )
    found = TreeModel(flat, whole, len(inputs), is_forest=False, inputs=inputs)
    _check_unseen(found, estimator, width, labelled)
    return found


def _file_size(estimator: Any) -> int:
    with TemporaryDirectory() as folder:
        estimator.save_model(path := str(Path(folder, "model.cbm")))
        return Path(path).stat().st_size


def _check_unseen(model: TreeModel, estimator: Any, width: int, labelled: tuple[int, ...]) -> None:
    """The rows on which a reading is checked later hold only levels that were seen."""
    from catboost import CatBoost

    rows = np.zeros((2, width), object)
    rows[:, labelled] = np.array([["a level that is new"], [-(2**40)]], object)
    own = CatBoost.predict(estimator, rows, "RawFormulaVal", thread_count=1).reshape(2, -1)
    if not np.allclose(predict_raw(model.trees, model.encode(rows)), own, rtol=1e-5, atol=1e-5):
        raise UnsupportedModel("its trees, as read, differ from its own output on unseen levels")


def _oblivious(tree: Any, split: Callable[[Any], _Split]) -> tuple[Array, ...]:
    """Split d sets bit d of the leaf's number, so the last split goes at the root."""
    splits = [*map(split, (tree["splits"] or [])[::-1]), _LEAF]
    n_leaves = 1 << (len(splits) - 1)
    leaves = np.reshape(tree["leaf_values"], (n_leaves, -1))
    return (
        np.repeat(splits, 1 << np.arange(len(splits)), axis=0).T,
        np.concatenate([2 * np.arange(n_leaves - 1) + 1, np.full(n_leaves, -1)]),
        np.concatenate([np.zeros_like(leaves[1:]), leaves]),
        np.concatenate([np.zeros(n_leaves - 1), tree["leaf_weights"]]),
    )


def _nested(root: Any, split: Callable[[Any], _Split]) -> tuple[Array, ...]:
    nodes, left = [root], []
    for node in nodes:  # grows as it goes: breadth first
        left.append(len(nodes) if "split" in node else -1)
        if "split" in node:
            nodes += [node["left"], node["right"]]
    blank = np.zeros_like(nodes[-1]["value"], np.float64)
    return (
        np.array([split(node["split"]) if "split" in node else _LEAF for node in nodes]).T,
        np.array(left),
        np.array([node.get("value", blank) for node in nodes]).reshape(len(nodes), -1),
        np.array([node.get("weight", 0.0) for node in nodes]),
    )
