import numpy as np
import pytest
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.svm import SVC

from tabtta._utils.compat import FrozenEstimator
from tabtta.models.structure import training_row_count
from tabtta.preprocessing.pipelines import split, transform, uses_labels

X = np.random.default_rng(0).normal(size=(40, 3))
y = np.arange(40) % 2


class Sampler:
    def fit_resample(self, X, y):
        return X[:10], y[:10]


def test_nested_wrappers_come_apart_into_steps_that_predict_the_same():
    inner = make_pipeline(PCA(2), LogisticRegression())
    first = make_pipeline(SimpleImputer(), pre.StandardScaler())
    pipeline = Pipeline([("first", first), ("skip", "passthrough"), ("no", None), ("rest", inner)])
    model = FrozenEstimator(GridSearchCV(pipeline, {}, cv=2).fit(X, y))
    steps, final = split(model)
    assert [type(step) for step in steps] == [SimpleImputer, pre.StandardScaler, PCA]
    np.testing.assert_array_equal(final.predict_proba(transform(steps, X)), model.predict_proba(X))


def test_a_bare_model_and_a_pipeline_with_its_own_predict_stay_whole():
    class Cautious(Pipeline):
        def predict_proba(self, X):
            return super().predict_proba(X) ** 2

    for model in (len, SVC(), Cautious([("s", PCA()), ("m", SVC())])):
        assert split(model) == ([], model)


def test_samplers_are_skipped_and_the_rows_after_them_are_not_counted():
    scaler, final = pre.MinMaxScaler().fit(X), SVC().fit(X[:10], y[:10])
    model = Pipeline([("scale", scaler), ("sample", Sampler()), ("final", final)])
    assert split(model) == ([scaler], final)
    assert training_row_count(model) == 40


def test_steps_that_may_have_seen_the_labels_are_found_at_any_depth():
    class OneHotEncoder(pre.OneHotEncoder):
        pass

    def nested(step):
        union = make_union(PCA(1), make_pipeline(SimpleImputer(), step))
        return [make_column_transformer((union, [0]), remainder="passthrough").fit(X.round(), y)]

    assert not uses_labels(nested(pre.OneHotEncoder()))
    for step in (pre.TargetEncoder(), SelectKBest(k=1), OneHotEncoder()):
        assert uses_labels(nested(step))


@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        KNeighborsClassifier(),
        RandomForestClassifier(2, max_samples=0.5),
        make_pipeline(pre.StandardScaler(), LogisticRegression()),
        make_pipeline(make_column_transformer((pre.MaxAbsScaler(), [0])), LogisticRegression()),
    ],
)
def test_the_row_count_is_read_from_what_the_model_records(model):
    assert training_row_count(FrozenEstimator(model.fit(X, y))) == 40


def test_counts_that_may_be_of_other_rows_are_not_used():
    holes = X.copy()
    holes[:5] = np.nan
    late = make_pipeline(pre.StandardScaler(), SimpleImputer(), LogisticRegression())
    assert training_row_count(late.fit(holes, y)) is None
    frozen = make_pipeline(FrozenEstimator(pre.MinMaxScaler().fit(X[:7])), LogisticRegression())
    assert training_row_count(frozen.fit(X, y)) is None
    assert training_row_count(len) is None
