"""Moving a tensor to a device inside a training step."""

import torch


def sent_to(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Only CUDA can skip the wait safely: elsewhere the source might be freed before it is read."""
    return values.to(device, non_blocking=device.type == "cuda")
