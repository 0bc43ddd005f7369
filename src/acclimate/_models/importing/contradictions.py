"""Refusing a model whose files disagree, with each other or with the user. A flag must say which is right."""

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
from acclimate._models.importing.settings import CHECK_ORDER, Hints, Statement

_CLASS_FILE = re.compile(r"(\w+_)?(class|label|idx?[_2]|synset)\w*\.(txt|json|names)", re.IGNORECASE)
# The settings that ruin a model when they are wrong, with their flags.
_FLAGS = {"mean": "--mean and --std", "std": "--mean and --std", "bgr": "--rgb or --bgr", "size": "--image-size"}


def refuse_other_orders(origin: object, folder: Path | None, statements: Sequence[Statement], hints: Hints) -> None:
    """Refuse the same classes in two orders: the user's and the model's, or two of the model's own.

    The model's own are those of its `statements`, and those of any files of classes in its `folder`.
    """
    stating = [statement for statement in statements if statement.classes]
    if not stating:
        return
    if hints.classes is None:
        beside = _class_files(folder) if folder else ()
        _refuse_own_orders(origin, [*stating, *beside])
    elif hints.check_order is not False:
        _refuse_given_order(origin, stating, hints.classes)


def _refuse_own_orders(origin: object, stating: Sequence[Statement]) -> None:
    for first, second in combinations(stating, 2):
        one = list(first.classes or ())
        other = list(second.classes or ())
        if _is_reordering(one, other):
            raise UsageError(
                f"The files of {origin} contradict each other on the order of its classes:\n"
                f"  {first.origin}: {listing(one)}\n  {second.origin}: {listing(other)}\n"
                "Run `acclimate import` on it with --classes, and a file that has the right order."
            )


def _refuse_given_order(origin: object, stating: Sequence[Statement], given: list[str]) -> None:
    """Where the model states several orders, the user may choose any of them."""
    if any(list(statement.classes or ()) == given for statement in stating):
        return
    for statement in reversed(stating):
        stated = list(statement.classes or ())
        if _is_reordering(given, stated):
            raise UsageError(
                f"{origin} states its classes in another order than was given, so its answers would get wrong names:\n"
                f"  {statement.origin}: {listing(stated)}\n  given: {listing(given)}\n"
                f"To take its own order, leave --classes out. If yours is right, add --arch-option {CHECK_ORDER}=false."
            )


def _is_reordering(one: list[str], other: list[str]) -> bool:
    return one != other and sorted(one) == sorted(other)


def _class_files(folder: Path) -> Iterator[Statement]:
    """The lists of classes in a folder's files, going by the files' names."""
    for file in sorted(folder.iterdir()):
        with suppress(UsageError, OSError):
            if _CLASS_FILE.fullmatch(file.name) and file.stat().st_size <= MAX_SETTINGS_BYTES:
                yield Statement(file.name, classes=[str(name) for name in read_classes(file)])


def refuse_other_settings(origin: object, places: Sequence[Sequence[Statement]], settled: Collection[str]) -> None:
    """Refuse a preprocessing setting that two `places` state differently, unless it is `settled` anyway."""
    for name in _FLAGS:
        if name in settled:
            continue
        for first, second in combinations(_last_words(places, name), 2):
            one = first.settings[name]
            other = second.settings[name]
            if not _agree(name, one, other):
                raise UsageError(
                    f"The files of {origin} contradict each other on its preprocessing:\n"
                    f"  {first.origin}: {name} {_shown(one)}\n  {second.origin}: {name} {_shown(other)}\n"
                    f"Run `acclimate import` on it with {_FLAGS[name]}, to say which is right."
                )


def _last_words(places: Sequence[Sequence[Statement]], name: str) -> Iterator[Statement]:
    """Each place's last statement of a setting, which refines those before it. Guesses do not count."""
    for place in places:
        stating = [statement for statement in place if name in statement.settings and not statement.is_guess]
        if stating:
            yield stating[-1]


def _agree(name: str, one: Any, other: Any) -> bool:
    """Whether two values of a setting are the same.

    Means and deviations are often rounded, and one value may stand for all.
    """
    if name == "mean":
        return np.allclose(one, other, rtol=0, atol=0.02)
    return np.allclose(one, other, rtol=0.05 if name == "std" else 0)


def _shown(value: Any) -> str:
    return str(value) if isinstance(value, int) else ",".join(f"{number:.6g}" for number in value)
