"""Copies of the pictures that a run asks about, so that its questions outlive the files."""

import io
import json
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Self

from acclimate._data.formats.samples import UnreadableImageError
from acclimate._data.images import Images, check_source
from acclimate._data.pixels.crops import source_of_places
from acclimate._data.pixels.finding import is_image_file
from acclimate._data.pixels.scale import Scale
from acclimate._data.pixels.versions import FileVersions, shared_versions
from acclimate._data.places import Place
from acclimate._data.reading import ReadingRules
from acclimate._files import write_bytes, write_json
from acclimate._progress import muted

_FOLDER = "pictures"
_INDEX = "pictures.json"


@dataclass(frozen=True)
class KeptPictures:
    """`names` has the name of each copy, by the content hash in hexadecimal that the run knows its image by.

    A file is copied whole and keeps its name, so a box keeps its frame. Any other picture becomes a PNG file.
    """

    names: dict[str, str]

    @classmethod
    def write(cls, run: Path, images: Images) -> None:
        copies: dict[str, str | None] = {}
        names = {}
        for index, place in enumerate(map(Place.of, images.names)):
            if place.file not in copies:
                name = f"{_FOLDER}/{index + 1}/{PurePath(place.file).name}"
                copies[place.file] = name if _was_copied(place.file, run / name) else None
            if whole := copies[place.file]:
                copy = Place(whole, place.box)
            else:
                copy = Place(f"{_FOLDER}/{index + 1}/{PurePath(place.file).stem.lstrip('#')}.png")
                content = io.BytesIO()
                images.picture(index).save(content, "PNG")
                write_bytes(run / copy.file, content.getvalue())
            names[images.hashes[index].hex()] = copy.name
        write_json(run / _INDEX, names)

    @classmethod
    def read(cls, run: Path) -> Self | None:
        """Those of the run in this folder, if it keeps any."""
        if not (run / _INDEX).is_file():
            return None
        names = json.loads((run / _INDEX).read_bytes())
        return cls({key: str(run.absolute() / name) for key, name in names.items()})

    def relocated(self, name: str) -> str:
        """A copy's name as it is now, from one that was written before its deployment moved. Any other stays."""
        return next((now for now in self.names.values() if _within_deployment(now) == _within_deployment(name)), name)

    def opened(self, rules: ReadingRules) -> Images:
        """The copies that can still be read, under the hashes of the images that they stand for."""
        keys = sorted(self.names)
        source = source_of_places([Place.of(self.names[key]) for key in keys], Scale(rules))
        with muted():
            rows = check_source(source, "The run").rows
        rows.sort()
        return Images(source, rows, [bytes.fromhex(keys[row]) for row in rows])


def _was_copied(name: str, copy: Path) -> bool:
    """Copy an image's file, if it is still as the run read it. A picture that took its name must not get its label."""
    if not (Path(name).is_file() and is_image_file(Path(name))):
        return False
    versions = shared_versions.get() or FileVersions()
    try:
        with versions.opened(name) as file:
            content = file.read()
    except UnreadableImageError:
        return False
    write_bytes(copy, content)
    return True


def _within_deployment(name: str) -> tuple[str, ...]:
    """A copy's run, the two folders in that, and its file."""
    return PurePath(name).parts[-4:]
