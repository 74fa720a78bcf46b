"""Fitted models on disk. The extension names the format; no file is unpickled on a guess."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import joblib

from tabtta._utils.files import replacing
from tabtta.models.hints import is_fitted

_PICKLES = (".joblib", ".pkl", ".pickle")


def load_model(path: Path, trust: Sequence[str]) -> Any:
    """Read a fitted model. `trust` names the types that a skops file may hold beyond its own."""
    suffix = path.suffix.lower()
    loaders: dict[str, tuple[str, Callable[[Path], Any]]] = {
        **dict.fromkeys(_PICKLES, ("joblib", joblib.load)),
        ".skops": ("skops", lambda path: _skops(path, trust)),
        **dict.fromkeys((".txt", ".lgb"), ("LightGBM", _lightgbm)),
        **dict.fromkeys((".json", ".ubj"), ("XGBoost", _xgboost)),
        ".cbm": ("CatBoost", _catboost),
    }
    if not path.is_file():
        raise ValueError(f"the model file {path} does not exist")
    if suffix not in loaders:
        raise ValueError(
            f"{path} is not named as a model file; use .joblib or .pkl, .skops, .txt (LightGBM), "
            ".json or .ubj (XGBoost), or .cbm (CatBoost)"
        )
    kind, load = loaders[suffix]
    try:
        model = load(path)
    except (ModuleNotFoundError, PermissionError):
        raise
    except Exception as error:  # a damaged pickle can raise anything
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ValueError(f"cannot load {path} as a {kind} model: {reason}") from error
    if not any(hasattr(model, name) for name in ("predict", "predict_proba", "decision_function")):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a model that can predict")
    if not is_fitted(model):
        raise ValueError(f"the {type(model).__name__} in {path} is not fitted; fit it and save it")
    return model


def check_export_format(path: Path) -> None:
    if path.suffix.lower() not in (*_PICKLES, ".skops"):
        raise ValueError(f"cannot export to {path}; name the file .joblib, .pkl or .skops")


def save_model(model: Any, path: Path) -> None:
    with replacing(path) as draft:
        if path.suffix.lower() == ".skops":
            import skops.io

            skops.io.dump(model, draft)
        else:
            joblib.dump(model, draft)


def _skops(path: Path, trust: Sequence[str]) -> Any:
    import skops.io

    trusted = [name for names in trust for name in names.split(",")]
    if unknown := [n for n in skops.io.get_untrusted_types(file=path) if n not in trusted]:
        raise ValueError(
            f"skops does not vouch for some types in it; if you do, add --trust {','.join(unknown)}"
        )
    return skops.io.load(path, trusted=trusted)


def _lightgbm(path: Path) -> Any:
    import lightgbm

    text = path.read_text(encoding="utf-8")
    # LightGBM can crash the process on a file that was cut short.
    if not text.startswith("tree") or "end of trees" not in text:
        raise ValueError("it is not the whole output of save_model")
    return lightgbm.Booster(model_str=text)


def _xgboost(path: Path) -> Any:
    import xgboost

    booster = xgboost.Booster(model_file=path)
    best = booster.attr("best_iteration")
    # The estimator that saved this file stopped at its best round; a bare Booster would not.
    return booster[: int(best) + 1] if best and booster.attr("scikit_learn") else booster


def _catboost(path: Path) -> Any:
    import catboost

    has_classes = len(catboost.CatBoost().load_model(str(path)).classes_) > 0
    model = catboost.CatBoostClassifier() if has_classes else catboost.CatBoostRegressor()
    return model.load_model(str(path))
