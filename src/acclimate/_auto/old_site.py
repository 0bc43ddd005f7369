"""The model's source, as its trunk sees it: to go on teaching it, and to say what adapting has cost there."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from acclimate._auto.profiling import own_space
from acclimate._data.labels import Labelled
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._models.profile import Profile
from acclimate._result import Reason

_REPLAYED, _REPLAYED_PER_CLASS = 2000, 10
_STILL_KNOWN = 0.8


@dataclass(frozen=True)
class OldSite:
    """Trunk features with their classes: those of source images, or drawn from the profile."""

    features: Tensor
    labels: Tensor


def can_replay(model: Classifier, profile: Profile | None) -> bool:
    return bool(profile and profile.own and profile.own.space == own_space(model))


def replay(bench: Workbench, model: Classifier, source: Labelled | None, profile: Profile | None, seed: int) -> OldSite:
    count = max(_REPLAYED, _REPLAYED_PER_CLASS * len(model.classes))
    if source:
        sample = source.subset(np.arange(min(len(source), count)))
        return OldSite(bench.features(model, sample.images), torch.from_numpy(sample.labels).long())
    assert profile and profile.own
    features, labels = profile.own.drawn(count, seed)
    with torch.no_grad():
        said = model.for_domain("source").top.cpu()(features)[1].argmax(1)
    # The model learned from the real images, so it knows the borders better than Gaussians do, unless it has forgotten.
    return OldSite(features, said if (said == labels).float().mean() > _STILL_KNOWN else labels)


def old_site_cost(
    bench: Workbench, start: Classifier, adapted: Classifier, source: Labelled | None, profile: Profile | None
) -> Reason:
    """The accuracy on the source before and after: measured, estimated or not known."""
    models = [each.for_domain("source") for each in (start, adapted)]
    if source:
        before, after = (bench.accuracy(each, source) for each in models)
        return Reason("source-accuracy", {"before": before, "after": after})
    if not all(can_replay(each, profile) for each in models):
        return Reason("source-unknown")
    assert profile and profile.own
    drawn = OldSite(*profile.own.drawn(_REPLAYED, seed=-1))
    with torch.no_grad():
        before, after = (
            float((each.top.cpu()(drawn.features)[1].argmax(1) == drawn.labels).float().mean()) for each in models
        )
    return Reason("source-estimate", {"before": before, "after": after})
