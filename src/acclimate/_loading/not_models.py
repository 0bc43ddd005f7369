"""What to say of a Python object or a folder that was given in the place of a model."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from torch import nn

from acclimate._data.pixels.finding import natural_key
from acclimate._errors import UsageError, listing
from acclimate._models.importing.statements import table_in
from acclimate._models.importing.unused_weights import holds_weights
from acclimate._models.memory_files import WEIGHTS_FILE


def refuse_unless_path(given: object) -> None:
    if isinstance(given, nn.Module):
        raise UsageError("Wrap the module first, with acclimate.wrap(module, classes=[...]).")
    if not isinstance(given, str | os.PathLike):
        raise not_a_model(given, "A model is an acclimate.Model, or the path or the hub name of one")


def not_a_model(given: object, wanted: str) -> UsageError:
    package, remedy = type(given).__module__.partition(".")[0], ""
    if isinstance(given, Mapping):
        remedy = " For a state dict, save it with torch.save, and give the file to acclimate.import_model."
    elif package != "acclimate" and any(hasattr(given, method) for method in ("predict", "predict_proba", "run")):
        remedy = (
            " For a classifier of another library, save its predictions for your images as a table, with a `path` "
            "column and a column for each class, and give that file to acclimate.adapt. "
            "An ONNX file of it, if it takes pictures, goes to acclimate.import_model."
        )
    kind = type(given).__name__ + ("" if package in ("builtins", "__main__") else f" from {package}")
    return UsageError(f"{wanted}, and this is a {kind}.{remedy}")


def refuse_folder_of_models(folder: Path) -> None:
    """Where a folder is no model itself, as training leaves one, name those that it holds."""
    if (folder / WEIGHTS_FILE).is_file() or ((folder / "config.json").is_file() and _has_weights(folder)):
        return
    found = {config.parent for config in folder.glob("[!.]*/*config.json") if _has_weights(config.parent)}
    if not found:
        files = (*folder.glob("*"), *folder.glob("checkpoint*/*"))
        found = {file for file in files if holds_weights(file) or file.suffix.lower() == ".onnx"}
    if not found:
        return
    names = sorted((place.relative_to(folder).as_posix() for place in found), key=natural_key)
    best = Path(str(table_in(folder / names[-1] / "trainer_state.json").get("best_model_checkpoint"))).name
    chosen, which = (best, "that training found best") if best in names else (names[-1], "that you mean")
    raise UsageError(
        f"{folder} is not a model, but it holds {listing(names)}. Give the one {which}, as in:\n"
        f"  acclimate import {shlex.quote(str(folder / chosen))} -o MODEL"
    )


def _has_weights(folder: Path) -> bool:
    return any(map(holds_weights, folder.iterdir()))
