"""Tree models keep their engines inside meta-estimators and blends."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import ensemble, multiclass
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import tabtta

pytestmark = pytest.mark.filterwarnings("ignore")
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("abcd"))
z = (X.a + np.sin(2 * X.b) + rng.normal(size=len(X))).to_numpy()
binary, three = np.where(z > 0, "good", "bad"), np.digitize(z, [-0.7, 0.7])
NOISE = {"alpha": 0.4, "beta": 0}


def booster(kind=lightgbm.LGBMClassifier, **options):
    return kind(n_estimators=8, num_leaves=6, learning_rate=0.3, verbose=-1, n_jobs=1, **options)


def regressor():
    return booster(lightgbm.LGBMRegressor)


def forest():
    return ensemble.RandomForestClassifier(4, max_depth=3, random_state=0)


def mixed():
    return [("booster", booster()), ("forest", forest()), ("line", LogisticRegression())]


def imbalanced(name, **options):
    kind = getattr(pytest.importorskip("imblearn.ensemble"), name)
    return kind(n_estimators=3, random_state=0, **options)


def output(model, rows=X):
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    return getattr(model, method)(rows)


MODELS = {
    "calibrated": lambda: (CalibratedClassifierCV(booster(), cv=2), binary, "members"),
    "isotonic": lambda: (
        CalibratedClassifierCV(forest(), method="isotonic", cv=2), three, "members"
    ),
    "isotonic, two classes": lambda: (
        CalibratedClassifierCV(booster(), method="isotonic", cv=2), binary, "members"
    ),
    "soft voting": lambda: (ensemble.VotingClassifier(mixed(), voting="soft"), three, "members"),
    "hard voting": lambda: (ensemble.VotingClassifier(mixed()), three, "members"),
    "stacking": lambda: (ensemble.StackingClassifier(mixed(), cv=2), binary, "members"),
    "passthrough": lambda: (
        make_pipeline(
            StandardScaler(),
            ensemble.StackingRegressor([("b", regressor())], cv=2, passthrough=True)
        ),
        z,
        "members",
    ),
    "bagged boosters": lambda: (
        ensemble.BaggingClassifier(booster(), 2, max_features=3, random_state=0), binary, "members"
    ),
    "one against the rest": lambda: (multiclass.OneVsRestClassifier(booster()), three, "members"),
    "one against one": lambda: (multiclass.OneVsOneClassifier(booster()), three, "members"),
    "two targets": lambda: (MultiOutputRegressor(regressor()), np.c_[z, z**2], "members"),
    "nested": lambda: (
        ensemble.VotingRegressor(
            [
                ("log", TransformedTargetRegressor(regressor(), func=np.log, inverse_func=np.exp)),
                ("line", make_pipeline(StandardScaler(), Ridge())),
            ]
        ),
        np.exp(z / 3),
        "members",
    ),
    "threshold of a calibrator": lambda: (
        FixedThresholdClassifier(CalibratedClassifierCV(booster(), cv=2), threshold=0.3),
        binary,
        "members",
    ),
    "threshold": lambda: (FixedThresholdClassifier(booster(), threshold=0.3), binary, "exact"),
    "bagged trees": lambda: (
        ensemble.BaggingClassifier(DecisionTreeClassifier(max_depth=3), 4, max_features=3),
        three,
        "forest",
    ),
    "AdaBoost": lambda: (ensemble.AdaBoostClassifier(n_estimators=6, **SAMME), binary, "exact"),
    "balanced forest": lambda: (imbalanced("BalancedRandomForestClassifier"), binary, "forest"),
    "balanced bagging": lambda: (imbalanced("BalancedBaggingClassifier"), binary, "forest"),
    "RUSBoost": lambda: (imbalanced("RUSBoostClassifier"), binary, "exact"),
    "easy ensemble": lambda: (
        imbalanced("EasyEnsembleClassifier", estimator=ensemble.AdaBoostClassifier(n_estimators=4)),
        binary,
        "members",
    ),
}  # fmt: skip
# Old releases default to another algorithm.
SAMME = {"algorithm": "SAMME"} if hasattr(ensemble.AdaBoostClassifier(), "algorithm") else {}


@pytest.mark.parametrize("case", MODELS)
def test_a_meta_estimator_keeps_its_members_engines(case, tmp_path):
    model, y, engine = MODELS[case]()
    tta = tabtta.wrap(model.fit(X, y), X, **NOISE, shrinkage=5)
    expected = ("exact", "baked") if engine == "forest" else (engine,)
    assert tta.engine_ in expected, tta.summary().engine_reason
    found = output(tta)
    assert not np.allclose(found, output(model))
    np.testing.assert_allclose(output(tta, X[7:8]), found[7:8], rtol=1e-12)

    # Too little noise to reach another value.
    faint = tabtta.wrap(model, X, alpha=1e-9, beta=0)
    np.testing.assert_allclose(output(faint), output(model), atol=1e-5)
    if y.dtype.kind != "f":
        np.testing.assert_array_equal(faint.predict(X), model.predict(X))

    tta.save(tmp_path / "plan.json")
    np.testing.assert_array_equal(output(tabtta.load(tmp_path / "plan.json", model)), found)


def test_votes_are_weighed_after_each_member_is_smoothed():
    model = ensemble.VotingClassifier(mixed(), voting="soft", weights=[3, 2, 1]).fit(X, three)
    alone = [
        tabtta.wrap(member, X, **NOISE, shrinkage=shrinkage).predict_proba(X)
        for member, shrinkage in zip(model.estimators_, (20, 20, 0), strict=True)
    ]
    tta = tabtta.wrap(model, X, **NOISE, shrinkage=20)
    np.testing.assert_allclose(tta.predict_proba(X), np.average(alone, 0, [3, 2, 1]))
    assert "1 sampled" in tta.summary().engine_reason
    assert (tta.predict_spread(X[:5], n_copies=8)["std"] > 0).all()


def test_a_linear_member_is_averaged_as_its_copies_would_be():
    rows = X.assign(b=X.b.mask(X.c > 1), d=np.where(X.d > 0.5, "p", np.where(X.d > 0, "q", "r")))
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    encode = make_column_transformer((OneHotEncoder(), ["d"]), remainder=numbers)
    voting = ensemble.VotingRegressor([("b", regressor()), ("r", Ridge())], weights=[0, 1])
    model = make_pipeline(encode, voting).fit(rows, z + (rows.d == "p"))
    line, new = make_pipeline(encode, voting.estimators_[1]), rows.assign(a=rows.a + 0.01)
    for beta, n_copies, atol in ((0, 16, 1e-12), (0.5, 512, 0.01)):
        tta, alone = (
            tabtta.wrap(each, rows, alpha=0.5, beta=beta, n_copies=n_copies)
            for each in (model, line)
        )
        assert tta._predictor.engines()[0].is_cheap
        np.testing.assert_allclose(tta.predict(new), alone.predict(new), atol=atol)


def test_a_calibrator_takes_the_smoothed_score():
    model = CalibratedClassifierCV(forest(), cv=2, ensemble=False).fit(X, binary)
    inner = model.calibrated_classifiers_[0]
    score = tabtta.wrap(inner.estimator, X, **NOISE).predict_proba(X)[:, 1]
    expected = expit(-(inner.calibrators[0].a_ * score + inner.calibrators[0].b_))
    np.testing.assert_allclose(tabtta.wrap(model, X, **NOISE).predict_proba(X)[:, 1], expected)


def test_tuned_monotone_members_stay_monotone():
    model = CalibratedClassifierCV(booster(monotone_constraints=[1, 0, 0, 0]), cv=2)
    tta = tabtta.wrap(model.fit(X, binary), X, binary, cv=2, alpha=0.4)
    assert (tta.engine_, tta.shrinkage_) == ("members", 0)
    grid = X.iloc[np.repeat(np.arange(20), 50)].assign(a=np.tile(np.linspace(-3, 3, 50), 20))
    assert np.diff(tta.predict_proba(grid)[:, 1].reshape(20, 50)).min() > -1e-6


class Overruled(ensemble.VotingRegressor):
    def predict(self, X):
        return np.where(np.asarray(X)[:, 0] > 9, 0, super().predict(X))


def test_a_rule_that_is_not_the_librarys_is_sampled(monkeypatch):
    tta = tabtta.wrap(Overruled([("b", regressor())]).fit(X, z), X, **NOISE)
    assert (tta.engine_, tta.summary().engine_reason) == (
        "sampled",
        "Overruled has its own way of predicting",
    )
    model = ensemble.VotingRegressor([("b", regressor())]).fit(X, z)
    monkeypatch.setattr(type(model), "predict", lambda self, X: np.asarray(X)[:, 0])
    assert "misses its own output" in tabtta.wrap(model, X, **NOISE).summary().engine_reason


def test_members_without_trees_are_sampled_as_a_whole():
    tta = tabtta.wrap(CalibratedClassifierCV(LogisticRegression(), cv=2).fit(X, binary), X, **NOISE)
    assert tta.engine_ == "sampled"
    assert "none of its members" in tta.summary().engine_reason


def test_different_models_are_blended_and_tuned_through_their_clones(tmp_path):
    models = [booster().fit(X, binary), LogisticRegression().fit(X, binary)]
    tta = tabtta.wrap(models, X, binary, cv=2, n_copies=4)
    assert "refitted copies" in tta.summary().tuned_on
    assert tta.estimator_ == models
    plain = np.mean([model.predict_proba(X) for model in models], axis=0)
    np.testing.assert_allclose(tta.plain_.predict_proba(X), plain)

    tta = tabtta.wrap(models, X, **NOISE)
    alone = np.mean([tabtta.wrap(each, X, **NOISE).predict_proba(X) for each in models], axis=0)
    tta.save(tmp_path / "plan.json")
    loaded = tabtta.load(tmp_path / "plan.json", models)
    for each in (tta, loaded, pickle.loads(pickle.dumps(tta)), tta.apply_to(models)):
        assert each.engine_ == "members"
        np.testing.assert_allclose(each.predict_proba(X), alone)


def test_a_blend_of_models_that_predict_different_things_is_refused():
    with pytest.raises(ValueError, match="position 1 has other classes"):
        tabtta.wrap([booster().fit(X, binary), LogisticRegression().fit(X, three)], X, **NOISE)
