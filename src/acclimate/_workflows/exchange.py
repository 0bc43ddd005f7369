"""`import` and `export`."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

import torch

from acclimate._data.images import as_path
from acclimate._data.labels import UNKNOWN
from acclimate._data.preprocessing import Preprocessing
from acclimate._errors import UsageError
from acclimate._files import StrPath, write_bytes, write_json
from acclimate._fitting.plan import parse_options
from acclimate._models.exporting import onnx_bytes
from acclimate._models.importing import import_checkpoint, read_classes
from acclimate._models.storage import weights_as_bytes
from acclimate._progress import say
from acclimate._workflows.guard import check_file
from acclimate._workflows.model import Model, as_model
from acclimate._workflows.output import MODEL_FILES, Output

_PRETRAINED_FILES = ("model.safetensors", "preprocessor_config.json", "config.json")


def import_model(
    checkpoint: StrPath,
    output: StrPath | None = None,
    *,
    arch: str,
    classes: StrPath | Sequence[str],
    image_size: int | None = None,
    resize: int | None = None,
    squash: bool | None = None,
    interpolation: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    ema: bool | None = None,
    force: bool = False,
) -> Model:
    """Make a Model from a timm or torchvision checkpoint, or from a folder with SHOT's three files.

    The arguments from `image_size` to `std` override the architecture's own preprocessing.

    Args:
        arch: Such as "torchvision/resnet50" or "timm/vit_small_patch16_224".
        classes: The class names in the order of the outputs, or a file of them.
        ema: Where the checkpoint has both, take the averaged weights and not the raw ones.
    """
    if output is not None:
        Output(output, MODEL_FILES, force, [checkpoint, classes])
    parse_options(Preprocessing, {"size": image_size}, "preprocessing")
    path, classes_file = as_path(os.fspath(checkpoint)), as_path(classes)
    assert path is not None
    names = read_classes(classes_file) if classes_file else list(classes)  # type: ignore[arg-type]
    classifier = import_checkpoint(path, arch, names, image_size, ema)
    given = {"resize": resize, "squash": squash, "interpolation": interpolation, "mean": mean, "std": std}
    # One value stands for all three channels.
    given |= {key: [*values] * 3 for key, values in (("mean", mean), ("std", std)) if values and len(values) == 1}
    overrides = {key: value for key, value in given.items() if value is not None}
    classifier.preprocessing = parse_options(Preprocessing, dict(classifier.preprocessing) | overrides, "preprocessing")
    if output is not None:
        Model(classifier).save(output, force=force)
    return Model(classifier, home=None if output is None else Path(output))


def export(model: Model | StrPath, output: StrPath, *, force: bool = False) -> Path:
    """Write a model for use without acclimate. The output's suffix sets the format.

    `.onnx` is ONNX. `.pt`, `.pth` and `.safetensors` hold a state dict for the model's original class. A path with
    no suffix becomes a folder for transformers' `from_pretrained`.
    """
    path = Path(output).expanduser()
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".pt", ".pth", ".safetensors", ""):
        raise UsageError(f"Cannot export as {suffix}. Choose .onnx, .pt, .pth, .safetensors, or a folder.")
    if suffix:
        check_file(path, [model], force)
    model = as_model(model)
    if model._classifier.rejects:
        say(f"The model has {len(model.classes)} outputs, and the last is {UNKNOWN}. Whatever loads it needs as many.")
    if suffix == ".onnx":
        write_bytes(path, onnx_bytes(model._classifier))
    elif suffix == ".safetensors":
        write_bytes(path, weights_as_bytes(model.unwrap().state_dict()))
    elif suffix:
        content = io.BytesIO()
        torch.save(model.unwrap().state_dict(), content)
        write_bytes(path, content.getvalue())
    else:
        _save_pretrained(model, Output(path, _PRETRAINED_FILES, force, [model]))
    return path


def _save_pretrained(model: Model, output: Output) -> None:
    architecture = model._classifier.trunk.architecture
    if architecture.library != "transformers":
        raise UsageError("Only a transformers model exports as a folder. End the name in .onnx, .pt or .safetensors.")
    network = model.unwrap()
    with output.working():
        network.save_pretrained(output.staging)  # type: ignore[operator]
        write_json(output.staging / "preprocessor_config.json", architecture.processor)
