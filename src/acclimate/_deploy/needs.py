"""Whether a day's images call for a new model: their look has drifted, or answers show mistakes to learn from."""

import torch

from acclimate._data.images import Images
from acclimate._data.labels.labelled import with_unknown
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.profiling import own_space
from acclimate._frozen.teacher import Teacher
from acclimate._loading.model import Model
from acclimate._loading.originals import original_of
from acclimate._models.sample import Sample
from acclimate._sites.matching import SiteMatch, nearest_first
from acclimate._sites.stored_features import seen_by

# A model that gets fewer of its new answers wrong than this, or a smaller share, has too little to learn from them.
_FEWEST_MISTAKES = 2
_LEAST_MISTAKEN = 0.15
# What labels add goes by the ratio of their numbers, so a site is asked less and less often.
_LEAST_GROWTH = 0.5


def nearest_served(workbench: Workbench, model: Model, teacher: Teacher | None, images: Images) -> SiteMatch | None:
    """How the images compare with the nearest site that the model serves, or None if nothing is known of any."""
    served = [site for site in model._memory.sites if site.is_served]
    classifier = model._classifier.known_part()
    if teacher and all(site.statistics(teacher.space, len(classifier.classes)) for site in served):
        # Most nights then need no other network, and the teacher runs in its quickest precision.
        features = teacher.features(images, original_of(model).classifier)
        seen = Sample.of(images.hashes, torch.zeros(len(images), dtype=torch.long), {teacher.space: features})
    else:
        seen = seen_by(workbench, classifier, teacher, images)
    return next(iter(nearest_first(served, seen, len(classifier.classes))), None)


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
