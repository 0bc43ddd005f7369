"""Hypotheses about a target's class shares. Unlabelled images often cannot tell a shift from a change in those."""

from dataclasses import dataclass, replace
from enum import StrEnum

from torch import Tensor

from acclimate._core.config import Config
from acclimate._core.evidence import Evidence
from acclimate._core.logits import shares_of, with_shares
from acclimate._core.voting import debiased_vote, raw_vote, refined_labelling

_FEWEST_IN_A_GROUP = 3


class Assumption(StrEnum):
    """What a hypothesis takes the class shares to be. The values are stored, and shown as the names of candidates."""

    USUAL = "usual shares"
    MOVED = "moved shares"
    STATED = "stated shares"
    LABELLED = "labels"


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """An assumption about the class shares, the labelling that follows, and its `chance` beside the others."""

    assumes: Assumption
    probabilities: Tensor
    chance: float = 1.0

    @property
    def predicted(self) -> Tensor:
        return self.probabilities.argmax(1)

    @property
    def shares(self) -> Tensor:
        return shares_of(self.probabilities)


def hypotheses_of(evidence: Evidence, config: Config) -> list[Hypothesis]:
    """The hypotheses that the images do not rule out: the usual shares, moved shares, or else the user's prior."""
    space = evidence.space
    if_usual = refined_labelling(space, debiased_vote(evidence, config), config)
    if evidence.prior is not None:
        return [Hypothesis(Assumption.STATED, with_shares(if_usual, evidence.prior))]
    if_moved = refined_labelling(space, raw_vote(evidence, config), config)
    both = [
        Hypothesis(Assumption.USUAL, if_usual, config.usual_chance),
        Hypothesis(Assumption.MOVED, if_moved, 1 - config.usual_chance),
    ]

    # Where one labelling's classes are plainly the images' own groups, the other cuts a group in half or merges two.
    silhouettes = {hypothesis: space.silhouette(hypothesis.predicted) for hypothesis in both}
    tightest = max(both, key=silhouettes.__getitem__)
    # With hardly more images than classes, a few views of one object would pass for a class.
    has_enough_images = len(evidence) >= _FEWEST_IN_A_GROUP * evidence.class_count
    if has_enough_images and silhouettes[tightest] >= config.clear_groups:
        return [replace(tightest, chance=1.0)]
    return both


def mixture(hypotheses: list[Hypothesis]) -> Tensor:
    """The mean of the hypotheses' labellings, weighted by their chances: at first `0.8 · usual + 0.2 · moved`."""
    weighted = [hypothesis.chance * hypothesis.probabilities for hypothesis in hypotheses]
    return sum(weighted[1:], weighted[0])
