"""Where fixed cells land among a model's features, and how a tree can tell them from the rest."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from tabtta._utils.jit import ragged
from tabtta._utils.typing import Array
from tabtta.columns.schema import Category
from tabtta.columns.synthetic import rows_with
from tabtta.engines.baked.thresholds import FAR
from tabtta.engines.feature_map import FeatureMap
from tabtta.preprocessing.lineage import FeatureOrigin
from tabtta.preprocessing.origins import origins
from tabtta.preprocessing.pipelines import transform


class FixedCells(NamedTuple):
    """For each feature of a booster, which cells keep the model's own route.

    Mostly the value tells: the *edges* bound stretches ``(a, b]`` that hold the fixed values and no
    training value. Where steps give a fixed cell a movable one's value, as an imputer does, the
    trees need one more feature, a *flag* that is 1 where the raw cell can move.
    """

    flag: Array  # the flag's feature, or -1
    whole: Array  # with no flag: every cell moves, for NaN stands for one of the levels
    edges: Array
    edge_starts: Array
    values: Array  # with a flag: the feature's values at fixed cells; none if they can be any
    value_starts: Array


def find_fixed_cells(feature_map: FeatureMap) -> tuple[FixedCells, list[int]]:
    """Also gives the raw column of each flag. The flags follow the model's own features."""
    trees, n_features = feature_map.trees, feature_map.model.n_features
    variables: dict[int, Any] = {
        f: feature_map.schema.variables[feature_map.variable_of[f]] for f in feature_map.images
    }
    by_set = set(trees.feature[trees.category_set >= 0].tolist())
    listed = [f in variables and not isinstance(variables[f], Category) for f in range(n_features)]
    values = fixed_values(feature_map, np.array(listed))
    if feature_map.steps and any(isinstance(each, Category) for each in variables.values()):
        for f, origin in enumerate(origins(feature_map.steps, feature_map.schema)):
            if f in variables and not listed[f]:
                values[f] = _when_cold(origin, variables[f], feature_map.images[f])
    flagged, whole = np.zeros(n_features, bool), np.zeros(n_features, bool)
    edges: list[Any] = [()] * n_features
    for f, variable in variables.items():
        image, codes = feature_map.images[f], values[f][~np.isnan(values[f])]
        if feature_map.steps and (not listed[f] or f in by_set or np.isnan(image).any()):
            flagged[f] = True
        elif not listed[f]:
            edges[f] = _between_levels(np.unique(image[~np.isnan(image)]))
        elif np.isnan(image).any():
            whole[f] = True
        else:
            among = codes[(image.min() <= codes) & (codes <= image.max())]
            hidden = not np.isin(among.astype(np.float32), np.float32(variable.special)).all()
            flagged[f] = bool(feature_map.steps) and (hidden or np.isin(among, image).any())
            edges[f] = _around_codes(codes, image, feature_map.is_numeric[f])
    columns = np.unique(feature_map.column_of[flagged])
    flag = np.where(flagged, n_features + np.searchsorted(columns, feature_map.column_of), -1)
    return FixedCells(flag, whole, *ragged(edges), *ragged(values)), columns.tolist()


def _when_cold(origin: FeatureOrigin, variable: Category, image: Array) -> Array:
    """A dummy's other value, if only a movable level can set it. Otherwise nothing."""
    hot, unknown = image == 1, np.zeros(0)
    if not origin.path or hot.sum() != 1 or type(origin.path[-1].step) is not OneHotEncoder:
        return unknown
    *before, last = origin.path
    level, rare = variable.levels[hot.argmax()], getattr(last.step, "infrequent_categories_", None)
    if rare and rare[last.position] is not None and level in rare[last.position].tolist():
        return unknown
    for stage in before:
        if type(stage.step) is not SimpleImputer or stage.step.statistics_[stage.position] == level:
            return unknown
    return np.asarray(image[~hot][:1])


def _around_codes(codes: Array, image: Array, with_infinities: bool) -> Array:
    """A code among the training values is fixed alone. One beyond them takes all that lies past
    the halfway point with it, since telling those values apart would double the branches.
    """
    low, high, far = image.min(), image.max(), FAR if with_infinities else np.inf
    among = codes[(low <= codes) & (codes <= high)]
    room = np.maximum(2 * np.abs(np.spacing(among.astype(np.float32))), 1e-30)
    floor = ((codes[codes < low] + low) / 2).max(initial=-far)
    ceiling = ((codes[codes > high] + high) / 2).min(initial=far)
    inner = np.column_stack([among - room, among + room]).ravel()
    return np.sort(np.concatenate([[floor], inner, [ceiling]]))


def _between_levels(levels: Array) -> Array:
    """All is fixed but the levels. Whole numbers that follow each other count as one stretch."""
    room = 0.5 if (levels % 1 == 0).all() else np.diff(levels).min(initial=1) / 1024
    edges, times = np.unique([levels - room, levels + room], return_counts=True)
    return np.asarray(edges[times == 1])


def fixed_values(feature_map: FeatureMap, wanted: Array) -> list[Array]:
    """For each wanted feature, its values at missing and special cells, in order with NaN last."""
    schema, columns = feature_map.schema, set(feature_map.column_of[wanted].tolist())
    found: list[list[float]] = [[] for _ in wanted]
    states = {
        j: (np.nan, *variable.special)
        for variable in schema.variables
        if not isinstance(variable, Category)
        for j in variable.columns
        if j in columns
    }

    pending = [
        {j: values[i] for j, values in states.items() if i < len(values)}
        for i in range(max(map(len, states.values()), default=0))
    ]
    while pending:
        cells = pending.pop()
        probe = rows_with(schema, {j: np.array([x]) for j, x in cells.items()}, 1)
        try:
            with warnings.catch_warnings(action="ignore"):
                row = feature_map.model.encode(transform(feature_map.steps, probe))[0]
        except (ValueError, TypeError):  # the model refuses one of these, so no row will bring it
            if len(items := list(cells.items())) > 1:
                pending += [dict(items[::2]), dict(items[1::2])]
            continue
        for f in np.flatnonzero(wanted & np.isin(feature_map.column_of, list(cells))):
            found[f].append(row[f])
    return [np.unique(values) for values in found]
