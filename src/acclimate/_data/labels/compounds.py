"""Labels that are several labels, such as "dog house" among dogs and houses."""

import re
from collections.abc import Collection

from acclimate._data.wording import ONE_LABEL_ONLY
from acclimate._errors import UsageError

_SEPARATORS = (r"\s*[|;\n]\s*", r"\s*[,/+&]\s*|\s+and\s+", r"\s+")
# Among many names, one such as "house plant" may be made of two others by chance.
_CHANCE_SHARE = 0.1


def compounds(names: Collection[str], known: Collection[str] = ()) -> dict[str, list[str]]:
    """The names that are made of other classes' names, with their parts. A model's own classes are never taken so."""
    classes = {*names, *known}
    found: dict[str, list[str]] = {}
    for name in names:
        if name in known:
            continue
        for separator in _SEPARATORS:
            parts = [part for part in dict.fromkeys(re.split(separator, name.strip("[]{}()"))) if part]
            # No ordinary name holds a bar or a semicolon, so with those, one part that is a class will do.
            is_enough = any if separator is _SEPARATORS[0] else all
            if len(parts) > 1 and is_enough(part in classes for part in parts):
                found.setdefault(name, parts)
    return found


def refuse_compounds(names: Collection[str], known: Collection[str], origin: object) -> None:
    """Refuse labels that are several labels in one, unless so few are that it may be chance."""
    found = compounds(names, known)
    if found and (known or len(found) >= _CHANCE_SHARE * len(names)):
        name, parts = next(iter(found.items()))
        raise UsageError(
            f"{origin} has several labels in one cell, such as {name!r}, which names {' and '.join(parts)}. "
            f"{ONE_LABEL_ONLY}, so keep one of them. If it is a class of its own, spell it {'_'.join(parts)!r}."
        )
