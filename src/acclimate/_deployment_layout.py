"""Which files a DEPLOYMENT has. Serving reads them, so this imports nothing heavy."""

from pathlib import Path

DEPLOYMENT_FILE = "deployment.json"
# The folder of the model in service, and the file in it that is served.
CURRENT = "current"
ONNX_FILE = "model.onnx"
# The folder of the latest run is this, with its number.
RUN_PREFIX = "run-"


def is_deployment(path: Path) -> bool:
    return (path / DEPLOYMENT_FILE).is_file()


def in_service(path: Path) -> Path:
    """The folder of a DEPLOYMENT's model. Any other path stands for itself."""
    return path / CURRENT if is_deployment(path) else path


def deployment_around(folder: Path) -> Path | None:
    """The DEPLOYMENT that a model's or a run's folder is a part of, if any."""
    return folder.parent if is_deployment(folder.parent) else None


def deployment_of(model: Path) -> Path | None:
    """The DEPLOYMENT whose model in service a path stands for: the path itself, or the one whose `current` it is."""
    if is_deployment(model):
        return model
    return deployment_around(model.absolute()) if model.absolute().name == CURRENT else None
