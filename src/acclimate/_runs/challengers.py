"""A new model beside the given one: where the two differ, and which of them an answer favours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from acclimate._analysis.paired_test import LOSS, TIE, WIN


@dataclass(frozen=True)
class Challenger:
    """`said` has what the new model says of each image, and `given` what the given one does.

    Attributes:
        fewest_to_give_up: The answers that it takes to call the two models level.
        wins_a_draw: Whether the new model is preferred when they are.
    """

    fewest_to_give_up: ClassVar[int]
    wins_a_draw: ClassVar[bool]

    said: np.ndarray
    given: np.ndarray

    @property
    def differs(self) -> np.ndarray:
        return self.said != self.given

    def outcome(self, row: int, label: str) -> int:
        """WIN, LOSS or TIE for the new model, on an image where the two differ."""
        raise NotImplementedError


@dataclass(frozen=True)
class ClassChallenger(Challenger):
    """Each model says a class, and the one that is right wins."""

    fewest_to_give_up = 8
    wins_a_draw = False

    def outcome(self, row: int, label: str) -> int:
        if self.said[row] == label:
            return WIN
        return LOSS if self.given[row] == label else TIE


@dataclass(frozen=True)
class AlarmChallenger(Challenger):
    """Each model says whether an image is an alarm, and the one that catches a find wins.

    Attributes:
        sought: The classes to catch.
        cuts_alarms: Whether the given model raises more alarms than this one, by over the allowed false alarms.
    """

    # Most answers are ties, since finds are rare.
    fewest_to_give_up = 24
    # It has a use even if it finds no more, since it keeps to the false alarms that are allowed.
    wins_a_draw = True

    sought: Sequence[str]
    cuts_alarms: bool

    def outcome(self, row: int, label: str) -> int:
        if label in self.sought:
            return WIN if self.said[row] else LOSS
        # The owner has allowed false alarms, so one counts only against a model that raises too many.
        return WIN if self.cuts_alarms and not self.said[row] else TIE
