import numpy as np
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn import ensemble
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from trees.kit import EXTRA_TREES_TAKE_NAN
from xgboost import XGBClassifier

from tabtta.libraries.reading import read_trees
from tabtta.models.training_rows import out_of_bag, trained_on

WEIGHTS = np.random.default_rng(0).exponential(size=800)


def forest(**options):
    return ensemble.RandomForestClassifier(8, random_state=0, **options)


def catboost(**options):
    return CatBoostClassifier(iterations=6, verbose=0, allow_writing_files=False, **options)


MODELS = {
    "tree": (DecisionTreeClassifier(max_depth=4), WEIGHTS),
    "forest": (forest(), None),
    "weighted forest": (forest(class_weight="balanced"), WEIGHTS),
    "extra trees": (ensemble.ExtraTreesClassifier(3, random_state=0), None),
    "gradient": (ensemble.GradientBoostingClassifier(n_estimators=5), WEIGHTS),
    "histogram stopped": (
        ensemble.HistGradientBoostingClassifier(max_iter=5, early_stopping=True, random_state=0),
        None,
    ),
    "lightgbm": (LGBMClassifier(n_estimators=5, verbose=-1), WEIGHTS),
    "lightgbm bagged": (
        LGBMClassifier(n_estimators=20, subsample=0.8, subsample_freq=1, verbose=-1),
        None,
    ),
    "xgboost": (XGBClassifier(n_estimators=5), None),
    "xgboost subsampled": (XGBClassifier(n_estimators=5, subsample=0.8), None),
    "xgboost class weight": (XGBClassifier(n_estimators=5, scale_pos_weight=2.3), None),
    "xgboost weighted": (XGBClassifier(n_estimators=10), WEIGHTS),
    "catboost": (catboost(), None),
    "catboost balanced": (catboost(auto_class_weights="Balanced"), None),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_rows_in_any_order_are_told_from_fresh_ones(name, draw):
    estimator, weights = MODELS[name]
    missing = EXTRA_TREES_TAKE_NAN if name == "extra trees" else name != "gradient"
    X, y = draw(800, missing=missing)
    estimator.fit(X, y, sample_weight=weights)
    assert trained_on(estimator, X, y) is True
    assert trained_on(estimator, X[::-1], y[::-1]) is True
    for seed, n_rows in enumerate([800, 800, 800, 200], start=1):
        assert trained_on(estimator, *draw(n_rows, seed, missing=missing)) is False


def test_no_verdict_without_evidence(draw):
    X, y = draw(missing=False)
    assert trained_on(LogisticRegression().fit(X, y), X, y) is None
    assert trained_on(DecisionTreeClassifier(max_depth=1).fit(X, y), X, y) is None


def test_a_table_that_holds_a_forests_training_rows_is_not_called_fresh(draw):
    X, y = draw()
    assert trained_on(forest().fit(X[:300], y[:300]), X, y) is None


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize(
    ("estimator", "weights"),
    [
        (forest(), None),
        (forest(class_weight="balanced_subsample"), None),
        (forest(class_weight={0: 1, 1: 5}, max_samples=0.4), WEIGHTS * (WEIGHTS > 0.2)),
        (ensemble.ExtraTreesClassifier(8, bootstrap=True, random_state=0), None),
    ],
)
def test_out_of_bag_rows_give_the_forests_own_out_of_bag_predictions(estimator, weights, draw):
    X, y = draw(
        800,
        missing=EXTRA_TREES_TAKE_NAN or not isinstance(estimator, ensemble.ExtraTreesClassifier),
    )
    estimator = clone(estimator).set_params(oob_score=True).fit(X, y, sample_weight=weights)
    if weights is not None and not hasattr(estimator, "_sample_weight"):
        pytest.skip("this release draws rows of zero weight without counting them; clones tune it")
    model = read_trees(estimator)
    total, votes = np.zeros((2, len(X)))
    for tree, rows in zip(estimator, out_of_bag(estimator, model, X, y), strict=True):
        assert rows.dtype == np.int32
        total[rows] += tree.predict_proba(X.to_numpy()[rows])[:, 1]
        votes[rows] += 1
    np.testing.assert_allclose(total / np.maximum(votes, 1), estimator.oob_decision_function_[:, 1])

    assert out_of_bag(estimator, model, X[::-1], y[::-1]) is None
    assert out_of_bag(estimator, model, X[:-1], y[:-1]) is None
    assert out_of_bag(estimator, model, *draw(800, seed=1, missing=False)) is None


def test_no_out_of_bag_rows_without_a_bootstrap_on_one_table(draw):
    X, y = draw()
    unbagged = forest(bootstrap=False).fit(X, y)
    regrown = forest(warm_start=True).fit(X, y).set_params(n_estimators=12).fit(*draw(seed=1))
    for estimator in (unbagged, regrown):
        assert out_of_bag(estimator, read_trees(estimator), X, y) is None


@pytest.mark.parametrize(("lost", "has_bags"), [("_sample_weight", True), ("_n_samples", False)])
def test_a_forest_from_another_release_may_lack_private_attributes(lost, has_bags, draw):
    X, y = draw()
    estimator = forest().fit(X, y)
    vars(estimator).pop(lost, None)
    assert (out_of_bag(estimator, read_trees(estimator), X, y) is not None) == has_bags
    assert trained_on(estimator, X, y) is True
