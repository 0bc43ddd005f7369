"""The constants of proposing and deciding, in one place so that a replay can try others."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    """`benchmarks/constants.py` sets each of these again with one data set left out."""

    # The debiased model's weight in the vote, beside the profile's 1 and beside the namer alone.
    model_weight: float = 0.25
    lone_model_weight: float = 0.7
    # The namer's weight, if it agreed perfectly with the others.
    namer_weight: float = 1.0
    # How much of the class shares that the vote's skew implies is believed.
    skew_weight: float = 0.3
    # The shift at which the opinions as they are count half as much as with no shift.
    small_shift: float = 0.15
    # The share of an image's vote that its neighbours cast.
    neighbour_share: float = 0.7
    # The weight of what a classifier of the other images' votes says about an image.
    relearned_weight: float = 0.7
    # The weight of tight groups in a score, beside the vote's support.
    tightness_weight: float = 0.5
    # The gain in support, in images, that is put down to chance among 100 images.
    noise: float = 2.0
    # Agreement between opinions, from chance at 0 to perfect at 1, that is too little to act on.
    least_agreement: float = 0.1
    # Where every opinion as it is backs the model on this share of the images, it may simply be right.
    unanimous: float = 0.95
    # The tightness that groups need if they are the only evidence.
    clear_groups: float = 0.2
    # Or the agreement that they need between estimated shares and equal ones.
    steady_groups: float = 0.75
    # The accuracy of a steady vote among opinions that agree by chance, and what perfect agreement adds to it.
    accuracy_floor: float = 0.65
    accuracy_slope: float = 0.4
    # The fit, beside the 1 of a target's better images, under which an image is of no known class.
    unknown_fit: float = 0.35
    # How much of its fit an image loses if the vote on it is wholly unsure.
    unknown_doubt: float = 0.25


RULE = Rule()
