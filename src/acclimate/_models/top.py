"""A classifier's top: the neck and the head, which is everything after the backbone."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from acclimate._models.patches import Oddness, UsualImages
from acclimate._records import Stored

Domain = Literal["source", "target"]
DOMAINS: tuple[Domain, Domain] = ("source", "target")
_PRINCIPAL_DIRECTIONS = 256
# The length of a row of nn.Linear's initial weights. Before BatchNorm, it sets how fast a layer learns.
_ROW_LENGTH = 3**-0.5


class TopShape(Stored):
    """The layers of a neck and head, as a model folder records them."""

    OPTIONAL = ("groups", "oddness")

    inputs: PositiveInt
    neck: PositiveInt | None = None
    relu: bool = False
    head: Literal["linear", "weight-norm", "two-layer"] = "linear"
    # For a model with G-SFDA's gates, the one that it predicts through.
    gate: Domain | None = None
    # Where classes were merged, the class of each of the head's outputs. A class's probability is the sum of theirs.
    groups: tuple[NonNegativeInt, ...] | None = None
    # The number of sites in an `Oddness` neck, which takes the place of any other.
    oddness: PositiveInt | None = None


class WeightNormLinear(nn.Module):
    """A linear layer with weight normalisation: each row is a direction times a learned length."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.Linear(inputs, outputs).weight.detach())
        self.scale = nn.Parameter(self.weight.detach().norm(dim=1))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.scaled_weight(), self.bias)

    def scaled_weight(self) -> Tensor:
        return self.weight * (self.scale / self.weight.norm(dim=1))[:, None]


class IdentityNeck(nn.Module):
    """A neck for a model that has none. It starts by passing on, unchanged, everything that the head reads.

    It keeps the head's own directions and the images' principal ones, mixed and at a standard scale. It then trains
    like any other neck, whatever the trunk's scale, and neighbour search stays cheap behind a wide trunk.
    """

    mean: Tensor

    def __init__(self, head: nn.Linear, sample: Tensor, has_bias: bool) -> None:
        super().__init__()
        sample = sample.detach().cpu().double()
        weight = head.weight.detach().cpu().double()
        # A head with no bias must fold back into one with none, so nothing may be added to its features.
        mean = sample.mean(0) if has_bias else sample.new_zeros(sample.shape[1])
        principal = torch.linalg.svd(sample - mean, full_matrices=False).Vh[:_PRINCIPAL_DIRECTIONS]
        basis = torch.linalg.qr(torch.cat([weight, principal]).T).Q
        self.width = basis.shape[1]
        self.basis = basis @ torch.linalg.qr(torch.randn(self.width, self.width).double()).Q
        spreads = ((sample - mean) @ self.basis).square().mean(0).sqrt()
        self.scale = 1 / (float(spreads.mean()) or float(mean.norm()) or 1.0)
        self.register_buffer("mean", mean.float())
        self.layers = nn.Sequential(linear_layer(self.basis.T * (_ROW_LENGTH if has_bias else 1), None))
        if has_bias:
            norm = nn.BatchNorm1d(self.width)
            norm.running_var = (spreads * self.scale * _ROW_LENGTH).square().float()
            norm.weight.data = (norm.running_var + norm.eps).sqrt() / _ROW_LENGTH
            self.layers.append(norm.eval())

    def forward(self, features: Tensor) -> Tensor:
        return self.layers((features - self.mean) * self.scale)


class Top(nn.Module):
    """The layers from a backbone's features to the logits: an optional neck, or bottleneck, and then the head.

    Attributes:
        width: The number of features that the head reads.
        gates: G-SFDA's weights on the neck's features, with a row for each domain. `gate` is the one in use.
    """

    gates: Tensor | None

    def __init__(self, shape: TopShape, class_count: int) -> None:
        super().__init__()
        self.shape = shape
        self.class_count = class_count
        self.width = shape.neck or shape.inputs
        self.neck: nn.Module = nn.Identity()
        if shape.neck:
            linear = nn.Linear(shape.inputs, shape.neck)
            self.neck = nn.Sequential(linear, nn.BatchNorm1d(shape.neck), nn.ReLU() if shape.relu else nn.Identity())
        if shape.oddness:
            self.neck = Oddness.blank(shape.oddness, shape.inputs)
            self.width += 1
        self.head: nn.Module
        outputs = len(shape.groups) if shape.groups else class_count
        if shape.head == "two-layer":
            hidden = nn.Linear(self.width, self.width), nn.ReLU(), nn.Dropout(0.5)
            self.head = nn.Sequential(*hidden, nn.Linear(self.width, outputs))
        elif shape.head == "weight-norm":
            self.head = WeightNormLinear(self.width, outputs)
        else:
            self.head = nn.Linear(self.width, outputs)
        self.register_buffer("gates", torch.ones(2, self.width) if shape.gate else None)
        self.gate: Domain | None = shape.gate

    @classmethod
    def from_linear(cls, weight: Tensor, bias: Tensor | None) -> "Top":
        """A top with no neck, whose head is this layer."""
        with torch.device("meta"):
            top = cls(TopShape(inputs=weight.shape[1]), len(weight))
        top.head = linear_layer(weight, torch.zeros(len(weight)) if bias is None else bias)
        return top

    def with_oddness(self, sites: Sequence[UsualImages], weights: Tensor) -> "Top":
        """A copy of a top with no neck, which adds an image's oddness to each logit, times that class's weight."""
        top = self.with_outputs(lambda weight, bias: (torch.cat([weight, weights[:, None]], 1), bias))
        top.shape = self.shape.model_copy(update={"oddness": len(sites)})
        top.neck = Oddness(sites)
        top.width += 1
        return top

    def without_oddness(self) -> "Top":
        """A copy that takes every image for a usual one, and so has no `Oddness` neck."""
        if not self.shape.oddness:
            return copy.deepcopy(self)
        weight, bias = self._last_layer()
        return Top.from_linear(weight[:, :-1], bias).grouped(self.shape.groups)

    def forward(self, trunk_features: Tensor) -> tuple[Tensor, Tensor]:
        """The neck's features and the logits."""
        features = self.neck(trunk_features)
        if self.gates is not None and self.gate is not None:
            features = features * self.gates[DOMAINS.index(self.gate)]
        return features, self.classify(features)

    def classify(self, features: Tensor) -> Tensor:
        """The logits, from the neck's features."""
        outputs = self.head(features)
        if not self.shape.groups:
            return outputs
        # The log-sum-exp of each merged class's outputs.
        groups = torch.tensor(self.shape.groups, device=outputs.device).expand_as(outputs)
        empty = outputs.new_zeros(outputs.shape[0], self.class_count)
        peaks = (empty - torch.inf).scatter_reduce(1, groups, outputs.detach(), "amax")
        sums = empty.scatter_add(1, groups, (outputs - peaks.gather(1, groups)).exp())
        return peaks + sums.log()

    def grouped(self, groups: Sequence[int] | None) -> "Top":
        """A copy whose outputs count towards these classes, or with None each towards its own."""
        top = copy.copy(self)
        outputs = len(self.shape.groups or range(self.class_count))
        is_merged = groups is not None and list(groups) != list(range(outputs))
        top.shape = self.shape.model_copy(update={"groups": tuple(groups) if groups and is_merged else None})
        top.class_count = max(groups) + 1 if groups else outputs
        return top

    def add_identity_neck(self, sample: Tensor, has_bias: bool) -> None:
        """Give a neckless model something to train while its head is frozen. Its logits do not change."""
        head = self.head
        assert isinstance(head, nn.Linear)
        neck = IdentityNeck(head, sample, has_bias)
        weight = head.weight.detach().cpu()
        bias = head.bias.detach().cpu()
        self.neck = neck
        self.width = neck.width
        new_bias = bias + weight @ neck.mean if has_bias else None
        self.head = linear_layer(weight @ neck.basis.float() / neck.scale, new_bias)
        self.to(head.weight.device)

    @property
    def is_linear(self) -> bool:
        """Whether it has no ReLU and no oddness, and so can be `folded`."""
        return not (self.shape.relu or self.shape.oddness) and self.shape.head != "two-layer"

    def folded(self) -> "Top":
        """The same function as one linear layer: its value at zero, and its gradient for each class."""
        assert self.is_linear
        if self.shape.groups:
            return self.grouped(None).folded().grouped(self.shape.groups)
        state = {key: value.cpu().double() for key, value in self.state_dict().items()}
        zeros = torch.zeros(self.class_count, self.shape.inputs, dtype=torch.float64, requires_grad=True)
        with torch.enable_grad():
            _, logits = torch.func.functional_call(self.eval(), state, zeros)
            (weight,) = torch.autograd.grad(logits.trace(), zeros)
        return Top.from_linear(weight, logits[0])

    def last_inputs(self, trunk_features: Tensor) -> Tensor:
        """What the last linear layer reads."""
        features = self(trunk_features)[0]
        return self.head[:-1](features) if isinstance(self.head, nn.Sequential) else features

    def _last_layer(self) -> tuple[Tensor, Tensor]:
        last: Any = self.head[-1] if isinstance(self.head, nn.Sequential) else self.head
        if isinstance(last, WeightNormLinear):
            return last.scaled_weight(), last.bias
        return last.weight, last.bias

    def with_outputs(self, change: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]) -> "Top":
        """A copy, in which `change` has made a new weight and bias of those of the last linear layer."""
        top = copy.deepcopy(self).cpu()
        last: Any = top.head[-1] if isinstance(top.head, nn.Sequential) else top.head
        weight, bias = change(*top._last_layer())
        last.weight = nn.Parameter(weight.detach().clone())
        last.bias = nn.Parameter(bias.detach().clone())
        last.out_features = top.class_count = len(weight)
        if isinstance(last, WeightNormLinear):
            last.scale = nn.Parameter(last.weight.detach().norm(dim=1))
        if groups := self.shape.groups:
            # An output that is added or dropped at the end is a class of its own.
            top = top.grouped([*groups, *range(self.class_count, self.class_count + len(weight))][: len(weight)])
        return top

    @property
    def _folds_whole(self) -> bool:
        """Whether it can compute any linear function of the trunk's features, in its own shape."""
        return self.is_linear and self.gates is None and self.class_count <= self.width

    def layer_inputs(self, trunk_features: Tensor) -> Tensor:
        """What a layer that is fitted for `with_layer` must read."""
        with torch.no_grad():
            return trunk_features if self._folds_whole else self.last_inputs(trunk_features)

    def as_layer(self) -> tuple[Tensor, Tensor]:
        """Its weight and bias over `layer_inputs`. A merged class takes the mean of its outputs'."""
        if self._folds_whole:
            weight, bias = self.grouped(None).folded()._last_layer()
        else:
            weight, bias = self._last_layer()
        members = functional.one_hot(torch.tensor(self.shape.groups or range(self.class_count))).T.float()
        means = members / members.sum(1, keepdim=True)
        return means @ weight.detach(), means @ bias.detach()

    @torch.no_grad()
    def with_layer(self, weight: Tensor, bias: Tensor) -> "Top":
        """A copy of the same shape, whose logits are this layer's of `layer_inputs`."""
        plain = self.grouped(None)
        if not (self._folds_whole and self.shape.neck):
            top = plain.with_outputs(lambda *_: (weight, bias))
            if top.gates is not None and top.gate:
                # The one layer now serves both domains.
                top.gates[:] = top.gates[DOMAINS.index(top.gate)].clone()
            return top
        # The head gets orthogonal rows, so that the neck can reach any logits, with as small a change as it can.
        left, lengths, right = torch.linalg.svd(plain._last_layer()[0][: len(weight)], full_matrices=False)
        rows = lengths.mean().clamp_min(1e-3) * left @ right
        top = plain.with_outputs(lambda *_: (rows, torch.zeros_like(bias))).eval()
        linear, norm, _ = top.neck.children()
        through = rows * norm.weight / (norm.running_var + norm.eps).sqrt()  # type: ignore[operator]
        linear.weight += torch.linalg.pinv(through) @ (weight - through @ linear.weight)
        _, at_zero = top(torch.zeros(1, self.shape.inputs))
        return top.with_outputs(lambda *_: (rows, bias - at_zero[0]))

    @torch.no_grad()
    def likely_centre(self, inputs: Tensor) -> Tensor:
        """Guess the mean `layer_inputs` of the images that it was trained on, given those of other images.

        This is our own heuristic. Half of what sets one feature's mean apart from another's is put down to the site. A
        neck's BatchNorm has recorded the true mean along its own directions.
        """
        centre = (inputs.mean(0) + inputs.mean()) / 2
        if not (self._folds_whole and self.shape.neck):
            return centre
        linear, norm, _ = self.neck.children()
        return centre + torch.linalg.pinv(linear.weight) @ (norm.running_mean - linear(centre))

    def finished(self) -> "Top":
        """The form that is kept after training: an identity neck is folded into the head."""
        return self.folded() if isinstance(self.neck, IdentityNeck) else self.eval()


def linear_layer(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    """A linear layer on the CPU, with copies of these values. It draws no random numbers."""
    layer = nn.Linear(weight.shape[1], len(weight), bias is not None, device="meta")
    for name, values in {"weight": weight, "bias": bias}.items():
        if values is not None:
            layer.register_parameter(name, nn.Parameter(values.detach().cpu().float().contiguous().clone()))
    return layer
