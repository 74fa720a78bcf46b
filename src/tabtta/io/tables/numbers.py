"""Numbers as people write them."""

import pyarrow as pa
import pyarrow.compute as pc

_SPACERS = " '\u2019"  # between thousands; `tidy` has made every kind of space a plain one
_DIGITS = r"[+-]?[\d.,' ]*\d[.,]?"


def _grammar(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(\{thousands}\d{{2,3}})*\{thousands}\d{{3}}"
    spaced = rf"[1-9]\d{{0,2}}([{_SPACERS}]\d{{3}})+"
    plain = rf"(\d+|{grouped}|{spaced})(\{decimal}\d*)?|\{decimal}\d+"
    return rf"(?i)^[+-]?(({plain})(e[+-]?\d+)?|inf|infinity)$"


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_MONEY = r"([$€£¥₹%]|EUR|USD|GBP|CHF)"
_WITH_SYMBOL = rf"^([+-]?{_MONEY} ?{_DIGITS}|{_DIGITS} ?{_MONEY})$"
_WITH_UNIT = rf"^{_DIGITS} ?\pL[\pL/.]{{0,7}}$"
_FEW_LEVELS = 20  # "36 months" is a level; a column with more such values than this measures


def tidy(text: pa.Array) -> pa.Array:
    """Respell wide digits, typographic minus signs, (12) and 12- in the plain way."""
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    if pc.any(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-"))).as_py():
        text = pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
    return text


def fits(text: pa.Array, decimal: str) -> pa.Array:
    """Which tidied cells are numbers under this decimal mark."""
    return pc.match_substring_regex(text, _GRAMMARS[decimal])


def parse(text: pa.Array, decimal: str) -> pa.Array:
    """Convert tidied cells that all fit the decimal mark."""
    for mark in _SPACERS + ("," if decimal == "." else "."):
        text = pc.replace_substring(text, mark, "")
    return pc.replace_substring(text, ",", ".").cast(pa.float64())


def parse_plain(text: pa.Array) -> pa.Array | None:
    """Convert a column in which every cell is as a program would write it, which is quick."""
    try:
        # Arrow is slow to fail on a whole column, so the first cells go ahead.
        text[:32].cast(pa.float64())
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def mostly_numbers(text: pa.Array) -> bool:
    """Whether at least half of the cells were meant as numbers."""
    text = text.drop_null()
    if parse_plain(text) is not None:
        return True
    text = tidy(text)
    meant = pc.or_(fits(text, "."), fits(text, ","))
    meant = pc.or_(meant, pc.match_substring_regex(text, _WITH_SYMBOL))
    with_unit = pc.match_substring_regex(text, _WITH_UNIT)
    if len(text.filter(with_unit).unique()) > _FEW_LEVELS:
        meant = pc.or_(meant, with_unit)
    return bool(2 * pc.sum(meant).as_py() >= len(text))
