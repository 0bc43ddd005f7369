"""What a person should know about a run, worked out without labels. The thresholds are our own heuristics."""

import math

import numpy as np

from acclimate._analysis.metrics import class_shares
from acclimate._errors import listing

_FEW_IMAGES = 100
_FEW_PER_CLASS = 3
_COLLAPSED_SHARE = 0.9
# Of a class's share if all were equal.
_RARE_SHARE = 0.1
_MISFIT_CONFIDENCE = 0.15
_MISFIT_SHARE = 0.03
_MOST_GROUPS = 8


def misfits(before: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Images on which, with their neighbours, the source model was barely above chance. The least sure is first.

    `before` has that model's probabilities, and `neighbours` each image's neighbours by index.
    """
    pooled = (before + before[neighbours].sum(1)) / (1 + neighbours.shape[1])
    chance = 1 / before.shape[1]
    above_chance = (pooled.max(1) - chance) / (1 - chance)
    order = np.argsort(above_chance, kind="stable")
    return order[above_chance[order] < _MISFIT_CONFIDENCE]


def in_groups(features: np.ndarray) -> list[np.ndarray]:
    """Group rows that look alike, by Ward's clustering: the largest group first, and in each the most typical row."""
    from scipy.cluster.hierarchy import fcluster, ward

    def most_typical_first(rows: np.ndarray) -> np.ndarray:
        distances = np.linalg.norm(features[rows] - features[rows].mean(0), axis=1)
        return rows[np.argsort(distances)]

    count = min(_MOST_GROUPS, math.ceil(math.sqrt(len(features) / 10)))
    group_of_row = fcluster(ward(features), count, "maxclust") if count > 1 else np.zeros(len(features))
    groups = [np.flatnonzero(group_of_row == group) for group in np.unique(group_of_row)]
    return [most_typical_first(rows) for rows in sorted(groups, key=len, reverse=True)]


def warnings_about(
    before: np.ndarray,
    after: np.ndarray,
    estimated_shares: np.ndarray,
    misfit_count: int,
    classes: list[str],
    was_judged: bool = False,
    earlier_images: int = 0,
) -> list[str]:
    """The warnings for a run's report.

    Args:
        before: The given model's predicted classes, and `after` the run's.
        estimated_shares: An estimate of the class shares that assumes nothing about class balance.
        was_judged: Whether `auto` chose the result, and not a named method, which has no guard against collapse.
        earlier_images: How many of the site's earlier images the run also learned from.
    """
    count = len(after)
    shares = class_shares(after, len(classes))
    found = []
    if collapse := _collapse_warning(class_shares(before, len(classes)), shares, count, classes, was_judged):
        found.append(collapse)
    if absent := _absent_classes_warning(shares, estimated_shares, classes, was_judged):
        found.append(absent)
    if count + earlier_images < max(_FEW_IMAGES, _FEW_PER_CLASS * len(classes)):
        found.append(f"There are only {count} images for {len(classes)} classes. More would give a surer result.")
    if misfit_count > _MISFIT_SHARE * count:
        found.append(
            f"{misfit_count} images fit no class well under the original model. They may show something else, or "
            "look very unlike its training images. They were still given a class."
        )
    return found


def _collapse_warning(
    shares_before: np.ndarray, shares: np.ndarray, count: int, classes: list[str], was_judged: bool
) -> str | None:
    if count > 1 and shares.max() > _COLLAPSED_SHARE:
        commonest = classes[shares.argmax()]
        if was_judged:
            return (
                f"{shares.max():.0%} of the images are predicted as “{commonest}”. "
                "If you expect other class shares, state them under Options on the labelling page, or with --prior."
            )
        return (
            f"Possible collapse: {shares.max():.0%} of the images are now predicted as “{commonest}”. "
            "Unless that is what you expect, do not use this model."
        )
    if _effective_classes(shares) < _effective_classes(shares_before) / 2:
        opening = "The" if was_judged else "Possible collapse: the"
        return (
            f"{opening} predictions now use less than half as many classes "
            "as before. That is right if your images show only a few classes, so check the class shares."
        )
    return None


def _absent_classes_warning(
    shares: np.ndarray, estimated_shares: np.ndarray, classes: list[str], was_judged: bool
) -> str | None:
    # auto may have kept a class that the estimate overlooks, but a named method may have filled one by force.
    if not was_judged:
        shares = np.minimum(shares, estimated_shares)
    rare = [classes[index] for index in np.flatnonzero(shares < _RARE_SHARE / len(classes))]
    if not rare:
        return None
    if was_judged:
        return (
            f"The model gives almost no images these classes: {listing(rare)}. If one does occur "
            "here, label a few of its images."
        )
    seem = "seems" if len(rare) == 1 else "seem"
    return (
        f"{len(rare)} of {len(classes)} classes {seem} absent or very rare: "
        f"{listing(rare)}. An adapted model may do badly on such images later. Methods that "
        "assume balanced classes can do harm here."
    )


def _effective_classes(shares: np.ndarray) -> float:
    """The perplexity of the class shares."""
    used = shares[shares > 0]
    return float(np.exp(-(used * np.log(used)).sum()))
