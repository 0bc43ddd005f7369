"""The classes that a user means by the names on a command line."""

import difflib
import re
from collections.abc import Sequence
from typing import Any

from acclimate._data.images import as_path
from acclimate._data.labels.labelled import known_classes
from acclimate._data.tables.class_files import read_classes
from acclimate._data.tables.text import clean_name
from acclimate._errors import UsageError, listing
from acclimate._files import StrPath
from acclimate._models.classifier import checked_classes


def place_of(given: object, classes: Sequence[str]) -> int:
    name = clean_name(given)
    if name in classes:
        return classes.index(name)
    synonyms = [[part.strip().casefold() for part in re.sub(r" \(\d+\)$", "", each).split(",")] for each in classes]
    places = [
        place for place, parts in enumerate(synonyms) if {name.casefold(), name.casefold().replace("_", " ")} & {*parts}
    ]
    if not places and name.isdecimal() and int(name) < len(classes) and not any(map(str.isdecimal, classes)):
        return int(name)
    if len(places) > 1:
        raise UsageError(f"{name!r} could be {listing(repr(classes[place]) for place in places)}. Give the whole name.")
    if not places:
        close = [each for each in classes if name.casefold() in each.casefold()] or difflib.get_close_matches(
            name, classes
        )
        hint = f" Close ones are: {listing(map(repr, close), 5)}." if close else ""
        raise UsageError(f"The model has no class {name!r}.{hint} `acclimate classes MODEL` lists them.")
    return places[0]


def sought_classes(given: Sequence[object], classes: Sequence[str]) -> tuple[str, ...]:
    """Those of --find, in the model's order."""
    known = known_classes(classes)
    places = sorted({place_of(name, known) for name in given})
    if len(places) == len(known):
        raise UsageError(
            "--find names every class of the model, so every image would raise an alarm. Name only the classes to "
            "catch."
        )
    return tuple(known[place] for place in places)


def as_names(given: object) -> list[str]:
    several = [] if given is None else given if isinstance(given, list | tuple | set) else [given]
    return [clean_name(name) for name in several]


def given_classes(classes: StrPath | Sequence[str]) -> list[str]:
    names: Sequence[Any] = read_classes(file) if (file := as_path(classes)) else classes  # type: ignore[assignment]
    if blank := [place for place, name in enumerate(names) if name is None or not clean_name(name)]:
        raise UsageError(f"Class {blank[0]}, counting from 0, has a blank name. Give every output a name.")
    return checked_classes(names)
