"""Text tables, read as spreadsheets and editors save them, and written for spreadsheets."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from acclimate._data.formats.unread import refuse_unread_format
from acclimate._data.limits import MAX_TABLE_BYTES
from acclimate._data.names import clean_name, label_text
from acclimate._data.places import place_columns, with_places
from acclimate._errors import UsageError

LABEL_TITLES = ("label", "class", "classname", "category")
DELIMITERS = ",;\t"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE = re.compile(r"-\d+(?:[.,]\d+)?")
# Each row's line number and cells.
Cells = list[tuple[int, list[str]]]


def class_named(label: object, classes: Collection[str]) -> str:
    """The one of `classes` that a table's cell names, or else the cell as `label_text` gives it.

    A class may itself begin with the apostrophe that reading takes off a cell.
    """
    name = clean_name(label)
    spellings = [name, f"'{name}"] if name.lstrip("'").startswith(_FORMULA_STARTS) else [name]
    return next((spelling for spelling in spellings if spelling in classes), label_text(name))


def read_text(path: Path) -> str:
    """Read a text file in UTF-8. One that is too large, binary or of a format that is not read is refused."""
    refuse_unread_format(path)
    return read_utf8(path)


def read_utf8(path: Path) -> str:
    """The same, whatever its extension."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UsageError(
            f"{path} is past the limit of {MAX_TABLE_BYTES // 2**30} GiB for a table. Split it into parts."
        )
    with suppress(UnicodeDecodeError):
        text = path.read_text(encoding="utf-8-sig")
        if "\0" not in text:
            return text
    raise UsageError(f'{path} is not UTF-8 text, or holds NUL bytes. Save it as "CSV UTF-8", or as UTF-8 plain text.')


def cells_of(text: str, delimiter: str, path: Path) -> Cells:
    """Split text into rows of cells, leaving out blank rows.

    There are no rows if the delimiter leaves a whole long line as one cell.
    """
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = []
    cells: list[str] = []
    first_line = 1
    last_line = 0
    try:
        for cells in reader:
            first_line = last_line + 1
            last_line = reader.line_num
            rows.append((last_line, [_unguard(cell.strip()) for cell in cells]))
    except csv.Error:
        if reader.line_num == last_line + 1:
            return []
        raise _never_closed(path, last_line + 1) from None
    # An open quotation mark takes all the later rows into its cell.
    if text.count('"') % 2 and cells and "\n" in cells[-1] and text.endswith(cells[-1]):
        raise _never_closed(path, first_line)
    return [(number, cells) for number, cells in rows if any(cells)]


def _never_closed(path: Path, line: int) -> UsageError:
    return UsageError(f"{path}, line {line}: a quotation mark is never closed. Close or remove it.")


def number_in(cell: str) -> float | None:
    """A cell's number or percentage. It is NaN if the cell is empty, and None if it holds something else."""
    if not cell:
        return math.nan
    try:
        number = float(cell.removesuffix("%").replace(",", "."))
    except ValueError:
        return None
    return number / 100 if cell.endswith("%") else number


def plain_title(title: str) -> str:
    """A column's title as it is compared: in lower case, with no spaces or underscores."""
    return re.sub(r"[\s_]", "", clean_name(title)).lower()


def columns_titled(cells: list[str], titles: Sequence[str]) -> list[int]:
    """The columns under the first of `titles` that the row has."""
    plain = list(map(plain_title, cells))
    title = next((title for title in titles if title in plain), None)
    return [column for column, cell in enumerate(plain) if cell == title]


def _unguard(cell: str) -> str:
    """Take off the apostrophe that `_guard` adds."""
    return cell[1:] if cell.startswith("'") and cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def _guard(cell: object) -> object:
    """Add a leading apostrophe where a spreadsheet would run text as a formula.

    Text that looks guarded gets one too.
    """
    if isinstance(cell, str) and cell.lstrip("'").startswith(_FORMULA_STARTS) and not _NEGATIVE.fullmatch(cell):
        return f"'{cell}"
    return cell


def table_text(header: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    """Rows as CSV text that is safe to open in a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    # Spreadsheets in many locales split on semicolons, which would start a new cell inside a name.
    quoting_writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    if header:
        writer.writerow(map(_guard, header))
    for row in rows:
        splittable = any(isinstance(cell, str) and re.search(r"[;\t\r]", cell) for cell in row)
        row_writer = quoting_writer if splittable else writer
        row_writer.writerow(map(_guard, row))
    return text.getvalue()


def image_table_text(titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A table whose rows each begin with an image's name, which becomes `path` and any box. `titles` are the rest's."""
    rows = list(rows)
    columns = place_columns(row[0] for row in rows)
    return table_text((*columns, *titles), with_places(rows, columns))
