"""The work of `adapt`, once all that it was given has been read and checked."""

from dataclasses import dataclass, replace
from typing import Any

from acclimate._auto.forgetting import SiteChange, site_change, source_cost
from acclimate._data.labels.target_labels import by_hash
from acclimate._models.classifier import Classifier
from acclimate._models.lineage import new_step
from acclimate._models.original import Original
from acclimate._models.sites import Memory, Status
from acclimate._models.trained_on import with_images
from acclimate._progress import Stage, reach
from acclimate._result import ADOPT, KEEP, MUCH_LOST, UNCHANGED, Reason, Result
from acclimate._workflows.bounds import bounded
from acclimate._workflows.layout import BEST_GUESS, GIVEN, MODEL, TEACHER_MODEL, UNADAPTED
from acclimate._workflows.model import Model
from acclimate._workflows.originals import was_adapted
from acclimate._workflows.placing import at_its_site
from acclimate._workflows.problem import Problem, RunContext, Solution, Strategy
from acclimate._workflows.remembering import Visit, after_adapting, after_keeping, on_the_teacher, remembered
from acclimate._workflows.run_labels import RunLabels

_MEASURED = 300


@dataclass(frozen=True)
class Outcome:
    """`models` are by the names of their folders."""

    models: dict[str, Model]
    result: Result
    solution: Solution


def outcome_of(strategy: Strategy, context: RunContext, labels: RunLabels) -> Outcome:
    reach(Stage.LOOKING)
    problem, used, reasons = at_its_site(strategy, replace(context, memory=strategy.with_source(context)), labels)
    reach(Stage.LEARNING)
    solution, given = strategy.solve(problem), problem.given._classifier
    reach(Stage.SAVING)
    result, models = solution.result, solution.models
    changes: list[SiteChange] = []
    if result.find:
        changes, costs = _left_behind(problem, solution)
        reasons += costs
    elif (taught := models.best_guess or models.chosen) is not given and problem.start.model:
        changes, costs = _costs(problem, solution, taught)
        reasons += costs

    # A profile in no teacher's space serves only the run that made it.
    profiles = (problem.memory if problem.memory.profile else labels.inherited).source.profiles
    problem = replace(problem, memory=problem.memory.with_profiles(profiles))
    as_given = Model(given, problem.given._training, memory=labels.inherited.with_profiles(profiles))
    visit = Visit.of(problem, used, models)
    saved = {GIVEN if models.chosen is given else UNADAPTED: as_given}
    for name, classifier in {MODEL: models.chosen, BEST_GUESS: models.best_guess}.items():
        if classifier:
            accuracy = result.estimates.get("after" if name == MODEL else "best_guess")
            is_adapted = name == BEST_GUESS or result.chosen != UNCHANGED or bool(result.find)
            memory = remembered(visit, classifier, accuracy, is_adapted)
            memory = after_adapting(memory, changes, models.kept) if is_adapted else memory
            if name == MODEL and not is_adapted:
                memory, notes = after_keeping(memory, problem, result)
                reasons += notes
            memory, losses = bounded(memory, problem.site.key)
            reasons += [reason for reason in losses if reason not in reasons]
            if classifier is not given or _only_stands_in(problem):
                memory = replace(memory, original=problem.original)
            is_taught = classifier is not given and not (result.find and result.decision == KEEP)
            training = _with_learned_images(problem, solution) if is_taught else problem.given._training
            saved[name] = Model(classifier, training, memory=_with_step(memory, problem, classifier, result, accuracy))

    if models.teacher_model:
        saved[TEACHER_MODEL] = _on_the_teacher(visit, solution, models.teacher_model)
    if problem.start.asked:
        backbone = problem.student.trunk.architecture.origin or problem.student.trunk.architecture.name
        reasons.append(Reason("student" if problem.start.model else "imitation", {"backbone": backbone}))
    reasons += [Reason("reading", {"warning": warning}) for warning in problem.data.target.scale.notices.warnings]
    answers = {key.hex(): label for key, label in sorted(by_hash(used).items()) if key in labels.answered}
    facts: dict[str, Any] = {"labels": labels.records(used), "answered": list(answers), "answers": answers}
    facts["site"] = problem.site.key
    return Outcome(saved, replace(result, reasons=[*result.reasons, *reasons], **facts), solution)


def _only_stands_in(problem: Problem) -> bool:
    """Whether the model that was given is not its own original: it was adapted, or it imitates a table."""
    return problem.start.model is None or (was_adapted(problem.given) and not problem.start.asked)


def _on_the_teacher(visit: Visit, solution: Solution, classifier: Classifier) -> Model:
    """Its memory takes the features that are at hand, and runs no network again."""
    problem = visit.problem
    assert problem.teacher
    result, models, original = solution.result, solution.models, problem.original
    accuracy = next(each.values.get("accuracy") for each in result.reasons if each.code == "teacher-model")
    accuracy = accuracy if result.estimates else None
    memory = remembered(visit, problem.student, accuracy, is_adapted=True)
    others = [SiteChange(site) for site in memory.sites if site.key != problem.site.key]
    memory = on_the_teacher(after_adapting(memory, others, models.kept_by_teacher), problem.teacher.space, classifier)
    if original.classifier.trunk.architecture.library == "custom":
        # Opening it must not take the code of a wrapped model.
        facts = {"imitates": original.fingerprint, "adapted_to": tuple(site.key for site in memory.sites[1:])}
        original = Original.of(classifier.known_part(), original.record.model_copy(update=facts))
    memory, _ = bounded(replace(memory, original=original), problem.site.key)
    memory = _with_step(memory, problem, classifier, replace(result, decision=ADOPT), accuracy)
    return Model(classifier, _with_learned_images(problem, solution), memory=memory)


def _with_learned_images(problem: Problem, solution: Solution) -> dict[str, Any]:
    labelled = [key for part in (solution.data.source, solution.data.labelled) if part for key in part.images.hashes]
    remembered_labels = problem.recalled.sample.only(problem.site.labels).hashes if problem.recalled else []
    target = problem.data.target.hashes
    return with_images(problem.given._training, labelled=[*labelled, *remembered_labels], unlabelled=target)


def _left_behind(problem: Problem, solution: Solution) -> tuple[list[SiteChange], list[Reason]]:
    """A threshold holds only at the sites that it was set for, so the model no longer serves the others."""
    others = [site for site in problem.memory.sites if site.key != problem.site.key]
    lost = [site for site in others if site.is_served and site.key not in solution.models.kept]
    is_told = solution.result.reason("source-not-kept") is not None
    left = [f"“{site.name}”" for site in lost if not (site.is_source and is_told)]
    code = "threshold-not-elsewhere" if problem.spec.keep_source is False else "threshold-too-few"
    return [SiteChange(site) for site in others], [Reason(code, {"sites": ", ".join(left)})] if left else []


def _costs(problem: Problem, solution: Solution, taught: Classifier) -> tuple[list[SiteChange], list[Reason]]:
    """What the taught model does to the source, and to each other site where the given one was ever at home."""
    given, (source, *others), images = problem.given._classifier, problem.memory.sites, problem.data.source
    # A source-free method is given the source for this alone. For the others, a sample will do.
    measured = images.subset(range(len(images))[:_MEASURED]) if images and solution.data.source else images
    cost = source_cost(problem.workbench, given, taught, source, measured)
    earlier = [site for site in others if site.status is not Status.SEEN and site.key != problem.site.key]
    is_lost = cost.values["before"] - cost.values["after"] > MUCH_LOST if cost.values else None
    at_source = SiteChange(source, **cost.values, is_lost=is_lost)
    changes = [at_source, *(site_change(site, given, taught) for site in earlier)]
    # A site that has changed its look is listed once, as it looked last.
    by_name, kept = {change.site.name: change for change in changes}, solution.models.kept
    rows = [
        {"site": name, "before": each.before, "after": each.after, "kept": each.site.key in kept}
        for name, each in by_name.items()
    ]
    elsewhere = [change for change in changes if change.site.key != problem.site.key]
    lost = dict.fromkeys(each.site.name for each in elsewhere if each.is_lost)
    reasons = [cost, *(Reason("site-change", row) for row in rows)]
    return elsewhere, reasons + [Reason("site-lost", {"site": name}) for name in lost]


def _with_step(memory: Memory, problem: Problem, model: Classifier, result: Result, accuracy: float | None) -> Memory:
    labels = len(problem.data.labelled or ()) + len(problem.data.unknown or ())
    labels += problem.recalled.label_count if problem.recalled else 0
    if result.was_judged:
        looks = problem.memory.looks_of(problem.site)
        of_looks = {key for look in looks for key in look.sample.only(look.labels).hashes}
        labels += len(of_looks - set(problem.data.target.hashes))
    measurements: dict[str, Any] = {"unreliable": result.unreliable} if result.was_judged else {}
    measurements |= {"find": model.alarm.summary} if model.alarm else {}
    if accuracy is not None:
        measurements |= {"estimated_accuracy": {"before": result.estimates["before"], "after": accuracy}}
    return memory.with_step(
        new_step(
            "adapt",
            [model.fingerprint, problem.site.name, problem.data.target.fingerprint, memory.fingerprint],
            memory.steps[-1],
            parent_folder=problem.parent_folder,
            run_folder=problem.run_folder,
            site=problem.site.name,
            images=len(problem.data.target),
            decision=result.decision,
            measurements=measurements,
            labels=labels,
            spec=problem.spec.as_json(),
        )
    )
