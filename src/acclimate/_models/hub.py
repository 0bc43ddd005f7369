"""Pretrained timm and transformers networks, by hub name or from a folder."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from acclimate._data.preprocessing import Preprocessing, at_size
from acclimate._errors import UsageError, first_line, listing
from acclimate._host import quiet_transformers
from acclimate._models.architectures import SMALL_CNN, Architecture, build_network, without_pooler
from acclimate._models.hub_files import NoProcessorError, Place, from_nearest_copy
from acclimate._models.processors import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    PROCESSOR_FILES,
    as_size,
    processor_settings,
    saved_preprocessing,
    stated_preprocessing,
)


@dataclass
class Pretrained:
    """A network with its weights, as its library loaded it. Only a classifier has `classes`."""

    network: nn.Module
    architecture: Architecture
    preprocessing: Preprocessing
    classes: list[str] | None = None
    # As transformers names it, such as "multi_label_classification".
    problem_type: str | None = None


@dataclass
class ImageText:
    """An image-text model, such as CLIP. `projection` takes the features of `vision` into the space of the texts."""

    whole: Any
    tokenizer: Any
    vision: Pretrained
    projection: nn.Module


def fetch(
    name: str,
    image_size: int | tuple[int, int] | None = None,
    as_classifier: bool = False,
    needs_processor: bool = True,
) -> Pretrained:
    """Load a backbone, or with `as_classifier` a whole classifier with its class names.

    Without `needs_processor`, a transformers model that lacks its image processor gets the usual preprocessing.
    """
    if name == SMALL_CNN:
        architecture = Architecture(library="acclimate", name=SMALL_CNN)
        preprocessing = Preprocessing(size=image_size or 32, squash=True, mean=(0.5,) * 3, std=(0.5,) * 3)
        return Pretrained(build_network(architecture), architecture, preprocessing)

    def load(place: Place) -> Pretrained:
        config = place.read_json("config.json")
        if "architecture" in config and "pretrained_cfg" in config:
            return _from_timm(place, origin.name, config, image_size, as_classifier)
        return _from_transformers(place, origin.name, as_classifier, needs_processor)

    try:
        origin = Place.of(name)
        found = from_nearest_copy(origin, load)
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        # The hub's HTTP client and the readers of weights each have errors of their own.
        raise UsageError(
            f"Cannot load {name!r}: {first_line(error)}\nGive the hub name of a timm or transformers image model, "
            "or a folder that holds one. A first use by name needs the network."
        ) from None
    if image_size:
        found.preprocessing = at_size(found.preprocessing, image_size)
    return found


def fetch_image_text(name: str) -> ImageText:
    """Load a SigLIP or CLIP model from transformers."""
    try:
        return from_nearest_copy(Place.of(name), lambda place: _image_text(place, name), needed="tokenizer_config.json")
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        raise UsageError(f"Cannot load {name!r}: {first_line(error)}") from None


@quiet_transformers()
def _image_text(place: Place, name: str) -> ImageText:
    import transformers

    if "text_config" not in place.read_json("config.json"):
        raise ValueError("it is not an image-text model such as SigLIP or CLIP")
    options = {"revision": place.revision, "trust_remote_code": False}
    whole = transformers.AutoModel.from_pretrained(place.name, dtype=torch.float32, **options).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(place.name, **options)
    processor = processor_settings(place.folder_with(*PROCESSOR_FILES))
    if not processor:
        raise _no_processor(name)
    architecture = Architecture(library="transformers", name=whole.vision_model.config.model_type)
    vision = Pretrained(whole.vision_model, architecture, stated_preprocessing(processor))
    return ImageText(whole, tokenizer, vision, getattr(whole, "visual_projection", nn.Identity()))


def _no_processor(name: str, is_classifier: bool = False) -> NoProcessorError:
    message = (
        f"{name} was saved without its image processor, so it does not say how pictures are prepared. Save the one "
        f"that it was trained with there: processor.save_pretrained({name!r})"
    )
    if is_classifier:
        message += (
            "\nOr give its preprocessing with flags, or have it found from a few labelled images:\n"
            f"  acclimate import {shlex.quote(name)} -o MODEL --check LABELLED"
        )
    return NoProcessorError(message)


def timm_preprocessing(settings: dict[str, Any]) -> Preprocessing:
    """The preprocessing that timm evaluates with, from a model's `pretrained_cfg`."""
    (_, height, width) = settings["input_size"]
    share = min(1, settings.get("crop_pct") or 0.875)
    return Preprocessing(
        size=as_size(height, width),
        resize=int(height / share) if height == width else (int(height / share), int(width / share)),
        squash=settings.get("crop_mode") == "squash",
        interpolation=settings.get("interpolation", "bicubic"),
        mean=settings.get("mean", IMAGENET_MEAN),
        std=settings.get("std", IMAGENET_STD),
    )


def _from_timm(
    place: Place, name: str, config: dict[str, Any], image_size: int | tuple[int, int] | None, as_classifier: bool
) -> Pretrained:
    import timm

    options = dict(config.get("model_args") or {})
    options["num_classes"] = config.get("num_classes", 0) if as_classifier else 0
    if config["pretrained_cfg"].get("fixed_input_size"):
        options["img_size"] = image_size or config["pretrained_cfg"]["input_size"][1:]
    if config["pretrained_cfg"]["input_size"][0] != 3:
        options["in_chans"] = config["pretrained_cfg"]["input_size"][0]
    if config.get("model_type") == "timm_wrapper":
        # transformers has saved it, perhaps with its wrapper's name before each key.
        saved = load_file(place.file("model.safetensors"))
        weights = {key.removeprefix("timm_model."): value for key, value in saved.items()}
        settings = config["pretrained_cfg"] | {"state_dict": weights, "num_classes": config.get("num_classes", 0)}
        network = timm.create_model(config["architecture"], pretrained=True, pretrained_cfg=settings, **options)
    else:
        source = f"hf-hub:{place.name}@{place.revision}" if place.revision else f"local-dir:{place.name}"
        network = timm.create_model(source, pretrained=True, **options)
    architecture = Architecture(library="timm", name=config["architecture"], config=options, origin=name)
    classes = _timm_classes(network, config) if as_classifier else None
    preprocessing = timm_preprocessing(network.pretrained_cfg)
    return Pretrained(network, architecture, preprocessing, classes, config.get("problem_type"))


def _timm_classes(network: nn.Module, config: dict[str, Any]) -> list[str]:
    """The names in its config, or else ImageNet's if it has those classes, or else numbers."""
    import timm

    subset = timm.data.infer_imagenet_subset(network)
    if subset and "label_names" not in config:
        imagenet = timm.data.ImageNetInfo(subset)
        return [imagenet.index_to_description(index) for index in range(imagenet.num_classes())]
    return config.get("label_names") or [str(index) for index in range(config.get("num_classes", 0))]


@quiet_transformers()
def _from_transformers(place: Place, name: str, as_classifier: bool, needs_processor: bool) -> Pretrained:
    import transformers

    folder = place.folder_with(*PROCESSOR_FILES)
    settings = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    options = {
        "output_loading_info": True,
        "dtype": torch.float32,
        "trust_remote_code": False,
        "revision": place.revision,
    }
    if as_classifier:
        network, report = transformers.AutoModelForImageClassification.from_pretrained(place.name, **options)
    else:
        settings = getattr(settings, "vision_config", settings)
        network, report = transformers.AutoModel.from_pretrained(
            place.name, config=settings, **options, **without_pooler(settings)
        )
    if network.main_input_name != "pixel_values":
        raise UsageError(f"{name} is not an image model.")
    missing = sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))
    if missing:
        remedy = " If it is a backbone, give it to `acclimate train --backbone`." if as_classifier else ""
        raise UsageError(f"{name} has no weights for {listing(missing, 4)}.{remedy}")
    config = json.loads(network.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    classes = None
    if as_classifier:
        classes = [settings.id2label[index] for index in range(settings.num_labels)]
    else:
        config.pop("id2label", None)
        config.pop("label2id", None)
    if processor := processor_settings(folder):
        preprocessing = saved_preprocessing(folder, processor, as_classifier)
    elif needs_processor:
        raise _no_processor(name, as_classifier)
    else:
        preprocessing = stated_preprocessing({"size": config.get("image_size", 224)})
    architecture = Architecture(
        library="transformers", name=settings.model_type, config=config, processor=processor, origin=name
    )
    return Pretrained(network, architecture, preprocessing, classes, config.get("problem_type"))
