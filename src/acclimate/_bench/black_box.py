"""A source model as its owner would have it if it could only be asked."""

from pathlib import Path

from acclimate._api.export import export
from acclimate._data.images import Images
from acclimate._data.tables.text import table_text
from acclimate._files import write_text
from acclimate._fitting.workbench import Workbench
from acclimate._loading.model import Model

FORMS = ("onnx", "probabilities", "labels")


def in_form(form: str, workbench: Workbench, model: Model, images: Images, folder: Path) -> Path:
    """An ONNX file, or a table of its predictions for these images."""
    if form == "onnx":
        path = folder / f"{model._classifier.fingerprint}.onnx"
        return path if path.exists() else export(model, path)
    probabilities = workbench.forward_pass(model._classifier, images, with_features=False).probabilities
    if form == "labels":
        titles, cells = ["label"], [[model.classes[best]] for best in probabilities.argmax(1).tolist()]
    else:
        titles, cells = [f"p_{name}" for name in model.classes], probabilities.tolist()
    rows = ([name, *row] for name, row in zip(images.names, cells, strict=True))
    write_text(path := folder / f"{form}.csv", table_text(["path", *titles], rows))
    return path
