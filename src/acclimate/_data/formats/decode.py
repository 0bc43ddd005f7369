"""Decoding one image file: into an upright picture, or into `Samples` where it holds more than an 8-bit picture does.

A file may also come as its bytes, or as Pillow has opened it, and is then read just as it would be from disk.

To add a format:

1. Put its extensions in `IMAGE_SUFFIXES`, and take them out of `unread.py`. If Pillow reads it, that is all.
2. Otherwise give it a module here, as `tiff.py` is, whose reader calls `check_size` before it decodes, and returns
   `with_bands(Samples(...), asked.bands)`.
3. Call that reader from `read_file`, by the file's first bytes.
"""

import importlib.util
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from acclimate._data.formats.deep import is_deep_colour_png, read_deep
from acclimate._data.formats.samples import (
    SWAPPED,
    Samples,
    TooLargeError,
    UnreadableImageError,
    check_size,
    of_array,
    size_of,
    with_bands,
)
from acclimate._data.formats.tiff import read_tiff
from acclimate._data.formats.unread import RAW, unread_format
from acclimate._data.limits import MAX_PIXELS
from acclimate._data.reading import Pixels
from acclimate._errors import first_line

HEIC_SUFFIXES = {".heic", ".heif"}
DICOM_SUFFIXES = {".dcm", ".dicom"}
_SUFFIXES = "avif bmp btf gif j2k jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp"
IMAGE_SUFFIXES = {*HEIC_SUFFIXES, *DICOM_SUFFIXES, *(f".{suffix}" for suffix in _SUFFIXES.split())}
# There may be one of these beside every image, and none is worth opening to see what it is.
TEXT_SUFFIXES = {".csv", ".json", ".jsonl", ".md", ".txt", ".xml", ".xmp", ".yaml"}
READS_DICOM = importlib.util.find_spec("pydicom") is not None
DICOM_REMEDY = "DICOM needs the `dicom` extra (pip install pydicom)"
_READS_HEIC = importlib.util.find_spec("pillow_heif") is not None
_DICOM_MARK = b"DICM"
_START_BYTES = 132
# With no preamble, a file opens with the group of its meta information, or that of its identification.
_BARE_DICOM_STARTS = (b"\2\0", b"\x08\0", b"\0\x08")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Enough to keep a picture's aspect ratio.
_CHECKED_SIDE = 64
# The hashes of deep grey pictures in memory cover the types that Pillow gives them.
_PILLOW_TYPES = {"I": "int32", "I;16B": ">u2"}


def read_file(file: BinaryIO, asked: Pixels, only_checking: bool = False) -> Image.Image | Samples:
    """Decode a file to its last pixel, with the reader that its first bytes call for.

    `asked` chooses the bands and the page. With `only_checking`, a JPEG is decoded at a reduced size, which finds the
    same damage sooner. Any failure is an `UnreadableImageError`.
    """
    path = Path(file.name)
    with _explained(path), PIXEL_GUARD.at_our_limit():
        start = file.read(_START_BYTES)
        file.seek(0)
        if not start:
            raise UnreadableImageError("the file is empty")
        # Most of these are TIFF files, whose first page is only a preview.
        if unread_format(path.name) is RAW:
            raise UnreadableImageError(RAW.refusal)
        # A DICOM file may begin as a TIFF does, so it comes first.
        if start[128:] == _DICOM_MARK:
            return _read_dicom(file, asked)
        if start.startswith(_TIFF_STARTS):
            return read_tiff(file, asked)
        if start.startswith(_BARE_DICOM_STARTS) and path.suffix.lower() in DICOM_SUFFIXES:
            return _read_dicom(file, asked)
        return _read_with_pillow(file, start, asked, only_checking)


def _read_with_pillow(file: BinaryIO, start: bytes, asked: Pixels, only_checking: bool) -> Image.Image | Samples:
    with _open(file) as image:
        if image.format == "EPS":
            # Pillow would hand it to Ghostscript to run.
            raise UnreadableImageError("PostScript is a program, and not an image")
        check_size(*image.size)
        if samples := read_deep(file, start, image, asked):
            return with_bands(samples, asked.bands)
        if only_checking:
            image.draft(None, (_CHECKED_SIDE, _CHECKED_SIDE))
        return of_picture(image)


def _read_dicom(file: BinaryIO, asked: Pixels) -> Samples:
    if not READS_DICOM:
        raise UnreadableImageError(DICOM_REMEDY)
    from acclimate._data.formats.dicom import read_dicom

    return with_bands(read_dicom(file, asked), None)


def of_picture(image: Image.Image) -> Image.Image | Samples:
    """Turn a Pillow image upright. A deep one becomes `Samples`, since Pillow's conversion would clip it to white."""
    is_pnm = image.format == "PPM"
    image = ImageOps.exif_transpose(image)
    if not (image.mode.startswith("I") or image.mode == "F"):
        return image
    # Pillow has scaled a deep PNM file's samples to 16 bits.
    ceiling = 65535 if is_pnm and image.mode == "I" else 0
    return replace(of_array(np.asarray(image)), alpha=False, ceiling=ceiling)


def orientation_of(file: Path | BinaryIO) -> int:
    """The EXIF orientation that reading a file applies. It is 1 if there is none, or Pillow cannot tell."""
    with suppress(UnreadableImageError), _explained(Path()), PIXEL_GUARD.at_our_limit(), Image.open(file) as image:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    return 1


def suffix_of(content: bytes) -> str:
    """The extension of a readable file's format."""
    if content[128:_START_BYTES] == _DICOM_MARK or content.startswith(_BARE_DICOM_STARTS):
        return ".dcm"
    if content.startswith(_TIFF_STARTS):
        return ".tif"
    with PIXEL_GUARD.at_our_limit(), _open(as_file(content, "")) as image:
        suffix = f".{image.format}".lower()
    # A file is decoded by its content, so any format may go by a usual extension.
    return suffix if suffix in IMAGE_SUFFIXES else ".jpg"


def size_of_file(path: Path, asked: Pixels) -> tuple[int, int]:
    """The width and the height of an upright image: from its header if Pillow reads that, or by decoding it."""
    with _explained(path), PIXEL_GUARD.at_our_limit(), path.open("rb") as file:
        with suppress(UnidentifiedImageError):
            image = _open(file)
            is_turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in SWAPPED
            return (image.height, image.width) if is_turned else image.size
        file.seek(0)
        return size_of(read_file(file, asked))


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(_START_BYTES)[128:] == _DICOM_MARK


def is_dicom_image(path: Path) -> bool:
    """Whether a file is a DICOM image, by its content, since scanners give their files names such as IM000001."""
    if not READS_DICOM or path.suffix.lower() in TEXT_SUFFIXES or not path.is_file():
        return False
    with suppress(OSError):
        if is_dicom(path):
            from acclimate._data.formats.dicom import holds_image

            return holds_image(path)
    return False


def _open(file: BinaryIO) -> Image.Image:
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        if not _READS_HEIC:
            raise
        import pillow_heif

        file.seek(0)
        if not pillow_heif.is_supported(file):
            raise
        return pillow_heif.HeifImageFile(file)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises into an `UnreadableImageError` that says why."""
    try:
        yield
    except (UnreadableImageError, MemoryError):
        raise
    except UnidentifiedImageError:
        if path.suffix.lower() in HEIC_SUFFIXES and not _READS_HEIC:
            raise UnreadableImageError("HEIC needs the `heic` extra (pip install pillow-heif)") from None
        unread = unread_format(path.name)
        raise UnreadableImageError(unread.refusal if unread else "not an image, or damaged") from None
    except Image.DecompressionBombError:
        raise TooLargeError(f"past the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:
        # Each decoder has errors of its own for a damaged file.
        raise UnreadableImageError(first_line(error)) from None


class _PixelGuard:
    """Raises Pillow's limit on pixels to ours while files are read, since its own stops below 200-megapixel phones.

    The limit is a global, so the last reader puts it back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0
        self._theirs = Image.MAX_IMAGE_PIXELS

    @contextmanager
    def at_our_limit(self) -> Iterator[None]:
        with self._lock:
            if not self._readers:
                self._theirs = Image.MAX_IMAGE_PIXELS
                if self._theirs:
                    Image.MAX_IMAGE_PIXELS = max(self._theirs, MAX_PIXELS)
            self._readers += 1
        try:
            yield
        finally:
            with self._lock:
                self._readers -= 1
                if not self._readers:
                    Image.MAX_IMAGE_PIXELS = self._theirs


PIXEL_GUARD = _PixelGuard()


def as_file(content: bytes, name: str) -> BinaryIO:
    """Bytes as an open file. It has a `name`, from which decoders take the extension."""
    file = io.BytesIO(content)
    file.name = name
    return file


def is_encoded(value: Any) -> bool:
    """Whether a value is an image file's bytes, or Hugging Face's record of `bytes` and `path`."""
    if isinstance(value, dict):
        return "bytes" in value and value.keys() <= {"bytes", "path"}
    return isinstance(value, bytes | bytearray)


def read_encoded(value: Any, asked: Pixels, folder: Path) -> Image.Image | Samples:
    """Decode a file's bytes. A record with no bytes names a file, from `folder`."""
    record = value if isinstance(value, dict) else {"bytes": value}
    name = record.get("path") or ""
    if not (record["bytes"] or name):
        raise UnreadableImageError("the row holds no image")
    file = as_file(record["bytes"] or (folder / name).read_bytes(), name)
    found = read_file(file, asked)
    if isinstance(found, Samples) and found.sample_type in ("int16", "uint16") and found.values.shape[-1] == 1:
        with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(file) as image:
            return replace(found, hashed_type=_PILLOW_TYPES.get(image.mode))
    return found


def read_opened(image: Image.Image, asked: Pixels) -> Image.Image | Samples:
    """Read an image that Pillow has opened.

    What Pillow would misread comes from the file instead, if that is still at hand.
    """
    check_size(*image.size)
    if isinstance(image, ImageFile.ImageFile) and _may_be_misread(image):
        content = _file_of(image)
        found = read_file(as_file(content, ""), asked) if content else None
        if isinstance(found, Samples):
            return found
    return of_picture(image)


def _may_be_misread(image: ImageFile.ImageFile) -> bool:
    """Pillow keeps only the upper half of deep colour samples, and scrambles some TIFF files that lie on their side."""
    is_colour = image.mode in ("RGB", "RGBA")
    if image.tell():
        return False
    if isinstance(image, TiffImageFile):
        is_deep = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8
        return (is_colour and is_deep) or image.tag_v2.get(ExifTags.Base.Orientation, 1) > 4
    if is_colour and image.format == "PNG":
        return is_deep_colour_png(_bytes_of(image, 26))
    return is_colour and image.format in ("JPEG2000", "PPM")


def _file_of(image: ImageFile.ImageFile) -> bytes:
    """The bytes of the image's file, if that holds just this picture. A loaded one may have been edited since."""
    content = _bytes_of(image)
    if image.tile:
        return content
    with suppress(OSError), Image.open(as_file(content, "")) as fresh:
        if fresh.tobytes() == image.tobytes():
            return content
    return b""


def _bytes_of(image: ImageFile.ImageFile, count: int = -1) -> bytes:
    with suppress(OSError, ValueError):
        if image.tile and image.fp:
            image.fp.seek(0)
            return image.fp.read(count)
        with open(image.filename, "rb") as file:  # noqa: PTH123
            return file.read(count)
    return b""
