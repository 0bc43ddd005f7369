"""Files of class names."""

import ast
import json
import re
from pathlib import Path
from typing import Any

from acclimate._data.limits import check_class_count
from acclimate._data.tables.pairs import read_pairs
from acclimate._data.tables.text import DELIMITERS, LABEL_TITLES, cells_of, columns_titled, read_text
from acclimate._errors import UsageError

_INDEX_FIRST = re.compile(r"(?P<index>\d+)\s*(?:[,;\t]|:(?!\d))(?P<name>.*)")
_INDEX_LAST = re.compile(r"(?P<name>.*)[,;\t]\s*(?P<index>\d+)")
_INDEX_AND_SPACE = re.compile(r"(?P<index>\d+) +(?P<name>.+)")
_PRINTED = re.compile(r"[\[{]\s*['\"\d].*['\"\d],?\s*[\]}]", re.DOTALL)


def read_classes(path: Path) -> list[str]:
    """Class names in output order: one on each line, with or without its index, or a list or map in JSON or Python."""
    text = read_text(path).strip()
    is_json = path.suffix.lower() == ".json"
    if is_json or _PRINTED.fullmatch(text):
        return _from_literal(text, is_json, path)
    lines = text.split("\n")
    check_class_count(len(lines), str(path))
    lines = [line.strip() for line in lines if line.strip()]
    if indexed := _by_index(lines, path):
        return indexed
    _refuse_stray_numbers(lines, path)
    return lines


def _from_literal(text: str, is_json: bool, path: Path) -> list[str]:
    """From a list of names, or a map either way between names and indices."""
    try:
        content = json.loads(text) if is_json else ast.literal_eval(text)
        if isinstance(content, list):
            return [_name_of(entry) for entry in content]
        content = {key: _name_of(entry) for key, entry in content.items()}
        if all(isinstance(name, str) for name in content.values()):
            names = {int(index): name for index, name in content.items()}
        else:
            names = {index: name for name, index in content.items()}
        return [names[index] for index in range(len(content))]
    except (ValueError, KeyError, AttributeError, TypeError, SyntaxError, RecursionError):
        raise UsageError(
            f"{path} must be a JSON list of names, or a map between names and the indices 0, 1, ..."
        ) from None


def _name_of(entry: Any) -> Any:
    """An entry's class name.

    Keras and torchvision give each of ImageNet's classes as a pair, of its id and its name.
    """
    return entry[1] if isinstance(entry, list) and len(entry) == 2 and isinstance(entry[1], str) else entry


def _by_index(lines: list[str], path: Path) -> list[str] | None:
    """The names in the order of their numbers, or None unless every line after any header has a number and a name."""
    for pattern in (_INDEX_FIRST, _INDEX_LAST, _INDEX_AND_SPACE):
        matches = [pattern.fullmatch(line) for line in lines]
        has_header = len(lines) > 2 and not matches[0] and re.search("[,;\t]", lines[0])
        found = matches[1:] if has_header else matches
        if not found or not all(found):
            continue
        names = {int(match["index"]): match["name"].strip().strip("\"'") for match in found if match}
        # With only a space between, numbers that count nothing are part of the names, as in "30 km/h".
        is_counted = len(names) == len(found) and min(names) in (0, 1) and max(names) - min(names) == len(names) - 1
        if is_counted and (pattern is not _INDEX_AND_SPACE or min(names) == 0):
            return [names[index] for index in sorted(names)]
        if pattern is _INDEX_FIRST:
            raise UsageError(f"{path} numbers its classes, but not once each from 0 or 1 up. Correct the numbers.")
    return None


def _refuse_stray_numbers(lines: list[str], path: Path) -> None:
    """Refuse lines with a column that counts them.

    It may be the outputs' order or only ids, as in ImageNet's `n02119789 1 kit_fox`.
    """
    for body in (lines, lines[1:]):
        rows = [re.split(r"[\s,;|]+", line) for line in body]
        width = min(map(len, rows)) if len(rows) > 1 else 0
        # Two names may well begin or end in 1 and 2.
        columns = range(width) if len(rows) > 2 else range(1, width - 1)
        for column in columns:
            numbers = [int(row[column]) for row in rows if row[column].isdecimal()]
            counts = sorted(numbers) in (list(range(len(rows))), list(range(1, len(rows) + 1)))
            # In "grade 2", the number is what tells the class from the others.
            is_spare = len({(*row[:column], *row[column + 1 :]) for row in rows}) == len(rows)
            # Folders are named so, as "1 mild" and "stage 2 severe" are, and were then sorted.
            is_ordered = numbers == sorted(numbers) or body == sorted(body)
            leads = len({tuple(row[:column]) for row in rows}) == 1
            if counts and is_spare and not (leads and is_ordered):
                raise UsageError(
                    f"{path} has a number on each line, as in {body[0][:80]!r}, but not as `index,name`. So neither "
                    "the names nor their order is certain. Write only the names, one on each line in the order of the "
                    "model's outputs, or write `index,name` lines."
                )


def read_names(path: Path) -> list[tuple[str, str]]:
    """Classes, each with a new name or "". Without a header, a line is one name, since a name may hold commas."""
    text = read_text(path)
    rows = (cells for delimiter in DELIMITERS for _, cells in cells_of(text, delimiter, path))
    if any(columns_titled(cells, LABEL_TITLES) and columns_titled(cells, ["name"]) for cells in rows):
        pairs = read_pairs(path, ["name"])
    else:
        pairs = [(line.strip().strip('"'), "") for line in text.split("\n") if line.strip()]
    if not pairs:
        raise UsageError(f"{path} names no class. Write one class on each line.")
    return pairs
