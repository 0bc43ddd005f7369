"""`OpenRun`: a run with its images found again, and all that the page works out from them only once."""

import io
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from acclimate._api.run import Run
from acclimate._data.images import Images, absolute_name
from acclimate._data.pixels.sources import files_named
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._report.groups import Groups
from acclimate._report.pictures import reduced
from acclimate._runs.check import CheckSample
from acclimate._runs.folder import RunFolder
from acclimate._runs.questions import Questions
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
    """A run's images by their content hashes, in hexadecimal, or other images by their `ids`.

    Attributes:
        places: Each one's index in `images`.
        are_overwritten: Whether a file is known to have changed since it was opened.
    """

    def __init__(self, images: Images, ids: Sequence[str] = ()) -> None:
        self.images = images
        ids = ids or [key.hex() for key in images.hashes]
        self.places = {key: index for index, key in enumerate(ids)}
        self.paths = dict(zip(ids, map(absolute_name, images.names), strict=True))
        self._stamps = {path: _stamp(path) for path in self.paths.values()}
        self.are_overwritten = False

    def unchanged_path(self, image: str) -> str:
        """Where to read a picture.

        Raises:
            KeyError: There is no such picture, or another has taken its file's name and would get its label.
        """
        path = self.paths[image]
        if _stamp(path) != self._stamps[path]:
            self.are_overwritten = True
            raise KeyError(image)
        return path

    def png(self, image: str, side: int) -> bytes:
        """The picture as the model reads it. It is lossless, since a hairline crack must not be smoothed away."""
        self.unchanged_path(image)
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
