"""Finished folds on disk, so that an interrupted run loses none of them."""

import json
import pickle
import zipfile
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from tabtta._utils.files import replacing
from tabtta.evaluation.fold import Experiment, FoldResult
from tabtta.evaluation.provenance import versions
from tabtta.evaluation.report.results import FoldChoice, MonotoneCheck, Response
from tabtta.evaluation.scoring import BY_METHOD
from tabtta.evaluation.splits import Split
from tabtta.summary import ColumnChange


class Checkpoints:
    """A folder of NumPy archives, each named by a hash of all that decides its fold."""

    def __init__(self, folder: str | PathLike[str], experiment: Experiment, data: str) -> None:
        try:
            self._run = joblib.hash((experiment, data, versions(experiment.model)))
        except (pickle.PicklingError, TypeError) as error:
            raise ValueError(
                "checkpoint needs a model and settings that can be pickled; replace lambdas and "
                "local functions with functions of a module."
            ) from error
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)

    def load(self, split: Split) -> FoldResult | None:
        """The stored fold, or None if it is absent or damaged and must be run again."""
        try:
            with self._path(split).open("rb") as file, np.load(file, allow_pickle=False) as stored:
                arrays = dict(stored)
            fields = json.loads(arrays.pop("fields").item())
            fields |= {name: {} for name in BY_METHOD}
            for key, values in arrays.items():
                name, method = key.split(" ")
                fields[name][method] = values
            changed = _records(ColumnChange, fields["choice"]["changed"])
            fields["choice"] = FoldChoice(**fields["choice"] | {"changed": changed})
            fields["responses"] = _records(Response, fields["responses"])
            fields["monotone"] = _records(MonotoneCheck, fields["monotone"])
            return FoldResult(**fields)
        except (FileNotFoundError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
            return None

    def store(self, split: Split, result: FoldResult) -> None:
        fields = asdict(result)
        arrays = {f"{name} {m}": each for name in BY_METHOD for m, each in fields.pop(name).items()}
        with replacing(self._path(split)) as draft:
            np.savez(draft, fields=json.dumps(fields), **arrays)

    def _path(self, split: Split) -> Path:
        return self._folder / f"fold-{joblib.hash((self._run, split))}.npz"


def _records(kind: type[Any], stored: list[dict[str, Any]]) -> tuple[Any, ...]:
    return tuple(
        kind(**{name: tuple(v) if isinstance(v, list) else v for name, v in record.items()})
        for record in stored
    )
