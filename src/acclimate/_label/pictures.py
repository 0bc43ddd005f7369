"""A run's images, as the page shows them."""

import io

from acclimate._data.images import Images, absolute_name
from acclimate._data.pixels.sources import files_named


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
        picture = self.images.picture(self.places[image], side // 2)
        picture.thumbnail((side, side))
        content = io.BytesIO()
        picture.save(content, "PNG", compress_level=1)
        return content.getvalue()

    def look_for_changes(self) -> None:
        self.are_overwritten = any(_stamp(path) != stamp for path, stamp in self._stamps.items())


def _stamp(name: str) -> list[tuple[int, int]]:
    """The size and the time of each file that an image is read from."""
    files = (file.stat() for file in files_named([name]) if file.is_file())
    return [(file.st_size, file.st_mtime_ns) for file in files]
