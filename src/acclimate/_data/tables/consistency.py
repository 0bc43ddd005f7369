"""Refusing a table whose rows contradict each other."""

from collections.abc import Sequence
from pathlib import Path

from acclimate._data.tables.listings import Row
from acclimate._data.tables.text import clean_name, likeness_key
from acclimate._data.wording import ONE_LABEL_ONLY
from acclimate._errors import UsageError


def refuse_two_labels(path: Path, rows: Sequence[Row]) -> None:
    """Refuse rows that give one image two labels."""
    by_picture: dict[str, Row] = {}
    for row in rows:
        first = by_picture.setdefault(row.content or row.path, row)
        if first.label != row.label:
            raise UsageError(
                f"{path}: {row.path} is {first.label!r} on line {first.line} and {row.label!r} on line {row.line}. "
                f"{ONE_LABEL_ONLY}, so keep one of them. If they are two files, put their folders in their paths."
            )


def refuse_look_alikes(path: Path, rows: Sequence[Row]) -> None:
    """Refuse rows that spell one class in two ways, such as "Cat" and "cat"."""
    by_spelling: dict[str, Row] = {}
    for row in rows:
        by_spelling.setdefault(clean_name(row.label), row)
    seen: dict[str, Row] = {}
    for label, row in by_spelling.items():
        first = seen.setdefault(likeness_key(label), row)
        if first is not row:
            raise UsageError(
                f"{path}: {first.label!r} on line {first.line} and {label!r} on line {row.line} look like one class. "
                "Spell one class one way, or give the two distinct names."
            )
