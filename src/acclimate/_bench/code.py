"""A fingerprint of the code that a benchmark's result depends on."""

import functools
import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from acclimate.extend import Component

_PACKAGE = Path(__file__).parents[1]
# These only show results.
_NO_EFFECT = ("_cli", "_label", "_report")


@functools.cache
def package_code() -> str:
    """A hash of the package's source, apart from what cannot change a result."""
    files = sorted(path for path in _PACKAGE.rglob("*.py") if path.relative_to(_PACKAGE).parts[0] not in _NO_EFFECT)
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def component_code(kinds: Iterable[type[Component]]) -> str:
    """A hash of some methods and plug-ins, which may be the user's own.

    It covers each class as it is loaded, which a notebook keeps in no file, and the file that it came from.
    """
    digest = hashlib.sha256()
    classes = [base for kind in kinds for base in kind.__mro__ if issubclass(base, Component)]
    for kind in classes:
        with suppress(KeyError, AttributeError, TypeError, OSError):
            digest.update(Path(sys.modules[kind.__module__].__file__).read_bytes())  # type: ignore[arg-type]
        for name, value in sorted(vars(kind).items()):
            if name != "__firstlineno__":
                digest.update(repr([name, *_parts(value, set())]).encode())
    return digest.hexdigest()


def _parts(value: Any, seen: set[int]) -> Iterator[object]:
    """What a function does, with the plain values and the helpers of its own module that it uses."""
    if isinstance(value, classmethod | staticmethod):
        value = value.__func__
    if isinstance(value, int | float | str | bytes):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _parts(item, seen)
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, *_parts(value.co_consts, seen))
    elif isinstance(value, FunctionType) and id(value) not in seen:
        seen.add(id(value))
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        own = (item for item in used if getattr(item, "__module__", value.__module__) == value.__module__)
        enclosed = (cell.cell_contents for cell in value.__closure__ or ())
        yield from _parts((value.__code__, value.__defaults__, *enclosed, *own), seen)
