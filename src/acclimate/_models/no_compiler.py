"""Importing timm or torchvision without torch's compiler, which takes a third of the time of a short command.

They load it only to mark a few functions for it, none of which a classifier calls. So the command does without, and
leaves the compiler to whatever compiles. A program that uses the library may need the marks.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

_ASKED_BY_TORCHVISION = "torch._dynamo.utils"
is_own_process = ContextVar("is_own_process", default=False)


@contextmanager
def compiler_left_out() -> Iterator[None]:
    import torch

    if not is_own_process.get() or _ASKED_BY_TORCHVISION in sys.modules:
        yield
        return
    disable, torch.compiler.disable = torch.compiler.disable, _unmarked  # type: ignore[assignment]
    sys.modules[_ASKED_BY_TORCHVISION] = stand_in = _StandIn(_ASKED_BY_TORCHVISION)
    try:
        yield
    finally:
        torch.compiler.disable = disable
        stand_in.withdraw()


def _unmarked(function: Callable[..., Any] | None = None, *_: object, **__: object) -> Callable[..., Any]:
    return function or _unmarked


class _StandIn(ModuleType):
    """It gives way to the real module as soon as anything else is wanted of it."""

    @staticmethod
    def is_compile_supported(_device: str) -> bool:
        return False

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.withdraw()
        return getattr(import_module(self.__name__), name)
