"""What adapting has cost at the model's earlier sites."""

import math
from dataclasses import dataclass

from torch import Tensor

from acclimate._core.estimating import accuracy_from_agreement
from acclimate._data.labels.labelled import Labelled
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.profiling import own_space
from acclimate._models.classifier import Classifier
from acclimate._models.sample import Sample
from acclimate._models.sites import Site
from acclimate._result import MUCH_LOST, Reason
from acclimate._sites.replay import REPLAYED

# With fewer held-out images, a site is judged on those that were taught too.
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
) -> Reason:
    """The accuracy on the source before and after: measured, estimated or not known."""
    models = [each.for_domain("source") for each in (start, adapted)]
    if images:
        before, after = (workbench.accuracy(each, images) for each in models)
        return Reason("source-accuracy", {"before": before, "after": after})
    profile, again = (source.profile_in(own_space(each)) for each in models)
    if profile is None or again is None:
        return Reason("source-unknown")
    features, labels = profile.drawn(REPLAYED, seed=-1)
    # Real images are harder than the draws, by about as much as the profile itself errs on them.
    right, classes = 1 - profile.measured.get("error", 0), len(profile.counts)
    before, after = (
        accuracy_from_agreement(float((each.logits_from(features).argmax(1) == labels).float().mean()), right, classes)
        for each in models
    )
    return Reason("source-estimate", {"before": before, "after": after})


def site_change(site: Site, start: Classifier, adapted: Classifier) -> SiteChange:
    """From how often each model gives the site's stored images the classes that they were taught as."""
    sample = _to_judge_on(site).seen_in(own_space(start)).seen_in(own_space(adapted))
    if not sample:
        return SiteChange(site)
    was_right, is_right = _agrees(sample, start), _agrees(sample, adapted)
    lost, won = int((was_right & ~is_right).sum()), int((is_right & ~was_right).sum())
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
    sample = site.of_known_classes
    sample = sample.where(sample.targets >= 0)
    held_out = sample.where(sample.weights == 0)
    return held_out if len(held_out) >= _FEWEST_HELD_OUT else sample


def _agrees(sample: Sample, model: Classifier) -> Tensor:
    return model.known_part().logits_from(sample.features[own_space(model)]).argmax(1) == sample.targets
