"""Methods and plug-ins from outside acclimate, which register themselves when their module is imported."""

import functools
import importlib
import importlib.util
import sys
import zlib
from importlib.metadata import entry_points
from pathlib import Path

from acclimate._errors import UsageError, first_line
from acclimate._progress import say

ENTRY_POINTS = "acclimate.methods"


def load_extension(name: str) -> None:
    """Run a Python file, or import a module by its name."""
    path = Path(name).expanduser()
    if path.suffix != ".py":
        try:
            importlib.import_module(name)
        except (ModuleNotFoundError, TypeError, ValueError) as error:
            raise UsageError(f"--extension takes a .py file or an installed module. {first_line(error)}.") from None
        return
    if not path.is_file():
        raise UsageError(f"{path} does not exist. Check the path.")
    # The file's own name might be that of a real module.
    spec = importlib.util.spec_from_file_location(f"_extension_{zlib.crc32(bytes(path.resolve())):08x}", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)


@functools.cache
def load_installed() -> None:
    """Import every installed package that has an entry point for methods."""
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:
            # One broken package must not take the other methods with it.
            say(f"Warning: cannot load the methods of {entry.value}, so they are left out: {first_line(error)}")
