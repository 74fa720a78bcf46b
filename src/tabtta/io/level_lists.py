"""Which columns a model met as pandas categories, if it keeps their levels but not their names.

The lists are in the order of the columns. An ordered category is not even among the model's
categorical features, so the table has to show which column it is.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tabtta.io.labelled import LabelledReader
from tabtta.io.tables import Chunk, ColumnSpec
from tabtta.io.tables.source import listing
from tabtta.libraries import library_of
from tabtta.libraries.base import Adapter
from tabtta.models.hints import follow_all


def with_unplaced_levels(
    model: Any,
    names: Sequence[str],
    specs: dict[str, ColumnSpec],
    chunk: Chunk,
    reader: LabelledReader,
) -> dict[str, ColumnSpec]:
    """`specs` is by the table's names, in the order of the model's `names`."""
    specs, in_table = dict(specs), list(specs)
    for step, inputs in follow_all(model, names, len(names)).visits:
        library = library_of(step)
        if not (lists := library.unplaced_levels()):
            continue
        columns = {i: in_table[s.column] for i, s in enumerate(inputs) if s and s.may_be_raw}
        direct = {i for i, source in enumerate(inputs) if source and not source.path}
        declared = set(library.categories())
        tries = _candidates(library, declared, columns, chunk, reader)
        found = next((each for each in tries if len(each) == len(lists)), None)
        if found is None and inputs and len(direct) == len(inputs):
            raise ValueError(
                f"the model was fitted on {len(lists)} pandas categories and does not say which "
                f"columns they are; name them with --categorical (it may be any of "
                f"{listing([columns[i] for i in sorted(tries[-1])]) or 'the columns'})"
            )
        levels = dict(zip(sorted(found), lists, strict=True)) if found else {}
        for i, name in columns.items() if found else ():
            if i in levels and i in direct:
                specs[name] = ColumnSpec("category", tuple(levels[i]), ordered=i not in declared)
            elif i in levels:
                specs[name] = replace(specs[name], likely=(*levels[i],), ordered=i not in declared)
            elif i in declared & direct:  # whole numbers, named as categorical at fit
                specs[name] = ColumnSpec("integer")
    return specs


def _candidates(
    library: Adapter,
    declared: set[int],
    columns: dict[int, str],
    chunk: Chunk,
    reader: LabelledReader,
) -> list[set[int]]:
    """Sets of features that may be the categories, the likeliest first and the widest last."""
    ranges, lists = library.feature_ranges(), library.unplaced_levels()
    sure: set[int] = set()
    fitting: set[int] = set()
    for i, name in columns.items():
        low, top = ranges.get(i, (0, 0))  # a feature of no use in training has none
        is_code = i in declared or (low >= 0 and low % 1 == top % 1 == 0)
        if reader.converter.infer(chunk, name) == "string":
            sure.add(i)
        elif is_code and name not in reader.numeric:
            long_enough = (levels for levels in lists if top < len(levels))
            if any(reader.converter.holds_levels(chunk, name, levels) for levels in long_enough):
                (sure if name in reader.categorical else fitting).add(i)
    return [
        sure | more for more in (declared & fitting, fitting, declared, set(), declared | fitting)
    ]
