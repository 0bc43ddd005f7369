"""SHOT: source hypothesis transfer."""

from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from acclimate._engine.component import BaseOptions, Capability, Epoch, Paper, Setup, Step
from acclimate._methods.pseudo_labels import PseudoLabelMethod
from acclimate.losses import Diversity, Entropy


class SHOT(PseudoLabelMethod):
    """Confident and diverse predictions, plus labels from class centroids, with the head frozen.

    Source hypothesis transfer: `H(p) + diversity · KL(p̄ ‖ prior) + label_weight · CE(p, ŷ)`, for the batch's mean
    prediction `p̄` and the labels `ŷ` of `centroid_labels`, which are made anew for each epoch. The authors' programs
    for SHOT with ELR double the diversity term. Here its weight stays, so that a comparison shows ELR's part alone.
    """

    name = "shot"
    paper = "Liang et al., Do We Really Need to Access the Source Data?, ICML 2020"
    provides = frozenset({Capability.DIVERSITY})
    freezes_head = True

    class Options(BaseOptions):
        label_weight: NonNegativeFloat = 0.3
        """The weight of the cross-entropy to centroid labels."""
        diversity: NonNegativeFloat = 1.0
        """The weight of the diversity term."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.label_weight = options.label_weight
        self.entropy = Entropy()
        self.diversity = Diversity(setup.prior)

    @classmethod
    def paper_settings(cls, options: Any, paper: Paper) -> dict[str, Any]:
        return {
            "loop.epochs": paper.pick(35, 40, 30, 40),
            "elr.beta": paper.pick(0.7, 0.6, 0.6, 0.7),
            "elr.weight": paper.pick(1, 3, 25, 7),
        }

    def refresh(self, epoch: Epoch) -> None:
        self.labels.copy_(centroid_labels(epoch.target.features, epoch.target.probabilities))

    def losses(self, step: Step) -> dict[str, Tensor]:
        logits = step.target.logits
        diversity = self.options.diversity * self.diversity(logits)
        return super().losses(step) | {"entropy": self.entropy(logits), "diversity": diversity}


def centroid_labels(features: Tensor, probabilities: Tensor) -> Tensor:
    """SHOT's pseudo-labels: two rounds of k-means by cosine similarity.

    They start from the centroids that the probabilities weight. A class that no image has stays empty.
    """
    unit = functional.normalize(functional.pad(features, (0, 1), value=1.0))
    membership = probabilities
    labels = probabilities.argmax(1)
    for _ in range(2):
        absent = torch.bincount(labels, minlength=probabilities.shape[1]) == 0
        similarity = unit @ functional.normalize(membership.T @ unit).T
        labels = similarity.masked_fill_(absent, -torch.inf).argmax(1)
        membership = torch.zeros_like(probabilities).scatter_(1, labels[:, None], 1.0)
    return labels
