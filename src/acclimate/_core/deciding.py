"""The rule of `auto`: adopt a new labelling, keep the given model, or be unsure."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum

import torch
from torch import Tensor

from acclimate._core.config import CONFIG, Config
from acclimate._core.estimating import Estimate, Kappas, best_agreement, estimate, kappas_of, weight_of_labels
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.hypotheses import Assumption, Hypothesis, hypotheses_of, mixture
from acclimate._core.labels import GaussianProcess, as_sure_as, keeping_rare_classes, with_corrections
from acclimate._core.logits import in_unit_scale
from acclimate._core.space import agreement
from acclimate._core.voting import label_spreading, nearness
from acclimate._result import ADOPT, KEEP, POOR, UNSURE

# The share of changed predictions from which it may pay to go below the head.
_LARGE_SHIFT = 1 / 3


class Doubt(StrEnum):
    """Why a labelling that looks better is not adopted. The last two do not apply near the source.

    MODEL_GUESSES: its `_skill` is under a quarter.
    OPINIONS_DISAGREE: no two reach a Cohen's kappa of 0.1, which is squared for two that read the same features.
    SHARES_MAY_DIFFER: it loses under one hypothesis, and no other opinion backs a net fifth of its changes.
    """

    MODEL_GUESSES = "model-guesses"
    OPINIONS_DISAGREE = "opinions-disagree"
    SHARES_MAY_DIFFER = "shares-may-differ"


@dataclass(frozen=True, eq=False)
class Decision:
    """The best labelling of a target, and whether to adopt it. It also judges any other predictions for the target.

    A method that takes `predicted` and `rows` judges the classes that are predicted for those rows, or else for all.

    Attributes:
        probabilities: The labelling, which a model is to be fitted to.
        uncertainty: From 0, where the opinions or the labels leave no doubt, to 1 where they agree only by chance.
        is_vetoed: Whether the labels side with the model.
        out_of_fold: Each labelled image's class, as predicted without its own label.
    """

    evidence: Evidence
    config: Config
    hypotheses: list[Hypothesis]
    probabilities: Tensor
    uncertainty: float
    doubts: tuple[Doubt, ...] = ()
    is_vetoed: bool = False
    out_of_fold: Tensor | None = None

    @property
    def predicted(self) -> Tensor:
        return self.probabilities.argmax(1)

    @property
    def outcome(self) -> str:
        if not self.is_better(self.predicted):
            return KEEP
        return UNSURE if self.doubts else ADOPT

    @property
    def is_trusted(self) -> bool:
        """Whether nothing speaks against the labelling, be it better than the model or not."""
        return not (self.doubts or self.is_vetoed)

    def gain(self, predicted: Tensor, rows: Tensor | None = None) -> float:
        """The mean probability of these predictions, less that of the given model's."""
        rows = torch.arange(len(self.evidence)) if rows is None else rows
        beliefs = mixture(self.hypotheses)
        return float((beliefs[rows, predicted] - beliefs[rows, self.evidence.to_beat[rows]]).mean())

    def gain_under(self, hypothesis: Hypothesis) -> float:
        """The labelling's gain over the original model, if this hypothesis is true."""
        rows = torch.arange(len(self.evidence))
        beliefs = hypothesis.probabilities
        return float((beliefs[rows, self.predicted] - beliefs[rows, self.evidence.model.logits.argmax(1)]).mean())

    def score(self, predicted: Tensor, rows: Tensor | None = None) -> float:
        """The gain, less the `0.2 / √N` that is put down to chance among N rows."""
        count = len(self.evidence)
        if rows is not None and self.evidence.serving is not None:
            # A model in service is much like its successor, so the luck of a few rows must not be enough to replace it.
            count = len(rows)
        return self.gain(predicted, rows) - self.config.noise / math.sqrt(100 * count)

    def is_better(self, predicted: Tensor, rows: Tensor | None = None) -> bool:
        """Whether these predictions beat the given model's by more than chance."""
        return not self.is_vetoed and self.score(predicted, rows) > 0

    @property
    def is_large_shift(self) -> bool:
        """Whether some hypothesis changes many of the original model's predictions."""
        model = self.evidence.model.logits
        return min(agreement(hypothesis.probabilities, model) for hypothesis in self.hypotheses) <= 1 - _LARGE_SHIFT

    @property
    def rests_on(self) -> Hypothesis | None:
        """The hypothesis that the labelling needs, if under another it is worse than the model's."""
        gains = {hypothesis: self.gain_under(hypothesis) for hypothesis in self.hypotheses}
        if min(gains.values()) < 0 < max(gains.values()):
            return max(gains, key=gains.__getitem__)
        return None

    def estimate(self, predicted: Tensor, rows: Tensor | None = None) -> Estimate:
        """The estimated accuracy of these predictions."""
        rows = torch.arange(len(self.evidence)) if rows is None else rows
        return estimate(predicted, rows, self.hypotheses, self.uncertainty, self.config)

    def is_unreliable(self, accuracy: float, is_adopted: bool) -> bool:
        """Whether to warn the user of the model that is handed over, which has this estimated accuracy."""
        is_unfounded = any(doubt is not Doubt.SHARES_MAY_DIFFER for doubt in self.doubts)
        if accuracy < POOR or is_unfounded:
            return True
        return is_adopted and (self.rests_on is not None or self._is_one_sided)

    @property
    def _is_one_sided(self) -> bool:
        """Whether it is one opinion's word against the model's, far from the source, with nothing to settle it."""
        evidence = self.evidence
        if len(evidence.raw_opinions) != 2 or len(evidence.labels) or evidence.prior is not None:
            return False
        return not _is_near_source(evidence, self.config) and 1 - self.uncertainty < POOR


def decide(evidence: Evidence, config: Config = CONFIG) -> Decision:
    """Find the best labelling of a target, and judge whether it is better than the given model's predictions.

    The opinions alone make a first decision. The labels that were asked for then correct it, and last those in bulk.
    """
    if evidence.class_count == 1:
        # A detector's only class leaves nothing to decide.
        certain = torch.ones(len(evidence), 1)
        return Decision(evidence, config, [Hypothesis(Assumption.USUAL, certain)], certain, uncertainty=0)
    asked_for, bulk = evidence.split_by_bulk()
    decision = _from_opinions(asked_for, config)
    if len(asked_for.labels):
        decision = _with_labels(decision)
    if len(bulk.labels):
        decision = _with_bulk_labels(decision, bulk)
    return decision


def _from_opinions(evidence: Evidence, config: Config) -> Decision:
    """The mixture of the hypotheses' labellings, which is as certain as the opinions agree."""
    hypotheses = hypotheses_of(evidence, config)
    probabilities = mixture(hypotheses)
    kappas = kappas_of(evidence, config)
    best_kappa = best_agreement(evidence, kappas, probabilities)
    decision = Decision(evidence, config, hypotheses, probabilities, uncertainty=1 - best_kappa)
    doubt = _doubt(decision, kappas, best_kappa)
    return replace(decision, doubts=(doubt,)) if doubt else decision


def _doubt(decision: Decision, kappas: Kappas, best_kappa: float) -> Doubt | None:
    """The first reason not to act on the labelling, if there is any."""
    evidence = decision.evidence
    config = decision.config
    is_near_source = _is_near_source(evidence, config)
    if _skill(evidence, kappas) < config.least_skill and (nearness(evidence.model, config) or not is_near_source):
        return Doubt.MODEL_GUESSES
    if is_near_source:
        return None
    if max([best_kappa, *(value**2 for value in kappas.values())]) < config.least_agreement:
        return Doubt.OPINIONS_DISAGREE
    if decision.rests_on and not _is_backed(decision):
        return Doubt.SHARES_MAY_DIFFER
    return None


def _is_near_source(evidence: Evidence, config: Config) -> bool:
    """Whether an opinion other than the model's is among images like its own.

    It then needs no second voice, least of all that of a model which has left those images.
    """
    return any(nearness(opinion, config) > 1 / 2 for opinion in evidence.opinions[1:])


def _skill(evidence: Evidence, kappas: Kappas) -> float:
    """How well the model knows its classes, from 0 for chance to 1.

    That goes by its accuracy on the source, or else by its agreement with the others, or else by its confidence.
    """
    model = evidence.model
    chance = 1 / evidence.class_count

    def above_chance(accuracy: float) -> float:
        return (accuracy - chance) / (1 - chance)

    if model.error is not None:
        return above_chance(1 - model.error)
    if evidence.source_accuracy is not None:
        return above_chance(float(evidence.source_accuracy))
    with_others = [value for pair, value in kappas.items() if model in pair]
    if with_others:
        return max(with_others)
    return above_chance(float(model.logits.softmax(1).max(1).values.mean())) ** 2


def _is_backed(decision: Decision) -> bool:
    """Whether another opinion backs the labelling or, where there is none, the images' own groups do."""
    evidence = decision.evidence
    if evidence.has_second_opinion:
        return any(_backs(opinion, decision) for opinion in evidence.raw_opinions[1:])
    return evidence.space.silhouette(decision.predicted) >= decision.config.visible_groups


def _backs(opinion: Opinion, decision: Decision) -> bool:
    """Whether an opinion, bias and all, takes the side of the changed predictions against the model's."""
    evidence = decision.evidence
    by_opinion = label_spreading(evidence.space, in_unit_scale(opinion.logits), decision.config).argmax(1)
    by_model = evidence.model.logits.argmax(1)
    net_backing = (by_opinion == decision.predicted).sum() - (by_opinion == by_model).sum()
    changed = (decision.predicted != by_model).sum()
    return bool(net_backing > decision.config.least_backing * changed)


def _with_labels(decision: Decision) -> Decision:
    """Correct a decision by the labels, whose labelling becomes the first hypothesis.

    Enough labels, or a clear result, leave that as the only one and settle the doubts. Labels may also veto it.
    """
    evidence = decision.evidence
    config = decision.config
    rows = evidence.label_rows
    labels = evidence.labels
    process = label_regression(decision)
    corrected = process.corrected(rows, labels)
    out_of_fold = process.out_of_fold_scores(rows, labels).argmax(1)

    # The model in service may have been fitted to these labels, so it is credited only where its original is right too.
    was_right = (evidence.model.logits[rows].argmax(1) == labels) & (evidence.to_beat[rows] == labels)
    is_right = out_of_fold == labels
    won = int((is_right & ~was_right).sum())
    lost = int((was_right & ~is_right).sum())
    # A sign test, at two standard errors.
    is_clear = abs(won - lost) > 2 * math.sqrt(won + lost)
    is_enough = len(labels) >= config.enough_labels
    is_contradicted = lost > 0 or bool((decision.predicted[rows] != labels).any())
    is_vetoed = (is_clear and lost > won) or (is_enough and is_contradicted and bool(was_right.all()))

    weight = weight_of_labels(evidence, config)
    if is_clear or is_enough:
        hypotheses = [Hypothesis(Assumption.LABELLED, corrected)]
        decision = replace(decision, doubts=())
    else:
        hypotheses = [Hypothesis(Assumption.LABELLED, corrected, weight)]
        hypotheses += [replace(other, chance=other.chance * (1 - weight)) for other in decision.hypotheses]
    return replace(
        decision,
        hypotheses=hypotheses,
        probabilities=keeping_rare_classes(evidence, corrected, config),
        uncertainty=decision.uncertainty * (1 - weight / 2),
        is_vetoed=is_vetoed,
        out_of_fold=out_of_fold,
    )


def _with_bulk_labels(decision: Decision, bulk: Evidence) -> Decision:
    """Correct a decision by the labels in bulk.

    The user chose these images, often for being wrong, so they correct their look-alikes and vouch for nothing.
    """
    hypotheses = []
    for hypothesis in decision.hypotheses:
        corrected = with_corrections(hypothesis.probabilities, bulk, decision.config)
        hypotheses.append(replace(hypothesis, probabilities=as_sure_as(corrected, hypothesis.probabilities)))
    probabilities = with_corrections(decision.probabilities, bulk, decision.config)
    decision = replace(decision, hypotheses=hypotheses, probabilities=probabilities)

    is_changed = decision.predicted != bulk.to_beat
    # If the user made most of the changes, the result is better even if all the others are wrong.
    if 2 * is_changed[bulk.label_rows.unique()].sum() > is_changed.sum():
        return replace(decision, doubts=(), is_vetoed=False)
    return decision


def label_regression(decision: Decision) -> GaussianProcess:
    """The regression on the labels, which starts from the labellings of a decision that was made without them."""
    labellings = [decision.probabilities, *(hypothesis.probabilities for hypothesis in decision.hypotheses)]
    return GaussianProcess(decision.evidence, labellings, decision.config)
