import json

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score, roc_auc_score

import tabtta
from tabtta.evaluation import compare, tuning_report


def applicants(seed, n=500):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"debt": rng.normal(size=n), "term": rng.choice([12, 24, 36], n)})
    return X, np.where(X["debt"] + rng.normal(size=n) > 0.5, "bad", "good")


@pytest.fixture(scope="module")
def tta():
    X, y = applicants(0)
    return tabtta.wrap(RandomForestClassifier(30, random_state=0).fit(X, y), X, y, rows="train")


def test_approvals_and_scores_match_a_count_by_hand(tta):
    X, y = applicants(1)
    weight = np.random.default_rng(2).uniform(0.5, 2, len(y))
    report = compare(tta, X, y, sample_weight=weight, by="term", cutoff=0.3, positive="bad")
    plain, smooth = (model.predict_proba(X)[:, 0] for model in (tta.plain_, tta))
    table = report.tables[0]
    assert [part.name for part in table.parts] == [None, "12", "24", "36"]
    for part, member in ((table.overall, X["term"] > 0), (table.segments[1], X["term"] == 24)):
        bad, w = y[member] == "bad", weight[member]
        aucs = [roc_auc_score(bad, p[member], sample_weight=w) for p in (plain, smooth)]
        assert part.score("tta", "auc").pooled.gain == pytest.approx(aucs[1] - aucs[0])
        before, after = plain[member] < 0.3, smooth[member] < 0.3
        swaps = (part.approvals.gained, after & ~before), (part.approvals.lost, before & ~after)
        for found, chosen in swaps:
            assert found.rows == chosen.sum() > 0
            assert found.bad_rate == pytest.approx(np.average(bad[chosen], weights=w[chosen]))
        assert part.decisions_changed == pytest.approx(np.average(before != after, weights=w))
    assert max(map(len, str(report).splitlines())) <= 100
    assert "cut-off of 0.3" in report.to_html()


def test_segments_that_cannot_be_scored_are_reported_as_such(tta):
    X, y = applicants(1)
    X["vintage"] = np.where(y == "bad", "all bad", "unweighted")
    X.loc[0, "vintage"] = None
    weight = X["vintage"] != "unweighted"
    report = compare(tta, X, y, sample_weight=weight, by="vintage", cutoff=0.5, positive="bad")
    all_bad, unweighted, missing = report.tables[0].segments
    assert all_bad.score("tta", "auc").pooled.value is None
    assert all_bad.score("tta", "brier").pooled.low is not None
    assert unweighted.score("tta", "brier").pooled.value is None
    assert (missing.name, missing.rows) == ("(missing)", 1)
    assert "NaN" not in json.dumps(report.to_dict())
    assert "all bad" in str(report)
    assert "all bad" in report.to_html()


def test_a_regressor_with_two_targets_is_compared():
    X, _ = applicants(0)
    y = np.c_[X["debt"] ** 3, X["term"] + X["debt"] ** 2]
    tta = tabtta.wrap(Ridge().fit(X, y), X, y, alpha=0.3, beta=0)
    found = compare(tta, X, y).tables[0].headline("tta")
    assert found.value == pytest.approx(r2_score(y, tta.predict(X)))
    with pytest.raises(ValueError, match="y has 1 columns, but the model predicts 2"):
        compare(tta, X, y[:, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cutoff": 0.3}, "needs positive"),
        ({"cutoff": 30, "positive": "bad"}, "not a probability"),
        ({"by": "region"}, "'region' is not a column"),
        ({"by": "debt"}, "500 values and the limit is 200"),
        ({"y": np.ones(500, int)}, "holds the label 1"),
    ],
)
def test_bad_input_is_refused_by_name(tta, change, message):
    X, y = applicants(1)
    with pytest.raises(ValueError, match=message):
        compare(tta, **{"X": X, "y": y} | change)


def test_the_tuning_report_repeats_the_wrappers_own_estimate(tta, tmp_path):
    report, summary = tuning_report(tta, "loans", positive="bad"), tta.summary()
    (row,) = report.to_frame().itertuples()
    gain = summary.gain
    assert (row.gain, row.low, row.high) == (gain.estimate, gain.low, gain.high)
    assert report.verdict == summary.verdict
    for curve in report.tables[0].calibration:
        assert curve.observed[0] < 0.3 < 0.6 < curve.observed[-1]
    report.save(tmp_path)
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<img") == 3


def test_the_tuning_report_claims_no_gain_without_a_search(tmp_path):
    X, _ = applicants(0)
    report = tuning_report(tabtta.wrap(Ridge().fit(X, X["debt"]), X, None, alpha=0.1, beta=0))
    assert report.to_frame().empty
    assert "no search" in str(report)
    assert "debt" in report.save(tmp_path)[-1].read_text(encoding="utf-8")
