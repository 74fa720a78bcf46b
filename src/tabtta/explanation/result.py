"""What `explain` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from types import ModuleType
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import softmax

from tabtta._utils.typing import Array

Scale = Literal["margin", "average", "probability", "score", "votes", "value"]


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Shapley values of a wrapper's score. A row's values and base value add up to that score.

    Attributes
    ----------
    values : array (rows, columns), or (rows, columns, outputs) for several outputs
        Of two classes, a positive value points to the second.
    base_values : array (rows,) or (rows, outputs)
        The score of a row about which nothing is known.
    feature_names : list of str
        The raw columns. A one-hot group is one column.
    scale : str
        What the values add up to: the "margin", which comes before the link; a forest's "average",
        which comes before any quantile map; or the wrapper's "probability", "score", share of
        "votes" or predicted "value".
    classes : tuple, or None for a regressor
    index : the rows' pandas index, or their positions
    """

    values: Array
    base_values: Array
    feature_names: list[str]
    scale: Scale
    classes: tuple[Any, ...] | None
    index: pd.Index
    _is_softmax: bool = False
    _cells: Callable[[], pd.DataFrame] | None = field(default=None)
    _directions: Array | float = 1.0  # -1 for an output whose transform reverses its order

    def __repr__(self) -> str:
        rows, columns = self.values.shape[:2]
        return f"<Explanation of the {self.scale}: {rows:,} rows by {columns:,} columns>"

    def to_frame(self) -> pd.DataFrame:
        """The values as a DataFrame. Several outputs give two levels of columns, output first."""
        if self.values.ndim == 2:
            return pd.DataFrame(self.values, self.index, self.feature_names, copy=True)
        columns = pd.MultiIndex.from_product([self._outputs(), self.feature_names])
        flat = self.values.transpose(0, 2, 1).reshape(len(self.index), -1)
        return pd.DataFrame(flat, self.index, columns, copy=True)

    def reasons(
        self, n: int = 3, adverse: Any = None, *, output: int | None = None, amounts: bool = False
    ) -> pd.DataFrame:
        """Each row's `n` columns that push it hardest toward the adverse outcome, strongest first.

        `adverse` is the class that is bad for the applicant. It must be named unless the classes
        are 0 and 1, when it is 1. For a regressor it is "high" or "low", and `output` picks one of
        several. Columns in a row's favour are never given, so a row may have missing reasons.
        With `amounts`, each reason is followed by how far it pushes.
        """
        if not isinstance(n, Integral) or isinstance(n, bool) or n < 1:
            raise ValueError(f"n must be a whole number of at least 1; got {n!r}.")
        if n > max(len(self.feature_names), 100):
            raise ValueError(f"n is {n}, but there are only {len(self.feature_names)} columns.")
        against = self._against(adverse, output)
        order = np.argsort(-against, axis=1, kind="stable")[:, :n]
        sizes = np.full((len(order), n), np.nan)
        sizes[:, : order.shape[1]] = np.take_along_axis(against, order, axis=1)
        names = pd.array(self.feature_names, dtype="string")
        found: dict[str, Any] = {}
        for k, size in enumerate(sizes.T):
            places = np.where(size > 0, order[:, min(k, order.shape[1] - 1)], -1)
            found[f"reason_{k + 1}"] = names.take(places, allow_fill=True)
            if amounts:
                found[f"amount_{k + 1}"] = np.where(size > 0, size, np.nan)
        return pd.DataFrame(found, self.index)

    def to_shap(self) -> Any:
        """A ``shap.Explanation`` for SHAP's plots, with the rows' own cells as its data."""
        shap = import_shap("to_shap() needs SHAP")
        data = (
            None
            if self._cells is None
            else self._cells().reindex(columns=self.feature_names).to_numpy()
        )
        names = [str(label) for label in self._outputs()] if self.values.ndim == 3 else None
        return shap.Explanation(
            self.values,
            self.base_values,
            data,
            feature_names=self.feature_names,
            output_names=names,
        )

    def _outputs(self) -> list[Any]:
        width = self.values.shape[2]
        return list(self.classes if self.classes and len(self.classes) == width else range(width))

    def _against(self, adverse: Any, output: int | None) -> Array:
        """(rows, columns): how far each column pushes toward the adverse outcome."""
        values, classes = self.values, self.classes
        if classes is None:
            if adverse not in ("high", "low"):
                raise ValueError(
                    "Say which predictions are bad for the applicant: adverse='high' or 'low'."
                )
            values = values.reshape(*values.shape[:2], -1)
            if output not in (*range(values.shape[2]), *[None] * (values.shape[2] == 1)):
                raise ValueError(f"output must be a number from 0 to {values.shape[2] - 1}.")
            upward = (values * self._directions)[:, :, output or 0]
            return np.asarray(upward if adverse == "high" else -upward)
        if output is not None:
            raise ValueError("output is for regressors. Name the class with adverse.")
        if adverse is None and classes != (0, 1):
            raise ValueError(
                f"Name the class that is bad for the applicant: pass adverse, one of {classes}."
            )
        if adverse is not None and adverse not in classes:
            raise ValueError(f"adverse is {adverse!r}, but the model's classes are {classes}.")
        k = 1 if adverse is None else classes.index(adverse)
        if values.ndim == 2:
            return values if k else -values
        if values.shape[2] != len(classes):
            raise ValueError(
                "This model scores pairs of classes, so no score stands for one class."
            )
        if not self._is_softmax:
            return values[:, :, k]
        # Raising every margin changes nothing. What counts is the lead over the other classes.
        others = np.delete(values, k, axis=2)
        weight = softmax(others.sum(axis=1) + np.delete(self.base_values, k, axis=1), axis=1)
        return np.asarray(values[:, :, k] - (others * weight[:, None]).sum(axis=2))


def import_shap(purpose: str) -> ModuleType:
    try:
        import shap  # type: ignore[import-untyped]
    except ImportError as error:
        raise ImportError(f'{purpose}. Install it with: pip install "tabtta[explain]"') from error
    module: ModuleType = shap
    return module
