"""Models in formats that acclimate does not read: each is named, with the step that converts it."""

import shlex
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acclimate._errors import UsageError
from acclimate._models.importing.pickle_protocols import protocol_of


class _Format(NamedTuple):
    """A format that is not read.

    In `remedy`, {path} is the model as a command takes it, and {quoted} as Python does.
    """

    name: str
    remedy: str


_TO_ONNX = "Convert it to ONNX, and give that to `acclimate import`:\n  "
_TF2ONNX = _TO_ONNX + "python -m tf2onnx.convert --{} {{path}} --output model.onnx"
_AS_TABLE = "save its predictions for your images as a table, which `acclimate adapt` takes in the place of a model"
_NO_CONVERTER = f"Export ONNX from the model that it was made from, or {_AS_TABLE}."
_TRUSTED = "acclimate never runs pickled code. Where you trust the file, "

_KERAS = _Format("a Keras model", _TO_ONNX + 'keras.saving.load_model({quoted}).export("model.onnx", format="onnx")')
_KERAS_H5 = _Format("a Keras model, or another HDF5 file", _TF2ONNX.format("keras"))
_SAVED_MODEL = _Format("a TensorFlow SavedModel", _TF2ONNX.format("saved-model"))
_TFLITE = _Format("a TensorFlow Lite model", _TF2ONNX.format("tflite"))
_TFJS = _Format("a TensorFlow.js model", _TF2ONNX.format("tfjs"))
_FROZEN_GRAPH = _Format("a frozen TensorFlow graph", _TF2ONNX.format("graphdef") + " --inputs NAME:0 --outputs NAME:0")
_TORCHSCRIPT = _Format(
    "a TorchScript program",
    _TO_ONNX + 'torch.onnx.export(torch.jit.load({quoted}), torch.zeros(1, 3, 224, 224), "model.onnx", dynamo=False)\n'
    "Put its own image size in the place of 224. If it is a timm or torchvision network, its weights adapt better:\n"
    '  torch.save(torch.jit.load({quoted}).state_dict(), "weights.pt")',
)
_EXPORTED_PROGRAM = _Format(
    "a program from torch.export", _TO_ONNX + 'torch.onnx.export(torch.export.load({quoted}), f="model.onnx")'
)
_ADAPTER = _Format(
    "a folder with a PEFT adapter, whose weights acclimate does not apply",
    "Merge it into the model that it changes, and give a new folder that holds only the result:\n"
    '  peft.PeftModel.from_pretrained(base_model, {quoted}).merge_and_unload().save_pretrained("merged")\n'
    "Load base_model from a folder without the adapter_* files, or transformers attaches the adapter and the merge "
    "fails. Then copy its preprocessor_config.json into the new folder.",
)
_ARCHIVE = _Format("a zip archive", "Unpack it, and give the model that is inside.")
_PICKLE = _Format(
    "a Python pickle, as scikit-learn's models are, and not a checkpoint from torch.save",
    _TRUSTED + f"load it in Python, and {_AS_TABLE}. "
    'If it holds a network\'s weights, save them with torch.save(model.state_dict(), "weights.pt").',
)
_OLD_CHECKPOINT = _Format(
    "a checkpoint in torch's old layout and a pickle protocol after 2, which torch's safe reader does not know",
    'Where you trust the file, save it again:\n  torch.save(torch.load({quoted}, weights_only=False), "weights.pt")',
)
_WEB_PAGE = _Format("a web page, and not the model that it offers", "Download the file itself.")
_BY_START = {
    b"\x89HDF": _KERAS_H5,
    b"version https://git-lfs": _Format("only Git LFS's pointer to a model", "Fetch the model with `git lfs pull`."),
    b"<!doctype html": _WEB_PAGE,
    b"<html": _WEB_PAGE,
}
_BY_MEMBER = {
    "constants.pkl": _TORCHSCRIPT,
    "archive_format": _EXPORTED_PROGRAM,
    "serialized_exported_program.json": _EXPORTED_PROGRAM,
    "model.weights.h5": _KERAS,
}
_BY_SUFFIX = {
    ".pb": _FROZEN_GRAPH,
    ".joblib": _PICKLE,
    **{
        suffix: _Format(name, _NO_CONVERTER)
        for name, suffixes in {
            "a Core ML model": (".mlmodel", ".mlpackage", ".mlmodelc"),
            "a TensorRT engine": (".engine", ".plan", ".trt"),
            "a PaddlePaddle model": (".pdmodel", ".pdparams", ".pdiparams"),
            "a Caffe model": (".caffemodel", ".prototxt"),
            "an ExecuTorch program": (".pte",),
            "a model in onnxruntime's own format": (".ort",),
            "a file of Flax weights": (".msgpack",),
        }.items()
        for suffix in suffixes
    },
}
_OPENVINO = _Format("an OpenVINO model", _NO_CONVERTER)
_BY_PICKLED_PACKAGE = {
    "ultralytics": _Format("an Ultralytics model", _TO_ONNX + "yolo export model={path} format=onnx"),
    "fastai": _Format(
        "a fastai learner",
        _TRUSTED + "load it in Python, and wrap its network:\n"
        "  learner = load_learner({quoted}); model = acclimate.wrap(learner.model, list(learner.dls.vocab))",
    ),
}
# The number that torch's layout from before version 1.6 begins with.
_OLD_CHECKPOINT_MARK = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


def refuse_unread_format(path: Path) -> None:
    """Raise UsageError, with the way to convert it, for a model in a known format that acclimate does not read."""
    if path.is_dir():
        _refuse_folder(path)
    elif path.name == "saved_model.pb":
        _refuse(path.parent, _SAVED_MODEL)
    elif path.is_file():
        _refuse(path, _format_of(path))


def refuse_pickled_code(path: Path, needed: str) -> None:
    """Raise UsageError for a checkpoint that asks for a class or function, whose full name is `needed`."""
    _refuse(path, _BY_PICKLED_PACKAGE.get(needed.partition(".")[0]))
    raise UsageError(
        f"{path} holds pickled code ({needed}), which acclimate never runs. Where you trust the file, load it and "
        'save the weights alone: torch.save(model.state_dict(), "weights.pt")\n'
        f"If a whole module was saved, the model is torch.load({str(path)!r}, weights_only=False)."
    )


def _refuse_folder(folder: Path) -> None:
    # This loads torch, which an ONNX file must do without.
    from acclimate._models.storage import model_folder

    _refuse(folder, _BY_SUFFIX.get(folder.suffix.lower()))
    if (folder / "saved_model.pb").is_file():
        _refuse(folder, _SAVED_MODEL)
    if not model_folder(folder):
        _refuse_adapter(folder)
    # TensorFlow.js gives its description the name that acclimate's own has.
    description = folder / "model.json"
    if description.is_file():
        _refuse(description, _format_of(description))


def _refuse_adapter(folder: Path) -> None:
    """PEFT saves an adapter that has a name in a subfolder. A trainer's checkpoints are only earlier states."""
    named = folder.glob("*/adapter_config.json") if (folder / "config.json").is_file() else ()
    for file in (*folder.glob("adapter_config.json"), *folder.glob("adapter_model.*"), *named):
        if file.parent == folder or not file.parent.name.startswith("checkpoint"):
            _refuse(file.parent, _ADAPTER)


def _format_of(file: Path) -> _Format | None:
    """The unread format that a file has, going by its first bytes and its suffix."""
    with file.open("rb") as opened:
        start = opened.read(512)
    if not start and file.suffix != ".json":
        return _Format("empty", "Copy or download it again.")
    for mark, known in _BY_START.items():
        if start.lower().startswith(mark.lower()):
            return known
    if start[4:8] == b"TFL3":
        return _TFLITE
    if file.suffix == ".json" and (b'"modelTopology"' in start or b'"weightsManifest"' in start):
        return _TFJS
    if file.suffix == ".xml" and b"<net " in start:
        return _OPENVINO
    if start.startswith(b"PK"):
        return _format_of_archive(file)
    # A safetensors file begins with the length of its JSON header, which may be any bytes.
    protocol = protocol_of(start)
    if protocol and start[8:9] != b"{":
        if _OLD_CHECKPOINT_MARK not in start:
            return _PICKLE
        return _OLD_CHECKPOINT if protocol > 2 else None
    return _BY_SUFFIX.get(file.suffix.lower())


def _format_of_archive(file: Path) -> _Format | None:
    # A damaged archive is for the reader of checkpoints to explain.
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        members = {name.rpartition("/")[2] for name in archive.namelist()}
        for member, known in _BY_MEMBER.items():
            if member in members:
                return known
        if "data.pkl" not in members:
            return _ARCHIVE
    return None


def _refuse(path: Path, found: _Format | None) -> None:
    if found:
        remedy = found.remedy.format(path=shlex.quote(str(path)), quoted=repr(str(path)))
        raise UsageError(f"{path} is {found.name}. {remedy}")
