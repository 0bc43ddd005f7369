"""What adapting has cost at the model's earlier sites."""

import math
from dataclasses import dataclass

from torch import Tensor

from acclimate._core.estimating import accuracy_from_agreement
from acclimate._data.labels.labelled import Labelled
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.profiling import own_space
from acclimate._models.classifier import Classifier
from acclimate._models.original import Original
from acclimate._models.sample import Sample
from acclimate._models.sites import Site
from acclimate._result import MUCH_LOST
from acclimate._sites.replay import REPLAYED

# With fewer held-out images, a site is judged on those that were trained on too.
_FEWEST_HELD_OUT = 20


@dataclass(frozen=True)
class SiteChange:
    """What a run did to a site. Each part is None where nothing can tell.

    Attributes:
        before: The accuracy there, as is `after`.
        is_lost: Whether the model is clearly worse there, which may be known where the accuracy is not.
    """

    site: Site
    before: float | None = None
    after: float | None = None
    is_lost: bool | None = None


def source_cost(
    workbench: Workbench, start: Classifier, adapted: Classifier, source: Site, images: Labelled | None
) -> SiteChange:
    """The accuracy on the source before and after: measured on its images, estimated from its profile, or not known."""
    start = start.for_domain("source")
    adapted = adapted.for_domain("source")
    if images:
        return _change(source, workbench.accuracy(start, images), workbench.accuracy(adapted, images))

    before = estimated_source_accuracy(start, source)
    after = estimated_source_accuracy(adapted, source)
    if before is None or after is None:
        return SiteChange(source)
    return _change(source, before, after)


def estimated_source_accuracy(model: Classifier, source: Site) -> float | None:
    """From draws of the source's profile in the model's own features, if it has one."""
    profile = source.profile_in(own_space(model))
    if profile is None:
        return None
    features, labels = profile.drawn(REPLAYED, seed=-1)
    on_draws = float((model.logits_from(features).argmax(1) == labels).float().mean())
    # Real images are harder than the draws, by about as much as the profile itself errs on them.
    profile_accuracy = 1 - (profile.validation.error or 0)
    return accuracy_from_agreement(on_draws, profile_accuracy, len(profile.counts))


def original_source_accuracy(original: Original, source: Site) -> float | None:
    """The same estimate for a model's original, which outlasts the profile that it came from."""
    return original.record.source_accuracy or estimated_source_accuracy(original.classifier, source)


def _change(site: Site, before: float, after: float) -> SiteChange:
    return SiteChange(site, before, after, is_lost=before - after > MUCH_LOST)


def site_change(site: Site, start: Classifier, adapted: Classifier) -> SiteChange:
    """What adapting did to a site, by how often each model gives its stored images their training targets."""
    sample = _to_judge_on(site).seen_in(own_space(start)).seen_in(own_space(adapted))
    if not sample:
        return SiteChange(site)
    was_right = _agrees(sample, start)
    is_right = _agrees(sample, adapted)
    lost = int((was_right & ~is_right).sum())
    won = int((is_right & ~was_right).sum())
    # By more than a standard error, or a small sample would often seem to have lost.
    is_lost = lost - won > MUCH_LOST * len(sample) + math.sqrt(lost + won)
    return SiteChange(site, expected_accuracy(site, start), expected_accuracy(site, adapted), is_lost)


def expected_accuracy(site: Site, model: Classifier) -> float | None:
    """The site's last estimate, moved by how this model differs from that run's. With no estimate, it is None."""
    sample = _to_judge_on(site).seen_in(own_space(model))
    if not sample or site.accuracy is None:
        return None
    gain = float(_agrees(sample, model).float().mean() - (sample.classes == sample.targets).float().mean())
    return min(1.0, accuracy_from_agreement(1 + gain, site.accuracy, len(model.known_part().classes)))


def _to_judge_on(site: Site) -> Sample:
    """The site's held-out images that have a class as their target or, if those are few, all that have."""
    sample = site.of_known_classes
    sample = sample.where(sample.targets >= 0)
    held_out = sample.where(sample.weights == 0)
    return held_out if len(held_out) >= _FEWEST_HELD_OUT else sample


def _agrees(sample: Sample, model: Classifier) -> Tensor:
    """Whether the model gives each image its training target."""
    return model.known_part().logits_from(sample.features[own_space(model)]).argmax(1) == sample.targets
