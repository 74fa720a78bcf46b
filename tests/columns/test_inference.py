import numpy as np
import pandas as pd
import pytest
from samples import HOME, JOB, mixed

from tabtta.columns.inference import Declared, infer_schema
from tabtta.columns.schema import Category, Dummies, Numeric
from tabtta.columns.statistics import MAX_VALUES, suspected_codes
from tabtta.columns.table import as_table
from tabtta.noise.law import Copier, Noise


def schema_of(X, weight=None, **declared):
    return infer_schema(as_table(X), weight, Declared(**declared))


def groups(schema):
    dummies = (v for v in schema.variables if isinstance(v, Dummies))
    return {frozenset(schema.names[j] for j in v.columns) for v in dummies}


def copies_of(schema, X):
    return Copier(Noise(schema, np.full(len(schema.variables), 0.9)), 20)(as_table(X))


def test_each_column_gets_its_kind_or_a_reason():
    schema = schema_of(mixed().assign(same=7, nothing=np.nan, key=2**60 + np.arange(400) * 999))
    kinds = {frozenset(schema.names[j] for j in v.columns): type(v) for v in schema.variables}
    assert kinds == {
        **{frozenset([name]): Numeric for name in ("amount", "ratio", "late", "children")},
        frozenset(["age", "age_again"]): Numeric,
        **{frozenset([name]): Category for name in ("city", "grade")},
        **{frozenset(group): Dummies for group in (HOME, JOB, ["flag"], ["phone"])},
    }
    assert dict(schema.unchanged) == {
        "opened": "dates",
        "note": "free text or identifiers",
        "same": "constant",
        "nothing": "constant",
        "key": "integers too large to move exactly",
    }


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("layout", ["named", "numbered", "shuffled"])
def test_one_hot_groups_are_found_from_the_data(layout, drop_first):
    rng = np.random.default_rng(0)
    raw = pd.DataFrame({name: rng.choice(k, 600) for name, k in zip("abcd", (3, 7, 2, 12))})  # noqa: B905
    X = pd.get_dummies(raw, columns=list(raw), drop_first=drop_first)
    X = X[rng.permutation(X.columns)] if layout == "shuffled" else X
    names = list(X) if layout == "named" else [f"x{j}" for j in range(X.shape[1])]
    expected = {frozenset(n for n, c in zip(names, X, strict=True) if c[0] == s) for s in raw}
    assert groups(schema_of(X if layout == "named" else X.to_numpy())) == expected


def test_a_declared_group_needs_no_evidence():
    X = np.zeros((40, 30))
    X[0, 0] = X[1, 29] = 1
    assert groups(schema_of(X)) == {frozenset(["x0"]), frozenset(["x29"])}
    assert groups(schema_of(X, one_hot=[("rare", [0, 29])])) == {frozenset(["x0", "x29"])}


def test_two_groups_with_one_equal_column_both_stay_valid():
    rng = np.random.default_rng(0)
    raw = pd.DataFrame({name: rng.choice(list("xyz"), 300) for name in "ab"})
    raw[rng.random(300) < 0.2] = "unknown"
    X = pd.get_dummies(raw)
    copies = copies_of(schema_of(X), X)
    for stem in ("a_", "b_"):
        assert (copies.filter(like=stem).sum(axis=1) == 1).all()


def test_repeated_dummies_and_labels_move_together():
    X = mixed()[[*HOME, "city"]]
    X = X.assign(renter=X["home_rent"], town=X["city"])
    copies = copies_of(schema_of(X), X)
    assert copies["renter"].equals(copies["home_rent"])
    assert copies["town"].equals(copies["city"])
    assert (copies[HOME].sum(axis=1) == 1).all()


@pytest.mark.parametrize("in_training", [False, True])
def test_a_special_code_in_a_one_hot_group_stays(in_training):
    X = mixed()[HOME].astype(int).reset_index(drop=True)
    coded = X.mask(pd.Series(X.index < 40), -9, axis=0)
    schema = schema_of(coded if in_training else X, special=dict.fromkeys(range(3), (-9,)))
    totals = copies_of(schema, coded).sum(axis=1).to_numpy().reshape(20, -1)
    assert (totals[:, :40] == -27).all()
    assert (totals[:, 40:] == 1).all()


def test_a_special_fraction_is_recognised_in_single_precision():
    X = np.array([[-999.99], [1], [2], [3]] * 5, np.float32)
    copies = copies_of(schema_of(X, special={0: [-999.99]}), X)
    np.testing.assert_array_equal(copies < 0, np.tile(X < 0, (20, 1)))


def test_excluding_one_dummy_holds_its_whole_group():
    schema = schema_of(mixed()[HOME], fixed={1: "excluded"})
    assert not schema.variables
    assert dict(schema.unchanged)["home_own"] == "moves only together with home_rent"


def test_weights_count_as_repeated_rows():
    X = mixed().drop(columns="note")
    weight = np.random.default_rng(0).integers(0, 4, len(X))
    weighted, repeated = schema_of(X, weight * 1.0), schema_of(X.loc[X.index.repeat(weight)])
    for one, other in zip(weighted.variables, repeated.variables, strict=True):
        for field in ("values", "mass", "std") if isinstance(one, Numeric) else ("frequencies",):
            np.testing.assert_allclose(getattr(one, field), getattr(other, field), rtol=1e-9)


def test_a_long_column_keeps_its_ends_and_its_frequent_values():
    x = np.random.default_rng(0).normal(size=20_000)
    x[:200] = 0.123
    (variable,) = schema_of(x[:, None]).variables
    assert len(variable.values) <= MAX_VALUES
    assert {x.min(), x.max(), 0.123} <= set(variable.values) <= set(x)
    assert variable.mass.sum() == pytest.approx(1)
    assert variable.std == pytest.approx(x.std())


@pytest.mark.parametrize(
    ("extra", "expected"),
    [([96, 98], (96, 98)), ([-9, -8], (-9, -8)), ([9999], (9999,)), ([450], ()), ([], ())],
)
def test_codes_that_stand_apart_are_suspected(extra, expected):
    x = np.concatenate([np.arange(300) % 30, [30], np.repeat(extra, 10)])
    assert suspected_codes(schema_of(x[:, None]).variables[0]) == expected


def test_a_group_that_is_held_fixed_is_still_known_as_a_group():
    dummies = np.eye(3)[np.arange(60) % 3]
    declared = Declared(one_hot=[("home", [0, 1, 2])], fixed={1: "excluded"})
    schema = infer_schema(as_table(dummies), None, declared)
    assert (schema.variables, schema.fixed_groups) == ((), (("home", (0, 1, 2)),))
