"""Counting, by type, the files that a scan of a folder leaves out."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from acclimate._data.pixels import decode
from acclimate._data.pixels.unread import Format, unread_format
from acclimate._data.wording import counted, spoken
from acclimate._errors import UsageError, listing
from acclimate._progress import say

_DICOM = Format("DICOM", "", decode.DICOM_REMEDY)
_MISNAMED = Format("misnamed image", "", "Give each its format's extension")
_NUMPY = Format(
    "NumPy", "", "Give the file itself, or stack single images into one: `np.save('set.npy', np.stack(...))`"
)
_COMMON_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP")


def say_left_out(folder: Path, files: Sequence[Path], has_images: bool) -> None:
    """Count the files that are left out, by type, in one notice.

    Where the folder's pictures are all in formats that are not read, that is an error.
    """
    groups: dict[Format | str, list[Path]] = defaultdict(list)
    for file in files:
        groups[_format_of(file) or _plain_type(file)].append(file)
    largest_first = sorted(groups.items(), key=lambda group: -len(group[1]))
    counts = listing(counted(len(found), f"{_name_of(kind)} file") for kind, found in largest_first)
    named = [(kind, found) for kind, found in largest_first if isinstance(kind, Format)]
    remedies = ""
    for kind, found in named:
        examples = listing((file.relative_to(folder) for file in found), 3)
        remedies += f"\n  {examples}: {kind.remedy}."
    if not has_images and 2 * sum(len(found) for _, found in named) > len(files):
        raise UsageError(f"{spoken(folder)} holds no images that are read. It has {counts}.{remedies}")
    if files:
        say(f"Left out of the images in {spoken(folder)}: {counts}.{remedies}")


def _name_of(kind: Format | str) -> str:
    return kind.name if isinstance(kind, Format) else kind


def _plain_type(file: Path) -> str:
    suffix = file.suffix.lower()
    return suffix if suffix[1:2].isalpha() else "other"


def _format_of(file: Path) -> Format | None:
    """The format of a file that holds pictures and is not read, or None for any other file."""
    suffix = file.suffix.lower()
    if suffix in (".npy", ".npz"):
        return _NUMPY
    known = unread_format(file.name)
    if known or suffix in decode.TEXT_SUFFIXES or not file.is_file():
        return known
    with suppress(OSError, ValueError, Image.DecompressionBombError):
        if suffix in decode.DICOM_SUFFIXES or decode.is_dicom(file):
            # With the extra, only an export's index, reports and plans are left out.
            return None if decode.READS_DICOM else _DICOM
        Image.open(file, formats=_COMMON_FORMATS).close()
        return _MISNAMED
    return None
