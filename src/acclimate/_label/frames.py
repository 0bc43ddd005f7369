"""A box in its frame, which the page shows beside its crop."""

import io
from collections import Counter
from copy import copy

from PIL import ImageDraw

from acclimate._data.formats.samples import UnreadableImageError
from acclimate._data.pixels.clips import moments
from acclimate._data.pixels.crops import source_of_places
from acclimate._data.places import Place
from acclimate._label.opened import Pictures

# The width of each line of the outline, as a share of the picture's longer side.
_LINE = 1 / 200


def in_its_frame(pictures: Pictures, image: str, side: int) -> bytes:
    """A box's frame as a JPEG file, whose longer side is `side`. The outline is the same for every class.

    Raises:
        KeyError: There is no such box, or its file has changed.
        UnreadableImageError: Its frame cannot be read.
    """
    place = Place.of(pictures.unchanged_path(image))
    if place.box is None:
        raise KeyError(image)
    # The crops' own scale gives a deep frame the same black and white. Its shape must not count among theirs.
    scale = copy(pictures.images.scale)
    scale.aspects = Counter()
    if place.is_in_video:
        _, moment = next(moments(scale.clip(place.file), [place], square_pixels=False))
        if isinstance(moment.picture, str):
            raise UnreadableImageError(moment.picture)
        frame = moment.picture
    else:
        frame = source_of_places([place._replace(box=None)], scale).picture(0)
    factor = side / max(frame.size)
    shown = frame.resize([max(1, round(length * factor)) for length in frame.size])
    left, top, right, bottom = (round(corner * factor) for corner in place.box)
    width = round(side * _LINE)
    # Two lines show on any ground. They lie outside the box, so that they hide nothing of a tiny one.
    for colour, reach in (("black", 2 * width), ("yellow", width)):
        outline = left - reach, top - reach, right + reach - 1, bottom + reach - 1
        ImageDraw.Draw(shown).rectangle(outline, outline=colour, width=width)
    content = io.BytesIO()
    shown.save(content, "JPEG", quality=90)
    return content.getvalue()
