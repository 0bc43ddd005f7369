"""Records, columns and pandas' tables, as the rows of text that a CSV file would give."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._data.limits import MAX_ROWS
from acclimate._data.tables.boxes import box_columns
from acclimate._data.tables.text import Cells
from acclimate._errors import UsageError

Record = dict[str, Any]
_QUOTED = r"""'[^']*'|"[^"]*\""""
_PRINTED_LIST = re.compile(rf"\[\s*(?:(?:(?:{_QUOTED})[\s,]*)*|\d+)\]")
# It stands for the table's file: in messages, and as one in the working folder when paths are looked for.
FRAME_PATH = Path("DataFrame")


def record_cells(records: Iterable[tuple[int, Record]]) -> Cells:
    """Records, with their line numbers, as rows of cells. The first row holds the keys."""
    numbered = list(records)
    titles = list(dict.fromkeys(key for _, record in numbered for key in record))
    return [(0, titles), *((line, [_cell(record.get(title)) for title in titles]) for line, record in numbered)]


def column_cells(columns: Mapping[str, Sequence[Any]]) -> Cells:
    """Columns as rows of cells, under their titles. A row's number, from 1, stands for its line."""
    rows = zip(*columns.values(), strict=True)
    return [(0, list(columns)), *((line, list(map(_cell, row))) for line, row in enumerate(rows, 1))]


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple | set | np.ndarray):
        return json.dumps({"choices": list(value)}, default=str)
    if isinstance(value, dict):
        return json.dumps(value, default=str)
    return "" if value is None else str(value).strip()


def choices_in(cell: str) -> list[str]:
    """The labels in a cell. Label Studio writes several as JSON, and pandas as Python prints a list."""
    if cell.startswith('{"choices"'):
        try:
            return [str(choice) for choice in json.loads(cell)["choices"]]
        except (ValueError, TypeError):
            pass
    if _PRINTED_LIST.fullmatch(cell):
        return [choice.strip("'\"") for choice in re.findall(rf"{_QUOTED}|\d+", cell)]
    return [cell]


def is_frame(given: Any) -> bool:
    """Whether it is a DataFrame. Whoever passes one has imported pandas, so it is never imported here."""
    return "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame)


def is_box_records(given: Any) -> bool:
    """Whether it is a list of dicts with the columns of a box, which is read as a table is."""
    first = given[0] if isinstance(given, list | tuple) and given else None
    return isinstance(first, Mapping) and box_columns(list(map(str, first))) is not None


def by_position(given: Any) -> Any:
    """A column as a list, since `column[0]` is the row whose index is 0, and not the first."""
    pandas = sys.modules.get("pandas")
    return _values(given) if pandas and isinstance(given, pandas.Series | pandas.Index) else given


def as_mapping(given: Any) -> Any:
    """A column of values by class, such as `value_counts()` gives, as a dict."""
    pandas = sys.modules.get("pandas")
    return given.to_dict() if pandas and isinstance(given, pandas.Series) else given


def frame_columns(frame: Any) -> dict[str, list[Any]]:
    """A DataFrame's columns as lists, with None for a missing value.

    An index that does more than number the rows, such as one of paths, is a column too.
    """
    if len(frame) > MAX_ROWS:
        raise UsageError(f"The DataFrame is past the limit of {MAX_ROWS:,} rows. Pass a part of it.")
    columns = {str(title): _values(column) for title, column in frame.items()}
    if frame.index.nlevels == 1 and frame.index.dtype.kind not in "iu":
        columns.setdefault(str(frame.index.name or "index"), _values(frame.index))
    return columns


def _values(column: Any) -> list[Any]:
    return [None if is_missing else value for value, is_missing in zip(column.tolist(), column.isna(), strict=True)]
