"""The software and hardware that a result came from."""

import platform
from functools import cache
from importlib.metadata import version

import torch

from acclimate._version import __version__


@cache
def _library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("torch", "torchvision", "timm", "transformers", "lightning-fabric")}


def describe_environment(device: torch.device) -> dict[str, object]:
    """The versions, the device, the platform and the threads, for the record of a run or a benchmark."""
    return {
        "versions": {"acclimate": __version__, "python": platform.python_version(), **_library_versions()},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": torch.get_num_threads(),
    }
