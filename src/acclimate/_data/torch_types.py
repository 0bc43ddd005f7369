"""Knowing torch's objects among a user's data. Whoever passes one has imported torch, so it is never imported here."""

import sys
from typing import Any


def is_tensor(given: Any) -> bool:
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].Tensor)


def is_torch_data(given: Any, class_name: str) -> bool:
    """Whether it is of this class of `torch.utils.data`, such as "DataLoader"."""
    return "torch" in sys.modules and isinstance(given, getattr(sys.modules["torch"].utils.data, class_name))
