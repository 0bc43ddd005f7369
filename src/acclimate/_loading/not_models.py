"""What to say of a Python object or a folder that was given in the place of a model."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from torch import nn

from acclimate._data.names import natural_key
from acclimate._errors import UsageError, listing
from acclimate._models.folder_format import WEIGHTS_FILE
from acclimate._models.importing.statements import table_in
from acclimate._models.importing.unused_weights import holds_weights


def refuse_unless_path(given: object) -> None:
    """Refuse a Python object where a model's path or hub name is needed."""
    if isinstance(given, nn.Module):
        raise UsageError("Wrap the module first, with acclimate.wrap(module, classes=[...]).")
    if not isinstance(given, str | os.PathLike):
        raise not_a_model(given, "A model is an acclimate.Model, or the path or the hub name of one")


def not_a_model(given: object, wanted: str) -> UsageError:
    """The error for an object that is no model: what was `wanted`, what it is, and any way to use it."""
    package = type(given).__module__.partition(".")[0]
    remedy = ""
    if isinstance(given, Mapping):
        remedy = " For a state dict, save it with torch.save, and give the file to acclimate.import_model."
    elif package != "acclimate" and any(hasattr(given, method) for method in ("predict", "predict_proba", "run")):
        remedy = (
            " For a classifier of another library, save its predictions for your images as a table, with a `path` "
            "column and a column for each class, and give that file to acclimate.adapt. "
            "An ONNX file of it, if it takes pictures, goes to acclimate.import_model."
        )
    kind = type(given).__name__
    if package not in ("builtins", "__main__"):
        kind += f" from {package}"
    return UsageError(f"{wanted}, and this is a {kind}.{remedy}")


def refuse_folder_of_models(folder: Path) -> None:
    """Refuse a folder that is no model itself but holds some, as training leaves one, and name them."""
    is_model = (folder / WEIGHTS_FILE).is_file() or ((folder / "config.json").is_file() and _has_weights(folder))
    if is_model:
        return
    names = sorted((path.relative_to(folder).as_posix() for path in _models_in(folder)), key=natural_key)
    if not names:
        return
    trainer_state = table_in(folder / names[-1] / "trainer_state.json")
    best = Path(str(trainer_state.get("best_model_checkpoint"))).name
    chosen = best if best in names else names[-1]
    which = "that training found best" if best in names else "that you mean"
    raise UsageError(
        f"{folder} is not a model, but it holds {listing(names)}. Give the one {which}, as in:\n"
        f"  acclimate import {shlex.quote(str(folder / chosen))} -o MODEL"
    )


def _models_in(folder: Path) -> set[Path]:
    """The model folders in a folder or, with none, its checkpoint files."""
    folders = {config.parent for config in folder.glob("[!.]*/*config.json") if _has_weights(config.parent)}
    if folders:
        return folders
    files = (*folder.glob("*"), *folder.glob("checkpoint*/*"))
    return {file for file in files if holds_weights(file) or file.suffix.lower() == ".onnx"}


def _has_weights(folder: Path) -> bool:
    return any(map(holds_weights, folder.iterdir()))
