"""From a category's labels to the 32-bit hashes by which CatBoost knows them."""

import json
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import numpy as np

from tabtta._utils.typing import Array
from tabtta.columns.table import Labels

_MOST_KEPT = 1 << 18
_ASKING = Lock()


def exported(model: Any, pool: Any = None) -> Any:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json", pool=pool)
        return json.loads(path.read_bytes())


class Hasher:
    """A model keeps no labels, and CatBoost tells hashes only in an export, for the rows of a pool.

    So new labels are exported with a model of one tiny tree, and their hashes are remembered.
    """

    def __init__(self) -> None:
        from catboost import CatBoostRegressor

        quiet = {"logging_level": "Silent", "allow_writing_files": False, "thread_count": 1}
        self._tiny = CatBoostRegressor(1, depth=1, cat_features=[0], **quiet)
        self._tiny.fit([["a"], ["b"]], [0, 1])
        self._known: dict[str, int] = {}

    def __call__(self, labels: Labels) -> Array:
        """Each row's hash. Raises ValueError for a label that CatBoost refuses."""
        codes, values = labels
        texts, known = [_text(value) for value in values], self._known
        if new := {text for text in texts if text is not None and text not in known}:
            found = self._ask(new)
            if len(known) + len(found) > _MOST_KEPT:  # other threads may still read the old one
                self._known, known = {}, known | found
            else:
                known.update(found)
        hashes = np.array([np.nan if text is None else known[text] for text in texts])[codes]
        if None in texts and (refused := np.isnan(hashes)).any():
            label = values[codes[refused.argmax()]]
            raise ValueError(f"it holds {label!r}, but a level must be an integer or a string")
        return np.asarray(hashes, np.float64)

    def _ask(self, texts: set[str]) -> dict[str, int]:
        from catboost import Pool

        found: dict[str, int] = {}
        # Of labels that share a hash, an export lists only one.
        while rest := [text for text in texts if text not in found]:
            pool = Pool(np.array(rest, object)[:, None], cat_features=[0], thread_count=1)
            with _ASKING:
                listed = exported(self._tiny, pool)["features_info"]["cat_features_hash"]
            # A hash is compared as a signed number.
            found |= {each["value"]: (each["hash"] + 2**31) % 2**32 - 2**31 for each in listed}
            if not any(text in found for text in rest):
                raise ValueError(f"CatBoost gives no hash for its level {rest[0]!r}")
        return found


def _text(label: Any) -> str | None:
    if isinstance(label, str):
        return label
    if isinstance(label, bytes):
        return label.decode()
    return str(int(label)) if isinstance(label, Integral | np.bool_) else None
