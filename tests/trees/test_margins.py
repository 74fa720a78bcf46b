from functools import partial

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LinearRegression
from trees.kit import (
    Cat,
    Forest,
    Gradient,
    Hist,
    HistR,
    Light,
    LightR,
    Xgb,
    XgbR,
    assert_matches,
)

import tabtta
from tabtta.libraries import library_of


def margin_function(estimator):
    return library_of(estimator).margin_function()


def test_margins_come_before_the_link(draw):
    X, y = draw(missing=False)
    for make in (Gradient, Hist, Light, Xgb, Cat, partial(Xgb, booster="gblinear", max_depth=None)):
        estimator = make().fit(X, y)
        margin = margin_function(estimator)(X)
        np.testing.assert_allclose(expit(margin), estimator.predict_proba(X)[:, 1], atol=1e-6)
    bagged = Light(boosting_type="rf", subsample=0.6, subsample_freq=1).fit(X, y)
    np.testing.assert_allclose(expit(margin_function(bagged)(X)), bagged.predict_proba(X)[:, 1])
    counts = HistR(loss="poisson").fit(X, y)
    np.testing.assert_allclose(np.exp(margin_function(counts)(X)), counts.predict(X))
    assert margin_function(Forest().fit(X, y)) is None
    assert margin_function(LinearRegression().fit(X, y)) is None


@pytest.mark.parametrize(("task", "n_classes"), [("binary", 2), ("multiclass", 3), ("positive", 0)])
def test_bare_boosters_take_ordinary_tables(task, n_classes, draw):
    X, y = draw(task=task, categories=True)
    light, boost = (make().fit(X, y) for make in ((Light, Xgb) if n_classes else (LightR, XgbR)))
    for estimator, booster in ((light, light.booster_), (boost, boost.get_booster())):
        expected = estimator.predict_proba(X) if n_classes else estimator.predict(X)
        assert library_of(booster).n_classes() == n_classes
        np.testing.assert_allclose(
            library_of(booster).predict(X), expected[:, 1] if n_classes == 2 else expected
        )
        assert_matches(booster, X)


@pytest.mark.parametrize(
    ("model", "task", "bare"),
    [
        (Xgb(objective="binary:logitraw"), "binary", False),
        (Xgb(objective="binary:logitraw"), "binary", True),
        (Xgb(objective="multi:softmax"), "multiclass", True),
        (Light(objective="cross_entropy_lambda"), "binary", False),
    ],
)
def test_margins_and_class_numbers_are_not_taken_for_probabilities(model, task, bare, draw):
    X, y = draw(task=task)
    margin = margin_function(model.fit(X, y))(X)
    expected = softmax(margin, axis=1)[:, -1] if margin.ndim == 2 else expit(margin)
    tta = tabtta.wrap(library_of(model).booster if bare else model, X, alpha=1e-9, beta=0)
    np.testing.assert_allclose(tta.predict_proba(X)[:, -1], expected, atol=1e-5)


def test_a_classifier_with_no_known_link_is_refused(draw):
    X, y = draw()
    model = Light(objective=lambda y, margin: (expit(margin) - y, np.ones(len(y)))).fit(X, y)
    with pytest.raises(TypeError, match="margins, not probabilities"):
        tabtta.wrap(model, X, alpha=0.1, beta=0)
