"""Exporting a classifier as a network of its original class."""

import copy
from typing import Any

import torch
from torch import nn

from acclimate._data.labels.labelled import UNKNOWN
from acclimate._errors import UsageError
from acclimate._models.architectures import Architecture, build_network
from acclimate._models.classifier import Classifier, replace_layer, without_heads
from acclimate._models.top import linear_layer
from acclimate._models.trunk import find_heads
from acclimate._models.weights import load_strictly


def original_network(classifier: Classifier) -> nn.Module:
    """The network that the model came from, with the neck folded into its last layer."""
    architecture = classifier.trunk.architecture
    refuse_if_asked(classifier)
    if architecture.pools_patches:
        raise UsageError("This model also reads the patches of its backbone, which needs a graph. Export it as ONNX.")
    if not classifier.top.is_linear:
        raise UsageError("This model's neck has a ReLU, so it does not fold into one layer. Export it as ONNX.")
    if classifier.top.shape.groups:
        raise UsageError("This model adds up merged classes, which its original class cannot do. Export it as ONNX.")
    weight, bias = map(torch.detach, classifier.top.folded().head.parameters())
    network = copy.deepcopy(classifier.trunk.network).cpu()
    places = architecture.heads
    # The mean of several heads is the one head: each reads its own features, or all read the mean of theirs.
    if places:
        weights = list((len(places) * weight).chunk(len(places), 1))
    elif architecture.library == "timm":
        network, places = _with_timm_heads(network, architecture, len(classifier.classes))
        weights = [weight] * len(places)
    else:
        raise UsageError(
            f"This model was trained on a bare {architecture.name} backbone, so it has no original classifier "
            "class to load into. Export it as ONNX."
        )
    if architecture.single_logit:
        if classifier.rejects:
            raise UsageError(f"The original has one output, which cannot say {UNKNOWN}. Export it as ONNX.")
        weights = [rows[1:] - rows[:1] for rows in weights]
        bias = bias[1:] - bias[:1]
    if not architecture.head_bias and bias.abs().max() > 1e-6:
        raise UsageError("The original head has no bias, and this model's needs one. Export it as ONNX.")
    for place, own in zip(places, weights, strict=True):
        network = replace_layer(network, place, linear_layer(own, bias if architecture.head_bias else None))
    if architecture.library == "transformers" and not architecture.single_logit:
        _name_classes(network, classifier.classes)
    return network.to(memory_format=torch.contiguous_format).requires_grad_(True).eval()


def refuse_if_asked(classifier: Classifier) -> None:
    """Raise UsageError for a black box, which has no weights to export."""
    if classifier.can_only_be_asked:
        raise UsageError("This model is an ONNX file that can only be asked, so it cannot be exported. Adapt it first.")


def _with_timm_heads(backbone: nn.Module, architecture: Architecture, classes: int) -> tuple[nn.Module, list[str]]:
    """Load a bare timm backbone into timm's classifier. Returns that, and the names of its heads' places."""
    network = build_network(architecture.model_copy(update={"config": architecture.config | {"num_classes": classes}}))
    places = find_heads(network, classes)
    if without_heads(network, places).state_dict().keys() != backbone.state_dict().keys():
        raise UsageError(f"timm's {architecture.name} has more in its head than one linear layer. Export it as ONNX.")
    load_strictly(network, backbone.state_dict(), "the model")
    return network, places


def _name_classes(network: Any, classes: list[str]) -> None:
    network.config.id2label = dict(enumerate(classes))
    network.config.label2id = {name: number for number, name in enumerate(classes)}
    network.num_labels = len(classes)
