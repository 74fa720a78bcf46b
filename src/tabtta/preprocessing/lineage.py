"""Which raw column each feature of a pipeline's final estimator comes from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, OneHotEncoder

from tabtta.preprocessing.pipelines import flatten
from tabtta.trees.flat import UnsupportedModel

ENCODERS = (OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)
_INCREASING_STEPS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.QuantileTransformer,
    preprocessing.PowerTransformer,
    preprocessing.Binarizer,
)
_INCREASING_FUNCTIONS = {
    *(np.log, np.log1p, np.log2, np.log10, np.sqrt, np.cbrt, np.exp, np.expm1, np.exp2),
    *(np.tanh, np.sinh, np.arcsinh, np.arctan, np.floor, np.ceil, np.rint, np.trunc, np.sign),
}


@dataclass(frozen=True)
class Stage:
    """A fitted step that changes a feature. For the weight of a branch, `step` is that number."""

    step: Any
    position: int  # among the step's inputs
    output: int  # among its outputs


@dataclass(frozen=True)
class FeatureOrigin:
    """Where a feature comes from."""

    column: int  # the one raw column that it is a function of
    # It never falls as a number in that column grows. Missing values and their codes are exempt,
    # and so are values outside a function's domain, such as a negative one under a square root.
    ordered: bool
    path: tuple[Stage, ...] = field(default=(), compare=False, repr=False)

    @property
    def is_raw(self) -> bool:
        """Whether a value that is not missing arrives unchanged."""
        return all(type(stage.step) is SimpleImputer for stage in self.path)


Features = list[FeatureOrigin | None]  # None for a feature that cannot be followed back


@dataclass
class Lineage:
    """All that can be learnt by following the columns, also past steps that cannot be read."""

    names: dict[str, int]
    features: Features | None = None  # None if even their number is unknown
    visits: list[tuple[Any, Features]] = field(default_factory=list)  # each step and its input
    refusals: list[str] = field(default_factory=list)
    swallowed: set[int] = field(default_factory=set)  # columns that enter an unreadable step

    def inputs(self, step: Any, features: Features | None) -> Features | None:
        """A step's input. After an unreadable step, names that survived it are the best guess."""
        expected = getattr(step, "feature_names_in_", None)
        if features is not None or expected is None:
            return features
        unknown = (Stage(None, 0, 0),)
        return [
            FeatureOrigin(self.names[n], False, unknown) if n in self.names else None
            for n in expected
        ]

    def run(self, steps: Iterable[Any], features: Features | None) -> Features | None:
        for step in steps:
            features = self.inputs(step, features)
            if features is not None:
                features = self._step(step, features)
        return features

    def _step(self, step: Any, features: Features) -> Features | None:
        try:
            if getattr(step, "n_features_in_", len(features)) != len(features):
                raise UnsupportedModel(
                    f"its step {type(step).__name__} takes {step.n_features_in_} columns, "
                    f"not {len(features)}"
                )
            self.visits.append((step, features))
            if type(step) is ColumnTransformer:
                return self._column_transformer(step, features)
            if type(step) is FeatureUnion:
                return self._union(step, features)
            return _outputs(step, features)
        except UnsupportedModel as reason:
            self.refusals.append(str(reason))
            self.swallowed.update(source.column for source in features if source)
            return None

    def _column_transformer(self, step: Any, features: Features) -> Features:
        result: Features = []
        for name, branch, _ in step.transformers_:
            span = step.output_indices_[name]
            if span.stop > span.start:
                # No public attribute resolves names, masks, slices and callables to positions.
                taken = [features[i] for i in step._transformer_to_input_indices[name]]
                result += self._branch(step, name, branch, taken) or [None] * (
                    span.stop - span.start
                )
        return result

    def _union(self, step: Any, features: Features) -> Features | None:
        parts = [
            self._branch(step, name, branch, features)
            for name, branch in step.transformer_list
            if branch != "drop"
        ]
        known = [source for part in parts for source in part or ()]
        if None not in parts:
            return known
        self.swallowed.update(source.column for source in known if source)
        return None

    def _branch(self, step: Any, name: str, branch: Any, features: Features) -> Features | None:
        result = self.run(flatten(branch), features)
        weight = (step.transformer_weights or {}).get(name)
        if result is None or weight is None:
            return result
        return _through(weight, result, range(len(result)), ordered=bool(np.all(weight >= 0)))


def follow(steps: Sequence[Any], names: Sequence[str] | None, n_columns: int) -> Lineage:
    """Follow the raw columns through the steps as far as that is possible."""
    lineage = Lineage({} if names is None else {name: i for i, name in enumerate(names)})
    features: Features = [FeatureOrigin(column, True) for column in range(n_columns)]
    expected = getattr(steps[0], "feature_names_in_", None) if steps else None
    if expected is not None and names is not None:
        # A ColumnTransformer finds its columns by name, wherever they are in the table.
        features = [features[lineage.names[n]] if n in lineage.names else None for n in expected]
    lineage.features = lineage.run(steps, features)
    return lineage


def trace(steps: Sequence[Any], names: Sequence[str] | None, n_columns: int) -> list[FeatureOrigin]:
    """The source of each feature that the steps put out.

    Raises `UnsupportedModel` unless each is known to be a function of one raw column.
    """
    lineage = follow(steps, names, n_columns)
    if lineage.refusals:
        raise UnsupportedModel(lineage.refusals[0])
    if lineage.features is None or any(source is None for source in lineage.features):
        raise UnsupportedModel("its preprocessing needs a column that the table lacks")
    return [source for source in lineage.features if source]


def _through(step: Any, features: Features, positions: Iterable[int], ordered: bool) -> Features:
    """One output for each of `positions`, computed from the input at that position."""
    result: Features = []
    for output, position in enumerate(positions):
        if source := features[position]:
            stage = Stage(step, int(position), output)
            source = FeatureOrigin(source.column, source.ordered and ordered, (*source.path, stage))
        result.append(source)
    return result


def _outputs(step: Any, features: Features) -> Features:
    # Types are matched exactly, because a subclass can do anything.
    kind, every = type(step), np.arange(len(features))
    if kind in _INCREASING_STEPS:
        return _through(step, features, every, ordered=True)
    if kind in ENCODERS:
        return _through(step, features, np.repeat(every, _encoded_widths(step)), ordered=False)
    if kind is KBinsDiscretizer:
        ordinal = step.encode == "ordinal"
        return _through(step, features, np.repeat(every, 1 if ordinal else step.n_bins_), ordinal)
    if kind is SimpleImputer or kind is MissingIndicator:
        return _imputed(step, features)
    if kind is FunctionTransformer:
        if step.func is None:
            return features
        if _is_elementwise(step.func) and not step.kw_args:
            return _through(step, features, every, step.func in _INCREASING_FUNCTIONS)
    if isinstance(step, SelectorMixin) and kind.transform is SelectorMixin.transform:
        return [features[i] for i in step.get_support(indices=True)]
    raise UnsupportedModel(f"its step {kind.__name__} may mix columns")


def _is_elementwise(func: Any) -> bool:
    return isinstance(func, np.ufunc) and func.nin == func.nout == 1 and func.signature is None


def _encoded_widths(encoder: Any) -> Any:
    if type(encoder) is OneHotEncoder:
        grouped = getattr(encoder, "infrequent_categories_", None)
        widths = np.array([len(levels) for levels in encoder.categories_])
        if grouped is not None:
            widths -= [0 if rare is None else len(rare) - 1 for rare in grouped]
        if encoder.drop_idx_ is not None:
            widths -= [index is not None for index in encoder.drop_idx_]
        return widths
    return len(encoder.classes_) if getattr(encoder, "target_type_", "") == "multiclass" else 1


def _imputed(step: Any, features: Features) -> Features:
    if is_code(step.missing_values):
        # A code that is looked for after scaling is a hole in the middle of the raw values.
        features = [
            source
            if source is None or source.is_raw
            else FeatureOrigin(source.column, False, source.path)
            for source in features
        ]
    if type(step) is MissingIndicator:
        return _through(step, features, step.features_, ordered=True)
    kept = [
        i
        for i, fill in enumerate(step.statistics_)
        if step.keep_empty_features or not (isinstance(fill, float | np.floating) and fill != fill)
    ]
    result = _through(step, features, kept, ordered=True)
    return result + _imputed(step.indicator_, features) if step.add_indicator else result


def is_code(marker: Any) -> bool:
    """Whether a marker of missing values is an ordinary number, such as -999."""
    return isinstance(marker, int | float | np.number) and not np.isnan(marker)
