"""What the namer is asked: a sentence for each class, from its name or from the user's description."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from acclimate._data.images import as_path
from acclimate._data.names import clean_name
from acclimate._data.tables.class_files import read_pairs
from acclimate._data.tables.text import class_named
from acclimate._errors import UsageError, listing
from acclimate._progress import say

_DESCRIPTION_TITLES = ("description", "prompt", "text", "caption")
_FILLERS = frozenset({"class", "cls", "label", "category", "type", "group", "cluster", "grade", "level", "stage"})


def given_descriptions(describe: Any, classes: Sequence[str]) -> dict[str, str]:
    """Read `--describe`: a mapping, or a `label,description` table. It need not cover every class."""
    if describe is None or (isinstance(describe, Mapping) and not describe):
        return {}
    if isinstance(describe, Mapping):
        origin = "`describe`"
        pairs = list(describe.items())
    elif path := as_path(describe):
        origin = str(path)
        pairs = read_pairs(path, _DESCRIPTION_TITLES)
    else:
        raise UsageError("The descriptions must be a file, or a mapping from class names to text.")
    found: dict[str, str] = {}
    for label, description in pairs:
        name = class_named(label, classes)
        text = " ".join(clean_name(description or "").split())
        if text and found.setdefault(name, text) != text:
            raise UsageError(f"{name!r} has two descriptions. Keep one of them.")
    if unknown := found.keys() - set(classes):
        raise UsageError(
            f"The descriptions name classes that the model lacks: {listing(sorted(unknown))}. "
            f"The model's are: {listing(classes, 40)}."
        )
    if found:
        say(f"{origin} describes {len(found)} of the {len(classes)} classes: {listing(found, 40)}.")
    else:
        say(f"Warning: {origin} describes no class, so it changes nothing. Write a description beside each label.")
    return found


def prompts(classes: Sequence[str], descriptions: Mapping[str, str]) -> list[str | None] | None:
    """The sentence for each class, or None for one whose name is a code. It is None itself if most names are."""
    words = {name: _words(name) for name in classes}
    # In "defect_1" and "defect_2", the word tells nothing apart.
    shared = _FILLERS | set.intersection(*map(set, words.values()))
    is_plain = {name: bool(set(own) - shared) for name, own in words.items()}
    # But beside "no defect", a bare "defect" does.
    if sum(not plain for plain in is_plain.values()) == 1:
        is_plain = {name: bool(set(own) - _FILLERS) for name, own in words.items()}
    from_names = {name: f"a photo of a {_spaced(name)}." for name in classes if is_plain[name]}
    texts = [descriptions.get(name) or from_names.get(name) for name in classes]
    return texts if sum(text is not None for text in texts) > len(classes) / 2 else None


def _spaced(name: str) -> str:
    """A name as plain lower-case words, from such as "002.Laysan_Albatross", "n01440764-tench" and "AnnualCrop"."""
    name = re.sub(r"^[a-z]?\d+[._\- ]+(?=[^\W\d_]{3})", "", name)
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_\-]", " ", name).lower().split())


def _words(name: str) -> list[str]:
    """The parts of a name that may be words, and not codes."""
    runs = re.findall(r"[^\W\d_]+", _spaced(name))
    return [run for run in runs if not run.isascii() or run == "no" or (len(run) > 2 and re.search("[aeiouy]", run))]
