"""JSON and JSON Lines as a table."""

import json
from pathlib import Path
from typing import Any

from acclimate._data.tables.columns import PATH_TITLES, names_image
from acclimate._data.tables.exports import exported_records, of_label_studio
from acclimate._data.tables.records import record_cells
from acclimate._data.tables.text import Cells, columns_titled, read_text
from acclimate._errors import UsageError, listing


def json_cells(path: Path) -> Cells:
    """A JSON or JSON Lines file as rows of cells. In a .json file, a record's number stands for its line."""
    text = read_text(path)
    if path.suffix.lower() == ".json" and text.strip():
        content = parsed_json(text, 1, path)
        records = list(enumerate(_records_in(content, path), 1))
    else:
        lines = enumerate(text.split("\n"), 1)
        records = [(number, parsed_json(line, number, path)) for number, line in lines if line.strip()]
    if not records or not all(isinstance(record, dict) for _, record in records):
        raise UsageError(f'{path} must hold a record for each image, such as {{"file_name": "1.png", "label": "cat"}}.')
    flat = []
    for number, record in records:
        is_label_studio_task = "annotations" in record
        flat.append((number, of_label_studio(record, path) if is_label_studio_task else record))
    return record_cells(flat)


def parsed_json(text: str, first_line: int, path: Path) -> Any:
    """The value of some JSON text, which begins on this line of its file."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{path}, line {first_line + error.lineno - 1}: this is not JSON. {error.msg}. A .json file holds one list "
            "or map, and a .jsonl file holds one whole record on each line."
        ) from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply to be a table. Give a record for each image.") from None


def _records_in(content: Any, path: Path) -> list[Any]:
    """The records of a .json file, in whichever layout it has. There are none if the layout is unknown."""
    if not isinstance(content, dict):
        return content if isinstance(content, list) else []
    # pandas writes a table column by column, unless it is told otherwise.
    are_columns = all(isinstance(value, dict | list) for value in content.values())
    if are_columns and columns_titled(list(content), PATH_TITLES):
        return _records_from_columns(content)
    exported = exported_records(content, path)
    if exported is not None:
        return exported
    lists = [key for key, value in content.items() if value and isinstance(value, list) and isinstance(value[0], dict)]
    if len(lists) > 1:
        raise UsageError(f"{path} holds several lists of records: {listing(lists)}. Save one in a file of its own.")
    if lists:
        return content[lists[0]]
    # What is left is a map from each image to its label, or to its record.
    if not (all(map(names_image, content)) or all(isinstance(label, str | int | None) for label in content.values())):
        return []
    records = []
    for name, value in content.items():
        fields = value if isinstance(value, dict) else {"label": value}
        records.append({"path": name} | fields)
    return records


def _records_from_columns(content: dict[str, Any]) -> list[Any]:
    """Each column is a list, or a map from row to value."""
    columns = {key: cells if isinstance(cells, dict) else dict(enumerate(cells)) for key, cells in content.items()}
    rows = next(iter(columns.values()))
    return [{key: column.get(row) for key, column in columns.items()} for row in rows]
