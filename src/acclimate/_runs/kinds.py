"""The two kinds of finished run, classifying and finding. Each owns its questions, its check and its challenger.

Their advice is in `_report/kinds.py`.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from acclimate._analysis.checks import check_rows
from acclimate._result import Result, SearchResult
from acclimate._runs.challengers import AlarmChallenger, ClassChallenger
from acclimate._runs.check import CheckSample, RandomSample
from acclimate._runs.questions import Questions
from acclimate._runs.search import SearchQuestions, StratifiedSample


class Classifying:
    """A run whose model gives each image a class, and is judged by its accuracy.

    Attributes:
        sought: The classes to catch.
        check_teaches: Whether the answers of the check are training labels too.
    """

    sought: Sequence[str] = ()
    check_teaches = False

    def __init__(self, result: Result) -> None:
        self._result = result

    def questions(self) -> Questions:
        """What chooses the images to label for teaching. It is slow to make."""
        return Questions(self._result)

    @cached_property
    def sample(self) -> CheckSample:
        return RandomSample(self._result)

    def confirming_rows(self) -> list[int]:
        """The images of the check whose answers also count towards confirming a model: one of each group."""
        rows = np.array(check_rows(self._result), dtype=int)
        _, first = np.unique(self._result.row_groups[rows], return_index=True)
        return rows[np.sort(first)].tolist()

    def challenger(self, predicted: np.ndarray) -> ClassChallenger:
        """A new model that predicts these classes, to compare with the given one."""
        result = self._result
        return ClassChallenger(np.array(result.classes)[predicted], result.named(result.before))


class Finding:
    """A run with --find, whose model raises alarms and is judged by its recall. Its parts are as in `Classifying`."""

    # The check's finds are precious, and the next run draws a sample of its own.
    check_teaches = True

    def __init__(self, result: Result, search: SearchResult) -> None:
        self._result = result
        self._search = search
        self.sought: Sequence[str] = search.classes

    def questions(self) -> SearchQuestions:
        return SearchQuestions(self._result)

    @cached_property
    def sample(self) -> CheckSample:
        return StratifiedSample(self._result, self._search)

    def confirming_rows(self) -> list[int]:
        """None count, since a stratified sample is not a random one."""
        return []

    def challenger(self, predicted: np.ndarray) -> AlarmChallenger:
        result = self._result
        said = np.isin(np.array(result.classes)[predicted], self.sought)
        given = np.isin(result.named(result.before), self.sought)
        cuts_alarms = bool(given.mean() - said.mean() > self._search.false_alarms)
        return AlarmChallenger(said, given, self.sought, cuts_alarms)


Kind = Classifying | Finding


def kind_of(result: Result) -> Kind:
    return Finding(result, result.find) if result.find else Classifying(result)
