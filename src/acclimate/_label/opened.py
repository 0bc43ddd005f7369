"""`OpenRun`: a run with its images found again, and all that the page works out from them only once."""

import io
import os
import shlex
from functools import cached_property
from pathlib import Path
from typing import Any

from acclimate._api.run import Run
from acclimate._data.boxes.frames import frames_among
from acclimate._data.boxes.marks import Frame
from acclimate._data.boxes.sets import frame_files
from acclimate._data.images import Images, absolute_name, check_source, open_images
from acclimate._data.pixels.clips import with_frames
from acclimate._data.pixels.crops import source_of_places
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import FileSource, MixedSource, Source, files_named
from acclimate._data.places import Place
from acclimate._data.reading import ReadingRules
from acclimate._data.tables.locating import is_packed, packed_source
from acclimate._errors import UsageError
from acclimate._files import StrPath, normalised
from acclimate._progress import muted, say
from acclimate._report.groups import Groups
from acclimate._report.pictures import reduced
from acclimate._runs.check import CheckSample
from acclimate._runs.folder import RunFolder
from acclimate._runs.questions import Questions
from acclimate._runs.result_file import RunRequest
from acclimate._runs.search import SearchQuestions


def saved_folder(run: Run | StrPath) -> Path:
    """The folder of a run that the user gave as an object or as a path."""
    folder = run.path if isinstance(run, Run) else Path(run).expanduser()
    if folder is None:
        raise UsageError("This run was not saved. Give `adapt` an output folder, which the answers will go in.")
    return folder


class OpenRun(RunFolder):
    """A `RunFolder` whose images have been found.

    Attributes:
        suggested: The images that Teach has offered with the model's guess.
    """

    def __init__(self, run: RunFolder, images: Images) -> None:
        super().__init__(run.path, run.version, run.record, run.upgrade, run.report, images)
        self.pictures = Pictures(images)
        self.suggested: set[str] = set()

    @property
    def sample(self) -> CheckSample:
        return self.record.kind.sample

    @cached_property
    def questions(self) -> Questions | SearchQuestions:
        return self.record.kind.questions()

    @cached_property
    def scene_count(self) -> int:
        """How many distinct images an update has to learn from. A named method has not counted near-duplicates."""
        result = self.result
        return len(result.evidence.features) if result.evidence else len(set(result.ids))

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.result, self.result.after)


class Pictures:
    """A run's images by their content hashes, in hexadecimal.

    Attributes:
        places: Each one's index in `images`.
        are_overwritten: Whether a file is known to have changed since it was opened.
    """

    def __init__(self, images: Images) -> None:
        self.images = images
        self.places = {key.hex(): index for index, key in enumerate(images.hashes)}
        self.paths = dict(zip((key.hex() for key in images.hashes), map(absolute_name, images.names), strict=True))
        self._stamps = {path: _stamp(path) for path in self.paths.values()}
        self.are_overwritten = False

    def png(self, image: str, side: int) -> bytes:
        """The picture as the model reads it. It is lossless, since a hairline crack must not be smoothed away.

        Raises:
            KeyError: There is no such picture, or another has taken its file's name and would get its label.
        """
        path = self.paths[image]
        if _stamp(path) != self._stamps[path]:
            self.are_overwritten = True
            raise KeyError(image)
        picture = reduced(self.images, self.places[image], side)
        content = io.BytesIO()
        picture.save(content, "PNG", compress_level=1)
        return content.getvalue()

    def look_for_changes(self) -> None:
        self.are_overwritten = any(_stamp(path) != stamp for path, stamp in self._stamps.items())


def _stamp(name: str) -> list[tuple[int, int]]:
    """The size and the time of each file that an image is read from."""
    files = (file.stat() for file in files_named([name]) if file.is_file())
    return [(file.st_size, file.st_mtime_ns) for file in files]


def find_images(run: RunFolder, given: Any = None) -> Images:
    """The pictures that the run keeps, or those of its images that are in `given` or still where it saw them."""
    if run.kept_pictures:
        return run.kept_pictures.opened(run.request.rules)
    folder = run.path
    request = run.request
    result = run.result
    files = [_present(Path(file), Path(request.run), folder) for file in request.files]
    if given is None and not files:
        raise UsageError(f"The images of {folder} were in memory. Pass them again, as label(run, images=...).")
    rules = request.rules
    with muted():
        if request.boxes or (request.frames and given is None):
            found = _places_again(request, files if given is None else _frames_in(given, request, rules), Scale(rules))
        elif given is None:
            found = _opened(list(filter(None, files)), Scale(rules))
        else:
            found = open_images(given, rules)
    wanted = {row.tobytes() for row in result.hashes}
    rows = [index for index, key in enumerate(found.hashes) if key in wanted] if found else []
    if found is None or len(rows) < len(result.hashes) / 2:
        where = os.path.commonpath(request.files) if given is None else given
        if not isinstance(where, str | os.PathLike):
            where = "the given data"
        raise UsageError(
            f"Only {len(rows)} of the run's {len(result.hashes)} images are in {where}. "
            f"If they have moved, say where they are:\n  acclimate label {shlex.quote(str(folder))} --images IMAGES\n"
            "Any answers that you have given are kept, and count when you next adapt this run."
        )
    if len(rows) < len(result.hashes):
        say(f"{len(result.hashes) - len(rows)} of the run's images are gone or have changed, and are left out.")
    images = found.subset(rows)
    if not images.are_pictures:
        raise UsageError(f"The inputs of {folder} are not pictures. Label them in its label-next.csv instead.")
    return images


def _present(file: Path, run_then: Path, run_now: Path) -> Path | None:
    """Where a file is now, if anywhere. A whole project may have moved, with the run and the images side by side."""
    beside = Path(os.path.relpath(file, run_then)) if file.anchor == run_then.anchor else file
    return next((path for path in (file, normalised(run_now / beside)) if path.is_file()), None)


def _opened(files: list[Path], scale: Scale) -> Images | None:
    sources: list[Source] = [packed_source(file, scale.rules.given.split, scale) for file in files if is_packed(file)]
    sources.append(FileSource([file for file in files if not is_packed(file)], scale))
    picks = [(source, row) for source in sources for row in range(len(source.names))]
    return check_source(MixedSource(picks), "The run") if picks else None


def _frames_in(given: Any, request: RunRequest, rules: ReadingRules) -> list[Path | None]:
    """Where each of the run's files is among the images that were given, if anywhere."""
    found = frames_among(list(map(Frame, request.files)), frame_files(given, rules))
    return [found[file][0] if file in found else None for file in request.files]


def _places_again(request: RunRequest, files: list[Path | None], scale: Scale) -> Images | None:
    """Read the run's boxes and frames again, by their names. `files` says where each of the run's files is now."""
    now = dict(zip(request.files, files, strict=True))
    parts = list(map(Place.of, (*request.boxes, *request.frames)))
    # There may be whole images beside them.
    whole = now.keys() - {str(Path(place.file)) for place in parts}
    places = [*parts, *map(Place, sorted(whole))]
    present = [place._replace(file=str(file)) for place in places if (file := now[str(Path(place.file))])]
    return check_source(with_frames(source_of_places(present, scale))[0], "The run") if present else None
