"""All that predicting needs to know of a classifier, besides its network. This needs no torch."""

from typing import Any

from pydantic import BaseModel

from acclimate._data.preprocessing import Preprocessing, is_unstated
from acclimate._data.reading import Pixels, ReadingRules, as_reading
from acclimate._models.alarm import Alarm
from acclimate._models.review import Review


class Description(BaseModel):
    """How to feed a classifier and read its outputs, under the names that `model.json` has."""

    classes: list[str]
    preprocessing: Preprocessing
    pixels: Pixels
    find: Alarm | None = None
    review: Review | None = None

    def rules(self, reading: Any = None, skip_bad: bool = False) -> ReadingRules:
        """How to read images for it: by the user's `reading`, and otherwise as it was trained."""
        return ReadingRules(as_reading(reading), self.pixels, is_unstated(self.preprocessing), skip_bad=skip_bad)
