"""The table of preprocessing steps: all that is known about each kind, in one entry.

Classes are named rather than imported, as most are slow to load or not installed. They are matched
exactly, because a subclass can do anything: it inherits only what its inputs are taken to be.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectorMixin

from tabtta._utils.typing import Array
from tabtta.libraries.base import listed

# Each takes one operand. ROUND, to single precision, ignores it. SET takes two more, and applies
# where the raw number is between those.
FILL, ADD, TIMES, OVER, ROUND, SET = range(6)
Operation = tuple[float, ...]


@dataclass(frozen=True)
class Kind:
    """What a step does. The defaults assume nothing, and each function takes the fitted step."""

    # The input behind each output, given the number of inputs. None if that cannot be read.
    feeds: Callable[[Any, int], Iterable[int]] | None = None
    role: Literal["selects", "fills", "flags", "bins", "encodes", "computes"] = "computes"
    ordered: bool = False  # an output never falls as its input grows
    label_free: bool = False  # fitting it never looks at the labels
    nan: Literal["never", "passed on", "made"] = "made"
    # For each output, operations that give the step's own bits; None for a step that is more.
    arithmetic: Callable[[Any], Sequence[list[Operation]] | None] = lambda step: None
    # The levels of each input that it takes as categories; empty where they are not known.
    levels: Callable[[Any], Mapping[int, Sequence[Any]]] = lambda step: {}
    # For inputs by position, the numbers that it takes as missing or special.
    codes: Callable[[Any], Mapping[int, Sequence[float]]] = lambda step: _marker_codes(step)
    fitted_dtype: Callable[[Any], Any] = lambda step: None
    reads_text: bool = False  # it may take any text, and not just levels
    # The rest concerns steps without `feeds`, which are probed.
    mixes: bool = False  # it is sure to mix its inputs, so probing would be wasted
    binned: Callable[[Any], Iterable[int]] = lambda step: ()  # the inputs that it cuts into bins
    can_tabulate: bool = False  # it has no rule for a single number, other than its `codes`


def kind_of(step: Any) -> Kind:
    """A step's entry. For the weight of a branch, `step` is that number."""
    if isinstance(step, Real | np.ndarray):
        return Kind(_each, ordered=bool(np.all(np.asarray(step) >= 0)), nan="passed on")
    cls = type(step)
    if isinstance(step, SelectorMixin) and cls.transform is SelectorMixin.transform:
        return replace(_SELECTOR, label_free=cls.__name__ == "VarianceThreshold")
    for base in cls.__mro__:
        if (entry := _entry(base)) is None:
            continue
        try:
            kind = entry if isinstance(entry, Kind) else entry(step)
        except (AttributeError, LookupError, TypeError):  # a version that keeps other attributes
            break
        inherited = Kind(levels=kind.levels, codes=kind.codes, binned=kind.binned, reads_text=True)
        return kind if base is cls else inherited
    return Kind(reads_text=library(step) != "sklearn")


@cache
def _entry(cls: type) -> Kind | Callable[[Any], Kind] | None:
    """The entry for the class, or else for its subpackage or its package."""
    package, subpackage, *_ = *cls.__module__.split("."), ""
    keys = (f"{package}.{cls.__name__}", f"{package}.{subpackage}", package)
    return next((_STEPS[key] for key in keys if key in _STEPS), None)


def library(estimator: Any) -> str:
    """The package that defines an object's class."""
    return type(estimator).__module__.partition(".")[0]


def is_code(marker: Any) -> bool:
    """Whether a marker of missing values is an ordinary number, such as -999."""
    return isinstance(marker, int | float | np.number) and not np.isnan(marker)


def quietly(step: Any, rows: Any) -> Any:
    """A step's output for rows that have no column names, and may hold levels that it warns of."""
    with warnings.catch_warnings(action="ignore"):
        return step.transform(rows)


def gaps_of(imputer: Any) -> tuple[Any, ...]:
    """The labels that an imputer takes as missing; none if it looks for a code of its own."""
    marker = imputer.missing_values
    if marker is pd.NA:
        return (np.nan, None, pd.NA)
    return (np.nan,) if isinstance(marker, float) and np.isnan(marker) else ()


def fills_of(imputer: Any) -> Array:
    """An imputer's output for a row of gaps."""
    gaps = np.full((1, imputer.n_features_in_), np.nan)
    as_objects = pd.api.types.infer_dtype(imputer.statistics_) not in ("floating", "integer")
    return np.asarray(quietly(imputer, gaps.astype(object) if as_objects else gaps), object).ravel()


def names_taken(step: Any) -> list[str] | None:
    """The names of a step's inputs, if it keeps them."""
    names = getattr(step, "feature_names_in_", None)
    if names is None and library(step) == "optbinning":
        names = getattr(step, "variable_names", None)
    return None if names is None else [str(name) for name in names]


def _marker_codes(step: Any) -> dict[int, tuple[float, ...]]:
    marker: Any = getattr(step, "missing_values", None)
    inputs = range(getattr(step, "n_features_in_", 0))
    return dict.fromkeys(inputs, (float(marker),)) if is_code(marker) else {}


def _each(step: Any, n_inputs: int) -> Iterable[int]:
    return range(n_inputs)


def _repeated(widths: Callable[[Any], Any]) -> Callable[[Any, int], Iterable[int]]:
    return lambda step, n_inputs: np.repeat(np.arange(n_inputs), widths(step))


def _one_hot_widths(encoder: Any) -> Array:
    widths = np.array([len(levels) for levels in encoder.categories_])
    if (grouped := getattr(encoder, "infrequent_categories_", None)) is not None:
        widths -= [0 if rare is None else len(rare) - 1 for rare in grouped]
    if encoder.drop_idx_ is not None:
        widths -= [index is not None for index in encoder.drop_idx_]
    return widths


def _target_widths(encoder: Any) -> int:
    return len(encoder.classes_) if encoder.target_type_ == "multiclass" else 1


def _not_empty(imputer: Any, n_inputs: int) -> Iterable[int]:
    empty = [isinstance(fill, float | np.floating) and fill != fill for fill in imputer.statistics_]
    return np.flatnonzero(imputer.keep_empty_features | ~np.array(empty))


def _standardising(centre: Array | None, step: Any) -> list[list[Operation]]:
    centring = None if centre is None else -centre
    return _in_turn(step, (ADD, centring), (OVER, step.scale_))


def _in_turn(step: Any, *operations: tuple[int, Array | None]) -> list[list[Operation]]:
    done = [(kind, operands) for kind, operands in operations if operands is not None]
    return [[(kind, operands[i]) for kind, operands in done] for i in range(step.n_features_in_)]


def _ranging(arithmetic: Callable[[Any], list[list[Operation]]]) -> Kind:
    return replace(
        _INCREASING,
        arithmetic=lambda step: None if getattr(step, "clip", False) else arithmetic(step),
        fitted_dtype=lambda step: step.scale_.dtype,
    )


def _bins(step: Any) -> Kind:
    ordinal = step.encode == "ordinal"
    feeds = _each if ordinal else _repeated(lambda step: step.n_bins_)
    return replace(_INCREASING, feeds=feeds, role="bins", ordered=ordinal)


def _function(step: Any) -> Kind:
    func = step.func
    if func is None:
        return Kind(_each, "selects", label_free=True)
    elementwise = isinstance(func, np.ufunc) and func.nin == func.nout == 1 and not func.signature
    feeds = _each if elementwise and not step.kw_args else None
    ordered = elementwise and func in _INCREASING_FUNCTIONS
    return Kind(feeds, ordered=ordered, label_free=True, reads_text=True)


def _probed(
    step: Any, levels: Mapping[Any, Iterable[Any]], binned: Iterable[Any] = (), **known: Any
) -> Kind:
    """Another library's step, from the levels and the binned inputs that it lists by name."""
    places = {name: i for i, name in enumerate(names_taken(step) or ())}
    found = {
        places[str(name)]: listed(pd.Index([level for level in each if not pd.isna(level)]))
        for name, each in levels.items()
        if str(name) in places
    }
    cut = [places[str(name)] for name in binned]
    known = {"can_tabulate": True, "reads_text": True} | known
    return Kind(levels=lambda _: found, binned=lambda _: cut, **known)


def _category_encoder(step: Any) -> Kind:
    levels = dict.fromkeys(step.cols, ())
    ordinal = step if type(step).__name__ == "OrdinalEncoder" else vars(step).get("ordinal_encoder")
    if ordinal is not None and not getattr(step, "min_group_lumping_", None):
        levels |= {each["col"]: each["mapping"].keys() for each in ordinal.mapping}
    # Hashing adds up the columns' buckets.
    mixes = type(step).__name__ == "HashingEncoder" and len(step.cols) > 1
    free = any(cls.__name__ == "UnsupervisedTransformerMixin" for cls in type(step).__mro__)
    return _probed(step, levels, label_free=free, mixes=mixes)


def _feature_engine_encoder(step: Any) -> Kind:
    # Where the levels are in a list, they are only the frequent ones.
    tables = getattr(step, "encoder_dict_", {})
    whole = {name: table for name, table in tables.items() if isinstance(table, dict)}
    return _probed(step, dict.fromkeys(step.variables_, ()) | whole)


def _optimal_binning(step: Any) -> Kind:
    binnings = [step.get_binned_variable(name) for name in step.variable_names]
    levels, codes = {}, {}
    for i, each in enumerate(binnings):
        special = each.special_codes if each.special_codes is not None else []
        special = np.hstack(list(special.values())) if isinstance(special, dict) else special
        if getattr(each, "dtype", None) == "categorical":
            levels[step.variable_names[i]] = ()
        elif numbers := tuple(float(code) for code in special if is_code(code)):
            codes[i] = numbers
    binned = [name for name in step.variable_names if name not in levels]
    return _probed(step, levels, binned, codes=lambda _: codes)


def _holding(step: Any, held: Iterable[tuple[Sequence[Any], Any]]) -> Kind:
    """A step that hands named columns to other steps."""
    levels: dict[Any, Any] = {}
    binned: list[Any] = []
    plain = True
    for names, inner in held:
        kind = kind_of(inner)
        levels |= {names[i]: each for i, each in kind.levels(inner).items()}
        binned += names if kind.role == "bins" else [names[i] for i in kind.binned(inner)]
        plain &= (kind.can_tabulate or kind.feeds is not None) and not kind.codes(inner)
    return _probed(step, levels, binned, can_tabulate=plain)


def _skrub_holder(step: Any) -> Kind:
    if hasattr(step, "transformers_"):
        return _holding(step, (([name], each) for name, each in step.transformers_.items()))
    return _holding(step, [(step.used_inputs_, step.transformer_)])


def _alike(package: str, names: str, kind: Kind) -> dict[str, Kind]:
    return {f"{package}.{name}": kind for name in names.split()}


_INCREASING_FUNCTIONS = {
    *(np.log, np.log1p, np.log2, np.log10, np.sqrt, np.cbrt, np.exp, np.expm1, np.exp2),
    *(np.tanh, np.sinh, np.arcsinh, np.arctan, np.floor, np.ceil, np.rint, np.trunc, np.sign),
}
_INCREASING = Kind(_each, ordered=True, label_free=True, nan="passed on")
_TABULATED = Kind(can_tabulate=True, reads_text=True)
_SELECTOR = Kind(lambda step, _: step.get_support(indices=True), "selects")
_ENCODER = Kind(
    _each,
    "encodes",
    label_free=True,
    levels=lambda step: dict(enumerate(map(listed, step.categories_))),
)
_STEPS: dict[str, Kind | Callable[[Any], Kind]] = {
    "sklearn.SimpleImputer": replace(
        _INCREASING,
        feeds=_not_empty,
        role="fills",
        nan="never",
        arithmetic=lambda s: [[(FILL, fill)] for fill in fills_of(s)] if gaps_of(s) else None,
        fitted_dtype=lambda step: getattr(step, "_fit_dtype", None),
    ),
    "sklearn.MissingIndicator": replace(
        _INCREASING,
        feeds=lambda step, _: step.features_,
        role="flags",
        nan="never",
        arithmetic=lambda s: [[(TIMES, 0), (FILL, 1)]] * len(s.features_) if gaps_of(s) else None,
    ),
    "sklearn.StandardScaler": replace(
        _INCREASING, arithmetic=lambda s: _standardising(s.mean_ if s.with_mean else None, s)
    ),
    "sklearn.RobustScaler": replace(_INCREASING, arithmetic=lambda s: _standardising(s.center_, s)),
    "sklearn.MinMaxScaler": _ranging(lambda s: _in_turn(s, (TIMES, s.scale_), (ADD, s.min_))),
    "sklearn.MaxAbsScaler": _ranging(lambda s: _in_turn(s, (OVER, s.scale_))),
    "sklearn.QuantileTransformer": _INCREASING,
    "sklearn.PowerTransformer": _INCREASING,
    "sklearn.Binarizer": replace(_INCREASING, role="bins"),
    "sklearn.KBinsDiscretizer": _bins,
    "sklearn.OrdinalEncoder": _ENCODER,
    "sklearn.OneHotEncoder": replace(_ENCODER, feeds=_repeated(_one_hot_widths), nan="never"),
    "sklearn.TargetEncoder": replace(
        _ENCODER, feeds=_repeated(_target_widths), nan="never", label_free=False
    ),
    "sklearn.FunctionTransformer": _function,
    "tabtta.Subset": Kind(lambda step, _: step.columns, "selects", label_free=True),
    **_alike(
        "sklearn",
        """KNNImputer IterativeImputer Normalizer KMeans MiniBatchKMeans PCA IncrementalPCA
        KernelPCA TruncatedSVD NMF FastICA FactorAnalysis GaussianRandomProjection Nystroem
        SparseRandomProjection RBFSampler""",
        Kind(label_free=True, mixes=True),
    ),
    **_alike("sklearn", "PolynomialFeatures SplineTransformer", Kind(label_free=True)),
    **_alike(
        "sklearn",
        "CountVectorizer TfidfVectorizer TfidfTransformer HashingVectorizer",
        Kind(label_free=True, reads_text=True),
    ),
    **_alike("sklearn", "DictVectorizer FeatureHasher", Kind(reads_text=True)),
    "category_encoders": _category_encoder,
    "feature_engine.encoding": _feature_engine_encoder,
    "feature_engine.CategoricalImputer": lambda step: _probed(
        step, dict.fromkeys(step.variables_, ()), label_free=True
    ),
    "feature_engine.discretisation": lambda step: _probed(step, {}, step.variables_),
    **_alike("feature_engine", "imputation outliers", replace(_TABULATED, label_free=True)),
    "feature_engine.selection": _TABULATED,
    "feature_engine.SklearnTransformerWrapper": lambda step: _holding(
        step, [(step.variables_, step.transformer_)]
    ),
    "optbinning.BinningProcess": _optimal_binning,
    "skrub.TableVectorizer": _skrub_holder,
    "skrub.ApplyToCols": _skrub_holder,
    "skrub.ToCategorical": replace(_TABULATED, levels=lambda step: {0: ()}),
    **_alike("skrub", "PassThrough Drop DropCols SelectCols StringEncoder", _TABULATED),
}
