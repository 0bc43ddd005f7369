"""The `Source` that pictures are read from, such as files, and decoding them a batch at a time."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
from PIL import Image

from acclimate._data.formats import decode
from acclimate._data.formats.samples import Samples, to_rgb
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.versions import FileVersions, naming_a_loss, shared_versions
from acclimate._data.places import Place
from acclimate._errors import UsageError
from acclimate._host import thread_count

# The name of an image in a file of many, such as `data.npz#train/3`: the file, perhaps the split, and the row.
ARCHIVE_ROW = re.compile(r"(.+\.(?:np[yz]|parquet))#(?:(\w+)/)?(\d+)", re.IGNORECASE)
# About 500 MB.
_MOST_KEPT_PIXELS = 125_000_000
# A large picture is shrunk to one size for every network whose input is no larger than this, so that they can share it.
_USUAL_SIDE = 256
# A shrunken picture keeps so many times the side that is needed, for the network's own resizing to work from.
_HEADROOM = 2.5
Read = TypeVar("Read")


def files_named(names: Iterable[str]) -> Iterator[Path]:
    """The files that these images were read from."""
    files = set()
    for name in names:
        match = ARCHIVE_ROW.fullmatch(name)
        files.add(match[1] if match else Place.of(name).file)
    return map(Path, files)


@runtime_checkable
class Source(Protocol):
    """Numbered rows of images, which are read on demand. `check_source` makes `Images` of one."""

    names: Sequence[str]
    scale: Scale

    def check(self, row: int, hashed: bool = True) -> bytes:
        """Show the image to the scale. Return its content hash if that is wanted, or raise UnreadableImageError."""

    def reading(self, row: int) -> str:
        """How an image is read, once all are checked. Its hash covers this, as the same bytes can be other pictures."""

    def is_picture(self, row: int) -> bool:
        """Whether a row is a picture, and not a ready input of another shape, such as a feature vector."""

    def picture(self, row: int, needed_side: int | None = None) -> Image.Image:
        """The very image that was checked, `shrunk` for that side. If it has changed or gone: LostImageError."""

    def tensor(self, row: int, any_float: bool) -> np.ndarray | None:
        """The item as a ready model input, or None where it is a picture to preprocess."""


class ThreadSafeSource:
    """The base of a `Source` that several threads may read at once. A user's Dataset need not allow that."""


def hash_of_values(values: np.ndarray, marks: str = "") -> bytes:
    """The content hash of an image that is no file of its own. `marks` say what else it depends on."""
    return hashlib.sha256(f"{values.shape}{values.dtype}{marks}".encode() + values.tobytes()).digest()


def least_shrunk_side(needed_side: int) -> float:
    """The length that `shrunk` never takes a picture's shorter side below."""
    return _HEADROOM * max(needed_side, _USUAL_SIDE)


def shrunk(picture: Image.Image, needed_side: int | None) -> Image.Image:
    """A picture that is many times larger than needed, with whole blocks of its pixels averaged. Any other as it is.

    Every source shrinks its pictures here, so that a picture has the same pixels wherever it came from. A shrunken
    one has the size that it had in `info["whole_size"]`.
    """
    if needed_side is None:
        return picture
    factor = int(min(picture.size) / least_shrunk_side(needed_side))
    if factor <= 1:
        return picture
    smaller = picture.reduce(factor)
    smaller.info["whole_size"] = picture.size
    return smaller


def covering_white(brightest: float) -> float:
    """The least of the usual whites that is no darker than `brightest`."""
    return next((white for white in (1, 255, 65535) if brightest <= white), brightest)


def plain_range(sample_type: str, brightest: float) -> tuple[float, float]:
    """The one range that an image's hash does not name. Stored runs and the cache depend on it."""
    return 0, {"uint8": 255, "uint16": 65535}.get(sample_type) or covering_white(brightest)


class _Noted(NamedTuple):
    """What an image's hash depends on, besides its bytes and the range. The fields are those of its `Samples`."""

    sample_type: str
    brightest: float
    choice: str
    is_inverted: bool
    ceiling: float


class FileSource(ThreadSafeSource):
    """A `Source` whose rows are image files."""

    def __init__(self, paths: Sequence[Path], scale: Scale) -> None:
        self.names: Sequence[str] = [str(path) for path in paths]
        self.scale = scale
        self._versions = shared_versions.get() or FileVersions()
        # For each image that is not an ordinary picture.
        self._noted: dict[int, _Noted] = {}
        self._was_read = bytearray(len(paths))
        # Large pictures, shrunk when they were checked, since decoding one can take longer than a network does.
        self._kept: dict[int, Image.Image] = {}
        self._kept_pixels = 0

    def _decode(self, row: int, only_checking: bool) -> Image.Image | Samples:
        with self._versions.opened(self.names[row]) as file:
            return decode.read_file(file, self.scale.asked, only_checking)

    def _read(self, row: int, only_checking: bool = False) -> Image.Image | Samples:
        """Decode a row, and show it to the scale if this is the first time."""
        found = self._decode(row, only_checking)
        if self._was_read[row]:
            return found
        if isinstance(found, Samples):
            self.scale.note(found, is_file=True)
            brightest = float(found.values.max())
            self._noted[row] = _Noted(found.sample_type, brightest, found.choice, found.is_inverted, found.ceiling)
        else:
            self.scale.note_size(*found.size)
        self._was_read[row] = True
        return found

    def check(self, row: int, hashed: bool = True) -> bytes:
        self._kept.pop(row, None)
        will_keep = hashed and self._kept_pixels < _MOST_KEPT_PIXELS
        found = self._read(row, only_checking=not will_keep)
        if not hashed:
            return b""
        if will_keep and isinstance(found, Image.Image) and min(found.size) >= _HEADROOM * _USUAL_SIDE:
            picture = shrunk(to_rgb(found), _USUAL_SIDE)
            self._kept[row] = picture
            self._kept_pixels += picture.width * picture.height
        return self._versions.content_hash(self.names[row])

    def reading(self, row: int) -> str:
        if row not in self._noted:
            return ""
        noted = self._noted[row]
        ends = self.scale.range_of(noted.sample_type)
        plain = plain_range(noted.sample_type, noted.brightest)
        reading = noted.choice
        if ends != plain:
            reading += f" {ends[0]:g} {ends[1]:g}"
        # Over all of its bits, an image is the same whether it is inverted before the range or after.
        all_bits = (0, noted.ceiling) if noted.ceiling else plain
        if noted.is_inverted and ends != all_bits:
            reading += " inverted"
        return reading

    def is_picture(self, row: int) -> bool:
        return True

    def picture(self, row: int, needed_side: int | None = None) -> Image.Image:
        if row in self._kept and needed_side and needed_side <= _USUAL_SIDE:
            return self._kept[row].copy()
        with naming_a_loss(self.names[row], self.scale.rules.skip_bad):
            found = self._read(row)
        picture = self.scale.picture(found) if isinstance(found, Samples) else to_rgb(found)
        return shrunk(picture, needed_side)

    def tensor(self, row: int, any_float: bool) -> None:
        return None


class MixedSource:
    """A `Source` of rows picked from several others, as a table may name both files and rows of an archive."""

    def __init__(self, picks: Sequence[tuple[Source, int]], scale: Scale | None = None) -> None:
        self.names: Sequence[str] = [source.names[row] for source, row in picks]
        self.scale = scale or picks[0][0].scale
        self.picks = picks

    def check(self, row: int, hashed: bool = True) -> bytes:
        source, inner = self.picks[row]
        return source.check(inner, hashed)

    def reading(self, row: int) -> str:
        source, inner = self.picks[row]
        return source.reading(inner)

    def is_picture(self, row: int) -> bool:
        source, inner = self.picks[row]
        return source.is_picture(inner)

    def picture(self, row: int, needed_side: int | None = None) -> Image.Image:
        source, inner = self.picks[row]
        return source.picture(inner, needed_side)

    def tensor(self, row: int, any_float: bool) -> np.ndarray | None:
        source, inner = self.picks[row]
        return source.tensor(inner, any_float)


def origin_of(source: Source, row: int) -> tuple[Source, int]:
    """The source that really holds a row, and the row there."""
    while isinstance(source, MixedSource):
        source, row = source.picks[row]
    return source, row


class Chunk(MixedSource):
    """A few images of a longer stream, which may all be skipped."""


def unreadable(bad: Mapping[str, object], lost: int, of_all: str, can_go_on: bool) -> UsageError:
    """The refusal of some images or videos. `bad` has the reasons by name, and `of_all` says how many there are."""
    remedy = "Repair or remove them" + (", or pass --skip-bad." if can_go_on else ".")
    return UsageError(f"{lost} of {of_all} cannot be read:{with_reasons(bad)}\n{remedy}")


def with_reasons(bad: Mapping[str, object]) -> str:
    return "".join(f"\n  {name}: {reason}" for name, reason in bad.items())


def decoded(
    source: Source, read: Callable[[int], Read], batches: Sequence[Sequence[int]], on_cpu: bool
) -> Iterator[tuple[Sequence[int], list[Read]]]:
    """Yield each batch of indices with what `read` gives for them.

    Files are decoded on all cores, and a batch ahead where a GPU does the rest.
    """
    if not isinstance(source, ThreadSafeSource):
        yield from ((batch, [read(index) for index in batch]) for batch in batches)
        return
    ahead = 0 if on_cpu else 1
    with ThreadPoolExecutor(thread_count()) as pool:
        started: list[list[Future[Read]]] = []
        for position, batch in enumerate(batches):
            for upcoming in batches[position + len(started) : position + ahead + 1]:
                started.append([pool.submit(read, index) for index in upcoming])
            yield batch, [future.result() for future in started.pop(0)]
