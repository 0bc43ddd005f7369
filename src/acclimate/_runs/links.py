"""Which symbolic links in a run may be written through.

A run may come from anyone, and its files are rewritten without the user naming them. So a link is followed only to an
existing file of its own kind. Any other is removed before the write, and its target stays as it is.
"""

import json
import os
import zipfile
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from pathlib import Path

from acclimate._data.places import PLACE_TITLES
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE
from acclimate._errors import UsageError
from acclimate._files import destination
from acclimate._models.storage import MODEL_FILE
from acclimate._output.guard import first_line_matches
from acclimate._output.layout import CONFIRM_FILE, PREDICTIONS_FILE, REPORT_FILE, RESULT_FILE, RUN_FILE
from acclimate._output.predictions import is_predictions_table
from acclimate._progress import say
from acclimate._publishing import WORK
from acclimate._runs.answers import CHOICES_FILE, Choices
from acclimate._runs.tables import is_label_next

ADDRESS_FILE = ".label-address.json"
_HEAD_BYTES = 4096


def _table_with(*columns: str) -> Callable[[Path], bool]:
    """Recognises a table by its header, also as a spreadsheet saves it. These patterns follow the image's place."""
    return first_line_matches("[,;\t]".join([PLACE_TITLES, *(f'"?{column}"?' for column in columns)]))


def _json_with(*keys: str) -> Callable[[Path], bool]:
    def matches(path: Path) -> bool:
        content = json.loads(path.read_bytes())
        return isinstance(content, dict) and content.keys() >= set(keys)

    return matches


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_result(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return "facts.npy" in archive.namelist()


_is_answer_table = _table_with("label", "content_hash.*")
# How to recognise each of a run's files. The first pattern that a name matches counts.
_KINDS: dict[str, Callable[[Path], object]] = {
    RUN_FILE: _json_with("format_version", "settings", "verdict"),
    MODEL_FILE: _json_with("format_version", "classes"),
    ADDRESS_FILE: _json_with("port", "digests"),
    CHOICES_FILE: lambda path: Choices.model_validate_json(path.read_bytes()),
    RESULT_FILE: _is_result,
    REPORT_FILE: lambda path: b"<title>acclimate report</title>" in _head(path),
    # The format starts with eight bytes of length, and then JSON.
    "*.safetensors": lambda path: _head(path)[8:9] == b"{",
    PREDICTIONS_FILE: is_predictions_table,
    ANSWERS_FILE: _is_answer_table,
    CHECK_FILE: _is_answer_table,
    f"*{CONFIRM_FILE}": _table_with("label"),
    "label-next*.csv": is_label_next,
    # A named method's own tables.
    "*.csv": _table_with("domain.*"),
}


def remove_stray_links(folder: Path, names: Iterable[str]) -> None:
    """Make it safe to write these files of a run. A model's files are named with their folder, as `model/model.json`.

    Raises:
        UsageError: Such a link cannot be removed.
    """
    work = Path(os.path.realpath(folder / WORK))
    for path in (folder / name for name in names):
        model = path.parent
        if model != folder and model.is_symlink() and not os.path.lexists(model / MODEL_FILE):
            _remove(model)
        # While a run is being replaced, its own files are links into `work`.
        target = destination(path)
        if target != path and not target.is_relative_to(work) and not _is_of_its_kind(path):
            _remove(path)


def remove_linked_work_folder(folder: Path) -> None:
    """Make it safe to take the run's lock, which empties its folder of unfinished work."""
    if (folder / WORK).is_symlink():
        _remove(folder / WORK)


def _is_of_its_kind(link: Path) -> bool:
    for pattern, recognises in _KINDS.items():
        if fnmatch(link.name, pattern):
            try:
                return bool(recognises(link))
            except (OSError, ValueError, zipfile.BadZipFile):
                return False
    return False


def _remove(link: Path) -> None:
    problem = f"{link} is a link to {str(link.readlink())!r}, which is not a run's {link.name}"
    try:
        link.unlink()
    except OSError as error:
        raise UsageError(
            f"{problem}. The link cannot be removed: {error.strerror}. Work on a copy of the run."
        ) from None
    say(f"{problem}. The link is removed, and its target stays as it is.")
