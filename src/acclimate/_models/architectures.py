"""Building a network, without weights, from the description that a model folder stores."""

import inspect
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from acclimate._errors import UsageError, first_line
from acclimate._models.heads import Layer, built
from acclimate._models.onnx_network import OnnxNetwork
from acclimate._records import Stored

SMALL_CNN = "small-cnn"


class Architecture(Stored):
    """A network's description, which is enough to build it again with no download."""

    OPTIONAL = ("second_head", "single_logit", "replaced", "grey_stem", "was_teacher", "one_at_a_time", "pools_patches")

    library: Literal["acclimate", "timm", "torchvision", "transformers", "custom", "onnx"]
    name: str
    config: dict[str, Any] = {}
    # Where the original classifier's last linear layer sits. None for a bare backbone.
    head: str | None = None
    head_bias: bool = True
    # A distilled model's other head, whose logits are averaged with those of the first.
    second_head: str | None = None
    # The original has one output: the second class's logit against the first.
    single_logit: bool = False
    # The layers that the model's owner put in the place of the library's own.
    replaced: dict[str, Layer | list[Layer]] = {}
    # The first convolution, where its owner made it take one channel and the library has no option for that.
    grey_stem: str | None = None
    # The backbone is a teacher's, and the model's preprocessing is the one that the teacher was run with.
    was_teacher: bool = False
    # The network fails on a batch, or answers it differently, so each image goes through alone.
    one_at_a_time: bool = False
    # Its features are its class token with the extremes of its patches, as `patches.py` has them.
    pools_patches: bool = False
    # A transformers model's image processor settings, to hand back on export.
    processor: dict[str, Any] = {}
    # Where the weights came from, for people to read.
    origin: str | None = None

    @property
    def has_patches(self) -> bool:
        """Whether it is a bare DINOv2, which can give the extremes of its patches beside its class token."""
        return self.library == "transformers" and self.name == "dinov2" and not self.heads

    @property
    def heads(self) -> list[str]:
        """The names of the original classifier's last linear layers."""
        return [name for name in (self.head, self.second_head) if name is not None]


def build_network(architecture: Architecture) -> nn.Module:
    """Build the network with random weights, and with the layers that its owner replaced."""
    network = _as_its_library_builds(architecture)
    for name, layers in architecture.replaced.items():
        network.set_submodule(name, built(layers))
    if architecture.grey_stem:
        stem: Any = network.get_submodule(architecture.grey_stem)
        stem.in_channels = 1
        stem.weight = nn.Parameter(stem.weight[:, :1].detach().clone())
    return network


def _as_its_library_builds(architecture: Architecture) -> nn.Module:
    name = architecture.name
    config = architecture.config
    try:
        if architecture.library == "onnx":
            return OnnxNetwork(**config)
        if architecture.library == "timm":
            import timm

            if not timm.is_model(name):
                raise ValueError("there is no model of that name")
            return timm.create_model(name, pretrained=False, **config)
        if architecture.library == "torchvision":
            import torchvision

            return torchvision.models.get_model(name, weights=None, **config)
        if architecture.library == "transformers":
            import transformers

            settings = transformers.AutoConfig.for_model(**config)
            if architecture.head is not None:
                return transformers.AutoModelForImageClassification.from_config(settings, dtype="float32")
            return transformers.AutoModel.from_config(settings, dtype="float32", **without_pooler(settings))
    except Exception as error:
        # The libraries check their options in many ways, or not at all.
        raise UsageError(f"{architecture.library} cannot build {name!r}: {first_line(error)}") from None
    return _small_cnn()


def without_pooler(settings: Any) -> dict[str, bool]:
    """The arguments that build a transformers backbone without its pooler.

    Checkpoints of classifiers hold no weights for the optional pooler, which would then be random.
    """
    import transformers

    model_class = transformers.MODEL_MAPPING[type(settings)]
    return {"add_pooling_layer": False} if "add_pooling_layer" in inspect.signature(model_class).parameters else {}


def _small_cnn() -> nn.Module:
    """Our own small backbone, for tiny images and for use with no download."""

    def stage(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    stages = stage(3, 16, 5, 2), stage(16, 32, 3, 2), stage(32, 48, 3, 1), stage(48, 64, 3, 2)
    return nn.Sequential(*stages, _Pool(), nn.Flatten())


class _Pool(nn.Module):
    """Adaptive average pooling to 4 x 4, as two products, since MPS has it only for sizes that divide."""

    def forward(self, maps: Tensor) -> Tensor:
        height, width = maps.shape[-2:]
        if height % 4 == width % 4 == 0:
            return functional.avg_pool2d(maps, (height // 4, width // 4))
        return _averaging(height).to(maps) @ maps @ _averaging(width).to(maps).T


def _averaging(length: int) -> Tensor:
    return functional.adaptive_avg_pool1d(torch.eye(length), 4).T
