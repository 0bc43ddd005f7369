"""Confirming a run's new models: which images to ask about, and what the answers settle.

Two models can differ in accuracy only where they give different classes, so the questions are up to `MOST_QUESTIONS` of
those images in random order. The adapted model and `teacher-model` are each tested against the given one, on the
answers before the first open question, and on those of the check. `paired_test` has the sequential test.

- A model is confirmed once a bet against "it is no better" has grown 8-fold, and one against "it is 5 points worse"
  10-fold. So a model that is 5 points worse is confirmed at most one time in 10. Refuting is the same, mirrored.
- If the answers show the two to be level, the new one is refuted, unless its kind of `Challenger` wins a draw.
- If the questions run out, it is confirmed only if it is ahead, and either the second bet has been won or every image
  on which they differ was asked about. It stays unconfirmed if the skipped images could turn that.

"Better" is about accuracy at this site. It says nothing of any one class, nor whether the model is good.
"""

import random
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import takewhile

import numpy as np

from acclimate._analysis.checks import Judgement
from acclimate._analysis.paired_test import Tally, is_futile, paired_test, rules_out_harm
from acclimate._result import OWNER_CHOSE, Result
from acclimate._runs.answers import SKIPPED, Answers
from acclimate._runs.challengers import Challenger
from acclimate._runs.kinds import kind_of

MOST_QUESTIONS = 60
# In answers: the lead over the adapted model that the one on the teacher starts with, if it is expected to be better.
_HEAD_START = 2


class Disagreements:
    """The images on which a new model differs from the given one. `rows` has those to ask about, in random order.

    The order follows from the images, unless a simulation gives a `seed` for another.
    """

    def __init__(self, result: Result, seed: int | None = None) -> None:
        kind = kind_of(result)
        self._result = result
        self._check = kind.confirming_rows()
        self._adapted = kind.challenger(result.as_if_unseen.argmax(1)) if result.has_two_models else None
        self._teacher: Challenger | None = None
        self._expects_teacher = False
        self._is_seen_by_all = np.ones(len(result.ids), dtype=bool)
        teacher = result.teacher
        if teacher and teacher.can_replace:
            self._expects_teacher = bool(teacher.is_expected_better)
            if teacher.predicted is not None and (self._adapted or self._expects_teacher):
                self._teacher = kind.challenger(teacher.predicted)
                self._is_seen_by_all = teacher.predicted >= 0
        every = self._in_random_order()
        if seed is not None:
            random.Random(seed).shuffle(every)
        self.rows = every[:MOST_QUESTIONS]
        self._is_whole = len(every) <= MOST_QUESTIONS

    def _in_random_order(self) -> list[int]:
        """One image of each scene, but for the scenes that were labelled, and the check's scenes and groups.

        A model has seen much of a group in which an image was labelled, so such groups come last.
        """
        result = self._result
        ids = result.ids
        is_open = np.zeros(len(ids), dtype=bool)
        for challenger in filter(None, [self._adapted, self._teacher]):
            is_open |= challenger.differs
        groups = result.row_groups
        is_open &= self._is_seen_by_all & ~np.isin(groups, groups[self._check])
        scenes: dict[str, int | str] = {key.hex(): row for key, row in result.evidence.scenes.items()}
        labelled = {*(key for *_, key in result.labels), *result.answered}
        is_taught = np.isin(groups, groups[[key in labelled for key in ids]])
        closed = [*labelled, *(ids[row] for row in self._check)]
        taken = {scenes.get(key, key) for key in closed}
        rows = []
        # The start of a hash orders the samples, and its end the check, so this goes by its middle.
        for row in sorted(np.flatnonzero(is_open).tolist(), key=lambda row: (is_taught[row], ids[row][16:48])):
            scene = scenes.get(ids[row], ids[row])
            if scene not in taken:
                taken.add(scene)
                rows.append(row)
        return rows

    def judge(self, answers: Answers | None, gone: Collection[str] = ()) -> Judgement:
        """Test each new model against the given one. The images that are `gone` will never be asked about."""
        ids = self._result.ids
        # A label in bulk may never have been looked at.
        said = answers.checked | answers.asked if answers else {}
        labels = {row: said.get(ids[row]) for row in (*self.rows, *self._check) if ids[row] in said or ids[row] in gone}
        adapted = self._tally(self._adapted, labels)
        if self._result.reason(OWNER_CHOSE):
            teacher = None
            prefers_teacher = False
            confirmed = adapted.is_better if adapted else None
            if confirmed and not self._result.is_adapted:
                # The better model is not the one that is recommended.
                confirmed = None
        else:
            teacher = self._tally(self._teacher, labels)
            prefers_teacher = self._prefers_teacher(adapted, teacher)
            confirmed = _confirmed(teacher if prefers_teacher else adapted, adapted, teacher)

        unsettled: set[int] = set()
        used: set[int] = set()
        for challenger, tally in ((self._adapted, adapted), (self._teacher, teacher)):
            if challenger and tally:
                own = self._rows_of(challenger)
                used |= set(takewhile(labels.__contains__, own))
                if tally.is_better is None:
                    unsettled |= set(own)
        waiting = [ids[row] for row in self.rows if row in unsettled and row not in labels]
        skipped = [ids[row] for row in self.rows if row in unsettled and labels.get(row) == SKIPPED]
        counted = frozenset(ids[row] for row in used)
        return Judgement(adapted, teacher, prefers_teacher, confirmed, waiting, skipped, counted)

    def _rows_of(self, challenger: Challenger) -> list[int]:
        differs = challenger.differs
        return [row for row in self.rows if differs[row]]

    def _tally(self, challenger: Challenger | None, labels: Mapping[int, str | None]) -> Tally | None:
        """Run the sequential paired test of one model, or return None if there is nothing to ask about it.

        Only the answers before the first open question count, since those alone are a random sample. An image that is
        gone has the label None.
        """
        if challenger is None:
            return None
        differs = challenger.differs
        own = self._rows_of(challenger)
        answered = list(takewhile(labels.__contains__, own))
        checked = [row for row in self._check if row in labels and differs[row]]
        said = [(row, labels[row]) for row in (*answered, *checked)]
        outcomes = [challenger.outcome(row, label) for row, label in said if label]
        if not (own or outcomes):
            return None
        differing = float(differs.mean())
        tally = paired_test(outcomes, differing)
        is_level = is_futile(outcomes, differing, challenger.fewest_to_give_up)
        is_over = is_level or bool(own and outcomes and len(answered) == len(own))
        if tally.is_better is not None or not is_over:
            return tally
        is_ahead = tally.lead > 0 or (tally.lead == 0 and challenger.wins_a_draw)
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
        head_start = _HEAD_START if self._expects_teacher else 0
        return teacher.lead + head_start > adapted.lead


def _confirmed(recommended: Tally | None, *tallies: Tally | None) -> bool | None:
    """True if the recommended model is better, False only once every new model is refuted, and else None."""
    if recommended and recommended.is_better:
        return True
    verdicts = {tally.is_better for tally in tallies if tally}
    return False if verdicts == {False} else None
