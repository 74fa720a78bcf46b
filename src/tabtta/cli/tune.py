"""tabtta tune: from a fitted model and labelled rows to a plan."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tabtta
from tabtta._utils.files import check_outputs, replacing
from tabtta._utils.text import note
from tabtta.cli import terminal
from tabtta.cli.noise import Noise, noise_params
from tabtta.columns.data import check_data
from tabtta.evaluation import tuning_report
from tabtta.evaluation.splits import Split, Splitter
from tabtta.io.labelled import Labelled, LabelledReader, id_like
from tabtta.io.level_lists import with_unplaced_levels
from tabtta.io.model_files import check_export, load_model, save_model
from tabtta.io.model_frame import as_fitted, known_types, locating_errors, typical_sizes
from tabtta.io.options import ReadOptions, Roles
from tabtta.io.tables import ColumnSpec, TableFile, open_table
from tabtta.io.tables.source import listing
from tabtta.libraries import library_of
from tabtta.models.hints import input_width, match_names

_GAP_ROWS = 5000


def run(
    model_file: Path,
    table: Path,
    options: ReadOptions,
    roles: Roles,
    noise: Noise,
    *,
    search: Mapping[str, Any],
    trust: Sequence[str],
    output: Path,
    report: Path | None,
    export: Path | None,
    as_json: bool,
) -> None:
    check_outputs([output, report, export], [model_file, table])
    source = open_table(table, options)
    reader = LabelledReader(source, options, roles)
    model = load_model(model_file, trust)
    if export:
        check_export(model, export)
    spelling = _features(model, source, reader)
    chunk = reader.load(list(spelling))
    names = list(spelling.values())
    specs = dict(zip(spelling, known_types(model, names), strict=True))
    specs = with_unplaced_levels(model, names, specs, chunk, reader)
    specs |= {name: _as_stored(source, name, specs[name]) for name in source.categories & {*specs}}
    if any(reader.converter.numbers.may_show_percent(chunk.table[name]) for name in specs):
        sizes = zip(specs.items(), typical_sizes(model, names), strict=True)
        specs = {name: replace(spec, typical=size) for (name, spec), size in sizes}
    classes = _classes(model)
    rows = reader.read(chunk, specs, classes)
    X = as_fitted(model, rows.X.rename(columns=spelling), list(specs.values()))
    y, positive = _as_the_model_labels(rows, classes)

    params = {**search, **noise_params(noise, source, X, spelling)}
    if categorical := [spelling[name] for name in reader.categorical if name in spelling]:
        params["categorical"] = categorical
    if rows.time is not None:
        params["cv"] = _forward_folds(rows, y, bool(classes), params["cv"])
    if ids := id_like(X):
        note(f"the model uses {listing(ids)}, which differs in every row like an id")
    with (
        terminal.quiet_models(),
        terminal.stages(f"tuning on {table.name}"),
        locating_errors(table, X, rows.numbers),
    ):
        if export:
            _require_tree_engine(model, X, params)
        tta = tabtta.wrap(model, X, y, sample_weight=rows.weight, groups=rows.groups, **params)

    tta.save(output)
    with _keeping(output):
        result = tuning_report(
            tta, table.stem, positive=positive, X=X if report or as_json else None
        )
        facts, text = result.to_dict(), str(tta.summary())
        if report:
            with replacing(report) as draft:
                result.to_html(draft)
        if export:
            draws = None if params["n_draws"] == "auto" else params["n_draws"]
            sample = X.sample(min(len(X), _GAP_ROWS), random_state=0)
            with terminal.quiet_models(), terminal.stages(f"exporting {export.name}"):
                exported, figures = tta.export(draws, X=sample, return_report=True)
                save_model(exported, export)
            size = export.stat().st_size
            facts["export"] = asdict(figures) | {"bytes": size}
            text += f"\n\nThe export, of {size / 1e6:,.2f} MB, has {figures}"
    if params["n_draws"] != "auto" and tta.engine_ != "baked" and not export:
        note(f"--draws has no effect on the {tta.engine_} engine; add --engine baked or --export")
    terminal.show(json.dumps(facts, indent=2) if as_json else text)
    terminal.tell(f"wrote {', '.join(str(path) for path in (output, report, export) if path)}")


def _require_tree_engine(model: Any, X: pd.DataFrame, params: Mapping[str, Any]) -> None:
    """Which engine a model gets does not depend on the search, so it can be known before."""
    given = ("engine", "include", "exclude", "special_values", "categorical", "n_draws")
    trial = tabtta.wrap(
        model, X, alpha=0.1, beta=0.1, **{k: params[k] for k in given if k in params}
    )
    if trial.engine_ not in ("exact", "baked"):
        raise ValueError(
            f"--export needs the exact or the baked engine, and this is the {trial.engine_} one "
            f"({trial.summary().engine_reason}); try --engine baked, or omit --export"
        )


@contextmanager
def _keeping(plan: Path) -> Iterator[None]:
    """Say that a failure after the tuning has not cost the plan."""
    try:
        yield
    except Exception as error:
        error.add_note(f"The plan is saved in {plan}.")
        raise


def _features(model: Any, source: TableFile, reader: LabelledReader) -> dict[str, str]:
    """The model's columns in its order: the table's name for each, and the model's."""
    expected = match_names(model, source.names)
    if expected is None:
        names, width = reader.other_columns, input_width(model)
        if width not in (None, len(names)):
            raise ValueError(
                f"the model takes {width} unnamed columns, and {source.path} has {len(names)} "
                f"({listing(names)}); use --drop to leave its columns, in its order"
            )
        return {name: name for name in names}
    spelling = source.find_each(expected, "the model needs it")
    for flag, names in (("--target", [reader.target]), ("--drop", reader.dropped)):
        if used := [name for name in names if name in spelling]:
            advice = "; --exclude keeps noise off a column" if flag == "--drop" else ""
            raise ValueError(f"{flag} names {used[0]!r}, which the model needs as input{advice}")
    return spelling


def _as_stored(source: TableFile, name: str, spec: ColumnSpec) -> ColumnSpec:
    """A column that the file stores as a category stays one, unless the model says otherwise."""
    is_text = all(isinstance(level, str) for level in spec.levels) and isinstance(spec.gap, float)
    if not is_text or (spec.dtype == "category" and spec.levels):
        return spec
    stored = source.stored_category(name)
    return replace(spec, dtype="category", levels=(*stored.categories,), ordered=stored.ordered)


def _classes(model: Any) -> list[Any]:
    if (library := library_of(model)).is_bare:
        return list(range(library.n_classes()))
    return list(np.ravel(getattr(model, "classes_", ())).tolist())


def _as_the_model_labels(rows: Labelled, classes: list[Any]) -> tuple[pd.Series, Any]:
    """The target and its positive label. Models are often fitted on 0 and 1 for GOOD and BAD."""
    labels = rows.y.unique().tolist()
    if not classes and isinstance(labels[0], str):
        raise ValueError(f"the model has no classes, but the target holds {listing(labels)}")
    if not classes or set(labels) <= set(classes):
        return rows.y, rows.positive
    numbered = classes in ([0, 1], [-1, 1])
    if numbered and rows.positive is not None:
        return (rows.y == rows.positive).map({False: classes[0], True: classes[1]}), classes[1]
    advice = (
        f"name the label that stands for {classes[1]} with --positive"
        if numbered and len(labels) == 2
        else "write the target as the model's classes"
    )
    raise ValueError(
        f"the target holds {listing(labels)}, but the model's classes are {listing(classes)}; "
        + advice
    )


def _forward_folds(rows: Labelled, y: pd.Series, has_classes: bool, n_folds: int) -> list[Split]:
    checked = check_data(rows.X, y, rows.weight, rows.groups, rows.time, classify=has_classes)
    folds = Splitter(has_classes, False, 0).inner(checked, n_folds)
    if not folds:
        raise ValueError(
            "--time leaves no fold that looks forward; it needs two distinct values or more and, "
            "with --group, groups that do not span all periods"
        )
    return folds
