"""Copies of the pictures that a run asks about, so that its questions outlive the files."""

import io
import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Self

from acclimate._data.images import Images, check_source
from acclimate._data.pixels.crops import source_of_places
from acclimate._data.pixels.finding import is_image_file
from acclimate._data.pixels.scale import Scale
from acclimate._data.places import Place
from acclimate._data.reading import ReadingRules
from acclimate._errors import UsageError
from acclimate._files import atomic, write_bytes, write_json
from acclimate._progress import muted

_FOLDER = "pictures"
_INDEX = "pictures.json"


@dataclass(frozen=True)
class KeptPictures:
    """`names` has the name of each copy, by the content hash in hexadecimal that the run knows its image by.

    A file is copied whole and keeps its name, so a box keeps its frame. Any other picture becomes a PNG file, as
    does a box whose frame has changed.
    """

    names: dict[str, str]

    @classmethod
    def write(cls, run: Path, images: Images) -> None:
        copies = _copied_files(run, images)
        names = {}
        for index, place in enumerate(map(Place.of, images.names)):
            copy = copies.get(images.hashes[index])
            if copy is None:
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


def _copied_files(run: Path, images: Images) -> dict[bytes, Place]:
    """Copy the images' files into a run. Returns each picture's place there, by the content hash that it has now.

    A camera may have overwritten a file since the run read it, and the newer picture must not get the older's label.
    """
    files: dict[str, str] = {}
    copies = []
    for number, place in enumerate(map(Place.of, images.names), 1):
        file = Path(place.file)
        if file.is_file() and is_image_file(file):
            if place.file not in files:
                files[place.file] = f"{_FOLDER}/{number}/{file.name}"
                with atomic(run / files[place.file]) as scratch:
                    shutil.copyfile(file, scratch)
            copies.append(Place(files[place.file], place.box))
    scale = Scale(ReadingRules(stored=images.scale.pixels, skip_bad=True))
    # It is an error if none can be read.
    with suppress(UsageError), muted():
        source = source_of_places([Place(str(run / copy.file), copy.box) for copy in copies], scale)
        found = check_source(source, "The run")
        return {key: copies[row] for key, row in zip(found.hashes, found.rows, strict=True)}
    return {}


def _within_deployment(name: str) -> tuple[str, ...]:
    """A copy's run, the two folders in that, and its file."""
    return PurePath(name).parts[-4:]
