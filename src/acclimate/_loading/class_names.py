"""The classes that a user means by the names on a command line."""

import difflib
import re
from collections.abc import Sequence
from typing import Any

from acclimate._data.labels.labelled import known_classes
from acclimate._data.names import clean_name
from acclimate._data.python_inputs import as_path
from acclimate._data.tables.class_files import read_classes
from acclimate._errors import UsageError, listing
from acclimate._files import StrPath
from acclimate._models.class_list import checked_classes


def index_of_class(given: object, classes: Sequence[str]) -> int:
    """The index of the class that the user means: by its name, by one of its synonyms, or by its number from 0."""
    name = clean_name(given)
    if name in classes:
        return classes.index(name)
    spellings = {name.casefold(), name.casefold().replace("_", " ")}
    matches = [index for index, known in enumerate(classes) if spellings & _synonyms(known)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UsageError(
            f"{name!r} could be {listing(repr(classes[index]) for index in matches)}. Give the whole name."
        )
    # Where a class is named by a number, another number is more likely a slip than an index.
    if name.isdecimal() and int(name) < len(classes) and not any(map(str.isdecimal, classes)):
        return int(name)
    containing = [known for known in classes if name.casefold() in known.casefold()]
    close = containing or difflib.get_close_matches(name, classes)
    hint = f" Close ones are: {listing(map(repr, close), 5)}." if close else ""
    raise UsageError(f"The model has no class {name!r}.{hint} `acclimate classes MODEL` lists them.")


def _synonyms(name: str) -> set[str]:
    """The comma-separated parts of a name such as "tench, Tinca tinca", without a closing number such as " (2)"."""
    unnumbered = re.sub(r" \(\d+\)$", "", name)
    return {part.strip().casefold() for part in unnumbered.split(",")}


def sought_classes(given: Sequence[object], classes: Sequence[str]) -> tuple[str, ...]:
    """The positive classes that --find names, in the model's order."""
    known = known_classes(classes)
    indices = sorted({index_of_class(name, known) for name in given})
    if len(indices) == len(known):
        raise UsageError(
            "--find names every class of the model, so every image would raise an alarm. Name only the classes to "
            "catch."
        )
    return tuple(known[index] for index in indices)


def as_names(given: object) -> list[str]:
    """An argument that is None, one class name or several, as a list of names."""
    if given is None:
        return []
    if isinstance(given, list | tuple | set):
        return [clean_name(name) for name in given]
    return [clean_name(given)]


def given_classes(classes: StrPath | Sequence[str], may_be_one: bool = False) -> list[str]:
    """All of a model's class names, from --classes: a list, or a file of them. A detector `may_be_one` class's."""
    file = as_path(classes)
    names: Sequence[Any] = read_classes(file) if file else classes  # type: ignore[assignment]
    for index, name in enumerate(names):
        if name is None or not clean_name(name):
            raise UsageError(f"Class {index}, counting from 0, has a blank name. Give every output a name.")
    if may_be_one and len(names) == 1:
        return [clean_name(names[0])]
    return checked_classes(names)
