"""The features that CatBoost derives from categories, each a look-up in a hash table.

A table's key is a hash of its *elements*: whole levels, and bits that say whether a number is above
a border or a level is a given one. A one-hot feature is a table with one such bit.
"""

from typing import Any, NamedTuple

import numpy as np

from tabtta._utils.jit import kernel
from tabtta._utils.typing import Array
from tabtta.trees.flat import UnsupportedModel

LEVEL, ABOVE, EQUALS = range(3)
ELEMENT = np.dtype([("kind", "i4"), ("column", "i4"), ("nan_above", "?"), ("value", "f8")], True)
# A key sits in one of two slots (cuckoo hashing), so a look-up has no loop and no branch.
TABLE = np.dtype([("start", "u8"), ("bits", "u8"), ("first", "u8"), ("second", "u8")])
Element = tuple[int, int, bool, float]

_MULTIPLIER, _VACANT = np.uint64(0x4906BA494954CB65), 2**64 - 1  # both are CatBoost's
_1, _64 = np.uint64(1), np.uint64(64)


class Statistics(NamedTuple):
    elements: Array
    members: Array  # (tables, most elements): each table's elements, and then -1
    tables: Array
    keys: Array
    table_of: Array  # this and the next are by derived feature, in the tables' order
    value_start: Array
    values: Array  # float32: one for each slot, and a last for a key that training never saw


class Columns:
    """Where a model's numbers and categories are in its input."""

    def __init__(self, info: Any) -> None:
        self._numbers = info.get("float_features", [])
        self.labelled = [
            each["flat_feature_index"] for each in info.get("categorical_features", [])
        ]
        every = [*self._numbers, *info.get("categorical_features", [])]
        self.names = [
            f.get("feature_id", "") for f in sorted(every, key=lambda f: f["flat_feature_index"])
        ]

    def element(self, told: Any) -> Element:
        """From a split on a number or on one level, or from a part of a combination."""
        if "float_feature_index" in told:
            number = self._numbers[told["float_feature_index"]]
            nan_above = number["nan_value_treatment"] == "AsTrue"
            return ABOVE, number["flat_feature_index"], nan_above, float(np.float32(told["border"]))
        column = self.labelled[told["cat_feature_index"]]
        return (
            (EQUALS, column, False, told["value"]) if "value" in told else (LEVEL, column, False, 0)
        )


def read_statistics(model: Any, columns: Columns) -> tuple[Statistics, list[int]]:
    """Also gives the derived feature of each split, in the order in which the model numbers them.

    That order is: each border of each number, the one-hot levels, each border of each statistic.
    """
    info, builder = model["features_info"], _Builder()
    derived = [-1 for number in info.get("float_features", []) for _ in number["borders"] or ()]
    for place, feature in enumerate(info.get("categorical_features", [])):
        for value in feature.get("values", ()):
            element = columns.element({"cat_feature_index": place, "value": value})
            builder.add_table([element], np.array([mix(np.uint64(0), 1)], np.uint64))
            derived.append(builder.add_feature(np.array([1, 0], np.float32)))

    statistics, features = info.get("ctrs", []), {}
    sharing: dict[str, list[int]] = {}
    for i, statistic in enumerate(statistics):
        sharing.setdefault(statistic["identifier"], []).append(i)
    for identifier, group in sharing.items():
        table = model["ctr_data"][identifier]
        entries = np.array(table["hash_map"], object).reshape(-1, table["hash_stride"])
        keys = np.array(list(map(int, entries[:, 0])), np.uint64)
        counts = entries[keys != _VACANT, 1:].astype(np.float64)
        counts = np.vstack([counts, np.zeros(counts.shape[1])])
        builder.add_table(
            list(map(columns.element, statistics[group[0]]["elements"])), keys[keys != _VACANT]
        )
        for i in group:
            features[i] = builder.add_feature(
                _values(statistics[i], counts, table["counter_denominator"])
            )
    derived += [features[i] for i, each in enumerate(statistics) for _ in each["borders"]]
    return builder.finish(), derived


def _values(statistic: Any, counts: Array, n_counted: int) -> Array:
    """A smoothed share, in single precision and in CatBoost's own order of operations."""
    kind, k, total = statistic["ctr_type"], statistic["target_border_idx"], counts.sum(axis=1)
    if kind == "Borders":
        part = counts[:, k + 1 :].sum(axis=1)
    elif kind == "Buckets":
        part = counts[:, k]
    elif kind in ("Counter", "FeatureFreq"):
        part, total = counts[:, 0], np.full(len(counts), n_counted)
    elif kind in ("BinarizedTargetMeanValue", "FloatTargetMeanValue"):
        part, total = counts.T
    else:
        raise UnsupportedModel(f"its statistics of the kind {kind} are not known")
    names = "prior_numerator", "prior_denomerator", "shift", "scale"  # spelt so in the file
    above, below, shift, scale = (np.float32(statistic[name]) for name in names)
    share = (part.astype(np.float32) + above) / (total.astype(np.float32) + below)
    return np.asarray((share + shift) * scale)


class _Builder:
    def __init__(self) -> None:
        self.elements: dict[Element, int] = {}
        self.members: list[list[int]] = []
        self.tables: list[tuple[int, ...]] = []
        self.keys, self.values = [np.zeros(0, np.uint64)], [np.zeros(0, np.float32)]
        self.table_of: list[int] = []
        self.n_slots, self.random = 0, np.random.default_rng(0)

    def add_table(self, elements: list[Element], keys: Array) -> None:
        self.members.append([self.elements.setdefault(e, len(self.elements)) for e in elements])
        if len(np.unique(keys)) < len(keys):
            raise UnsupportedModel("a table of its statistics repeats a key")
        bits, tries = (len(keys) * 9 // 4 + 1).bit_length(), 0
        while True:
            first, second = self.random.integers(2**64, size=2, dtype=np.uint64) | _1
            # The last slot is for every key that is not found.
            self.entry = np.full((1 << bits) + 1, len(keys))
            if _place(keys, np.uint64(bits), first, second, self.entry):
                break
            tries += 1
            bits += tries % 4 == 0
        self.tables.append((self.n_slots, bits, first, second))
        self.keys.append(np.append(keys, np.uint64(_VACANT))[self.entry[:-1]])
        self.n_slots += 1 << bits

    def add_feature(self, values: Array) -> int:
        """A value for each key of the newest table, and then one for all others."""
        self.table_of.append(len(self.tables) - 1)
        self.values.append(values[self.entry])
        return len(self.table_of) - 1

    def finish(self) -> Statistics:
        members = np.full((len(self.members), max(map(len, self.members), default=1)), -1, np.int32)
        for row, elements in zip(members, self.members, strict=True):
            row[: len(elements)] = elements
        return Statistics(
            np.array(list(self.elements), ELEMENT), members, np.array(self.tables, TABLE),
            np.concatenate(self.keys), np.array(self.table_of, np.int32),
            np.cumsum(list(map(len, self.values)))[:-1], np.concatenate(self.values),
        )  # fmt: skip


@kernel
def _place(keys: Array, bits: np.uint64, first: np.uint64, second: np.uint64, entry: Array) -> bool:
    """Give each key a slot, and move the one that is there to its other. False if that cycles."""
    for i in range(len(keys)):
        moving, slot = i, keys[i] * first >> (_64 - bits)
        for _ in range(256):
            moving, entry[slot] = entry[slot], moving
            if moving == len(keys):
                break
            usual = keys[moving] * first >> (_64 - bits)
            slot = keys[moving] * second >> (_64 - bits) if slot == usual else usual
        else:
            return False
    return True


@kernel
def mix(key: np.uint64, element: int | np.int64) -> np.uint64:
    """The key after one more element: a bit, or a level's hash with its sign extended."""
    return np.uint64(_MULTIPLIER * (key + _MULTIPLIER * np.uint64(np.int64(element))))


@kernel
def find_slots(table: Any, stored: Array, keys: Array, n: int) -> None:
    """Replace the first n keys with their slots in the table."""
    start, first, second = table.start, table.first, table.second
    shift, absent = _64 - table.bits, _1 << table.bits
    for i in range(n):
        key = keys[i]
        a, b = key * first >> shift, key * second >> shift
        in_a, in_b = np.uint64(stored[start + a] == key), np.uint64(stored[start + b] == key)
        slot = absent + in_b * (b - absent)
        keys[i] = slot + in_a * (a - slot)


@kernel
def derive(statistics: Statistics, inputs: Array, out: Array) -> None:
    """Fill ``out`` (derived features, rows) from ``inputs`` (columns, rows)."""
    n = inputs.shape[1]
    keys, current = np.empty(n, np.uint64), -1
    for feature, table in enumerate(statistics.table_of):
        if table != current:
            current, keys[:] = table, 0
            for member in statistics.members[table]:
                if member < 0:
                    break
                element = statistics.elements[member]
                for i, x in enumerate(inputs[element.column]):
                    if element.kind == ABOVE:
                        x = 1.0 if x > element.value or (x != x and element.nan_above) else 0.0
                    elif element.kind == EQUALS:
                        x = 1.0 if x == element.value else 0.0
                    keys[i] = mix(keys[i], np.int64(x))
            find_slots(statistics.tables[table], statistics.keys, keys, n)
        values = statistics.values[statistics.value_start[feature] :]
        for i in range(n):
            out[feature, i] = values[keys[i]]
