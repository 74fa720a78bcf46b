"""Each law against its stated distribution."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tabtta
from tabtta.noise.draws import stratified
from tabtta.noise.numeric import REACH, triweight_cdf, unit_shifts

TRIWEIGHT = stats.beta(4, 4, loc=-REACH, scale=2 * REACH)


def copies(train, rows, n_copies=4000, **params):
    """The copies of each row: (copies, rows, columns)."""
    tta = tabtta.wrap(lambda X: np.zeros(len(X)), train, **{"alpha": 0, "beta": 0} | params)
    return np.asarray(tta.augment(rows, n_copies)).reshape(n_copies, len(rows), -1)


def test_draws_are_stratified_independent_and_pinned():
    draws = stratified(500, 6, seed=3)
    np.testing.assert_allclose(np.sort(draws), np.tile((np.arange(500) + 0.5) / 500, (6, 1)))
    assert np.abs(np.corrcoef(draws) - np.eye(6)).max() < 0.15
    assert not np.array_equal(draws, stratified(500, 6, seed=4))
    np.testing.assert_array_equal(draws[:2], stratified(500, 2, seed=3))


def test_shifts_are_triweight_with_unit_variance():
    uniform = (np.arange(2000) + 0.5) / 2000
    shifts = unit_shifts(uniform)
    assert shifts.std() == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(TRIWEIGHT.cdf(shifts), uniform, atol=1e-9)
    found = [triweight_cdf(np.float32(shift / REACH)) for shift in [-9, *shifts, 9]]
    np.testing.assert_allclose(found, [0, *uniform, 1], atol=1e-6)


@pytest.mark.parametrize("alpha", [0.2, 0.6])
def test_rank_noise_shifts_normal_scores_whatever_the_tails(alpha):
    scores = stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    train = np.exp(3 * scores)[:, None]
    moved = np.log(copies(train, train[[300, 500, 750]], alpha=alpha)[..., 0]) / 3
    for shifts in (moved - scores[[300, 500, 750]]).T:
        assert stats.kstest(shifts / alpha, TRIWEIGHT.cdf).statistic < 0.02


def test_std_noise_shifts_values():
    train = np.linspace(0, 50, 1001)[:, None]
    shifts = copies(train, train[[500]], alpha=0.3, scale="std").ravel() - 25
    assert stats.kstest(shifts / (0.3 * train.std()), TRIWEIGHT.cdf).statistic < 0.01


def test_a_tied_value_owns_its_rank_interval():
    train = np.repeat([0, 1, 5], [700, 200, 100])[:, None]
    moved = copies(train, np.array([[0]]), alpha=0.7).ravel()
    start, edges = stats.norm.ppf(0.35), stats.norm.ppf([0.7, 0.9])
    expected = np.diff([0, *TRIWEIGHT.cdf((edges - start) / 0.7), 1])
    np.testing.assert_allclose([(moved == v).mean() for v in (0, 1, 5)], expected, atol=0.005)


@pytest.mark.parametrize("scale", ["rank", "std"])
@pytest.mark.parametrize("n_rows", [30, 3000])
def test_each_draw_is_monotone_and_ends_on_a_training_value_or_nowhere(scale, n_rows):
    rng = np.random.default_rng(0)
    train = np.concatenate([rng.lognormal(size=n_rows), np.zeros(n_rows)])
    rows = np.sort(np.concatenate([train[::7], rng.uniform(-1, 9, 200), [-50, 1e9]]))
    moved = copies(train[:, None], rows[:, None], 21, alpha=0.5, scale=scale)[..., 0]
    assert (np.diff(moved) >= 0).all()
    assert ((moved == rows) | np.isin(moved, train)).all()
    assert (moved != rows).mean() > 0.2


@pytest.mark.parametrize("encoding", ["labels", "codes", "one-hot", "drop-first"])
def test_a_category_is_redrawn_from_its_frequencies(encoding):
    codes, shares, beta = np.repeat(range(4), [50, 30, 15, 5]), [0.5, 0.3, 0.15, 0.05], 0.4
    train = pd.DataFrame({"c": codes if encoding == "codes" else np.array(list("abcd"))[codes]})
    if encoding in ("one-hot", "drop-first"):
        train = pd.get_dummies(train, drop_first=encoding == "drop-first")
    rows = train.drop_duplicates()
    found = copies(train, rows, beta=beta, categorical="c" if encoding == "codes" else None)
    chances = (found[:, :, None] == rows.to_numpy()).all(axis=3).mean(axis=0)
    np.testing.assert_allclose(chances, (1 - beta) * np.eye(4) + beta * np.array(shares), atol=1e-3)


def test_few_copies_do_not_send_every_row_to_one_level():
    train = pd.DataFrame({"c": list("abcdefgh") * 5})
    assert len(set(copies(train, train, 1, beta=1).ravel())) > 4


def test_redrawing_a_flag_is_monotone():
    found = copies(np.repeat([0, 1], [7, 3])[:, None], np.array([[0], [1]]), 16, beta=0.7)
    assert (found[:, 1] >= found[:, 0]).all()


def test_flips_change_each_dummy_alone():
    train = np.eye(3)[np.arange(30) % 3]
    flips = copies(train, train[:1], beta=0.2, category_noise="flip")[:, 0] != train[0]
    np.testing.assert_allclose(flips.mean(axis=0), 0.2, atol=1e-3)
    assert (flips[:, 1] & flips[:, 2]).mean() == pytest.approx(0.04, abs=0.01)


def test_strengths_by_column_and_include_leave_the_other_columns_alone():
    rng = np.random.default_rng(0)
    train = pd.DataFrame(rng.normal(size=(500, 3)), columns=list("abc"))
    row = train.iloc[:1] * 0
    widths = copies(train, row, 400, alpha={"a": 0.2, "b": 0.6}).std(axis=0)[0]
    np.testing.assert_allclose(widths, [0.2, 0.6, 0], rtol=0.2)
    widths = copies(train, row, 400, alpha=0.4, include=["b", "c"], exclude="c").std(axis=0)[0]
    np.testing.assert_allclose(widths, [0, 0.4, 0], rtol=0.2)
