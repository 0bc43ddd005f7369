"""Writing and reading a model folder: `model.json`, the weights, and perhaps a profile and a file of sites."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import Base64Bytes, BaseModel, Field, ValidationError
from safetensors.torch import load
from torch import Tensor, nn

from acclimate._errors import UsageError, first_line
from acclimate._files import write_bytes, write_json
from acclimate._models.architectures import Architecture, build_network, without_pooler
from acclimate._models.backbone_files import SharedBackbones, stored_weights
from acclimate._models.classifier import Classifier, without_heads
from acclimate._models.description import Description
from acclimate._models.folder_format import (
    FORMAT_VERSION,
    FORMAT_WITH_REVIEW,
    MODEL_FILE,
    SITES_FILE,
    WEIGHTS_FILE,
    check_format,
    checksum,
)
from acclimate._models.memory_files import Manifest, read_memory, verified, write_memory
from acclimate._models.original import Original, OriginalRecord
from acclimate._models.sites import Memory
from acclimate._models.tensor_files import prefixed, under, weights_as_bytes
from acclimate._models.top import Top, TopShape
from acclimate._models.trunk import Trunk
from acclimate._models.upgrade import memory_from_format_1, record_from_format_1
from acclimate._models.weights import load_strictly, under_current_names
from acclimate._version import __version__

_TRUNK = "trunk.network."
_TOP = "top."
_ORIGINAL = "original."


class _Description(Description):
    """A classifier as `model.json` has it. `backbone` names the file of its trunk, unless that is with the rest."""

    architecture: Architecture
    top: TopShape
    backbone: str | None = Field(None, pattern=r"^backbone-[0-9a-f]+\.safetensors$")

    def as_json(self) -> dict[str, Any]:
        """The network comes first in the file."""
        unused = {name for name in ("find", "review", "backbone") if not getattr(self, name)}
        return dict.fromkeys(("architecture", "top")) | self.model_dump(mode="json", exclude=unused)


class _StoredOriginal(BaseModel):
    classifier: _Description
    shares_trunk: bool
    record: OriginalRecord


class _Training(BaseModel):
    """The parts of the record of training that are read again."""

    held_out_accuracy: float | None = Field(None, ge=0, le=1, strict=True)
    held_out_images: int = Field(0, ge=0, strict=True)
    trained_on: dict[str, Base64Bytes] = {}


def write_model(
    classifier: Classifier, folder: Path, training: object, memory: Memory, backbones: SharedBackbones | None = None
) -> None:
    """Write a model's files into a folder.

    With `backbones`, the trunk's weights go in a file of their own, which other models can share.
    """
    weights: dict[str, Tensor] = {}
    checksums: dict[str, str] = {}

    def added(part: Classifier, prefix: str, with_trunk: bool) -> dict[str, Any]:
        """Collect a classifier's weights, and return its description."""
        weights.update(prefixed(prefix + _TOP, part.top.state_dict()))
        backbone = None
        if with_trunk and backbones:
            backbone, digest = backbones.place(part.trunk, folder)
            checksums[backbone] = digest
        elif with_trunk:
            weights.update(prefixed(prefix + _TRUNK, stored_weights(part.trunk.loaded())))
        return _description_of(part, backbone).as_json()

    version = FORMAT_WITH_REVIEW if classifier.review else FORMAT_VERSION
    record = {"format_version": version} | added(classifier, "", with_trunk=True)
    if original := memory.original:
        shares_trunk = original.classifier.trunk is classifier.trunk
        record["original"] = {
            "classifier": added(original.classifier.changed(review=None), _ORIGINAL, with_trunk=not shares_trunk),
            "shares_trunk": shares_trunk,
            "record": original.record.model_dump(mode="json"),
        }
    content = weights_as_bytes(weights)
    write_bytes(folder / WEIGHTS_FILE, content)
    checksums[WEIGHTS_FILE] = checksum(content)
    manifest = write_memory(folder, memory, classifier.classes, checksums)
    record |= {"acclimate_version": __version__, "training": training} | manifest.model_dump(mode="json")
    write_json(folder / MODEL_FILE, record)


def _description_of(classifier: Classifier, backbone: str | None) -> _Description:
    return _Description(
        architecture=classifier.trunk.architecture,
        top=classifier.top.shape.model_copy(update={"gate": classifier.top.gate}),
        backbone=backbone,
        **dict(classifier.description),
    )


def replace_memory(folder: Path, memory: Memory) -> None:
    """Give other sites and steps to a model that is not published yet. Its weights and its original's do not change."""
    record = _read_record(folder)
    checksums = {name: digest for name, digest in record["checksums"].items() if name != SITES_FILE}
    manifest = write_memory(folder, memory, record["classes"], checksums)
    write_json(folder / MODEL_FILE, record | manifest.model_dump(mode="json"))


def model_folder(path: Path) -> Path | None:
    """Where the model is, if `path` is a MODEL or a RUN."""
    return next((folder for folder in (path, path / "model") if (folder / MODEL_FILE).is_file()), None)


@dataclass(frozen=True)
class _Contents:
    """A folder's files, checked but for its backbones. `weights` is the content of `weights.safetensors`."""

    description: _Description
    original: _StoredOriginal | None
    manifest: Manifest
    training: Any
    weights: bytes
    memory: Memory


def read_model(folder: Path, module: nn.Module | None = None) -> tuple[Classifier, Any, Memory]:
    """Read the classifier, the record of its training, and its memory. A wrapped model needs its `module`."""
    with _as_damage(folder):
        found = _contents(folder)
        weights = load(found.weights)
        own = {key: value for key, value in weights.items() if not key.startswith(_ORIGINAL)}
        own = _with_backbone(own, found.description, folder, found.manifest)
        classifier = _built(found.description, own, folder, module)
        stored = found.original
        if stored is None:
            return classifier, found.training, found.memory
        # The files are read now, since a model in memory may outlive its folder.
        of_original = _with_backbone(under(_ORIGINAL, weights), stored.classifier, folder, found.manifest)

    def build() -> Classifier:
        trunk = classifier.trunk if stored.shares_trunk else None
        with _as_damage(folder):
            return _built(stored.classifier, of_original, folder, module, trunk)

    return classifier, found.training, replace(found.memory, original=Original(build, stored.record))


def read_classes_and_memory(folder: Path) -> tuple[list[str], Memory]:
    """Read a model's classes, and its memory without the original. This builds no network, so it needs no module."""
    with _as_damage(folder):
        found = _contents(folder)
        return found.description.classes, found.memory


def read_description(folder: Path) -> Description:
    """How to feed a stored model and read its outputs. This reads no weights."""
    with _as_damage(folder):
        return Description.model_validate(_read_record(folder))


def read_training(folder: Path) -> Any:
    """The record of a stored model's training. This reads no weights."""
    with _as_damage(folder):
        return _read_record(folder).get("training")


def refuse_damaged_model(folder: Path) -> None:
    """Check every file against its checksum, without building a network."""
    with _as_damage(folder):
        manifest = _contents(folder).manifest
        for name in manifest.checksums:
            verified(folder / name, manifest)


def _read_record(folder: Path) -> dict[str, Any]:
    """The content of `model.json`, with all that today's format has."""
    record = json.loads((folder / MODEL_FILE).read_bytes())
    version = record["format_version"]
    check_format(version, folder)
    _require(isinstance(version, int), "its format version is not a number")
    return record_from_format_1(record, folder) if version == 1 else record


def _contents(folder: Path) -> _Contents:
    record = _read_record(folder)
    description = _Description.model_validate(record)
    manifest = Manifest.model_validate(record)
    original = _StoredOriginal.model_validate(record["original"]) if "original" in record else None
    training = record.get("training")
    if training is not None:
        figures = _Training.model_validate(training)
        if figures.held_out_accuracy is not None:
            _require(figures.held_out_images > 0, "its held-out accuracy is of no images")
    weights = verified(folder / WEIGHTS_FILE, manifest)
    if record["format_version"] == 1:
        memory = memory_from_format_1(folder, manifest, description.classes, training)
    else:
        memory = read_memory(folder, manifest, description.classes)
    return _Contents(description, original, manifest, training, weights, memory)


def _with_backbone(
    weights: dict[str, Tensor], description: _Description, folder: Path, manifest: Manifest
) -> dict[str, Tensor]:
    """Add the trunk's weights, where those are in a file of their own."""
    if description.backbone is None:
        return weights
    return weights | prefixed(_TRUNK, load(verified(folder / description.backbone, manifest)))


@contextmanager
def _as_damage(folder: Path) -> Iterator[None]:
    """Report any failure to read the folder as damage to it."""
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        # A description that has been edited can fail anywhere in the library that builds from it.
        raise UsageError(f"The model in {folder} is damaged or incomplete: {_cause(error)}") from None


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return f"{MODEL_FILE}, `{'.'.join(map(str, problem['loc'])) or 'training'}`: {problem['msg']}"
    return f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)


def _built(
    description: _Description,
    weights: dict[str, Tensor],
    folder: Path,
    module: nn.Module | None,
    trunk: Trunk | None = None,
) -> Classifier:
    """Build a classifier and load its weights. On a `trunk` that is built already, only the top is loaded."""
    classes = description.classes
    groups = description.top.groups
    _require(len(classes) == len(set(classes)) > 1, "it needs two or more classes, each with a name of its own")
    _require(not groups or set(groups) == set(range(len(classes))), "its outputs do not match its classes")
    _require(not description.find or {*description.find.classes} < {*classes}, "it is to find a class that it lacks")
    with torch.random.fork_rng([]):
        top = Top(description.top, len(classes))
        if trunk is None:
            trunk = _built_trunk(description.architecture, under(_TRUNK, weights), folder, module)
    of_top = {key.removeprefix(_TOP): value for key, value in weights.items() if not key.startswith(_TRUNK)}
    load_strictly(top, of_top, str(folder))
    return Classifier(
        trunk, top, classes, description.preprocessing, description.pixels, description.find, description.review
    )


def _built_trunk(
    architecture: Architecture, weights: dict[str, Tensor], folder: Path, module: nn.Module | None
) -> Trunk:
    if architecture.library == "custom" and module is None:
        raise UsageError(
            f"{folder} holds the weights of a wrapped {architecture.name}, whose code is yours. "
            f"Open it in Python, with acclimate.load(path, module={architecture.name}(...))."
        )
    network = copy.deepcopy(module) if module is not None else build_network(architecture)
    if architecture.library == "transformers":
        weights = under_current_names(network, weights, {} if architecture.head else without_pooler(network.config))
    layers = dict(network.named_modules())
    for head in architecture.heads:
        if head not in layers:
            raise UsageError(f"The model in {folder} ends in a layer {head!r}, which this module lacks.")
    network = without_heads(network, architecture.heads).float()
    load_strictly(network, weights, str(folder))
    return Trunk(network, architecture)
