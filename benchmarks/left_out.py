"""What the scripts that set constants share: trying other values, and choosing without one data set."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np


def _owner(constant: str) -> tuple[object, str]:
    module, _, name = constant.rpartition(".")
    return importlib.import_module(f"acclimate.{module}"), name


def shipped_value(constant: str) -> float:
    """A constant is named as `_core.unknown._DOUBT`."""
    return getattr(*_owner(constant))


@contextmanager
def set_to(values: Mapping[str, float]) -> Iterator[None]:
    with ExitStack() as patches:
        for constant, value in values.items():
            patches.enter_context(mock.patch.object(*_owner(constant), value))
        yield


def best_value(tried: Mapping[float, np.ndarray], is_out: np.ndarray, merit: Callable[[np.ndarray], float]) -> float:
    """Each array has a row for each case. In a tie the first value wins, which is the shipped one."""
    return max(tried, key=lambda value: merit(tried[value][~is_out]))
