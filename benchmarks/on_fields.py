"""What the scripts that adapt on the field pairs share: the source models, and the way that `auto` is run."""

from pathlib import Path

from acclimate._bench.runner import Runner
from acclimate._bench.variants import Request, Variant, make_variants
from acclimate._defaults import DEFAULT_TEACHER


def resnet_runner(folder: Path) -> Runner:
    """Trains a ResNet-18's head for each source, on the CPU, and keeps those models in the folder."""
    return Runner("cpu", folder, "timm/resnet18.a1_in1k", None, Request())


def auto_with(namer: str) -> Variant:
    """`auto` with no budget for tuning below the head."""
    return make_variants(["auto"], (), {}, Request(), "uda", DEFAULT_TEACHER, namer, budget=0)[0]
