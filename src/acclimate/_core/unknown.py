"""Which images of a pool are of no known class."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._core.config import CONFIG
from acclimate._core.deciding import decide
from acclimate._core.estimating import weight_of_labels
from acclimate._core.evidence import Evidence
from acclimate._core.logits import in_unit_scale
from acclimate._core.voting import debiased_vote, label_spreading
from acclimate._models.profile import origin_of

# The fit, beside the 1 of a target's better images, under which an image is of no known class.
_LEAST_FIT = 0.35
# How much of its fit an image loses if the vote on it is wholly unsure.
_DOUBT = 0.25
# Any target has about this share of odd images of known classes. A share beyond it raises the threshold.
_ODD_SHARE, _MOST_THRESHOLD = 0.1, 0.6
# Where no image is clearly unknown, this share of the worst may go, if they fit this badly.
_DOUBTFUL_SHARE, _DOUBTFUL_FIT = 0.035, 0.7
# The fit of an image that was given a class, and the kernel's sharpness and noise.
_LABELLED_FIT, _SHARPNESS, _NOISE = 0.9, 2.0, 0.2
_EXAMPLES_FOR_HALF = 4


@dataclass(frozen=True)
class Unknowns:
    """`rejected` holds the `clear` ones, and a few that are merely doubtful."""

    clear: Tensor
    rejected: Tensor


def find_unknowns(evidence: Evidence) -> Unknowns:
    fit = _with_labels(evidence, torch.maximum(unaided_fit(evidence), _fit_to_new_classes(evidence)))
    poor = float((fit < _LEAST_FIT + 0.1).float().mean())
    threshold = min(_MOST_THRESHOLD, _LEAST_FIT + max(0.0, poor - _ODD_SHARE))
    if len(evidence.unknown_rows):
        # The user says that there are unknowns, and each label of a class shields its look-alikes from a stricter bar.
        threshold += weight_of_labels(evidence.split_by_bulk()[0], CONFIG) * (_MOST_THRESHOLD - threshold)
    lenient = min(_DOUBTFUL_FIT, float(fit.quantile(_DOUBTFUL_SHARE, interpolation="lower")))
    return Unknowns(fit < threshold, fit < max(threshold, lenient))


def unknown_chance(evidence: Evidence, fit: Tensor) -> Tensor:
    """From 0 to 1, given the pool's labels and its `unaided_fit`."""
    return (1 - _with_labels(evidence, fit) / _LABELLED_FIT).clamp(0, 1)


def unaided_fit(evidence: Evidence) -> Tensor:
    """How like a known class each image and its neighbours are, where 1 is as like as the target's better images."""
    space, logits = evidence.space, in_unit_scale(debiased_vote(evidence, CONFIG))
    predicted, confidence = label_spreading(space, logits, CONFIG).argmax(1), space.averaged(logits.max(1).values)
    to_source = None if evidence.likeness is None else space.averaged(evidence.likeness)
    rank, unit = (
        confidence if to_source is None else to_source,
        functional.normalize(space.features - origin_of(space.features)),
    )
    # An image that the user says is of no class must not stand for one.
    rank = rank.index_fill(0, evidence.unknown_rows, -torch.inf)
    # The shift makes all images less like the source, but not less like the surer half of their own class.
    centres = [
        unit[(predicted == label) & (rank >= rank[predicted == label].median())].mean(0) for label in predicted.unique()
    ]
    likeness = space.averaged((unit @ functional.normalize(torch.stack(centres)).T).max(1).values)
    if to_source is not None:
        likeness = (likeness + 2 * to_source) / 3
    doubt = (1 - confidence / confidence.quantile(0.8).clamp_min(1e-6)).clamp_min(0)
    return likeness / likeness.quantile(0.75).clamp_min(1e-6) * (1 - _DOUBT * doubt)


def _fit_to_new_classes(evidence: Evidence) -> Tensor:
    """A class that has labels but is never predicted looks like none of the source's, so its labels say what fits.

    Being the likeliest class is not enough, since it is that for every other kind of stranger too.
    """
    source = next((each for each in evidence.opinions if each.name == "profile"), evidence.model)
    new = evidence.labels[~torch.isin(evidence.labels, source.logits.argmax(1))].unique()
    if not len(new):
        return torch.full((len(evidence),), -torch.inf)
    chances = decide(evidence).probabilities
    likenesses = [_likeness_to(evidence, evidence.label_rows[evidence.labels == label]) for label in new]
    return (chances[:, new] * torch.stack(likenesses, 1)).sum(1)


def _likeness_to(evidence: Evidence, examples: Tensor) -> Tensor:
    """From 0 to 1, where 1 is as like the examples as a typical one of them is like the others."""
    similarities, count = evidence.space.smoothed @ evidence.space.smoothed[examples].T, len(examples)
    typical = (similarities[examples].fill_diagonal_(0).sum(1) / max(1, count - 1)).median()
    # A few examples show only a part of how their class varies, so they ask for less.
    enough = typical * count / (count + _EXAMPLES_FOR_HALF)
    return (similarities.mean(1) / enough.clamp_min(1e-6)).clamp(0, 1)


def _with_labels(evidence: Evidence, fit: Tensor) -> Tensor:
    """Kernel ridge regression on what the answers add, so that each also speaks for the images that look like it."""
    rows = torch.cat([evidence.label_rows, evidence.unknown_rows])
    if not len(rows):
        return fit
    wanted = torch.cat([fit[evidence.label_rows].clamp_min(_LABELLED_FIT), fit[evidence.unknown_rows].clamp_max(0.0)])
    # It is zero between unrelated images, or many answers of one kind would move the fit of all.
    kernel = torch.exp(_SHARPNESS * (evidence.space.smoothed @ evidence.space.smoothed[rows].T - 1)) - math.exp(
        -_SHARPNESS
    )
    weights = torch.linalg.solve(kernel[rows] + _NOISE * torch.eye(len(rows)), wanted - fit[rows])
    return (fit + kernel @ weights).index_copy(0, rows, wanted)
