"""The command line. It parses and prints, and imports nothing heavy until a command runs."""

import sys
from typing import NoReturn

from acclimate._cli.commands import app
from acclimate._errors import DivergedError, UsageError
from acclimate._host import keep_freed_memory, share_cores

_OUT_OF_MEMORY = (
    "Out of memory. Lower --batch-size, tune less of the network (--tune head or last), "
    "or use a smaller image size or --device cpu."
)


def main() -> None:
    # Class and file names must survive any terminal or pipe.
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    share_cores()
    keep_freed_memory()
    try:
        app(prog_name="acclimate")
    except UsageError as error:
        _fail(str(error), 2)
    except DivergedError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error.strerror}: {error.filename}" if error.filename else str(error), 2)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or "out of memory" in str(error) or "allocate memory" in str(error):
            _fail(_OUT_OF_MEMORY, 1)
        raise


def _fail(message: str, status: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)
