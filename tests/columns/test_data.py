"""`wrap` and `evaluate` take and refuse the same rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut
from sklearn.naive_bayes import GaussianNB

import tabtta
from tabtta.columns.data import check_data, positive_position

N = 1200
X = np.random.default_rng(0).normal(size=(N, 2))
y = np.arange(N) % 2
PAIR = (np.arange(600), np.arange(600, N))


class NeverSplits(LeaveOneOut):
    def split(self, *data):
        raise AssertionError("too many folds should be refused before any is made")


class Uncounted:
    def split(self, *data):
        yield from [PAIR] * 1001
        raise AssertionError("folds should not be read past the limit")


def wrapping(**arguments):
    tabtta.wrap(GaussianNB().fit(X, y), **arguments)


def evaluating(**arguments):
    tabtta.evaluate(GaussianNB(), **arguments)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize("call", [wrapping, evaluating])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X[:0]}, "X is empty"),
        ({"y": None}, "requires y"),
        ({"y": y[:5]}, r"y has shape \(5,\), but X has 1200 rows"),
        ({"y": np.where(np.arange(N) == 7, None, y)}, "y contains NaN.*row 7"),
        ({"y": pd.Series([0, "a"] * 600)}, "y mixes labels"),
        ({"y": X[:, 0]}, "continuous"),
        ({"sample_weight": ["heavy"] * N}, "sample_weight must hold numbers"),
        ({"sample_weight": np.full(N, np.inf, object)}, "sample_weight contains NaN, infinity"),
        ({"sample_weight": np.zeros(N)}, "not all zero"),
        ({"groups": "branch"}, "not the column name 'branch'"),
        ({"groups": [None] * N}, "groups contains NaN"),
        ({"cv": 1001}, "from 2 to 1,000"),
        ({"cv": 2.5}, "cv must be a whole number"),
        ({"cv": NeverSplits()}, "limit of 1,000"),
        ({"cv": [PAIR] * 1001}, "limit of 1,000"),
        ({"cv": Uncounted()}, "limit of 1,000"),
        ({"cv": [([0], [N])]}, "row numbers below 1200"),
        ({"cv": KFold(2), "groups": np.array(["x", "y"])[y]}, "group 'x' on both sides"),
    ],
)
def test_bad_rows_and_folds_are_refused_alike(call, change, message):
    with pytest.raises(ValueError, match=message):
        call(**{"X": X, "y": y} | change)


def test_folds_come_from_a_splitter_from_masks_or_from_a_number():
    data = check_data(X, y, groups=np.arange(N) // 400)
    assert sorted(test[0] for _, test in data.checked_cv(GroupKFold(3))) == [0, 400, 800]
    ((train, test),) = data.checked_cv([(data.groups < 2, data.groups == 2)])
    assert (train.tolist(), test.tolist()) == (list(range(800)), list(range(800, N)))
    assert type(data.checked_cv(np.int64(3))) is int


@pytest.mark.parametrize(
    ("classes", "positive", "cutoff", "position"),
    [
        ([0, 1], None, 0.3, 1),
        ([False, True], None, 0.3, 1),
        ([1, 2], "1", 0.3, 0),
        (["bad", "good"], None, None, 1),
        (["a", "b", "c"], "c", 0.3, 2),
        (["a", "b", "c"], None, None, None),
        (None, None, 5.0, None),
    ],
)
def test_the_positive_class_is_found(classes, positive, cutoff, position):
    assert positive_position(classes, positive, cutoff) == position


def test_a_cutoff_never_guesses_its_class():
    with pytest.raises(ValueError, match=r"needs positive.*\[1, 2\]"):
        positive_position([1, 2], None, 0.3)


def test_records_are_refused_with_what_to_pass():
    with pytest.raises(TypeError, match="DataFrame"):
        check_data([{"age": 30}, {"age": 40}])
