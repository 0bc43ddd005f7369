"""Finding the image files in a folder as people really leave it, and saying what is left out."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from acclimate._data.formats import decode
from acclimate._data.formats.unread import UnreadFormat, unread_format
from acclimate._data.names import natural_key
from acclimate._data.places import is_video_name
from acclimate._data.reading import Reading
from acclimate._data.wording import counted, spoken
from acclimate._errors import UsageError, listing
from acclimate._progress import say

_CLUTTER = {"Thumbs.db", "desktop.ini"}
_SYSTEM_NAME = re.compile(
    r"\..*|_vti_\w+|found\.\d{3}|trash-\d+|.+\.(?:lrdata|lrcat-data|cosessiondb|ffs_tmp)"
    r"|__macosx|__pycache__|\$recycle\.bin|@eadir|[@#]recycle|[@#~]snapshots?|@recently-snapshot|@tmp|lost\+found"
    r"|system volume information|network (?:trash folder|recycle bin.*)|temporary items|thevolumesettingsfolder"
    r"|captureone|picasa originals|trashbox|_gsdata_",
    re.IGNORECASE,
)
# Programs mark their folders so, to keep clear of the user's names. A lone "#", or "$5", is a class.
_MARKED_NAME = re.compile(r"(?P<mark>[@#$~])(?:[^\W\d]|\$).+|.+~|__[A-Z]+|RECYCLE[DR]|Recycle Bin")
# These are told by more than their extensions, or only when they lie in a folder.
_DICOM = UnreadFormat("DICOM", "", decode.DICOM_REMEDY)
_MISNAMED = UnreadFormat("misnamed image", "", "Give each its format's extension")
_VIDEO = UnreadFormat("video", "", "To read video beside stills, pass --fps 1")
_NUMPY = UnreadFormat(
    "NumPy", "", "Give the file itself, or stack single images into one: `np.save('set.npy', np.stack(...))`"
)
_COMMON_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP")


def _suffix(name: str) -> str:
    """A name's extension, in lower case. A downloaded file may keep its address's query, as in `cat.jpg?w=640`."""
    own = Path(name).suffix.lower()
    return own if own in decode.IMAGE_SUFFIXES else Path(name.partition("?")[0]).suffix.lower()


def is_image_name(name: str) -> bool:
    """Whether a name has the extension of an image format."""
    return _suffix(name) in decode.IMAGE_SUFFIXES


def is_image_file(path: Path) -> bool:
    """Whether a file is an image, by its name or, for DICOM, by its content."""
    return is_image_name(path.name) or decode.is_dicom_image(path)


def is_media_file(path: Path) -> bool:
    """Whether a file is an image or a video."""
    return is_video_name(path.name) or is_image_file(path)


def _is_read(file: Path) -> bool:
    if not is_image_name(file.name):
        return decode.is_dicom_image(file)
    return decode.READS_DICOM or _suffix(file.name) not in decode.DICOM_SUFFIXES


def _contents(folder: Path, classes: Collection[str] = ()) -> tuple[list[Path], list[Path], list[Path]]:
    """The user's subfolders, the files, and the subfolders that a system keeps."""
    with os.scandir(folder) as listed:
        found = sorted(listed, key=lambda entry: natural_key(entry.name))
    folders = []
    files = []
    for entry in found:
        # Unlike DirEntry.is_dir, this is False for a link that points at itself.
        if os.path.isdir(entry):  # noqa: PTH112
            folders.append(Path(entry))
        elif not entry.name.startswith(".") and entry.name not in _CLUTTER:
            files.append(Path(entry))
    kept = _system_folders(folders, classes)
    return [inner for inner in folders if inner not in kept], files, sorted(kept)


def entries(folder: Path, classes: Collection[str] = (), with_video: bool = False) -> tuple[list[Path], list[Path]]:
    """The subfolders and image files directly inside, without hidden files and system clutter."""
    folders, files, _ = _contents(folder, classes)
    return folders, [file for file in files if _is_read(file) or (with_video and is_video_name(file.name))]


@dataclass(frozen=True)
class FolderContents:
    """All that is in a folder, at any depth. `media` has the images and the videos, in the order of their names."""

    folder: Path
    images: list[Path] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)
    system_folders: list[Path] = field(default_factory=list)
    media: list[Path] = field(default_factory=list)

    def reads_video(self, reading: Reading) -> bool:
        """Beside stills a video may be a stray, such as a Live Photo's, so there it takes --fps."""
        return reading.fps is not None or not self.images

    def files_to_read(self, reading: Reading) -> list[Path]:
        return self.media if self.reads_video(reading) else self.images

    def say_left_out(self, reading: Reading) -> None:
        """Tell the user which folders and files are not read."""
        if names := dict.fromkeys(folder.name for folder in self.system_folders):
            say(f"Leaving out hidden and system folders in {spoken(self.folder)}: {listing(names)}.")
        videos = [] if self.reads_video(reading) else [file for file in self.media if is_video_name(file.name)]
        _say_files_left_out(self.folder, [*videos, *self.other_files], has_images=bool(self.media))


def scan(folder: Path, depth: float = float("inf"), classes: Collection[str] = ()) -> FolderContents:
    """List a folder's images and other files, down to `depth` folders below.

    Links are followed, but no folder is read twice and none leads back up. `classes` are a model's, whose folders a
    mere mark in the name does not rule out.
    """
    seen = {*folder.resolve().parents, *(parent.resolve() for parent in folder.absolute().parents)}
    seen.discard(folder.resolve())
    contents = FolderContents(folder)
    waiting = [(folder, 0)]
    while waiting:
        current, level = waiting.pop()
        if current.resolve() in seen:
            continue
        seen.add(current.resolve())
        folders, files, kept = _contents(current, classes)
        for file in files:
            if _is_read(file):
                contents.images.append(file)
                contents.media.append(file)
            elif is_video_name(file.name):
                contents.media.append(file)
            else:
                contents.other_files.append(file)
        contents.system_folders.extend(kept)
        if level < depth:
            waiting += [(inner, level + 1) for inner in reversed(folders)]
    return contents


def find_images(folder: Path, depth: float = float("inf"), with_video: bool = False) -> list[Path]:
    """The image files in a folder, down to `depth` folders below."""
    contents = scan(folder, depth)
    return contents.media if with_video else contents.images


def _system_folders(folders: Sequence[Path], classes: Collection[str] = ()) -> set[Path]:
    """Those of one folder's subfolders that an operating system, a NAS or an editor keeps for itself.

    `classes` are a model's, which a mere mark in the name does not rule out.
    """
    sure = {folder for folder in folders if _SYSTEM_NAME.fullmatch(folder.name) or _is_declared(folder)}
    rest = [folder for folder in folders if folder not in sure]
    marks = {folder: match["mark"] for folder in rest if (match := _MARKED_NAME.fullmatch(folder.name))}
    # Where all are named in one way, as hashtags are, that is the user's own way.
    if len(marks) == len(rest) > 1 and len(set(marks.values())) == 1:
        return sure
    return sure | {folder for folder in marks if folder.name not in classes}


def _is_declared(folder: Path) -> bool:
    """Whether a folder is hidden on Windows or macOS, is tagged as a cache, or is a Linux desktop's trash."""
    status = folder.stat()
    is_hidden_on_windows = getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
    is_hidden_on_macos = getattr(status, "st_flags", 0) & stat.UF_HIDDEN
    is_trash = "trash" in folder.name.lower() and any(folder.glob("info/*.trashinfo"))
    # Unlike Path.exists, this is False where the folder may not be entered.
    is_cache = os.path.exists(folder / "CACHEDIR.TAG")  # noqa: PTH110
    return bool(is_hidden_on_windows or is_hidden_on_macos or is_trash or is_cache)


def _say_files_left_out(folder: Path, files: Sequence[Path], has_images: bool) -> None:
    """Count the files that are left out, by type, in one notice.

    Where the folder's pictures are all in formats that are not read, that is an error.
    """
    groups: dict[UnreadFormat | str, list[Path]] = defaultdict(list)
    for file in files:
        groups[_format_of(file) or _plain_type(file)].append(file)
    largest_first = sorted(groups.items(), key=lambda group: -len(group[1]))
    counts = listing(counted(len(found), f"{_name_of(kind)} file") for kind, found in largest_first)
    named = [(kind, found) for kind, found in largest_first if isinstance(kind, UnreadFormat)]
    remedies = ""
    for kind, found in named:
        examples = listing((file.relative_to(folder) for file in found), 3)
        remedies += f"\n  {examples}: {kind.remedy}."
    if not has_images and 2 * sum(len(found) for _, found in named) > len(files):
        raise UsageError(f"{spoken(folder)} holds no images that are read. It has {counts}.{remedies}")
    if files:
        say(f"Left out of the images in {spoken(folder)}: {counts}.{remedies}")


def _name_of(kind: UnreadFormat | str) -> str:
    return kind.name if isinstance(kind, UnreadFormat) else kind


def _plain_type(file: Path) -> str:
    suffix = file.suffix.lower()
    return suffix if suffix[1:2].isalpha() else "other"


def _format_of(file: Path) -> UnreadFormat | None:
    """The format of a file that holds pictures and is not read, or None for any other file."""
    suffix = file.suffix.lower()
    if suffix in (".npy", ".npz"):
        return _NUMPY
    if is_video_name(file.name):
        return _VIDEO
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
