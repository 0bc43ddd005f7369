"""PNG, JPEG 2000 and PNM files of more than 8 bits. In colour, Pillow keeps only the upper half of each sample."""

import re
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image

from acclimate._data.formats.samples import Samples, Widening, upright, with_hash_tag
from acclimate._data.reading import Pixels

_WHITE = 65535
# The markers that open a JPEG 2000 codestream, and how far after them the first band's depth is.
_CODESTREAM = b"\xff\x4f\xff\x51"
_DEPTH_OFFSET = 42
_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
_PNM_HEADER = re.compile(rb"P(?P<kind>[2356])%s\d+%s\d+%s(?P<top>\d+)\s" % (_GAP, _GAP, _GAP))


def read_deep(file: BinaryIO, start: bytes, image: Image.Image, asked: Pixels) -> Samples | None:
    """Read a file of more than 8 bits in full, or return None for one that Pillow reads well.

    `start` is the file's first bytes, and `image` is the file as Pillow has opened it.
    """
    if image.format == "PNG" and is_deep_colour_png(start):
        return _png(_whole(file), image)
    if image.format == "JPEG2000" and image.mode != "CMYK":
        return _jpeg2000(_whole(file), asked)
    if image.format == "PPM":
        return _pnm(_whole(file), image, asked)
    return None


def is_deep_colour_png(start: bytes) -> bool:
    """Whether a PNG file's first bytes state 16 bits and more than one band."""
    bits = start[24:25]
    colour_type = start[25:26]
    return bits == b"\x10" and colour_type != b"\0"


def _whole(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _png(content: bytes, image: Image.Image) -> Samples:
    import imagecodecs

    values = upright(imagecodecs.png_decode(content), image.getexif().get(ExifTags.Base.Orientation))
    return Samples(values, alpha=values.shape[-1] in (2, 4))


def _jpeg2000(content: bytes, asked: Pixels) -> Samples | None:
    import imagecodecs

    is_signed, bits_less_one = divmod(content[content.index(_CODESTREAM) + _DEPTH_OFFSET], 128)
    bits = bits_less_one + 1
    if bits <= 8:
        return None
    values = np.atleast_3d(imagecodecs.jpeg2k_decode(content))
    if bits > 16 or _is_in_own_units(asked, 2**bits - 1):
        return _as_stored(values, is_narrow=bits != 16 or bool(is_signed))
    offset = 2 ** (bits - 1) if is_signed else 0
    widened = ((values.astype(np.int32) + offset) << (16 - bits)).astype(np.uint16)
    ceiling = _WHITE if bits < 16 and values.shape[-1] > 1 else 0
    return Samples(widened, ceiling=ceiling, widening=Widening(2 ** (16 - bits), offset))


def _pnm(content: bytes, image: Image.Image, asked: Pixels) -> Samples | None:
    header = _PNM_HEADER.match(content)
    if not header:
        return None
    top = int(header["top"])
    if top <= 255:
        return None
    shape = image.height, image.width, len(image.getbands())
    if header["kind"] in b"56":
        flat = np.frombuffer(content, ">u2", int(np.prod(shape)), header.end())
    else:
        flat = np.fromstring(re.sub(rb"#.*", b"", content[header.end() :]), np.uint16, sep=" ")
    values = flat.astype(np.uint16).reshape(shape)
    if _is_in_own_units(asked, top):
        return _as_stored(values, is_narrow=top < _WHITE)
    widened = (values.clip(max=top) / top * _WHITE).round().astype(np.uint16)
    return Samples(widened, ceiling=_WHITE if top < _WHITE else 0, widening=Widening(_WHITE / top))


def _is_in_own_units(asked: Pixels, top: int) -> bool:
    """Whether to leave the values as the file has them.

    A user's range that fits the file's bits is meant for its values. Any other is for them widened to 16 bits.
    """
    return asked.sample_type is None and asked.pixel_range is not None and asked.pixel_range[1] <= top + 1


def _as_stored(values: np.ndarray, is_narrow: bool) -> Samples:
    return with_hash_tag(Samples(values)) if is_narrow else Samples(values)
