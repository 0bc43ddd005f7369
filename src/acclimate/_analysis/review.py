"""What a person should know about a run, worked out without labels."""

import math

import numpy as np

from acclimate._analysis.metrics import class_shares
from acclimate._errors import listing

_FEW_IMAGES = 100
_FEW_PER_CLASS = 3
_RARE_SHARE = 0.1
_MISFIT_CONFIDENCE = 0.15
_MISFIT_SHARE = 0.03
_MOST_GROUPS = 8


def misfits(before: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Images on which, with their neighbours, the source model was barely above chance. The least sure is first."""
    pooled = (before + before[neighbours].sum(1)) / (1 + neighbours.shape[1])
    chance = 1 / before.shape[1]
    above_chance = (pooled.max(1) - chance) / (1 - chance)
    order = np.argsort(above_chance, kind="stable")
    return order[above_chance[order] < _MISFIT_CONFIDENCE]


def in_groups(features: np.ndarray) -> list[np.ndarray]:
    """Rows that look alike, the largest group first, and in each the most typical row first."""
    from scipy.cluster.hierarchy import fcluster, ward

    count = min(_MOST_GROUPS, math.ceil(math.sqrt(len(features) / 10)))
    groups = fcluster(ward(features), count, "maxclust") if count > 1 else np.zeros(len(features))
    members = sorted((np.flatnonzero(groups == group) for group in np.unique(groups)), key=len, reverse=True)
    return [rows[np.argsort(np.linalg.norm(features[rows] - features[rows].mean(0), axis=1))] for rows in members]


def warnings_about(
    before: np.ndarray,
    after: np.ndarray,
    estimated_shares: np.ndarray,
    misfit_count: int,
    classes: list[str],
    was_judged: bool = False,
    earlier_images: int = 0,
) -> list[str]:
    """`before` and `after` are predicted classes; `estimated_shares` assumes nothing about class balance."""
    count, found = len(after), []
    shares_before, shares = (class_shares(predicted, len(classes)) for predicted in (before, after))
    if count > 1 and shares.max() > 0.9 and was_judged:
        found.append(
            f"{shares.max():.0%} of the images are predicted as “{classes[shares.argmax()]}”. "
            "If you expect other class shares, state them under Options on the labelling page, or with --prior."
        )
    elif count > 1 and shares.max() > 0.9:
        found.append(
            f"Possible collapse: {shares.max():.0%} of the images are now predicted as “{classes[shares.argmax()]}”. "
            "Unless that is what you expect, do not use this model."
        )
    elif _effective_classes(shares) < _effective_classes(shares_before) / 2:
        found.append(
            f"{'The' if was_judged else 'Possible collapse: the'} predictions now use less than half as many classes "
            "as before. That is right if your images show only a few classes, so check the class shares."
        )
    # auto may have kept a class that the estimate overlooks, but a named method may have filled one by force.
    rare = np.flatnonzero((shares if was_judged else np.minimum(shares, estimated_shares)) < _RARE_SHARE / len(classes))
    if len(rare) and was_judged:
        found.append(
            f"The model gives almost no images these classes: {listing(classes[i] for i in rare)}. If one does occur "
            "here, label a few of its images."
        )
    elif len(rare):
        found.append(
            f"{len(rare)} of {len(classes)} classes seem{'s' * (len(rare) == 1)} absent or very rare: "
            f"{listing(classes[i] for i in rare)}. An adapted model may do badly on such images later. Methods that "
            "assume balanced classes can do harm here."
        )
    if count + earlier_images < max(_FEW_IMAGES, _FEW_PER_CLASS * len(classes)):
        found.append(f"There are only {count} images for {len(classes)} classes. More would give a surer result.")
    if misfit_count > _MISFIT_SHARE * count:
        found.append(
            f"{misfit_count} images fit no class well under the original model. They may show something else, or "
            "look very unlike its training images. They were still given a class."
        )
    return found


def _effective_classes(shares: np.ndarray) -> float:
    used = shares[shares > 0]
    return float(np.exp(-(used * np.log(used)).sum()))
