"""Labelled image sets, and matching their classes to a model's by name."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from acclimate._data.finding import entries, find_images, is_image_name, natural_key
from acclimate._data.images import Images, as_path, check_source, memory_source
from acclimate._data.limits import check_class_count
from acclimate._data.sources import FileSource, MixedSource, Source, archive_source, read_array
from acclimate._data.tables import Row, clean_name, label_text, listed_source, read_listing
from acclimate._errors import UsageError, listing
from acclimate._progress import say

UNKNOWN = "(unknown)"
_SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_SPLIT_NAME = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?|dev|eval)|(?P<test>test(?:ing)?))"
    r"(?:set|data|images)?(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Labelled:
    """Images with one label each, as positions in `classes`."""

    images: Images
    labels: np.ndarray
    classes: list[str]
    origin: str = "the labelled data"
    # The number that the data gave each class, where it gave numbers and not names.
    numbers: list[int] | None = None

    def __len__(self) -> int:
        return len(self.images)

    @property
    def fingerprint(self) -> str:
        labels = hashlib.sha256(self.labels.astype(np.int64).tobytes() + repr(self.classes).encode())
        return f"{self.images.fingerprint}, labels {labels.hexdigest()[:8]}"

    def subset(self, indices: Sequence[int] | np.ndarray) -> "Labelled":
        ordered = np.sort(np.asarray(indices, dtype=np.int64))
        return replace(self, images=self.images.subset(ordered), labels=self.labels[ordered])

    def without(self, others: Images) -> "Labelled":
        taken = set(others.hashes)
        return self.subset([index for index, key in enumerate(self.images.hashes) if key not in taken])

    def matched_to(self, classes: Sequence[str]) -> "Labelled":
        """The same set, with labels that index `classes`."""
        position = {clean_name(name): index for index, name in enumerate(classes)}
        present = np.unique(self.labels)
        names = self.classes
        if self.numbers is not None and not any(names[label] in position for label in present):
            numbered = any(name.isdecimal() for name in position)
            if numbered:
                names = [str(number) for number in self.numbers]
            elif all(name.isdecimal() for name in names) and max(self.numbers) < len(known_classes(classes)):
                names = [clean_name(classes[number]) for number in self.numbers]
        unknown = [names[label] for label in present if names[label] not in position]
        if unknown:
            raise UsageError(
                f"{self.origin} has classes that the model lacks: {listing(map(repr, unknown), 20)}. "
                f"Classes are matched by name, and the model's are: {listing(classes, 40)}."
            )
        lookup = np.array([position.get(name, -1) for name in names])
        return Labelled(self.images, lookup[self.labels], list(classes), self.origin)

    def split(self, share: float, seed: int) -> tuple["Labelled", "Labelled"]:
        """Hold out about `share` of each class. Copies of an image stay together, and no class is emptied."""
        generator = np.random.default_rng(seed)
        _, first, group = np.unique(np.array(self.images.hashes), return_index=True, return_inverse=True)
        held = np.zeros(len(first), dtype=bool)
        for label in np.unique(self.labels):
            members = generator.permutation(np.flatnonzero(self.labels[first] == label))
            held[members[: max(0, min(int(share * len(members) + 0.5), len(members) - 1))]] = True
        return self.subset(np.flatnonzero(~held[group])), self.subset(np.flatnonzero(held[group]))


@dataclass(frozen=True)
class _Found:
    source: Source
    names: list[str]
    numbers: dict[str, int] | None = None


def known_classes(classes: Sequence[str]) -> list[str]:
    """A model that can reject an image has `(unknown)` as its last class."""
    return list(classes[:-1] if len(classes) > 2 and classes[-1] == UNKNOWN else classes)


def with_unknown(classes: Sequence[str]) -> list[str]:
    return [*classes] if UNKNOWN in classes else [*classes, UNKNOWN]


def open_labelled(given: Any, classes: Sequence[str] | None = None, skip_bad: bool = False) -> Labelled:
    """Read class folders, a table, a list, an .npz, an `(images, labels)` pair or a Dataset of pairs.

    With `classes`, the labels index that list, and any other class is refused.
    """
    if not isinstance(given, Labelled):
        path = as_path(given)
        found = _from_memory(given) if path is None else _from_path(path, classes or [])
        given = _assemble(found, str(path or "The labelled data"), skip_bad)
    return given if classes is None else _of_known_classes(given, classes).matched_to(classes)


def _of_known_classes(data: Labelled, classes: Sequence[str]) -> Labelled:
    if UNKNOWN in classes or UNKNOWN not in data.classes:
        return data
    known = data.subset(np.flatnonzero(data.labels != data.classes.index(UNKNOWN)))
    if not known:
        raise UsageError(f"Every image of {data.origin} is labelled {UNKNOWN}. Label some with the model's classes.")
    say(f"Leaving out {len(data) - len(known)} images of {data.origin} that are labelled {UNKNOWN}.")
    return replace(known, images=replace(known.images, skipped=data.images.skipped))


def has_labels(given: Any, classes: Sequence[str]) -> bool:
    """Whether images come with classes. Folders do only if one is named after a class of the model."""
    if isinstance(given, Labelled | Images):
        return isinstance(given, Labelled)
    path = as_path(given)
    if path is None:
        if isinstance(given, tuple):
            return len(given) == 2 and np.ndim(given[1]) in (1, 2) and len(given[1]) == len(given[0])
        item = given[0] if hasattr(given, "__getitem__") and len(given) else None
        return (isinstance(item, tuple) and len(item) > 1) or (isinstance(item, dict) and "label" in item)
    if path.is_dir():
        folders = {part for file in find_images(path) for part in file.relative_to(path).parts[:-1]}
        return not set(map(clean_name, folders)).isdisjoint(classes)
    if path.suffix.lower() == ".npz":
        return read_array(path, "labels") is not None
    return not is_image_name(path.name) and any(row.label for row in read_listing(path).rows)


def open_some_classes(path: Path, wanted: Sequence[str], skip_bad: bool) -> Labelled:
    """Read only the wanted classes of a large set, without opening the other images."""
    found, names = _from_path(path, wanted), set(map(clean_name, wanted))
    if absent := sorted(names - set(found.names)):
        raise UsageError(f"{path} has no images of: {listing(absent)}.")
    rows = [row for row, name in enumerate(found.names) if name in names]
    kept = _Found(MixedSource([(found.source, row) for row in rows]), [found.names[row] for row in rows])
    return _assemble(kept, str(path), skip_bad)


def _from_path(path: Path, known: Sequence[str]) -> _Found:
    if path.is_dir():
        return _from_folders(path, known)
    return _from_archive(path) if path.suffix.lower() == ".npz" else _from_listing(path)


def _assemble(found: _Found, origin: str, skip_bad: bool) -> Labelled:
    numbers = found.numbers
    classes = sorted(set(found.names), key=natural_key if numbers is None else numbers.__getitem__)
    check_class_count(len(classes), origin)
    images = check_source(found.source, origin, skip_bad)
    position = {name: index for index, name in enumerate(classes)}
    labels = np.array([position[found.names[row]] for row in images.rows])
    return Labelled(images, labels, classes, origin, None if numbers is None else [numbers[name] for name in classes])


def _from_folders(root: Path, known: Sequence[str]) -> _Found:
    folders, loose = entries(root)
    contents = {folder: files for folder in folders if (files := find_images(folder))}
    if len(contents) == 1 and not loose:
        (only,) = contents
        if clean_name(only.name) not in map(clean_name, known) and not entries(only)[1]:
            return _from_folders(only, known)
    if loose:
        raise UsageError(
            f"{root} has images outside any class folder: {listing((file.name for file in loose), 3)}. "
            "Put each image in a folder named after its class, or give a `path,label` table."
        )
    if split := _training_split(list(contents), known):
        raise UsageError(
            f"{root} holds splits, not classes. Give one that has a folder for each class, such as {split}, or a "
            "`path,label` table."
        )
    if contents and (empty := [folder.name for folder in folders if folder not in contents]):
        say(f"Leaving out folders with no images in {root}: {listing(empty)}")
    names = [clean_name(folder.name) for folder, files in contents.items() for _ in files]
    return _Found(FileSource([file for files in contents.values() for file in files]), names)


def _training_split(folders: list[Path], known: Sequence[str]) -> Path | None:
    """One folder called "train" is a vehicle, but with one called "test" or "val" it is a split."""
    if all(clean_name(folder.name) in known for folder in folders):
        return None
    kinds = {folder: match.lastgroup for folder in folders if (match := _SPLIT_NAME.search(folder.name))}
    is_nested = all(folder.name.lower() in _SPLIT_FOLDERS and not entries(folder)[1] for folder in folders)
    if is_nested or (len(set(kinds.values())) > 1 and 2 * len(kinds) >= len(folders)):
        return min(kinds, key=lambda folder: kinds[folder] != "train")
    return None


def _from_listing(path: Path) -> _Found:
    table = read_listing(path)
    rows = [replace(row, label=label_text(row.label)) for row in table.rows if row.label]
    if not rows:
        raise UsageError(f"{path} has no labels. Give a `path,label` table with the `label` column filled in.")
    if blank := [row.line for row in table.rows if not row.label]:
        say(f"Leaving out {len(blank)} rows of {path} that have no label (lines {listing(blank, 5)}).")
    _refuse_contradictions(path, rows)
    source = listed_source(path, [row.path for row in rows])
    if not table.indexed:
        return _Found(source, [row.label for row in rows], _numbers_of([row.label for row in rows]))
    # Where each index has a folder of its own, that folder names the class.
    folders = [clean_name(PureWindowsPath(row.path).parent.name) for row in rows]
    pairs = set(zip(folders, (row.label for row in rows), strict=True))
    named = len(pairs) == len(set(folders)) == len({row.label for row in rows}) and all(folders)
    if named and (len(pairs) > 1 or folders[0].lower() not in {"images", *_SPLIT_FOLDERS}):
        return _Found(source, folders, {folder: int(index) for folder, index in pairs})
    return _Found(source, [row.label for row in rows], {row.label: int(row.label) for row in rows})


def _refuse_contradictions(path: Path, rows: list[Row]) -> None:
    by_path: dict[str, Row] = {}
    by_spelling: dict[str, Row] = {}
    for row in rows:
        first = by_path.setdefault(row.path, row)
        if first.label != row.label:
            raise UsageError(
                f"{path}: {row.path} is {first.label!r} on line {first.line} and {row.label!r} on line {row.line}. "
                "Keep one of them."
            )
        by_spelling.setdefault(row.label, row)
    seen: dict[str, Row] = {}
    for label, row in by_spelling.items():
        first = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), row)
        # Single letters are classes in both cases, in character recognition.
        if first is not row and len(label) > 1:
            raise UsageError(
                f"{path}: {first.label!r} on line {first.line} and {label!r} on line {row.line} look like one class. "
                "Spell one class one way, or give the two distinct names."
            )


def _numbers_of(names: list[str]) -> dict[str, int] | None:
    return {name: int(name) for name in set(names)} if all(name.isdecimal() for name in names) else None


def _from_archive(path: Path) -> _Found:
    labels = read_array(path, "labels")
    if labels is None:
        raise UsageError(f"{path} needs an array named `labels` beside `images`.")
    return _from_values(archive_source(path), labels, read_array(path, "classes"), str(path))


def _from_memory(given: Any) -> _Found:
    if isinstance(given, tuple) and len(given) == 2:
        return _from_values(memory_source(given[0]), np.asarray(given[1]), None, "The labelled data")
    source = memory_source(given)
    labels = []
    for row in range(len(source.names)):
        item = given[row]
        if not (isinstance(item, tuple | list) and len(item) > 1) and not (isinstance(item, dict) and "label" in item):
            raise UsageError("The data has no labels. Give `(images, labels)`, or a Dataset of `(image, label)`.")
        labels.append(np.asarray(item["label"] if isinstance(item, dict) else item[1]))
    return _from_values(source, np.array(labels), getattr(given, "classes", None), "The Dataset")


def _from_values(source: Source, labels: np.ndarray, classes: Any, origin: str) -> _Found:
    count = len(source.names)
    if labels.shape not in ((count,), (count, 1)):
        raise UsageError(f"{origin} has {count} images but labels of shape {labels.shape}. Give one label an image.")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise UsageError(f"{origin} has NaN among its labels. Leave those images out.")
    names = [label_text(label) for label in labels.ravel().astype(str)]
    numbers = _numbers_of(names)
    if classes is None or numbers is None:
        return _Found(source, names, numbers)
    if max(numbers.values(), default=0) >= len(classes):
        raise UsageError(f"{origin} has the label {max(numbers.values())}, but only {len(classes)} class names.")
    titles = {name: clean_name(classes[number]) for name, number in numbers.items()}
    return _Found(source, [titles[name] for name in names], {titles[name]: numbers[name] for name in numbers})
