"""Records and columns of typed values, as the rows of text that a CSV file would give."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from acclimate._data.tables.text import Cells

Record = dict[str, Any]
_QUOTED = r"""'[^']*'|"[^"]*\""""
_PRINTED_LIST = re.compile(rf"\[\s*(?:(?:(?:{_QUOTED})[\s,]*)*|\d+)\]")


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
