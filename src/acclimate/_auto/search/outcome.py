"""The `Result` of a search."""

import numpy as np
import torch
from torch import Tensor

from acclimate._auto.gathering.pooling import Gathered, arrays_of
from acclimate._auto.job import Job
from acclimate._auto.results import result_of
from acclimate._auto.search.candidates import Candidate, finds_of
from acclimate._auto.search.ranking import UNLABELLED, View
from acclimate._data.images import Images
from acclimate._models.alarm import FEWEST_FINDS, scores_of
from acclimate._models.classifier import Classifier
from acclimate._result import ADOPT, KEEP, UNCHANGED, Result, Tried

RANKED = "new ranking"


def _tried(candidates: dict[str, Candidate], chosen: str, was_alarm: Tensor) -> list[Tried]:
    descriptions = {
        UNCHANGED: "Your model's own ranking, with a threshold for this site.",
        RANKED: "A ranking that is fitted to this site, with its threshold.",
    }
    return [
        Tried(
            name,
            descriptions[name],
            int(((each.scores > 0) != was_alarm).sum()),
            "chosen" if name == chosen else "catches-fewer",
            each.caught,
        )
        for name, each in candidates.items()
    ]


def search_result(
    whole: Job,
    given: Classifier,
    searched: Images,
    gathered: Gathered,
    candidates: dict[str, Candidate],
    name: str,
    views: dict[str, View],
) -> Result:
    target, chosen = whole.data.target, candidates[name]
    classifier, alarm = chosen.classifier, chosen.classifier.alarm
    assert alarm
    was_alarm = torch.from_numpy(alarm.among(classifier.classes))[gathered.pool.to_beat]
    before, after = (whole.workbench.survey(each, target) for each in (given, classifier))
    scores = scores_of(after.logits.numpy(force=True), alarm.among(classifier.classes))
    places = searched.positions_of(target)
    scores[places >= 0] = chosen.scores[gathered.rows].numpy()[places[places >= 0]]
    labels = views["own"].labels[: len(gathered.pool)]
    finds = finds_of(chosen, labels)
    # A labelled image that is not among the target's may be from anywhere, so it cannot vouch for this site.
    outside = gathered.rows[torch.from_numpy(target.positions_of(searched) < 0)]
    vouching = finds_of(chosen, labels.index_fill(0, outside, UNLABELLED))
    return result_of(
        classifier,
        target,
        before,
        after,
        True,
        name,
        _tried(candidates, name, was_alarm),
        decision=KEEP if name == UNCHANGED else ADOPT,
        unreliable=vouching["found"] < FEWEST_FINDS or 2 * vouching["caught"] < vouching["found"],
        find=alarm.summary | finds | {"labels": int((labels != UNLABELLED).sum()), "scenes": len(labels)},
        scores=scores.astype(np.float32),
        trade=alarm.trade(),
        pool=arrays_of(gathered, searched)
        | {key: values for space, view in views.items() for key, values in view.arrays(f"search/{space}").items()},
    )
