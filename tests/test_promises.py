"""A prediction depends on its row alone, no noise is the model, and copies are valid rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import ARRAYS, FRAMES, HOME, JOB, as_frame, margin, mixed, numbers, take

import tabtta
from tabtta.engines import sampled

CONTAINERS = FRAMES | ARRAYS
N_COPIES = 8
every_table = pytest.mark.parametrize(
    ("container", "seed"), [(name, seed) for name in CONTAINERS for seed in range(2)]
)


class Case:
    def __init__(self, container, seed):
        rng = np.random.default_rng([seed, len(container)])
        draw = mixed if container in FRAMES else numbers
        self.train = draw(seed, 200)
        self.new = draw(seed + 50, 30)[self.train.columns]
        self.names, self.convert = list(self.train), CONTAINERS[container]
        self.new.loc[self.new.index[0], ["amount", "age", "age_again"]] = [1e6, 5, 5]
        if "city" in self.new:
            self.new.loc[self.new.index[1], "city"] = "Unseen"
        self.X, self.X_new = self.convert(self.train), self.convert(self.new)
        self.params = {
            "alpha": rng.uniform(0.9, 1.5),
            "beta": rng.uniform(0.3, 0.9),
            "scale": ["rank", "std"][seed % 2],
            "n_copies": N_COPIES,
            "special_values": {self.names.index("late"): [98]},
            "exclude": [self.names.index("ratio")],
        }

    def model(self, X):
        return margin(as_frame(X, self.names))

    def wrap(self, **params):
        return tabtta.wrap(self.model, self.X, **self.params | params)


def cells(frame, name):
    return frame[name].astype(object).where(frame[name].notna(), None).to_numpy()


@every_table
def test_a_prediction_depends_on_its_row_alone(container, seed, monkeypatch):
    case = Case(container, seed)
    tta = case.wrap()
    whole = tta.predict(case.X_new)
    assert np.abs(whole - case.model(case.X_new)).mean() > 0.05

    order = np.random.default_rng(seed).permutation(30)
    np.testing.assert_array_equal(tta.predict(take(case.X_new, order)), whole[order])
    for row in (0, 1, 17):
        assert tta.predict(take(case.X_new, np.array([row]))) == whole[row]
    monkeypatch.setattr(sampled, "CHUNK_ROWS", 11 * N_COPIES)
    np.testing.assert_array_equal(case.wrap(n_jobs=2).predict(case.X_new), whole)


@every_table
def test_copies_are_valid_rows(container, seed):
    case = Case(container, seed)
    copies = case.wrap().augment(case.X_new)
    assert type(copies) is type(case.X_new)
    for types in ("dtypes", "dtype", "columns" if container == "polars" else "schema"):
        if hasattr(copies, types):
            found, own = (getattr(each, types) for each in (copies, case.X_new))
            assert found.equals(own) if hasattr(found, "equals") else found == own

    after = as_frame(copies, case.names)
    before = pd.concat([as_frame(case.X_new, case.names)] * N_COPIES, ignore_index=True)
    train = as_frame(case.X, case.names)
    for name in case.names:
        old, new = cells(before, name), cells(after, name)
        moved = old != new
        if name != "late" or case.params["scale"] == "rank":  # its steps are many deviations long
            assert moved.any() == (name not in ("ratio", "opened", "note")), name
        # A move neither starts nor ends at a missing, special or unseen value.
        assert set(new[moved]) <= set(cells(train, name)) - {None, 98 if name == "late" else None}
        assert not {None, "Unseen", 98 if name == "late" else None} & set(old[moved])
    assert (after["age"] == after["age_again"]).all()
    assert (after[HOME].astype(int).sum(axis=1) == 1).all()
    assert set(after[JOB].astype(int).sum(axis=1)) == {0, 1}


@pytest.mark.parametrize("container", CONTAINERS)
def test_no_noise_is_the_model_and_little_noise_is_close(container):
    case = Case(container, 0)
    own = case.model(case.X_new)
    np.testing.assert_array_equal(case.wrap(alpha=0, beta=0).predict(case.X_new), own)
    for scale in ("rank", "std"):
        slight = case.wrap(alpha=1e-6, beta=1e-6, scale=scale)
        np.testing.assert_allclose(slight.predict(case.X_new), own, atol=1e-12)


def retyped(row):
    """One row with the types that it would get if it arrived alone."""
    record = {name: None if pd.isna(value) else value for name, value in row.items()}
    record = {k: v.item() if isinstance(v, np.generic) else v for k, v in record.items()}
    alone = pd.DataFrame([record])
    yield alone
    yield pd.DataFrame([record], dtype=object)
    yield alone.astype({"city": "category", "grade": "category"})
    yield alone.assign(**{name: np.nan for name, value in record.items() if value is None})
    yield alone.convert_dtypes()
    yield pl.DataFrame([record])
    yield pl.DataFrame([record]).cast({"grade": pl.Enum([record["grade"]])})
    yield pa.Table.from_pylist([record])
    yield pa.RecordBatch.from_pylist([record])


@pytest.mark.parametrize("gaps", [[], ["amount", "city", "children", "phone"]])
def test_a_row_that_arrives_alone_with_other_types_gets_the_same_copies(gaps):
    train = mixed(3, 200)
    tta = tabtta.wrap(margin, train, alpha=0.8, beta=0.6, n_copies=N_COPIES)
    batch = train.dropna().iloc[:4].copy()
    batch.loc[batch.index[0], "amount"] = 20.0  # a whole number in a column of fractions
    for name in gaps:
        batch[name] = batch[name].mask(batch.index == batch.index[0])
    expected = tta.augment(batch).iloc[::4]
    for alone in retyped(batch.iloc[0]):
        copies = tta.augment(alone)
        assert type(copies) is type(alone)
        copies = copies if isinstance(copies, pd.DataFrame) else copies.to_pandas()
        for name in train:
            assert cells(copies, name).tolist() == cells(expected, name).tolist(), name


def test_whole_numbers_in_an_integer_array_can_move_to_fractions():
    X = np.random.default_rng(0).normal(size=(100, 2)) * 3
    tta = tabtta.wrap(lambda rows: rows.sum(axis=1), X, alpha=0.5, beta=0)
    row = np.array([[1, -2]])
    assert tta.predict(row) == tta.predict(row.astype(float)) == tta.predict(row.tolist())


def test_sparse_pandas_columns_stay_sparse():
    frame = numbers(0, 100).astype(dict.fromkeys(HOME, pd.SparseDtype(bool)))
    copies = tabtta.wrap(margin, frame, alpha=0.5, beta=0.5).augment(frame)
    assert copies.dtypes.equals(frame.dtypes)
    assert (copies[HOME].to_numpy(int).sum(axis=1) == 1).all()


def test_the_global_random_state_is_neither_read_nor_changed():
    from sklearn.tree import DecisionTreeRegressor

    X = numbers(0, 150)
    model = DecisionTreeRegressor().fit(X, y := margin(X) + np.sin(np.arange(150)) * 3)
    found = []
    for seed in (1, 2):
        np.random.seed(seed)  # noqa: NPY002
        found.append(tabtta.wrap(model, X, y).predict(X))
        assert np.random.random() == np.random.RandomState(seed).random()  # noqa: NPY002
    np.testing.assert_array_equal(*found)
