"""A classifier from a checkpoint of a timm or torchvision network."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from acclimate._data.preprocessing import Preprocessing
from acclimate._errors import UsageError, listing
from acclimate._models.architectures import Architecture, build_network
from acclimate._models.class_list import MOST_STRAY_CLASSES, miscount, output_counts
from acclimate._models.classifier import Classifier, split_network
from acclimate._models.heads import ACTIVATIONS, built, replaced_heads
from acclimate._models.hub import timm_preprocessing
from acclimate._models.importing.checkpoints import read_checkpoint
from acclimate._models.importing.contradictions import refuse_other_orders, refuse_other_settings
from acclimate._models.importing.settings import (
    Hints,
    Imported,
    Settled,
    Statement,
    chosen_classes,
    refuse_stated_multi_label,
)
from acclimate._models.importing.statements import statements_beside
from acclimate._models.importing.unused_weights import refuse_unused_head
from acclimate._models.weights import holds_renamed, load_strictly, with_head_joined, without_wrappers
from acclimate._progress import say

Library = Literal["torchvision", "timm"]


def import_checkpoint(path: Path, arch: str | None, hints: Hints) -> Imported:
    """Import a checkpoint as the architecture `arch`, or as the one that it states."""
    if hints.activation not in (None, *ACTIVATIONS):
        raise UsageError(f"Unknown --activation {hints.activation!r}. Choose from: {listing(ACTIVATIONS)}.")
    checkpoint = read_checkpoint(path, hints.ema)
    beside = list(statements_beside(path))
    statements = [*beside, *checkpoint.statements]
    refuse_stated_multi_label(path, statements, hints)
    refuse_other_orders(path, path.parent, statements, hints)
    refuse_other_settings(path, [beside, checkpoint.statements], hints.flags.settings)
    arch = _architecture_name(arch, checkpoint.architectures)
    classes = chosen_classes(hints.classes, statements)
    if arch is None or classes is None:
        needed = {"--arch, such as torchvision/resnet50": arch, "--classes FILE": classes}
        needs = [flag for flag, value in needed.items() if value is None]
        raise UsageError(f"{path} does not say enough about its model. Pass {', and '.join(needs)}.")
    refuse_unused_head(path, checkpoint, len(classes), hints)
    fitting = []
    errors = []
    for library, name in libraries_with(arch):
        try:
            with torch.random.fork_rng([]):
                fitting.append(_as_network_of(library, name, checkpoint.weights, str(path), classes, statements, hints))
        except UsageError as error:
            errors.append(error)
    if not fitting:
        raise errors[0]
    if len(fitting) > 1:
        say(f"The weights fit both libraries' {arch}. Taking torchvision's; for timm's, pass --arch timm/{arch}.")
    _say_what_was_assumed(fitting[0].classifier, hints)
    return fitting[0]


def _architecture_name(given: str | None, stated: Sequence[str]) -> str | None:
    """The given architecture, or else the first known one that the checkpoint states.

    A stated name may add the tag of the timm weights that training began from, which have their own settings.
    """
    for name in stated:
        with suppress(UsageError):
            libraries_with(name)
            untagged = name.partition(".")[0]
            if given is None or (name != untagged and given.removeprefix("timm/") == untagged):
                say(f"Taking the architecture as {name}, which the checkpoint states.")
                return name
    return given


def libraries_with(arch: str) -> list[tuple[Library, str]]:
    """Each library that has an architecture of this name, with the name there. Raises UsageError for none."""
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


def _as_network_of(
    library: Library,
    name: str,
    weights: dict[str, Tensor],
    origin: str,
    classes: list[str],
    statements: Sequence[Statement],
    hints: Hints,
) -> Imported:
    """Import the weights as one library's network. Raises UsageError if they do not fit it."""
    # The size must be known to build the network, and the network to know its channels.
    sizes = [statement.settings["size"] for statement in (*statements, hints.flags) if "size" in statement.settings]
    size = sizes[-1] if sizes else None
    if library == "torchvision":
        usual, config = _torchvision_settings(name, size, weights)
    else:
        usual, config = _timm_settings(name, size)
    config = {"num_classes": len(classes)} | config | dict(hints.options)
    network, architecture = _loaded(Architecture(library=library, name=name, config=config), weights, hints, origin)
    if architecture.grey_stem or architecture.config.get("in_chans") == 1:
        usual = usual.model_copy(update={"mean": usual.mean[:1], "std": usual.std[:1]})
    settled = Settled.of(usual, f"{library}'s default for {name}", is_guess=True).with_stated(statements, hints.flags)
    unused = [f"unused output {place}" for place in range(len(classes), config["num_classes"])]
    classifier = split_network(network, architecture, [*classes, *unused], settled.preprocessing)
    if unused:
        top = classifier.top.with_outputs(lambda weight, bias: (weight[: len(classes)], bias[: len(classes)]))
        classifier = classifier.changed(top=top, classes=classes)
    return Imported(classifier, settled.sources)


def _loaded(
    architecture: Architecture, weights: dict[str, Tensor], hints: Hints, origin: str
) -> tuple[nn.Module, Architecture]:
    """Build the network, change its first and last layers to those that the weights have, and load them."""
    network = build_network(architecture)
    classes = architecture.config["num_classes"]
    expected = list(network.state_dict())
    weights = with_head_joined(without_wrappers(weights, set(expected)), expected)
    if stem := _grey_stem(network, weights, origin):
        if architecture.library == "timm":
            architecture = architecture.model_copy(update={"config": architecture.config | {"in_chans": 1}})
        else:
            architecture = architecture.model_copy(update={"grey_stem": stem})
        network = build_network(architecture)
    replaced = replaced_heads(network, weights, hints.activation or "relu")
    advice = ""
    for place, layers in list(replaced.items()):
        outputs = (layers[-1] if isinstance(layers, list) else layers).shape[0]
        # An auxiliary head may keep ImageNet's classes.
        if outputs in output_counts(classes) or "aux" in place.lower():
            network.set_submodule(place, built(layers))
            continue
        advice = miscount(origin, outputs, classes)
        # A few more are likelier to be stray classes, which come anywhere, than the rest of a pretrained head.
        if outputs > classes + MOST_STRAY_CLASSES:
            advice += f" If training used only the first {classes}, pass --arch-option num_classes={outputs}."
        del replaced[place]
    load_strictly(network, weights, origin, advice or _cause_of_a_misfit(network, weights, architecture))
    return network, architecture.model_copy(update={"replaced": replaced})


def _cause_of_a_misfit(network: nn.Module, weights: Mapping[str, Tensor], architecture: Architecture) -> str:
    """Advice for weights that do not fit. It is empty unless they themselves show why."""
    classes = architecture.config["num_classes"]
    if not any(value.ndim > 1 and len(value) in output_counts(classes) for value in weights.values()):
        return (
            f"No layer in the file has {classes:,} outputs, one for each class. Either the model has other classes, or "
            "the file is only a backbone, as self-supervised training leaves one. A backbone cannot classify until a "
            "head has been trained on it with labelled images. Do that first, or use `acclimate train`."
        )
    if holds_renamed(network, weights):
        return (
            f"The file has the layers of {architecture.name} under other names, so it was saved from a class of your "
            "own or from an nn.Sequential. In Python, load the weights into that class, and give it to acclimate.wrap."
        )
    return ""


def _grey_stem(network: nn.Module, weights: Mapping[str, Tensor], origin: str) -> str | None:
    """The name of the first convolution, if it takes three channels and its weights are for one."""
    convolutions = ((name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d))
    name, stem = next(convolutions, ("", None))
    given = weights.get(f"{name}.weight")
    if stem is None or given is None or given.ndim != 4 or given.shape[1] == stem.in_channels:
        return None
    if given.shape[1] not in (1, 3) and given.shape[2:] == stem.weight.shape[2:] and len(given) == stem.out_channels:
        raise UsageError(
            f"The first layer in {origin} takes {given.shape[1]} channels, and acclimate gives a model grey or colour "
            "pictures. In Python, acclimate.wrap takes such a module, with float tensors for its images."
        )
    return name if given.shape[1] == 1 else None


def _say_what_was_assumed(classifier: Classifier, hints: Hints) -> None:
    architecture = classifier.trunk.architecture
    head = next((layers for layers in reversed(architecture.replaced.values()) if isinstance(layers, list)), [])
    kinds = [layer.kind for layer in head if layer.kind != "none"]
    if "relu" in kinds and hints.activation is None:
        say(f"Taking the head as {', '.join(kinds)}. Weights do not show the activation; --activation sets it.")
    if architecture.single_logit:
        say(f"The model has one output, taken as the logit of {classifier.classes[1]!r}, the second class.")
    if "transform_input" in architecture.config and "transform_input" not in hints.options:
        taken = architecture.config["transform_input"]
        say(
            f"Taking transform_input={taken}, which weights do not show. It is True if training began from "
            f"torchvision's pretrained weights. For the other, pass --arch-option transform_input={not taken}."
        )


def _torchvision_settings(name: str, size: Any, weights: Mapping[str, Tensor]) -> tuple[Preprocessing, dict[str, Any]]:
    """A torchvision architecture's usual preprocessing, and its constructor's arguments."""
    import torchvision

    config = {"image_size": size} if size and name.startswith("vit_") else {}
    if name in ("googlenet", "inception_v3"):
        has_auxiliary = any(re.search(r"\b(aux1|AuxLogits)\.", key) for key in weights)
        # With pretrained weights both transform. GoogLeNet then drops its auxiliary heads, and Inception keeps its own.
        transforms = name == "inception_v3" or not has_auxiliary
        config |= {"init_weights": False, "aux_logits": has_auxiliary, "transform_input": transforms}
    # The first weights of each architecture have the preprocessing that training scripts copy.
    transform = next(iter(torchvision.models.get_model_weights(name))).transforms()
    usual = Preprocessing(
        size=transform.crop_size[0],
        resize=transform.resize_size[0],
        interpolation=transform.interpolation.value,
        mean=transform.mean,
        std=transform.std,
    )
    return usual, config


def _timm_settings(name: str, size: Any) -> tuple[Preprocessing, dict[str, Any]]:
    """A timm architecture's usual preprocessing, and its constructor's arguments."""
    import timm

    try:
        settings = (timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()).to_dict()
    except RuntimeError as error:
        raise UsageError(f"timm does not know {name!r}: {error}") from None
    config = {"img_size": size} if size and settings.get("fixed_input_size") else {}
    return timm_preprocessing(settings), config
