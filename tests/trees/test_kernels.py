from dataclasses import replace

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier

from tabtta.libraries.reading import read_trees
from tabtta.trees import walk
from tabtta.trees.shrinkage import shrink
from tabtta.trees.walk import find_leaves, predict_raw


@pytest.fixture(params=["forest", "booster"])
def fitted(request, draw):
    is_booster = request.param == "booster"
    X, y = draw(200, task="multiclass", categories=is_booster)
    booster = LGBMClassifier(n_estimators=3, verbose=-1, min_data_per_group=5)
    model = read_trees(
        (booster if is_booster else RandomForestClassifier(3, random_state=0)).fit(X, y)
    )
    return model.trees, model.encode(X)


def slow_leaf(trees, node, row):
    if trees.feature[node] < 0:
        return node
    x = row[trees.feature[node]]
    if np.isnan(x):
        left = trees.missing_left[node]
    elif trees.category_set[node] == -1:
        left = float(x) <= trees.threshold[node]
    else:
        *by_code, other = trees.sets[trees.category_set[node]]
        left = dict(enumerate(by_code)).get(x, other)
    return slow_leaf(trees, (trees.left if left else trees.right)[node], row)


def slow_shrink(trees, strength):
    def leaves(node):
        return (
            [node] if trees.left[node] < 0 else leaves(trees.left[node]) + leaves(trees.right[node])
        )

    def mean(node):
        return np.average(trees.value[leaves(node)], axis=0, weights=trees.count[leaves(node)])

    def fill(node, value):
        shrunk[node] = value
        if trees.left[node] >= 0:
            for child in (trees.left[node], trees.right[node]):
                step = (mean(child) - mean(node)) / (1 + strength / float(trees.count[child]))
                fill(child, value + step)

    shrunk = np.empty_like(trees.value)
    for root in trees.offsets[:-1]:
        fill(root, mean(root))
    return shrunk


def test_walks_agree_with_the_obvious_recursion(fitted, monkeypatch):
    monkeypatch.setattr(walk, "_BLOCK_CELLS", 333)
    trees, features = fitted
    features = features.copy()
    features[:3, 1] = [-1, 77, np.inf]
    leaves = np.array([[slow_leaf(trees, r, row) for r in trees.offsets[:-1]] for row in features])
    raw = np.tile(trees.base, (len(features), 1))
    for reached, first in zip(leaves.T, trees.output, strict=True):
        raw[:, first : first + trees.value.shape[1]] += trees.value[reached]
    np.testing.assert_array_equal(find_leaves(trees, features), leaves)
    np.testing.assert_array_equal(find_leaves(trees, features, np.array([2, 0])), leaves[:, [2, 0]])
    np.testing.assert_array_equal(predict_raw(trees, np.asfortranarray(features)), raw)
    assert predict_raw(trees, features[:0]).shape == (0, 3)


def test_too_few_features_are_refused(fitted):
    trees, features = fitted
    with pytest.raises(ValueError, match="columns"):
        predict_raw(trees, features[:, :1])


@pytest.mark.parametrize("strength", [0, 0.5, 30, np.inf])
def test_shrinkage_agrees_with_its_formula(fitted, strength):
    trees, _ = fitted
    np.testing.assert_allclose(shrink(trees, strength), slow_shrink(trees, strength), atol=1e-7)


def test_no_shrinkage_keeps_every_bit_of_the_leaves(fitted):
    trees, _ = fitted
    is_leaf = trees.left < 0
    np.testing.assert_array_equal(shrink(trees, 0)[is_leaf], trees.value[is_leaf])


def test_nodes_without_rows_take_the_value_above_them(fitted):
    trees, _ = fitted
    shrunk = shrink(replace(trees, count=np.zeros_like(trees.count)), 5)
    roots = np.repeat(trees.offsets[:-1], np.diff(trees.offsets))
    assert np.isfinite(shrunk).all()
    np.testing.assert_array_equal(shrunk, shrunk[roots])


def test_shrinkage_refuses_a_bad_strength(fitted):
    trees, _ = fitted
    for strength in (-1, np.nan):
        with pytest.raises(ValueError, match="strength"):
            shrink(trees, strength)
