"""tabtta predict: stream a table through a model and its plan."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

import tabtta
from tabtta._utils.files import check_outputs
from tabtta._utils.text import note
from tabtta.cli import remote, terminal
from tabtta.io.model_files import load_model
from tabtta.io.options import Columns, ReadOptions
from tabtta.io.scorer import Scorer
from tabtta.io.tables import open_table
from tabtta.io.tables.parquet import ParquetSource
from tabtta.io.tables.writing import check_format, write_table
from tabtta.io.unseen import Unseen


def run(
    model_file: Path,
    table: Path,
    options: ReadOptions,
    columns: Columns,
    *,
    plan: Path,
    output: Path,
    trust: Sequence[str],
    n_jobs: int,
    scheduler: str | None,
) -> None:
    check_outputs([output], [model_file, table, plan])
    check_format(output)
    source = open_table(table, options)
    model = load_model(model_file, trust)
    allowed = source.find_all(columns.allow_unseen, "--allow-unseen")
    written, unseen = 0, Unseen()

    def counted(parts: Iterable[tuple[pa.Table, Unseen]]) -> Iterator[pa.Table]:
        nonlocal written
        with terminal.progress(f"scoring {table.name}", "rows") as progress:
            for part, counts in parts:
                unseen.add(counts)
                written += part.num_rows
                progress(written, source.n_rows)
                yield part
        unseen.report(table, allowed)  # before the output takes the old one's place

    with terminal.quiet_models(), ExitStack() as stack:
        tta = tabtta.load(plan, model)
        # On a cluster, each task has one of its worker's threads.
        tta.set_params(n_jobs=1 if scheduler else n_jobs)
        scorer = Scorer.build(tta, model, source, options, columns)
        if scheduler is None:
            parts: Iterator[tuple[pa.Table, Unseen]] = map(scorer, source.chunks(scorer.needs))
        elif isinstance(source, ParquetSource):
            parts = remote.score(stack.enter_context(remote.connect(scheduler)), scorer, source)
        else:
            raise ValueError(f"--scheduler scores Parquet files, and {table} is not one")
        escaped = write_table(output, counted(parts), verbatim=columns.verbatim)
    terminal.tell(f"wrote {written:,} rows to {output}")
    if escaped:
        note(
            f"{escaped:,} cells got an apostrophe so that a spreadsheet will not run them as "
            "formulas; give --verbatim or write Parquet to keep them as they are"
        )
