import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, StratifiedKFold

from tabtta.columns.data import check_data
from tabtta.evaluation.splits import Splitter

SPLITTER = Splitter(stratify=True, keep_duplicates_together=True, random_state=23)


def rows_with(n, **more):
    return check_data(np.arange(n)[:, None], np.arange(n) % 2, classify=True, **more)


def test_distinct_rows_get_the_articles_folds():
    rows = rows_with(100)
    expected = StratifiedKFold(5, shuffle=True, random_state=23).split(rows.X, rows.y)
    for found, (_, test) in zip(SPLITTER.outer(rows, 5), expected, strict=True):
        assert found[1].tolist() == test.tolist()


@pytest.mark.parametrize("seed", range(20))
def test_outer_and_inner_folds_look_forward_and_never_split_a_time_value(seed):
    rng = np.random.default_rng(seed)
    periods = rng.integers(3, 30)
    time = rng.permutation(np.repeat(np.arange(periods), rng.geometric(0.02, periods) + 20))
    rows = rows_with(len(time), time=time)
    splits = SPLITTER.outer(rows, 5)
    assert len(splits) == min(5, periods - 2)
    scored = np.concatenate([test for _, test in splits])
    assert sorted(scored) == np.flatnonzero(time >= time[scored].min()).tolist()
    for train, test in splits:
        assert train.tolist() == np.flatnonzero(time < time[test].min()).tolist()
        inner = SPLITTER.inner(rows.take(train), 3)
        assert inner
        assert all(time[train][a].max() < time[train][b].min() for a, b in inner)


def test_forward_folds_keep_a_scored_group_out_of_training():
    groups = np.arange(300) // 7
    splits = SPLITTER.outer(rows_with(300, time=np.arange(300) // 10, groups=groups), 5)
    assert len(splits) == 5
    assert not any(set(groups[train]) & set(groups[test]) for train, test in splits)


@pytest.mark.parametrize(
    "time",
    [
        ["2020-10", "2019-02", "2020-01"],
        pd.to_datetime(["2020-10-01", "2019-02-01", "2020-01-01"]),
        pd.Series(pd.Categorical(["late", "early", "mid"], ["early", "mid", "late"], ordered=True)),
    ],
)
def test_time_is_put_in_calendar_order(time):
    assert rows_with(3, time=time).time.tolist() == [2, 0, 1]


def test_time_whose_order_is_unclear_is_refused():
    with pytest.raises(ValueError, match="time holds the text '10/01/2020'"):
        rows_with(2, time=["10/01/2020", "02/03/2019"])


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    ("more", "cv", "message"),
    [
        ({"time": np.arange(40) // 20}, 5, "three distinct values"),
        ({"time": np.arange(40)}, KFold(3), "pass cv as a number"),
        ({"groups": np.arange(40) % 3}, KFold(3), "group 0 on both sides"),
        ({}, [(np.arange(30), np.arange(20, 40))], "test rows that do not train"),
        ({}, [(np.arange(0, 40, 2), np.arange(1, 40, 2))], "fold 1 hold one class"),
        ({}, 1, "cv must be a whole number from 2"),
    ],
)
def test_folds_that_would_leak_or_cannot_train_are_refused(more, cv, message):
    with pytest.raises(ValueError, match=message):
        SPLITTER.outer(rows_with(40, **more), cv)
