"""Frames, reason codes and the conversion for SHAP."""

import sys

import numpy as np
import pandas as pd
import pytest
from samples import HOME, tree_case

import tabtta
from tabtta.explanation import Explanation

VALUES = np.array([[0.2, -0.5, 0.9], [-0.1, 0.0, -0.3]])


def made(classes, values=VALUES, is_softmax=False):
    base, index = np.zeros((2, *values.shape[2:])), pd.Index([7, 3])
    return Explanation(values, base, list("abc"), "margin", classes, index, is_softmax)


def listed(frame):
    return frame.fillna("-").apply("".join, axis=1).tolist()


@pytest.mark.parametrize(
    ("classes", "adverse", "expected"),
    [
        ((0, 1), None, ["ca--", "----"]),
        ((False, True), None, ["ca--", "----"]),
        ((0, 1), 0, ["b---", "ca--"]),
        (("bad", "good"), "bad", ["b---", "ca--"]),
        (None, "high", ["ca--", "----"]),
        (None, "low", ["b---", "ca--"]),
    ],
)
def test_reasons_are_only_the_columns_against_the_row(classes, adverse, expected):
    reasons = made(classes).reasons(4, adverse)
    assert listed(reasons) == expected
    assert reasons.index.tolist() == [7, 3]
    assert (reasons.dtypes == "string").all()


def test_amounts_follow_their_reasons():
    reasons = made(("bad", "good")).reasons(2, "bad", amounts=True)
    assert list(reasons) == ["reason_1", "amount_1", "reason_2", "amount_2"]
    np.testing.assert_array_equal(reasons.iloc[:, 1::2], [[0.5, np.nan], [0.3, 0.1]])


@pytest.mark.parametrize(
    ("classes", "arguments", "message"),
    [
        (("bad", "good"), {}, "Name the class"),
        ((1, 2), {}, "Name the class"),
        ((0, 1), {"adverse": "bad"}, "classes are"),
        ((0, 1), {"n": 0}, "at least 1"),
        ((0, 1), {"n": 10**9}, "only 3 columns"),
        ((0, 1), {"output": 0}, "for regressors"),
        (None, {}, "'high' or 'low'"),
        (None, {"adverse": "low", "output": 1}, "from 0 to 0"),
    ],
)
def test_the_adverse_side_is_never_guessed(classes, arguments, message):
    with pytest.raises(ValueError, match=message):
        made(classes).reasons(**arguments)


def test_among_many_classes_a_column_counts_by_the_lead_that_it_gives():
    values = np.array([[[2, 2, 2], [0, 1, 0], [-0.5, 0, -0.5]]] * 2, float)
    explanation = made(("x", "y", "z"), values, is_softmax=True)
    assert listed(explanation.reasons(3, "y")) == ["bc-"] * 2
    assert explanation.to_frame()["y"].loc[7].tolist() == [2, 1, 0]
    assert listed(made(None, values).reasons(2, "high", output=1)) == ["ab"] * 2


@pytest.mark.parametrize("case", ["lightgbm", "histogram"])
def test_shap_draws_it_with_the_rows_own_cells(case):
    shap = pytest.importorskip("shap")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    model, X, _ = tree_case(case)
    found = tabtta.wrap(model, X, alpha=0.3, beta=0).explain(X[:20])
    converted = found.to_shap() if case == "lightgbm" else found.to_shap()[:, :, 1]
    cells = dict(zip(converted.feature_names, converted.data[0], strict=True))
    assert (cells["grade"], cells["age"]) == (X["grade"].iloc[0], X["age"].iloc[0])
    assert cells["home"] == X[HOME].iloc[0].idxmax()
    shap.plots.waterfall(converted[0], show=False)
    shap.plots.beeswarm(converted, show=False, plot_size=None)
    pyplot.close("all")


def test_without_shap_the_conversion_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ImportError, match=r"tabtta\[explain\]"):
        made((0, 1)).to_shap()


def test_a_dask_frame_gets_its_reasons_lazily():
    dd = pytest.importorskip("dask.dataframe")
    model, X, _ = tree_case("forest")
    tta, X = tabtta.wrap(model, X, alpha=0.3, beta=0), X.sort_index()
    lazy = tta.reasons(dd.from_pandas(X, 2), 2, amounts=True).compute(scheduler="sync")
    pd.testing.assert_frame_equal(lazy, tta.explain(X).reasons(2, amounts=True), check_dtype=False)
    with pytest.raises(TypeError, match="Use reasons"):
        tta.explain(dd.from_pandas(X, 2))
