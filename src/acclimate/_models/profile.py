"""A profile: statistics of a site's images in one network's features."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, pad

from acclimate._groups import are_alone, each_alone, folds_of

# In the place of a teacher's name.
OWN = "the model's own"
PATCHES = "the teacher's patches"
# These keep a profile under 3.3 MB, for any teacher and any number of classes.
_MOST_AXES = 512
_MOST_VALUES = 760_000
_FOLDS = 5
_ENOUGH_HELD_OUT = 400
_TYPICAL_SHARPNESS = 0.3


@dataclass(frozen=True)
class Validation:
    """What images that a profile was not fitted to have shown of it.

    Attributes:
        error: The share of them that it misclassifies, if they have true labels.
        typical: How far they lie from it on average, and `far` at the 99th percentile.
        sharpness: The inverse temperature that calibrates its `log_likelihoods`.
        accuracies: Of models on the profile's images, by their fingerprints.
        accuracy: In the profile of another site than the source, the model's there, as estimated.
        residual: In a profile of patches, their median log residual from its principal components, and its spread.
    """

    error: float | None = None
    typical: float = 0.0
    far: float = 0.0
    sharpness: float | None = None
    accuracies: Mapping[str, float] = field(default_factory=dict)
    accuracy: float | None = None
    residual: float | None = None
    residual_spread: float | None = None


@dataclass(frozen=True, eq=False)
class Profile:
    """A Gaussian for each class, with a shared covariance, as in linear discriminant analysis (LDA).

    Features are standardised by `mean` and `spread`, and then projected onto their principal `axes`. The class means
    and the covariance are in those coordinates.

    Attributes:
        teacher: Its folder, or its name on the hub with its revision. `space` identifies its weights.
        covariance: Within a class, shared by all of them.
        counts: The images of each class.
        preprocessing: The teacher's own, as JSON, if that is known.
        precision: That of the teacher's features, if it is known.
    """

    teacher: str
    space: str
    validation: Validation
    mean: Tensor
    spread: Tensor
    axes: Tensor
    class_means: Tensor
    covariance: Tensor
    counts: Tensor
    preprocessing: str | None = None
    precision: str | None = None

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, classes: int, teacher: str, space: str) -> Self:
        """Fit a profile to N x D features and their classes."""
        mean = features.mean(0)
        spread = spread_of(features)
        standard = (features - mean) / spread
        width = features.shape[1]
        kept = min(_MOST_AXES, max(1, _MOST_VALUES // (width + classes + min(width, _MOST_AXES))))
        axes = torch.linalg.svd(standard, full_matrices=False).Vh[:kept].T
        turned = standard @ axes
        counts = torch.bincount(labels, minlength=classes)
        sums = turned.new_zeros(classes, axes.shape[1]).index_add_(0, labels, turned)
        means = sums / counts.clamp_min(1)[:, None]
        within = turned - means[labels]
        covariance = within.T @ within / len(within)
        return cls(teacher, space, Validation(), mean, spread, axes, means, covariance, counts)

    def over(self, moves: Mapping[int, int]) -> "Profile":
        """The profile of some of the classes. `moves` gives the new class of each, and two may become one."""
        old = torch.tensor(list(moves))
        new = torch.tensor(list(moves.values()))
        weights = self.counts[old]
        means = self.class_means[old]
        classes = int(new.max()) + 1
        counts = weights.new_zeros(classes).index_add_(0, new, weights)
        sums = means.new_zeros(classes, means.shape[1]).index_add_(0, new, means * weights[:, None])
        merged = sums / counts.clamp_min(1)[:, None]
        # What told two merged classes apart is now spread within a class.
        apart = means - merged[new]
        covariance = self.covariance + (apart.T * weights) @ apart / weights.sum().clamp_min(1)
        return replace(self, class_means=merged, covariance=covariance, counts=counts)

    def with_classes(self, count: int) -> "Profile":
        """A copy with so many more classes at the end, of which it has seen no image."""
        return replace(self, class_means=pad(self.class_means, (0, 0, 0, count)), counts=pad(self.counts, (0, count)))

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread

    @cached_property
    def _shrinkage(self) -> Tensor:
        """What is added to the covariance's diagonal: the mean variance.

        A direction that was quiet in the source need not be quiet in the target.
        """
        return (self.covariance.trace() / len(self.mean)).clamp_min(1e-3)

    @cached_property
    def _precision(self) -> Tensor:
        return torch.linalg.inv(self.covariance + self._shrinkage * torch.eye(len(self.covariance)))

    @cached_property
    def _whitening(self) -> Tensor:
        return torch.linalg.cholesky(self._precision)

    @cached_property
    def _class_directions(self) -> Tensor:
        """An orthonormal basis of the whitened class means."""
        _, lengths, directions = torch.linalg.svd(self.class_means @ self._whitening, full_matrices=False)
        # With as many classes as axes, a change of shares would explain everything.
        return directions[lengths > 1e-3 * lengths[0]][: len(self._whitening) // 2]

    def _precision_at(self, standard: Tensor, target_spread: float) -> Tensor:
        """The inverse of `C + target_spread · T + 2 · v · I`.

        C is the source's covariance, v its mean variance, and T these images' covariance, scaled to the size of C.
        """
        turned = (standard - standard.mean(0)) @ self.axes
        own = turned.T @ turned * (self.covariance.trace() / turned.square().sum().clamp_min(1e-9))
        return torch.linalg.inv(self.covariance + target_spread * own + 2 * self._shrinkage * torch.eye(len(own)))

    def logits(self, standard: Tensor, precision: Tensor | None = None) -> Tensor:
        """Linear discriminant analysis of standardised features, with no prior. An unseen class scores the mean."""
        weights = (self._precision if precision is None else precision) @ self.class_means.T
        logits = standard @ (self.axes @ weights) - (self.class_means * weights.T).sum(1) / 2
        seen = self.counts > 0
        return torch.where(seen, logits, logits[:, seen].mean(1, keepdim=True))

    def log_likelihoods(self, features: Tensor, target_spread: float = 0.0) -> Tensor:
        """`logits`, plus what each class loses on average by the noise in its mean, which is most for a rare one.

        With a `target_spread`, they heed less whatever varies widely among these images.
        """
        standard = self.standardised(features)
        precision = self._precision_at(standard, target_spread) if target_spread else self._precision
        noise = (precision * self.covariance).sum() / (2 * self.counts.clamp_min(1))
        logits = self.logits(standard, precision) + noise
        return torch.where(self.counts > 0, logits, logits.min(1, keepdim=True).values)

    @property
    def centres(self) -> Tensor:
        """Each class's mean features."""
        return self.class_means @ self.axes.T * self.spread + self.mean

    @property
    def shares(self) -> Tensor:
        """The class prior, with half an image added to each class."""
        return (self.counts + 0.5) / (self.counts + 0.5).sum()

    @property
    def smoothed_error(self) -> float | None:
        """The error on held-out images, with two mistakes added, since none in a small sample proves little."""
        error = self.validation.error
        if error is None:
            return None
        return error + 2 * _FOLDS / (int(self.counts.sum()) + 2 * _FOLDS) * (1 - error)

    def calibrated(self, log_likelihoods: Tensor) -> Tensor:
        """Apply temperature scaling, by the measured sharpness or else by a typical one."""
        return (self.validation.sharpness or _TYPICAL_SHARPNESS) * log_likelihoods

    def _moved(self, features: Tensor) -> Tensor:
        """These images moved onto the source, feature by feature. That assumes the source's class shares."""
        # Where classes have been left out, the rest are no longer centred.
        centre = self.counts.float() @ self.class_means / self.counts.sum() @ self.axes.T
        standard = (features - features.mean(0)) / spread_of(features)
        return standard + centre if centre.norm() > 1e-2 else standard

    def likeness(self, features: Tensor) -> Tensor:
        """How like a known class each image is, by our own heuristic.

        It is the mean of two best cosines to a class: of the image as it is, and once it is moved and whitened.
        """
        is_seen = self.counts > 0
        origin = origin_of(features)
        as_is = _best_cosines(features - origin, self.centres[is_seen] - origin)
        moved = self._moved(features) @ self.axes @ self._whitening
        when_moved = _best_cosines(moved, self.class_means[is_seen] @ self._whitening)
        return (as_is + when_moved) / 2

    def whitened(self, features: Tensor) -> Tensor:
        """Coordinates in which distances are Mahalanobis distances: those along the axes, then what they leave."""
        standard = self.standardised(features)
        turned = standard @ self.axes
        return torch.cat([turned @ self._whitening, (standard - turned @ self.axes.T) / self._shrinkage.sqrt()], 1)

    def distances(self, features: Tensor) -> Tensor:
        """The Mahalanobis distance from each image to the nearest class."""
        centres = pad(self.class_means[self.counts > 0] @ self._whitening, (0, len(self.mean)))
        return torch.cdist(self.whitened(features), centres).min(1).values

    def unexplained(self, features: Tensor) -> Tensor:
        """`whitened`, less all that tells the classes apart, so that no change of class shares moves its mean."""
        points = self.whitened(features)
        directions = pad(self._class_directions, (0, len(self.mean)))
        return points - points @ directions.T @ directions

    def shift(self, features: Tensor) -> float:
        """The squared move of these images' mean, where 1 is a source image's distance from its class."""
        move = self.unexplained(features.mean(0, keepdim=True))[0, : len(self._whitening)]
        return float(move.square().sum() / (self._precision * self.covariance).sum().clamp_min(1e-6))

    def drawn(self, count: int, seed: int) -> tuple[Tensor, Tensor]:
        """Draw made-up features and their classes from the Gaussians."""
        generator = torch.Generator().manual_seed(seed)
        labels = torch.multinomial(self.counts.float(), count, replacement=True, generator=generator)
        variances, directions = torch.linalg.eigh(self.covariance)
        # Processors disagree on the signs of axes and directions. Going there and back, the signs cancel.
        root = directions * variances.clamp_min(0).sqrt() @ directions.T
        noise = torch.randn(count, len(self.axes), generator=generator) @ self.axes @ root
        return (self.class_means[labels] + noise) @ self.axes.T * self.spread + self.mean, labels


def _best_cosines(rows: Tensor, centres: Tensor) -> Tensor:
    return (normalize(rows) @ normalize(centres).T).max(1).values


def described(
    features: Tensor, labels: Tensor, classes: int, teacher: str, space: str, groups: np.ndarray | None = None
) -> Profile:
    """Fit a profile, and measure it by cross-validation. A large set needs only one fold for that.

    A fold has whole `groups`. It may then lack some classes, so every fold counts.
    """
    groups = each_alone(len(labels)) if groups is None else groups
    is_grouped = not are_alone(groups)
    folds = torch.from_numpy(folds_of(groups, _FOLDS, labels.argsort(stable=True).numpy() if is_grouped else None))
    typical = []
    distances = []
    errors = []
    likelihoods = []
    truth = []
    for fold in folds.unique().tolist() if is_grouped else reversed(range(_FOLDS)):
        is_held = folds == fold
        rest = Profile.of(features[~is_held], labels[~is_held], classes, "", "")
        rows = is_held if is_held.any() else slice(None)
        held = features[rows]
        held_labels = labels[rows]
        predicted = rest.logits(rest.standardised(held)).argmax(1)
        errors.append((predicted != held_labels).float())
        typical.append(rest.unexplained(held).square().sum(1))
        distances.append(rest.distances(held))
        likelihoods.append(rest.log_likelihoods(held[:_ENOUGH_HELD_OUT]))
        truth.append(held_labels[:_ENOUGH_HELD_OUT])
        if not is_grouped and sum(map(len, truth)) >= min(_ENOUGH_HELD_OUT, len(labels) - 1):
            break
    validation = Validation(
        error=float((torch.cat(errors) if is_grouped else errors[0]).mean()),
        typical=float(torch.cat(typical).mean()),
        far=float(torch.cat(distances).quantile(0.99)),
        sharpness=_calibrating_sharpness(torch.cat(likelihoods), torch.cat(truth)),
    )
    return replace(Profile.of(features, labels, classes, teacher, space), validation=validation)


def _calibrating_sharpness(log_likelihoods: Tensor, labels: Tensor) -> float:
    """Temperature scaling. One image's worth of label smoothing keeps it finite where no image is mistaken."""
    prior = (torch.bincount(labels, minlength=log_likelihoods.shape[1]) + 0.5).log()

    def loss(sharpness: float) -> float:
        return float(cross_entropy(sharpness * log_likelihoods + prior, labels, label_smoothing=1 / len(labels)))

    return min(torch.logspace(-2.5, 1, 60).tolist(), key=loss)


def origin_of(features: Tensor) -> Tensor:
    """Where to measure cosines from. Features that are never negative all point one way, unless they are centred."""
    mean = features.mean(0)
    return mean if features.min() >= 0 else torch.zeros_like(mean)


def spread_of(features: Tensor) -> Tensor:
    """Each feature's standard deviation, with a floor so that a constant one stays small."""
    spread = features.std(0, correction=0)
    return spread.clamp_min(0.01 * float(spread.mean()) + 1e-12)
