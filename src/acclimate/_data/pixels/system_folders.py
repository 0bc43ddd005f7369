"""Telling the folders that an operating system, a NAS or an editor keeps for itself from the user's own."""

import os
import re
import stat
from collections.abc import Collection, Sequence
from pathlib import Path

_SURE = re.compile(
    r"\..*|_vti_\w+|found\.\d{3}|trash-\d+|.+\.(?:lrdata|lrcat-data|cosessiondb)"
    r"|__macosx|__pycache__|\$recycle\.bin|@eadir|[@#]recycle|[@#~]snapshots?|@recently-snapshot|@tmp|lost\+found"
    r"|system volume information|network (?:trash folder|recycle bin.*)|temporary items|thevolumesettingsfolder"
    r"|captureone|picasa originals|trashbox",
    re.IGNORECASE,
)
# Programs mark their folders so, to keep clear of the user's names. A lone "#", or "$5", is a class.
_MARKED = re.compile(r"(?P<mark>[@#$~])(?:[^\W\d]|\$).+|.+~|__[A-Z]+|RECYCLE[DR]|Recycle Bin")


def system_folders(folders: Sequence[Path], classes: Collection[str] = ()) -> set[Path]:
    """Those of one folder's subfolders that an operating system, a NAS or an editor keeps for itself.

    `classes` are a model's, which a mere mark in the name does not rule out.
    """
    sure = {folder for folder in folders if _SURE.fullmatch(folder.name) or _is_declared(folder)}
    rest = [folder for folder in folders if folder not in sure]
    marks = {folder: match["mark"] for folder in rest if (match := _MARKED.fullmatch(folder.name))}
    # Where all are named in one way, as hashtags are, that is the user's own way.
    if len(marks) == len(rest) > 1 and len(set(marks.values())) == 1:
        return sure
    return sure | {folder for folder in marks if folder.name not in classes}


def _is_declared(folder: Path) -> bool:
    """Whether a folder is hidden on Windows or macOS, is tagged as a cache, or is a Linux desktop's trash."""
    status = folder.stat()
    is_hidden_on_windows = getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
    is_hidden_on_macos = getattr(status, "st_flags", 0) & stat.UF_HIDDEN
    is_trash = "trash" in folder.name.lower() and any(folder.glob("info/*.trashinfo"))
    # Unlike Path.exists, this is False where the folder may not be entered.
    is_cache = os.path.exists(folder / "CACHEDIR.TAG")  # noqa: PTH110
    return bool(is_hidden_on_windows or is_hidden_on_macos or is_trash or is_cache)
