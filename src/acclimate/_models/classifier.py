"""The classifier: trunk → neck → head, with its class names and preprocessing."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from acclimate._data.labels.labelled import known_classes
from acclimate._data.preprocessing import Preprocessing
from acclimate._data.reading import Pixels
from acclimate._errors import UsageError
from acclimate._models.alarm import Alarm
from acclimate._models.architectures import Architecture
from acclimate._models.class_list import checked_classes, output_counts
from acclimate._models.description import Description
from acclimate._models.review import Review, Threshold
from acclimate._models.top import Domain, Top
from acclimate._models.trunk import HeadPlace, Trunk, find_heads
from acclimate._models.weights import refuse_broken_weights

_UNTAUGHT_LOGIT = -2.0


class Classifier(nn.Module):
    """A network that gives logits for preprocessed images, and all that is needed to feed it and name its outputs.

    Its methods give changed copies, which share the trunk.

    Attributes:
        trunk: The backbone, from images to feature vectors.
        top: The neck, if there is one, and the head.
        pixels: How images that are not 8-bit were read for it.
        alarm: For `--find`, the threshold that is in the head's biases.
        review: Which predictions go to review, if its tables have that column. One with an `alarm` has none.
    """

    def __init__(
        self,
        trunk: Trunk,
        top: Top,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        pixels: Pixels | None = None,
        alarm: Alarm | None = None,
        review: Review | None = None,
    ) -> None:
        super().__init__()
        self.trunk = trunk
        self.top = top
        self.alarm = alarm
        self.review = None if alarm else review
        self.classes = list(classes)
        self.preprocessing = preprocessing
        self.pixels = pixels or Pixels()
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.top(self.trunk(inputs))[1]

    @torch.no_grad()
    def logits_from(self, trunk_features: Tensor) -> Tensor:
        """Run only the top, on features from the trunk. The logits are on the CPU."""
        device = next(self.top.parameters()).device
        return self.top.eval()(trunk_features.float().to(device))[1].cpu()

    def changed(self, **parts: Any) -> "Classifier":
        """A classifier that shares all of this one's parts but these.

        A new top drops the alarm of the old, and any change of its answers drops the thresholds for review.
        """
        own = {name: getattr(self, name) for name in ("trunk", "top", "classes", "preprocessing", "pixels")}
        own["alarm"] = None if "top" in parts else self.alarm
        is_same = all(parts.get(name, part) == part for name, part in own.items() if name != "alarm")
        own["review"] = self.review if is_same else self.review and Review()
        return Classifier(**own | parts)

    def succeeding(self, earlier: Review | None) -> "Classifier":
        """It keeps the `review` column of the model whose place it takes, but none of that model's thresholds."""
        return self.changed(review=Review()) if earlier and not self.review else self

    @property
    def description(self) -> Description:
        return Description(
            classes=self.classes,
            preprocessing=self.preprocessing,
            pixels=self.pixels,
            find=self.alarm,
            review=self.review,
        )

    @property
    def thresholds(self) -> list[Threshold]:
        """Those for review, one for each site that has one."""
        return [rule.threshold for rule in self.review.rules] if self.review else []

    def embeddings_in(self, features: Tensor) -> Tensor:
        """The embeddings among the top's features. Only an ONNX file that gives its own has more: its logits."""
        if self.can_only_be_asked and self.trunk.architecture.config.get("with_embeddings"):
            return features[:, len(self.classes) :]
        return features

    def with_top(self, top: Top) -> "Classifier":
        return self.changed(top=top)

    @property
    def can_only_be_asked(self) -> bool:
        """Whether it is a black box: an ONNX file, which gives answers and cannot be trained."""
        return self.trunk.architecture.library == "onnx"

    def for_domain(self, domain: Domain) -> "Classifier":
        """A copy that predicts through one domain's G-SFDA gate. A model with no gates is the same for both."""
        top = copy.deepcopy(self.top)
        top.gate = None if top.gates is None else domain
        return self.with_top(top)

    def scaled(self, factor: float) -> "Classifier":
        """A copy with its logits multiplied, which changes its confidences and none of its predictions."""
        return self.with_top(self.top.with_outputs(lambda weight, bias: (factor * weight, factor * bias)))

    def shifted(self, offsets: Tensor) -> "Classifier":
        """A copy with these added to its classes' logits."""
        of_outputs = offsets[list(self.top.shape.groups or range(len(self.classes)))]
        return self.with_top(self.top.with_outputs(lambda weight, bias: (weight, bias + of_outputs)))

    def with_alarm(self, alarm: Alarm) -> "Classifier":
        """A copy with that alarm's threshold in its biases, in the place of any that it had."""
        move = (self.alarm.threshold if self.alarm else 0) - alarm.threshold
        offsets = move * torch.from_numpy(alarm.among(self.classes)).float()
        return self.shifted(offsets).changed(alarm=alarm)

    @property
    def rejects(self) -> bool:
        """Whether its last class is `(unknown)`."""
        return len(self.classes) > len(known_classes(self.classes))

    def known_part(self) -> "Classifier":
        """The classifier without its `(unknown)` output, if it has one."""
        if not self.rejects:
            return self
        top = self.top.with_outputs(lambda weight, bias: (weight[:-1], bias[:-1]))
        return self.changed(top=top, classes=self.classes[:-1])

    def with_classes(self, new: Sequence[str]) -> "Classifier":
        """A copy with new, untrained classes. Their logits stay under the others' mean, so no prediction changes."""

        def widened(values: Tensor, offset: float) -> Tensor:
            known = len(values) - 1 if self.rejects else len(values)
            added = values[:known].mean(0, keepdim=True).repeat_interleave(len(new), 0) + offset
            return torch.cat([values[:known], added, values[known:]])

        top = self.top.with_outputs(lambda weight, bias: (widened(weight, 0), widened(bias, _UNTAUGHT_LOGIT)))
        known = known_classes(self.classes)
        return self.changed(top=top, classes=[*known, *new, *self.classes[len(known) :]], alarm=self.alarm)

    @property
    def fingerprint(self) -> str:
        """A hash of its weights, classes and preprocessing."""
        name = f"{self.classes} {self.preprocessing}{self.top.shape.groups or ''}"
        top = Trunk(self.top, Architecture(library="custom", name=name))
        return self.trunk.fingerprint()[:8] + top.fingerprint()[:8]


def split_network(
    network: nn.Module, architecture: Architecture, classes: Sequence[object], preprocessing: Preprocessing
) -> Classifier:
    """Take a whole classifier's last linear layer out as the head. The network is changed in place."""
    names = checked_classes(classes)
    refuse_broken_weights(network, architecture.origin or architecture.name)
    places = architecture.heads or find_heads(network, len(names))
    layers = dict(network.named_modules())
    heads: list[Any] = [layers.get(place) for place in places]
    if not all(isinstance(head, nn.Linear) and head.out_features in output_counts(len(names)) for head in heads):
        raise UsageError(
            f"{places[0]!r} is not a linear layer with {len(names)} outputs, one for each class. Check the classes, "
            "and the name of the model's last layer."
        )
    # The mean of two heads is one layer over both of their inputs.
    weight = torch.cat([head.weight for head in heads], 1) / len(heads)
    bias = None if heads[0].bias is None else torch.stack([head.bias for head in heads]).mean(0)
    found = {"head": places[0], "head_bias": bias is not None, "single_logit": len(weight) == 1}
    if len(places) > 1:
        found["second_head"] = places[1]
    trunk = Trunk(without_heads(network, places), architecture.model_copy(update=found)).float()
    return Classifier(trunk, linear_top(weight, bias), names, preprocessing)


def linear_top(weight: Tensor, bias: Tensor | None) -> Top:
    """A top of this one layer. A single logit z becomes the pair (0, z), whose softmax is the sigmoid of z."""
    if len(weight) == 1:
        weight = functional.pad(weight, (0, 0, 1, 0))
        bias = None if bias is None else functional.pad(bias, (1, 0))
    return Top.from_linear(weight, bias)


def without_heads(network: nn.Module, places: Sequence[str]) -> nn.Module:
    """Put a `HeadPlace` where each of these layers is. The network is changed in place."""
    for number, place in enumerate(places):
        network = replace_layer(network, place, HeadPlace(number))
    return network


def replace_layer(network: nn.Module, name: str, layer: nn.Module) -> nn.Module:
    """Swap one layer in place, and return the network. An empty name means the whole network."""
    if not name:
        return layer
    network.set_submodule(name, layer)
    return network
