"""Step two: opinions, combined and regrouped into candidates."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from acclimate._auto import regroup
from acclimate._auto.logits import debiased, softened, tempered, with_shares
from acclimate._auto.pool import MODEL, Pool
from acclimate._auto.rule import RULE, Rule
from acclimate._auto.vote import vote

VOTE, LABELS = "vote", "labels"
_DESCRIPTIONS = {
    "neighbours": "Very similar images share their predictions. Assumes nothing about class shares.",
    "estimated groups": "Gathers the images into classes, and estimates each one's share.",
    "balanced groups": "Gathers the images into classes, with a vote from SHOT and AaD. Assumes all are common.",
    "debiased": "Takes away the model's lean towards some classes on these images. Assumes all are common.",
    "shot+elr": "A short run of SHOT with ELR, then similar images share predictions. Assumes all classes are common.",
    "aad+elr": "The same, with AaD.",
    VOTE: "Weighs the opinions together, and each image also hears those that look like it.",
    "vote in groups": "The vote, gathered into tight groups.",
    LABELS: "Weighs the others by how well they agree with your labels, and spreads what those correct.",
}
_ASSUME_SHARES = ("balanced groups", "debiased", "shot+elr", "aad+elr")


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    probabilities: Tensor

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self.name]

    @property
    def assumes_shares(self) -> bool:
        return self.name in _ASSUME_SHARES

    @property
    def predicted(self) -> Tensor:
        return self.probabilities.argmax(1)


def propose(pool: Pool, rule: Rule = RULE) -> list[Candidate]:
    def bound(probabilities: Tensor) -> Tensor:
        return probabilities if pool.prior is None else with_shares(probabilities, pool.prior)

    return [Candidate(name, bound(beliefs)) for name, beliefs in _labellings(pool, rule)]


def _labellings(pool: Pool, rule: Rule) -> Iterator[tuple[str, Tensor]]:
    space, source = pool.space, tempered(pool.soundest(MODEL))
    runs = {name: pool.soundest(name).softmax(1) for name in ("shot", "aad") if pool.has(name)}
    yield "neighbours", space.close_graph.spread(source)
    yield "estimated groups", space.fine_graph.spread(regroup.estimated_groups(space, source))
    yield "balanced groups", regroup.balanced_groups(space, source, sum(runs.values(), 0 * source) / 2)
    yield "debiased", regroup.relearned(space, debiased(pool.soundest(MODEL)), rule)
    yield from ((f"{name}+elr", space.wide_graph.spread(beliefs, 0.7)) for name, beliefs in runs.items())
    if pool.has_second_opinion or pool.prior is not None:
        logits = vote(pool, rule)
        voted = regroup.relearned(space, logits, rule)
        yield VOTE, voted
        grouped = regroup.centroids(space.whitened, softened(logits), voted, sharpness=10, share_weight=0)
        yield "vote in groups", space.fine_graph.spread(grouped, rule.neighbour_share)
