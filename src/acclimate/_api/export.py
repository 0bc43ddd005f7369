"""`export`: a model for use without acclimate. It must agree with `predict` before it takes the output's place."""

import copy
import io
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load

from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.reading import UNRECORDED_PIXELS
from acclimate._engine.onnx_export.writing import OnnxOptions, onnx_data_file, write_onnx
from acclimate._errors import UsageError
from acclimate._files import StrPath, atomic, write_json
from acclimate._host import quiet_transformers
from acclimate._loading.export_check import ExportCheck
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._models.lineage import ID_KEY, HistoryStep
from acclimate._models.sites import Memory
from acclimate._models.tensor_files import weights_as_bytes
from acclimate._output.folder import Output
from acclimate._output.guard import check_file
from acclimate._output.layout import MODEL_FILES, taught_by_labels
from acclimate._progress import say

_FORMATS = (".onnx", ".pt", ".pth", ".safetensors")
_PRETRAINED_FILES = ("model.safetensors", "preprocessor_config.json", "config.json")
# How many times its rate a threshold's false alarms may seem to reach in int8. Test pictures tell that only roughly.
_ALARM_LEEWAY = 1.5


def export(
    model: Model | StrPath,
    output: StrPath,
    *,
    force: bool = False,
    bare: bool = False,
    with_preprocessing: bool = False,
    int8: bool = False,
) -> Path:
    """Write a model for use without acclimate. The output's suffix sets the format.

    `.onnx` is ONNX. `.pt`, `.pth` and `.safetensors` hold a state dict for the model's original class. A path with
    no suffix becomes a folder for transformers' `from_pretrained`. Each states the model's identity, and none holds its
    profile, sites, labels or history. What was written is run beside `predict`, and is kept only if they agree.

    Args:
        bare: Write a MODEL folder in the same way, for sharing a model without anything about its images.
        with_preprocessing: Make the ONNX file take 8-bit RGB pixels of any size, as N x H x W x 3, and give
            probabilities. Without this, it takes preprocessed inputs and gives logits.
        int8: Round the ONNX file's transformer to 8 bits, which makes it smaller, and faster on a CPU. A few labels
            near a tie change. It is refused for a convolutional network, and where it would upset a threshold.
    """
    path = Path(output).expanduser()
    suffix = path.suffix.lower()
    if with_preprocessing and suffix != ".onnx":
        raise UsageError("Only an ONNX file can hold its preprocessing. End the name in .onnx.")
    if int8 and suffix != ".onnx":
        raise UsageError("Only an ONNX file can be in int8. End the name in .onnx.")
    if bare and suffix not in _FORMATS:
        _save_bare(as_model(model), Output(path, MODEL_FILES, force, [model]))
        return path
    if suffix not in (*_FORMATS, ""):
        raise UsageError(f"Cannot export as {suffix}. Choose .onnx, .pt, .pth, .safetensors, or a folder.")
    if suffix:
        check_file(path, [model], force)
    model = as_model(model)
    if model._classifier.rejects:
        say(f"The model has {len(model.classes)} outputs, and the last is {UNKNOWN}. Whatever loads it needs as many.")
    if model._classifier.review and suffix != ".onnx":
        say("Weights alone cannot say which images need review. To keep that column, export the model as .onnx.")
    if suffix == ".onnx":
        _save_onnx(model, path, force, OnnxOptions(int8, with_preprocessing))
    elif suffix:
        _save_weights(model, path)
    else:
        _save_pretrained(model, Output(path, _PRETRAINED_FILES, force, [model]))
    return path


def _save_onnx(model: Model, path: Path, force: bool, options: OnnxOptions) -> None:
    """Write an ONNX file, with a second file beside it if the weights are too many for one."""
    if weights := onnx_data_file(model._classifier, path, options):
        check_file(weights, [model], force)
        say(f"The weights are too many for one ONNX file, so they go in {weights}. Keep the two together.")
    check = ExportCheck(model, path)

    def prove(file: Path) -> None:
        if options.int8:
            check.of_int8(file).check_threshold(_ALARM_LEEWAY)
        else:
            check.of_onnx(file)

    write_onnx(model._classifier, model.id, path, options, prove)
    if options.with_preprocessing and model.reading.pixel_range not in (None, UNRECORDED_PIXELS.pixel_range):
        say(f"The file takes 8-bit pixels. Scale deeper images to 0..255 first, from {model.reading.pixel_range}.")


def _save_weights(model: Model, path: Path) -> None:
    """Write a state dict for the model's original class."""
    network = model.unwrap()
    state = network.state_dict()
    with atomic(path) as file:
        if path.suffix.lower() == ".safetensors":
            file.write_bytes(weights_as_bytes(state, {ID_KEY: model.id}))
            written = load(file.read_bytes())
        else:
            # Beside each layer's version, where `load_state_dict` takes no notice of it.
            state._metadata[ID_KEY] = {ID_KEY: model.id}  # type: ignore[attr-defined]
            content = io.BytesIO()
            torch.save(state, content)
            file.write_bytes(content.getbuffer())
            written = torch.load(file, weights_only=True)
        network.load_state_dict(written)
        ExportCheck(model, path).of_network(network)


def _save_bare(model: Model, output: Output) -> None:
    """Write a MODEL that keeps the model's ID, and nothing about its images."""
    if taught_by_labels(output.path, ".", output.staging):
        raise UsageError(
            f"{output.path} holds a model with labels, which would have to be kept inside the folder that you share. "
            "Choose a new folder."
        )
    alarm = model._classifier.alarm
    trunk = copy.copy(model._classifier.trunk)
    # The weights may have come from a folder, whose path is the owner's business.
    trunk.architecture = trunk.architecture.model_copy(update={"origin": None})
    classifier = model._classifier.changed(trunk=trunk, alarm=alarm.bare if alarm else None, review=None)
    classifier = classifier.succeeding(model._classifier.review)
    if model.thresholds:
        say("A threshold for review describes its site's images, so it is left out, and every image goes to review.")
    memory = Memory(steps=(HistoryStep(id=model.id, action="export"),))
    with output.working():
        Model(classifier, memory=memory)._write(output.staging)
        ExportCheck(model, output.path).of_model(output.staging)


def _save_pretrained(model: Model, output: Output) -> None:
    """Write a folder for transformers' `from_pretrained`."""
    architecture = model._classifier.trunk.architecture
    if architecture.library != "transformers":
        raise UsageError("Only a transformers model exports as a folder. End the name in .onnx, .pt or .safetensors.")
    network = model.unwrap()
    setattr(network.config, ID_KEY, model.id)
    with output.working(), quiet_transformers():
        try:
            network.save_pretrained(output.staging)  # type: ignore[operator]
        except SafetensorError as error:
            # That is how it reports a full disk.
            raise OSError(f"Cannot write the weights, so {output.path} was left as it was. {error}") from None
        if architecture.processor:
            write_json(output.staging / "preprocessor_config.json", architecture.processor)
        else:
            say(f"The model has no image processor to write. Prepare its pictures so: {model.preprocessing}.")
        ExportCheck(model, output.path).of_pretrained(output.staging)
