"""Which rows `auto` sets aside: those of no known class, and those that no student is trained on."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from acclimate._adapt.auto.gathering import FEWEST_IMAGES, SiteEvidence
from acclimate._adapt.auto.head import FrozenBackbone, WeightedTargets
from acclimate._adapt.auto.rejecting import with_unknown_output
from acclimate._analysis.checks import MOST_HELD_SHARE, held_out_sample
from acclimate._core.unknown import find_unknowns
from acclimate._data.images import Images
from acclimate._data.labels.target_labels import by_hash
from acclimate._groups import groups_of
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
    def of(cls, gathered: SiteEvidence, target: Images) -> "RowSplit":
        evidence = gathered.evidence
        unknowns = find_unknowns(evidence)
        if gathered.context.spec.unknown:
            is_unknown = unknowns.rejected
        else:
            is_unknown = torch.zeros(len(evidence), dtype=torch.bool).index_fill(0, evidence.unknown_rows, True)
        is_held, checked = _hold_out(gathered, target.has_few_groups)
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


def _hold_out(gathered: SiteEvidence, is_cut: bool) -> tuple[Tensor, frozenset[bytes]]:
    """`is_held` and `checked`, for a random sample of today's images and of all the site's.

    A scene goes whole, and so does a group. `is_cut` says that the groups are stretches, and not whole clips.
    """
    evidence = gathered.evidence
    images = gathered.images
    groups = groups_of(gathered.all_group_keys, is_cut)
    todays = held_out_sample(images.hash_array, groups[: len(images)])
    rows_of = _unlabelled_rows(gathered, groups, is_cut)
    held_rows: set[int] = set()
    held_groups = set()
    for group in dict.fromkeys(groups[[*todays, *held_out_sample(gathered.all_hashes, groups)]].tolist()):
        if group not in rows_of:
            continue
        new = rows_of[group] - held_rows
        # Where many frames are of one scene, the sample may touch every scene.
        has_room = len(held_rows) < len(evidence) / 3 and len(held_rows) + len(new) <= MOST_HELD_SHARE * len(evidence)
        if has_room or not new:
            held_rows |= new
            held_groups.add(group)
    is_held = torch.zeros(len(evidence), dtype=torch.bool)
    is_held[list(held_rows)] = True

    earlier = gathered.context.site.sample
    was_trained = (earlier.weights > 0).numpy()
    taught = {earlier.hashes[row] for row in np.flatnonzero(was_trained)}
    earlier_groups = groups_of(earlier.group_keys, is_cut)[was_trained]
    held_groups -= set(earlier_groups[earlier_groups >= 0].tolist())
    checked = {
        images.hashes[place] for place in todays if groups[place] in held_groups and is_held[gathered.rows[place]]
    }
    return is_held, frozenset(checked - taught)


def _unlabelled_rows(gathered: SiteEvidence, groups: np.ndarray, is_cut: bool) -> dict[int, set[int]]:
    """The rows that holding out each group takes. A group that has a labelled image is taught, and is left out.

    A scene that recurs in several groups goes with that of the image which stands for it.
    """
    evidence = gathered.evidence
    context = gathered.context
    labelled_rows = {*evidence.label_rows.tolist(), *evidence.unknown_rows.tolist()}
    rows_of = defaultdict(set)
    for row, group in enumerate(groups_of(context.group_keys, is_cut).tolist()):
        if group >= 0:
            rows_of[group].add(row)
    for row, group in zip(gathered.all_rows.tolist(), groups.tolist(), strict=True):
        if group < 0:
            rows_of[group].add(row)
    labels = {*context.site.labels, *by_hash(context.site_labels)}
    taught = {group for key, group in zip(gathered.all_hashes, groups.tolist(), strict=True) if bytes(key) in labels}
    return {group: rows_of[group] - labelled_rows for group in set(groups.tolist()) if group < 0 or group not in taught}
