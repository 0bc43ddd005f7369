"""Moving a tensor to a device inside a training step."""

import torch


def sent_to(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Move a tensor to a device, without waiting where that is safe.

    Only CUDA can skip the wait: elsewhere the source might be freed before it is read.
    """
    return values.to(device, non_blocking=device.type == "cuda")
