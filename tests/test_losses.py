import numpy as np
import pytest
from scipy.special import expit, huber, pseudo_huber, softmax
from sklearn import metrics

from tabtta.losses import Loss

generator = np.random.default_rng(0)
Y, P = generator.gamma(2, 2, (2, 200, 1))
D = Y - P
EXPECTED = {
    Loss("squared_error"): metrics.mean_squared_error(Y, P),
    Loss("quantile", 0.8): metrics.mean_pinball_loss(Y, P, alpha=0.8),
    Loss("expectile", 0.9): (0.9 * (D[D > 0] ** 2).sum() + 0.1 * (D[D < 0] ** 2).sum()) / 200,
    Loss("huber", 1.5): huber(1.5, D).mean(),
    Loss("pseudo_huber", 1.5): pseudo_huber(1.5, D).mean(),
    Loss("fair", 2): (4 * (abs(D) / 2 - np.log(1 + abs(D) / 2))).mean(),
    Loss("insensitive", 1): (abs(D) - 1).clip(0).mean(),
    Loss("log_cosh"): np.log(np.cosh(D)).mean(),
    Loss("mape"): (abs(D) / Y.clip(1)).mean(),
    Loss("squared_log"): metrics.mean_squared_log_error(Y, P),
    Loss("power", 3): (abs(D) ** 3).mean(),
    **{Loss("tweedie", q): metrics.mean_tweedie_deviance(Y, P, power=q) for q in (0, 1, 1.5, 2, 3)},
}


@pytest.mark.parametrize("loss", EXPECTED, ids=lambda loss: loss.label)
def test_a_loss_has_its_usual_value_and_gradient(loss):
    assert loss(Y, P).mean() == pytest.approx(EXPECTED[loss])
    gradient, curvature = loss.derivatives(Y, np.log(P), "exp")
    numeric = (loss(Y, P * np.exp(1e-6)) - loss(Y, P * np.exp(-1e-6))) / 2e-6
    np.testing.assert_allclose(gradient, numeric, rtol=1e-4, atol=1e-6)
    assert (curvature[gradient != 0] > 0).all()


@pytest.mark.parametrize("width", [1, 3])
def test_log_loss_has_its_gradient(width):
    y, margin = generator.integers(max(2, width), size=50), generator.normal(size=(50, width))

    def value(z):
        p = softmax(2 * z, axis=1) if width > 1 else np.hstack([expit(-2 * z), expit(2 * z)])
        return Loss("log_loss")(y, p)

    step = 1e-6 * np.eye(width)[0]
    gradient = Loss("log_loss").derivatives(y, margin, "softmax" if width > 1 else "sigmoid", 2)[0]
    numeric = (value(margin + step) - value(margin - step)) / 2e-6
    np.testing.assert_allclose(gradient[:, 0], numeric, atol=1e-6)
