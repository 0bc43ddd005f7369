"""Tables that give each class one value: its share, its description or its new name."""

from collections.abc import Sequence
from pathlib import Path

from acclimate._data.tables.text import DELIMITERS, LABEL_TITLES, Cells, cells_of, columns_titled, read_text
from acclimate._errors import UsageError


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
