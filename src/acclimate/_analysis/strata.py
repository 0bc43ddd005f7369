"""The recall and the false alarms, from a sample that is stratified by score.

A random sample would hardly hold a rare class. So the images with high scores are asked about more often, and each
answer stands for its stratum's unanswered images. The intervals come from Walley's imprecise Dirichlet model: each
stratum gets one more answer, the least favourable that it could hold. With one stratum they are Clopper and Pearson's.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from acclimate._groups import worth_of

# After the alarms come the near misses, which are this share of the images, and then the rest.
_NEAR_SHARE = 0.25
# How often an image of each of the three is asked about.
_INTENSITIES = (9, 3, 1)
_DRAWS = 4000
# The cells that an image can fall in: of the kind that is measured, without an alarm or with one, or of the other kind.
_QUIET = 0
_ALARM = 1
_OTHER_KIND = 2


@dataclass(frozen=True)
class Figure:
    """A measured share, with its 95% interval."""

    value: float
    interval: tuple[float, float]

    def is_surely_under(self, bound: float) -> bool:
        return self.interval[1] < bound

    def is_surely_over(self, bound: float) -> bool:
        return self.interval[0] > bound


@dataclass(frozen=True)
class Strata:
    """A run's images in three strata: the alarms, the near misses and the rest.

    An answer is True for a positive image, False for a negative one, and None for a skip.

    Attributes:
        sampled: Each stratum's rows, in a random order.
        known: The rows that were labelled before the sample was drawn.
    """

    sampled: Sequence[list[int]]
    known: Mapping[int, bool]

    @classmethod
    def of(cls, scores: np.ndarray, known: Mapping[int, bool], rows: Collection[int], seed: int) -> "Strata":
        """Stratify the `rows` by their scores. A score over zero is an alarm."""
        ranked = [row for row in sorted(rows, key=lambda row: -scores[row]) if row not in known]
        alarms = sum(scores[row] > 0 for row in ranked)
        parts = np.split(np.array(ranked, dtype=int), [alarms, alarms + round(_NEAR_SHARE * len(rows))])
        generator = np.random.default_rng(seed)
        return cls([generator.permutation(part).tolist() for part in parts], known)

    @property
    def order(self) -> list[int]:
        """The order of asking. However early one stops, each stratum has a random sample."""
        turns = {
            row: (place + 0.5) / len(rows) / intensity
            for rows, intensity in zip(self.sampled, _INTENSITIES, strict=True)
            for place, row in enumerate(rows)
        }
        return sorted(turns, key=turns.__getitem__)

    def counted(self, answers: Mapping[int, bool | None]) -> list[dict[int, bool]]:
        """Each stratum's answers up to its first gap, since any others were not chosen at random."""
        counted = []
        for rows in self._reached(answers):
            given = {row: answers[row] for row in rows}
            counted.append({row: answer for row, answer in given.items() if answer is not None})
        return counted

    def skipped(self, answers: Mapping[int, bool | None]) -> list[list[int]]:
        """Each stratum's rows that were skipped before its first gap."""
        return [[row for row in rows if answers[row] is None] for rows in self._reached(answers)]

    def _reached(self, answers: Mapping[int, bool | None]) -> list[list[int]]:
        """Each stratum's rows, up to the first that has been neither answered nor skipped."""
        return [list(takewhile(answers.__contains__, rows)) for rows in self.sampled]

    def without(self, rows: Collection[int]) -> "Strata":
        return replace(self, sampled=[[row for row in stratum if row not in rows] for stratum in self.sampled])

    def alarm_share(
        self,
        answers: Mapping[int, bool | None],
        is_alarm: np.ndarray,
        of_sought: bool,
        groups: np.ndarray | None = None,
    ) -> Figure | None:
        """The recall on later images, or else the false alarms. None until an image of that kind has been seen.

        For each end of the interval, a skipped image gets the answer that favours that end. The answers about one of
        the `groups` count as one.
        """
        generator = np.random.default_rng(0)
        # The known rows are one more stratum, which is answered in full.
        strata = [
            (list(self.known), self.known, []),
            *zip(self.sampled, self.counted(answers), self.skipped(answers), strict=True),
        ]
        of_kind = [row for _, seen, _ in strata for row, answer in seen.items() if answer == of_sought]
        worth = 1 if groups is None else worth_of(groups[of_kind])
        # The mass of the images of that kind, in the cells _QUIET and _ALARM.
        estimate = np.zeros(2)
        # Draws of the same for each end of the interval. The lower end favours _QUIET, and the upper _ALARM.
        draws = np.zeros((2, _DRAWS, 2))
        for rows, seen, skipped in strata:
            if not rows:
                continue
            cells = [int(is_alarm[row]) if answer == of_sought else _OTHER_KIND for row, answer in seen.items()]
            counts = np.bincount(cells, minlength=3)
            estimate += len(rows) * counts[:_OTHER_KIND] / max(1, len(seen))
            for favoured in (_QUIET, _ALARM):
                assumed = _assumed_counts(favoured, is_alarm[rows], is_alarm[skipped], len(seen))
                # Gamma draws that are scaled to a sum of one are Dirichlet draws.
                shares = generator.gamma(worth * counts + assumed, size=(_DRAWS, 3))
                mass = generator.gamma(worth * len(rows), size=(_DRAWS, 1))
                draws[favoured] += (mass * shares / shares.sum(1, keepdims=True))[:, :_OTHER_KIND]
        if not estimate.any():
            return None

        is_all_answered = all(len(seen) == len(rows) for rows, seen, _ in strata)
        if is_all_answered or is_alarm.all() or not is_alarm.any():
            # These images can hide no such answer, but later ones may still hold one.
            draws += generator.exponential(size=(2, _DRAWS, 1)) * np.eye(2)[:, None]
        lower_draws, upper_draws = draws[..., _ALARM] / draws.sum(2)
        value = float(estimate[_ALARM] / estimate.sum())
        low = min(value, float(np.quantile(lower_draws, 0.025)))
        high = max(value, float(np.quantile(upper_draws, 0.975)))
        return Figure(value, (low, high))


def _assumed_counts(favoured: int, is_alarm: np.ndarray, is_skipped_alarm: np.ndarray, answered: int) -> np.ndarray:
    """The answers that a stratum is given for one end of the interval: one for each skipped image, and one more.

    Each goes to the `favoured` cell if its image could be there, and otherwise counts as of the other kind.
    """
    cells = np.where(is_skipped_alarm == favoured, favoured, _OTHER_KIND)
    counts = np.bincount(cells, minlength=3)
    # A stratum whose images are all answered hides nothing.
    if answered < len(is_alarm):
        counts[favoured if favoured in is_alarm else _OTHER_KIND] += 1
    return counts
