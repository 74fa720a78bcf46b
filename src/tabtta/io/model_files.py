"""Fitted models on disk. The extension names the format; no file is unpickled on a guess."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import joblib

from tabtta._utils.files import replacing
from tabtta.libraries import FILE_FORMATS
from tabtta.models.hints import is_fitted

_PICKLES = (".joblib", ".pkl", ".pickle")


def load_model(path: Path, trust: Sequence[str]) -> Any:
    """Read a fitted model. `trust` names the types that a skops file may hold beyond its own."""
    suffix = path.suffix.lower()
    loaders: dict[str, tuple[str, Callable[[Path], Any]]] = {
        **dict.fromkeys(_PICKLES, ("joblib", joblib.load)),
        ".skops": ("skops", lambda path: _skops(path, trust)),
        **{suffix: (each.title, each.load) for suffix, each in FILE_FORMATS.items()},
    }
    if not path.is_file():
        raise ValueError(f"the model file {path} does not exist")
    if suffix not in loaders:
        known = ", ".join(f"{suffix} ({kind})" for suffix, (kind, _) in loaders.items())
        raise ValueError(f"{path} is not named as a model file; use one of {known}")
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


def check_export(model: Any, path: Path) -> None:
    """Refuse a model that no wrapper could export, or a kind of file that cannot hold it."""
    from tabtta.export.writers import export_suffixes

    allowed = (*export_suffixes(model), *_PICKLES, ".skops")
    if (suffix := path.suffix.lower()) not in allowed:
        raise ValueError(
            f"the export of a {type(model).__name__} cannot be a {suffix or 'plain'} file; "
            f"end {path}'s name with one of {', '.join(allowed)}"
        )
    if suffix == ".skops":
        import skops.io  # noqa: F401


def save_model(model: Any, path: Path) -> None:
    with replacing(path) as draft:
        if path.suffix.lower() in _PICKLES:
            joblib.dump(model, draft)
        elif path.suffix.lower() == ".skops":
            import skops.io

            skops.io.dump(model, draft)
        else:
            from tabtta.export.writers import save_export

            save_export(model, draft)


def _skops(path: Path, trust: Sequence[str]) -> Any:
    import skops.io

    trusted = [name for names in trust for name in names.split(",")]
    if unknown := [n for n in skops.io.get_untrusted_types(file=path) if n not in trusted]:
        raise ValueError(
            f"skops does not vouch for some types in it; if you do, add --trust {','.join(unknown)}"
        )
    return skops.io.load(path, trusted=trusted)
