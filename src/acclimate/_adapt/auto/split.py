"""Which rows `auto` sets aside: those of no known class, and those that no student is trained on."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from acclimate._adapt.auto.gathering import FEWEST_IMAGES, SiteEvidence
from acclimate._adapt.auto.head import FrozenBackbone, WeightedTargets
from acclimate._adapt.auto.rejecting import with_unknown_output
from acclimate._analysis.checks import held_out_sample
from acclimate._core.unknown import find_unknowns
from acclimate._models.classifier import Classifier
from acclimate._models.sample import NO_CLASS


@dataclass(frozen=True)
class RowSplit:
    """The part that each of a site's rows plays. The masks are over all the rows.

    Attributes:
        is_unknown: Whether it is learned as of no class. Without `--unknown`, only a label makes it so.
        is_clearly_unknown: Whether it is plainly of no known class, with `--unknown` or without.
        known: The rows that the decision is made of.
        is_held: Whether it is held out of training, so that the check and the estimates are of the model itself.
        checked: The hashes of those of today's images that the check may use.
    """

    is_unknown: Tensor
    is_clearly_unknown: Tensor
    known: Tensor
    is_held: Tensor
    checked: frozenset[bytes]

    @classmethod
    def of(cls, gathered: SiteEvidence) -> "RowSplit":
        evidence = gathered.evidence
        unknowns = find_unknowns(evidence)
        if gathered.context.spec.unknown:
            is_unknown = unknowns.rejected
        else:
            is_unknown = torch.zeros(len(evidence), dtype=torch.bool).index_fill(0, evidence.unknown_rows, True)
        is_held, checked = _hold_out(gathered)
        return cls(is_unknown, unknowns.clear, _known_rows(gathered, is_unknown), is_held, checked)

    @property
    def held_out(self) -> Tensor:
        """The rows to judge a student on, as places in `known`."""
        rows = self.is_held[self.known].nonzero()[:, 0]
        # Where the user has labelled every image, those must serve for the estimates too.
        return rows if len(rows) else torch.arange(len(self.known))

    def for_all_rows(self, targets: WeightedTargets) -> WeightedTargets:
        """The targets of the `known` rows, with every other row as of no class."""
        classes = torch.full((len(self.is_unknown),), NO_CLASS).index_copy(0, self.known, targets.classes)
        weights = (~self.is_held).float().index_copy(0, self.known, targets.weights)
        return WeightedTargets(classes, weights)

    def with_unknown_if_asked(self, backbone: FrozenBackbone, classifier: Classifier) -> Classifier:
        """The classifier with an output for `(unknown)`, if the run is to have one. The backbone has all the rows."""
        if not backbone.context.spec.unknown:
            return classifier
        return with_unknown_output(backbone, classifier, self.is_unknown, ~self.is_held)


def _known_rows(gathered: SiteEvidence, is_unknown: Tensor) -> Tensor:
    """The rows that are not unknown, or all of them if too few would be left, or none of today's."""
    known = (~is_unknown).nonzero()[:, 0]
    if len(known) >= FEWEST_IMAGES and known[0] < len(gathered.context.data.target):
        return known
    return torch.arange(len(is_unknown))


def _hold_out(gathered: SiteEvidence) -> tuple[Tensor, frozenset[bytes]]:
    """`is_held` and `checked`, for a random sample of today's images and of all the site's. A scene goes whole."""
    evidence = gathered.evidence
    images = gathered.images
    todays = held_out_sample(images.hash_array)
    drawn = gathered.all_rows.numpy()[[*todays, *held_out_sample(gathered.all_hashes)]]
    labelled = {*evidence.label_rows.tolist(), *evidence.unknown_rows.tolist()}
    unlabelled = [row for row in dict.fromkeys(drawn.tolist()) if row not in labelled]
    is_held = torch.zeros(len(evidence), dtype=torch.bool)
    # Where many frames are of one scene, the sample may touch every scene.
    is_held[unlabelled[: math.ceil(len(evidence) / 3)]] = True

    earlier = gathered.context.site.sample
    trained_on = {earlier.hashes[row] for row in np.flatnonzero(earlier.weights > 0)}
    checked = {images.hashes[place] for place in todays if is_held[gathered.rows[place]]}
    return is_held, frozenset(checked - trained_on)
