"""Adopt, keep or unsure, by comparing the explanations of a target."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import torch
from torch import Tensor

from acclimate._core.config import CONFIG, Config
from acclimate._core.estimating import Estimate, best_agreement, estimate, kappas_of, weight_of_labels
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.hypotheses import Assumption, Hypothesis, explain, mixture
from acclimate._core.labels import GaussianProcess, as_sure_as, keeping_rare_classes, with_corrections
from acclimate._core.logits import in_unit_scale
from acclimate._core.scorers import agreement
from acclimate._core.voting import label_spreading, nearness
from acclimate._result import ADOPT, KEEP, POOR, UNSURE

# The share of changed predictions from which it may pay to go below the head.
_LARGE_SHIFT = 1 / 3


class Doubt(StrEnum):
    """Why a labelling that looks better is not adopted."""

    MODEL_GUESSES = "model-guesses"
    OPINIONS_DISAGREE = "opinions-disagree"
    SHARES_MAY_DIFFER = "shares-may-differ"


@dataclass(frozen=True, eq=False)
class Decision:
    """`probabilities` are those to teach.

    Attributes:
        uncertainty: From 0, where the opinions or the labels leave no doubt, to 1 where they agree only by chance.
        is_vetoed: Whether the labels side with the model.
        unaided: Each labelled image's class, as predicted without its own label.
    """

    evidence: Evidence
    config: Config
    hypotheses: list[Hypothesis]
    probabilities: Tensor
    uncertainty: float
    doubts: tuple[Doubt, ...] = ()
    is_vetoed: bool = False
    unaided: Tensor | None = None

    @property
    def predicted(self) -> Tensor:
        return self.probabilities.argmax(1)

    @property
    def outcome(self) -> str:
        return KEEP if not self.is_better(self.predicted) else UNSURE if self.doubts else ADOPT

    def gain(self, predicted: Tensor, rows: Tensor | None = None) -> float:
        """The mean probability of these predictions, less that of the given model's. They are for these `rows`."""
        rows = torch.arange(len(self.evidence)) if rows is None else rows
        beliefs = mixture(self.hypotheses)
        return float((beliefs[rows, predicted] - beliefs[rows, self.evidence.to_beat[rows]]).mean())

    def gain_under(self, hypothesis: Hypothesis) -> float:
        """That of the labelling over the original model, if this explanation is true."""
        rows, beliefs = torch.arange(len(self.evidence)), hypothesis.probabilities
        return float((beliefs[rows, self.predicted] - beliefs[rows, self.evidence.model.logits.argmax(1)]).mean())

    def score(self, predicted: Tensor, rows: Tensor | None = None) -> float:
        """The gain, less what is put down to chance."""
        # A model in service is much like its successor, so the luck of a few rows must not be enough to replace it.
        count = len(self.evidence) if rows is None or self.evidence.serving is None else len(rows)
        return self.gain(predicted, rows=rows) - self.config.noise / math.sqrt(100 * count)

    def is_better(self, predicted: Tensor, rows: Tensor | None = None) -> bool:
        return not self.is_vetoed and self.score(predicted, rows) > 0

    @property
    def is_large_shift(self) -> bool:
        model = self.evidence.model.logits
        return min(agreement(each.probabilities, model) for each in self.hypotheses) <= 1 - _LARGE_SHIFT

    @property
    def rests_on(self) -> Hypothesis | None:
        """The explanation that the labelling needs, if under another it is worse than the model's."""
        gains = {each: self.gain_under(each) for each in self.hypotheses}
        return max(gains, key=gains.__getitem__) if min(gains.values()) < 0 < max(gains.values()) else None

    def estimate(self, predicted: Tensor, rows: Tensor | None = None) -> Estimate:
        rows = torch.arange(len(self.evidence)) if rows is None else rows
        return estimate(predicted, rows, self.hypotheses, self.uncertainty, self.config)

    def is_unreliable(self, accuracy: float, is_adopted: bool) -> bool:
        is_unfounded = any(doubt is not Doubt.SHARES_MAY_DIFFER for doubt in self.doubts)
        return accuracy < POOR or is_unfounded or (is_adopted and (self.rests_on is not None or self._is_one_sided))

    @property
    def _is_one_sided(self) -> bool:
        """Whether it is one opinion's word against the model's, far from home, with no third to say which is right."""
        evidence = self.evidence
        is_unaided = len(evidence.as_they_are) == 2 and not len(evidence.labels) and evidence.prior is None
        return is_unaided and not _is_at_home(evidence, self.config) and 1 - self.uncertainty < POOR


def decide(given: Evidence, config: Config = CONFIG) -> Decision:
    evidence, bulk = given.split_by_bulk()
    hypotheses, kappas = explain(evidence, config), kappas_of(evidence, config)
    probabilities = mixture(hypotheses)
    corroborated = best_agreement(evidence, kappas, probabilities)
    decision = Decision(evidence, config, hypotheses, probabilities, 1 - corroborated)
    decision = replace(decision, doubts=tuple(_doubts(decision, kappas, corroborated)))
    decision = _with_labels(decision) if len(evidence.labels) else decision
    return _with_bulk_labels(decision, bulk) if len(bulk.labels) else decision


def _doubts(decision: Decision, kappas: dict[tuple[Opinion, Opinion], float], corroborated: float) -> Iterator[Doubt]:
    evidence, config = decision.evidence, decision.config
    is_at_home = _is_at_home(evidence, config)
    if _skill(evidence, kappas) < config.least_skill and (nearness(evidence.model, config) or not is_at_home):
        yield Doubt.MODEL_GUESSES
    elif is_at_home:
        return
    elif max([corroborated, *(value**2 for value in kappas.values())]) < config.least_agreement:
        yield Doubt.OPINIONS_DISAGREE
    elif decision.rests_on and not _is_backed(decision):
        yield Doubt.SHARES_MAY_DIFFER


def _is_at_home(evidence: Evidence, config: Config) -> bool:
    """An opinion that is among images like its own needs no second voice, least of all a model's that has left them."""
    return any(nearness(opinion, config) > 1 / 2 for opinion in evidence.opinions[1:])


def _is_backed(decision: Decision) -> bool:
    """By another opinion or, where there is none, by the images' own groups."""
    if others := decision.evidence.as_they_are[1:]:
        return any(_backs(opinion, decision) for opinion in others)
    return decision.evidence.space.silhouette(decision.predicted) >= decision.config.visible_groups


def _skill(evidence: Evidence, kappas: dict[tuple[Opinion, Opinion], float]) -> float:
    """Whether the model knows its classes at all: by its record, or else by the others, or else by its sureness."""
    chance, error = 1 / evidence.class_count, evidence.model.error
    if (accuracy := evidence.source_accuracy if error is None else 1 - error) is not None:
        return (float(accuracy) - chance) / (1 - chance)
    confidence = (float(evidence.model.logits.softmax(1).max(1).values.mean()) - chance) / (1 - chance)
    return max((value for pair, value in kappas.items() if evidence.model in pair), default=confidence**2)


def _backs(opinion: Opinion, decision: Decision) -> bool:
    """Whether an opinion, lean and all, takes the side of the changed predictions against the model's."""
    evidence, config = decision.evidence, decision.config
    said = label_spreading(evidence.space, in_unit_scale(opinion.logits), config).argmax(1)
    model, result = evidence.model.logits.argmax(1), decision.predicted
    return bool((said == result).sum() - (said == model).sum() > config.least_backing * (result != model).sum())


def _with_labels(without: Decision) -> Decision:
    """Labels weigh the explanations and correct them, which leaves one. A few do not yet settle the doubts."""
    evidence, config = without.evidence, without.config
    rows, labels, corrector = evidence.label_rows, evidence.labels, corrector_for(without)
    corrected, unaided = corrector.corrected(rows, labels), corrector.unaided_scores(rows, labels).argmax(1)
    # The model in service may have been taught these labels, so it is credited only where its original is right too.
    was_right = (evidence.model.logits[rows].argmax(1) == labels) & (evidence.to_beat[rows] == labels)
    is_right = unaided == labels
    won, lost = int((is_right & ~was_right).sum()), int((was_right & ~is_right).sum())
    # A sign test, at two standard errors.
    is_clear, is_enough = abs(won - lost) > 2 * math.sqrt(won + lost), len(labels) >= config.enough_labels
    is_contradicted = lost > 0 or bool((without.predicted[rows] != labels).any())
    is_vetoed = (is_clear and lost > won) or (is_enough and is_contradicted and bool(was_right.all()))
    settled = 1.0 if is_clear or is_enough else weight_of_labels(evidence, config)
    others = [replace(each, chance=each.chance * (1 - settled)) for each in without.hypotheses if settled < 1]
    return replace(
        without,
        hypotheses=[Hypothesis(Assumption.LABELLED, corrected, settled), *others],
        probabilities=keeping_rare_classes(evidence, corrected, config),
        uncertainty=without.uncertainty * (1 - weight_of_labels(evidence, config) / 2),
        doubts=() if settled == 1 else without.doubts,
        is_vetoed=is_vetoed,
        unaided=unaided,
    )


def _with_bulk_labels(without: Decision, bulk: Evidence) -> Decision:
    """The user chose these images, often for being wrong, so they correct their look-alikes and vouch for nothing."""
    config = without.config
    hypotheses = [
        replace(each, probabilities=as_sure_as(with_corrections(each.probabilities, bulk, config), each.probabilities))
        for each in without.hypotheses
    ]
    decision = replace(
        without, hypotheses=hypotheses, probabilities=with_corrections(without.probabilities, bulk, config)
    )
    is_changed = decision.predicted != bulk.to_beat
    # If the user made most of the changes, the result is better even if all the others are wrong.
    is_proved = 2 * is_changed[bulk.label_rows.unique()].sum() > is_changed.sum()
    return replace(decision, doubts=(), is_vetoed=False) if is_proved else decision


def corrector_for(decision: Decision) -> GaussianProcess:
    """Labels start from what would have been taught without them."""
    labellings = [decision.probabilities, *(each.probabilities for each in decision.hypotheses)]
    return GaussianProcess(decision.evidence, labellings, decision.config)
