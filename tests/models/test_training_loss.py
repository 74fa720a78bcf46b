from functools import partial

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from scipy.special import expit
from sklearn import ensemble, linear_model, svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from trees.kit import Cat, CatR, Forest, Gradient, GradientR, Hist, HistR, Light, LightR, Xgb, XgbR

from tabtta.losses import Loss
from tabtta.models.training_loss import class_weights, training_loss

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
y = rng.gamma(2, np.exp((X[:, 0] + X[:, 1]) / 2))
rare = (y > np.quantile(y, 0.8)).astype(int)
SQUARED, ABSOLUTE, POISSON = Loss("squared_error"), Loss("quantile", 0.5), Loss("tweedie", 1)
ForestR = partial(ensemble.RandomForestRegressor, 2, max_depth=2)


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (LightR(), SQUARED),
        (LightR(objective="quantile", alpha=0.2), Loss("quantile", 0.2)),
        (LightR(objective="mae"), ABSOLUTE),
        (LightR(objective="huber", alpha=2), Loss("huber", 2)),
        (LightR(objective="fair"), Loss("fair", 1)),
        (LightR(objective="mape"), Loss("mape")),
        (LightR(objective="tweedie", tweedie_variance_power=1.2), Loss("tweedie", 1.2)),
        (LightR(boosting_type="dart"), SQUARED),
        (LightR(boost_from_average=False), SQUARED),
        (XgbR(), SQUARED),
        (XgbR(subsample=0.5, n_estimators=30), SQUARED),
        (XgbR(base_score=9), SQUARED),
        (XgbR(objective="count:poisson"), POISSON),
        (XgbR(objective="reg:gamma"), Loss("tweedie", 2)),
        (XgbR(objective="reg:tweedie"), Loss("tweedie", 1.5)),
        (XgbR(objective="reg:quantileerror", quantile_alpha=0.2), Loss("quantile", 0.2)),
        (XgbR(objective="reg:absoluteerror"), ABSOLUTE),
        (XgbR(objective="reg:pseudohubererror", huber_slope=2), Loss("pseudo_huber", 2)),
        (XgbR(objective="reg:squaredlogerror"), Loss("squared_log")),
        (XgbR(booster="gblinear", max_depth=None), SQUARED),
        (CatR(), SQUARED),
        (CatR(boost_from_average=False), SQUARED),
        (CatR(loss_function="MAE"), ABSOLUTE),
        (CatR(loss_function="Expectile:alpha=0.9"), Loss("expectile", 0.9)),
        (CatR(loss_function="Lq:q=3"), Loss("power", 3)),
        (CatR(loss_function="Poisson"), POISSON),
        (HistR(loss="quantile", quantile=0.2), Loss("quantile", 0.2)),
        (GradientR(loss="quantile", alpha=0.2), Loss("quantile", 0.2)),
        (GradientR(loss="huber"), Loss("huber")),
        (ForestR(criterion="poisson"), POISSON),
        (linear_model.TweedieRegressor(power=0), SQUARED),
        (linear_model.GammaRegressor(), Loss("tweedie", 2)),
        (linear_model.SGDRegressor(loss="huber", epsilon=3), Loss("huber", 3)),
        (svm.SVR(epsilon=0.5), Loss("insensitive", 0.5)),
        (linear_model.Ridge(), SQUARED),
        (
            TransformedTargetRegressor(linear_model.QuantileRegressor(quantile=0.2)),
            Loss("quantile", 0.2),
        ),
        (
            make_pipeline(StandardScaler(), GridSearchCV(HistR(), {"loss": ["poisson"]}, cv=2)),
            POISSON,
        ),
        (
            ensemble.BaggingRegressor(linear_model.HuberRegressor(), 2, random_state=0),
            Loss("huber"),
        ),
        (ensemble.StackingRegressor([("a", svm.SVR())], cv=2), SQUARED),
    ],
)
def test_a_regressors_loss_is_read(model, loss):
    assert training_loss(model.fit(X, y)) == loss


def logistic(truth, margin):
    p = expit(margin)
    return p - (truth > 2), p * (1 - p)


@pytest.mark.parametrize(
    ("model", "arguments", "reason"),
    [
        (LightR(objective=logistic), {}, "custom"),
        (XgbR(objective=logistic), {}, "custom"),
        (LightR(reg_sqrt=True), {}, "square root"),
        (XgbR(objective="survival:cox"), {}, "survival:cox"),
        (XgbR(objective="reg:quantileerror", quantile_alpha=[0.2, 0.8]), {}, "single"),
        (CatR(loss_function="RMSEWithUncertainty"), {}, "RMSEWithUncertainty"),
        (LightR(objective="poisson"), {"init_score": X[:, 0]}, "offset"),
        (XgbR(), {"base_margin": X[:, 0]}, "offset"),
        (CatR(), {"baseline": X[:, 0]}, "offset"),
        (ensemble.VotingRegressor([("a", svm.SVR()), ("b", ForestR())]), {}, "different"),
    ],
)
def test_a_loss_that_is_not_understood_says_why(model, arguments, reason):
    loss = training_loss(model.fit(X, y, **arguments))
    assert not loss.is_known
    assert reason in loss.reason


def test_a_bare_booster_gives_away_its_custom_objective():
    rows = xgb.DMatrix(X, y)
    booster = xgb.train({"base_score": 0, "nthread": 1}, rows, 8, obj=lambda p, _: logistic(y, p))
    assert "custom" in training_loss(booster).reason


@pytest.mark.parametrize("labels", [rare, np.arange(300) % 2, np.arange(300) % 3])
@pytest.mark.parametrize("weights", [None, "balanced"])
def test_even_odds_are_not_taken_for_an_offset(labels, weights):
    model = Light(class_weight=weights, subsample=0.6, subsample_freq=1)
    assert training_loss(model.fit(X, labels)) == Loss("log_loss")


def test_a_target_whose_mean_is_zero_is_not_taken_for_an_offset():
    assert training_loss(LightR(reg_lambda=9).fit(X, np.sign(y - np.median(y)))) == SQUARED


def test_classifiers_and_regressors_of_proportions():
    assert training_loss(Gradient(loss="exponential").fit(X, rare)) == Loss("exponential")
    assert training_loss(XgbR(objective="reg:logistic").fit(X, expit(y))) == SQUARED
    assert training_loss(lambda X: X[:, 0]) == SQUARED
    assert "offset" in training_loss(Light().fit(X, rare, init_score=X[:, 0] - 2)).reason


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (Forest(class_weight="balanced_subsample"), (0.625, 2.5)),
        (Hist(class_weight={0: 1, 1: 3}), (1, 3)),
        (Light(class_weight="balanced", scale_pos_weight=2), (0.625, 5)),
        (Light(is_unbalance=True), (1, 4)),
        (Xgb(scale_pos_weight=3), (1, 3)),
        (Cat(auto_class_weights="Balanced"), (1, 4)),
        *[(make(), None) for make in (Forest, Light, Xgb, Cat)],
    ],
)
def test_the_weights_that_a_model_gave_its_classes_are_read(model, expected):
    found = class_weights(model.fit(X, rare), rare)
    assert found is None if expected is None else found == pytest.approx(np.array(expected)[rare])


@pytest.mark.parametrize("labels", [rare, rare + (y > 1)])
def test_a_lightgbm_files_class_weights_are_recovered(labels):
    for weights in (None, "balanced", dict(enumerate([1, 7, 2][: labels.max() + 1]))):
        model = Light(class_weight=weights).fit(X, labels)
        found = class_weights(lgb.Booster(model_str=model.booster_.model_to_string()), labels)
        own = class_weights(model, labels)
        assert found is None if weights is None else found == pytest.approx(own, rel=1e-3)
