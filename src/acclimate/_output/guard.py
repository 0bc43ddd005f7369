"""The guard on what a job may write over: never an input, and another file only with --force."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled
from acclimate._data.pixels.sources import Source, files_named
from acclimate._deployment_layout import ONNX_FILE, deployment_of, in_service
from acclimate._errors import UsageError
from acclimate._files import file_identity
from acclimate._models.folder_format import BACKBONE_FILES
from acclimate._output.layout import MODEL_FILES, RESULT_FILE, RUN_FILE

# What a model or a run is read from: acclimate's own files, and those of timm and transformers.
_PARTS_OF_A_MODEL = (
    *MODEL_FILES,
    BACKBONE_FILES,
    RUN_FILE,
    RESULT_FILE,
    ONNX_FILE,
    "config.json",
    "preprocessor_config.json",
    "model*.safetensors*",
    "pytorch_model*.bin*",
)


class ReadFromFiles:
    """An object in memory that knows the files which it came from."""

    def _files_read(self) -> Iterable[Path]:
        raise NotImplementedError


def spare_inputs(outputs: Iterable[Path], inputs: Iterable[Any]) -> None:
    """Refuse an output that is an input or a part of one, by any spelling or link. No flag lifts this.

    Args:
        outputs: Files that will be replaced, or folders that will be emptied.
        inputs: Paths, models, runs and opened images. Anything else is data in memory, and is passed over.
    """
    at_risk = {}
    for output in outputs:
        for file in _files_at(output):
            if identity := file_identity(file):
                at_risk[identity] = file
    if not at_risk:
        return
    for given in inputs:
        for identity in map(file_identity, files_of(given)):
            if identity in at_risk:
                raise UsageError(
                    f"{at_risk[identity]} is an input of this command, or a part of one, so it is never written over, "
                    "even with --force. Choose another output."
                )


def _files_at(output: Path) -> Iterable[Path]:
    """The files that are lost when an output is replaced."""
    if not output.is_dir():
        return [output]
    # A backbone may be a second name of an input's, which loses nothing when that name goes.
    return (file for file in output.rglob("*") if not file.match(BACKBONE_FILES))


def check_file(
    path: Path, inputs: Iterable[Any], force: bool, is_ours: Callable[[Path], bool] = lambda _: False
) -> None:
    """Refuse an output file that is an input or, without `force`, that has content already.

    Args:
        is_ours: Knows an earlier result, which may be replaced unasked.
    """
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not a plain file"
        raise UsageError(f"{path} is {kind}. Give the name of a file.")
    refuse_if_in_service(path.absolute().parent)
    spare_inputs([path], inputs)
    if path.exists() and path.stat().st_size and not (force or is_ours(path)):
        raise UsageError(f"{path} already exists. Pass --force to overwrite it, or choose another name.")


def refuse_if_in_service(folder: Path) -> None:
    """Refuse to write into a deployment's model, which changes only as a whole and with its ONNX file."""
    deployment = deployment_of(folder)
    if deployment and deployment != folder:
        command = shlex.join(["acclimate", "deploy", "MODEL", "-o", str(deployment)])
        raise UsageError(f"{folder} is the model in service. Write to another place, and then run: {command}")


def first_line_matches(pattern: str) -> Callable[[Path], bool]:
    """Make a test of whether a file's first line matches a regular expression, to know a table by its header."""

    def matches(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return re.fullmatch(pattern, file.readline(2**20).rstrip("\n")) is not None

    return matches


def files_of(given: Any) -> Iterator[Path]:
    """The files that an input is read from. Data in memory has none."""
    if isinstance(given, Labelled):
        given = given.images
    if isinstance(given, Images):
        given = given.source
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser().absolute()
        yield path
        if path.is_dir():
            for folder in (in_service(path), path / "model"):
                for pattern in _PARTS_OF_A_MODEL:
                    yield from folder.glob(pattern)
    elif isinstance(given, Source):
        yield from files_named(given.names)
        yield from given.scale.rules.box_inputs
    elif isinstance(given, ReadFromFiles):
        yield from given._files_read()
