"""Holding a reading against the library's own predictions, on the rows most likely to differ."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse

from tabtta._utils.typing import Array
from tabtta.columns.matrix import (
    category_positions,
    is_frame,
    is_pandas_dataframe,
    is_pyarrow_table,
)
from tabtta.libraries import library_of
from tabtta.trees.flat import TreeModel, Trees, UnsupportedModel
from tabtta.trees.walk import find_leaves, predict_raw

_TOLERANCE = 1e-5
_CANDIDATE_ROWS = 2048
_PLAIN_ROWS = 48
_AIMED_SPLITS = 24  # six rows each
_SCATTERED_ROWS = 64
_SCATTERED_CELLS = 16

_Edits = dict[int, dict[int, float]]  # column, then row: the new value


def check_trees(model: TreeModel, estimator: Any, sample: Any) -> None:
    """Raise `UnsupportedModel` unless the trees give the estimator's own raw output.

    The rows come from `sample`, which is input as the estimator takes it: some as they are, and
    copies with values at and beside thresholds, at zero, and missing.
    """
    if not is_frame(sample):
        sample = csr_matrix(sample) if issparse(sample) else np.asarray(sample)
    if sample.shape[0] == 0:
        raise ValueError("sample has no rows; pass at least one.")
    own_output = library_of(estimator).raw_output
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            plain = _plain_rows(model, sample)
            tables = [plain, _probes(model, plain)]
            outputs = [(model.encode(table), own_output(table)) for table in tables]
        except Exception as error:  # each library has error classes of its own
            reason = str(error).partition("\n")[0]
            raise UnsupportedModel(
                f"its trees could not be checked on these rows ({reason})"
            ) from error
    for features, own in outputs:
        _compare(predict_raw(model.trees, features), own.reshape(len(own), -1))


def _compare(read: Array, own: Array) -> None:
    if read.shape != own.shape:
        raise UnsupportedModel(f"it has {own.shape[1]} outputs, but its trees give {read.shape[1]}")
    gap = np.abs(read - own)
    # A float32 sum errs by the size of its terms, so a column's largest output sets the scale.
    if not (gap <= _TOLERANCE * np.abs(own).max(axis=0, initial=1.0)).all():
        raise UnsupportedModel(
            f"its trees, as read, differ from its own output by up to {gap.max():.2g}"
        )


def _spread(n_rows: int, at_most: int) -> Array:
    return np.linspace(0, n_rows - 1, min(n_rows, at_most)).astype(np.int64)


def _take(table: Any, rows: Array) -> Any:
    return table.take(rows) if is_frame(table) and hasattr(table, "take") else table[rows]


def _plain_rows(model: TreeModel, sample: Any) -> Any:
    """Rows from all over the sample, with some in which the model finds something missing."""
    if issparse(sample):
        return sample[_spread(sample.shape[0], _PLAIN_ROWS)]
    candidates = _take(sample, _spread(sample.shape[0], _CANDIDATE_ROWS))
    gaps = np.isnan(model.encode(candidates))
    with_gaps = np.unique(gaps.argmax(axis=0))[: _PLAIN_ROWS // 3]
    others = _spread(len(gaps), _PLAIN_ROWS - len(with_gaps))
    return _take(candidates, np.union1d(with_gaps, others))


def _probes(model: TreeModel, plain: Any) -> Any:
    trees, rng = model.trees, np.random.default_rng(0)
    if model.inputs is not None and isinstance(plain, np.ndarray):
        plain = plain.astype(object)  # integer levels must not become floats
    features = model.encode(plain)
    labelled = set(category_positions(plain))
    takes_nan = _takes_nan(model, plain)
    is_other_frame = is_frame(plain) and not is_pandas_dataframe(plain)
    sources: list[int] = []
    edits: _Edits = {}

    def edit(node: int, variant: int) -> None:
        """Change the newest row at one split."""
        j = int(trees.feature[node])
        if not 0 <= j < plain.shape[1]:  # a leaf, or a feature derived from categories
            return
        value = _values_around(trees.threshold[node])[variant]
        if np.isnan(value):
            allowed = takes_nan and (j not in labelled or is_pandas_dataframe(plain))
        else:
            allowed = np.isfinite(value) and trees.category_set[node] < 0 and j not in labelled
        # LightGBM reads the least of values as zero in some containers, which differ by release.
        if allowed and not (0 < abs(value) < 1e-30 and is_other_frame):
            edits.setdefault(j, {})[len(sources) - 1] = value

    # A split on a row's own path is sure to be reached.
    aimed = rng.integers(trees.n_trees, size=_AIMED_SPLITS)
    leaves = find_leaves(trees, features, aimed)
    for k, tree in enumerate(aimed):
        row = k % len(features)
        node = rng.choice(_path(trees, tree, leaves[row, k]))
        for variant in range(6):
            sources.append(row)
            edit(int(node), variant)
    for k in range(_SCATTERED_ROWS):
        sources.append(k % len(features))
        for node in rng.integers(trees.n_nodes, size=2 * _SCATTERED_CELLS):  # half are leaves
            edit(node, int(rng.integers(6)))
    return _edited(_take(plain, np.array(sources)), edits)


def _values_around(threshold: float) -> list[float]:
    if not abs(threshold) < np.finfo(np.float32).max:
        return [np.inf, np.inf, np.inf, np.inf, 0.0, np.nan]
    single = np.float32(threshold)
    below, above = np.nextafter(single, np.array([-np.inf, np.inf], np.float32)).tolist()
    return [threshold, np.nextafter(threshold, np.inf), below, above, 0.0, np.nan]


def _path(trees: Trees, tree: int, leaf: int) -> list[int]:
    """The splits above a leaf; the leaf itself if it is the root."""
    root = int(trees.offsets[tree])
    path, node = [], int(leaf)
    while node > root:
        is_parent = (trees.left[root:node] == node) | (trees.right[root:node] == node)
        node = root + int(is_parent.argmax())
        path.append(node)
    return path or [root]


def _takes_nan(model: TreeModel, plain: Any) -> bool:
    probe = _edited(plain, {0: {0: np.nan}}) if not category_positions(plain) else plain
    try:
        model.encode(probe)
    except ValueError:
        return False
    return True


def _edited(table: Any, edits: _Edits) -> Any:
    """A copy in the same container. Edited columns of numbers become float64."""
    if issparse(table):
        stored = table.tocoo()
        entries = dict(zip(zip(stored.row, stored.col, strict=True), stored.data, strict=True))
        entries |= {(row, j): value for j in edits for row, value in edits[j].items()}
        places = np.array(list(entries), np.int32).reshape(-1, 2).T
        return csr_matrix((list(entries.values()), tuple(places)), table.shape, np.float64)
    if not is_frame(table):
        table = table.astype(np.float64 if table.dtype.kind in "biuf" else object)
        for j, cells in edits.items():
            table[list(cells), j] = list(cells.values())
        return table
    if is_pandas_dataframe(table):
        table = table.reset_index(drop=True)
        for j, cells in edits.items():
            table.isetitem(j, _edited_pandas_column(table.iloc[:, j], cells))
        return table
    import pyarrow as pa

    arrow = table if is_pyarrow_table(table) else table.to_arrow()
    for j, cells in edits.items():
        column, name = arrow.column(j), arrow.column_names[j]
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            continue
        values = column.cast("float64", safe=False).to_pylist()
        edited = pa.array([cells.get(row, value) for row, value in enumerate(values)], pa.float64())
        arrow = arrow.set_column(j, name, edited)
        if not is_pyarrow_table(table):
            table = table.with_columns(type(table)({name: edited}))
    return arrow if is_pyarrow_table(table) else table


def _edited_pandas_column(column: Any, cells: dict[int, float]) -> Any:
    if np.isnan(list(cells.values())).all() and column.dtype.kind not in "biuf":
        return column.mask(column.index.isin(list(cells)))
    values = column.to_numpy(np.float64, na_value=np.nan, copy=True)
    values[list(cells)] = list(cells.values())
    return values
