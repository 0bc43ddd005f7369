"""The labelled image sets that benchmarks are made of: reading them, and making new ones from them.

The public functions accept `Images` and `Labelled`, but nothing public makes them. The suites get both from here.
"""

import io
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from acclimate import Reading
from acclimate._data.images import Images, open_images
from acclimate._data.labels.labelled import UNKNOWN, Labelled, open_labelled, open_some_classes
from acclimate._data.pixels.finding import entries
from acclimate._data.python_inputs import as_path
from acclimate._data.reading import ReadingRules, as_reading, refuse_unmatched
from acclimate._data.tables.class_files import read_classes
from acclimate._files import StrPath, write_bytes

_SINGLES = 100
_BURSTS = 5
_FRAMES = 20
_LARGEST_MOVE = 0.02
_LARGEST_FLICKER = 0.04
# The other camera is softer, darker, warmer and noisier. The blur is a share of the picture's shorter side.
_BLUR = 0.006
_GAMMA = 1.4
_GAINS = (1.1, 0.95, 0.75)
_NOISE = 10


@dataclass(frozen=True)
class Reader:
    """Opens a benchmark's inputs. Called with a path, it gives that domain, which it reads only once."""

    classes: Sequence[str] = ()
    max_images: int | None = None
    rules: ReadingRules = field(default_factory=ReadingRules)
    _domains: dict[Path, Labelled] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        classes: StrPath | Sequence[str] | None,
        default_classes: Sequence[str],
        max_images: int | None,
        reading: Reading | None,
        skip_bad: bool,
    ) -> "Reader":
        """From the arguments of `bench`, whose `classes` may be a file."""
        file = as_path(classes)
        wanted = read_classes(file) if file else classes
        rules = ReadingRules(as_reading(reading), skip_bad=skip_bad)
        return cls(wanted or default_classes, max_images, rules)  # type: ignore[arg-type]

    def __call__(self, path: Path) -> Labelled:
        if path not in self._domains:
            data = open_some_classes(path, self.classes, self.rules) if self.classes else self.whole(path)
            self._domains[path] = at_most(data, self.max_images)
        return self._domains[path]

    def whole(self, path: Path) -> Labelled:
        """A labelled set with all its classes and all its images."""
        return open_labelled(path, rules=self.rules)

    def unlabelled(self, path: Path) -> Images:
        return open_images(path, self.rules)

    def refuse_unmatched(self) -> None:
        """Once every input is open, refuse a reading option that applied to none of them."""
        refuse_unmatched(self.rules, has_labels=True)


def subfolders(folder: Path) -> list[Path]:
    """The folders inside one, as the readers of images see them."""
    return entries(folder)[0]


def at_most(data: Labelled, count: int | None) -> Labelled:
    """The first images by hash, which is a fair sample and the same for every seed."""
    if count is None or len(data) <= count:
        return data
    return data.subset(np.arange(count))


def in_parts(data: Labelled, count: int) -> list[Labelled]:
    """Parts of equal size. The images are in order of hash, so each part is a fair sample."""
    return [data.subset(rows) for rows in np.array_split(np.arange(len(data)), count)]


def of_classes(data: Labelled, names: Sequence[str]) -> Labelled:
    """Only the images of some classes, with labels that index `names`."""
    is_kept = np.isin(data.classes, names)[data.labels]
    return data.subset(np.flatnonzero(is_kept)).matched_to(names)


def with_new_classes_of(known: Labelled, others: Labelled) -> Labelled:
    """Both sets as one, with the classes of `others` last."""
    classes = [*known.classes, *others.classes]
    return _joined(known, Labelled(others.images, others.labels + len(known.classes), classes))


def _joined(first: Labelled, second: Labelled) -> Labelled:
    """Both sets with their copies, under the second's classes. An image that is in both has the first's label."""
    labels = dict(zip(second.images.hashes, second.labels, strict=True))
    labels |= dict(zip(first.images.hashes, first.labels, strict=True))
    images = first.images.joined(second.images)
    return Labelled(images, np.array([labels[key] for key in images.hashes]), second.classes)


def with_rest_unknown(data: Labelled, known: int) -> Labelled:
    """The same images, with every class after the first `known` ones merged into (unknown)."""
    return Labelled(data.images, np.minimum(data.labels, known), [*data.classes[:known], UNKNOWN])


def copied_to(folder: Path, images: Images) -> Images:
    """The same pictures, as files in a new folder that are named only by their number."""
    folder.mkdir()
    for number, name in enumerate(images.names):
        if Path(name).is_file():
            shutil.copyfile(name, folder / f"{number:04}{Path(name).suffix}")
        else:
            images.picture(number).save(folder / f"{number:04}.png")
    return open_images(folder, images.scale.rules)


def in_bursts(target: Labelled, seed: int) -> Labelled:
    """A target as a camera on a timer takes it: some images, a few of them repeated as near-duplicate frames."""
    generator = np.random.default_rng(seed)
    chosen = generator.permutation(len(target))[:_SINGLES]
    repeated = np.repeat(chosen[:_BURSTS], _FRAMES)
    frames = open_images([_next_frame(target.images.picture(int(row)), generator) for row in repeated])
    return _joined(target.subset(chosen), Labelled(frames, target.labels[repeated][frames.rows], target.classes))


def _next_frame(picture: Image.Image, generator: np.random.Generator) -> Image.Image:
    """The picture once it has moved and flickered a little."""
    left, top, right, bottom = generator.uniform(0, _LARGEST_MOVE, 4) * (picture.size * 2)
    moved = picture.resize(picture.size, box=(left, top, picture.width - right, picture.height - bottom))
    return ImageEnhance.Brightness(moved).enhance(1 + generator.uniform(-_LARGEST_FLICKER, _LARGEST_FLICKER))


def through_other_camera(data: Labelled, folder: Path) -> Labelled:
    """The same scenes as a worse camera takes them. Its files are kept in `folder`."""
    files = [folder / f"{key.hex()[:24]}.png" for key in data.images.hashes]
    for index, file in enumerate(files):
        if not file.exists():
            generator = np.random.default_rng(list(data.images.hashes[index]))
            content = io.BytesIO()
            _taken_again(data.images.picture(index), generator).save(content, "PNG", compress_level=1)
            write_bytes(file, content.getvalue())
    images = open_images(files)
    return Labelled(images, data.labels[images.rows], data.classes)


def _taken_again(picture: Image.Image, generator: np.random.Generator) -> Image.Image:
    soft = np.asarray(picture.filter(ImageFilter.GaussianBlur(_BLUR * min(picture.size)))) / 255
    pixels = 255 * soft**_GAMMA * _GAINS + generator.normal(0, _NOISE, soft.shape)
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))
