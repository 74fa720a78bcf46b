import numpy as np
import pandas as pd
import pytest
from samples import ARRAYS, FRAMES, HOME, mixed, numbers, preprocessed, target
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from tabtta import predict_proba_with_tta


class Recorder:
    """A model that keeps what it is asked."""

    def predict_proba(self, X):
        self.asked = X
        chance = 1 / (1 + np.exp(-X["x"].to_numpy(float) / 10))
        return np.c_[1 - chance, chance]


def test_the_recipe_is_the_articles():
    rng, n, model = np.random.default_rng(0), 2000, Recorder()
    data = pd.DataFrame(
        {"x": rng.lognormal(size=n), "n": rng.poisson(9, n), "a": np.arange(n) % 2, "b": True}
    )
    found = predict_proba_with_tta(data, model, ["a"], num_tta=5, alpha=0.3, beta=0.1, seed=1)
    asked = model.asked
    original, *copies = asked.to_numpy(float).reshape(6, n, 4)
    np.testing.assert_array_equal(original, data.to_numpy(float))
    np.testing.assert_allclose(found, model.predict_proba(asked).reshape(6, n, 2).mean(axis=0))

    moves = (copies - original).reshape(-1, 4)
    for j, name in enumerate(["x", "n"]):
        assert stats.kstest(moves[:, j] / (0.3 * data[name].std()), "norm").pvalue > 0.001
    np.testing.assert_allclose(np.abs(moves[:, 2:]).mean(axis=0), 0.1, atol=0.01)
    assert np.abs(np.corrcoef(np.abs(moves).T) - np.eye(4)).max() < 0.04


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow", "array", "csr"])
def test_every_container_gives_the_same_result(container):
    frame = numbers().fillna(0).astype(float)
    model = LogisticRegression(max_iter=500).fit(frame.to_numpy(), target(frame))
    dummies = [frame.columns.get_loc(name) for name in HOME]
    expected = predict_proba_with_tta(frame, model, HOME, alpha=0.2, beta=0.2)
    data = (FRAMES | ARRAYS)[container](frame)
    np.testing.assert_allclose(predict_proba_with_tta(data, model, dummies, 4, 0.2, 0.2), expected)


@pytest.fixture(scope="module")
def raw():
    frame = mixed()
    return frame, preprocessed(LogisticRegression(max_iter=500)).fit(frame, target(frame))


def test_raw_columns_work_and_only_the_seed_matters(raw):
    frame, model = raw
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    found = predict_proba_with_tta(frame, model, ["flag", *HOME], alpha=0.1)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    pd.testing.assert_frame_equal(frame, mixed())
    reordered = predict_proba_with_tta(frame.iloc[:, ::-1], model, {*HOME, "flag"}, alpha=0.1)
    np.testing.assert_array_equal(reordered, found)
    assert not np.allclose(predict_proba_with_tta(frame, model, HOME, alpha=0.1, seed=1), found)
    assert np.abs(found - model.predict_proba(frame)).mean() < 0.05


def test_no_noise_is_the_model(raw):
    frame, model = raw
    for params in ({"num_tta": 0}, {"alpha": 0, "beta": 0}):
        found = predict_proba_with_tta(frame, model, **params)
        np.testing.assert_array_equal(found, model.predict_proba(frame))


def test_one_row_needs_reference_rows(raw):
    frame, model = raw
    with pytest.raises(ValueError, match=r"at least 2 rows.*reference"):
        predict_proba_with_tta(frame[:1], model)
    found = predict_proba_with_tta(frame[:1], model, beta=0, reference=frame)
    assert 0 < np.abs(found - model.predict_proba(frame[:1])).max() < 0.02


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"alpha": -1}, "alpha"),
        ({"beta": 2}, "beta"),
        ({"num_tta": 1.5}, "num_tta"),
        ({"dummies": ["sex"]}, "'sex'"),
        ({"dummies": ["age"]}, "'age', which must hold only 0s and 1s"),
        ({"model": LogisticRegression()}, "not fitted"),
        ({"model": LinearSVC()}, "needs predict_proba"),
    ],
)
def test_bad_input_is_named(raw, params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        predict_proba_with_tta(raw[0], **{"model": raw[1]} | params)
