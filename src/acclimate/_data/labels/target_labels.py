"""Labels for the target, from any number of places, matched to its images by content."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from acclimate._data.images import Images, check_source
from acclimate._data.labels.labelled import UNKNOWN, Labelled, open_labelled
from acclimate._data.labels.summary import say_counts
from acclimate._data.names import clean_name
from acclimate._data.pixels.clips import with_frames
from acclimate._data.pixels.crops import BoxSource
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import FileSource, MixedSource
from acclimate._data.places import Place
from acclimate._data.python_inputs import as_path
from acclimate._data.reading import Purpose, ReadingRules
from acclimate._data.tables.answers import CHECK_FILE, content_hash
from acclimate._data.tables.listings import Listing, Row, read_listing, refuse_two_labels
from acclimate._data.tables.locating import listed_source
from acclimate._data.tables.records import is_frame
from acclimate._data.tables.text import class_named
from acclimate._errors import UsageError, listing
from acclimate._progress import say


class _Label(NamedTuple):
    """One image's label: a set that holds the image, its place there, and its class."""

    images: Images
    place: int
    label: int


# By content hash.
_Labels = dict[bytes, _Label]


def as_several(given: Any) -> list[Any]:
    """The `labels=` option as a list of labelled sets.

    A list of paths, DataFrames or `(images, labels)` pairs is several sets. A list of `(image, label)` is one.
    """

    def is_set(item: Any) -> bool:
        is_pair = isinstance(item, tuple) and len(item) == 2 and np.size(item[1]) > 1
        return is_pair or is_frame(item) or isinstance(item, str | os.PathLike)

    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) and all(map(is_set, given)) else [given]


def rules_like(target: Images) -> ReadingRules:
    """The rules by which a few of a set's images are read as the whole set was."""
    rules = target.scale.rules.following(target.scale.pixels)
    return replace(rules, main_boxes=target.source) if isinstance(target.source, BoxSource) else rules


@dataclass(frozen=True)
class TargetLabels:
    """Labels with their pictures, and the class of each content hash whose picture is gone."""

    pictured: Labelled | None
    gone: dict[bytes, str] = field(default_factory=dict)


def open_target_labels(
    given: Any, target: Images, classes: Sequence[str], purpose: Purpose | None = "learn"
) -> TargetLabels:
    """Read one set of labels for the target: a table of answers, or anything that `open_labelled` reads."""
    path = None if isinstance(given, Labelled) else as_path(given)
    if path and path.name == CHECK_FILE:
        raise UsageError(f"{path} is the sample that measures the model, so it is never trained on. Leave it out.")
    rules = replace(rules_like(target), purpose=purpose)
    if path and path.is_file() and path.suffix.lower() == ".csv":
        table = read_listing(path, rules.given)
        names = {"", UNKNOWN, *map(clean_name, classes)}
        if _holds_answers(table, names):
            _check_answers(table.rows, path, names, classes)
            answers = from_answers(table.rows, path, target, classes)
            if answers.pictured:
                say_counts(answers.pictured.counts, path)
            return answers
    return TargetLabels(_matched_by_pixels(open_labelled(given, classes, rules), target))


def _holds_answers(table: Listing, names: set[str]) -> bool:
    """Whether a table has content hashes, and class names or nothing for labels. `names` are the labels allowed."""
    if not any(row.content for row in table.rows):
        return False
    said = {class_named(row.label, names) for row in table.rows} - {""}
    if not said:
        return True
    # Numbers that stand for classes, and a table with no usable label, are the general reader's to sort out.
    are_numbers = all(label.isdecimal() and label not in names for label in said)
    return not (are_numbers or table.problem)


def _check_answers(rows: Sequence[Row], path: Path, names: set[str], classes: Sequence[str]) -> None:
    for row in rows:
        if class_named(row.label, names) not in names:
            raise UsageError(
                f"{path}, line {row.line}: the model has no class {row.label!r}. Its classes are: "
                f"{listing(classes, 40)}."
            )
    refuse_two_labels(path, [row for row in rows if row.label])


def from_answers(rows: Sequence[Row], table: Path, target: Images, classes: Sequence[str]) -> TargetLabels:
    """The labels in rows that carry a content hash, and so outlive their files. Rows of no class are passed over."""
    places = {key.hex(): index for index, key in enumerate(target.hashes)}
    numbers = {clean_name(name): number for number, name in enumerate(classes)}
    labels: _Labels = {}
    gone = {}
    scale = Scale(replace(rules_like(target), skip_bad=False))
    rows = [row for row in rows if class_named(row.label, numbers) in numbers]
    pictures = each_readable(table, [row.path for row in rows if row.content not in places], scale)
    for row in rows:
        label = numbers[class_named(row.label, numbers)]
        picture = pictures.get(row.path)
        if row.content in places:
            labels[bytes.fromhex(row.content)] = _Label(target, places[row.content], label)
        elif picture and row.content in ("", picture.hashes[0].hex()):
            # Its file still holds the picture that was labelled. A camera may have overwritten it.
            labels[picture.hashes[0]] = _Label(picture, 0, label)
        elif row.content:
            gone[content_hash(row, table)] = classes[label]
        else:
            say(f"Leaving out the label on line {row.line} of {table}, since {row.path} cannot be read.")
    return TargetLabels(_assembled(labels, classes, str(table)), gone)


def each_readable(table: Path, names: Sequence[str], scale: Scale) -> dict[str, Images]:
    """Those of the images that one of acclimate's tables names which can still be read, each as a set of its own."""
    # A file's boxes and frames are read together, so that it is decoded once.
    by_file = defaultdict(list)
    for name in dict.fromkeys(names):
        place = Place.of(name)
        if place.is_timed or not place.is_in_video:
            by_file[place.file].append(name)
    pictures = {}
    for group in by_file.values():
        with suppress(UsageError):
            source, _ = with_frames(listed_source(table, group, scale, may_search=False))
            for row, name in enumerate(group):
                with suppress(UsageError):
                    pictures[name] = check_source(MixedSource([(source, row)]), name)
    return pictures


def on_target(labels: Mapping[bytes, str], target: Images, classes: Sequence[str]) -> Labelled | None:
    """Those of the labels whose pictures are among the target's."""
    numbers = {name: number for number, name in enumerate(classes)}
    found = {key: _Label(target, row, numbers[labels[key]]) for row, key in enumerate(target.hashes) if key in labels}
    return _assembled(found, classes, "the earlier labels")


def by_hash(part: Labelled | None) -> dict[bytes, str]:
    """Each image's class name, by its content hash."""
    if not part:
        return {}
    return {key: part.classes[label] for key, label in zip(part.images.hashes, part.labels, strict=True)}


def refuse_contradictions(parts: Sequence[Labelled]) -> None:
    """Refuse two sets that give one image different labels."""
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
    """Several labelled sets as one. Where two parts label one image, the later one counts."""
    if len(parts) < 2:
        return next(iter(parts), None)
    labels = {key: value for part in parts for key, value in _by_content(part).items()}
    skipped = {name: reason for part in parts for name, reason in part.images.skipped.items()}
    return _assembled(labels, parts[0].classes, "the labelled data", skipped)


def _by_content(part: Labelled) -> _Labels:
    return {key: _Label(part.images, place, int(part.labels[place])) for place, key in enumerate(part.images.hashes)}


def _assembled(
    labels: _Labels, classes: Sequence[str], origin: str, skipped: dict[str, str] | None = None
) -> Labelled | None:
    """One labelled set from images of several, or None if there are none."""
    if not labels:
        return None
    hashes = sorted(labels)
    found = [labels[key] for key in hashes]
    source = MixedSource([(entry.images.source, int(entry.images.rows[entry.place])) for entry in found])
    images = Images(source, np.arange(len(hashes)), hashes, skipped or {})
    return Labelled(images, np.array([entry.label for entry in found]), list(classes), origin)


def _matched_by_pixels(part: Labelled, target: Images) -> Labelled | None:
    """Move each label onto the target's image with the same pixels.

    A file and a row of an array have different hashes, although they may hold one picture.
    """
    strangers = np.flatnonzero(target.positions_of(part.images) < 0).tolist()
    are_both_files = isinstance(part.images.source, FileSource) and isinstance(target.source, FileSource)
    if not strangers or are_both_files:
        return part
    wanted = {_pixel_hash(part.images, index): index for index in strangers}
    labels = _by_content(part)
    for place in range(len(target)):
        index = wanted.pop(_pixel_hash(target, place), None)
        if index is not None:
            label = labels.pop(part.images.hashes[index]).label
            labels[target.hashes[place]] = _Label(target, place, label)
        if not wanted:
            break
    if labels.keys() == set(part.images.hashes):
        return part
    return _assembled(labels, part.classes, part.origin, part.images.skipped)


def _pixel_hash(images: Images, index: int) -> bytes:
    ready = images.tensor(index, any_float=False)
    values = np.asarray(images.picture(index)) if ready is None else ready
    return hashlib.sha256(str(values.shape).encode() + values.tobytes()).digest()
