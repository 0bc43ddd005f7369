"""The models that a run leaves: each classifier with its memory of this site and of the others."""

from dataclasses import replace
from typing import Any

from acclimate._adapt.adaptation import Adaptation, TeacherModel
from acclimate._adapt.context import Context
from acclimate._adapt.remembering import Visit, after_adapting, after_keeping, on_the_teacher, remembered
from acclimate._loading.model import Model
from acclimate._models.classifier import Classifier
from acclimate._models.lineage import new_step, with_images
from acclimate._models.original import Original
from acclimate._models.sites import Memory, Status
from acclimate._output.layout import BEST_GUESS, GIVEN, MODEL, TEACHER_MODEL, UNADAPTED
from acclimate._result import ADOPT, KEEP, Reason
from acclimate._sites.forgetting import SiteChange, original_source_accuracy, site_change, source_cost
from acclimate._sites.limits import bounded

_MEASURED_SOURCE_IMAGES = 300


def models_of(
    context: Context, adaptation: Adaptation, stays_in_service: bool = False
) -> tuple[dict[str, Model], list[Reason]]:
    """The run's models, by the names of their folders, and what they lose or forget.

    If the given model `stays_in_service`, the run's copy of it remembers today's images, for the next run to use.
    """
    given = context.given._classifier
    changes, reasons = _effects_elsewhere(context, adaptation)
    # A profile in no teacher's space serves only the run that made it.
    source = (context.memory if context.memory.profile else context.labels.inherited).source
    context = replace(context, memory=context.memory.with_source(source.profiles, source.appearance))
    visit = Visit.of(context, adaptation)

    inherited = context.labels.inherited.with_source(source.profiles, source.appearance)
    as_given = Model(given, context.given._training, memory=inherited)
    accuracies = adaptation.estimates.accuracies
    if stays_in_service:
        not_adopted = replace(visit, adaptation=adaptation.not_adopted(given))
        as_given, _ = _saved(not_adopted, given, accuracies.get("before"), changes)
    models = {GIVEN if adaptation.model is given else UNADAPTED: as_given}
    models[MODEL], losses = _saved(visit, adaptation.model, accuracies.get("after"), changes)
    reasons += losses
    if adaptation.best_guess:
        models[BEST_GUESS], losses = _saved(visit, adaptation.best_guess, accuracies.get("best_guess"), changes)
        reasons += [reason for reason in losses if reason not in reasons]
    if adaptation.teacher_model:
        models[TEACHER_MODEL] = _saved_on_the_teacher(visit, adaptation.teacher_model)
    return models, reasons


def _saved(
    visit: Visit, classifier: Classifier, accuracy: float | None, changes: list[SiteChange]
) -> tuple[Model, list[Reason]]:
    """A model in the owner's architecture, and what it forgets."""
    context = visit.context
    adaptation = visit.adaptation
    is_adapted = classifier is adaptation.best_guess or adaptation.is_model_changed
    memory = context.memory
    reasons: list[Reason] = []
    if is_adapted:
        memory = after_adapting(remembered(visit, classifier, accuracy, is_adapted), changes, adaptation.kept_sites)
    elif not context.is_camera_broken:
        memory, reasons = after_keeping(remembered(visit, classifier, accuracy, is_adapted), context, adaptation)
    memory, forgotten = bounded(memory, context.site.key)

    is_new = classifier is not context.given._classifier
    if is_new or _is_given_a_stand_in(context):
        memory = replace(memory, original=context.original)
    has_only_new_threshold = adaptation.find is not None and adaptation.outcome == KEEP
    training = _training_record(visit) if is_new and not has_only_new_threshold else context.given._training
    memory = _with_step(memory, visit, classifier, adaptation.outcome, accuracy)
    return Model(classifier.succeeding(context.given._classifier.review), training, memory=memory), reasons + forgotten


def _is_given_a_stand_in(context: Context) -> bool:
    """Whether the model that was given is not its own original: it was adapted, or it imitates a table."""
    return context.is_given_a_table or (context.is_given_adapted and not context.black_box)


def _saved_on_the_teacher(visit: Visit, model: TeacherModel) -> Model:
    """The model on the teacher. Its memory takes the features that are at hand, and runs no network again."""
    context = visit.context
    classifier = model.classifier
    original = context.original
    at_source = original_source_accuracy(original, context.memory.source)
    original = Original.of(original.classifier, original.record.model_copy(update={"source_accuracy": at_source}))
    assert context.teacher
    accuracy = model.result.accuracy if visit.adaptation.estimates.accuracies else None
    memory = remembered(visit, context.trainable, accuracy, is_adapted=True)
    others = [SiteChange(site) for site in memory.sites if site.key != context.site.key]
    memory = after_adapting(memory, others, model.kept_sites)
    memory = on_the_teacher(memory, context.teacher.space, classifier)
    if original.classifier.trunk.architecture.library == "custom":
        # Opening it must not take the code of a wrapped model.
        facts = {"imitates": original.fingerprint, "adapted_to": tuple(site.key for site in memory.sites[1:])}
        original = Original.of(classifier.known_part(), original.record.model_copy(update=facts))
    memory, _ = bounded(replace(memory, original=original), context.site.key)
    memory = _with_step(memory, visit, classifier, ADOPT, accuracy)
    return Model(classifier.succeeding(context.given._classifier.review), _training_record(visit), memory=memory)


def _training_record(visit: Visit) -> dict[str, Any]:
    """The given model's, with the images that this run learned from, so that `evaluate` can tell them."""
    context = visit.context
    data = visit.adaptation.data
    labelled = [key for images in (data.source, data.labelled) if images for key in images.images.hashes]
    if context.stored:
        labelled += context.stored.sample.only(context.site.labels).hashes
    return with_images(context.given._training, labelled=labelled, unlabelled=context.data.target.hashes)


def _effects_elsewhere(context: Context, adaptation: Adaptation) -> tuple[list[SiteChange], list[Reason]]:
    """What the adapted model does at each of the other sites."""
    adapted = adaptation.best_guess or adaptation.model
    if adaptation.find:
        return _sites_without_threshold(context, adaptation)
    if adapted is context.given._classifier or context.is_given_a_table:
        return [], []
    return _changes_in_accuracy(context, adaptation, adapted)


def _sites_without_threshold(context: Context, adaptation: Adaptation) -> tuple[list[SiteChange], list[Reason]]:
    """A threshold holds only at the sites that it was set for, so the model no longer serves the others."""
    others = [site for site in context.memory.sites if site.key != context.site.key]
    lost = [site for site in others if site.is_served and site.key not in adaptation.kept_sites]
    if Reason("source-not-kept") in adaptation.reasons:
        lost = [site for site in lost if not site.is_source]
    code = "threshold-too-few" if context.spec.keeps_source else "threshold-not-elsewhere"
    reasons = [Reason(code, {"sites": ", ".join(f"“{site.name}”" for site in lost)})] if lost else []
    return [SiteChange(site) for site in others], reasons


def _changes_in_accuracy(
    context: Context, adaptation: Adaptation, adapted: Classifier
) -> tuple[list[SiteChange], list[Reason]]:
    """At the source, and at each other site that the given model was ever adapted to."""
    given = context.given._classifier
    source_images = context.data.source
    # A source-free method is given the source for this alone. For the others, a sample will do.
    if source_images and adaptation.data.source:
        source_images = source_images.subset(range(min(len(source_images), _MEASURED_SOURCE_IMAGES)))
    source, *others = context.memory.sites
    cost = source_cost(context.workbench, given, adapted, source, source_images)
    changes = [cost]
    for site in others:
        if site.status is not Status.SEEN and site.key != context.site.key:
            changes.append(site_change(site, given, adapted))

    reasons = [Reason("source-unknown")]
    if cost.before is not None:
        code = "source-accuracy" if source_images else "source-estimate"
        reasons = [Reason(code, {"before": cost.before, "after": cost.after})]
    # A site that has changed its look is listed once, as it looked last.
    for name, change in {change.site.name: change for change in changes}.items():
        is_kept = change.site.key in adaptation.kept_sites
        reasons.append(
            Reason("site-change", {"site": name, "before": change.before, "after": change.after, "kept": is_kept})
        )
    elsewhere = [change for change in changes if change.site.key != context.site.key]
    lost = dict.fromkeys(change.site.name for change in elsewhere if change.is_lost)
    return elsewhere, reasons + [Reason("site-lost", {"site": name}) for name in lost]


def _with_step(memory: Memory, visit: Visit, model: Classifier, decision: str, accuracy: float | None) -> Memory:
    """The memory with this run as the last step of its history."""
    context = visit.context
    adaptation = visit.adaptation
    run_folder = context.provenance.run_folder
    measurements: dict[str, Any] = {}
    if context.spec.is_auto:
        measurements["unreliable"] = adaptation.unreliable
    if model.alarm:
        measurements["find"] = model.alarm.summary
    if accuracy is not None:
        measurements["estimated_accuracy"] = {"before": adaptation.estimates.accuracies["before"], "after": accuracy}
    step = new_step(
        "adapt",
        [model.fingerprint, context.site.name, context.data.target.fingerprint, memory.fingerprint],
        memory.steps[-1],
        parent_folder=context.provenance.model_folder,
        run_folder=str(run_folder.absolute()) if run_folder else None,
        site=context.site.name,
        images=len(context.data.target),
        decision=decision,
        measurements=measurements,
        labels=_label_count(context),
        spec=context.provenance.spec.as_json(),
    )
    return memory.with_step(step)


def _label_count(context: Context) -> int:
    """How many of the site's labels the run has learned from."""
    count = len(context.data.labelled or ()) + len(context.data.unknown or ())
    if context.stored:
        count += context.stored.label_count
    if context.spec.is_auto:
        looks = context.memory.looks_of(context.site)
        of_other_looks = {key for look in looks for key in look.sample.only(look.labels).hashes}
        count += len(of_other_looks - set(context.data.target.hashes))
    return count
