"""The explanations of a target: each takes the class shares to be one thing, and gives the labelling that follows."""

from dataclasses import dataclass, replace
from enum import StrEnum

from torch import Tensor

from acclimate._core.config import Config
from acclimate._core.evidence import Evidence
from acclimate._core.logits import shares_of, with_shares
from acclimate._core.voting import debiased_vote, relearned, vote_as_it_is

_FEWEST_IN_A_GROUP = 3


class Assumption(StrEnum):
    """What an explanation takes the class shares to be."""

    USUAL = "usual shares"
    MOVED = "moved shares"
    STATED = "stated shares"
    LABELLED = "labels"


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """`chance` is how likely it is, beside the target's other explanations."""

    assumes: Assumption
    probabilities: Tensor
    chance: float = 1.0

    @property
    def shares(self) -> Tensor:
        return shares_of(self.probabilities)


def explain(evidence: Evidence, config: Config) -> list[Hypothesis]:
    """Those that the images do not rule out."""
    usual = relearned(evidence.space, debiased_vote(evidence, config), config)
    if evidence.prior is not None:
        return [Hypothesis(Assumption.STATED, with_shares(usual, evidence.prior))]
    both = [
        Hypothesis(Assumption.USUAL, usual, config.usual_chance),
        Hypothesis(
            Assumption.MOVED,
            relearned(evidence.space, vote_as_it_is(evidence, config), config),
            1 - config.usual_chance,
        ),
    ]
    # Where one labelling's classes are plainly the images' own groups, the other cuts a group in half or merges two.
    silhouette = {each: evidence.space.silhouette(each.probabilities.argmax(1)) for each in both}
    tightest = max(both, key=silhouette.__getitem__)
    # With hardly more images than classes, a few views of one object would pass for a class.
    is_clear = (
        silhouette[tightest] >= config.clear_groups and len(evidence) >= _FEWEST_IN_A_GROUP * evidence.class_count
    )
    return [replace(tightest, chance=1.0)] if is_clear else both


def mixture(hypotheses: list[Hypothesis]) -> Tensor:
    """The class probabilities, with each explanation counting as far as it is likely."""
    first, *others = (each.chance * each.probabilities for each in hypotheses)
    return sum(others, first)
