"""The classifier: trunk → neck → head, with its class names and preprocessing."""

import copy
from collections import Counter
from collections.abc import Sequence

from torch import Tensor, nn

from acclimate._data.labels import known_classes
from acclimate._data.limits import check_class_count
from acclimate._data.preprocessing import Preprocessing
from acclimate._data.tables import clean_name
from acclimate._errors import UsageError, listing
from acclimate._models.architectures import Architecture
from acclimate._models.top import Domain, Top
from acclimate._models.trunk import Trunk, find_head
from acclimate._models.weights import refuse_broken_weights


class Classifier(nn.Module):
    def __init__(self, trunk: Trunk, top: Top, classes: Sequence[str], preprocessing: Preprocessing) -> None:
        super().__init__()
        self.trunk, self.top = trunk, top
        self.classes, self.preprocessing = list(classes), preprocessing
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.top(self.trunk(inputs))[1]

    def with_top(self, top: Top) -> "Classifier":
        """A classifier that shares this one's trunk."""
        return Classifier(self.trunk, top, self.classes, self.preprocessing)

    def for_domain(self, domain: Domain) -> "Classifier":
        """A model with G-SFDA's gates, predicting for one domain. Any other model is the same for both."""
        top = copy.deepcopy(self.top)
        top.gate = None if top.gates is None else domain
        return self.with_top(top)

    def scaled(self, factor: float) -> "Classifier":
        """With its logits multiplied, which changes its confidences and none of its predictions."""
        return self.with_top(self.top.with_outputs(lambda weight, bias: (factor * weight, factor * bias)))

    @property
    def rejects(self) -> bool:
        return len(self.classes) > len(known_classes(self.classes))

    def known_part(self) -> "Classifier":
        """Without its `(unknown)` output, if it has one."""
        if not self.rejects:
            return self
        top = self.top.with_outputs(lambda weight, bias: (weight[:-1], bias[:-1]))
        return Classifier(self.trunk, top, self.classes[:-1], self.preprocessing)

    @property
    def fingerprint(self) -> str:
        top = Trunk(self.top, Architecture(library="custom", name=f"{self.classes} {self.preprocessing}"))
        return self.trunk.fingerprint()[:8] + top.fingerprint()[:8]


def checked_classes(classes: Sequence[object]) -> list[str]:
    check_class_count(len(classes), "The model")
    names = [clean_name(name) for name in classes]
    if len(names) < 2:
        raise UsageError(f"A classifier needs at least two classes, but there is only {names}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"Class names must differ, but these repeat: {listing(map(repr, repeated))}.")
    return names


def split_network(
    network: nn.Module, architecture: Architecture, classes: Sequence[object], preprocessing: Preprocessing
) -> Classifier:
    """Take a whole classifier's last linear layer out as the head. The network is changed in place."""
    names = checked_classes(classes)
    refuse_broken_weights(network, architecture.origin or architecture.name)
    head_name = architecture.head if architecture.head is not None else find_head(network, len(names))
    head = dict(network.named_modules()).get(head_name)
    if not isinstance(head, nn.Linear) or head.out_features != len(names):
        raise UsageError(f"{head_name!r} is not a linear layer with {len(names)} outputs, one for each class.")
    architecture = architecture.model_copy(update={"head": head_name, "head_bias": head.bias is not None})
    trunk = Trunk(replace_layer(network, head_name, nn.Identity()), architecture)
    return Classifier(trunk.float(), Top.from_linear(head.weight, head.bias), names, preprocessing)


def replace_layer(network: nn.Module, name: str, layer: nn.Module) -> nn.Module:
    if not name:
        return layer
    network.set_submodule(name, layer)
    return network
