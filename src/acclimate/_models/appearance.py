"""The appearance of a site: a few statistics of each of some of its pictures, from which no picture can be rebuilt."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

# A site keeps the statistics of no more pictures than this, and `adapt` measures no more.
MOST_PICTURES = 200
# Sharpness is measured with the picture's shorter side shrunk to each of these, so that any two sizes compare.
SHARPNESS_SIDES = (224, 112, 56, 28, 14)


class Measure(IntEnum):
    """The columns of an `Appearance`. Their order is stored data. Grey levels run from 0 to 255.

    Attributes:
        RED: The mean of that channel, as are GREEN and BLUE.
        SPREAD: The standard deviation of the grey levels.
        COLOURFULNESS: How much the colour varies over the picture, for each unit that its grey level does.
        RANGE: From the darkest to the brightest part of the picture, without its top and bottom.
        NOVELTY: The largest difference in any part of it from the closest few pictures of its batch.
        SHARPNESS: The first of a column for each of `SHARPNESS_SIDES`. It is NaN where the picture is smaller.
    """

    RED = 0
    GREEN = 1
    BLUE = 2
    SPREAD = 3
    COLOURFULNESS = 4
    WIDTH = 5
    HEIGHT = 6
    RANGE = 7
    NOVELTY = 8
    SHARPNESS = 9


COLUMNS = Measure.SHARPNESS + len(SHARPNESS_SIDES)


@dataclass(frozen=True, eq=False)
class Appearance:
    """A row of measures for each picture. It is empty where nothing is known, as in the models of earlier releases.

    Attributes:
        hashes: The content hash of each row's picture. The source's are not kept, since it is never added to.
    """

    measures: np.ndarray = field(default_factory=lambda: np.zeros((0, COLUMNS), dtype=np.float32))
    hashes: Sequence[bytes] = ()

    def __len__(self) -> int:
        return len(self.measures)

    def __getitem__(self, measure: Measure) -> np.ndarray:
        return self.measures[:, measure]

    @property
    def colours(self) -> np.ndarray:
        """Each picture's mean red, green and blue."""
        return self.measures[:, Measure.RED : Measure.BLUE + 1]

    @property
    def brightness(self) -> np.ndarray:
        """Each picture's mean level. The channels count alike, so that a tint moves it little."""
        return self.colours.mean(1)

    @property
    def sharpness(self) -> np.ndarray:
        """A column for each of `SHARPNESS_SIDES`."""
        return self.measures[:, Measure.SHARPNESS :]

    def subset(self, rows: list[int] | np.ndarray) -> "Appearance":
        return Appearance(self.measures[rows], [self.hashes[row] for row in rows])

    def merged(self, newer: "Appearance") -> "Appearance":
        """The pictures of both with the lowest hashes, which are a fair sample. A known picture changes nothing."""
        known = set(self.hashes)
        added = newer.subset([row for row, key in enumerate(newer.hashes) if key not in known])
        both = Appearance(np.concatenate([self.measures, added.measures]), [*self.hashes, *added.hashes])
        return both.subset(sorted(range(len(both)), key=both.hashes.__getitem__)[:MOST_PICTURES])
