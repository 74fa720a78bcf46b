"""Refitted leaves, as a user meets them."""

import io
import json
import pickle
import threading
from functools import cache

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from samples import output
from sklearn.base import clone
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    RandomForestRegressor,
)
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance, roc_auc_score
from sklearn.metrics import mean_squared_error as squared_error
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from xgboost import XGBClassifier, XGBRegressor

import tabtta
from tabtta._utils import progress
from tabtta.columns.inference import Declared, infer_schema
from tabtta.columns.relatives import has_near_copies
from tabtta.columns.table import as_table
from tabtta.tuning.refit import Refitter
from tabtta.tuning.tuner import NO_CLEAR_GAIN

LIGHT = {"n_estimators": 40, "num_leaves": 6, "learning_rate": 0.2, "verbose": -1, "n_jobs": 1}


def table(seed, n=1000, task="values"):
    """Smooth in every column but the last, which has a step."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    z = X[:, 0] + 0.8 * X[:, 1] + np.sin(X[:, 2]) + 2.0 * (X[:, 3] > 0.3) - 0.8
    if task == "counts":
        return X, rng.poisson(np.exp(2 + z / 3))
    if task == "values":
        return X, z + 0.3 * rng.normal(size=n)
    return X, np.digitize(2 * z + rng.logistic(size=n), [0] if task == "binary" else [-2, 2])


@cache
def refitted():
    X, y = table(0)
    model = LGBMRegressor(**LIGHT).fit(X, y)
    return model, model.booster_.model_to_string(), tabtta.wrap(model, X, y, cv=3)


def catboost(**params):
    kind = pytest.importorskip("catboost").CatBoostClassifier
    return kind(40, depth=3, verbose=0, thread_count=1, allow_writing_files=False, **params)


def pinball(y, found):
    return mean_pinball_loss(y, found, alpha=0.8)


XGB = {"n_estimators": 30, "max_depth": 3, "n_jobs": 1}
CASES = {
    "lightgbm": (lambda: LGBMClassifier(**LIGHT), "binary", log_loss),
    "xgboost": (lambda: XGBClassifier(**XGB), "classes", log_loss),
    "catboost": (lambda: catboost(learning_rate=0.5), "classes", log_loss),
    "hist": (lambda: HistGradientBoostingClassifier(max_iter=50, max_depth=3), "binary", log_loss),
    "sklearn": (lambda: GradientBoostingRegressor(n_estimators=40), "values", squared_error),
    "poisson": (
        lambda: XGBRegressor(objective="count:poisson", **XGB), "counts", mean_poisson_deviance
    ),
    "pinball": (lambda: LGBMRegressor(objective="quantile", alpha=0.8, **LIGHT), "values", pinball),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_a_refit_lowers_the_models_own_loss_on_new_rows(name):
    make, task, loss = CASES[name]
    (X, y), (X_new, y_new) = table(0, task=task), table(1, 4000, task)
    model = make().fit(X, y)
    tta = tabtta.wrap(model, X, y, cv=3, leaves="refit", rows="train")
    assert tta.summary().refitted
    assert loss(y_new, output(tta, X_new)) < 0.985 * loss(y_new, output(model, X_new))
    if name == "pinball":
        assert (y_new < tta.predict(X_new)).mean() == pytest.approx(0.8, abs=0.05)


def test_the_default_refits_where_it_pays_and_a_step_stays_a_step():
    (model, text, tta), (X, y) = refitted(), table(1, 4000)
    *smooth, step = tta.strengths_.values()
    assert step < 0.03 < 0.15 < min(smooth)
    plain, kept, found = (squared_error(y, m.predict(X)) for m in (model, tta.apply_to(model), tta))
    assert found < 0.95 * kept < 0.95 * plain
    assert model.booster_.model_to_string() == text

    gain = tta.summary().gain
    assert gain.from_leaves > 0 and "from leaves" in repr(tta.summary())
    assert gain.estimate == pytest.approx((plain - found) / y.var(), rel=0.5)


def test_apply_to_gives_the_best_smoothing_without_a_refit():
    (model, _, tta), (X, y) = refitted(), table(0)
    carried, kept = tta.apply_to(model), tabtta.wrap(model, X, y, cv=3, leaves="keep")
    assert carried.predict(X) == pytest.approx(kept.predict(X), abs=1e-5)
    assert not carried.summary().refitted and carried.leaves == "keep"
    assert np.array_equal(tta.plain_.predict(X), model.predict(X))


def test_the_leaves_reach_plans_and_pickles(tmp_path):
    (model, _, tta), X = refitted(), table(1, 30)[0]
    tta.save(path := tmp_path / "plan.json")
    wanted, loaded = tta.predict(X), tabtta.load(path, model)
    assert np.array_equal(loaded.predict(X), wanted)
    assert np.array_equal(loaded.apply_to(model).predict(X), tta.apply_to(model).predict(X))
    assert np.array_equal(pickle.loads(pickle.dumps(tta)).predict(X), wanted)


def test_the_leaves_reach_spreads_explanations_and_exports():
    (model, _, tta), X = refitted(), table(1, 50)[0]
    wanted, explained = tta.predict(X), tta.explain(X)
    assert explained.values.sum(axis=1) + explained.base_values == pytest.approx(wanted, abs=1e-4)
    apart = np.abs(tta.apply_to(model).predict(X) - wanted).mean()
    for found in (tta.predict_spread(X, n_copies=4000)["mean"], tta.export(128).predict(X)):
        assert np.abs(found - wanted).mean() < apart / 4


@pytest.mark.parametrize(
    "damage",
    [lambda v: [v[0][:-1]], lambda v: v * 2, lambda v: [], lambda v: [[[None]] * len(v[0])]],
)
def test_a_plan_with_other_leaves_is_refused(damage, tmp_path):
    model, _, tta = refitted()
    tta.save(path := tmp_path / "plan.json")
    state = json.loads(path.read_text())
    path.write_text(json.dumps(state | {"leaves": damage(state["leaves"])}))
    with pytest.raises(ValueError, match="damaged"):
        tabtta.load(path, model)


def test_each_fold_model_is_refitted_on_its_own_rows_only(monkeypatch):
    X, y = table(0, 450)
    splits = list(KFold(3).split(X))
    models = [LGBMRegressor(**LIGHT).fit(X[rows], y[rows]) for rows, _ in splits]
    seen, start = [], Refitter.start

    def watched(self, engine, rows, *rest):
        seen.append(np.array_equal(rows, splits[models.index(engine.view.model)][0]))
        return start(self, engine, rows, *rest)

    monkeypatch.setattr(Refitter, "start", watched)
    tta = tabtta.wrap(models, X, y, cv=splits, leaves="refit")
    assert len(seen) == 3 + 3 * 3 and all(seen)
    X_new, y_new = table(1, 2000)
    found, plain = (squared_error(y_new, m.predict(X_new)) for m in (tta, tta.plain_))
    assert found < plain
    assert 0.8 * found < squared_error(y, tta.oof_predictions_) < 2 * found


def test_rows_without_weight_do_not_reach_the_leaves():
    X, y = table(0)
    weight = np.arange(len(y)) % 3.0
    model = LGBMRegressor(**LIGHT).fit(X, y, sample_weight=weight)
    given = {"sample_weight": weight, "cv": 3, "rows": "train", "leaves": "refit"}
    found = [
        tabtta.wrap(model, X, labels, **given).predict(X[:50])
        for labels in (y, np.where(weight > 0, y, 1 - y))
    ]
    assert found[0] == pytest.approx(found[1], abs=1e-4)


def test_a_class_weighted_model_keeps_its_weights_without_a_calibration():
    X, y = table(0, task="binary")
    model = LGBMClassifier(**LIGHT | {"n_estimators": 15}, class_weight={0: 1, 1: 8}).fit(X, y)
    tta = tabtta.wrap(model, X, y, cv=3, leaves="refit", calibrate=False)
    own, found = (output(each, X)[:, 1].mean() for each in (model, tta))
    assert found - y.mean() > 0.6 * (own - y.mean()) > 0.05


def declined():
    X, y = table(0, 600)
    model = LGBMRegressor(**LIGHT | {"n_estimators": 10})
    monotone = clone(model).set_params(monotone_constraints=[1, 0, 0, 0])
    yield monotone.fit(X, y), X, y, {}, "monotone"
    yield make_pipeline(TargetEncoder(), clone(model)).fit(X.round(), y), X.round(), y, {}, "labels"
    yield model.fit(X, y), *table(1, 600), {"rows": "holdout"}, "training rows"
    yield model, *table(1, 600), {}, "training rows"
    yield model, X[:400], y[:400], {"rows": "train"}, "more rows"


def test_a_refit_that_would_be_unsound_is_declined_with_its_reason():
    for model, X, y, options, reason in declined():
        summary = tabtta.wrap(model, X, y, cv=2, **options).summary()
        assert not summary.refitted and reason in summary.why_kept
        with pytest.raises(ValueError, match=f"cannot be refitted.*{reason}"):
            tabtta.wrap(model, X, y, cv=2, leaves="refit", **options)
    with pytest.raises(ValueError, match="only one of two classes"):
        tabtta.wrap(RandomForestRegressor(2).fit(X, y), X, y, leaves="refit")


@pytest.mark.parametrize("n_leaves", [6, 31])
@pytest.mark.parametrize("on_folds", [False, True])
def test_weights_that_were_not_passed_are_not_undone(on_folds, n_leaves):
    (X, y), heavy = table(0), np.random.default_rng(1).random(1000) < 0.5
    y, weight = y + 2 * X[:, 2] * ~heavy, np.where(heavy, 10.0, 1.0)
    splits = list(KFold(3).split(X))
    models = [
        LGBMRegressor(**LIGHT | {"num_leaves": n_leaves}).fit(X[rows], y[rows], weight[rows])
        for rows in ([train for train, _ in splits] if on_folds else [slice(None)])
    ]
    model, given = models if on_folds else models[0], {"cv": splits, "shrinkage": 0}
    assert "sample_weight" in tabtta.wrap(model, X, y, **given).summary().why_kept
    summary = tabtta.wrap(model, X, y, sample_weight=weight, **given).summary()
    assert summary.why_kept in (None, NO_CLEAR_GAIN)


def test_near_copies_wait_for_their_groups_or_for_the_users_word():
    rng, (X, y) = np.random.default_rng(0), table(0, 200)
    customer = rng.permutation(800) % 200
    X, y = X[customer] + 0.01 * rng.normal(size=(800, 4)), y[customer]
    model = LGBMRegressor(**LIGHT).fit(X, y)
    assert "near-copies" in tabtta.wrap(model, X, y, cv=3).summary().why_kept
    assert tabtta.wrap(model, X, y, cv=3, groups=customer).summary().refitted
    assert tabtta.wrap(model, X, y, cv=3, leaves="refit").summary().refitted


@pytest.mark.parametrize("n_columns", [1, 2, 20])
@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_independent_rows_are_not_taken_for_near_copies(n_columns, decimals):
    rows = as_table(np.random.default_rng(0).normal(size=(1500, n_columns)).round(decimals))
    variables = list(infer_schema(rows, None, Declared()).variables)
    assert not has_near_copies(rows, variables, np.arange(300), np.arange(300, 1500))


def test_widths_that_fit_shuffled_labels_claim_no_gain():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(400, 30)), rng.integers(2, size=400)
        model = LGBMClassifier(**LIGHT | {"n_estimators": 15}).fit(X, y)
        assert tabtta.wrap(model, X, y, cv=3, leaves="refit").summary().gain.low < 0


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_targets_unit_does_not_matter(unit):
    (X, y), (X_new, y_new) = table(0, 600), table(1, 2000)
    model = LGBMRegressor(**LIGHT).fit(X, y * unit)
    tta = tabtta.wrap(model, X, y * unit, cv=2, leaves="refit")
    before, after = (squared_error(y_new, m.predict(X_new) / unit) for m in (model, tta))
    assert after < 0.9 * before


@pytest.mark.parametrize("kind", [LGBMRegressor, LGBMClassifier])
def test_a_model_that_makes_no_error_stays_right(kind):
    X = np.random.default_rng(0).integers(4, size=(400, 2)) * 1.0
    y = (X[:, 0] > 1) * 1
    model = kind(**LIGHT | {"learning_rate": 1.0}).fit(X, y)
    assert tabtta.wrap(model, X, y, cv=2).predict(X) == pytest.approx(y, abs=1e-3)
    assert tabtta.wrap(model, X, y, cv=2, leaves="refit").predict(X) == pytest.approx(y, abs=0.1)


def test_outputs_in_different_units_all_gain():
    (X, y), (X_new, y_new) = ((X, np.c_[y, 1e3 * (y - 2 * X[:, 0])]) for X, y in map(table, (0, 1)))
    model = XGBRegressor(**XGB).fit(X, y)
    tta = tabtta.wrap(model, X, y, cv=3, leaves="refit")
    before, after = (np.square(m.predict(X_new) - y_new).mean(axis=0) for m in (model, tta))
    assert (after < 0.95 * before).all()


def test_threads_change_no_prediction():
    (model, _, tta), (X, y) = refitted(), table(0)
    assert np.array_equal(tabtta.wrap(model, X, y, cv=3, n_jobs=2).predict(X), tta.predict(X))


@pytest.mark.parametrize("on_terminal", [True, False])
def test_progress_shows_on_a_terminal_only(on_terminal, monkeypatch):
    written = threading.Event()

    class Stream(io.StringIO):
        def isatty(self):
            return on_terminal

        def flush(self):
            written.set()

    monkeypatch.setattr("sys.stderr", stream := Stream())
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    with progress.shown_if_slow():
        written.wait(60 if on_terminal else 0.05)
    assert ("tabtta: " in stream.getvalue()) == on_terminal


def test_a_listener_hears_each_stage():
    stages, (X, y) = [], table(0, 300)
    with progress.reporting_to(stages.append):
        tabtta.wrap(LGBMRegressor(**LIGHT).fit(X, y), X, y, cv=2)
    assert stages[0] == "fitting copy 1 of the model" and "refitting the leaves" in stages


def test_a_large_table_is_searched_on_its_first_copies_and_every_fold_model_is_refitted(
    monkeypatch,
):
    monkeypatch.setattr("tabtta.tuning.tuner.ENOUGH_ROWS", 500)
    monkeypatch.setattr("tabtta.tuning.refit.ENOUGH_ROWS", 500)
    (X, y), (X_new, y_new) = table(0, 1800), table(1, 4000)
    splits = list(KFold(3).split(X))
    models = [LGBMRegressor(**LIGHT).fit(X[rows], y[rows]) for rows, _ in splits]
    cases = {"through 1 refitted copy": LGBMRegressor(**LIGHT).fit(X, y), "out-of-fold": models}
    for rows, model in cases.items():
        tta = tabtta.wrap(model, X, y, cv=splits)
        summary, kept = tta.summary(), tta.apply_to(model)
        assert summary.refitted and summary.tuned_on.startswith("600") and rows in summary.tuned_on
        assert len(tta.tuning_predictions_.y) == 600
        assert squared_error(y_new, tta.predict(X_new)) < squared_error(y_new, kept.predict(X_new))


def test_a_table_of_copies_does_not_reward_a_booster_for_learning_by_heart():
    (X, y), (X_new, y_new) = table(0, 400, "binary"), table(1, 4000, "binary")
    rows = np.random.default_rng(0).permutation(1200) % 400
    model = LGBMClassifier(**LIGHT).fit(X[rows], y[rows])
    tta = tabtta.wrap(model, X[rows], y[rows])
    found, plain = (roc_auc_score(y_new, m.predict_proba(X_new)[:, 1]) for m in (tta, model))
    assert found >= plain and tta.summary().gain.low <= found - plain
