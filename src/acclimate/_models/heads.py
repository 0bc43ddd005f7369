"""Heads that people put on a library's network, worked out from the weights that a checkpoint holds for them."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Literal

from pydantic import NonNegativeInt
from torch import Tensor, nn

from acclimate._records import Stored

Activation = Literal["relu", "gelu", "silu", "leaky-relu", "hardswish", "elu", "tanh", "sigmoid", "none"]
ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky-relu": nn.LeakyReLU,
    "hardswish": nn.Hardswish,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "none": nn.Identity,
}
_KEY = re.compile(r"(?:(\d{1,2})\.)?(weight|bias|running_mean|running_var|num_batches_tracked)")


class Layer(Stored):
    """Dropout, which changes no prediction, is "none". So is any other layer that has no weights."""

    kind: Literal["linear", "batch-norm", "layer-norm"] | Activation
    shape: tuple[NonNegativeInt, ...] = ()
    bias: bool = True


def output_counts(classes: int) -> tuple[int, ...]:
    """How many outputs a head for so many classes may have, the usual first. Two classes can share one logit."""
    return (2, 1) if classes == 2 else (classes,)


def built(layers: Layer | list[Layer]) -> nn.Module:
    if isinstance(layers, list):
        return nn.Sequential(*map(built, layers))
    if layers.kind == "linear":
        return nn.Linear(layers.shape[1], layers.shape[0], layers.bias)
    if layers.kind == "batch-norm":
        return nn.BatchNorm1d(layers.shape[0])
    return (
        nn.LayerNorm(layers.shape[0], bias=layers.bias) if layers.kind == "layer-norm" else ACTIVATIONS[layers.kind]()
    )


def replaced_heads(
    network: nn.Module, weights: Mapping[str, Tensor], activation: str
) -> dict[str, Layer | list[Layer]]:
    """For each of the network's last layers that the weights do not fit, the layers that they do fit."""
    found: dict[str, Layer | list[Layer]] = {}
    for name in _last_layers(network):
        outer = name.rpartition(".")[0]
        # The owner replaced either the last layer, or the whole sequence that ends in it.
        places = [name, outer] if outer and isinstance(network.get_submodule(outer), nn.Sequential) else [name]
        unfit = _unfit(_under(places[-1], network.state_dict()), _under(places[-1], weights), places[-1])
        place = next((place for place in places if all(key.startswith(f"{place}.") for key in unfit)), None)
        if unfit and place and (layers := _layers_of(_under(place, weights), activation)):
            found[place] = layers
    return found


def _last_layers(network: nn.Module) -> list[str]:
    """The head, and any others of its size, such as GoogLeNet's auxiliary ones."""
    linears = {name: layer.out_features for name, layer in network.named_modules() if isinstance(layer, nn.Linear)}
    return [name for name, outputs in linears.items() if outputs == list(linears.values())[-1]]


def _under(place: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(f"{place}."): value for key, value in weights.items() if key.startswith(f"{place}.")}


def _unfit(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor], place: str) -> list[str]:
    shapes = [{(key, value.shape) for key, value in each.items()} for each in (ours, theirs)]
    return [f"{place}.{key}" for key, _ in shapes[0] ^ shapes[1]]


def _layers_of(weights: Mapping[str, Tensor], activation: str) -> Layer | list[Layer] | None:
    """None unless these are the weights of one linear layer, or of a sequence that ends in one."""
    by_place: dict[int, dict[str, Tensor]] = {}
    for key, value in weights.items():
        if not (match := _KEY.fullmatch(key)):
            return None
        by_place.setdefault(int(match[1] or -1), {})[match[2]] = value
    if not by_place or any(parts.get("weight", Tensor()).ndim not in (1, 2) for parts in by_place.values()):
        return None
    layers = [Layer(kind="none")] * (max(by_place) + 1 or 1)
    for place, parts in by_place.items():
        weight = parts.get("weight", Tensor())
        kind = "linear" if weight.ndim == 2 else "batch-norm" if "running_mean" in parts else "layer-norm"
        layers[place] = Layer.model_validate({"kind": kind, "shape": weight.shape, "bias": "bias" in parts})
    linears = [place for place, layer in enumerate(layers) if layer.kind == "linear"]
    for start, end in pairwise(linears):
        # An activation comes before any dropout.
        if free := [place for place in range(start + 1, end) if place not in by_place]:
            layers[free[0]] = Layer.model_validate({"kind": activation})
    if layers[-1].kind != "linear":
        return None
    return layers[0] if -1 in by_place else layers
