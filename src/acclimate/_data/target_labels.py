"""Labels for the target, from any number of places, matched to its images by content."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._data.answers import CHECK_FILE
from acclimate._data.images import Images, as_path, check_source
from acclimate._data.labels import UNKNOWN, Labelled, open_labelled
from acclimate._data.listings import Row, read_listing
from acclimate._data.locating import listed_source
from acclimate._data.reading import Rules
from acclimate._data.scale import Scale
from acclimate._data.sources import FileSource, MixedSource
from acclimate._data.tables import class_named, clean_name
from acclimate._errors import UsageError, listing
from acclimate._progress import say

# For each content hash: a set that holds the image, its place there, and its class.
_Labels = dict[bytes, tuple[Images, int, int]]


def as_several(given: Any) -> list[Any]:
    """A list of paths, or of `(images, labels)` pairs, is several sets. A list of `(image, label)` is one."""

    def is_set(item: Any) -> bool:
        is_pair = isinstance(item, tuple) and len(item) == 2 and np.size(item[1]) > 1
        return is_pair or isinstance(item, str | os.PathLike)

    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) and all(map(is_set, given)) else [given]


def rules_like(target: Images) -> Rules:
    """A few of a set's images must be read as the whole set was."""
    return target.scale.rules.following(target.scale.pixels)


def open_target_labels(given: Any, target: Images, classes: Sequence[str]) -> Labelled | None:
    path = None if isinstance(given, Labelled) else as_path(given)
    if path and path.name == CHECK_FILE:
        raise UsageError(f"{path} is the sample that measures the model, so it is never trained on. Leave it out.")
    rules = rules_like(target)
    rows = read_listing(path, rules.given).rows if path and path.is_file() and path.suffix.lower() == ".csv" else []
    if path and any(row.content for row in rows):
        names = {"", UNKNOWN, *map(clean_name, classes)}
        if wrong := next((row for row in rows if class_named(row.label, names) not in names), None):
            raise UsageError(
                f"{path}, line {wrong.line}: the model has no class {wrong.label!r}. Its classes are: "
                f"{listing(classes, 40)}."
            )
        return from_answers(rows, path, target, classes)
    return _matched_by_pixels(open_labelled(given, classes, rules), target)


def from_answers(rows: Sequence[Row], table: Path, target: Images, classes: Sequence[str]) -> Labelled | None:
    """Rows that carry a content hash, and so outlive a move of the images. Those of no class are passed over."""
    places = {key.hex(): index for index, key in enumerate(target.hashes)}
    numbers = {clean_name(name): number for number, name in enumerate(classes)}
    labels: _Labels = {}
    lost, scale = 0, Scale(rules_like(target))
    for row in (row for row in rows if class_named(row.label, numbers) in numbers):
        images, index = target, places.get(row.content)
        if index is None:
            with suppress(UsageError):
                images, index = check_source(listed_source(table, [row.path], scale, False), row.path), 0
        if index is None:
            lost += 1
        else:
            labels[images.hashes[index]] = images, index, numbers[class_named(row.label, numbers)]
    if lost:
        say(f"Leaving out {lost} labels of {table}, whose images are no longer there.")
    return _assembled(labels, classes, str(table))


def refuse_contradictions(parts: Sequence[Labelled]) -> None:
    said: dict[bytes, tuple[Labelled, int]] = {}
    for part in parts:
        for key, name, label in zip(part.images.hashes, part.images.names, part.labels, strict=True):
            other, earlier = said.setdefault(key, (part, label))
            if other is not part and earlier != label:
                raise UsageError(
                    f"{name} is {part.classes[earlier]!r} in {other.origin} and {part.classes[label]!r} in "
                    f"{part.origin}. Keep one of them."
                )


def merged(parts: Sequence[Labelled]) -> Labelled | None:
    """Where two parts label one image, the later one counts."""
    if len(parts) < 2:
        return next(iter(parts), None)
    labels = {key: value for part in parts for key, value in _by_content(part).items()}
    skipped = {name: reason for part in parts for name, reason in part.images.skipped.items()}
    return _assembled(labels, parts[0].classes, "the labelled data", skipped)


def _by_content(part: Labelled) -> _Labels:
    return {key: (part.images, index, int(part.labels[index])) for index, key in enumerate(part.images.hashes)}


def _assembled(
    labels: _Labels, classes: Sequence[str], origin: str, skipped: dict[str, str] | None = None
) -> Labelled | None:
    if not labels:
        return None
    hashes = sorted(labels)
    found = [labels[key] for key in hashes]
    source = MixedSource([(images.source, int(images.rows[index])) for images, index, _ in found])
    images = Images(source, np.arange(len(hashes)), hashes, skipped or {})
    return Labelled(images, np.array([label for *_, label in found]), list(classes), origin)


def _matched_by_pixels(part: Labelled, target: Images) -> Labelled | None:
    """A file and a row of an array have different hashes, although they may hold one picture."""
    strangers = np.flatnonzero(target.positions_of(part.images) < 0).tolist()
    if not strangers or all(isinstance(each.source, FileSource) for each in (part.images, target)):
        return part
    wanted = {_pixel_hash(part.images, index): index for index in strangers}
    labels = _by_content(part)
    for place in range(len(target)):
        if (index := wanted.pop(_pixel_hash(target, place), None)) is not None:
            labels[target.hashes[place]] = target, place, labels.pop(part.images.hashes[index])[2]
        if not wanted:
            break
    if labels.keys() == set(part.images.hashes):
        return part
    return _assembled(labels, part.classes, part.origin, part.images.skipped)


def _pixel_hash(images: Images, index: int) -> bytes:
    ready = images.tensor(index, any_float=False)
    values = np.asarray(images.picture(index)) if ready is None else ready.numpy()
    return hashlib.sha256(str(values.shape).encode() + values.tobytes()).digest()
