"""A model's own files that disagree. Only its owner knows which is right, so a flag must settle it."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._data.limits import MAX_SETTINGS_BYTES
from acclimate._data.tables.class_files import read_classes
from acclimate._errors import UsageError, listing
from acclimate._files import file_identity
from acclimate._models.importing.settings import Hints, Statement

_CLASS_FILE = re.compile(r"(\w+_)?(class|label|idx?[_2]|synset)\w*\.(txt|json|names)", re.IGNORECASE)
# The settings that ruin a model when they are wrong, with their flags.
_FLAGS = {"mean": "--mean and --std", "std": "--mean and --std", "bgr": "--rgb or --bgr", "size": "--image-size"}


def refuse_other_orders(origin: object, folder: Path | None, statements: Sequence[Statement], hints: Hints) -> None:
    """The same classes in two orders. A file of classes counts as the model's own if it is in the model's `folder`."""
    stating, file = [statement for statement in statements if statement.classes], hints.classes_file
    if hints.classes is None:
        beside = _class_files(folder) if stating and folder else ()
        remedy = "Run `acclimate import` on it with --classes, and a file from another folder that has the right order."
        for first, second in combinations([*stating, *beside], 2):
            _refuse_if_reordered(origin, first, second, remedy)
        return
    is_stated = any(statement.classes == hints.classes for statement in stating)
    if file and folder and file_identity(file.parent) == file_identity(folder) and not is_stated:
        remedy = f"If {file.name} is right, move it to another folder. If not, delete it and leave --classes out."
        for statement in stating:
            _refuse_if_reordered(origin, statement, Statement(file.name, classes=hints.classes), remedy)


def _class_files(folder: Path) -> Iterator[Statement]:
    for file in sorted(folder.iterdir()):
        with suppress(UsageError, OSError):
            if _CLASS_FILE.fullmatch(file.name) and file.stat().st_size <= MAX_SETTINGS_BYTES:
                yield Statement(file.name, classes=[str(name) for name in read_classes(file)])


def _refuse_if_reordered(origin: object, first: Statement, second: Statement, remedy: str) -> None:
    one, other = list(first.classes or ()), list(second.classes or ())
    if one != other and sorted(one) == sorted(other):
        raise UsageError(
            f"The files of {origin} contradict each other on the order of its classes:\n"
            f"  {first.origin}: {listing(one)}\n  {second.origin}: {listing(other)}\n{remedy}"
        )


def refuse_other_settings(origin: object, places: Sequence[Sequence[Statement]], settled: Collection[str]) -> None:
    """Within one of the `places`, a statement refines those before it. The `settled` settings are known anyway."""
    for name in (name for name in _FLAGS if name not in settled):
        stating = ([each for each in place if name in each.settings and not each.is_guess] for place in places)
        for first, second in combinations([statements[-1] for statements in stating if statements], 2):
            one, other = first.settings[name], second.settings[name]
            if not _agree(name, one, other):
                raise UsageError(
                    f"The files of {origin} contradict each other on its preprocessing:\n"
                    f"  {first.origin}: {name} {_shown(one)}\n  {second.origin}: {name} {_shown(other)}\n"
                    f"Run `acclimate import` on it with {_FLAGS[name]}, to say which is right."
                )


def _agree(name: str, one: Any, other: Any) -> bool:
    """Means and deviations are often rounded, and one value may stand for all."""
    if name == "mean":
        return np.allclose(one, other, rtol=0, atol=0.02)
    return np.allclose(one, other, rtol=0.05 if name == "std" else 0)


def _shown(value: Any) -> str:
    return str(value) if isinstance(value, int) else ",".join(f"{number:.6g}" for number in value)
