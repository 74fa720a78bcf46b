"""The figures that a model-risk reviewer reads, against counts by hand."""

from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, QuantileRegressor, Ridge
from sklearn.model_selection import FixedThresholdClassifier, KFold
from sklearn.utils.class_weight import compute_sample_weight

import tabtta
from tabtta.evaluation import tuning_report
from tabtta.evaluation.diagnostics import bad_rates, stability
from tabtta.evaluation.outputs import Target
from tabtta.evaluation.report import wording
from tabtta.evaluation.scoring import Predictions

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["debt", "age"])
y = 1 * (X["debt"] + rng.normal(size=400) > 1).to_numpy()
amount = np.exp(X["debt"] + 0.3 * rng.normal(size=400)).to_numpy()
weight = rng.uniform(0.5, 2, 400)
NOISE = {"alpha": 0.6, "beta": 0, "n_copies": 4}
BINARY = Target(np.array([0, 1]), "predict_proba")


class Wary(LogisticRegression):
    """A rule that no threshold on the probability describes."""

    def predict(self, X):
        return 1 * (np.asarray(X)[:, 1] > 0)


def scored(plain, tta, bad=None):
    outputs = {"plain": np.c_[1 - plain, plain], "tta": np.c_[1 - tta, tta]}
    return Predictions(bad, outputs, np.ones(len(plain)), np.arange(len(plain)))


@pytest.mark.parametrize(
    "model", [FixedThresholdClassifier(LogisticRegression(), threshold=0.15), Wary()]
)
def test_decisions_follow_the_models_own_rule(model):
    tta = tabtta.wrap(model.fit(X, y), X, **NOISE)
    table = tta.evaluate(X, y, sample_weight=weight).tables[0]
    decided = {"plain": model.predict(X), "tta": tta.predict(X)}
    changed = np.average(decided["plain"] != decided["tta"], weights=weight)
    assert table.overall.decisions_changed == pytest.approx(changed)
    for method, labels in decided.items():
        share = getattr(table.class_shares[1], method)
        assert share == pytest.approx(np.average(labels, weights=weight))
        for name in ("accuracy", "precision", "recall"):
            expected = getattr(metrics, f"{name}_score")(y, labels, sample_weight=weight)
            assert table.overall.score(method, name).pooled.value == pytest.approx(expected)

    found = tabtta.evaluate(model, X, y, cv=KFold(2), rivals=False, tta=NOISE).tables[0]
    folds = [model.fit(X.iloc[a], y[a]).predict(X.iloc[b]) for a, b in KFold(2).split(X)]
    assert found.class_shares[1].plain == pytest.approx(np.mean(folds))
    recalls = [found.overall.score(m, "recall").pooled.value for m in ("plain", "article")]
    assert recalls[1] == pytest.approx(recalls[0], abs=0.03)


def test_a_cutoff_decides_precision_and_the_rarer_class_is_taken_for_bad():
    labels = np.array(["good", "bad"])[y]
    model = LogisticRegression().fit(X, labels)
    tta = tabtta.wrap(model, X, **NOISE)
    table = tta.evaluate(X, labels, cutoff=0.2, positive="bad").tables[0]
    expected = metrics.precision_score(y, model.predict_proba(X)[:, 0] >= 0.2)
    assert table.overall.score("plain", "precision").pooled.value == pytest.approx(expected)
    report = tta.evaluate(X, labels)
    assert report.tables[0].bad_rates == table.bad_rates
    assert "Class bad counts as bad" in report.to_html()


@pytest.mark.parametrize(
    ("model", "name", "loss"),
    [
        (PoissonRegressor(), "Poisson deviance", metrics.mean_poisson_deviance),
        (
            QuantileRegressor(quantile=0.9, alpha=0),
            "pinball loss at 0.9",
            lambda *pair, **more: metrics.mean_pinball_loss(*pair, alpha=0.9, **more),
        ),
        (
            TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1),
            "squared error of the transformed target",
            lambda a, b, **more: metrics.mean_squared_error(np.log1p(a), np.log1p(b), **more),
        ),
        (Ridge(), "r2", metrics.r2_score),
    ],
)
def test_a_regressors_report_leads_with_its_own_loss(model, name, loss):
    tta = tabtta.wrap(model.fit(X, amount), X, **NOISE)
    report = tta.evaluate(X, amount, sample_weight=weight)
    table = report.tables[0]
    assert table.metric == name
    for method, fitted in (("plain", model), ("tta", tta)):
        expected = loss(amount, fitted.predict(X), sample_weight=weight)
        assert table.headline(method).value == pytest.approx(expected)
    assert table.headline("tta").gain < 0
    assert tabtta.evaluate(model, X, amount, cv=2, rivals=False, tta=NOISE).tables[0].metric == name


def test_a_target_outside_the_transforms_domain_is_refused():
    model = TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp).fit(X, amount)
    with pytest.raises(ValueError, match="transform of its target does not take"):
        tabtta.wrap(model, X, **NOISE).evaluate(X, amount - 1)


def test_a_loss_that_is_not_known_is_never_called_a_gain():
    def objective(truth, predicted):
        return predicted - truth, np.ones(len(truth))

    model = lightgbm.LGBMRegressor(objective=objective, n_estimators=3, verbose=-1, n_jobs=1)
    report = tabtta.wrap(model.fit(X, amount), X, engine="sampled", **NOISE).evaluate(X, amount)
    assert "own loss is not known" in report.verdict


def test_a_class_weighted_model_is_judged_by_its_weighted_loss():
    model = LogisticRegression(class_weight="balanced").fit(X, y)
    table = tabtta.wrap(model, X, **NOISE).evaluate(X, y).tables[0]
    balance = compute_sample_weight("balanced", y)
    expected = metrics.log_loss(y, model.predict_proba(X), sample_weight=balance)
    assert table.overall.score("plain", table.own_loss).pooled.value == pytest.approx(expected)


def test_a_better_ranking_is_not_good_news_when_the_own_loss_is_worse():
    def jagged(rows):  # well scaled but for a ripple, which wide noise removes along with the scale
        debt = rows["debt"].to_numpy()
        return 1 / (1 + np.exp(1.7 - 1.7 * debt - 1.2 * np.sin(50 * debt)))

    rows = pd.DataFrame({"debt": np.random.default_rng(1).normal(size=1500)})
    bad = 1 * (rows["debt"] + np.random.default_rng(2).normal(size=1500) > 1)
    report = tabtta.wrap(jagged, rows, bad, alpha=3, beta=0, n_copies=400).evaluate(rows, bad)
    assert "raises AUC" in report.verdict
    assert "but the model's own loss, log-loss, is worse" in report.verdict
    assert wording.verdict_tone(report.tables[0]) == "worse"
    both = tabtta.Report.concat([report, report])
    assert "worsens the model's own loss on 2 tables" in both.verdict


def test_the_stability_index_follows_its_formula():
    plain = (np.arange(1000) + 0.5) / 1000
    found = stability(scored(plain, plain**2), BINARY, 1)
    after = np.histogram(plain**2, np.linspace(0, 1, 11))[0] / 1000
    assert found.index == pytest.approx(((after - 0.1) * np.log(after / 0.1)).sum())
    assert found.shift == pytest.approx(np.sqrt(0.3) - 0.3, abs=1e-3)


def test_rounding_does_not_make_tied_scores_unstable():
    plain = np.arange(1000) % 3 / 4
    assert stability(scored(plain, plain + 1e-9), BINARY, 1).index == 0


def test_bad_rates_compare_equal_approval_rates_whatever_the_scales():
    score = rng.uniform(size=400)
    rows = scored(score, np.full(400, 0.5), bad=1 * (rng.uniform(size=400) < score))
    found = bad_rates([rows], 1)
    safest = rows.y[np.argsort(score)]
    expected = [safest[: round(400 * rate)].mean() for rate in found.approval_rates]
    assert found.plain == pytest.approx(expected)
    assert found.tta == pytest.approx([rows.y.mean()] * 50)  # all tied, so approved by lot
    rescaled = replace(rows, outputs={method: p / 10 for method, p in rows.outputs.items()})
    assert bad_rates([rows, rescaled], 1).plain == pytest.approx(expected)

    tta = tabtta.wrap(LogisticRegression().fit(X, y), X, **NOISE)
    grid = wording.deciles_grid(replace(tuning_report(tta).tables[0], bad_rates=found))
    deciles = [f"{tenth.mean():.1%}" for tenth in np.split(safest, 10)]
    assert [row[4].text for row in grid.rows] == deciles
