"""Finding a saved run's images again, which may have moved or gone."""

import os
import shlex
from pathlib import Path
from typing import Any

from acclimate._data.boxes.frames import frames_among
from acclimate._data.boxes.marks import Frame
from acclimate._data.boxes.sets import frame_files
from acclimate._data.images import Images, check_source, open_images
from acclimate._data.pixels.clips import with_frames
from acclimate._data.pixels.crops import source_of_places
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.sources import FileSource, MixedSource, Source
from acclimate._data.places import Place
from acclimate._data.reading import ReadingRules
from acclimate._data.tables.locating import is_packed, packed_source
from acclimate._errors import UsageError
from acclimate._files import normalised
from acclimate._progress import muted, say
from acclimate._runs.folder import RunFolder
from acclimate._runs.result_file import RunRequest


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
