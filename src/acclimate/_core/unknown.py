"""Open-set rejection: which rows are of no known class. This is our own heuristic.

It goes by each row's *typicality*: how like a known class it is, where 1 is as like as the target's better images.
`benchmarks/unknown_constants.py` sets the main constants with one data set left out.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._core.config import CONFIG
from acclimate._core.deciding import decide
from acclimate._core.estimating import weight_of_labels
from acclimate._core.evidence import Evidence
from acclimate._core.false_boxes import false_chance
from acclimate._core.logits import in_unit_scale
from acclimate._core.space import Space
from acclimate._core.voting import debiased_vote, label_spreading
from acclimate._models.profile import origin_of

# The typicality under which an image is of no known class.
_LEAST_TYPICALITY = 0.35
# How much of its typicality an image loses if the vote on it is wholly unsure.
_DOUBT = 0.25
# Any target has about this share of odd images of known classes. A share beyond it raises the threshold.
_ODD_SHARE = 0.1
_MOST_THRESHOLD = 0.6
# Where no image is clearly unknown, this share of the worst may go, if their typicality is under this.
_DOUBTFUL_SHARE = 0.035
_DOUBTFUL_TYPICALITY = 0.7
# The least typicality of an image that the user gave a class.
_LABELLED_TYPICALITY = 0.9
# Of the kernel that carries a label to similar images.
_SHARPNESS = 2.0
_NOISE = 0.2
# So many labels of a new class ask an image to be half as like them as they are to each other.
_EXAMPLES_FOR_HALF = 4


@dataclass(frozen=True)
class Unknowns:
    """Masks of the rows that are of no known class. `rejected` holds the `clear` ones, and a few doubtful ones."""

    clear: Tensor
    rejected: Tensor


def find_unknowns(evidence: Evidence) -> Unknowns:
    """The rows whose typicality is under a threshold, which rises with the signs that there are unknowns.

    Among boxes, the false ones take their place as soon as any is known.
    """
    dropped = evidence.dropped
    if dropped is not None and (len(evidence.unknown_rows) or dropped.any() or evidence.class_count == 1):
        is_false = false_chance(evidence) > 1 / 2
        return Unknowns(clear=is_false, rejected=is_false)
    typicality = torch.maximum(typicality_of(evidence), _typicality_in_new_classes(evidence))
    typicality = _with_labels(evidence, typicality)
    poor_share = float((typicality < _LEAST_TYPICALITY + 0.1).float().mean())
    threshold = min(_MOST_THRESHOLD, _LEAST_TYPICALITY + max(0.0, poor_share - _ODD_SHARE))
    if len(evidence.unknown_rows):
        # The user says that there are unknowns, and each label of a class shields its look-alikes from a stricter bar.
        asked_for, _ = evidence.split_by_bulk()
        threshold += weight_of_labels(asked_for, CONFIG) * (_MOST_THRESHOLD - threshold)
    doubtful = min(_DOUBTFUL_TYPICALITY, float(typicality.quantile(_DOUBTFUL_SHARE, interpolation="lower")))
    return Unknowns(clear=typicality < threshold, rejected=typicality < max(threshold, doubtful))


def unknown_chance(evidence: Evidence, typicality: Tensor) -> Tensor:
    """Each row's chance of being of no known class, from the labels and from what `typicality_of` gave."""
    return (1 - _with_labels(evidence, typicality) / _LABELLED_TYPICALITY).clamp(0, 1)


def typicality_of(evidence: Evidence) -> Tensor:
    """Each row's typicality, averaged with its neighbours', before any label corrects it."""
    space = evidence.space
    logits = in_unit_scale(debiased_vote(evidence, CONFIG))
    predicted = label_spreading(space, logits, CONFIG).argmax(1)
    confidence = space.averaged(logits.max(1).values)
    to_source = None if evidence.likeness is None else space.averaged(evidence.likeness)

    rank = confidence if to_source is None else to_source
    # An image that the user says is of no class must not stand for one.
    rank = rank.index_fill(0, evidence.unknown_rows, -torch.inf)
    likeness = _likeness_to_classes(space, predicted, rank)
    if to_source is not None:
        likeness = (likeness + 2 * to_source) / 3
    doubt = (1 - confidence / confidence.quantile(0.8).clamp_min(1e-6)).clamp_min(0)
    return likeness / likeness.quantile(0.75).clamp_min(1e-6) * (1 - _DOUBT * doubt)


def _likeness_to_classes(space: Space, predicted: Tensor, rank: Tensor) -> Tensor:
    """The cosine to the nearest class centre, which is the mean of the half of a class that has the higher `rank`.

    The shift makes all images less like the source, but not less like the surer half of their own class.
    """
    unit = functional.normalize(space.features - origin_of(space.features))
    centres = []
    for label in predicted.unique():
        is_member = predicted == label
        centres.append(unit[is_member & (rank >= rank[is_member].median())].mean(0))
    cosines = unit @ functional.normalize(torch.stack(centres)).T
    return space.averaged(cosines.max(1).values)


def _typicality_in_new_classes(evidence: Evidence) -> Tensor:
    """Each row's typicality in the classes that have labels but are never predicted.

    Such a class looks like none of the source's, so its labels say what is typical. Being the likeliest class is not
    enough, since it is that for every other kind of stranger too.
    """
    source = next((opinion for opinion in evidence.opinions if opinion.name == "profile"), evidence.model)
    new_classes = evidence.labels[~torch.isin(evidence.labels, source.logits.argmax(1))].unique()
    if not len(new_classes):
        return torch.full((len(evidence),), -torch.inf)
    probabilities = decide(evidence).probabilities
    likenesses = [_likeness_to(evidence, evidence.label_rows[evidence.labels == label]) for label in new_classes]
    return (probabilities[:, new_classes] * torch.stack(likenesses, 1)).sum(1)


def _likeness_to(evidence: Evidence, examples: Tensor) -> Tensor:
    """How like these rows each row is, from 0 to 1, where 1 is as like as a typical one of them is to the others."""
    similarities = evidence.space.smoothed @ evidence.space.smoothed[examples].T
    count = len(examples)
    typical = (similarities[examples].fill_diagonal_(0).sum(1) / max(1, count - 1)).median()
    # A few examples show only a part of how their class varies, so they ask for less.
    enough = typical * count / (count + _EXAMPLES_FOR_HALF)
    return (similarities.mean(1) / enough.clamp_min(1e-6)).clamp(0, 1)


def _with_labels(evidence: Evidence, typicality: Tensor) -> Tensor:
    """Correct the typicality by the labels. Kernel ridge regression carries each correction to similar images."""
    rows = torch.cat([evidence.label_rows, evidence.unknown_rows])
    if not len(rows):
        return typicality
    of_known = typicality[evidence.label_rows].clamp_min(_LABELLED_TYPICALITY)
    of_unknown = typicality[evidence.unknown_rows].clamp_max(0.0)
    wanted = torch.cat([of_known, of_unknown])
    cosines = evidence.space.smoothed @ evidence.space.smoothed[rows].T
    # It is zero between unrelated images, or many labels of one kind would move every row.
    kernel = torch.exp(_SHARPNESS * (cosines - 1)) - math.exp(-_SHARPNESS)
    weights = torch.linalg.solve(kernel[rows] + _NOISE * torch.eye(len(rows)), wanted - typicality[rows])
    return (typicality + kernel @ weights).index_copy(0, rows, wanted)
