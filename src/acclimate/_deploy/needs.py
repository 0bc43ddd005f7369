"""Whether a day's images call for a new model: their look is new, or there are images or answers to learn from."""

import torch

from acclimate._analysis.drift import FEWEST_SCENES
from acclimate._data.images import Images
from acclimate._data.labels.labelled import with_unknown
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.profiling import own_space
from acclimate._frozen.teacher import Teacher
from acclimate._loading.model import Model
from acclimate._loading.originals import original_of
from acclimate._models.sample import Sample
from acclimate._sites.limits import MOST_UNLABELLED_ROWS
from acclimate._sites.matching import SiteMatch, nearest_first
from acclimate._sites.stored_features import seen_by

# A model that gets fewer of its new answers wrong than this, or a smaller share, has too little to learn from them.
_FEWEST_MISTAKES = 2
_LEAST_MISTAKEN = 0.15
# What labels add goes by the ratio of their numbers, so a site is asked less and less often.
_LEAST_GROWTH = 0.5
# One night's images are often too few to label a site well. More than these add little.
_ENOUGH_IMAGES = 300
_ENOUGH_PER_CLASS = 20


def compared_with_sites(workbench: Workbench, model: Model, teacher: Teacher | None, images: Images) -> list[SiteMatch]:
    """How the images compare with each site that the model knows enough of, the nearest first."""
    sites = model._memory.sites
    classifier = model._classifier.known_part()
    classes = len(classifier.classes)
    if teacher and all(site.statistics(teacher.space, classes) for site in sites if site.is_served):
        # Most nights then need no other network, and the teacher runs in its quickest precision.
        features = teacher.features(images, original_of(model).classifier)
        seen = Sample.of(images.hashes, torch.zeros(len(images), dtype=torch.long), {teacher.space: features})
    else:
        seen = seen_by(workbench, classifier, teacher, images)
    return nearest_first(sites, seen, classes)


def has_images_to_learn(match: SiteMatch, images: Images, classes: int) -> bool:
    """Whether the site's runs have seen few images so far, and these would add to them."""
    remembered = match.site.sample.rows
    enough = min(max(_ENOUGH_IMAGES, _ENOUGH_PER_CLASS * classes), MOST_UNLABELLED_ROWS)
    new = sum(images.hashes[row] not in remembered for row in match.movement.rows)
    return not match.site.is_source and len(remembered) < enough and new >= FEWEST_SCENES


def has_answers_to_learn(model: Model, site: str) -> bool:
    """Whether the site has enough labels that no run has used, and the model gets enough of them wrong."""
    memory = model._memory
    looks = [look for look in memory.sites if look.name == site]
    labels = {key: label for look in looks for key, label in look.labels.items()}
    used = next((step.labels for step in reversed(memory.steps) if step.site == site), 0)
    new = dict(list(labels.items())[used:])
    if not new or len(new) < _LEAST_GROWTH * used:
        return False

    classifier = model._classifier
    classes = with_unknown(classifier.classes)
    space = own_space(classifier)
    mistakes = len(new)
    for sample in filter(None, (look.sample.only(new).seen_in(space) for look in looks)):
        said = classifier.logits_from(sample.features[space].float()).argmax(1).tolist()
        mistakes -= sum(classes[number] == new[key] for number, key in zip(said, sample.hashes, strict=True))
    return mistakes >= max(_FEWEST_MISTAKES, _LEAST_MISTAKEN * len(new))
