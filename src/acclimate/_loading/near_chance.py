"""Warning of an imported model whose preprocessing seems wrong, where `profile` or `adapt` finds it near chance.

The tests are our own heuristics. The first look is at predictions that the command needs anyway. Only a model that
fails it is run with other preprocessing.
"""

from enum import Enum

import numpy as np
import torch
from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.preprocessing import Preprocessing
from acclimate._data.tensors import canvas
from acclimate._fitting.workbench import Workbench
from acclimate._loading.model import Model
from acclimate._models.classifier import Classifier
from acclimate._models.importing.conventions import difference, other_colours
from acclimate._models.importing.trial import (
    MOST_IMAGES,
    BalancedAccuracy,
    Trial,
    TrialLogits,
    few_of_each,
    is_near_chance,
)

# A model has collapsed if it gives this share of the images one class.
_COLLAPSED_SHARE = 0.9
# In logits. A trained network tells pictures from noise by more than this.
_FLAT = 0.5
# In nats: that of sure answers, a tenth of which are of a second class.
_INFORMATIVE = 0.3


class LabelKind(Enum):
    """The labels that a model is scored on, each with what a warning calls them."""

    PREDICTED = "the labels that this run worked out"
    TARGET = "the labelled images"
    SOURCE = "the source images"


def was_good_on_its_source(model: Model) -> bool:
    """Whether the model's profile shows it above chance, where always giving the commonest class counts as chance."""
    profile = model._profile
    if profile is None:
        return False
    accuracies = profile.validation.accuracies.values()
    return any(not is_near_chance(accuracy, float(profile.shares.max())) for accuracy in accuracies)


def preprocessing_warning(
    workbench: Workbench, model: Model, images: Images, labels: np.ndarray | None, kind: LabelKind
) -> str | None:
    """A warning that names better preprocessing, if the model's own seems wrong for these images."""
    classifier = model._classifier.known_part()
    # What acclimate has trained or taught has learned with the preprocessing that it has.
    if model._training is not None or canvas(images, 0, classifier.preprocessing).is_floating_point():
        return None
    if labels is not None:
        warning = _warning_from_labels(workbench, classifier, images, labels, kind)
        if warning:
            return warning
    sample = images.subset(range(min(len(images), MOST_IMAGES)))
    return _warning_from_collapse(workbench, classifier, sample)


def _warning_from_labels(
    workbench: Workbench, classifier: Classifier, images: Images, labels: np.ndarray, kind: LabelKind
) -> str | None:
    """Warn if the model is near chance on the labels, and other preprocessing lifts it above that."""
    known = np.flatnonzero(labels < len(classifier.classes))
    rows = known[few_of_each(labels[known])]
    images = images.subset(rows)
    labels = labels[rows]
    if len(np.unique(labels)) < 2 or not BalancedAccuracy(labels).is_near_chance(workbench.predict(classifier, images)):
        return None
    own = classifier.preprocessing
    trial = Trial(classifier, images, labels, workbench.runtime.device)
    # Other sizes are most of the cost, and labels that may themselves be wrong are not worth it.
    winner = trial.winner(own, kept={"size": own.size} if kind is LabelKind.PREDICTED else {})
    if trial.is_near_chance(winner):
        return None
    return (
        f"The model's preprocessing is probably wrong. On {kind.value}, the model scores {trial.score(own):.0%}, "
        f"where chance is {trial.marking.chance:.0%}, and it scores {trial.score(winner):.0%} with "
        f"{difference(winner, own)}. {_remedy(classifier, winner)}"
    )


def _warning_from_collapse(workbench: Workbench, classifier: Classifier, images: Images) -> str | None:
    """Warn if the model gives nearly all images one class, and tells them apart with another input range.

    One answer for all may be right, where a class is rare. So this looks only for a range that is far out. A network
    that is given far too small a range answers everything alike. So it needs the larger range if it answers noise as
    it does pictures, and the smaller one if it tells pictures apart there.
    """
    logits = workbench.forward_pass(classifier, images, with_features=False).logits.cpu()
    share = float(logits.argmax(1).bincount().max()) / len(logits)
    runs = TrialLogits(classifier, images, workbench.runtime.device)
    if share < _COLLAPSED_SHARE:
        return None
    own = classifier.preprocessing
    takes_bytes = _takes_bytes(own)
    if not takes_bytes and not _is_blind(logits, runs, canvas(images, 0, own), own):
        return None
    candidates = runs.runnable(other for other in other_colours(own) if _takes_bytes(other) != takes_bytes)
    best = max(candidates, key=lambda candidate: _mutual_information(runs.logits[candidate]), default=None)
    if best is None or _mutual_information(runs.logits[best]) < _INFORMATIVE:
        return None
    return (
        "The model's preprocessing is probably wrong: its input range seems too "
        f"{'large' if takes_bytes else 'small'}. It gives {share:.0%} of the images one class, and tells them "
        f"apart with {difference(best, own)}. Only labels can show that this is right. {_remedy(classifier, best)}"
    )


def _takes_bytes(preprocessing: Preprocessing) -> bool:
    """Whether its inputs span about 255, and not a few units."""
    return max(preprocessing.std) < 1 / 30


def _is_blind(logits: Tensor, runs: TrialLogits, example: Tensor, preprocessing: Preprocessing) -> bool:
    """Whether the commonest class leads by much the same for every picture and for noise."""
    noise = torch.randint(256, (1, *example.shape), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    with_noise = torch.cat([logits, runs.answer(noise, preprocessing)])
    centred = with_noise - with_noise.mean(1, keepdim=True)
    leads = centred[:, logits.mean(0).argmax()]
    return bool(leads.max() - leads.min() < _FLAT)


def _mutual_information(logits: Tensor) -> float:
    """The mutual information of images and classes, which is high where predictions are confident and varied."""
    probabilities = logits.softmax(1)
    marginal_entropy = torch.special.entr(probabilities.mean(0)).sum()
    conditional_entropy = torch.special.entr(probabilities).sum(1).mean()
    return float(marginal_entropy - conditional_entropy)


def _remedy(classifier: Classifier, better: Preprocessing) -> str:
    if classifier.trunk.architecture.library == "custom":
        return f"If it was trained so, wrap it again with preprocessing=acclimate.{better!r}."
    return "If it was trained so, import it again and add those flags, or add --check LABELLED to prove them."
