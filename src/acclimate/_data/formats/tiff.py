"""TIFF files, as tifffile reads them: which planes are pages and which are bands, and the colours they stand for."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from acclimate._data.formats.samples import (
    Samples,
    UnreadableImageError,
    check_size,
    of_pages,
    upright,
    with_bands,
    with_hash_tag,
)
from acclimate._data.formats.unread import RAW, SLIDES
from acclimate._data.reading import Pixels

_THINNEST_STACK = 16
_MODES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
_JPEGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)


def read_tiff(content: BinaryIO, asked: Pixels) -> Samples:
    """Read the asked page and bands of a TIFF file, upright."""
    with tifffile.TiffFile(content) as file:
        pages = _pages(file)
        first = pages[0]
        # Four bands are often tagged as CMYK only because there are four.
        if _holds_measurements(first) or (asked.bands and first.photometric == PHOTOMETRIC.SEPARATED):
            samples = with_bands(_as_tagged(_measurements(file, pages, asked), first), asked.bands)
        else:
            samples = of_pages(lambda page: _colours_of(pages[page]), len(pages), asked.page)
            bands = None if first.photometric == PHOTOMETRIC.PALETTE else asked.bands
            samples = with_bands(replace(samples, alpha=_has_alpha(first)), bands)
        samples = replace(samples, values=upright(samples.values, first.tags.valueof("Orientation")))
        return with_hash_tag(samples) if _needs_hash_tag(pages, samples) else samples


def _pages(file: tifffile.TiffFile) -> list[Any]:
    """The pages of the main picture's shape, which leaves out thumbnails, masks and the levels of a pyramid."""
    check_size(1, 1, pages=len(file.pages))
    first = next((page for page in file.pages if not page.is_reduced), file.pages.first)
    if first.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
        raise UnreadableImageError(RAW.refusal)
    if first.dtype is None or first.dtype.kind not in "buif":
        raise UnreadableImageError("its samples are not real numbers")
    try:
        check_size(first.imagewidth, first.imagelength, first.samplesperpixel, first.dtype.itemsize * first.imagedepth)
    except UnreadableImageError as error:
        raise UnreadableImageError(f"{error}. {SLIDES.remedy}") from None
    return [page for page in file.pages if page.shape == first.shape and page.dtype == first.dtype]


def _measurements(file: tifffile.TiffFile, pages: Sequence[Any], asked: Pixels) -> Samples:
    """The asked page of a file whose samples are brightness, with a band for each channel."""
    first = pages[0]
    if first.samplesperpixel == 1 and first.imagewidth <= _THINNEST_STACK < len(pages):
        # Given H x W x bands, tifffile writes each row as a page.
        check_size(len(pages), first.imagelength, first.imagewidth, first.dtype.itemsize)
        return Samples(np.stack([page.asarray() for page in pages]), alpha=False)
    if first.imagedepth > 1:
        return of_pages(_stored_samples(first).__getitem__, first.imagedepth, asked.page)
    unlisted = _unlisted_count(file)

    def plane(index: int) -> np.ndarray:
        return _unlisted_plane(file, index) if unlisted else _stored_samples(pages[index])[0]

    groups = _planes_by_channel(file, first, unlisted or len(pages), asked)
    check_size(
        first.imagewidth, first.imagelength, first.samplesperpixel * groups.shape[1], first.dtype.itemsize, len(groups)
    )
    samples = of_pages(lambda group: np.dstack([plane(index) for index in groups[group]]), len(groups), asked.page)
    samples = replace(samples, alpha=None if groups.shape[1] == 1 and _has_alpha(first) else False)
    return with_hash_tag(samples) if unlisted and groups.shape[1] > 1 else samples


def _unlisted_count(file: tifffile.TiffFile) -> int:
    """The number of planes in a stack that has only one page, or else 0.

    ImageJ and MetaMorph list only the first plane of a stack as a page, and write the others after it.
    """
    # The series of an OME file may lie in other files.
    if len(file.pages) > 1 or file.is_ome or not file.series[0].is_truncated:
        return 0
    series = file.series[0]
    # A program that saves one plane of a stack may keep the description of them all.
    if series.dataoffset is None or series.dataoffset + series.nbytes > file.filehandle.size:
        return 0
    return series.size // file.pages.first.size


def _unlisted_plane(file: tifffile.TiffFile, index: int) -> np.ndarray:
    first = file.pages.first
    file.filehandle.seek(file.series[0].dataoffset + index * first.nbytes)
    values = file.filehandle.read_array(file.byteorder + first.dtype.char, first.size).reshape(first.shaped)
    return np.moveaxis(values, 0, -1).reshape(first.imagelength, first.imagewidth, -1)


def _planes_by_channel(file: tifffile.TiffFile, first: Any, count: int, asked: Pixels) -> np.ndarray:
    """The planes' indices, with a row for each picture. ImageJ and OME files give each channel a plane of its own."""
    planes = np.arange(count)
    if count == 1 or first.samplesperpixel > 1:
        return planes[:, None]
    axes = file.series[0].axes[:-2]
    shape = file.series[0].shape[:-2]
    if "C" in axes and math.prod(shape) == count:
        return np.moveaxis(planes.reshape(shape), axes.index("C"), -1).reshape(-1, shape[axes.index("C")])
    return planes[None] if asked.bands and not asked.page else planes[:, None]


def _as_tagged(samples: Samples, page: Any) -> Samples:
    """Apply what the page's tags say of depth, polarity and no-data values."""
    values, ceiling = _measured(samples.values, page)
    no_data = None
    with suppress(TypeError, ValueError):
        no_data = float(page.tags.valueof("GDAL_NODATA"))
    return replace(samples, values=values, ceiling=ceiling, no_data=no_data)


def _needs_hash_tag(pages: Sequence[Any], samples: Samples) -> bool:
    """Whether the file is of a kind whose hash gets the tag of `with_hash_tag`."""
    first = pages[0]
    if first.index > 0:
        return True
    if len(pages) > 1 or samples.values.dtype != np.uint8 or first.photometric != PHOTOMETRIC.MINISBLACK:
        return False
    is_turned = first.tags.valueof("Orientation", 1) > 4 and first.compression == tifffile.COMPRESSION.NONE
    return not samples.choice and (first.samplesperpixel == 3 or is_turned)


def _has_alpha(page: Any) -> bool:
    return not {EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA}.isdisjoint(page.extrasamples)


def _holds_measurements(page: Any) -> bool:
    """Whether its samples come out of tifffile as brightness, in grey or in bands."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        is_decoded_to_rgb = page.compression in _JPEGS and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
        return is_decoded_to_rgb or page.samplesperpixel == 1
    return page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)


def _stored_samples(page: Any) -> np.ndarray:
    """A page's samples as they are stored: depth x H x W x samples."""
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    # Some codecs make up what is missing.
    if page.compression != COMPRESSION.NONE and max(ends, default=0) > page.parent.filehandle.size:
        raise UnreadableImageError("the file is cut short")
    values = np.moveaxis(page.asarray().reshape(page.shaped), 0, -1)
    return values.reshape(*values.shape[:3], -1)


def _measured(values: np.ndarray, page: Any) -> tuple[np.ndarray, int]:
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


def _colours_of(page: Any) -> np.ndarray:
    """A page with a palette or in another colour space, as 8-bit RGB and perhaps alpha."""
    if page.photometric not in (PHOTOMETRIC.PALETTE, *_MODES):
        kind = getattr(page.photometric, "name", page.photometric)
        raise UnreadableImageError(f"its colour space, {kind}, is not read. Save it as RGB or grey")
    if page.photometric == PHOTOMETRIC.YCBCR and page.is_subsampled and page.compression not in _JPEGS:
        return _through_libtiff(page)
    values = _stored_samples(page)[0]
    if page.photometric == PHOTOMETRIC.PALETTE:
        # Some writers fill the 16-bit palette with 8-bit colours.
        palette = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        colours = palette.T.astype(np.uint8).take(values[..., 0], axis=0)
    else:
        mode = _MODES[page.photometric]
        content = _upper_bytes(values[..., : Image.getmodebands(mode)]).tobytes()
        colours = np.asarray(Image.frombytes(mode, values.shape[1::-1], content).convert("RGB"))
    return np.dstack([colours, _upper_bytes(values[..., -1])]) if _has_alpha(page) else colours


def _upper_bytes(values: np.ndarray) -> np.ndarray:
    return (values >> 8 * (values.itemsize - 1)).astype(np.uint8)


def _through_libtiff(page: Any) -> np.ndarray:
    """Decode a page with libtiff. tifffile undoes the subsampling of colour only inside JPEG."""
    import imagecodecs

    file = page.parent.filehandle
    file.seek(0)
    return imagecodecs.tiff_decode(file.read(), index=page.index, asrgb=True)[..., :3]
