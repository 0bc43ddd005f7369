"""The command line. It parses and prints, and imports nothing heavy until a command runs."""

import sys
from typing import NoReturn

from acclimate._cli.commands import app
from acclimate._cli.printing import show_json
from acclimate._errors import DivergedError, UsageError, printable
from acclimate._host import collect_garbage_seldom, keep_freed_memory, share_cores, stop_in_order_when_killed

_OUT_OF_MEMORY = (
    "Out of memory. Lower --batch-size, tune less of the network (--tune head or last), "
    "or use a smaller image size or --device cpu."
)


def main() -> None:
    """Run the command. A failure that the user can mend ends in a message and an exit status, with no traceback."""
    # Class and file names must survive any terminal or pipe.
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    share_cores()
    keep_freed_memory()
    collect_garbage_seldom()
    stop_in_order_when_killed()
    try:
        app(prog_name="acclimate")
    except SystemExit as stopped:
        # The parser has explained a mistake in the flags, and is leaving because of that.
        if format_message := getattr(stopped.__context__, "format_message", None):
            _as_json_if_asked(format_message(), 2)
        raise
    except UsageError as error:
        _fail(str(error), 2)
    except DivergedError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error.strerror}: {error.filename}" if error.filename else str(error), 2)
    except Exception as error:
        if _is_out_of_memory(error):
            _fail(_OUT_OF_MEMORY, 1)
        _as_json_if_asked(f"{type(error).__name__}: {error}", 1)
        raise


def _is_out_of_memory(error: Exception) -> bool:
    # On the CPU and on Apple's GPUs torch raises a plain RuntimeError, so only its words tell.
    if isinstance(error, RuntimeError):
        return "out of memory" in str(error) or "allocate memory" in str(error)
    return isinstance(error, MemoryError)


def _fail(message: str, status: int) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr)
    _as_json_if_asked(message, status)
    sys.exit(status)


def _as_json_if_asked(message: str, status: int) -> None:
    if "--json" in sys.argv[1:]:
        show_json({"error": message, "status": status})
