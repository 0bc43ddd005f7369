"""Heads that people put on a library's network, worked out from the weights that a checkpoint holds for them."""

import re
from collections.abc import Mapping
from itertools import combinations, pairwise, permutations
from typing import Literal

from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from acclimate._data.names import natural_key
from acclimate._errors import UsageError, listing
from acclimate._models.tensor_files import under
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
_KEY = re.compile(r"(?:([\w.]+)\.)?(weight|bias|running_mean|running_var|num_batches_tracked)")
# Words that put a layer before or after those with any other name.
_PLACES = {"in": -1, "input": -1, "first": -1, "out": 1, "output": 1, "last": 1, "final": 1}
_MOST_SORTED_LAYERS = 8


class Layer(Stored):
    """One layer of a replaced head. Dropout, which changes no prediction, and any unknown layer are "none"."""

    OPTIONAL = ("name",)

    kind: Literal["linear", "batch-norm", "layer-norm"] | Activation
    shape: tuple[NonNegativeInt, ...] = ()
    bias: bool = True
    # Its place in the head, where that is not simply its number.
    name: str = Field("", pattern=r"^(\w+(\.\w+)*)?$", repr=False)


def built(layers: Layer | list[Layer]) -> nn.Module:
    """Build a layer, or a sequence of them, with random weights."""
    if isinstance(layers, list):
        return _sequence(layers)
    if layers.kind == "linear":
        return nn.Linear(layers.shape[1], layers.shape[0], layers.bias)
    if layers.kind == "batch-norm":
        return nn.BatchNorm1d(layers.shape[0])
    if layers.kind == "layer-norm":
        return nn.LayerNorm(layers.shape[0], bias=layers.bias)
    return ACTIVATIONS[layers.kind]()


def _sequence(layers: list[Layer]) -> nn.Module:
    whole = nn.Sequential()
    for number, layer in enumerate(layers):
        *outer, own = (layer.name or str(number)).split(".")
        parent: nn.Module = whole
        for name in outer:
            if not hasattr(parent, name):
                parent.add_module(name, nn.Sequential())
            parent = parent.get_submodule(name)
        parent.add_module(own, built(layer))
    return whole


def replaced_heads(
    network: nn.Module, weights: Mapping[str, Tensor], activation: str
) -> dict[str, Layer | list[Layer]]:
    """For each of the network's last layers that the weights do not fit, the layers that they do fit."""
    found: dict[str, Layer | list[Layer]] = {}
    # No network defines all its layers in alphabetical order, so there the file has sorted them, as safetensors does.
    keys = [key for key, value in weights.items() if value.is_floating_point()]
    is_sorted = keys == sorted(keys)
    for name in _last_layers(network):
        outer = name.rpartition(".")[0]
        # The owner replaced either the last layer, or the whole sequence that ends in it.
        places = [name]
        if outer and isinstance(network.get_submodule(outer), nn.Sequential):
            places.append(outer)
        unfit = _unfit(network.state_dict(), weights, places[-1])
        covering = [place for place in places if all(key.startswith(f"{place}.") for key in unfit)]
        if not unfit or not covering:
            continue
        layers = _layers_of(under(f"{covering[0]}.", weights), activation, is_sorted)
        if layers:
            found[covering[0]] = layers
    return found


def _last_layers(network: nn.Module) -> list[str]:
    """The head, and any others of its size, such as GoogLeNet's auxiliary ones."""
    linears = {name: layer.out_features for name, layer in network.named_modules() if isinstance(layer, nn.Linear)}
    return [name for name, outputs in linears.items() if outputs == list(linears.values())[-1]]


def _unfit(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor], place: str) -> set[str]:
    """The keys under `place` that only one of the two has, or that they have in different shapes."""

    def shapes(weights: Mapping[str, Tensor]) -> set[tuple[str, tuple[int, ...]]]:
        return {(key, value.shape) for key, value in weights.items() if key.startswith(f"{place}.")}

    return {key for key, _ in shapes(ours) ^ shapes(theirs)}


def _layers_of(weights: Mapping[str, Tensor], activation: str, is_sorted: bool) -> Layer | list[Layer] | None:
    """Infer the layers from their weights. None unless they are one linear layer, or a sequence that ends in one."""
    by_name: dict[str, dict[str, Tensor]] = {}
    for key, value in weights.items():
        match = _KEY.fullmatch(key)
        if not match:
            return None
        by_name.setdefault(match[1] or "", {})[match[2]] = value
    if not by_name or any(parts.get("weight", Tensor()).ndim not in (1, 2) for parts in by_name.values()):
        return None
    found = {name: _layer_with(parts) for name, parts in by_name.items()}
    between = Layer.model_validate({"kind": activation})
    is_numbered = all(re.fullmatch(r"\d{1,2}", name) for name in found)
    if is_sorted and not is_numbered:
        found = {name: found[name] for name in _running_order(found)}
    layers = _numbered(found, between) if is_numbered else _named(found, between)
    if not _is_chain(layers):
        return None
    # Weights with no layer's name before them are those of a lone layer.
    return found.get("", layers)


def _is_chain(layers: list[Layer]) -> bool:
    """Whether each layer takes what the one before it gives, and the last is linear."""
    shapes = [layer.shape for layer in layers if layer.shape]
    return layers[-1].kind == "linear" and all(first[0] == second[-1] for first, second in pairwise(shapes))


def _running_order(found: Mapping[str, Layer]) -> tuple[str, ...]:
    """The one order that the layers' shapes allow, or else that their shapes and their names do."""
    if len(found) > _MOST_SORTED_LAYERS:
        orders = [tuple(sorted(found, key=natural_key))] if len(set(map(_stem, found))) == 1 else []
    else:
        orders = [order for order in permutations(found) if _is_chain([found[name] for name in order])]
        if len(orders) < 2:
            return next(iter(orders), tuple(found))
        orders = [order for order in orders if all(_may_precede(*pair) for pair in combinations(order, 2))]
    if len(orders) != 1:
        raise UsageError(
            "The file has sorted the head's layers by name, and their shapes do not show their order: "
            f"{listing(found)}.\n"
            'Save the weights with torch.save(model.state_dict(), "weights.pt"), which keeps it.'
        )
    return orders[0]


def _stem(name: str) -> str:
    return re.sub(r"[\d.]", "", name)


def _may_precede(first: str, second: str) -> bool:
    """Whether the layers' names allow this order, as `fc1` before `fc2`, or `hidden` before `out`."""
    if _stem(first) == _stem(second):
        return natural_key(first) < natural_key(second)
    places = [sum(_PLACES.get(word, 0) for word in re.findall("[a-z]+", name.lower())) for name in (first, second)]
    return places[0] <= places[1]


def _layer_with(parts: Mapping[str, Tensor]) -> Layer:
    weight = parts["weight"]
    if weight.ndim == 2:
        kind = "linear"
    elif "running_mean" in parts:
        kind = "batch-norm"
    else:
        kind = "layer-norm"
    return Layer.model_validate({"kind": kind, "shape": weight.shape, "bias": "bias" in parts})


def _numbered(found: Mapping[str, Layer], activation: Layer) -> list[Layer]:
    """The layers of an `nn.Sequential`. The gaps in their numbers show where those with no weights are."""
    layers = [found.get(str(place), Layer(kind="none")) for place in range(max(map(int, found)) + 1)]
    linears = [place for place, layer in enumerate(layers) if layer.kind == "linear"]
    for start, end in pairwise(linears):
        # An activation comes before any dropout.
        free = [place for place in range(start + 1, end) if layers[place].kind == "none"]
        if free:
            layers[free[0]] = activation
    return layers


def _named(found: Mapping[str, Layer], activation: Layer) -> list[Layer]:
    """The layers of a head that names them. Names leave no gaps, so an activation goes between two linear layers."""
    layers: list[Layer] = []
    for name, layer in found.items():
        if layer.kind == "linear" and any(earlier.kind == "linear" for earlier in layers):
            if layers[-1].kind != "linear":
                raise UsageError(
                    f"The weights do not show whether the head's activation comes before or after `{layers[-1].name}`. "
                    "Load them into your own class in Python, and give that to acclimate.wrap."
                )
            layers.append(activation.model_copy(update={"name": f"{name}_activation"}))
        layers.append(layer.model_copy(update={"name": name}))
    return layers
