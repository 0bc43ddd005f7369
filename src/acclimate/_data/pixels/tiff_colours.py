"""One page of a TIFF file: its samples, and the colours that they stand for."""

from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from acclimate._data.pixels.samples import UnreadableImageError

_MODES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
_JPEGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)


def has_alpha(page: Any) -> bool:
    return not {EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA}.isdisjoint(page.extrasamples)


def holds_measurements(page: Any) -> bool:
    """Whether its samples come out of tifffile as brightness, in grey or in bands."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        is_decoded_to_rgb = page.compression in _JPEGS and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
        return is_decoded_to_rgb or page.samplesperpixel == 1
    return page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)


def stored_samples(page: Any) -> np.ndarray:
    """A page's samples as they are stored: depth x H x W x samples."""
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    # Some codecs make up what is missing.
    if page.compression != COMPRESSION.NONE and max(ends, default=0) > page.parent.filehandle.size:
        raise UnreadableImageError("the file is cut short")
    values = np.moveaxis(page.asarray().reshape(page.shaped), 0, -1)
    return values.reshape(*values.shape[:3], -1)


def measured(values: np.ndarray, page: Any) -> tuple[np.ndarray, int]:
    """The values with bright as bright and in at least 8 bits, and their white where the type does not imply it."""
    # tifffile has widened bands of unequal depths, as in RGB 565.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    top = 2**bits - 1
    if bits < 8:
        values = (values * (255 / top)).round().astype(np.uint8)
        top = 255
    if page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
        values = top - values
    ceiling = top if 8 < bits < 16 else 0
    return values, ceiling


def colours_of(page: Any) -> np.ndarray:
    """A page with a palette or in another colour space, as 8-bit RGB and perhaps alpha."""
    if page.photometric not in (PHOTOMETRIC.PALETTE, *_MODES):
        kind = getattr(page.photometric, "name", page.photometric)
        raise UnreadableImageError(f"its colour space, {kind}, is not read. Save it as RGB or grey")
    if page.photometric == PHOTOMETRIC.YCBCR and page.is_subsampled and page.compression not in _JPEGS:
        return _through_libtiff(page)
    values = stored_samples(page)[0]
    if page.photometric == PHOTOMETRIC.PALETTE:
        # Some writers fill the 16-bit palette with 8-bit colours.
        palette = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        colours = palette.T.astype(np.uint8).take(values[..., 0], axis=0)
    else:
        mode = _MODES[page.photometric]
        content = _upper_bytes(values[..., : Image.getmodebands(mode)]).tobytes()
        colours = np.asarray(Image.frombytes(mode, values.shape[1::-1], content).convert("RGB"))
    return np.dstack([colours, _upper_bytes(values[..., -1])]) if has_alpha(page) else colours


def _upper_bytes(values: np.ndarray) -> np.ndarray:
    return (values >> 8 * (values.itemsize - 1)).astype(np.uint8)


def _through_libtiff(page: Any) -> np.ndarray:
    """Decode a page with libtiff. tifffile undoes the subsampling of colour only inside JPEG."""
    import imagecodecs

    file = page.parent.filehandle
    file.seek(0)
    return imagecodecs.tiff_decode(file.read(), index=page.index, asrgb=True)[..., :3]
