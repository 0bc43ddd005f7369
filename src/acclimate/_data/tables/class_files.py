"""Files about classes: their names, and tables that give each a share, a description or a new name."""

import ast
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from acclimate._data.limits import check_class_count
from acclimate._data.names import half_width
from acclimate._data.tables.text import DELIMITERS, LABEL_TITLES, Cells, cells_of, columns_titled, read_text
from acclimate._errors import UsageError
from acclimate._progress import say

_INDEX_FIRST = re.compile(r"(?P<index>\d+)\s*(?:[,;\t]|:(?!\d))(?P<name>.*)")
_INDEX_LAST = re.compile(r"(?P<name>.*)[,;\t]\s*(?P<index>\d+)")
_INDEX_AND_SPACE = re.compile(r"(?P<index>\d+) +(?P<name>.+)")
_PRINTED = re.compile(r"[\[{]\s*['\"\d].*['\"\d],?\s*[\]}]", re.DOTALL)
SHARE_TITLES = ("share", "prior", "proportion", "fraction", "percent", "percentage", "frequency", "count", "weight")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,'’\s])\d{3}(?:(?P=mark)\d{3})*(?:(?!(?P=mark))[.,]\d+)?")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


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


def read_pairs(path: Path, titles: Sequence[str]) -> list[tuple[str, str]]:
    """Each class with its value, from a table with or without a header. `titles` are those of the values' column."""
    text = read_text(path)
    tables = [cells_of(text, delimiter, path) for delimiter in reversed(DELIMITERS)]
    for table in tables:
        for place, (_, header) in enumerate(table):
            labels = columns_titled(header, LABEL_TITLES)
            values = columns_titled(header, titles)
            if len(labels) == len(values) == 1:
                return _under_header(path, table[place:], labels[0], values[0])
    for table in tables:
        if table and all(len(cells) > 1 and not any(cells[2:]) for _, cells in table):
            first = table[0][1]
            has_header = columns_titled(first, LABEL_TITLES) == [0] and not first[1][:1].isdigit()
            body = table[1:] if has_header else table
            return [(cells[0], cells[1]) for _, cells in body]
    raise UsageError(f"{path} must have two columns, `label` and `{titles[0]}`. Quote a cell that holds a comma.")


def _under_header(path: Path, table: Cells, label: int, value: int) -> list[tuple[str, str]]:
    """The pairs in the columns `label` and `value` of a table whose first row is its header."""
    header = table[0][1]
    pairs = []
    width = max(column for column, title in enumerate(header) if title) + 1
    for line, cells in table[1:]:
        if any(cells[width:]):
            raise UsageError(f"{path}, line {line}: more cells than the header has. Quote a cell that holds a comma.")
        padded = cells + [""] * width
        if padded[value] and not padded[label]:
            raise UsageError(
                f"{path}, line {line}: there is no class beside {padded[value][:40]!r}. Name it, or remove the row."
            )
        if cells != header and padded[label]:
            pairs.append((padded[label], padded[value]))
    return pairs


def read_shares(pairs: Sequence[tuple[str, object]], origin: str) -> list[float]:
    """Each class's share or count as a number, however a locale writes it. The caller makes them add up to 1."""
    values = [_number(half_width(str(share)).strip()) for _, share in pairs]
    for (name, share), value in zip(pairs, values, strict=True):
        if not 0 <= value < math.inf:
            raise UsageError(f"{origin} gives {name!r} the share {share!r}. Give a number like 0.25, 25% or 250.")
    cells = {place: share for place, (_, share) in enumerate(pairs) if isinstance(share, str)}
    counts = [place for place, share in cells.items() if values[place] > 1 and "%" not in share]
    if counts and any("%" in share for share in cells.values()):
        name, share = pairs[counts[0]]
        raise UsageError(f"{origin} has percentages, but gives {name!r} {share!r}. Write all its shares in one way.")
    unclear = [place for place, share in cells.items() if _EITHER_WAY.fullmatch(share)]
    if not (unclear and _are_counts(values, unclear)):
        return values
    first = unclear[0]
    say(
        f"Warning: {cells[first]} in {origin} is read as {1000 * values[first]:.0f}, since the other shares are "
        f"counts. If you mean {values[first]:g}, write {values[first]:.4f}."
    )
    return [round(1000 * value) if place in unclear else value for place, value in enumerate(values)]


def _are_counts(values: list[float], unclear: list[int]) -> bool:
    """Whether 1.250 is 1250. A fraction among the others, small weights or a sum of 100 show that it is 1.25."""
    others = [value for place, value in enumerate(values) if value and place not in unclear]
    are_whole = bool(others) and all(value.is_integer() for value in others)
    return are_whole and max(values) >= 10 and not math.isclose(sum(values), 100, abs_tol=0.01)


def _number(text: str) -> float:
    """Parse a number or a percentage, or give NaN. A lone point or comma is the decimal mark."""
    digits = text.removesuffix("%").strip()
    grouped = _GROUPED.fullmatch(digits)
    if grouped and not _EITHER_WAY.fullmatch(digits):
        digits = digits.replace(grouped["mark"], "")
    try:
        return float(digits.replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan
