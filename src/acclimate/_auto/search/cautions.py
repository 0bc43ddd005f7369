"""What can make a search's threshold or figures wrong, although the run goes on."""

from collections.abc import Iterator

import numpy as np

from acclimate._analysis.surge import excess_of
from acclimate._auto.job import Job
from acclimate._auto.search.candidates import Search
from acclimate._errors import listing
from acclimate._models.classifier import Classifier
from acclimate._result import Reason

_COMPARED = 2000


def cautions(job: Job, given: Classifier, search: Search) -> Iterator[Reason]:
    target, earlier = job.data.target, given.alarm
    if job.data.labelled and (outside := int((target.positions_of(job.data.labelled.images) < 0).sum())):
        yield Reason("labels-outside", {"labels": outside})
    if earlier is None:
        return
    if dropped := [f"“{name}”" for name in earlier.classes if name not in search.alarm.classes]:
        yield Reason("old-threshold", {"classes": listing(dropped)})
    elif site := earlier.sites.get(job.site.key):
        sample = target.subset(np.arange(min(len(target), _COMPARED)))
        logits = job.workbench.survey(given, sample, with_features=False).logits.numpy(force=True)
        excess = excess_of(earlier.scores_before_threshold(logits, given.classes), site.every)
        if excess.low > search.alarm.false_alarms:
            yield Reason("many-finds", {"share": excess.estimate})
