"""Notes for the user, and keeping users' text as text in terminals, charts and spreadsheets."""

import re
import unicodedata
import warnings

# Where lists are separated by semicolons or tabs, a spreadsheet starts a new cell after one.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_INVISIBLE = ("Cc", "Cf", "Cs", "Cn", "Zl", "Zp")


class Note(UserWarning):
    """Something that the user should know about a run that succeeded."""


def note(message: str) -> None:
    """Keep a message for the end of the run, so that a failure stays one line."""
    warnings.warn(message, Note, stacklevel=2)


def spreadsheet_safe(text: str) -> str:
    """Put an apostrophe before anything that a spreadsheet would run as a formula.

    >>> spreadsheet_safe("=1+1")
    "'=1+1"
    """
    return _FORMULA.sub(r"\1'", text)


def printable(text: object) -> str:
    """Spell out control characters, which could move the cursor or reorder a line."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _INVISIBLE else char
        for char in str(text)
    )
