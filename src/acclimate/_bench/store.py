"""What a benchmark keeps in its folder for a second start: how it is named, and when it is deleted.

A name is 24 hex digits, of which the first 8 stand for the version of the code. Every version trains its own source
models, which can take gigabytes, so only the current one's are kept. Two versions cannot share a folder at one time.
"""

import hashlib
import json
import re
from pathlib import Path

from acclimate._bench.code import package_code
from acclimate._files import remove
from acclimate._progress import is_first_process

_VERSION_DIGITS = 8
_NAME_DIGITS = 24
# The subfolders, each with what follows a name there. Anything else in them is the user's own.
_ENDINGS = {"sources": "", "unfinished": "", "asked": "", "predictions": ".npz", "pools": ".*", "records": ".json"}


def stored_name(*parts: object) -> str:
    """The name of something that depends on these values, and on the code."""
    digest = hashlib.sha256(json.dumps([package_code(), *parts], sort_keys=True, default=str).encode()).hexdigest()
    return (package_code()[:_VERSION_DIGITS] + digest)[:_NAME_DIGITS]


def remove_stale(folder: Path) -> None:
    """Delete what other versions of the code stored. The evidence that results.json names stays, for replays."""
    if not is_first_process():
        return
    results = folder / "results.json"
    in_use = set(re.findall(r"pools/\w+", results.read_text("utf-8", "replace"))) if results.is_file() else set()
    version = package_code()[:_VERSION_DIGITS]
    for part, ending in _ENDINGS.items():
        for path in folder.glob(f"{part}/{'[0-9a-f]' * _NAME_DIGITS}{ending}"):
            name = path.name[:_NAME_DIGITS]
            if not name.startswith(version) and f"{part}/{name}" not in in_use:
                remove(path)
