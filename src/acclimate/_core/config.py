"""The tuned constants of `decide`, in one place so that a benchmark can try others on saved evidence."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    """`constants.py` and `estimate_constants.py`, in `benchmarks`, set most of these with one data set left out."""

    # The vote
    # The model's weight beside another opinion's 1, away from the images that it was fitted to.
    model_trust: float = 0.3
    # How much of the target's own covariance joins the source's, in the profile's opinion.
    target_spread: float = 0.1
    # An opinion's weight is the spread of its logits over its error on the source, to this power.
    record_power: float = 0.5
    # An opinion that correlates with no other still counts as if it did this much.
    least_correlation: float = 0.05
    # The shift at which half of an opinion's bias towards a class is believed. 1 is the spread of a class.
    small_shift: float = 0.15
    # How much of the class shares that the vote's skew implies is believed.
    skew_weight: float = 0.3
    # The usual shares count as the commonest one's share, to this power.
    dominance_power: float = 4.0

    # Label spreading
    neighbours: int = 10
    # Each principal direction of the features is divided by its variance to this power. 0.5 would whiten fully.
    whitening_power: float = 0.35
    # The share of an image's vote that its neighbours cast.
    neighbour_share: float = 0.6
    # Logits with a spread of 1 are multiplied by this to give probabilities.
    sharpness: float = 5.0
    # The weight of the leave-one-out ridge regression, beside the vote's 1.
    ridge_weight: float = 0.7

    # Deciding
    # How likely the usual shares are, where nothing rules either hypothesis out.
    usual_chance: float = 0.8
    # The silhouette above which a labelling's classes are plainly the images' own groups.
    clear_groups: float = 0.3
    # The gain, in images, that is put down to chance among 100 images.
    noise: float = 2.0
    # An opinion sides with the model unless it backs the changed predictions by this net share of them.
    least_backing: float = 0.2
    # With no second opinion, the silhouette that a labelling needs instead of such backing.
    visible_groups: float = 0.15
    # On a scale from chance at 0 to perfect at 1: the least agreement to act on, and the least skill of a model.
    least_agreement: float = 0.1
    least_skill: float = 0.25

    # The estimate
    # With K classes, the accuracy is the predictions' mean probability to the power of the first + the second / K.
    belief_power: float = 0.5
    few_classes_power: float = 1.8
    # The same power, for the labelling that follows from labels.
    labelled_belief_power: float = 0.5
    # Where the opinions agree only by chance, the range reaches this much further on each side.
    range_width: float = 0.235

    # Labels
    # The Gaussian process: a label's noise, the kernel's sharpness, and what sharing a group adds to the kernel.
    label_noise: float = 0.4
    label_sharpness: float = 1.5
    group_weight: float = 0.3
    # The spread of each labelling's weight, before any label.
    weight_spread: float = 0.25
    # So many labels settle the class shares. They count as much as the opinions in the estimate.
    enough_labels: int = 8
    # Each class keeps the share that this many further labels, in the usual shares, would give it.
    unseen_labels: float = 2.0
    # How much of what a label in bulk changes passes on to the image's neighbours.
    correction_share: float = 0.9


CONFIG = Config()
