"""Markdown tables, and the figures in their cells."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

# What results.json holds of one case, and of one row of a table.
Record = dict[str, Any]
Row = dict[str, Any]
SOURCE_ONLY = "source only"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table in which a user's names stay text."""

    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|").replace("<", "&lt;") for cell in cells) + " |\n"

    return line(header) + "|---" * len(header) + "|\n" + "".join(map(line, rows))


def grouped(records: Iterable[Record], key: str) -> dict[Any, list[Record]]:
    """The records by their value of `key`, in the order in which the values first come."""
    groups: dict[Any, list[Record]] = {}
    for record in records:
        groups.setdefault(record[key], []).append(record)
    return groups


def figure(value: float | None) -> str:
    """A cell with one decimal, or an empty one."""
    return "" if value is None else f"{value:.1f}"


def mean_figure(values: Sequence[float]) -> str:
    """A cell with the mean of the values, if there are any."""
    return figure(float(np.mean(values))) if values else ""


def count_of(outcomes: Sequence[bool]) -> str:
    """A cell such as "3 of 8"."""
    return f"{sum(outcomes)} of {len(outcomes)}"
