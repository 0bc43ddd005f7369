"""Classifiers that were trained elsewhere."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from acclimate._data.limits import check_class_count
from acclimate._data.preprocessing import Preprocessing, at_size
from acclimate._data.tables import clean_name, read_text
from acclimate._errors import UsageError
from acclimate._models.architectures import Architecture, build_network
from acclimate._models.classifier import Classifier, checked_classes, replace_layer, split_network
from acclimate._models.hub import IMAGENET_MEAN, IMAGENET_STD, fetch, timm_preprocessing
from acclimate._models.top import Top, TopShape
from acclimate._models.trunk import Trunk
from acclimate._models.weights import load_strictly, read_checkpoint, without_wrappers
from acclimate._progress import say

Library = Literal["torchvision", "timm"]
_SHOT_FILES = ("source_F.pt", "source_B.pt", "source_C.pt")
_INDEXED_LINES = [
    re.compile(r"(?P<index>\d+)\s*(?:[,;\t]|:(?!\d))(?P<name>.*)"),
    re.compile(r"(?P<name>.*)[,;\t]\s*(?P<index>\d+)"),
    re.compile(r"(?P<index>\d+) +(?P<name>.+)"),
]


def hub_classifier(name: str) -> Classifier:
    found = fetch(name, as_classifier=True)
    classes = found.classes or []
    # ImageNet's own names repeat: there are two "crane" classes.
    counts = Counter(classes)
    classes = [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(classes)]
    return split_network(found.network, found.architecture, classes, found.preprocessing)


def read_classes(path: Path) -> list[str]:
    """Class names in output order: one on each line, with or without its index, or a JSON list or map."""
    text = read_text(path)
    if path.suffix.lower() != ".json":
        lines = text.strip().split("\n")
        check_class_count(len(lines), str(path))
        lines = [line.strip() for line in lines if line.strip()]
        return _by_index(lines, path) or lines
    try:
        content = json.loads(text)
        if isinstance(content, list):
            return content
        by_index = all(isinstance(name, str) for name in content.values())
        names = {int(k): v for k, v in content.items()} if by_index else {v: k for k, v in content.items()}
        return [names[index] for index in range(len(content))]
    except (ValueError, KeyError, AttributeError, TypeError):
        raise UsageError(
            f"{path} must be a JSON list of names, or a map between names and the indices 0, 1, ..."
        ) from None


def _by_index(lines: list[str], path: Path) -> list[str] | None:
    """None unless every line, after any header, has a number and a name."""
    for pattern in _INDEXED_LINES:
        matches = [pattern.fullmatch(line) for line in lines]
        found = matches[1:] if len(lines) > 2 and not matches[0] and re.search("[,;\t]", lines[0]) else matches
        names = {int(match["index"]): match["name"].strip().strip("\"'") for match in found if match}
        if not found or not all(found):
            continue
        # With only a space between, numbers that count nothing are part of the names, as in "30 km/h".
        is_counted = len(names) == len(found) and min(names) in (0, 1) and max(names) - min(names) == len(names) - 1
        if is_counted and (pattern is not _INDEXED_LINES[-1] or min(names) == 0):
            return [names[index] for index in sorted(names)]
        if pattern is _INDEXED_LINES[0]:
            raise UsageError(f"{path} numbers its classes, but not once each from 0 or 1 up. Mend the numbers.")
    return None


def import_checkpoint(
    path: Path, arch: str, classes: Sequence[object], image_size: int | None, ema: bool | None
) -> Classifier:
    if blank := [place for place, name in enumerate(classes) if name is None or not clean_name(name)]:
        raise UsageError(f"Class {blank[0]}, counting from 0, has a blank name. Give every output a name.")
    names = checked_classes(classes)
    if path.is_dir() or path.name in _SHOT_FILES:
        classifier = _import_shot(path if path.is_dir() else path.parent, arch, names)
    else:
        classifier = _import_whole(read_checkpoint(path, ema), str(path), arch, names, image_size)
    if image_size:
        classifier.preprocessing = at_size(classifier.preprocessing, image_size)
    return classifier


def _libraries(arch: str) -> list[tuple[Library, str]]:
    import timm
    import torchvision

    prefix, _, name = arch.replace(":", "/").rpartition("/")
    known: dict[Library, bool] = {
        "torchvision": name in torchvision.models.list_models(torchvision.models),
        "timm": timm.is_model(name),
    }
    found = [(library, name) for library, has in known.items() if has and prefix in ("", library)]
    if not found:
        raise UsageError(
            f"Unknown architecture {arch!r}. Give a name such as torchvision/resnet50 or timm/convnext_tiny."
        )
    return found


def _import_whole(
    weights: dict[str, Tensor], origin: str, arch: str, classes: list[str], size: int | None
) -> Classifier:
    fitting, errors = [], []
    for library, name in _libraries(arch):
        config: dict[str, Any] = {"num_classes": len(classes)}
        preprocessing = (
            _torchvision_settings(name, size, config)
            if library == "torchvision"
            else _timm_settings(name, size, config)
        )
        architecture = Architecture(library=library, name=name, config=config)
        with torch.random.fork_rng([]):
            network = build_network(architecture)
        try:
            load_strictly(network, without_wrappers(weights, network.state_dict().keys()), origin)
            fitting.append(split_network(network, architecture, classes, preprocessing))
        except UsageError as error:
            errors.append(error)
    if not fitting:
        raise errors[0]
    if len(fitting) > 1:
        say(f"The weights fit both libraries' {arch}. Taking torchvision's; for timm's, pass --arch timm/{arch}.")
    return fitting[0]


def _torchvision_settings(name: str, size: int | None, config: dict[str, Any]) -> Preprocessing:
    import torchvision

    if size and name.startswith("vit_"):
        config["image_size"] = size
    if name in ("googlenet", "inception_v3"):
        config["init_weights"] = False
    # The first weights of each architecture have the preprocessing that training scripts copy.
    transform = next(iter(torchvision.models.get_model_weights(name))).transforms()
    return Preprocessing(
        size=transform.crop_size[0],
        resize=transform.resize_size[0],
        interpolation=transform.interpolation.value,
        mean=transform.mean,
        std=transform.std,
    )


def _timm_settings(name: str, size: int | None, config: dict[str, Any]) -> Preprocessing:
    import timm

    try:
        settings = (timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()).to_dict()
    except RuntimeError as error:
        raise UsageError(f"timm does not know {name!r}: {error}") from None
    if size and settings.get("fixed_input_size"):
        config["img_size"] = size
    return timm_preprocessing(settings)


def _import_shot(folder: Path, arch: str, classes: list[str]) -> Classifier:
    """SHOT's program saves a torchvision ResNet, a bottleneck with BatchNorm, and a head, in three files."""
    if absent := [name for name in _SHOT_FILES if not (folder / name).is_file()]:
        raise UsageError(f"{folder} lacks {absent[0]}. Give a checkpoint file, or a folder with SHOT's three files.")
    features, bottleneck, head = (without_wrappers(read_checkpoint(folder / name), ()) for name in _SHOT_FILES)
    library, name = _libraries(arch)[0]
    architecture = Architecture(library=library, name=name, config={"num_classes": len(classes)}, head="fc")
    network = build_network(architecture)
    if not isinstance(getattr(network, "fc", None), nn.Linear) or "bottleneck.weight" not in bottleneck:
        raise UsageError(f"The files in {folder} can be imported only as a ResNet with SHOT's bottleneck.")
    load_strictly(replace_layer(network, "fc", nn.Identity()), features, str(folder / _SHOT_FILES[0]))
    width, inputs = bottleneck["bottleneck.weight"].shape
    if "fc.weight_g" in head:
        head["fc.scale"], head["fc.weight"] = head.pop("fc.weight_g").flatten(), head.pop("fc.weight_v")
    top = Top(TopShape(inputs=inputs, neck=width, head="weight-norm" if "fc.scale" in head else "linear"), len(classes))
    layers = {"bottleneck": "neck.0", "bn": "neck.1", "fc": "head"}
    parts = ((key.partition("."), value) for key, value in (bottleneck | head).items())
    load_strictly(top, {f"{layers.get(layer, layer)}.{rest}": value for (layer, _, rest), value in parts}, str(folder))
    preprocessing = Preprocessing(size=224, resize=256, squash=True, mean=IMAGENET_MEAN, std=IMAGENET_STD)
    return Classifier(Trunk(network, architecture), top, classes, preprocessing)
