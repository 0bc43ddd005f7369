"""Labelled image sets, and matching their classes to a model's by name."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._data.images import Images, check_source
from acclimate._data.labels.found import FoundLabels
from acclimate._data.labels.label_sources import find_labels
from acclimate._data.labels.summary import say_counts, warn_of_contradictions, warn_of_odd_classes
from acclimate._data.limits import check_class_count
from acclimate._data.names import clean_name, natural_key
from acclimate._data.pixels.scale import Scale
from acclimate._data.python_inputs import as_path
from acclimate._data.reading import NO_RULES, OPTIONS, ReadingRules
from acclimate._data.wording import counted, spoken
from acclimate._errors import UsageError, listing
from acclimate._groups import are_alone, labelled_groups, whole_groups
from acclimate._progress import say

UNKNOWN = "(unknown)"
_CHECKED_IMAGES = 64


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
        """A short text that identifies the images, their labels and the classes."""
        labels = hashlib.sha256(self.labels.astype(np.int64).tobytes() + repr(self.classes).encode())
        return f"{self.images.fingerprint}, labels {labels.hexdigest()[:8]}"

    @property
    def counts(self) -> dict[str, int]:
        """The number of images of each class that has any."""
        return {self.classes[label]: int(count) for label, count in enumerate(np.bincount(self.labels)) if count}

    @cached_property
    def groups(self) -> np.ndarray:
        """As `Images.groups`, but a class with too few clips has those cut into stretches."""
        return labelled_groups(self.images.group_keys, self.labels)

    def subset(self, indices: Sequence[int] | np.ndarray) -> "Labelled":
        """The images at these indices, with their labels."""
        ordered = np.sort(np.asarray(indices, dtype=np.int64))
        return replace(self, images=self.images.subset(ordered), labels=self.labels[ordered])

    def without(self, others: Images) -> "Labelled":
        """The same set, without any image whose content is among `others`."""
        taken = set(others.hashes)
        return self.subset([index for index, key in enumerate(self.images.hashes) if key not in taken])

    def apart_from(self, rows: np.ndarray) -> "Labelled":
        """The same set, without the images at these rows, their copies and the rest of their groups."""
        return self.without(self.images.subset(np.flatnonzero(np.isin(self.groups, self.groups[rows]))))

    def matched_to(self, classes: Sequence[str]) -> "Labelled":
        """The same set, with labels that index a model's `classes`. A class that the model lacks is refused."""
        position = {clean_name(name): index for index, name in enumerate(classes)}
        present = np.unique(self.labels)
        names = self._names_for(classes, {self.classes[label] for label in present})
        unknown = [names[label] for label in present if names[label] not in position]
        if unknown:
            raise UsageError(
                f"{self.origin} has classes that the model lacks: {listing(map(repr, unknown), 20)}. "
                f"Classes are matched by name, and the model's are: {listing(known_classes(classes), 40)}. If the "
                "model has other names for them, change those with `acclimate classes MODEL --rename OLD=NEW -o "
                f"NEW_MODEL`. Label an image {UNKNOWN} if it is of none of the model's classes, or no_label to leave "
                "it out."
            )
        lookup = np.array([position.get(name, -1) for name in names])
        return Labelled(self.images, lookup[self.labels], list(classes), self.origin)

    def _names_for(self, classes: Sequence[str], present: set[str]) -> list[str]:
        """What each of this set's classes is called among a model's. Only numbers need translating."""
        theirs = set(map(clean_name, classes))
        counts_from_one = self.images.scale.rules.given.first_label == 1 and "0" in theirs
        if self.numbers is None or not (counts_from_one or present.isdisjoint(theirs)):
            return self.classes
        if any(name.isdecimal() for name in theirs):
            first = 1 if counts_from_one else 0
            return [str(number - first) for number in self.numbers]
        if all(name.isdecimal() for name in self.classes):
            return self.titled(known_classes(classes), may_ask_model=True).classes
        return self.classes

    def titled(self, titles: Sequence[str], may_ask_model: bool = False) -> "Labelled":
        """The same set, with its numbers taken as places in a list of class names."""
        assert self.numbers is not None
        stated = self.images.scale.rules.given.first_label
        first = stated or 0
        low = min(self.numbers)
        high = max(self.numbers)
        if low < first or high - first >= len(titles):
            remedy = "Check them against the class names"
            if low and high == len(titles):
                remedy = "If they count from 1, pass --first-label 1"
            raise UsageError(
                f"{self.origin} has labels from {low} to {high}, but the {len(titles)} classes are numbered from "
                f"{first}: {listing(titles, 40)}. {remedy}."
            )
        if stated is None and low > 0:
            self._doubt_first_label(titles, may_ask_model)
        return replace(self, classes=[clean_name(titles[number - first]) for number in self.numbers])

    def _doubt_first_label(self, titles: Sequence[str], may_ask_model: bool) -> None:
        """Warn that labels with no 0 may count from 1, or refuse them if the model's predictions suggest so."""
        assert self.numbers is not None
        low = min(self.numbers)
        predict = self.images.scale.rules.predict
        doubt = (
            f"{self.origin} has numbers for labels, and none is 0, so {low} could be {titles[low]!r} or "
            f"{titles[low - 1]!r}."
        )
        if predict and may_ask_model:
            sample = self.subset(np.arange(min(len(self), _CHECKED_IMAGES)))
            offsets = np.array(self.numbers)[sample.labels] - predict(sample.images)
            # Labels of one class may just be those that the model gets wrong.
            is_general = len(np.unique(sample.labels[offsets == 1])) > 1
            if is_general and (offsets == 1).sum() > (offsets == 0).sum() + np.sqrt(len(sample)):
                raise UsageError(f"{doubt} The model suggests the second. Pass --first-label 1, or --first-label 0.")
        say(f"Warning: {doubt} Taking the first. If they count from 1, pass --first-label 1.")

    def split(self, share: float, seed: int) -> tuple["Labelled", "Labelled"]:
        """A stratified split: the rest, and about `share` of each class held out.

        Copies of an image stay together, as does a group, and no class is emptied.
        """
        if not are_alone(self.groups):
            is_held = whole_groups(self.groups, self.labels, share, seed)
            return self.subset(np.flatnonzero(~is_held)), self.subset(np.flatnonzero(is_held))
        generator = np.random.default_rng(seed)
        _, first, group = np.unique(np.array(self.images.hashes), return_index=True, return_inverse=True)
        held = np.zeros(len(first), dtype=bool)
        for label in np.unique(self.labels):
            members = generator.permutation(np.flatnonzero(self.labels[first] == label))
            count = min(int(share * len(members) + 0.5), len(members) - 1)
            held[members[: max(0, count)]] = True
        return self.subset(np.flatnonzero(~held[group])), self.subset(np.flatnonzero(held[group]))


def known_classes(classes: Sequence[str]) -> list[str]:
    """The classes without `(unknown)`, which a model that can reject an image has as its last."""
    return list(classes[:-1] if len(classes) > 2 and classes[-1] == UNKNOWN else classes)


def is_one_class(classes: Sequence[str]) -> bool:
    """Whether these are a detector's only class and `(unknown)`. `known_classes` keeps both, as a model needs two."""
    return list(classes[1:]) == [UNKNOWN]


def with_unknown(classes: Sequence[str]) -> list[str]:
    """The classes with `(unknown)` added last, unless they have it."""
    return [*classes] if UNKNOWN in classes else [*classes, UNKNOWN]


def open_labelled(given: Any, classes: Sequence[str] | None = None, rules: ReadingRules = NO_RULES) -> Labelled:
    """Read class folders, a table, a list, an .npz, a DataFrame, an `(images, labels)` pair or a Dataset of pairs.

    With `classes`, the labels index that list, and any other class is refused.
    """
    if isinstance(given, Labelled):
        rules.matched.update(OPTIONS)
        return _over(given, classes)
    path = as_path(given)
    found = find_labels(given, classes or [], Scale(rules))
    data = _over(_assemble(found, str(spoken(path) or "The labelled data")), classes)
    origin = spoken(path) if path else "the labelled data"
    say_counts(data.counts, origin)
    if classes is None:
        warn_of_odd_classes(data.counts, origin)
    warn_of_contradictions(data.images, [data.classes[label] for label in data.labels], origin)
    return data


def _over(data: Labelled, classes: Sequence[str] | None) -> Labelled:
    return data if classes is None else _of_known_classes(data, classes).matched_to(classes)


def _of_known_classes(data: Labelled, classes: Sequence[str]) -> Labelled:
    """Leave out the images that are labelled `(unknown)`, unless the model has that class."""
    if UNKNOWN in classes or UNKNOWN not in data.classes:
        return data
    known = data.subset(np.flatnonzero(data.labels != data.classes.index(UNKNOWN)))
    if not known:
        raise UsageError(f"Every image of {data.origin} is labelled {UNKNOWN}. Label some with the model's classes.")
    say(f"Leaving out {counted(len(data) - len(known), 'image')} of {data.origin} with the label {UNKNOWN}.")
    return replace(known, images=replace(known.images, skipped=data.images.skipped))


def open_some_classes(path: Path, wanted: Sequence[str], rules: ReadingRules = NO_RULES) -> Labelled:
    """Read only the wanted classes of a large set, without opening the other images."""
    found = find_labels(path, wanted, Scale(rules))
    names = set(map(clean_name, wanted))
    given = found.names
    if found.titles and found.numbers:
        titles = dict(enumerate(found.titles, rules.given.first_label or 0))
        given = [titles.get(found.numbers[name], name) for name in given]
    absent = sorted(names - set(given))
    if absent:
        raise UsageError(f"{path} has no images of these classes: {listing(absent)}. Check their names.")
    rows = [row for row, name in enumerate(given) if name in names]
    return _assemble(FoundLabels(found.source, given, contents=found.contents).picked(rows), str(path))


def _assemble(found: FoundLabels, origin: str) -> Labelled:
    """Check the images, and number the classes: in the data's own order where it gave numbers, or else by name."""
    if found.numbers is None:
        classes = sorted(set(found.names), key=natural_key)
        numbers = None
    else:
        found.source.scale.rules.matched.add("first_label")
        numbered = sorted((found.numbers[name], name) for name in set(found.names))
        classes = [name for _, name in numbered]
        numbers = [number for number, _ in numbered]
    check_class_count(len(classes), origin)
    found = found.with_frames()
    images = _as_labelled(check_source(found.source, origin), found.contents, origin)
    position = {name: index for index, name in enumerate(classes)}
    labels = np.array([position[found.names[row]] for row in images.rows])
    data = Labelled(images, labels, classes, origin, numbers)
    return data if found.titles is None else data.titled(found.titles)


def _as_labelled(images: Images, contents: Sequence[str], origin: str) -> Images:
    """Keep the images that still have the hash they were labelled under. Another picture may take a file's name."""
    if not any(contents):
        return images
    same = [index for index, row in enumerate(images.rows) if contents[row] in ("", images.hashes[index].hex())]
    if not same:
        raise UsageError(
            f"None of the files that {origin} names still holds the picture that was labelled. They have been "
            "overwritten, or are now read with another --pixel-range, --bands, --page or --margin."
        )
    if len(same) < len(images):
        say(f"Leaving out {len(images) - len(same)} labels of {origin}, whose files now hold other pictures.")
    return replace(images.subset(same), skipped=images.skipped)
