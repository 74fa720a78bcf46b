"""Plan files: the state, with the predictions by which a plan recognises its model."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from tabtta._utils.files import replacing
from tabtta._utils.typing import Array
from tabtta.models.outputs import own_raw
from tabtta.plans.plan import DAMAGE, Plan, damaged
from tabtta.plans.predictor import Predictor, noise_targets
from tabtta.preprocessing.pipelines import private_copy, transform

StrPath = str | os.PathLike[str]


def write_plan(predictor: Predictor, path: StrPath) -> None:
    """Write the plan. An existing file is replaced only by a complete one."""
    plan = predictor.plan
    if callable(plan.averaging.average):
        raise ValueError("A plan holds no code, so it cannot hold a function as its average.")
    try:
        checks = {"models": _own(predictor.models, plan), "wrapper": _wrapped(predictor)}
    except Exception as error:
        raise ValueError(
            "A plan recognises its model by made-up rows, and this model cannot predict them "
            f"({error}). Pickle the wrapper instead."
        ) from error
    state = plan.to_state() | {"checks": {name: rows.tolist() for name, rows in checks.items()}}
    try:
        text = _format(state)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"A plan holds only text, numbers, bands and dates as levels and codes: {error}."
        ) from error
    if not Path(path).parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: its folder does not exist.")
    with replacing(Path(path)) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def read_plan(path: StrPath, models: list[Any]) -> Predictor:
    try:
        state = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a tabtta plan: it is not valid JSON ({error}).") from None
    plan = Plan.from_state(state)
    models = plan.bound(models)
    try:
        plan.check_rows  # noqa: B018  # only a sound schema gives them
        own, wrapped = (np.array(state["checks"][name], float) for name in ("models", "wrapper"))
    except DAMAGE as error:
        raise damaged(error) from None
    advice = "Load it with its own model, and use apply_to(new_model) for a retrained one."
    try:
        same = _close(_own(models, plan), own)
    except Exception as error:
        raise ValueError(
            f"The plan was made for a different model: this one refuses its check rows ({error}). "
            + advice
        ) from error
    classes = getattr(models[0], "classes_", None)
    if classes is not None and plan.outputs.classes is not None:
        same = same and tuple(np.asarray(classes).tolist()) == plan.outputs.classes
    if not same:
        raise ValueError(
            "The plan was made for a different model: this one predicts its check rows "
            f"differently. {advice}"
        )
    predictor = Predictor(models, plan)
    if not _close(_wrapped(predictor), wrapped):
        raise ValueError(
            "The plan no longer gives the predictions that it was saved with. It was edited, or "
            "the model differs in a way that only shows under noise. Tune and save it again."
        )
    return predictor


def _own(models: list[Any], plan: Plan) -> Array:
    front, targets, _ = noise_targets(models, plan.noise_at, plan.own_scale)
    rows = transform(front, plan.check_rows)
    return np.array([own_raw(model, plan.outputs, private_copy(rows)) for model in targets])


def _wrapped(predictor: Predictor) -> Array:
    rows = predictor.table(predictor.plan.check_rows, "the plan")
    return predictor.respond(rows, predictor.outputs.main, 1)


def _close(found: Array, saved: Array) -> bool:
    """Equal but for single precision, which may round differently on another machine."""
    size = np.abs(saved).max(initial=0)
    return found.shape == saved.shape and np.allclose(found, saved, rtol=0, atol=4e-6 * size)


def _format(value: Any, indent: str = "") -> str:
    """JSON with one line for each field, and for each list of plain values."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(k)}: {_format(v, inner)}" for k, v in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _format(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False, ensure_ascii=False)
