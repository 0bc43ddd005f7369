"""Pictures that come as the bytes of their files, or as Pillow has opened those. Each is read as its file would be."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image, ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from acclimate._data.pixels import decode
from acclimate._data.pixels.deep import is_deep_colour_png
from acclimate._data.pixels.samples import Samples, UnreadableImageError, check_size
from acclimate._data.pixels.versions import as_file
from acclimate._data.reading import Pixels

_BITS_TAG = 0x0102
_ORIENTATION_TAG = 0x0112
# The hashes of deep grey pictures in memory cover the types that Pillow gives them.
_PILLOW_TYPES = {"I": "int32", "I;16B": ">u2"}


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
    found = decode.read_file(file, asked)
    if isinstance(found, Samples) and found.sample_type in ("int16", "uint16") and found.values.shape[-1] == 1:
        with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(file) as image:
            return replace(found, hashed_type=_PILLOW_TYPES.get(image.mode))
    return found


def read_opened(image: Image.Image, asked: Pixels) -> Image.Image | Samples:
    """Read an image that Pillow has opened.

    What Pillow would misread comes from the file instead, if that is still at hand.
    """
    check_size(*image.size)
    if isinstance(image, ImageFile.ImageFile) and _may_be_misread(image) and (content := _file_of(image)):
        found = decode.read_file(as_file(content, ""), asked)
        if isinstance(found, Samples):
            return found
    return decode.of_picture(image)


def _may_be_misread(image: ImageFile.ImageFile) -> bool:
    """Pillow keeps only the upper half of deep colour samples, and scrambles some TIFF files that lie on their side."""
    is_colour = image.mode in ("RGB", "RGBA")
    if image.tell():
        return False
    if isinstance(image, TiffImageFile):
        is_deep = max(image.tag_v2.get(_BITS_TAG, (1,))) > 8
        return (is_colour and is_deep) or image.tag_v2.get(_ORIENTATION_TAG, 1) > 4
    if is_colour and image.format == "PNG":
        return is_deep_colour_png(_bytes_of(image, 26))
    return is_colour and image.format in ("JPEG2000", "PPM")


def _file_of(image: ImageFile.ImageFile) -> bytes:
    """The bytes of the image's file, or none unless it holds just this picture. One that is loaded may be edited."""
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
