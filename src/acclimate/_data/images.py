"""The unlabelled image set: all that adaptation is ever given of the target."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from acclimate._data.box_folders import refuse_box_folder
from acclimate._data.masks import warn_of_masks
from acclimate._data.memory import memory_source
from acclimate._data.pixels.archives import is_one_image
from acclimate._data.pixels.finding import is_image_file, scan
from acclimate._data.pixels.samples import UnreadableImageError
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import FileSource, MixedSource, Source
from acclimate._data.pixels.versions import GONE, shared_versions
from acclimate._data.reading import NO_RULES, ReadingRules
from acclimate._data.split_choice import note_if_one_split
from acclimate._data.tables.listings import read_listing
from acclimate._data.tables.locating import table_source
from acclimate._data.tables.packed import is_packed, packed_source
from acclimate._data.tables.parquet import parquet_source, shards_in
from acclimate._data.tables.unread import refuse_unread_files
from acclimate._data.unmatched import OPTIONS, PIXEL_OPTIONS, refuse_unmatched
from acclimate._data.wording import counted, spoken
from acclimate._errors import UsageError
from acclimate._progress import progress, say

_CHECK_CHUNK = 512
_STREAMED_CHUNK = 32


@dataclass(frozen=True, eq=False)
class Images:
    """Checked images in order of content hash, so that neither names nor folders reach training."""

    source: Source
    rows: np.ndarray
    hashes: list[bytes]
    skipped: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.hashes)

    @property
    def names(self) -> list[str]:
        return [self.source.names[row] for row in self.rows]

    @property
    def scale(self) -> Scale:
        return self.source.scale

    @property
    def given_order(self) -> np.ndarray:
        """The indices that put the images back in the order in which the user gave them."""
        return np.argsort(self.rows, kind="stable")

    @property
    def hash_array(self) -> np.ndarray:
        """A row of bytes for each image."""
        return np.frombuffer(b"".join(self.hashes), dtype=np.uint8).reshape(len(self), -1)

    @cached_property
    def fingerprint(self) -> str:
        return f"{len(self)} images, {hashlib.sha256(b''.join(self.hashes)).hexdigest()[:16]}"

    @property
    def are_pictures(self) -> bool:
        """False for ready inputs of another shape, such as feature vectors."""
        return self.source.is_picture(int(self.rows[0]))

    def picture(self, index: int, needed_side: int | None = None) -> Image.Image:
        return self.source.picture(int(self.rows[index]), needed_side)

    def tensor(self, index: int, any_float: bool) -> torch.Tensor | None:
        return self.source.tensor(int(self.rows[index]), any_float)

    def positions_of(self, others: "Images") -> np.ndarray:
        """Where each of the other images is in this set, or -1."""
        position = {key: index for index, key in enumerate(self.hashes)}
        return np.array([position.get(key, -1) for key in others.hashes])

    def joined(self, others: "Images") -> "Images":
        picks = [(part.source, int(row)) for part in (self, others) for row in part.rows]
        hashes = self.hashes + others.hashes
        order = sorted(range(len(hashes)), key=hashes.__getitem__)
        return Images(MixedSource(picks), np.array(order), [hashes[row] for row in order])

    def subset(self, indices: Sequence[int] | np.ndarray) -> "Images":
        ordered = np.sort(np.asarray(indices, dtype=np.int64))
        return Images(self.source, self.rows[ordered], [self.hashes[index] for index in ordered])


def absolute_name(name: str) -> str:
    """For a table that must find its images from any folder. An image in memory has only a number."""
    return name if re.fullmatch(r"#\d+", name) else str(Path(name).absolute())


def as_path(given: Any) -> Path | None:
    """The existing path that `given` names, or None if it is data in memory."""
    if not isinstance(given, str | os.PathLike):
        return None
    path = Path(given).expanduser()
    if not path.exists():
        raise UsageError(f"{path} does not exist. Check the path.")
    return path


def open_images(given: Any, rules: ReadingRules = NO_RULES) -> Images:
    """Read a folder, an image, a list file, a NumPy or parquet file, a list of paths, an array or a Dataset."""
    if isinstance(given, Images):
        # Whatever they were to apply to has been read.
        rules.matched.update(OPTIONS)
        return given
    return check_source(*_source_of(given, Scale(rules)))


def _source_of(given: Any, scale: Scale) -> tuple[Source, str]:
    """Where the images are, and what to call that in a message."""
    if (path := as_path(given)) is None:
        return memory_source([given] if is_one_image(given) else given, scale), "The given data"
    source = _source_at(path, scale)
    # A server that is asked about one image at a time has no use for a count.
    if len(source.names) > 1:
        say(f"Reading {len(source.names):,} images from {spoken(path)}.")
    return source, str(spoken(path))


def _source_at(path: Path, scale: Scale) -> Source:
    reading = scale.rules.given
    note_if_one_split(path, scale.rules)
    if path.is_dir():
        contents = scan(path)
        if not (files := contents.images) and (shards := shards_in(path, reading.split)):
            return parquet_source(shards, reading.split, scale)
        refuse_box_folder(contents, wants_labels=False)
        contents.say_left_out()
        if not files:
            refuse_unread_files(path)
        warn_of_masks(path, files, scale.rules)
        return FileSource(files, scale)
    if is_packed(path):
        return packed_source(path, reading.split, scale)
    if is_image_file(path):
        return FileSource([path], scale)
    return table_source(path, read_listing(path, reading), scale)


class Chunk(MixedSource):
    """A few images of a longer stream, which may all be skipped."""


def streamed_sources(given: Any, rules: ReadingRules) -> Iterator[tuple[Source, str]]:
    """The same as one source, or a few images at a time from a generator. The first few settle the scale."""
    scale = Scale(rules)
    is_indexed = hasattr(given, "__len__") and not isinstance(given, torch.utils.data.IterableDataset)
    if is_indexed or not isinstance(given, Iterable):
        source, origin = _source_of(given, scale)
        # A server passes one `Reading` with images of every kind, but only a split decides which images are meant.
        if len(source.names) > 1:
            refuse_unmatched(rules, has_labels=False, options=["split"])
        yield source, origin
        return
    # The images that need them may come last.
    rules.matched.update(PIXEL_OPTIONS)
    items = enumerate(given)
    # With no images at all, the one empty source gets the usual message.
    chunk = list(islice(items, _STREAMED_CHUNK))
    while True:
        yield Chunk([(memory_source([item], scale, number), 0) for number, item in chunk], scale), "The given data"
        if not (chunk := list(islice(items, _STREAMED_CHUNK))):
            return


def check_source(source: Source, origin: str) -> Images:
    found, bad = readable_rows(source, origin, hashed=True)
    readings = ((source.reading(row).encode(), key, row) for row, key in found.items())
    good = sorted((hashlib.sha256(key + reading).digest() if reading else key, row) for reading, key, row in readings)
    return Images(source, np.array([row for _, row in good]), [digest for digest, _ in good], bad)


def readable_rows(source: Source, origin: str, hashed: bool) -> tuple[dict[int, bytes], dict[str, str]]:
    """Test every image, so that all the bad ones are named before any long work.

    Returns the good rows with their hashes, and the names of the skipped ones with the reasons.
    """
    count = len(source.names)
    if count == 0:
        raise UsageError(f"{origin} holds no images. JPEG, PNG, WebP, BMP, TIFF and GIF files are read, at any depth.")

    def check(row: int) -> bytes | str:
        try:
            return source.check(row, hashed)
        except UnreadableImageError as error:
            return str(error)

    results: list[bytes | str] = []
    with ThreadPoolExecutor(torch.get_num_threads()) as pool, progress("Checking images", count) as advance:
        # A user's Dataset need not be safe across threads.
        mapper: Any = pool.map if isinstance(source, FileSource) else map
        for start in range(0, count, _CHECK_CHUNK):
            rows = range(start, min(start + _CHECK_CHUNK, count))
            results += mapper(check, rows)
            advance(len(rows))

    bad = {source.names[row]: result for row, result in enumerate(results) if isinstance(result, str)}
    can_go_on = len(bad) < count or isinstance(source, Chunk)
    if versions := shared_versions.get():
        bad |= dict.fromkeys(versions.gone_from(origin, source.names), GONE)
    if bad:
        lines = "".join(f"\n  {name}: {reason}" for name, reason in bad.items())
        if not (source.scale.rules.skip_bad and can_go_on):
            remedy = "Repair or remove them" + (", or pass --skip-bad." if can_go_on else ".")
            raise UsageError(f"{len(bad)} of {count} images cannot be read:{lines}\n{remedy}")
        say(f"Skipping {counted(len(bad), 'unreadable image')}:{lines}")
    source.scale.announce()
    return {row: result for row, result in enumerate(results) if isinstance(result, bytes)}, bad
