"""Reading LightGBM's text model, which is exact and has no limit on depth."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import issparse

from tabtta._utils.typing import Array
from tabtta.columns.matrix import (
    Codes,
    category_positions,
    codes_of,
    is_frame,
    is_pandas_dataframe,
    require_columns,
    to_matrix,
)
from tabtta.trees.assembly import Tree, assemble, bitset_members, category_features
from tabtta.trees.flat import Encoding, TreeModel, UnsupportedModel

# LightGBM reads anything this close to zero as zero.
_ZERO = float(np.float32(1e-35))
# The fields of a split's decision_type: two flags, then which values count as missing.
_CATEGORICAL, _DEFAULT_LEFT, _MISSING = 1, 2, 12
_MISSING_NONE, _MISSING_ZERO, _MISSING_NAN = 0, 4, 8

Fields = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class _Encoder(Encoding):
    # It keeps the levels of each pandas category column in turn, but not which columns they are.
    codes_in_turn: list[Codes] | None = field(repr=False)
    is_bare: bool

    def __call__(self, X: Any) -> Array:
        require_columns(X, self.n_features)
        if not is_frame(X) and not issparse(X):
            X = np.asarray(X)
        codes = self._codes(X) if self.codes_in_turn != [] and is_pandas_dataframe(X) else None
        changes = bool(self.categorical or self.missing)
        features = to_matrix(X, self._precision(X), codes, writable=changes)
        for j in self.categorical:
            np.trunc(features[:, j], out=features[:, j])
        for j in self.missing:
            features[np.abs(features[:, j]) <= _ZERO, j] = np.nan
        if not isinstance(X, np.ndarray) and not is_pandas_dataframe(X):
            # Sparse and Arrow input is not rounded to zero, which matters for this one value.
            features[features == -_ZERO] = -2 * _ZERO
        return features

    def _precision(self, X: Any) -> type:
        # The estimators pass objects through scikit-learn's check, which makes them float64.
        if is_frame(X) or X.dtype == np.float64 or (X.dtype == object and not self.is_bare):
            return np.float64
        return np.float32

    def _codes(self, frame: Any) -> dict[int, Codes]:
        positions = category_positions(frame)
        if self.codes_in_turn is None:
            return {j: codes_of(frame.dtypes.iloc[j].categories) for j in positions}
        if len(positions) != len(self.codes_in_turn):
            raise ValueError(
                f"X has {len(positions)} category columns, but the model was trained with "
                f"{len(self.codes_in_turn)}; give the columns the dtypes that they had in training."
            )
        return dict(zip(positions, self.codes_in_turn, strict=True))


def read(booster: Any, is_bare: bool) -> TreeModel:
    # Like predict, the text stops at the best iteration.
    header, *blocks = sections(booster.model_to_string())
    if any(block.get("is_linear") == "1" for block in blocks):
        raise UnsupportedModel("its leaves hold linear models")
    n_outputs = int(header["num_tree_per_iteration"])
    weight = n_outputs / len(blocks) if blocks and "average_output" in header else 1.0
    trees = assemble(
        [_tree(block, weight, index % n_outputs) for index, block in enumerate(blocks)],
        np.zeros(n_outputs),
    )
    labels = booster.pandas_categorical
    encode = _Encoder(
        n_features=booster.num_feature(),
        precision=np.float64,
        codes_in_turn=None if labels is None else [codes_of(column) for column in labels],
        categorical=tuple(category_features(trees).tolist()),
        missing=dict.fromkeys(_zero_is_missing(blocks), (-_ZERO, _ZERO)),
        is_bare=is_bare,
    )
    return TreeModel(trees, encode, encode.n_features, is_forest=False)


def sections(text: str) -> list[Fields]:
    """The header, and then each tree."""
    return [fields(block) for block in text.partition("\nend of trees")[0].split("\nTree=")]


def fields(block: str) -> Fields:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def numbers(block: Fields, name: str, dtype: type = np.int64) -> Array:
    return np.array(block.get(name, "").split(), dtype)


def _tree(block: Fields, weight: float, output: int) -> Tree:
    """Splits come first, then leaves; the file writes leaf k as the child ~k."""
    value = numbers(block, "leaf_value", np.float64) * weight
    n_splits = len(value) - 1
    decision = numbers(block, "decision_type")
    threshold = numbers(block, "threshold", np.float64)
    is_category = decision & _CATEGORICAL > 0
    bounds, words = numbers(block, "cat_boundaries"), numbers(block, "cat_threshold")
    categories = {
        node: bitset_members(words[bounds[int(threshold[node])] : bounds[int(threshold[node]) + 1]])
        for node in np.flatnonzero(is_category).tolist()
    }
    # Keep the whole band that is read as zero on zero's side.
    near_zero = np.abs(threshold) <= _ZERO
    threshold[near_zero] = np.where(threshold[near_zero] < 0, np.nextafter(-_ZERO, -1), _ZERO)
    nan_is_zero = decision & _MISSING == _MISSING_NONE
    missing_left = np.where(nan_is_zero, threshold >= 0, decision & _DEFAULT_LEFT > 0)

    def padded(splits: Array, fill: int = 0) -> Array:
        return np.concatenate([splits, np.full(len(value), fill, splits.dtype)])

    def children(name: str) -> Array:
        child = numbers(block, name)
        return padded(np.where(child < 0, n_splits + ~child, child), -1)

    count = numbers(block, "leaf_count")
    return Tree(
        feature=padded(numbers(block, "split_feature")),
        threshold=padded(threshold),
        left=children("left_child"),
        right=children("right_child"),
        missing_left=padded(missing_left & ~is_category),
        value=np.concatenate([np.zeros(n_splits), value]),
        count=np.concatenate([np.zeros(n_splits + len(value) - len(count)), count]),
        output=output,
        categories=categories,
    )


def _zero_is_missing(blocks: list[Fields]) -> list[int]:
    feature = np.concatenate([numbers(block, "split_feature") for block in blocks])
    decision = np.concatenate([numbers(block, "decision_type") for block in blocks])
    rule = decision & (_MISSING | _CATEGORICAL)
    zero_is_missing = np.unique(feature[rule == _MISSING_ZERO])
    if np.isin(feature[rule == _MISSING_NAN], zero_is_missing).any():
        raise UnsupportedModel("only some of its trees treat zero as missing")
    return list(zero_is_missing.tolist())
