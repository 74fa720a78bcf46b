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
from tabtta.libraries.base import is_bare_booster
from tabtta.trees.assembly import Tree, assemble, bitset_members, category_features
from tabtta.trees.flat import TreeModel, UnsupportedModel

# LightGBM reads anything this close to zero as zero.
_ZERO = float(np.float32(1e-35))
# The fields of a split's decision_type: two flags, then which values count as missing.
_CATEGORICAL, _DEFAULT_LEFT, _MISSING = 1, 2, 12
_MISSING_NONE, _MISSING_ZERO, _MISSING_NAN = 0, 4, 8

_Fields = dict[str, str]


@dataclass(frozen=True)
class _Encoder:
    n_features: int
    codes: list[Codes] | None = field(repr=False)  # for each pandas category column in turn
    categories: list[int]
    zero_is_missing: list[int]
    is_bare: bool

    def __call__(self, X: Any) -> Array:
        require_columns(X, self.n_features)
        if not is_frame(X) and not issparse(X):
            X = np.asarray(X)
        codes = self._codes(X) if self.codes != [] and is_pandas_dataframe(X) else None
        changes = bool(self.categories or self.zero_is_missing)
        features = to_matrix(X, self._precision(X), codes, writable=changes)
        for j in self.categories:
            np.trunc(features[:, j], out=features[:, j])
        for j in self.zero_is_missing:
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
        if self.codes is None:
            return {j: codes_of(frame.dtypes.iloc[j].categories) for j in positions}
        if len(positions) != len(self.codes):
            raise ValueError(
                f"X has {len(positions)} category columns, but the model was trained with "
                f"{len(self.codes)}; give the columns the dtypes that they had in training."
            )
        return dict(zip(positions, self.codes, strict=True))


def booster_of(estimator: Any) -> Any:
    return estimator if is_bare_booster(estimator) else estimator.booster_


def read(estimator: Any) -> TreeModel:
    booster = booster_of(estimator)
    if not is_bare_booster(estimator) and estimator.get_params().get("pred_early_stop"):
        raise UnsupportedModel("it skips trees for some rows (pred_early_stop)")
    # Like predict, the text stops at the best iteration.
    text = booster.model_to_string().partition("\nend of trees")[0]
    header, *blocks = (_fields(block) for block in text.split("\nTree="))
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
        codes=None if labels is None else [codes_of(column) for column in labels],
        categories=category_features(trees).tolist(),
        zero_is_missing=_zero_is_missing(blocks),
        is_bare=is_bare_booster(estimator),
    )
    return TreeModel(trees, encode, encode.n_features, is_forest=False)


def margin_divisor(estimator: Any) -> int:
    """In rf mode the raw score is the sum of the trees, but the link is applied to their mean."""
    booster = booster_of(estimator)
    if "average_output" not in _header(booster):
        return 1
    return int(
        booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration()
    )


def margin(estimator: Any, divisor: int, X: Any) -> Array:
    return np.asarray(estimator.predict(X, raw_score=True) / divisor)


def n_classes(booster: Any) -> int:
    header = _header(booster)
    if int(header["num_class"]) > 1:
        return int(header["num_class"])
    return 2 if header.get("objective", "").partition(" ")[0] in ("binary", "cross_entropy") else 0


def _header(booster: Any) -> _Fields:
    return _fields(booster.model_to_string(num_iteration=1).partition("\n\n")[0])


def _fields(block: str) -> _Fields:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _array(block: _Fields, name: str, dtype: type = np.int64) -> Array:
    return np.array(block.get(name, "").split(), dtype)


def _tree(block: _Fields, weight: float, output: int) -> Tree:
    """Splits come first, then leaves; the file writes leaf k as the child ~k."""
    value = _array(block, "leaf_value", np.float64) * weight
    n_splits = len(value) - 1
    decision = _array(block, "decision_type")
    threshold = _array(block, "threshold", np.float64)
    is_category = decision & _CATEGORICAL > 0
    bounds, words = _array(block, "cat_boundaries"), _array(block, "cat_threshold")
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
        child = _array(block, name)
        return padded(np.where(child < 0, n_splits + ~child, child), -1)

    count = _array(block, "leaf_count")
    return Tree(
        feature=padded(_array(block, "split_feature")),
        threshold=padded(threshold),
        left=children("left_child"),
        right=children("right_child"),
        missing_left=padded(missing_left & ~is_category),
        value=np.concatenate([np.zeros(n_splits), value]),
        count=np.concatenate([np.zeros(n_splits + len(value) - len(count)), count]),
        output=output,
        categories=categories,
    )


def _zero_is_missing(blocks: list[_Fields]) -> list[int]:
    feature = np.concatenate([_array(block, "split_feature") for block in blocks])
    decision = np.concatenate([_array(block, "decision_type") for block in blocks])
    rule = decision & (_MISSING | _CATEGORICAL)
    zero_is_missing = np.unique(feature[rule == _MISSING_ZERO])
    if np.isin(feature[rule == _MISSING_NAN], zero_is_missing).any():
        raise UnsupportedModel("only some of its trees treat zero as missing")
    return list(zero_is_missing.tolist())
