"""The commands and their flags. Each imports its work only when it runs."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer

from tabtta import __version__
from tabtta.cli import flags
from tabtta.cli.noise import Noise
from tabtta.io.options import Columns, ReadOptions, Roles

# Rich's help pages take longer to import than the rest of the command.
app = Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tabtta {__version__}")
        raise Exit


@app.callback()
def tabtta(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Test-time augmentation (TTA) for tabular models: better predictions with no retraining."""


@app.command()
def evaluate(
    tables: Annotated[
        list[Path],
        Argument(metavar="TABLE...", help="CSV, TSV, xlsx or Parquet files, or folders of them."),
    ],
    target: flags.Target,
    model: Annotated[
        str,
        Option(
            metavar="NAME",
            help="forest, extra-trees, histgb, lightgbm, tuned-lightgbm, xgboost, linear or mlp.",
        ),
    ] = "forest",
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="A folder for the table, the chart and the HTML report."),
    ] = None,
    as_json: flags.Json = False,
    positive: flags.Positive = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        Option(help="By default, text and up to 20 whole numbers are classes."),
    ] = None,
    drop: flags.Drop = None,
    categorical: flags.Categorical = None,
    numeric: flags.Numeric = None,
    weight: flags.Weight = None,
    group: flags.Group = None,
    time: flags.Time = None,
    skip_unlabelled: flags.SkipUnlabelled = False,
    alpha: flags.Alpha = "auto",
    beta: flags.Beta = "auto",
    shrinkage: flags.Shrinkage = "auto",
    leaves: flags.Leaves = "auto",
    calibrate: flags.Calibrate = "scores",
    include: flags.Include = None,
    exclude: flags.Exclude = None,
    special: flags.Special = None,
    folds: flags.Folds = 5,
    rivals: Annotated[bool, Option(help="Also score retraining and recalibration.")] = True,
    split_duplicates: Annotated[
        bool,
        Option("--split-duplicates", help="Let equal rows fall in different folds."),
    ] = False,
    seed: flags.Seed = 23,
    jobs: flags.Jobs = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the folds on this Dask cluster.")
    ] = None,
    encoding: flags.Encoding = "utf-8",
    delimiter: flags.Delimiter = None,
    decimal: flags.Decimal = None,
    skip: flags.Skip = None,
    sheet: flags.Sheet = None,
    missing: flags.Missing = None,
    text: flags.Text = None,
    percent: flags.Percent = None,
    fraction: flags.Fraction = None,
    date_format: flags.DateFormat = None,
) -> None:
    """Cross-validate a model with and without TTA.

    Compares the plain model, the article's recipe and tuned TTA on each table. With --out, a run
    that was interrupted resumes from its finished folds.
    """
    given = dict(locals())
    from tabtta.cli.evaluate import run

    protocol = {
        "task": task,
        "cv": folds,
        "rivals": rivals,
        "keep_duplicates_together": not split_duplicates,
        "random_state": seed,
        "n_jobs": jobs or -1,
    }
    run(
        tables,
        ReadOptions.pick(given),
        Roles.pick(given),
        Noise.pick(given),
        model=model,
        protocol=protocol,
        out=out,
        as_json=as_json,
        scheduler=scheduler,
    )


@app.command()
def tune(
    model_file: flags.ModelFile,
    table: flags.Table,
    target: flags.Target,
    output: Annotated[Path, Option("--output", "-o", metavar="PLAN", help="The plan to write.")],
    report: Annotated[Path | None, Option(metavar="FILE", help="An HTML report to write.")] = None,
    export: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also write a stock model with TTA built in."),
    ] = None,
    as_json: flags.Json = False,
    rows: Annotated[
        Literal["auto", "train", "holdout"],
        Option(help="Whether the model was trained on this table."),
    ] = "auto",
    positive: flags.Positive = None,
    drop: flags.Drop = None,
    categorical: flags.Categorical = None,
    numeric: flags.Numeric = None,
    weight: flags.Weight = None,
    group: flags.Group = None,
    time: flags.Time = None,
    skip_unlabelled: flags.SkipUnlabelled = False,
    alpha: flags.Alpha = "auto",
    beta: flags.Beta = "auto",
    shrinkage: flags.Shrinkage = "auto",
    leaves: flags.Leaves = "auto",
    calibrate: flags.Calibrate = "scores",
    include: flags.Include = None,
    exclude: flags.Exclude = None,
    special: flags.Special = None,
    engine: Annotated[
        Literal["auto", "sampled", "baked", "exact"], Option(help="How the average is taken.")
    ] = "auto",
    copies: Annotated[
        int | None, Option(min=1, metavar="N", help="Copies of each row in the sampled engine.")
    ] = None,
    draws: Annotated[
        int | None, Option(min=1, metavar="N", help="Draws a tree, when baked or exported.")
    ] = None,
    scoring: Annotated[
        str | None, Option(metavar="NAME", help="A scikit-learn scorer to tune for.")
    ] = None,
    folds: flags.Folds = 5,
    seed: flags.Seed = 0,
    jobs: flags.Jobs = None,
    trust: flags.Trust = None,
    encoding: flags.Encoding = "utf-8",
    delimiter: flags.Delimiter = None,
    decimal: flags.Decimal = None,
    skip: flags.Skip = None,
    sheet: flags.Sheet = None,
    missing: flags.Missing = None,
    text: flags.Text = None,
    percent: flags.Percent = None,
    fraction: flags.Fraction = None,
    date_format: flags.DateFormat = None,
) -> None:
    """Tune TTA for a fitted model, and save the plan.

    TABLE holds labelled rows: the model's training rows, or others. The model is not changed.
    """
    given = dict(locals())
    from tabtta.cli.tune import run

    search = {
        "rows": rows,
        "engine": engine,
        "n_copies": copies or "auto",
        "n_draws": draws or "auto",
        "scoring": scoring,
        "cv": folds,
        "random_state": seed,
        "n_jobs": jobs or -1,
    }
    run(
        model_file,
        table,
        ReadOptions.pick(given),
        Roles.pick(given),
        Noise.pick(given),
        search=search,
        trust=trust or (),
        output=output,
        report=report,
        export=export,
        as_json=as_json,
    )


@app.command()
def predict(
    model_file: flags.ModelFile,
    table: flags.Table,
    plan: Annotated[Path, Option(metavar="FILE", help="The plan that tune wrote for this model.")],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FILE", help="The scores: .csv, .tsv or .parquet."),
    ],
    keep: Annotated[
        list[str] | None, flags.column("Columns to copy to the output. Repeat it, or use commas.")
    ] = None,
    spread: Annotated[
        bool, Option("--spread", help="Add how far each row's score moves under the noise.")
    ] = False,
    cutoff: Annotated[
        float | None, Option(metavar="X", help="The score at which the decision changes.")
    ] = None,
    positive: flags.Positive = None,
    reasons: Annotated[
        int | None,
        Option(min=1, max=100, metavar="N", help="Add each row's N most adverse columns."),
    ] = None,
    adverse: Annotated[
        str | None,
        Option(metavar="LABEL|high|low", help="The bad outcome, if not --positive."),
    ] = None,
    verbatim: Annotated[
        bool,
        Option("--verbatim", help="Copy even text that a spreadsheet would run as a formula."),
    ] = False,
    drop: Annotated[
        list[str] | None, flags.column("Columns to pass over, if the plan has no column names.")
    ] = None,
    allow_unseen: Annotated[
        list[str] | None, flags.column("Columns that may hold no level that the model knows.")
    ] = None,
    jobs: flags.Jobs = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Score a Parquet folder on this Dask cluster.")
    ] = None,
    trust: flags.Trust = None,
    encoding: flags.Encoding = "utf-8",
    delimiter: flags.Delimiter = None,
    decimal: flags.Decimal = None,
    skip: flags.Skip = None,
    sheet: flags.Sheet = None,
    missing: flags.Missing = None,
    text: flags.Text = None,
    percent: flags.Percent = None,
    fraction: flags.Fraction = None,
    date_format: flags.DateFormat = None,
) -> None:
    """Score a table of any length with a model and its plan.

    Rows keep their order. The output is replaced only when it is complete.
    """
    given = dict(locals())
    from tabtta.cli.predict import run

    run(
        model_file,
        table,
        ReadOptions.pick(given),
        Columns.pick(given),
        plan=plan,
        output=output,
        trust=trust or (),
        n_jobs=jobs or -1,
        scheduler=scheduler,
    )
