"""The arguments that several commands share."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option


def _strength(text: str) -> float | str:
    if text == "auto":
        return text
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise BadParameter(f"{text!r} is neither auto nor a number from 0 up")
    return value


def _delimiter(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise BadParameter(f"{text!r} is not one character such as ; or the word tab")
    return text


def _decimal(text: str) -> str:
    if text not in (".", ","):
        raise BadParameter(f"{text!r} is neither . nor ,")
    return text


def column(text: str) -> Any:
    return Option(metavar="COL", help=text)


def _strength_option(text: str) -> Any:
    return Option(parser=_strength, metavar="X|auto", help=text)


ModelFile = Annotated[
    Path,
    Argument(
        metavar="MODEL_FILE",
        help="A fitted model: .joblib or .pkl, .skops, .txt (LightGBM), .json or .ubj (XGBoost), "
        ".cbm (CatBoost). Loading a joblib or pickle file runs code from it: use only files that "
        "you trust.",
    ),
]
Table = Annotated[
    Path, Argument(metavar="TABLE", help="A CSV, TSV, xlsx or Parquet file, or a Parquet folder.")
]
Trust = Annotated[
    list[str] | None, Option(metavar="TYPE", help="A type to allow in a skops model file.")
]

Target = Annotated[str, column("The column to predict.")]
Positive = Annotated[
    str | None, Option(metavar="LABEL", help="The class of interest among two, such as BAD.")
]
Drop = Annotated[list[str] | None, column("Columns to leave out. Repeat it, or use commas.")]
Categorical = Annotated[list[str] | None, column("Columns of codes to treat as categories.")]
Numeric = Annotated[
    list[str] | None, column("Columns to treat as numbers, though they look like ids or text.")
]
Weight = Annotated[str | None, column("The column of row weights.")]
Group = Annotated[str | None, column("Rows that share this column's value stay in one fold.")]
Time = Annotated[str | None, column("Folds only look forward in this column of dates or numbers.")]
SkipUnlabelled = Annotated[
    bool, Option("--skip-unlabelled", help="Leave out the rows whose target is missing.")
]

Alpha = Annotated[Any, _strength_option("The strength of numeric noise.")]
Beta = Annotated[Any, _strength_option("The chance that a category is redrawn.")]
Shrinkage = Annotated[Any, _strength_option("The shrinkage of tree models; 0 turns it off.")]
Leaves = Annotated[
    Literal["auto", "keep", "refit"],
    Option(help="Whether the trees' leaf values are fitted again under the noise."),
]
Calibrate = Annotated[
    Literal["scores", "labels", "none"],
    Option(help="Match the plain model's scores, which keeps cut-offs, or fit the labels."),
]
Include = Annotated[list[str] | None, column("Only these columns get noise.")]
Exclude = Annotated[list[str] | None, column("These columns get no noise.")]
Special = Annotated[
    list[str] | None,
    Option(metavar="[COL=]CODES", help="Codes that noise never leaves or enters: late=96,98."),
]
Folds = Annotated[int, Option(min=2, max=100, metavar="N", help="The number of folds.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="The random seed.")]
Jobs = Annotated[
    int | None, Option(min=1, metavar="N", help="The number of cores to use.  [default: all]")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]

Encoding = Annotated[str, Option(metavar="NAME", help="A text file's encoding, such as cp1252.")]
Delimiter = Annotated[
    str | None, Option(parser=_delimiter, metavar="CHAR", help="The field separator, or tab.")
]
Decimal = Annotated[str | None, Option(parser=_decimal, metavar=".|,", help="The decimal mark.")]
Skip = Annotated[
    int | None, Option(min=0, metavar="N", help="The number of rows above the column names.")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet to read.")]
Missing = Annotated[list[str] | None, Option(metavar="TEXT", help="One more spelling of missing.")]
Text = Annotated[
    list[str] | None, column("Columns to take as written, with NA, None, 01 and spaces as text.")
]
Percent = Annotated[list[str] | None, column("Columns in which 8.9% is to be read as 8.9.")]
Fraction = Annotated[list[str] | None, column("Columns in which 8.9% is to be read as 0.089.")]
DateFormat = Annotated[
    str | None, Option(metavar="LAYOUT", help="The layout of dates, such as %d/%m/%Y.")
]
