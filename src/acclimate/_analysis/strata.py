"""The recall and the false alarms, from a sample that is stratified by score.

A random sample would hardly hold a rare class. So the images with high scores are asked about more often, and each
answer stands for its stratum's unanswered images. The intervals come from Walley's imprecise Dirichlet model: each
stratum gets one more answer, the least favourable that it could hold. With one stratum they are Clopper and Pearson's.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

# After the alarms come the near misses, which are this share of the images, and then the rest.
_NEAR_SHARE = 0.25
# How often an image of each of the three is asked about.
_INTENSITIES = (9, 3, 1)
_DRAWS = 4000


@dataclass(frozen=True)
class Figure:
    value: float
    interval: tuple[float, float]

    def is_surely_under(self, bound: float) -> bool:
        return self.interval[1] < bound

    def is_surely_over(self, bound: float) -> bool:
        return self.interval[0] > bound


@dataclass(frozen=True)
class Strata:
    """`sampled` has each stratum's rows in a random order. The `known` rows were labelled before it was drawn."""

    sampled: Sequence[list[int]]
    known: Mapping[int, bool]

    @classmethod
    def of(cls, scores: np.ndarray, known: Mapping[int, bool], rows: Collection[int], seed: int) -> "Strata":
        """Of the `rows`. A score over zero is an alarm."""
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
        """Each stratum's answers up to its first gap, since any others were not chosen at random. None is a skip."""
        reached = (takewhile(answers.__contains__, rows) for rows in self.sampled)
        return [{row: answer for row in rows if (answer := answers[row]) is not None} for rows in reached]

    def skipped(self, answers: Mapping[int, bool | None]) -> list[list[int]]:
        """Each stratum's rows that were skipped before its first gap."""
        reached = (takewhile(answers.__contains__, rows) for rows in self.sampled)
        return [[row for row in rows if answers[row] is None] for rows in reached]

    def without(self, rows: Collection[int]) -> "Strata":
        return replace(self, sampled=[[row for row in stratum if row not in rows] for stratum in self.sampled])

    def alarm_share(self, answers: Mapping[int, bool | None], is_alarm: np.ndarray, of_sought: bool) -> Figure | None:
        """The recall on later images, or else the false alarms. None until an image of that kind has been seen.

        For each end of the interval, a skipped image gets the answer that favours that end.
        """
        generator = np.random.default_rng(0)
        # The mass of the images of that kind, without an alarm and with one.
        estimate, bounds = np.zeros(2), np.zeros((2, _DRAWS, 2))
        parts = [
            (list(self.known), self.known, []),
            *zip(self.sampled, self.counted(answers), self.skipped(answers), strict=True),
        ]
        for rows, seen, skipped in (part for part in parts if part[0]):
            kinds = [int(is_alarm[row]) if answer == of_sought else 2 for row, answer in seen.items()]
            counts = np.bincount(kinds, minlength=3)
            estimate += len(rows) * counts[:2] / max(1, len(seen))
            for side in (0, 1):
                could_hold = side in is_alarm[rows]
                # A stratum whose images are all answered hides nothing.
                further = np.eye(3)[side if could_hold else 2] * (len(seen) < len(rows))
                further += np.bincount(np.where(is_alarm[skipped] == side, side, 2), minlength=3)
                shares = generator.gamma(counts + further, size=(_DRAWS, 3))
                mass = generator.gamma(len(rows), size=(_DRAWS, 1))
                bounds[side] += (mass * shares / shares.sum(1, keepdims=True))[:, :2]
        if not estimate.any():
            return None
        if all(len(seen) == len(rows) for rows, seen, _ in parts) or is_alarm.all() or not is_alarm.any():
            # These images can hide no such answer, but later ones may still hold one.
            bounds += generator.exponential(size=(2, _DRAWS, 1)) * np.eye(2)[:, None]
        low, high = bounds[..., 1] / bounds.sum(2)
        value = float(estimate[1] / estimate.sum())
        return Figure(value, (min(value, float(np.quantile(low, 0.025))), max(value, float(np.quantile(high, 0.975)))))
