"""Compute the variants of the features with stock scikit-learn steps.

The original preprocessing runs untouched, beside 0/1 flags that say which cells are fixed. A
variant is `feature + sum(side * 2 * FAR * flag)`: the feature itself, to the bit, where no flag is
set. The steps are chosen so that skl2onnx converts them, short of very wide tables; it cannot
convert a ColumnTransformer that is not the first step.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

from tabtta.columns.matrix import column_names, is_pandas_dataframe
from tabtta.export.sklearn.splits import FAR, LEFT, RIGHT, Movable, Variant
from tabtta.preprocessing.lineage import FeatureOrigin

Steps = list[tuple[str, Any]]

_NO_CODE = 1_000_000  # what an ordinary number is encoded as; it must sort after every code
_MAX_DENSE_WEIGHTS = 4_000_000  # 32 MB
_SIDE = {LEFT: "left", RIGHT: "right"}


def as_floats(forest: Any) -> Any:
    """A step that takes what the forest takes and only turns it into an array of floats."""
    step = StandardScaler(with_mean=False, with_std=False)
    step.fit(np.zeros((1, forest.n_features_in_)))
    if hasattr(forest, "feature_names_in_"):
        step.feature_names_in_ = forest.feature_names_in_.copy()
    return step


def variant_steps(
    original: Steps,
    variants: Sequence[Variant],
    sources: Sequence[FeatureOrigin],
    columns: Mapping[int, Movable],
    labels: Sequence[Any],
) -> Steps:
    """Fitted steps from the raw table to the variants. `labels` are the table's column labels."""
    pushed = {sources[v.feature].column: sources[v.feature] for v in variants if v.is_pushed}
    flags, first_flag = _flags(original[0][1], columns, pushed, labels, by_code=True)
    n_flags = max(span.stop for span in flags.output_indices_.values())
    width = n_flags + len(sources)
    steps: Steps = [("prepare", FeatureUnion([("flags", flags), ("original", Pipeline(original))]))]

    copies = 1
    if any(variant.nan for variant in variants):
        # NaN would spread through the sum. A copy of the features for each side takes its place.
        fills = [
            (_SIDE[side], SimpleImputer(strategy="constant", fill_value=side * FAR))
            for side in (LEFT, RIGHT)
        ]
        steps.append(("fill", FeatureUnion(fills).fit(np.zeros((1, width)))))
        copies = 2

    weights = sparse.dok_array((len(variants), copies * width))
    for row, variant in enumerate(variants):
        weights[row, (variant.nan == RIGHT) * width + n_flags + variant.feature] = 1
        if variant.is_pushed:
            c = sources[variant.feature].column
            codes = variant.fixed or [0] * (len(columns[c].codes) if _is_number(columns[c]) else 0)
            for k, side in enumerate([*codes, variant.movable]):
                weights[row, first_flag[c] + k] = side * 2 * FAR
    names = _names(Pipeline(original), variants, sources, columns, labels)
    return [*steps, ("push", matrix_product(weights)), ("features", _naming(names))]


def beside_flags(
    steps: list[Any],
    columns: Mapping[int, Movable],
    sources: Mapping[int, FeatureOrigin],
    labels: Sequence[Any],
    output: Any,
) -> tuple[FeatureUnion, dict[int, str]]:
    """A step that gives the steps' features, like `output`, and then a flag for each column.

    A flag is 1 where the cell can move. Also gives each column's flag's name, in their order.
    """
    frame = "pandas" if is_pandas_dataframe(output) else "polars"
    container = "default" if column_names(output) is None else frame
    with config_context(transform_output=container):
        flags, first = _flags(
            steps[0], columns, {c: sources.get(c) for c in columns}, labels, False
        )
    taken, names = {str(name) for name in column_names(output) or ()}, {}
    for c in first:
        name = re.sub(r"\W", "_", columns[c].name) + "_movable"  # boosters refuse other characters
        while name in taken:
            name += "_"
        taken.add(name)
        names[c] = name
    flagging = Pipeline([("find", flags), ("name", _naming(list(names.values())))])
    union = FeatureUnion([("flags", flagging)], verbose_feature_names_out=False)
    union.set_output(transform=container)
    original = Pipeline([(f"step{i}", step) for i, step in enumerate(steps)])
    union.transformer_list.insert(0, ("original", original))
    return union, names


def matrix_product(weights: Any) -> Any:
    """A projection is the one stock transformer that does nothing but multiply by a matrix."""
    n_outputs, n_inputs = weights.shape
    dense = n_outputs * n_inputs <= _MAX_DENSE_WEIGHTS
    step = (
        GaussianRandomProjection(1, random_state=0)
        if dense
        else SparseRandomProjection(1, dense_output=True, random_state=0)
    ).fit(np.zeros((1, n_inputs)))
    step.components_ = weights.toarray() if dense else weights.tocsr()
    step.n_components = step.n_components_ = step._n_features_out = n_outputs
    return step


def _naming(names: list[str]) -> Any:
    """A step that changes nothing, and gives these names to the features."""
    # It wants a function of two arguments, and a lambda would not pickle. Of three arguments that
    # tie, as these do by not being callable, `min` returns the first.
    return FunctionTransformer(feature_names_out=partial(min, names, key=callable))


def _is_number(column: Movable) -> bool:
    return column.levels is None


def _flags(
    first_step: Any,
    movable: Mapping[int, Movable],
    sources: Mapping[int, FeatureOrigin | None],
    labels: Sequence[Any],
    by_code: bool,
) -> tuple[Any, dict[int, int]]:
    """A fitted transformer that flags the cells of `sources`' columns, and where their flags start.

    Each column gets a flag for a movable cell. With `by_code`, a column of numbers first gets one
    for each code.
    """
    columns = {c: movable[c] for c in sorted(sources)}
    expected = list(getattr(first_step, "feature_names_in_", range(len(labels))))
    position = {label: i for i, label in enumerate(expected)}
    named = hasattr(first_step, "feature_names_in_")
    where = {c: position[labels[c]] if named else c for c in columns}
    # skl2onnx finds a name among separate inputs, and a position also inside one matrix.
    key = {c: labels[c] for c in columns} if named and _selects(first_step) else where

    row: list[Any] = [FAR] * len(expected)
    branches, first_flag, n_flags = [], {}, 0
    numbers = [c for c, column in columns.items() if _is_number(column)]
    if numbers:
        codes = [np.nan_to_num(columns[c].codes, nan=FAR) for c in numbers]
        kinds = [[*range(len(each)), _NO_CODE] for each in codes]
        # The mean of the one row below is FAR; unlike a constant, a mean accepts integer columns.
        steps = make_pipeline(
            SimpleImputer(),
            OrdinalEncoder(
                categories=codes, handle_unknown="use_encoded_value", unknown_value=_NO_CODE
            ),
            OneHotEncoder(categories=kinds, sparse_output=False)
            if by_code
            else Binarizer(threshold=_NO_CODE - 0.5),
        )
        branches.append(("numbers", steps, [key[c] for c in numbers]))
        for c, each in zip(numbers, codes, strict=True):
            first_flag[c], n_flags = n_flags, n_flags + by_code * len(each) + 1
    for c, column in columns.items():
        if column.levels is not None:
            levels = _categories(column)
            row[where[c]] = levels[0]
            find = OrdinalEncoder(
                categories=[levels], handle_unknown="use_encoded_value", unknown_value=-1
            )
            steps = make_pipeline(*_as_text(levels, sources[c]), find, Binarizer(threshold=-0.5))
            branches.append((f"levels{c}", steps, [key[c]]))
            first_flag[c], n_flags = n_flags, n_flags + 1
    return ColumnTransformer(branches).fit(pd.DataFrame([row], columns=expected)), first_flag


def _as_text(levels: Any, source: FeatureOrigin | None) -> list[Any]:
    """An imputer, if the original has one: it lets text arrive as floats when all is missing."""
    first = source.path[0].step if source and source.path else None
    if levels.dtype != object or not pd.isna(getattr(first, "missing_values", 0)):
        return []
    no_level = max((str(level) for level in levels), key=len) + " (missing)"
    return [SimpleImputer(strategy="constant", fill_value=no_level)]


def _selects(step: Any) -> bool:
    if isinstance(step, ColumnTransformer):
        return any(np.asarray(taken).dtype.kind in "OU" for _, _, taken in step.transformers_)
    return False


def _categories(column: Movable) -> Any:
    levels = pd.Index(column.levels, tupleize_cols=False).unique()
    if levels.empty:
        raise ValueError(f"Column {column.name!r} cannot be exported: it has no levels to move.")
    return np.sort(levels.to_numpy()) if levels.dtype.kind in "biuf" else levels.to_numpy(object)


def _names(
    original: Any,
    variants: Sequence[Variant],
    sources: Sequence[FeatureOrigin],
    columns: Mapping[int, Movable],
    labels: Sequence[Any],
) -> list[str]:
    """A name for each variant, such as 'income [98 right, missing left]'."""
    try:
        bases = [name.rpartition("__")[2] for name in original.get_feature_names_out()]
    except AttributeError:  # a FunctionTransformer names nothing unless it is asked to
        bases = [labels[source.column] for source in sources]
    seen: Counter[str] = Counter()
    names = []
    for variant in variants:
        notes = [f"movable {_SIDE[variant.movable]}"] if variant.movable else []
        if variant.fixed:
            codes = columns[sources[variant.feature].column].codes
            notes += [
                f"{'missing' if np.isnan(code) else f'{code:.15g}'} {_SIDE[side]}"
                for code, side in zip(codes, variant.fixed, strict=True)
                if side
            ]
        if variant.nan:
            notes.append(f"NaN {_SIDE[variant.nan]}")
        name = str(bases[variant.feature])
        name += f" [{', '.join(notes)}]" if notes else ""
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names
