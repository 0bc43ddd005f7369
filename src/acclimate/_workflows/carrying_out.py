"""The work of `adapt`, once all that it was given has been read and checked."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from acclimate._auto.duplicates import scenes
from acclimate._auto.forgetting import SiteChange, site_change, source_cost
from acclimate._auto.profiling import own_space
from acclimate._auto.recall import Recalled, seen_by
from acclimate._data.images import Images
from acclimate._data.labels import Labelled
from acclimate._data.target_labels import by_hash
from acclimate._models.classifier import Classifier
from acclimate._models.lineage import new_step
from acclimate._models.sites import Memory, Status
from acclimate._models.trained_on import with_images
from acclimate._result import UNCHANGED, Reason, Result
from acclimate._workflows import remembering
from acclimate._workflows.layout import BEST_GUESS, GIVEN, MODEL, UNADAPTED
from acclimate._workflows.model import Model
from acclimate._workflows.recognising import COMPARED, recognise
from acclimate._workflows.rounds import Round, by_kind
from acclimate._workflows.strategies import Problem, Setting, Solution, Strategy

_MEASURED = 300


@dataclass(frozen=True)
class Outcome:
    """`models` are by the names of their folders, and `labels` counts those that the run used."""

    models: dict[str, Model]
    result: Result
    solution: Solution
    labels: int


def carried_out(strategy: Strategy, setting: Setting, labels: Round, parent_folder: str | None) -> Outcome:
    problem, used, reasons = _at_its_site(strategy, replace(setting, memory=strategy.with_source(setting)), labels)
    solution, given = strategy.solve(problem), problem.given._classifier
    result, models = solution.result, solution.models
    count = len(used or ()) + (int((problem.recalled.labels >= 0).sum()) if problem.recalled else 0)

    changes: list[SiteChange] = []
    if (taught := models.best_guess or models.chosen) is not given and problem.start.model:
        changes, costs = _costs(problem, solution, taught)
        reasons += costs
    # A profile in no teacher's space serves only the run that made it.
    source = problem.memory if problem.memory.profile else labels.inherited
    problem = replace(problem, memory=problem.memory.with_profiles(source.source.profiles))
    pictures = [key for part in (solution.data.source, solution.data.labelled) if part for key in part.images.hashes]
    learned = with_images(problem.given._training, labelled=pictures, unlabelled=problem.data.target.hashes)

    saved = {}
    for name, classifier in {MODEL: models.chosen, BEST_GUESS: models.best_guess}.items():
        if classifier:
            accuracy = result.estimates.get("after" if name == MODEL else "best_guess")
            is_adapted = name == BEST_GUESS or result.chosen != UNCHANGED
            memory = _remembered(problem, classifier, used, accuracy, is_adapted)
            if is_adapted:
                restored = [replace(change, site=memory.site(change.site.key) or change.site) for change in changes]
                memory = remembering.after_adapting(memory, restored, solution.kept)
            memory, losses = remembering.bounded(memory, problem.site.key)
            reasons += [reason for reason in losses if reason not in reasons]
            memory = _with_step(memory, problem, classifier, result, accuracy, count, parent_folder)
            training = problem.given._training if classifier is given else learned
            saved[name] = Model(classifier, training, memory=memory)
    as_given = Model(given, problem.given._training, memory=labels.inherited.with_profiles(source.source.profiles))
    saved[GIVEN if models.chosen is given else UNADAPTED] = as_given

    if problem.start.asked:
        backbone = problem.student.trunk.architecture.origin or problem.student.trunk.architecture.name
        reasons.append(Reason("student" if problem.start.model else "imitation", {"backbone": backbone}))
    reasons += [Reason("reading", {"warning": warning}) for warning in problem.data.target.scale.notices.warnings]
    answered = sorted(key.hex() for key in labels.answered)
    facts: dict[str, Any] = {"labels": labels.records(used), "answered": answered, "site": problem.site.key}
    return Outcome(saved, replace(result, reasons=[*result.reasons, *reasons], **facts), solution, count)


def _at_its_site(strategy: Strategy, setting: Setting, labels: Round) -> tuple[Problem, Labelled | None, list[Reason]]:
    """The problem with its site, that site's earlier images, and only that site's labels."""
    bench, student, target, memory = setting.bench, setting.student.known_part(), setting.data.target, setting.memory
    if labels.pictured and len(away := labels.pictured.without(target)):
        pictures = seen_by(bench, student, setting.teacher, away.images)
        for site in memory.sites:
            memory = memory.with_site(replace(site, sample=pictures.only(site.labels).merged(site.sample)))
    first = _first(target)
    today = seen_by(bench, student, setting.teacher, first)
    site, reason = recognise(memory, today, len(student.classes), setting.spec.site)
    problem, reasons = Problem(**vars(replace(setting, memory=memory)), site=site), [reason]
    if not strategy.uses_memory:
        return problem, labels.pictured, reasons

    used = labels.at(site, target)
    at_hand = {*target.hashes, *by_hash(used)}
    recalled = Recalled.of(site.sample.without(at_hand), site.labels, student.classes, first, today)
    if recalled:
        reasons.append(Reason("recalled", {"images": len(recalled), "labels": int((recalled.labels >= 0).sum())}))
    if idle := len(site.labels.keys() - at_hand - recalled.sample.rows.keys()):
        reasons.append(Reason("labels-without-features", {"labels": idle}))
    others = {each.name: None for each in memory.sites if each.labels.keys() - site.labels.keys() - at_hand}
    if others:
        count = len(memory.labels.keys() - site.labels.keys() - at_hand)
        reasons.append(Reason("labels-elsewhere", {"labels": count, "sites": ", ".join(others)}))
    known, of_no_class = by_kind(used, student.classes)
    data = replace(problem.data, labelled=known, unknown=of_no_class)
    return replace(problem, data=data, recalled=recalled or None), used, reasons


def _first(images: Images) -> Images:
    """Hashing has shuffled the images, so the first are a fair sample."""
    return images.subset(np.arange(min(len(images), COMPARED)))


def _costs(problem: Problem, solution: Solution, taught: Classifier) -> tuple[list[SiteChange], list[Reason]]:
    """What the taught model does to the source, and to each other site where the given one was ever at home."""
    given, (source, *others), images = problem.given._classifier, problem.memory.sites, problem.data.source
    # A source-free method is given the source for this alone. For the others, a sample will do.
    measured = images.subset(range(len(images))[:_MEASURED]) if images and solution.data.source else images
    cost = source_cost(problem.bench, given, taught, source, measured)
    earlier = [site for site in others if site.status is not Status.SEEN and site.key != problem.site.key]
    changes = [SiteChange(source, **cost.values), *(site_change(site, given, taught) for site in earlier)]
    rows = [
        {"site": each.site.name, "before": each.before, "after": each.after, "kept": each.site.key in solution.kept}
        for each in changes
    ]
    return changes[problem.site.is_source :], [cost, *(Reason("site-change", row) for row in rows)]


def _remembered(
    problem: Problem, model: Classifier, used: Labelled | None, accuracy: float | None, is_adapted: bool
) -> Memory:
    """The memory with today's images and labels, as this model sees them."""
    bench, teacher, model, student = problem.bench, problem.teacher, model.known_part(), problem.student.known_part()
    images = _first(problem.data.target)
    as_before = seen_by(bench, student, teacher, images)
    images = images.subset(scenes(images, next(iter(as_before.features.values()))).unique().numpy())
    if used and len(rest := used.without(images)):
        images = images.joined(rest.subset(np.arange(min(len(rest), remembering.MOST_LABELLED_ROWS + 1))).images)
    as_before, today = (seen_by(bench, each, teacher, images) for each in (student, model))
    site = problem.memory.site(problem.site.key) or problem.site
    # With no teacher today, an earlier teacher's features are the ones that will outlast the trunk.
    spaces = {*today.features, *(() if teacher else site.sample.features.keys() - as_before.features.keys())}
    both = replace(today, features={**as_before.features, **today.features})
    site = remembering.with_batch(site, both, spaces, model if is_adapted else None, own_space(model))
    site = remembering.with_labels(site, by_hash(used), model.classes)
    is_estimate_of_sample = is_adapted or site.status is not Status.LEFT
    site = replace(
        site,
        name=problem.site.name,
        status=Status.SERVED if is_adapted else site.status,
        accuracy=accuracy if is_estimate_of_sample and (accuracy or is_adapted) else site.accuracy,
    )
    return remembering.with_visit(problem.memory, site)


def _with_step(
    memory: Memory, problem: Problem, model: Classifier, result: Result, accuracy: float | None, labels: int, parent_folder: str | None
) -> Memory:
    measurements: dict[str, Any] = {"unreliable": result.unreliable} if result.was_judged else {}
    if accuracy is not None:
        measurements |= {"estimated_accuracy": {"before": result.estimates["before"], "after": accuracy}}
    return memory.with_step(
        new_step(
            "adapt",
            [model.fingerprint, problem.site.name, problem.data.target.fingerprint, memory.fingerprint],
            memory.steps[-1],
            parent_folder=parent_folder,
            site=problem.site.name,
            images=len(problem.data.target),
            decision=result.decision,
            measurements=measurements,
            labels=labels,
            spec=problem.spec.as_json(),
        )
    )
