"""The public model, and the ways to get one without training."""

import copy
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from acclimate._data.images import open_images
from acclimate._data.preprocessing import Preprocessing
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._fitting.workbench import Workbench
from acclimate._models.architectures import Architecture
from acclimate._models.classifier import Classifier, split_network
from acclimate._models.exporting import original_network
from acclimate._models.importing import hub_classifier
from acclimate._models.storage import model_folder, read_model, write_model
from acclimate._workflows.output import MODEL_FILES, Output
from acclimate._workflows.predictions import Predictions


class Model:
    """An image classifier with its class names and preprocessing. Get one from `load`, `wrap`, `train` or a run.

    Nothing in acclimate changes a Model: adaptation returns a new one.
    """

    def __init__(self, classifier: Classifier, training: Any = None) -> None:
        self._classifier, self._training = classifier, training

    @property
    def classes(self) -> list[str]:
        return list(self._classifier.classes)

    @property
    def preprocessing(self) -> Preprocessing:
        return self._classifier.preprocessing

    @property
    def held_out_accuracy(self) -> float | None:
        """For a model from `train`, its accuracy on the held-out source images."""
        return (self._training or {}).get("held_out_accuracy")

    def __repr__(self) -> str:
        return f"Model({self._classifier.trunk.architecture.name}, {len(self.classes)} classes)"

    @torch.no_grad()
    def __call__(self, inputs: Tensor) -> Tensor:
        """The logits for a batch that is already preprocessed."""
        return self._classifier.to(inputs.device).eval()(inputs)

    def predict(self, images: Any, *, device: str = "auto", skip_bad: bool = False) -> Predictions:
        """Classify a folder, a list file, an .npz, an array or a Dataset."""
        bench = Workbench(device)
        opened = open_images(images, skip_bad)
        logits = bench.survey(self._classifier, opened, with_features=False).logits
        return Predictions._from_logits(opened, logits, self.classes)

    def save(self, path: StrPath, *, force: bool = False) -> None:
        output = Output(path, MODEL_FILES, force)
        with output.working():
            write_model(self._classifier, output.staging, self._training)

    def unwrap(self) -> nn.Module:
        """A new module of the original class, with this model's weights."""
        return original_network(self._classifier)


def load(source: StrPath, *, module: nn.Module | None = None) -> Model:
    """Open a MODEL or RUN folder, or a timm or transformers classifier by its hub name or folder.

    Args:
        module: For a model saved after `wrap`, an instance of the wrapped class. It is left unchanged.
    """
    path = Path(source).expanduser()
    if folder := model_folder(path):
        return Model(*read_model(folder, module))
    if (path / "config.json").is_file():
        return Model(hub_classifier(str(path)))
    if (path / ".unfinished").exists():
        raise UsageError(f"{path} is unfinished. Run the command that started it again, and it will go on.")
    if path.is_dir():
        raise UsageError(f"{path} is not a model: it has no model.json. Make one with `acclimate train` or `import`.")
    if path.exists():
        raise UsageError(f"{path} is a file, and a model is a folder. For a checkpoint, use `acclimate import`.")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(source)) or path.parent.exists():
        raise UsageError(f"{path} does not exist. Check the path.")
    try:
        return Model(hub_classifier(str(source)))
    except UsageError as error:
        raise UsageError(f"{path} does not exist here, so it was tried as a hub name. {error}") from None


def wrap(
    module: nn.Module, classes: Sequence[object], *, preprocessing: Preprocessing | None = None, head: str | None = None
) -> Model:
    """Make a Model from a copy of any module that ends in a linear layer.

    Args:
        classes: The class names, in the order of the module's outputs.
        preprocessing: How pictures become inputs. Without it, float tensors and arrays go in as they are, and
            pictures go in at their own size, scaled to 0..1.
        head: The name of the last linear layer, where it is not the last one of that size to be defined.
    """
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(module, "_orig_mod"):
        module = module.get_submodule("_orig_mod" if hasattr(module, "_orig_mod") else "module")
    if preprocessing is None:
        is_grey = next((layer.in_channels == 1 for layer in module.modules() if isinstance(layer, nn.Conv2d)), False)
        preprocessing = Preprocessing(mean=(0,), std=(1,)) if is_grey else Preprocessing()
    architecture = Architecture(library="custom", name=type(module).__name__, head=head)
    return Model(split_network(copy.deepcopy(module).cpu(), architecture, classes, preprocessing))


def as_model(model: Any) -> Model:
    """Accept a Model, a Run or anything that `load` opens."""
    if isinstance(model, nn.Module):
        raise UsageError("Wrap the module first, with acclimate.wrap(module, classes=[...]).")
    model = getattr(model, "model", model)
    return model if isinstance(model, Model) else load(model)


def predict(
    model: Model | StrPath, images: Any, output: StrPath | None = None, *, device: str = "auto", skip_bad: bool = False
) -> Predictions:
    """Classify images, and write the table to `output` if it is given."""
    if output is not None and Path(output).is_dir():
        raise UsageError(f"{output} is a folder. Give the name of a CSV file.")
    if output is not None and isinstance(images, str | Path) and Path(images).resolve() == Path(output).resolve():
        raise UsageError(f"{output} is the list of images. Choose another file for the predictions.")
    predictions = as_model(model).predict(images, device=device, skip_bad=skip_bad)
    if output is not None:
        predictions.save(output)
    return predictions
