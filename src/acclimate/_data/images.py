"""The unlabelled image set: all that adaptation is ever given of the target."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from acclimate._data.boxes.sets import BoxSet, find_boxes, whole_frames
from acclimate._data.formats.samples import UnreadableImageError
from acclimate._data.formats.unread import refuse_unread_files
from acclimate._data.masks import masks_among
from acclimate._data.pixels.archives import is_one_image
from acclimate._data.pixels.clips import streamed_frames, with_frames
from acclimate._data.pixels.crops import BoxSource
from acclimate._data.pixels.finding import is_media_file, scan
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import (
    Chunk,
    FileSource,
    MixedSource,
    Source,
    ThreadSafeSource,
    unreadable,
    with_reasons,
)
from acclimate._data.pixels.spilled import group_key
from acclimate._data.pixels.versions import GONE, shared_versions
from acclimate._data.places import Place, is_video_name
from acclimate._data.python_inputs import as_path, memory_source
from acclimate._data.reading import NO_RULES, OPTIONS, PIXEL_OPTIONS, ReadingRules, refuse_unmatched
from acclimate._data.splits import note_if_one_split
from acclimate._data.tables.listings import read_listing
from acclimate._data.tables.locating import is_packed, packed_source, table_source
from acclimate._data.tables.parquet import parquet_source, shards_in
from acclimate._data.torch_types import is_torch_data
from acclimate._data.wording import counted, spoken
from acclimate._errors import UsageError
from acclimate._groups import are_too_few, groups_of
from acclimate._host import thread_count
from acclimate._progress import progress, say

_CHECK_CHUNK = 512
_STREAMED_CHUNK = 32
_STREAMED_BOXES = 10_000


@dataclass(frozen=True, eq=False)
class Images:
    """A set of images that have all been read once and hashed. It has no labels.

    They are in the order of their content hashes, so that neither names nor folders reach training.

    Attributes:
        source: Where the pixels are read from.
        rows: Each image's row in the source.
        skipped: The names of the unreadable images that were left out, with the reasons.
    """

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
        """The hashes as an array, with a row of bytes for each image."""
        return np.frombuffer(b"".join(self.hashes), dtype=np.uint8).reshape(len(self), -1)

    @cached_property
    def fingerprint(self) -> str:
        """A short text that identifies the set's content."""
        return f"{len(self)} images, {hashlib.sha256(b''.join(self.hashes)).hexdigest()[:16]}"

    @cached_property
    def group_keys(self) -> np.ndarray:
        """The key of each image's frame or clip. Copies of an image all get the greatest of theirs."""
        keys = np.array([group_key(self.source, row) for row in self.rows.tolist()], dtype=np.int64)
        if not keys.any():
            return keys
        _, first, copies = np.unique(self.hash_array, axis=0, return_index=True, return_inverse=True)
        return np.maximum.reduceat(keys, first)[copies]

    @cached_property
    def has_few_groups(self) -> bool:
        """Whether its frames or clips are too few to keep whole in a split."""
        return are_too_few(self.group_keys)

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each image. Those with the same number stay on one side of any split."""
        return groups_of(self.group_keys, self.has_few_groups)

    @property
    def are_pictures(self) -> bool:
        """False for ready inputs of another shape, such as feature vectors."""
        return self.source.is_picture(int(self.rows[0]))

    @cached_property
    def are_boxes(self) -> bool:
        """Whether they are a detector's boxes, among which `(unknown)` means a false detection."""
        return any(Place.of(name).box for name in self.names)

    def picture(self, index: int, needed_side: int | None = None) -> Image.Image:
        """An image in 8-bit RGB. With `needed_side`, one that is many times larger is shrunk."""
        return self.source.picture(int(self.rows[index]), needed_side)

    def tensor(self, index: int, any_float: bool) -> np.ndarray | None:
        """An image as a ready model input, or None where it is a picture to preprocess."""
        return self.source.tensor(int(self.rows[index]), any_float)

    def positions_of(self, others: "Images") -> np.ndarray:
        """Where each of the other images is in this set, or -1."""
        position = {key: index for index, key in enumerate(self.hashes)}
        return np.array([position.get(key, -1) for key in others.hashes])

    def joined(self, others: "Images") -> "Images":
        """The images of both sets as one set. Copies are kept."""
        picks = [(part.source, int(row)) for part in (self, others) for row in part.rows]
        hashes = self.hashes + others.hashes
        order = sorted(range(len(hashes)), key=hashes.__getitem__)
        return Images(MixedSource(picks), np.array(order), [hashes[row] for row in order])

    def subset(self, indices: Sequence[int] | np.ndarray) -> "Images":
        """The images at these indices, still in the order of their hashes."""
        ordered = np.sort(np.asarray(indices, dtype=np.int64))
        return Images(self.source, self.rows[ordered], [self.hashes[index] for index in ordered])


def absolute_name(name: str) -> str:
    """An image's name as a path that holds from any folder. An image in memory has only a number, which it keeps."""
    return name if re.fullmatch(r"#\d+", name) else str(Path(name).absolute())


def open_images(given: Any, rules: ReadingRules = NO_RULES) -> Images:
    """Read a folder, an image, a video, a list file, a NumPy or parquet file, boxes, or data in memory."""
    if isinstance(given, Images):
        # Whatever they were to apply to has been read.
        rules.matched.update(OPTIONS)
        return given
    scale = Scale(rules)
    if boxes := find_boxes(given, rules):
        return check_source(boxes.source(scale), str(spoken(boxes.origin)))
    source, origin = _source_of(given, scale)
    return check_source(with_frames(source)[0], origin)


def _source_of(given: Any, scale: Scale) -> tuple[Source, str]:
    """Where the whole images are, and what to call that in a message."""
    path = as_path(given)
    if scale.rules.given._wants_whole_frames and (frames := whole_frames(given, scale.rules)):
        return FileSource(frames, scale), str(spoken(path) or "The given data")
    if path is None:
        items = [given] if is_one_image(given) else given
        return memory_source(items, scale), "The given data"
    source = _source_at(path, scale)
    # A server that is asked about one image at a time has no use for a count.
    stills = sum(not Place.of(name).is_in_video for name in source.names)
    if stills > 1:
        say(f"Reading {stills:,} images from {spoken(path)}.")
    return source, str(spoken(path))


def _source_at(path: Path, scale: Scale) -> Source:
    """Choose the reader for a path: a folder, a file of many images, an image, a video, or a table of those."""
    reading = scale.rules.given
    note_if_one_split(path, scale.rules)
    if path.is_dir():
        contents = scan(path)
        files = contents.files_to_read(reading)
        if not contents.images and (shards := shards_in(path, reading.split)):
            return parquet_source(shards, reading.split, scale)
        contents.say_left_out(reading)
        if not files:
            refuse_unread_files(path)
        masks = masks_among(path, contents.images, scale.rules)
        return FileSource([file for file in files if file not in masks], scale)
    if is_packed(path):
        return packed_source(path, reading.split, scale)
    if is_media_file(path):
        return FileSource([path], scale)
    return table_source(path, read_listing(path, reading), scale)


class BoxChunk(BoxSource):
    """A `Chunk` of boxes. A detector may well have found none at all."""


def streamed_sources(given: Any, rules: ReadingRules) -> Iterator[tuple[Source, str]]:
    """Yield the images to predict for, as unchecked sources, each with its name for messages.

    A generator gives a few images at a time, and the first few settle the scale. So do video and very many boxes,
    whose pictures are then never all on the disk at once. Anything else is one source.
    """
    scale = Scale(rules)
    is_indexed = hasattr(given, "__len__") and not is_torch_data(given, "IterableDataset")
    is_stream = isinstance(given, Iterable) and not is_indexed
    if boxes := find_boxes(list(given) if is_stream and rules.given._gives_boxes else given, rules):
        refuse_unmatched(rules, has_labels=False, options=["split"])
        yield from _streamed_boxes(boxes, scale)
        return
    if not is_stream:
        source, origin = _source_of(given, scale)
        # A server passes one `Reading` with images of every kind, but only a split decides which images are meant.
        if len(source.names) > 1:
            refuse_unmatched(rules, has_labels=False, options=["split"])
        yield from ((part, origin) for part in streamed_frames(source))
        return
    # The images that need them may come last.
    rules.matched.update([*PIXEL_OPTIONS, "fps"])
    items = enumerate(given)
    # With no images at all, the one empty source gets the usual message.
    chunk = list(islice(items, _STREAMED_CHUNK))
    while True:
        picks = [(memory_source([item], scale, number), 0) for number, item in chunk]
        yield from ((part, "The given data") for part in streamed_frames(Chunk(picks, scale)))
        chunk = list(islice(items, _STREAMED_CHUNK))
        if not chunk:
            return


def _streamed_boxes(boxes: BoxSet, scale: Scale) -> Iterator[tuple[Source, str]]:
    origin = str(spoken(boxes.origin))
    if 0 < len(boxes.cuts) <= _STREAMED_BOXES:
        yield boxes.source(scale), origin
        return
    boxes.announce()
    for file in filter(is_video_name, map(str, boxes.frames)):
        # Every part's table then has a column for the time.
        scale.clip(file)
    plainly_bad = [cut for cut in boxes.cuts if cut.is_plainly_bad]
    if plainly_bad and not scale.rules.skip_bad:
        # This stops the command now, and not after hours of work.
        readable_rows(BoxChunk(plainly_bad, scale), origin, hashed=False)
    for cuts in boxes.parts(_STREAMED_BOXES):
        yield BoxChunk(cuts, scale), origin


def check_source(source: Source, origin: str) -> Images:
    """Read and hash every image of a source, and return the readable ones as a set."""
    hashes, skipped = readable_rows(source, origin, hashed=True)
    if not hashes:
        raise UsageError(f"{origin} has no images that can be read.")
    for row, content_hash in hashes.items():
        # The same bytes are another picture when they are read in another range, or from another page.
        if reading := source.reading(row):
            hashes[row] = hashlib.sha256(content_hash + reading.encode()).digest()
    rows = sorted(hashes, key=hashes.__getitem__)
    return Images(source, np.array(rows), [hashes[row] for row in rows], skipped)


def readable_rows(source: Source, origin: str, hashed: bool) -> tuple[dict[int, bytes], dict[str, str]]:
    """Test every image, so that all the bad ones are named before any long work.

    Returns the good rows with their hashes, and the names of the skipped ones with the reasons.
    """
    count = len(source.names)
    if count == 0 and not isinstance(source, BoxChunk):
        raise UsageError(f"{origin} holds no images. JPEG, PNG, WebP, BMP, TIFF and GIF files are read, at any depth.")

    results = _check_rows(source, hashed)
    bad = {source.names[row]: result for row, result in enumerate(results) if isinstance(result, str)}
    good = {row: result for row, result in enumerate(results) if isinstance(result, bytes)}
    can_go_on = bool(good) or isinstance(source, Chunk | BoxChunk)
    versions = shared_versions.get()
    gone = versions.gone_from(origin, source.names) if versions else []
    bad |= dict.fromkeys(gone, GONE)
    if bad:
        # The boxes of a bad frame all go by its name.
        lost = count - len(good) + len(gone)
        noun, plural = ("box", "boxes") if isinstance(source, BoxSource) else ("image", "images")
        if not (source.scale.rules.skip_bad and can_go_on):
            raise unreadable(bad, lost, f"{count} {plural}", can_go_on)
        say(f"Skipping {counted(lost, f'unreadable {noun}')}:{with_reasons(bad)}")
    source.scale.announce()
    return good, bad


def _check_rows(source: Source, hashed: bool) -> list[bytes | str]:
    """For each row, its hash, or the reason why it cannot be read."""

    def check(row: int) -> bytes | str:
        try:
            return source.check(row, hashed)
        except UnreadableImageError as error:
            return str(error)

    count = len(source.names)
    results: list[bytes | str] = []
    with ThreadPoolExecutor(thread_count()) as pool, progress("Checking images", count) as advance:
        mapper: Any = pool.map if isinstance(source, ThreadSafeSource) else map
        for start in range(0, count, _CHECK_CHUNK):
            rows = range(start, min(start + _CHECK_CHUNK, count))
            results += mapper(check, rows)
            advance(len(rows))
    return results
