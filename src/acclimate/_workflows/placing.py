"""Setting a run's images among the earlier ones of their site."""

from dataclasses import replace

import numpy as np

from acclimate._auto.recall import Recalled, seen_by
from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled
from acclimate._data.labels.target_labels import by_hash
from acclimate._result import Reason
from acclimate._workflows.bounds import lasting
from acclimate._workflows.problem import Problem, RunContext, Strategy
from acclimate._workflows.recognising import COMPARED, recognise
from acclimate._workflows.run_labels import RunLabels, by_kind


def at_its_site(
    strategy: Strategy, context: RunContext, labels: RunLabels
) -> tuple[Problem, Labelled | None, list[Reason]]:
    """The problem with its site, that site's earlier images, and only that site's labels, which are returned too."""
    workbench, student = context.workbench, context.student.known_part()
    target, memory = context.data.target, context.memory
    if labels.pictured and len(away := labels.pictured.without(target)):
        pictures = seen_by(workbench, student, context.teacher, away.images)
        for site in memory.sites:
            memory = memory.with_site(replace(site, sample=pictures.only(site.labels).merged(site.sample)))
    first = first_images(target)
    today = seen_by(workbench, student, context.teacher, first)
    site, reason = recognise(memory, today, len(student.classes), context.spec.site)
    problem, reasons = Problem(**vars(replace(context, memory=memory)), site=site, bulk=labels.bulk), [reason]
    used = labels.at(site, target)
    if not strategy.uses_memory:
        return problem, used, reasons

    at_hand = {*target.hashes, *by_hash(used)}
    recalled = Recalled.of(lasting(site, first.hashes).without(at_hand), site.labels, student.classes, first, today)
    if recalled:
        reasons.append(Reason("recalled", {"images": len(recalled), "labels": recalled.label_count}))
    if idle := len(site.labels.keys() - at_hand - recalled.sample.rows.keys()):
        reasons.append(Reason("labels-without-features", {"labels": idle}))
    own = at_hand.union(site.labels, *(look.labels for look in memory.looks_of(site)))
    others = {each.name: None for each in memory.sites if each.labels.keys() - own}
    if others:
        count = len(memory.labels.keys() - own)
        reasons.append(Reason("labels-elsewhere", {"labels": count, "sites": ", ".join(others)}))
        reasons += [] if context.spec.site else [Reason("may-be-that-site")]
    known, of_no_class = by_kind(used, student.classes)
    data = replace(problem.data, labelled=known, unknown=of_no_class)
    return replace(problem, data=data, recalled=recalled or None), used, reasons


def first_images(images: Images) -> Images:
    """Hashing has shuffled the images, so the first are a fair sample."""
    return images.subset(np.arange(min(len(images), COMPARED)))
