"""The raw column behind each feature: read off the steps where they are known, else probed."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tabtta.columns.schema import Schema
from tabtta.preprocessing.lineage import FeatureOrigin, Features, Stage, follow, trace
from tabtta.preprocessing.probing import Probe, unread_steps
from tabtta.preprocessing.steps import kind_of
from tabtta.preprocessing.tabulation import Tabulation
from tabtta.trees.flat import UnsupportedModel


def origins(steps: Sequence[Any], schema: Schema) -> list[FeatureOrigin]:
    """Raises `UnsupportedModel` unless each feature is a function of one raw column.

    The column is -1 where only columns that never move can change the feature.
    """
    names, n_columns = schema.names if schema.named else None, len(schema.columns)
    if not unread_steps(steps):
        return trace(steps, names, n_columns)
    probe, lineage = Probe(steps, schema), follow(steps, names, n_columns)
    n_features = len(probe.columns)
    read: Features = lineage.features or []
    read = read if len(read) == n_features else [None] * n_features

    # What a later scaler makes of a number cannot be tabulated, but it can be computed.
    n_head = 1 + max(i for i, step in enumerate(steps) if unread_steps([step]))
    sums = _sums(steps[n_head:], n_features)
    whole, head = Tabulation(probe, lineage, len(steps)), Tabulation(probe, lineage, n_head)

    found = []
    for f, (j, known, tail) in enumerate(zip(probe.columns.tolist(), read, sums, strict=True)):
        if known and all(stage.step is not None for stage in known.path):
            found.append(known)
            continue
        path: tuple[Stage, ...] = (Stage(whole, j, f),)
        if tail and j >= 0 and j not in whole.labelled:
            path = (Stage(head, j, tail.column), *tail.path)
        found.append(FeatureOrigin(j, bool(probe.ordered[f]), path))
    return found


def _sums(steps: Sequence[Any], n_features: int) -> Features:
    """The features that these last steps get from their input by arithmetic alone."""
    with suppress(UnsupportedModel):
        if steps and hasattr(steps[0], "n_features_in_"):
            sources = trace(steps, None, steps[0].n_features_in_)
            used = {id(stage.step): stage.step for source in sources for stage in source.path}
            plain = {key for key, step in used.items() if kind_of(step).arithmetic(step)}
            if len(sources) == n_features:
                paths = ((s, {id(stage.step) for stage in s.path}) for s in sources)
                return [source if path and path <= plain else None for source, path in paths]
    return [None] * n_features
