"""Confirming a run's new models: which images to ask about, and what the answers settle."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from acclimate._analysis.check_sample import check_rows
from acclimate._analysis.checks import Judgement
from acclimate._analysis.paired_test import LOSS, TIE, WIN, Tally, is_futile, paired_test, rules_out_harm
from acclimate._result import OWNER_CHOSE, Result
from acclimate._runs.answers import SKIPPED, Answers

MOST_QUESTIONS = 60
# The answers that it takes to call two models level. In a search most answers are ties, since finds are rare.
_FEWEST_TO_GIVE_UP, _FEWEST_TO_GIVE_UP_A_SEARCH = 8, 24
# In answers: the lead over the adapted model that the one on the teacher starts with, if it is expected to be better.
_HEAD_START = 2


@dataclass(frozen=True)
class _Challenger:
    """A new model, beside the given one. `said` and `given` are classes, or with --find whether each is an alarm.

    Attributes:
        sought: With --find, the classes to catch.
        cuts_alarms: Whether the given model raises more alarms than this one, by over the allowed false alarms.
    """

    said: np.ndarray
    given: np.ndarray
    sought: Sequence[str] = ()
    cuts_alarms: bool = False

    @property
    def differs(self) -> np.ndarray:
        return self.said != self.given

    def outcome(self, row: int, label: str) -> int:
        if not self.sought:
            return WIN if self.said[row] == label else LOSS if self.given[row] == label else TIE
        if label in self.sought:
            return WIN if self.said[row] else LOSS
        # The owner has allowed false alarms, so one counts only against a model that raises too many.
        return WIN if self.cuts_alarms and not self.said[row] else TIE


class Disagreements:
    """The images on which a new model differs from the given one. `rows` has those to ask about, in random order.

    The order follows from the images, unless a simulation gives a `seed` for another.
    """

    def __init__(self, result: Result, seed: int | None = None) -> None:
        self._result, teacher = result, result.teacher
        self._expects_teacher = bool(teacher and teacher.can_replace and teacher.is_expected_better)
        self._adapted = _challenger(result, result.as_if_unseen.argmax(1)) if result.has_two_models else None
        self._teacher, self._is_seen_by_all = None, np.ones(len(result.ids), dtype=bool)
        is_worth_asking = teacher and teacher.can_replace and (self._adapted or self._expects_teacher)
        if teacher and teacher.predicted is not None and is_worth_asking:
            self._teacher, self._is_seen_by_all = _challenger(result, teacher.predicted), teacher.predicted >= 0
        self._check = [] if result.find else check_rows(result)
        every = self._in_random_order()
        if seed is not None:
            random.Random(seed).shuffle(every)
        self.rows, self._is_whole = every[:MOST_QUESTIONS], len(every) <= MOST_QUESTIONS

    def _in_random_order(self) -> list[int]:
        """One image of each scene, but for the scenes that were labelled or that the check has."""
        result, ids = self._result, self._result.ids
        challengers = [each for each in (self._adapted, self._teacher) if each]
        is_open = np.any([np.zeros(len(ids), dtype=bool), *(each.differs for each in challengers)], axis=0)
        is_open &= self._is_seen_by_all
        scenes: dict[str, int | str] = {}
        if result.evidence:
            index = zip(result.evidence["hashes"], result.evidence["rows"].tolist(), strict=True)
            scenes = {key.tobytes().hex(): row for key, row in index}
        closed = [*(key for *_, key in result.labels), *result.answered, *(ids[row] for row in self._check)]
        taken = {scenes.get(key, key) for key in closed}
        rows = []
        # The start of a hash orders the samples, and its end the check, so this goes by its middle.
        for row in sorted(np.flatnonzero(is_open).tolist(), key=lambda row: ids[row][16:48]):
            if (scene := scenes.get(ids[row], ids[row])) not in taken:
                taken.add(scene)
                rows.append(row)
        return rows

    def judge(self, answers: Answers | None, gone: Collection[str] = ()) -> Judgement:
        """The images that are `gone` will never be asked about."""
        # A label in bulk may never have been looked at.
        said = answers.checked | answers.asked if answers else {}
        labels: dict[int, str | None] = {}
        for row in (*self.rows, *self._check):
            if (key := self._result.ids[row]) in said or key in gone:
                labels[row] = said.get(key)
        adapted, teacher = (self._tally(each, labels) for each in (self._adapted, self._teacher))
        prefers_teacher = self._prefers_teacher(adapted, teacher)
        confirmed = _confirmed(teacher if prefers_teacher else adapted, adapted, teacher)
        if self._result.reason(OWNER_CHOSE):
            prefers_teacher, teacher = False, None
            confirmed = adapted.is_better if adapted and (self._result.is_adapted or not adapted.is_better) else None

        unsettled, used = set(), set()
        for challenger, tally in ((self._adapted, adapted), (self._teacher, teacher)):
            if challenger and tally:
                own = self._rows_of(challenger)
                used |= set(takewhile(labels.__contains__, own))
                if tally.is_better is None:
                    unsettled |= set(own)
        ids = self._result.ids
        waiting = [ids[row] for row in self.rows if row in unsettled and row not in labels]
        skipped = [ids[row] for row in self.rows if row in unsettled and labels.get(row) == SKIPPED]
        counted = frozenset(ids[row] for row in used)
        return Judgement(adapted, teacher, prefers_teacher, confirmed, waiting, skipped, counted)

    def _rows_of(self, challenger: _Challenger) -> list[int]:
        differs = challenger.differs
        return [row for row in self.rows if differs[row]]

    def _tally(self, challenger: _Challenger | None, labels: Mapping[int, str | None]) -> Tally | None:
        """Only the answers before the first open question count, since those alone are a random sample.

        An image that is gone has the label None.
        """
        if challenger is None:
            return None
        differs, own = challenger.differs, self._rows_of(challenger)
        answered = list(takewhile(labels.__contains__, own))
        checked = [row for row in self._check if row in labels and differs[row]]
        outcomes = [challenger.outcome(row, label) for row in (*answered, *checked) if (label := labels[row])]
        if not (own or outcomes):
            return None
        differing = float(differs.mean())
        tally = paired_test(outcomes, differing)
        is_level = is_futile(
            outcomes, differing, _FEWEST_TO_GIVE_UP_A_SEARCH if challenger.sought else _FEWEST_TO_GIVE_UP
        )
        is_over = is_level or bool(own and outcomes and len(answered) == len(own))
        if tally.is_better is not None or not is_over:
            return tally
        # A search has a use even if it finds no more, since it keeps to the false alarms that are allowed.
        is_ahead = tally.lead > 0 or (tally.lead == 0 and bool(challenger.sought))
        is_safe = self._is_whole or rules_out_harm(outcomes, differing)
        skipped = sum(labels[row] == SKIPPED for row in answered)
        if not is_level and skipped and skipped >= abs(tally.lead):
            # The skipped images could have turned it.
            return tally
        return replace(tally, is_better=is_ahead and is_safe)

    def _prefers_teacher(self, adapted: Tally | None, teacher: Tally | None) -> bool:
        if teacher is None or teacher.is_better is False:
            return False
        if adapted is None or adapted.is_better is False:
            return self._expects_teacher or bool(teacher.is_better)
        if teacher.is_better and not adapted.is_better:
            return True
        if not (self._expects_teacher or teacher.is_better):
            return False
        return teacher.lead + _HEAD_START * self._expects_teacher > adapted.lead


def _challenger(result: Result, predicted: np.ndarray) -> _Challenger:
    said, given = np.array(result.classes)[predicted], result.named(result.before)
    if not result.find:
        return _Challenger(said, given)
    sought = result.find.classes
    said, given = np.isin(said, sought), np.isin(given, sought)
    return _Challenger(said, given, sought, bool(given.mean() - said.mean() > result.find.false_alarms))


def _confirmed(recommended: Tally | None, *tallies: Tally | None) -> bool | None:
    """False only once every new model is refuted."""
    if recommended and recommended.is_better:
        return True
    verdicts = {each.is_better for each in tallies if each}
    return False if verdicts == {False} else None
