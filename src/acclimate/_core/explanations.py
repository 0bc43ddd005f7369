"""The explanations of a target: each takes the class shares to be one thing, and gives the labelling that follows."""

from dataclasses import dataclass, replace
from enum import StrEnum

from torch import Tensor

from acclimate._core.config import Config
from acclimate._core.logits import shares_of, with_shares
from acclimate._core.pool import Pool
from acclimate._core.voting import debiased_vote, relearned, vote_as_it_is

_FEWEST_IN_A_GROUP = 3


class Shares(StrEnum):
    """What an explanation takes the class shares to be."""

    USUAL = "usual shares"
    MOVED = "moved shares"
    STATED = "stated shares"
    LABELLED = "labels"


@dataclass(frozen=True, eq=False)
class Explanation:
    """`chance` is how likely it is, beside the target's other explanations."""

    assumes: Shares
    probabilities: Tensor
    chance: float = 1.0

    @property
    def shares(self) -> Tensor:
        return shares_of(self.probabilities)


def explain(pool: Pool, config: Config) -> list[Explanation]:
    """Those that the images do not rule out."""
    usual = relearned(pool.space, debiased_vote(pool, config), config)
    if pool.prior is not None:
        return [Explanation(Shares.STATED, with_shares(usual, pool.prior))]
    both = [
        Explanation(Shares.USUAL, usual, config.usual_chance),
        Explanation(Shares.MOVED, relearned(pool.space, vote_as_it_is(pool, config), config), 1 - config.usual_chance),
    ]
    # Where one labelling's classes are plainly the images' own groups, the other cuts a group in half or merges two.
    tightness = {each: pool.space.tightness(each.probabilities.argmax(1)) for each in both}
    tightest = max(both, key=tightness.__getitem__)
    # With hardly more images than classes, a few views of one object would pass for a class.
    is_clear = tightness[tightest] >= config.clear_groups and len(pool) >= _FEWEST_IN_A_GROUP * pool.class_count
    return [replace(tightest, chance=1.0)] if is_clear else both


def mixture(explanations: list[Explanation]) -> Tensor:
    """The class probabilities, with each explanation counting as far as it is likely."""
    first, *others = (each.chance * each.probabilities for each in explanations)
    return sum(others, first)
