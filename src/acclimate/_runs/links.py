"""How to recognise each of a run's files, since a link in a run is followed only to a file of its own kind."""

import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

from acclimate._data.places import PLACE_TITLES
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE
from acclimate._output import links
from acclimate._output.guard import first_line_matches
from acclimate._output.layout import CONFIRM_FILE, PREDICTIONS_FILE, REPORT_FILE, RESULT_FILE, RUN_FILE
from acclimate._output.predictions import is_predictions_table
from acclimate._runs.answers import CHOICES_FILE, Choices
from acclimate._runs.tables import is_label_next

ADDRESS_FILE = ".label-address.json"


def _table_with(*columns: str) -> Callable[[Path], bool]:
    """Recognises a table by its header, also as a spreadsheet saves it. These patterns follow the image's place."""
    return first_line_matches("[,;\t]".join([PLACE_TITLES, *(f'"?{column}"?' for column in columns)]))


def _is_result(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return "facts.npy" in archive.namelist()


_is_answer_table = _table_with("label", "content_hash.*")
_KINDS: links.Kinds = {
    **links.MODEL_KINDS,
    RUN_FILE: links.json_with("format_version", "settings", "verdict"),
    ADDRESS_FILE: links.json_with("port", "digests"),
    CHOICES_FILE: lambda path: Choices.model_validate_json(path.read_bytes()),
    RESULT_FILE: _is_result,
    REPORT_FILE: lambda path: b"<title>acclimate report</title>" in links.head(path),
    PREDICTIONS_FILE: is_predictions_table,
    ANSWERS_FILE: _is_answer_table,
    CHECK_FILE: _is_answer_table,
    f"*{CONFIRM_FILE}": _table_with("label"),
    "label-next*.csv": is_label_next,
    # A named method's own tables.
    "*.csv": _table_with("domain.*"),
}


def remove_stray_links(folder: Path, names: Iterable[str]) -> None:
    """Make it safe to write these files of a run."""
    links.remove_stray_links(folder, names, _KINDS)
