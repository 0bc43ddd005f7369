"""Building a network, without weights, from the description that a model folder stores."""

import inspect
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from torch import nn

from acclimate._errors import UsageError, first_line

SMALL_CNN = "small-cnn"


class Architecture(BaseModel):
    """Enough to build a trunk again with no network access."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    library: Literal["acclimate", "timm", "torchvision", "transformers", "custom"]
    name: str
    config: dict[str, Any] = {}
    # Where the original classifier's last linear layer sits. None for a bare backbone.
    head: str | None = None
    head_bias: bool = True
    # A transformers model's image processor settings, to hand back on export.
    processor: dict[str, Any] = {}
    # Where the weights came from, for people to read.
    origin: str | None = None


def build_network(architecture: Architecture) -> nn.Module:
    name, config = architecture.name, architecture.config
    try:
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
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise UsageError(f"{architecture.library} cannot build {name!r}: {first_line(error)}") from None
    return _small_cnn()


def without_pooler(settings: Any) -> dict[str, bool]:
    """Checkpoints of classifiers hold no weights for the optional pooler, which would then be random."""
    import transformers

    model_class = transformers.MODEL_MAPPING[type(settings)]
    return {"add_pooling_layer": False} if "add_pooling_layer" in inspect.signature(model_class).parameters else {}


def _small_cnn() -> nn.Module:
    def stage(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    stages = stage(3, 16, 5, 2), stage(16, 32, 3, 2), stage(32, 48, 3, 1), stage(48, 64, 3, 2)
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(4), nn.Flatten())
