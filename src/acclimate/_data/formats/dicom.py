"""DICOM files, in the standard's order (PS3.4 N.2): stored values, padding, the modality's units, and polarity last.

The window between the last two is the set's range from black to white. Importing this needs the `dicom` extra.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom import Dataset, pixels, uid

from acclimate._data.formats import dicom_codecs
from acclimate._data.formats.samples import Samples, UnreadableImageError, check_size, of_pages, with_hash_tag
from acclimate._data.formats.unread import SLIDES
from acclimate._data.limits import MAX_IMAGE_BYTES
from acclimate._data.reading import Pixels

# The preamble, the mark, and the element that gives the length of the file's meta information.
_META_START = 144

dicom_codecs.register()


def holds_image(path: Path) -> bool:
    """Whether a DICOM file has pixels, as an export's index, reports and plans do not.

    A damaged file counts, so that reading names it.
    """
    try:
        with path.open("rb") as file:
            return "Rows" in _header(file, specific_tags=["Rows"])
    except Exception:
        return True


def read_dicom(file: BinaryIO, asked: Pixels) -> Samples:
    """Read the asked frame, in colour or in the modality's units."""
    header = _header(file)
    count = _checked_frame_count(header)
    # One frame of many is read alone, which pydicom can do only with meta information and no deflation.
    is_seekable = header.file_meta.get("TransferSyntaxUID") not in (None, uid.DeflatedExplicitVRLittleEndian)
    stored = partial(_stored_frame, file if count > 1 and is_seekable else _whole(file))
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return of_pages(lambda index: pixels.apply_color_lut(stored(index), header), count, asked.page)
    if header.SamplesPerPixel > 1:
        return replace(of_pages(stored, count, asked.page), ceiling=_ceiling(header))
    return _grey_samples(header, stored, count, asked)


def _grey_samples(header: Dataset, stored: Callable[[int], np.ndarray], count: int, asked: Pixels) -> Samples:
    """Apply the padding, the modality's units and the polarity. `stored` reads one of the `count` frames."""
    is_rescaled = any(_changes_values(_transform(header, index)) for index in range(count))
    is_signed = bool(header.get("PixelRepresentation"))
    # Scanners store the same units in different ways, so all of those become floats and share one range.
    whole_type = None
    if is_rescaled or is_signed:
        whole_type = "int16"
    elif header.get("Modality") == "CT" and header.BitsAllocated > 8:
        whole_type = "uint16"
    is_float = whole_type is not None
    padding = _padding(header)

    def frame(index: int) -> np.ndarray:
        values = stored(index)[..., None]
        is_padding = (values >= padding[0]) & (values <= padding[1]) if padding else False
        if not is_float:
            return np.where(is_padding, padding[0], values) if padding else values
        transform = _transform(header, index)
        if _changes_values(transform):
            values = pixels.apply_modality_lut(values, transform)
        return np.where(is_padding, np.nan, values.astype(np.float32))

    # The two say the same, and most files state both. pydicom would invert about each image's own brightest value.
    is_monochrome1 = header.PhotometricInterpretation == "MONOCHROME1"
    is_inverted = is_monochrome1 or header.get("PresentationLUTShape") == "INVERSE"
    samples = replace(
        of_pages(frame, count, asked.page, np.fmin if is_inverted else np.fmax),
        ceiling=0 if is_rescaled or is_signed else _ceiling(header),
        no_data=padding[0] if padding and not is_float else None,
        is_inverted=is_inverted,
        whole_type=whole_type,
        window=_window(header),
    )
    is_plain_rescale = _changes_values(header) and not header.get("ModalityLUTSequence")
    needs_hash_tag = is_rescaled != is_plain_rescale or is_inverted != is_monochrome1
    return with_hash_tag(samples) if needs_hash_tag else samples


def _header(file: BinaryIO, specific_tags: list[str] | None = None) -> Dataset:
    _check_inflated_size(file)
    file.seek(0)
    return pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=specific_tags)


def _check_inflated_size(file: BinaryIO) -> None:
    """Refuse a deflated file that is past the limit. pydicom inflates a whole file to read any of it."""
    start = file.read(1024)
    if uid.DeflatedExplicitVRLittleEndian.encode() not in start:
        return
    file.seek(_META_START + int.from_bytes(start[_META_START - 4 : _META_START], "little"))
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    size = 0
    while not inflater.eof and (chunk := file.read(2**14)):
        size += len(inflater.decompress(chunk))
        if size > MAX_IMAGE_BYTES:
            raise UnreadableImageError(f"it inflates past the limit of {MAX_IMAGE_BYTES // 2**30} GiB")


def _checked_frame_count(header: Dataset) -> int:
    if "Rows" not in header:
        is_dicom = "SOPClassUID" in header or header.preamble is not None
        raise UnreadableImageError("this DICOM file holds no image" if is_dicom else "not an image, or damaged")
    if header.file_meta.get("TransferSyntaxUID") in uid.MPEGTransferSyntaxes:
        raise UnreadableImageError("it is a DICOM video, which is not read. Export its frames from a DICOM viewer")
    count = int(header.get("NumberOfFrames") or 1)
    if count > 1 and "TotalPixelMatrixColumns" in header:
        raise UnreadableImageError(SLIDES.refusal)
    check_size(header.Columns, header.Rows, header.SamplesPerPixel, header.BitsAllocated // 8, count)
    return count


def _whole(file: BinaryIO) -> Dataset:
    """The file with its pixels. One with no meta information gets the transfer syntax that it was read in."""
    file.seek(0)
    dataset = pydicom.dcmread(file, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    return dataset


def _stored_frame(source: BinaryIO | Dataset, index: int) -> np.ndarray:
    try:
        values = pixels.pixel_array(source, index=index)
    except RuntimeError as error:
        # The causes follow the first line.
        raise UnreadableImageError(" ".join(str(error).split())) from None
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _ceiling(header: Dataset) -> int:
    """The value of white, where the file uses 9 to 15 bits, or else 0."""
    bits = header.get("BitsStored", header.BitsAllocated)
    return 2**bits - 1 if 8 < bits < 16 else 0


def _transform(header: Dataset, index: int, sequence: str = "PixelValueTransformationSequence") -> Dataset:
    """What holds a frame's rescale, look-up table or window. Enhanced images keep it in their functional groups."""
    own = (header.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1]
    for group in (*own, *(header.get("SharedFunctionalGroupsSequence") or ())):
        if group.get(sequence):
            return group.get(sequence)[0]
    return header


def _window(header: Dataset) -> tuple[float, float] | None:
    """The ends of the first linear window (PS3.3 C.11.2.1.2.1). A damaged one does not keep the pixels from use."""
    with suppress(ValueError, TypeError, IndexError):
        holder = _transform(header, 0, "FrameVOILUTSequence")
        centre = float(np.ravel(holder.get("WindowCenter"))[0])
        width = float(np.ravel(holder.get("WindowWidth"))[0])
        return (centre - width / 2, centre + width / 2 - 1) if width > 1 else None
    return None


def _changes_values(transform: Dataset) -> bool:
    rescale = transform.get("RescaleSlope") or 1, transform.get("RescaleIntercept") or 0
    return bool(transform.get("ModalityLUTSequence")) or rescale != (1, 0)


def _padding(header: Dataset) -> list[int]:
    """The least and the greatest stored value that lie outside the scanned area, if any do."""
    value = header.get("PixelPaddingValue")
    if not isinstance(value, int):
        return []
    limit = header.get("PixelPaddingRangeLimit")
    # Many writers give a negative value as its unsigned twin.
    ends = np.array([value, limit if isinstance(limit, int) else value])
    return sorted(ends.astype(np.int16 if header.get("PixelRepresentation") else np.uint16).tolist())
