"""tabtta evaluate: the cross-validated comparison, on one table or many."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib

from tabtta._utils.files import check_outputs
from tabtta._utils.text import note
from tabtta.cli import terminal
from tabtta.cli.noise import Noise, noise_params
from tabtta.cli.remote import connect
from tabtta.evaluation import MODEL_NAMES, Report, evaluate
from tabtta.evaluation.models import LINEAR_TASKS
from tabtta.evaluation.report import REPORT_FILES
from tabtta.io.labelled import Labelled, LabelledReader, id_like
from tabtta.io.model_frame import locating_errors
from tabtta.io.options import ReadOptions, Roles
from tabtta.io.tables import ColumnSpec, list_tables, open_table
from tabtta.io.tables.source import listing


def run(
    tables: Sequence[Path],
    options: ReadOptions,
    roles: Roles,
    noise: Noise,
    *,
    model: str,
    protocol: Mapping[str, Any],
    out: Path | None,
    as_json: bool,
    scheduler: str | None,
) -> None:
    if model not in (*MODEL_NAMES, *LINEAR_TASKS):
        raise ValueError(f"--model {model!r} is unknown; choose from {', '.join(MODEL_NAMES)}")
    paths = list_tables(tables)
    if out:
        check_outputs([out / name for name in REPORT_FILES], paths)
        if out.resolve() in [table.resolve() for table in tables]:
            raise ValueError(f"--out {out} is a folder of input tables; choose another")
    # A fault in the last table should not come to light hours into the run.
    for path in paths[1:]:
        _read(path, options, roles, noise)

    stems = Counter(path.stem for path in paths)
    reports = []
    with _back_end(scheduler), terminal.quiet_models():
        for path in paths:
            name = path.stem if stems[path.stem] == 1 else str(path)
            rows, tta = _read(path, options, roles, noise)
            with (
                terminal.progress(name, "folds", log=True) as progress,
                locating_errors(path, rows.X, rows.numbers),
            ):
                report = evaluate(
                    model,
                    rows.X,
                    rows.y,
                    name=name,
                    sample_weight=rows.weight,
                    groups=rows.groups,
                    time=rows.time,
                    positive=rows.positive,
                    checkpoint=out / "folds" if out else None,
                    progress=progress,
                    tta=tta,
                    **protocol,
                )
            reports.append(report)
    report = Report.concat(reports)
    terminal.show(json.dumps(report.to_dict(), indent=2) if as_json else str(report))
    if out:
        report.save(out)
        terminal.tell(f"wrote {', '.join(REPORT_FILES)} to {out}")


def _read(
    path: Path, options: ReadOptions, roles: Roles, noise: Noise
) -> tuple[Labelled, dict[str, Any]]:
    source = open_table(path, options)
    reader = LabelledReader(source, options, roles)
    features = reader.other_columns
    specs = {
        name: ColumnSpec("string" if name in reader.categorical else "other") for name in features
    }
    rows = reader.read(reader.load(features), specs)
    declared = {*reader.categorical, *reader.numeric}
    if ids := [name for name in id_like(rows.X) if name not in declared]:
        if len(ids) == rows.X.shape[1]:
            raise ValueError(f"{path} has only columns that look like ids; name them in --numeric")
        note(
            f"{path}: left out {listing(ids)}, as an id differs in every row and can give the "
            "target away; to use such a column, name it with --numeric or --categorical"
        )
        rows = replace(rows, X=rows.X.drop(columns=ids))
    return rows, noise_params(noise, source, rows.X, {name: name for name in rows.X})


@contextmanager
def _back_end(scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        yield
        return
    with connect(scheduler), joblib.parallel_config(backend="dask"):
        yield
