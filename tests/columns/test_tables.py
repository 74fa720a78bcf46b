import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import ARRAYS, FRAMES, as_frame, mixed, numbers
from scipy import sparse

from tabtta.columns.inference import Declared, infer_schema
from tabtta.columns.synthetic import rows_with
from tabtta.columns.table import as_table
from tabtta.noise.law import Copier, Noise

CONTAINERS = FRAMES | ARRAYS


def copies_of(X):
    schema = infer_schema(as_table(X), None, Declared())
    return Copier(Noise(schema, np.full(len(schema.variables), 0.9)), 4)(as_table(X))


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_copies(container):
    frame = numbers().astype({"amount": np.float32})
    copies = as_frame(copies_of(CONTAINERS[container](frame)), list(frame))
    expected = copies_of(frame).to_numpy(float)
    np.testing.assert_array_equal(
        copies.astype("Float64").to_numpy(float, na_value=np.nan), expected
    )


@pytest.mark.parametrize("container", CONTAINERS)
def test_only_equal_rows_share_an_identity(container):
    frame = (mixed if container in FRAMES else numbers)(n=20).iloc[[*range(20), 3, 11]]
    identities = as_table(CONTAINERS[container](frame)).row_identities()
    assert identities.tolist() == [*range(20), 3, 11]


@pytest.mark.parametrize("container", CONTAINERS)
def test_made_up_rows_have_the_kinds_of_the_real_ones(container):
    table = as_table(CONTAINERS[container]((mixed if container in FRAMES else numbers)()))
    made_up = as_table(rows_with(infer_schema(table, None, Declared()), {}, 2))
    assert made_up.container == table.container
    assert [c.dtype for c in made_up.columns()] == [c.dtype for c in table.columns()]


@pytest.mark.parametrize("convert", [pa.table, lambda c: pl.from_arrow(pa.table(c))])
def test_unusual_arrow_types_survive(convert):
    n = 30
    X = convert(
        {
            "money": pa.array([Decimal(i) / 4 for i in range(n)], pa.decimal128(9, 2)),
            "gaps": pa.array([float("nan"), None, *range(n - 2)], pa.float32()),
            "level": pa.array(["a", "b", None] * 10).dictionary_encode(),
            "day": [datetime.date(2020, 1, 1 + i) for i in range(n)],
            "zoned": pa.array(range(n), pa.timestamp("ms", "UTC")),
            "nested": [[i, i] for i in range(n)],
            "nothing": pa.nulls(n),
        }
    )
    copies = copies_of(X)
    assert copies.schema == X.schema
    old, new = (t.to_arrow() if isinstance(t, pl.DataFrame) else t for t in (X, copies))
    for name in old.column_names:
        same = repr(new[name].to_pylist()) == repr(old[name].to_pylist() * 4)
        assert same == (name not in ("money", "gaps", "level")), name
    assert repr(new["gaps"].to_pylist()[n : n + 2]) == "[nan, None]"


def test_boxed_integers_stay_integers():
    X = pd.DataFrame({"bit": [0, 1, None] * 9, "count": list(range(27))}, dtype=object)
    assert {type(cell) for cell in copies_of(X).to_numpy().ravel()} == {int, type(None)}


def test_categories_that_are_not_labels_pass_through():
    X = pd.DataFrame({"band": pd.Categorical([b"a", b"b", b"c"] * 20), "x": range(60)})
    assert copies_of(X)["band"].equals(pd.concat([X["band"]] * 4, ignore_index=True))


def test_absent_entries_that_mean_missing_stay_absent_and_zeros_stay_stored():
    X = sparse.csr_matrix(([0.0, 1, 2, 3], ([0, 1, 2, 4], [0] * 4)), shape=(5, 1))
    table = as_table(X, absent_is_missing=True)
    schema = infer_schema(table, None, Declared(absent_is_missing=True))
    copies = Copier(Noise(schema, np.array([2.0])), 6)(table)
    assert np.diff(copies.indptr).tolist() == [1, 1, 1, 0, 1] * 6
