"""The software and hardware that a result came from."""

import platform
from importlib.metadata import version

import torch

from acclimate._version import __version__


def describe_environment(device: torch.device) -> dict[str, object]:
    libraries = {name: version(name) for name in ("torch", "torchvision", "timm", "transformers", "lightning-fabric")}
    return {
        "versions": {"acclimate": __version__, "python": platform.python_version(), **libraries},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": torch.get_num_threads(),
    }
