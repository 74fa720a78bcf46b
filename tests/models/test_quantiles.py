import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss

import tabtta
from tabtta.evaluation import tuning_report

lightgbm = pytest.importorskip("lightgbm")

rng = np.random.default_rng(0)
X = rng.normal(size=(5000, 3))
y = rng.gamma(2, np.exp((X[:, 0] + X[:, 1]) / 2))


def light(n_estimators=2, **params):
    return lightgbm.LGBMRegressor(n_estimators=n_estimators, verbose=-1, n_jobs=1, **params)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_a_tuned_quantile_model_is_still_one(quantile):
    model = light(60, objective="quantile", alpha=quantile).fit(X[:1000], y[:1000])
    tta = tabtta.wrap(model, X[:1000], y[:1000], cv=3)
    plain, tuned = model.predict(X[1000:]), tta.predict(X[1000:])
    before, after = (mean_pinball_loss(y[1000:], p, alpha=quantile) for p in (plain, tuned))
    assert after <= 1.01 * before
    missed, misses = (abs((y[1000:] < p).mean() - quantile) for p in (plain, tuned))
    # The quantile is placed by 1,000 rows, so it may be off by two of their standard errors.
    assert misses <= missed + max(0.02, 2 * np.sqrt(quantile * (1 - quantile) / 1000))
    assert tta.summary().gain.metric == f"pinball loss at {quantile}"
    assert "pinball loss" in tuning_report(tta).verdict
