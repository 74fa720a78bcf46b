"""Models with no tree engine, through SHAP."""

import sys

import numpy as np
import pytest
from samples import FRAMES, mixed, noisy, probability, target
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import tabtta


def test_without_shap_the_error_says_why_it_is_needed(monkeypatch):
    X, y = noisy(0, 100)
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ImportError, match=r"tree engines.*tabtta\[explain\]"):
        tabtta.wrap(LogisticRegression().fit(X, y), X, alpha=0.2).explain(X)


@pytest.mark.parametrize("kind", [LogisticRegression, LinearRegression])
def test_a_linear_models_values_are_its_terms(kind):
    pytest.importorskip("shap")
    X, y = noisy(0, 400)
    model = kind().fit(X, y)
    found = tabtta.wrap(model, X, alpha=0, beta=0).explain(X[:5])
    assert found.scale == ("margin" if kind is LogisticRegression else "value")
    terms = X[:5] * model.coef_.ravel()
    np.testing.assert_allclose(found.values - found.values[0], terms - terms[0], atol=1e-9)
    np.testing.assert_allclose(
        found.values, terms - X.mean(axis=0) * model.coef_.ravel(), atol=0.03
    )


def test_many_classes_add_up_to_their_probabilities():
    pytest.importorskip("shap")
    X, y = noisy(0, 100, "regression")
    model = KNeighborsClassifier().fit(X, np.digitize(y, [-1, 1]))
    tta = tabtta.wrap(model, X, alpha=0.3, n_copies=2)
    found = tta.explain(X[:3])
    assert (found.scale, found.values.shape) == ("probability", (3, 4, 3))
    total = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(total, tta.predict_proba(X[:3]), atol=1e-9)


@pytest.mark.parametrize("container", ["pandas", "arrow"])
def test_a_mixed_row_is_explained_alone_and_the_global_seed_is_left_as_it_was(container):
    pytest.importorskip("shap")
    frame, convert = mixed(), FRAMES[container]
    model = probability if container == "pandas" else lambda X: probability(X.to_pandas())
    tta = tabtta.wrap(model, convert(frame), target(frame), alpha=0.3, beta=0.1, n_copies=2)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    found = tta.explain(convert(frame[:3]))
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    total = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(total, tta.predict_proba(convert(frame[:3]))[:, 1], atol=1e-9)
    np.testing.assert_allclose(tta.explain(convert(frame[2:3])).values[0], found.values[2])
    assert not found.to_frame()[["note", "opened", "children"]].any(axis=None)
    assert found.to_frame()[["grade", "home", "ratio"]].all(axis=None)
