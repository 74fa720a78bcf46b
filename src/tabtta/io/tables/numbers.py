"""Numbers as people write them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

_SPACERS = " '\u2019"  # between thousands; `tidy` has made every kind of space a plain one
_DIGITS = r"[+-]?[\d.,' ]*\d[.,]?"


def _grammar(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(\{thousands}\d{{2,3}})*\{thousands}\d{{3}}"
    spaced = rf"[1-9]\d{{0,2}}([{_SPACERS}]\d{{3}})+"
    plain = rf"(\d+|{grouped}|{spaced})(\{decimal}\d*)?|\{decimal}\d+"
    return rf"(?i)^[+-]?(({plain})(e[+-]?\d+)?|inf|infinity)$"


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_MONEY = r"[A-Z]{0,2}\$|\p{Sc}|EUR|USD|GBP|CHF|CAD|AUD|JPY|INR|SEK|NOK|DKK|PLN|BRL|kr\.?|zł|Kč"
_SYMBOL = rf"^[(+-]?\s*(?P<before>{_MONEY}|%)|(?P<after>{_MONEY}|%)[)-]?$"
# Where these lead an amount, a comma parts thousands.
THOUSANDS = r"^\s*[(+-]?\s*(US)?[$£¥₹].*,"
_WITH_UNIT = rf"^{_DIGITS} ?\pL[\pL/.]{{0,7}}$"
_FEW_LEVELS = 20  # "36 months" is a level; a column with more such values than this measures
_FEWEST_QUANTITIES = 3  # fewer numbers among words are levels like the words


def tidy(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The cells as bare numbers, and each one's currency or percent sign, or null.

    Wide digits, typographic minus signs, (12) and 12- are respelled in the plain way.
    """
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    symbols = pa.nulls(len(text), pa.string())
    if pc.match_substring_regex(text, _SYMBOL).true_count:
        symbols = pc.binary_join_element_wise(*pc.extract_regex(text, _SYMBOL).flatten(), "")
        bare = pc.replace_substring_regex(text, rf" *({_MONEY}|%) *", "", max_replacements=1)
        # A spreadsheet's accounting format shows zero as "$ -".
        text = pc.if_else(symbols.is_valid(), pc.replace_substring_regex(bare, "^-$", "0"), text)
    if pc.any(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-"))).as_py():
        text = pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
    return text, symbols


def fits(text: pa.Array, decimal: str) -> pa.Array:
    """Which tidied cells are numbers under this decimal mark."""
    return pc.match_substring_regex(text, _GRAMMARS[decimal])


def parse(text: pa.Array, decimal: str, hundredths: pa.Array | None = None) -> pa.Array:
    """Convert tidied cells that all fit the decimal mark. `hundredths` marks cells to divide."""
    for mark in _SPACERS + ("," if decimal == "." else "."):
        text = pc.replace_substring(text, mark, "")
    text = pc.replace_substring(text, ",", ".")
    values = text.cast(pa.float64())
    if hundredths is None:
        return values
    # 8.9 / 100 is not the double nearest to 0.089, which a split or a level may sit on.
    exact = pc.replace_substring_regex(text, r"^([^a-zA-Z]+)$", r"\1e-2").cast(pa.float64())
    exact = pc.if_else(pc.equal(exact, values), pc.divide(values, 100), exact)
    return pc.if_else(hundredths, exact, values)


def parse_plain(text: pa.Array) -> pa.Array | None:
    """Convert a column in which every cell is as a program would write it, which is quick."""
    try:
        # Arrow is slow to fail on a whole column, so the first cells go ahead.
        text[:32].cast(pa.float64())
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def are_numbers(text: pa.Array) -> pa.Array:
    """Which cells were meant as numbers."""
    text = tidy(text)[0]
    meant = pc.or_(fits(text, "."), fits(text, ","))
    with_unit = pc.match_substring_regex(text, _WITH_UNIT)
    measures = len(text.filter(with_unit).unique()) > _FEW_LEVELS
    return pc.or_(meant, with_unit) if measures else meant


def mostly_numbers(text: pa.Array) -> bool:
    text = text.drop_null()
    return parse_plain(text) is not None or mostly(text, are_numbers(text))


def mostly(text: pa.Array, marked: pa.Array) -> bool:
    """Whether half of the cells are marked, or most distinct ones, as beside a missing code."""
    if 2 * marked.true_count >= len(text):
        return True
    distinct = len(text.filter(marked).unique())
    return distinct >= _FEWEST_QUANTITIES and 2 * distinct > len(text.unique())


def typical_size(values: ArrayLike) -> float:
    """The median size of the distinct values that are not zero, or NaN."""
    sizes = np.unique(np.abs(np.asarray(values, float)))
    sizes = sizes[
        np.isfinite(sizes) & (sizes > 1e-30)
    ]  # a booster parts zero from the rest at 1e-35
    return float(np.median(sizes)) if len(sizes) else np.nan
