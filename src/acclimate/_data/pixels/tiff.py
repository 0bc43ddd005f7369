"""TIFF files, as tifffile reads them: which of their planes are pages and which are bands."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from acclimate._data.pixels.pages import of_pages
from acclimate._data.pixels.samples import Samples, UnreadableImageError, check_size, corrected, upright, with_bands
from acclimate._data.pixels.tiff_colours import colours_of, has_alpha, holds_measurements, measured, stored_samples
from acclimate._data.pixels.unread import RAW, SLIDES
from acclimate._data.reading import Pixels

_THINNEST_STACK = 16


def read_tiff(content: BinaryIO, asked: Pixels) -> Samples:
    """Read the asked page and bands of a TIFF file, upright."""
    with tifffile.TiffFile(content) as file:
        pages = _pages(file)
        first = pages[0]
        # Four bands are often tagged as CMYK only because there are four.
        if holds_measurements(first) or (asked.bands and first.photometric == PHOTOMETRIC.SEPARATED):
            samples = with_bands(_as_tagged(_measurements(file, pages, asked), first), asked.bands)
        else:
            samples = of_pages(lambda page: colours_of(pages[page]), len(pages), asked.page)
            bands = None if first.photometric == PHOTOMETRIC.PALETTE else asked.bands
            samples = with_bands(replace(samples, alpha=has_alpha(first)), bands)
        samples = replace(samples, values=upright(samples.values, first.tags.valueof("Orientation")))
        return corrected(samples) if _was_misread(pages, samples) else samples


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
        return of_pages(stored_samples(first).__getitem__, first.imagedepth, asked.page)
    unlisted = _unlisted_count(file)

    def plane(index: int) -> np.ndarray:
        return _unlisted_plane(file, index) if unlisted else stored_samples(pages[index])[0]

    groups = _planes_by_channel(file, first, unlisted or len(pages), asked)
    check_size(
        first.imagewidth, first.imagelength, first.samplesperpixel * groups.shape[1], first.dtype.itemsize, len(groups)
    )
    samples = of_pages(lambda group: np.dstack([plane(index) for index in groups[group]]), len(groups), asked.page)
    samples = replace(samples, alpha=None if groups.shape[1] == 1 and has_alpha(first) else False)
    return corrected(samples) if unlisted and groups.shape[1] > 1 else samples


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
    values, ceiling = measured(samples.values, page)
    no_data = None
    with suppress(TypeError, ValueError):
        no_data = float(page.tags.valueof("GDAL_NODATA"))
    return replace(samples, values=values, ceiling=ceiling, no_data=no_data)


def _was_misread(pages: Sequence[Any], samples: Samples) -> bool:
    """Whether the file is of a kind whose hash gets the tag of `corrected`."""
    first = pages[0]
    if first.index > 0:
        return True
    if len(pages) > 1 or samples.values.dtype != np.uint8 or first.photometric != PHOTOMETRIC.MINISBLACK:
        return False
    is_turned = first.tags.valueof("Orientation", 1) > 4 and first.compression == tifffile.COMPRESSION.NONE
    return not samples.choice and (first.samplesperpixel == 3 or is_turned)
