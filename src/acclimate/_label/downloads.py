"""The files that the page hands over."""

import io
import shlex
import tempfile
import zipfile
from pathlib import Path

from torch import nn

from acclimate._api.export import export
from acclimate._errors import UsageError
from acclimate._loading.load import load
from acclimate._models.storage import MODEL_FILE
from acclimate._output.layout import MODEL, PREDICTIONS_FILE, TEACHER_MODEL, files_of_model
from acclimate._publishing import read_whole

ONNX = ".onnx"
DOWNLOADS = (PREDICTIONS_FILE, *(f"{model}{kind}" for model in (MODEL, TEACHER_MODEL) for kind in (".zip", ONNX)))


def stored_file(folder: Path, name: str) -> bytes:
    """The run's predictions, or one of its models as a zip file."""
    if name == PREDICTIONS_FILE:
        return read_whole(folder, lambda place: (place / name).read_bytes())
    return read_whole(folder, lambda place: _zipped(place / Path(name).stem))


def _zipped(model: Path) -> bytes:
    if not (model / MODEL_FILE).is_file():
        raise UsageError(f"This run has no {model.name}. Reload the page.")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
        for name in files_of_model(model):
            archive.write(model / name, f"{model.name}/{name}")
    return content.getvalue()


def onnx_file(folder: Path, name: str, module: nn.Module | None) -> bytes:
    """One of the run's models, exported now."""
    model = folder / Path(name).stem
    with tempfile.TemporaryDirectory() as scratch:
        path = export(load(model, module=module if model.name == MODEL else None), Path(scratch, name))
        if len(list(path.parent.iterdir())) > 1:
            command = shlex.join(["acclimate", "export", str(model.absolute()), "-o", name])
            raise UsageError(f"The model is too large for one ONNX file. This writes it as two: {command}")
        return path.read_bytes()
