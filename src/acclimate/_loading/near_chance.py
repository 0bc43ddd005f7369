"""Where `profile` or `adapt` finds an imported model near chance, its preprocessing may be the cause.

The first look is at answers that the command needs anyway. Only a model that fails it is run in other ways.
"""

import numpy as np
import torch
from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.pixels.preprocessing import Preprocessing, canvas
from acclimate._fitting.workbench import Workbench
from acclimate._loading.model import Model
from acclimate._models.classifier import Classifier
from acclimate._models.importing.conventions import difference, other_colours
from acclimate._models.importing.trial import MOST_IMAGES, Marking, Runs, Trial, few_of_each, is_near_chance

WORKED_OUT = "the labels that this run worked out"
_COLLAPSED_SHARE = 0.9
# In logits. A trained network tells pictures from noise by more than this.
_FLAT = 0.5
# In nats: that of sure answers, a tenth of which are of a second class.
_INFORMATIVE = 0.3


def was_good_on_its_source(model: Model) -> bool:
    """Going by its profile, where always giving the commonest class counts as chance."""
    if not (profile := model._profile):
        return False
    accuracies = [value for name, value in profile.measured.items() if name.startswith("accuracy of ")]
    return any(not is_near_chance(accuracy, float(profile.shares.max())) for accuracy in accuracies)


def preprocessing_warning(
    workbench: Workbench, model: Model, images: Images, labels: np.ndarray | None, name: str
) -> str | None:
    """`name` is what to call the labelled images."""
    classifier = model._classifier.known_part()
    # What acclimate has trained or taught has learned with the preprocessing that it has.
    if model._training is not None or canvas(images, 0, classifier.preprocessing).is_floating_point():
        return None
    warning = None if labels is None else _by_labels(workbench, classifier, images, labels, name)
    return warning or _of_a_collapse(workbench, classifier, images.subset(range(min(len(images), MOST_IMAGES))))


def _by_labels(
    workbench: Workbench, classifier: Classifier, images: Images, labels: np.ndarray, name: str
) -> str | None:
    known = np.flatnonzero(labels < len(classifier.classes))
    rows = known[few_of_each(labels[known])]
    images, labels, own = images.subset(rows), labels[rows], classifier.preprocessing
    if len(np.unique(labels)) < 2 or not Marking(labels).is_near_chance(workbench.predict(classifier, images)):
        return None
    trial = Trial(classifier, images, labels, workbench.runtime.device)
    # Other sizes are most of the cost, and labels that may themselves be wrong are not worth it.
    winner = trial.winner(own, kept={"size": own.size} if name == WORKED_OUT else {})
    if trial.is_near_chance(winner):
        return None
    return (
        f"The model's preprocessing is probably wrong. On {name}, the model scores {trial.score(own):.0%}, where "
        f"chance is {trial.marking.chance:.0%}, and it scores {trial.score(winner):.0%} with "
        f"{difference(winner, own)}. {_remedy(classifier, winner)}"
    )


def _of_a_collapse(workbench: Workbench, classifier: Classifier, images: Images) -> str | None:
    """One answer for all may be right, where a class is rare. So this looks only for a range that is far out.

    A network that is given far too small a range answers everything alike. So it needs the larger range if it answers
    noise as it does pictures, and the smaller one if it tells pictures apart there.
    """
    logits, own = workbench.forward_pass(classifier, images, with_features=False).logits.cpu(), classifier.preprocessing
    share, runs = (
        float(logits.argmax(1).bincount().max()) / len(logits),
        Runs(classifier, images, workbench.runtime.device),
    )
    if share < _COLLAPSED_SHARE or not (_takes_bytes(own) or _is_blind(logits, runs, canvas(images, 0, own), own)):
        return None
    others = runs.runnable(each for each in other_colours(own) if _takes_bytes(each) != _takes_bytes(own))
    best = max(others, key=lambda each: _information(runs.logits[each]), default=None)
    if best is None or _information(runs.logits[best]) < _INFORMATIVE:
        return None
    return (
        "The model's preprocessing is probably wrong: its input range seems too "
        f"{'large' if _takes_bytes(own) else 'small'}. It gives {share:.0%} of the images one class, and tells them "
        f"apart with {difference(best, own)}. Only labels can show that this is right. {_remedy(classifier, best)}"
    )


def _takes_bytes(preprocessing: Preprocessing) -> bool:
    """Whether its inputs span about 255, and not a few units."""
    return max(preprocessing.std) < 1 / 30


def _is_blind(logits: Tensor, runs: Runs, example: Tensor, preprocessing: Preprocessing) -> bool:
    noise = torch.randint(256, (1, *example.shape), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    every = torch.cat([logits, runs.answer(noise, preprocessing)])
    leads = (every - every.mean(1, keepdim=True))[:, logits.mean(0).argmax()]
    return bool(leads.max() - leads.min() < _FLAT)


def _information(logits: Tensor) -> float:
    """The mutual information of images and classes, which is high where answers are both sure and varied."""
    probabilities = logits.softmax(1)
    return float(torch.special.entr(probabilities.mean(0)).sum() - torch.special.entr(probabilities).sum(1).mean())


def _remedy(classifier: Classifier, better: Preprocessing) -> str:
    if classifier.trunk.architecture.library == "custom":
        return f"If it was trained so, wrap it again with preprocessing=acclimate.{better!r}."
    return "If it was trained so, import it again and add those flags, or add --check LABELLED to prove them."
