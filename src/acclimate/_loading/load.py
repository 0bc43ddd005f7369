"""The ways to get a model without training: `load` and `wrap`."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from acclimate._data.boxes.layouts import holds_boxes
from acclimate._data.labels.opinion_tables import is_opinion_table
from acclimate._data.preprocessing import Preprocessing
from acclimate._data.reading import Pixels, Reading, as_reading
from acclimate._deployment_layout import in_service
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._loading.model import Model
from acclimate._loading.not_models import not_a_model, refuse_folder_of_models, refuse_unless_path
from acclimate._models.architectures import Architecture
from acclimate._models.classifier import split_network
from acclimate._models.folder_format import MODEL_FILE
from acclimate._models.hub_files import is_hub_name
from acclimate._models.identity import memory_of_export
from acclimate._models.importing.behaviour import check_batching
from acclimate._models.importing.formats import refuse_unread_format
from acclimate._models.importing.hub_models import import_hub_model
from acclimate._models.importing.onnx_files import read_stated_onnx
from acclimate._models.storage import model_folder, read_model
from acclimate._output.layout import MODEL, TEACHER_MODEL, recommends_teacher
from acclimate._progress import say
from acclimate._publishing import WORK, read_whole


def load(source: StrPath, *, module: nn.Module | None = None) -> Model:
    """Open a model, a run, a deployment, an ONNX file, or a timm or transformers classifier by hub name or folder.

    A run stands for `RUN/model`, which keeps your architecture, even where it recommends `RUN/teacher-model`.

    Args:
        module: For a model saved after `wrap`, an instance of the wrapped class. It is left unchanged.
    """
    refuse_unless_path(source)
    path = in_service(Path(source).expanduser())

    def stored(place: Path) -> Model | None:
        refuse_unread_format(place)
        folder = model_folder(place)
        if folder is None:
            return None
        classifier, training, memory = read_model(folder, module)
        return Model(classifier, training, path, memory)

    if model := read_whole(path, stored):
        if recommends_teacher(path):
            say(f"Using {path / MODEL}. The run recommends another model: to use that, give {path / TEACHER_MODEL}.")
        return model
    _refuse_incomplete_folder(path)
    if is_detections(path):
        raise UsageError(f"{path} has boxes, and only `acclimate adapt` takes detections in the place of a model.")
    refuse_folder_of_models(path)
    if (path / "config.json").is_file():
        return Model(import_hub_model(str(path)).classifier, home=path, memory=memory_of_export(path))
    if path.is_dir():
        raise UsageError(f"{path} is not a model: it has no model.json. Make one with `acclimate train` or `import`.")
    if path.exists():
        return _load_file(path)
    if not is_hub_name(source):
        raise UsageError(f"{path} does not exist. Check the path.")
    try:
        return Model(import_hub_model(str(source)).classifier)
    except UsageError as error:
        raise UsageError(f"{path} does not exist here, so it was tried as a hub name. {error}") from None


def is_detections(given: Any) -> bool:
    """Whether what was given as a model is a detector's boxes, in any form but a table or JSON."""
    path = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
    if path is None or not path.exists() or is_opinion_table(path):
        return False
    if path.is_dir() and (model_folder(path) or any((path / name).exists() for name in ("config.json", WORK))):
        return False
    return holds_boxes(path)


def _refuse_incomplete_folder(path: Path) -> None:
    """Explain a folder of acclimate's that holds no whole model."""
    if (path / WORK).exists() and not (path / "config.json").is_file():
        raise UsageError(
            f"{path} is unfinished. Run the command that started it again, and it will go on from where it stopped."
        )
    if (path / MODEL_FILE).is_symlink():
        raise UsageError(
            f"{path} holds only links to a model's files. Copy it again with the links followed, as `cp -rL` does."
        )


def _load_file(path: Path) -> Model:
    """Open the one kind of file that needs no import: an ONNX file that leaves nothing to guess."""
    if path.suffix.lower() != ".onnx":
        if is_opinion_table(path):
            raise UsageError(
                f"{path} is a table, and only `acclimate adapt` takes predictions in the place of a model."
            )
        raise UsageError(f"{path} is a file, and a model is a folder. For a checkpoint, use `acclimate import`.")
    return Model(read_stated_onnx(path).imported().classifier, home=path, memory=memory_of_export(path))


def wrap(
    module: nn.Module,
    classes: Sequence[object],
    *,
    preprocessing: Preprocessing | None = None,
    head: str | None = None,
    reading: Reading | None = None,
) -> Model:
    """Make a Model from a copy of any module that ends in a linear layer, or in a softmax or log-softmax of one.

    Args:
        classes: The class names, in the order of the module's outputs. For one logit: the negative, then the positive.
        preprocessing: How pictures become inputs. Without it, float tensors and arrays go in as they are, and
            pictures go in at their own size, scaled to 0..1.
        head: The name of the last linear layer, where it is not the last one of that size to be defined.
        reading: The pixel range, the bands, the page and the margin of the images that it was trained on.
    """
    if not isinstance(module, nn.Module):
        raise not_a_model(module, "acclimate.wrap takes a torch.nn.Module")
    module = _without_wrappers(module)
    if preprocessing is None:
        preprocessing = Preprocessing(mean=(0,), std=(1,)) if _takes_grey(module) else Preprocessing()
    architecture = Architecture(library="custom", name=type(module).__name__, head=head)
    classifier = split_network(copy.deepcopy(module).cpu(), architecture, classes, preprocessing)
    check_batching(classifier, architecture.name)
    return Model(classifier.changed(pixels=Pixels().overruled_by(as_reading(reading))))


def _without_wrappers(module: nn.Module) -> nn.Module:
    """The module inside any `torch.compile` and data-parallel wrappers."""
    if hasattr(module, "_orig_mod"):
        return _without_wrappers(module.get_submodule("_orig_mod"))
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _without_wrappers(module.get_submodule("module"))
    return module


def _takes_grey(module: nn.Module) -> bool:
    """Whether the first convolution has one input channel."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            return layer.in_channels == 1
    return False


def as_model(model: Any) -> Model:
    """The Model that an argument stands for: a Model, a Run, or anything that `load` opens."""
    held = None if isinstance(model, nn.Module) else getattr(model, "model", None)
    if isinstance(held, Model | nn.Module | str | os.PathLike):
        if getattr(model, "recommended", None) == TEACHER_MODEL:
            say("Using run.model. The run recommends another model: to use that, give run.teacher_model.")
        model = held
    return model if isinstance(model, Model) else load(model)
