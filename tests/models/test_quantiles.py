import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import QuantileRegressor, Ridge
from sklearn.metrics import mean_pinball_loss

import tabtta
from tabtta.evaluation import tuning_report
from tabtta.models.quantiles import quantile_of

lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")
catboost = pytest.importorskip("catboost")

rng = np.random.default_rng(0)
X = rng.normal(size=(5000, 3))
y = rng.gamma(2, np.exp((X[:, 0] + X[:, 1]) / 2))


def light(n_estimators=2, **params):
    return lightgbm.LGBMRegressor(n_estimators=n_estimators, verbose=-1, n_jobs=1, **params)


def xgb(**params):
    return xgboost.XGBRegressor(n_estimators=2, n_jobs=1, **params)


def cat(loss):
    return catboost.CatBoostRegressor(2, loss_function=loss, verbose=0, allow_writing_files=False)


@pytest.mark.parametrize(
    ("model", "quantile"),
    [
        (light(objective="quantile", alpha=0.2), 0.2),
        (light(objective="mae"), 0.5),
        (light(objective="huber"), None),
        (xgb(objective="reg:quantileerror", quantile_alpha=0.2), 0.2),
        (xgb(objective="reg:quantileerror", quantile_alpha=[0.2, 0.8]), None),
        (xgb(objective="reg:absoluteerror"), 0.5),
        (xgb(), None),
        (cat("Quantile:alpha=0.2"), 0.2),
        (cat("MAE"), 0.5),
        (cat("RMSE"), None),
        (HistGradientBoostingRegressor(loss="quantile", quantile=0.2, max_iter=2), 0.2),
        (GradientBoostingRegressor(loss="quantile", alpha=0.2, n_estimators=2), 0.2),
        (GradientBoostingRegressor(n_estimators=2), None),
        (TransformedTargetRegressor(QuantileRegressor(quantile=0.2)), 0.2),
        (Ridge(), None),
    ],
)
def test_the_trained_quantile_is_read_from_each_library(model, quantile):
    assert quantile_of(model.fit(X[:100], y[:100])) == pytest.approx(quantile)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_a_tuned_quantile_model_is_still_one(quantile):
    model = light(60, objective="quantile", alpha=quantile).fit(X[:1000], y[:1000])
    tta = tabtta.wrap(model, X[:1000], y[:1000], cv=3)
    plain, tuned = model.predict(X[1000:]), tta.predict(X[1000:])
    before, after = (mean_pinball_loss(y[1000:], p, alpha=quantile) for p in (plain, tuned))
    assert after <= 1.01 * before
    missed, misses = (abs((y[1000:] < p).mean() - quantile) for p in (plain, tuned))
    assert misses <= missed + 0.02
    assert tta.summary().gain.metric == f"pinball loss at {quantile}"
    assert "pinball loss" in tuning_report(tta).verdict
