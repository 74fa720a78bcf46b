"""Text cells as the levels that a model knows."""

import re
from collections.abc import Collection, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from tabtta._utils.typing import Array

# Terminal colours, the padding of fixed-width exports, and characters of no width.
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00\u200b\u200e\u200f\ufeff]")
_WHOLE = re.compile(r"0*(\d+?)(\.0+)?")


def fold(text: str) -> str:
    """What is left of a level without case, spacing, a final period or leading zeros."""
    words = _INVISIBLE.sub("", normalize("NFKC", text)).casefold().split()
    text = " ".join(words).removesuffix(".")
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def respell(cells: Sequence[str], levels: Sequence[Any], missing: Collection[str]) -> list[Any]:
    """Each cell as a known level, as NaN, or as a new level without stray spaces.

    A known level wins over a spelling of missing: to some models "NA" is Namibia.
    """
    exact = {str(level): level for level in levels}
    unknown = [cell for cell in cells if cell not in exact]
    folded: dict[str, list[Any]] = {}
    for text, level in exact.items() if unknown else ():
        folded.setdefault(fold(text), []).append(level)
    for cell in unknown:
        text = normalize("NFC", cell.strip())
        near = folded.get(fold(text), []) if folded else []
        if text in exact:
            exact[cell] = exact[text]
        elif text.lower() in missing:
            exact[cell] = np.nan
        else:
            exact[cell] = near[0] if len(near) == 1 else text
    return [exact[cell] for cell in cells]


def respell_stored(
    cells: Sequence[str], levels: Sequence[Any], likely: Collection[Any], missing: Collection[str]
) -> list[Any]:
    """As `respell`, for a format with types: text that is no known level stays as it is."""
    if not levels and not missing:
        return list(cells)
    known, kept = set(levels), set(likely)
    return [
        label if cell not in kept and (label in known or label is np.nan) else cell
        for cell, label in zip(cells, respell(cells, levels, missing), strict=True)
    ]


def other_spellings(values: pd.Series) -> dict[str, str]:
    """Each text that differs from a commoner one only as `fold` allows, with that one."""
    first: dict[str, str] = {}
    by_count = values.value_counts(sort=False).sort_values(ascending=False, kind="stable").index
    texts = [text for text in by_count.tolist() if isinstance(text, str)]
    return {text: main for text in texts if (main := first.setdefault(fold(text), text)) != text}


def as_category(values: Array | pd.Series, levels: Sequence[Any]) -> pd.Categorical:
    """Known levels keep their training order, and unseen ones follow them."""
    codes, found = pd.factorize(values)
    known = set(levels)
    whole = [int(v) if isinstance(v, float) and v.is_integer() else v for v in found.tolist()]
    categories = pd.Index([*levels, *sorted(value for value in whole if value not in known)])
    places = {level: place for place, level in enumerate(categories.tolist())}
    recoded = np.array([*(places[value] for value in whole), -1])[codes]
    return pd.Categorical.from_codes(recoded, categories)
