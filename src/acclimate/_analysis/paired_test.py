"""A sequential test of whether a challenger is better than the given model, from images on which the two differ.

It is a test by betting (Waudby-Smith and Ramdas, 2024), so it holds whenever the answers stop. An answer counts 1 if
only the challenger is right, -1 if only the given model is, and otherwise 0. A stake is bet on the challenger. By
Ville's inequality, it grows k-fold with a chance of at most 1/k if the claim that it is bet against is true.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

WIN = 1
TIE = 0
LOSS = -1
# The loss of accuracy that must not be confirmed.
HARM = 0.05
# How far the stake must grow against "it is no better", and against "it is worse by HARM".
ODDS_AGAINST_NO_GAIN = 8.0
ODDS_AGAINST_HARM = 10.0
# The stake is spread over these shares of it, each bet on every answer.
_BETS = np.linspace(0.1, 0.9, 9)


@dataclass(frozen=True)
class Tally:
    """A challenger's wins, losses and ties against the given model. `is_better` is None until they settle it."""

    wins: int
    losses: int
    ties: int
    is_better: bool | None

    @property
    def answers(self) -> int:
        return self.wins + self.losses + self.ties

    @property
    def lead(self) -> int:
        return self.wins - self.losses


def paired_test(outcomes: Sequence[int], differing: float) -> Tally:
    """Test whether the challenger is better. A verdict stands until later answers have taken its whole lead away.

    Args:
        outcomes: WIN, TIE or LOSS, for images in random order.
        differing: The share of all images on which the models differ. The greater it is, the smaller a deficit among
            those images costs HARM, and the more answers it takes to rule that out.
    """
    values = np.array(outcomes, dtype=float)
    is_better = None
    ahead = _is_shown_better(values, differing)
    behind = _is_shown_better(-values, differing)
    for is_ahead, is_behind, lead in zip(ahead, behind, values.cumsum(), strict=True):
        if is_ahead or is_behind:
            is_better = bool(is_ahead)
        elif lead == 0:
            is_better = None
    return Tally(outcomes.count(WIN), outcomes.count(LOSS), outcomes.count(TIE), is_better)


def rules_out_harm(outcomes: Sequence[int], differing: float) -> bool:
    """Whether these answers rule out that the challenger is worse by HARM."""
    if len(outcomes) == 0:
        return False
    return bool(_harm_ruled_out_by_answer(np.array(outcomes, dtype=float), differing)[-1])


def is_futile(outcomes: Sequence[int], differing: float, fewest: int) -> bool:
    """Whether the challenger is not ahead, and `fewest` or more answers rule out a gap of HARM either way."""
    mirrored = [-outcome for outcome in outcomes]
    is_level = rules_out_harm(outcomes, differing) and rules_out_harm(mirrored, differing)
    return len(outcomes) >= fewest and sum(outcomes) <= 0 and is_level


def _is_shown_better(values: np.ndarray, differing: float) -> np.ndarray:
    """After each answer, whether both "it is no better" and "it is worse by HARM" are ruled out."""
    has_gained = _log_growth(values, 0) >= np.log(ODDS_AGAINST_NO_GAIN)
    return has_gained & _harm_ruled_out_by_answer(values, differing)


def _harm_ruled_out_by_answer(values: np.ndarray, differing: float) -> np.ndarray:
    if differing <= HARM:
        return np.ones(len(values), dtype=bool)
    return _log_growth(values, -HARM / differing) >= np.log(ODDS_AGAINST_HARM)


def _log_growth(values: np.ndarray, mean: float) -> np.ndarray:
    """The log of the stake after each answer, when it is bet against the values' mean being at most `mean`."""
    payouts = 1 + np.outer((values - mean) / (1 + mean), _BETS)
    return np.logaddexp.reduce(np.log(payouts).cumsum(0), axis=1) - np.log(len(_BETS))
