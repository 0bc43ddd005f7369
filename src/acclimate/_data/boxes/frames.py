"""Finding the frames that box files name. Cameras reuse file names, so a frame's folders count as well as its name.

The rules are our own.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from acclimate._data.boxes.marks import BoxFile, Frame
from acclimate._data.names import clean_name
from acclimate._data.pixels.finding import entries, find_images
from acclimate._data.places import is_video_name
from acclimate._data.splits import split_kind
from acclimate._data.tables.locating import SEARCH_DEPTH, unpadded
from acclimate._data.wording import spoken
from acclimate._files import normalised
from acclimate._progress import say

# A data set keeps a frame and its boxes in folders that differ only in these.
_KIND_FOLDERS = {"images", "labels", "annotations", "jpegimages"}
_SPLIT_FOLDER = re.compile(r"(?:train|val|valid|test)\d*")
# Where Ultralytics and YOLOv5 save `labels`, beside copies of the frames that have the boxes drawn on them.
_DRAWN_ON = re.compile(r"(?:predict|exp|track)-?\d*")
# The names of a path's folders, as they are compared.
Trail = tuple[str, ...]
# For the name of each frame that was found, the files that it could be.
Found = dict[str, list[Path]]


@dataclass(eq=False)
class Located:
    """What became of some frames, by the names that their box files have for them. Any other is missing.

    Attributes:
        doubts: Why a frame cannot be told from another.
        elsewhere: Those that have boxes, and lie outside the part of the frames that was given.
    """

    files: dict[str, Path] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    elsewhere: dict[str, None] = field(default_factory=dict)


def locate(
    files: Sequence[BoxFile], beside: Sequence[Path], images: Sequence[Path] | None, folder: Path | None
) -> dict[BoxFile, Located]:
    """Find the frames of each box file.

    Args:
        beside: The images that lie among the box files.
        images: The only ones to choose among, where those were given. `folder` is theirs, if they were given as one.
    """
    # A data set's splits may use the same names, so each file of many frames is matched by itself.
    groups = [files] if files and files[0].IS_ONE_FRAMES else [[file] for file in files]
    located: dict[BoxFile, Located] = {}
    for group in groups:
        frames = list(dict.fromkeys(frame for file in group for frame in _frames_of(file)))
        path = group[0].path
        if images is None:
            of_group = _sorted_out(frames_near(frames, path, beside))
            _warn_if_drawn_on(of_group.files.values())
        else:
            of_group = _sorted_out(frames_among(frames, images, _roots(path, folder)))
            of_group.elsewhere = _elsewhere(group, of_group, beside, folder)
        located |= dict.fromkeys(group, of_group)
    return located


def _frames_of(file: BoxFile) -> list[Frame]:
    return [*file.frames, *(mark.frame for mark in file.marks if mark.frame)]


def _elsewhere(
    files: Sequence[BoxFile], located: Located, beside: Sequence[Path], folder: Path | None
) -> dict[str, None]:
    """The frames with boxes that are rightly not among the images, since those are only a part of the frames.

    A list is any part. A `folder` is one if the other frames are near their box file, or are named in other folders.
    """
    if not located.files:
        return {}
    frames = dict.fromkeys(mark.frame for file in files for mark in file.marks if mark.frame and mark.box)
    absent = [frame for frame in frames if frame.name not in located.files and frame.name not in located.doubts]
    if not (absent and folder):
        return dict.fromkeys(frame.name for frame in absent)
    own = set(_trail(normalised(folder))[-1:])
    is_named = any(own.intersection(_trail(place)) for place in _by_folder(map(Frame, located.files)))
    near = frames_near(absent, files[0].path, beside)
    return dict.fromkeys(
        name for name, *_ in absent if name in near or (is_named and own.isdisjoint(_trail(_split(name)[0])))
    )


def _sorted_out(found: Found) -> Located:
    """Set apart a frame that could be several files, and two frames of unlike folders that could be one file."""
    doubts = {}
    first: dict[Path, str] = {}
    for name, files in found.items():
        if len(files) > 1:
            doubts[name] = f"it could be {files[0]} or {files[1]}. Rename one, or choose a folder with --image-folder"
            continue
        other = first.setdefault(files[0], name)
        if other != name:
            shorter, longer = sorted((_trail(_split(path)[0]) for path in (name, other)), key=len)
            if longer[len(longer) - len(shorter) :] != shorter:
                doubts[name] = doubts[other] = f"both {other} and {name} could be {files[0]}. Keep their folders"
    return Located({name: files[0] for name, files in found.items() if name not in doubts}, doubts)


def _warn_if_drawn_on(frames: Iterable[Path]) -> None:
    for folder in {frame.parent for frame in frames}:
        if _DRAWN_ON.fullmatch(normalised(folder).name) and (folder / "labels").is_dir():
            say(
                f"Warning: YOLO draws its boxes on the images that it saves, as those in {spoken(folder)} may be. If "
                f"so, give the original frames, with --boxes {folder / 'labels'}."
            )


def folders_above(folder: Path) -> list[Path]:
    """The folders around one such as `labels/train`, up to its data set's own. Any other folder has none."""
    names = reversed(normalised(folder).parts)
    inner = list(takewhile(lambda name: name.casefold() in _KIND_FOLDERS or _SPLIT_FOLDER.fullmatch(name), names))
    return [_up(folder, steps) for steps in range(1, len(inner) + 1)]


def _up(folder: Path, steps: int = 1) -> Path:
    """The folder so many steps above, which stays relative if this one is."""
    return Path(os.path.normpath(folder.joinpath(*[".."] * steps)))


def splits_named_by(file: Path) -> list[str]:
    """The splits in a file's name, as `val2017` is in `instances_val2017.json`."""
    return [word for word in re.split("[-_. ]", file.stem) if split_kind(word)]


def _roots(file: Path, folder: Path | None) -> list[Path]:
    """The folders that a box file's paths may start from, the likeliest first. `folder` is that of the images."""
    splits = [*splits_named_by(file), *filter(split_kind, [file.parent.name])]
    inner = [*splits, *(f"images/{split}" for split in splits), "", file.stem, "images"]
    bases = [folder] if folder else []
    return [*(base / name for base in (*bases, file.parent, _up(file.parent)) for name in inner), Path()]


def frames_near(frames: Sequence[Frame], file: Path, beside: Sequence[Path] = ()) -> Found:
    """Find a box file's frames: among the images `beside` it, or where its paths lead, or else by a search."""
    roots = _roots(file, None)
    if found := frames_among(frames, beside, roots):
        return found
    places = {normalised(root / place): root / place for place in _by_folder(frames) for root in reversed(roots)}
    files = [file for place in filter(os.path.isdir, places.values()) for file in entries(place, with_video=True)[1]]
    found = frames_among(frames, files, roots)
    # One stray namesake must not stand in the way of the search.
    if 2 * len(found) >= len({frame.name for frame in frames}):
        return found
    around = [file.parent, *folders_above(file.parent)][-1]
    return max(found, frames_among(frames, find_images(around, SEARCH_DEPTH, with_video=True), roots), key=len)


def frames_among(frames: Sequence[Frame], files: Sequence[Path], roots: Sequence[Path] = ()) -> Found:
    """Match frames to files by their names or, if that matches none, by their aliases."""
    index = _FolderIndex(files)
    if found := index.match(frames, roots):
        return found
    aliases = {frame.name: str(_split(frame.name)[0] / frame.alias) for frame in frames if frame.alias}
    found = index.match(list(map(Frame, aliases.values())), roots)
    return {name: found[alias] for name, alias in aliases.items() if alias in found}


def _split(name: str) -> tuple[Path, str]:
    """A path's folder and its last part, with either kind of slash."""
    folder, slash, last = name.replace("\\", "/").rpartition("/")
    return Path(folder or slash), last


def _by_folder(frames: Iterable[Frame]) -> dict[Path, list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[_split(frame.name)[0]].append(frame)
    return groups


def _trail(folder: Path) -> Trail:
    names = (clean_name(part).casefold() for part in PureWindowsPath(folder).parts)
    return tuple(name for name in names if name not in _KIND_FOLDERS and name != "..")


class _Folder:
    """The images that are directly in one folder, by their names, with and without the extension."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files: dict[str, list[Path]] = defaultdict(list)
        for file in files:
            # A file of one frame's boxes is never meant for the video of its name.
            for key in {file.name} if is_video_name(file.name) else {file.name, file.stem, unpadded(file.stem)}:
                self._files[clean_name(key).casefold()].append(file)

    def files_for(self, frame: Frame) -> list[Path]:
        """Those of the frame's name. Among several, the very spelling or the frame's alias decides."""
        name = _split(frame.name)[1]
        key = clean_name(name).casefold()
        files = self._files.get(key) or self._files.get(unpadded(key), [])
        if len(files) < 2:
            return files
        same = [file for file in files if name in (file.name, file.stem)] or files
        return [file for file in same if file.name == frame.alias] or same


class _FolderIndex:
    """Some images' folders, by their paths and by every tail of those."""

    def __init__(self, files: Sequence[Path]) -> None:
        by_folder = defaultdict(list)
        for file in dict.fromkeys(files):
            by_folder[file.parent].append(file)
        self._by_path = {normalised(path): _Folder(inside) for path, inside in by_folder.items()}
        self._by_tail: dict[Trail, list[_Folder]] = defaultdict(list)
        for path, folder in self._by_path.items():
            trail = _trail(path)
            for start in range(len(trail) + 1):
                self._by_tail[trail[start:]].append(folder)

    def match(self, frames: Sequence[Frame], roots: Sequence[Path]) -> Found:
        """The frames that are named in one folder go, together, to the folders that are most like that one.

        A folder that is more like another is not theirs, so a missing frame never becomes another camera's.
        """
        groups = _by_folder(frames)
        chosen = {place: self._most_alike(place, inside, roots) for place, inside in groups.items()}
        best: dict[_Folder, int] = defaultdict(int)
        for folders, agreement in chosen.values():
            for folder in folders:
                best[folder] = max(best[folder], agreement)
        found = {}
        for place, (folders, agreement) in chosen.items():
            own = [folder for folder in folders if agreement in (best[folder], len(_trail(place)))]
            for frame in groups[place]:
                if files := [file for folder in own for file in folder.files_for(frame)]:
                    found[frame.name] = files
        return found

    def _most_alike(self, place: Path, frames: Sequence[Frame], roots: Sequence[Path]) -> tuple[list[_Folder], int]:
        """The folders that have some of the frames, and in how many of their last names they agree with `place`.

        They are `place` itself under the first root that has it, or else those that agree furthest.
        """
        trail = _trail(place)
        exact = filter(None, (self._by_path.get(normalised(root / place)) for root in roots))
        choices = [([folder], len(trail)) for folder in exact]
        choices += [(self._by_tail.get(trail[start:], []), len(trail) - start) for start in range(len(trail) + 1)]
        for folders, agreement in choices:
            if holders := [folder for folder in folders if any(map(folder.files_for, frames))]:
                return holders, agreement
        return [], 0
