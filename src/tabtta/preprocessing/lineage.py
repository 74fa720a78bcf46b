"""Which raw column each feature of a pipeline's final estimator comes from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion

from tabtta.preprocessing.pipelines import flatten
from tabtta.preprocessing.steps import Kind, kind_of, names_taken
from tabtta.trees.flat import UnsupportedModel


@dataclass(frozen=True)
class Stage:
    """A fitted step that changes a feature. For the weight of a branch, `step` is that number."""

    step: Any  # None for steps that cannot be read
    position: int  # among the step's inputs
    output: int  # among its outputs
    kind: Kind = field(default_factory=Kind)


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
        return all(stage.kind.role == "fills" for stage in self.path)

    @property
    def may_be_raw(self) -> bool:
        """Whether only imputers and steps that cannot be read stand before it."""
        return all(stage.step is None or stage.kind.role == "fills" for stage in self.path)

    @property
    def is_binned(self) -> bool:
        """Whether its levels are of the pipeline's own making, and the raw column is a number."""
        return any(stage.kind.role in ("bins", "flags") for stage in self.path)

    @property
    def is_encoded(self) -> bool:
        return any(stage.kind.role == "encodes" for stage in self.path)

    @property
    def may_be_nan(self) -> bool:
        """False only if it is sure to be a number."""
        fates = (stage.kind.nan for stage in reversed(self.path))
        return next((fate for fate in fates if fate != "passed on"), "made") == "made"

    def raw_levels(self, levels: Sequence[Any]) -> tuple[Any, ...]:
        """Those of the feature's levels that are known to be the raw column's."""
        if not self.is_raw:
            return ()
        known = [level for level in levels if not pd.isna(level)]
        for stage in self.path:
            strategy, fill = stage.step.strategy, stage.step.statistics_[stage.position]
            others = [level for level in known if level != fill]
            # The most frequent value is a real level, and so is an average that lands on a code.
            between = strategy in ("mean", "median") and fill % 1 != 0
            if strategy == "constant" or (between and all(v % 1 == 0 for v in others)):
                known = others
        return tuple(known)


Features = list[FeatureOrigin | None]  # None for a feature that cannot be followed back


@dataclass
class Lineage:
    """All that can be learnt by following the columns, also past steps that cannot be read."""

    names: dict[str, int]
    features: Features | None = None  # None if even their number is unknown
    visits: list[tuple[Any, Features]] = field(default_factory=list)  # each step and its input
    refusals: list[str] = field(default_factory=list)
    swallowed: set[int] = field(default_factory=set)  # columns that enter an unreadable step
    binned: set[int] = field(default_factory=set)  # and those of them that it cuts into bins

    def inputs(self, step: Any, features: Features | None) -> Features | None:
        """A step's input. After an unreadable step, names that survived it are the best guess."""
        expected = names_taken(step)
        if expected is None:
            return features
        if features is not None:
            # A step that does not check the order of its columns finds them by name.
            by_column = {source.column: source for source in features if source}
            columns = [self.names.get(name, -1) for name in expected]
            by_name = not hasattr(step, "feature_names_in_") and set(columns) == by_column.keys()
            return [by_column[column] for column in columns] if by_name else features
        return [self._guess(self.names[n]) if n in self.names else None for n in expected]

    def _guess(self, column: int) -> FeatureOrigin:
        kind = Kind(role="bins") if column in self.binned else Kind()
        return FeatureOrigin(column, False, (Stage(None, 0, 0, kind),))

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
            cut = set(kind_of(step).binned(step))
            self.binned.update(s.column for i, s in enumerate(features) if s and i in cut)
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
        return _outputs(weight, result)


def follow(steps: Sequence[Any], names: Sequence[str] | None, n_columns: int) -> Lineage:
    """Follow the raw columns through the steps as far as that is possible."""
    lineage = Lineage({} if names is None else {name: i for i, name in enumerate(names)})
    features: Features = [FeatureOrigin(column, True) for column in range(n_columns)]
    expected = names_taken(steps[0]) if steps else None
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


def _outputs(step: Any, features: Features) -> Features:
    kind = kind_of(step)
    if kind.feeds is None:
        mixes = kind.mixes and len(features) > 1
        fault = "mixes columns" if mixes else "is not among those whose workings are known"
        raise UnsupportedModel(f"its step {type(step).__name__} {fault}")
    positions = list(kind.feeds(step, len(features)))
    if kind.role == "selects":
        return [features[position] for position in positions]
    # A code that is looked for after scaling is a hole in the middle of the raw values.
    has_code = bool(kind.codes(step))
    result: Features = []
    for output, position in enumerate(positions):
        if source := features[position]:
            ordered = source.ordered and kind.ordered and (source.is_raw or not has_code)
            stage = Stage(step, int(position), output, kind)
            source = FeatureOrigin(source.column, ordered, (*source.path, stage))
        result.append(source)
    indicator = getattr(step, "indicator_", None)
    return result + _outputs(indicator, features) if indicator is not None else result
