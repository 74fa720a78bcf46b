"""The columns of an explanation: the raw ones, with each one-hot group taken as one."""

from collections import Counter

import numpy as np
import pandas as pd

from tabtta._utils.typing import Array
from tabtta.columns.schema import Dummies, Schema
from tabtta.columns.table import Table

UNTRACED = "(columns that noise leaves fixed)"


class Groups:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        tied = [(v.name, v.columns) for v in schema.variables if isinstance(v, Dummies)]
        tied += schema.fixed_groups
        found: dict[int, tuple[str, tuple[int, ...]]]
        found = {j: (name, (j,)) for j, name in enumerate(schema.names)}
        found |= {j: each for each in tied if len(each[1]) > 1 for j in each[1]}
        places = {each: place for place, each in enumerate(dict.fromkeys(found.values()))}
        self.of_column: Array = np.array([places[each] for each in found.values()])
        self.columns = [columns for _, columns in places]
        # A group's name is made up, so another column may have it too.
        uses = Counter(name for name, _ in places)
        self.names = [
            name if uses[name] == 1 else " / ".join(schema.names[j] for j in columns)
            for name, columns in places
        ]
        # Some steps' features can only be traced to the columns that never move, as a whole.
        reasons = dict(schema.unchanged)
        fixed = [
            j for j, name in enumerate(schema.names) if reasons.get(name, "constant") != "constant"
        ]
        places_of_fixed = set(self.of_column[fixed].tolist())
        self.untraced: int = places_of_fixed.pop() if len(places_of_fixed) == 1 else len(places)

    def __len__(self) -> int:
        return len(self.columns)

    def cells(self, table: Table) -> pd.DataFrame:
        """What the rows hold. A one-hot group holds the name of the column that is set."""
        cells: dict[str, Array] = {}
        for name, columns in zip(self.names, self.columns, strict=True):
            cells[name] = cells_of(table, self.schema, columns[0])
            if len(columns) > 1 and cells[name].dtype != object:
                bits = table.numbers(columns)
                if (np.isin(bits, (0, 1)) | np.isnan(bits)).all():
                    labels = np.array([*(self.schema.names[j] for j in columns), None], object)
                    is_set = bits == 1
                    cells[name] = labels[np.where(is_set.any(axis=0), is_set.argmax(axis=0), -1)]
        return pd.DataFrame(cells)


def cells_of(table: Table, schema: Schema, j: int) -> Array:
    """One column, as numbers if it had them at fit, and otherwise as objects."""
    if schema.columns[j].dtype in ("float", "integer", "boolean"):
        return np.asarray(table.numbers([j])[0])
    if schema.columns[j].dtype == "other":
        return np.full(len(table), None)
    codes, labels = table.labels(j)
    return np.array(labels, object)[codes]
