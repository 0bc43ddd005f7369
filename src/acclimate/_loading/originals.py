"""Finding the original of a model: the one that was never adapted, which alone has a vote."""

from contextlib import suppress
from pathlib import Path

from acclimate._errors import UsageError
from acclimate._loading.load import load
from acclimate._loading.model import Model
from acclimate._models.original import Original, OriginalRecord
from acclimate._models.sites import Status
from acclimate._models.storage import MODEL_FILE
from acclimate._output.layout import UNADAPTED, run_around
from acclimate._progress import muted


def was_adapted(model: Model) -> bool:
    learned_from = (model._training or {}).get("trained_on", {})
    return model._memory.original is not None or bool(learned_from.get("unlabelled"))


def original_of(model: Model) -> Original:
    """It reads pixels as the model does, and shares the model's trunk where that is the same."""
    given = model._classifier.known_part()
    if not was_adapted(model):
        return Original.of(given, OriginalRecord(held_out_error=_held_out_error(model)))
    original = model._memory.original or _recovered(model)
    classifier = original.classifier.changed(pixels=given.pixels)
    if classifier.trunk is not given.trunk and classifier.trunk.fingerprint() == given.trunk.fingerprint():
        classifier = classifier.changed(trunk=given.trunk)
    return Original.of(classifier, original.record)


def _held_out_error(model: Model) -> float | None:
    """With two mistakes and two right answers added (Agresti and Coull), since a small sample proves little."""
    if model.held_out_accuracy is None:
        return None
    images = model._training["held_out_images"]
    return ((1 - model.held_out_accuracy) * images + 2) / (images + 4)


def _recovered(model: Model) -> Original:
    """A model of format 1 does not carry its original, but the run that first adapted it may still hold that."""
    given, memory = model._classifier.known_part(), model._memory
    own_run = model._folder and run_around(model._folder)
    earlier_runs = [Path(step.run_folder) for step in reversed(memory.steps) if step.run_folder]
    for run in filter(None, [own_run, *earlier_runs]):
        parent = _unadapted_in(run, model)
        if parent is None or was_adapted(parent) or parent._classifier.can_only_be_asked:
            continue
        is_ancestor = run == own_run or parent.id in {step.id for step in memory.steps}
        if is_ancestor and parent._classifier.known_part().classes == given.classes:
            return original_of(parent)
    adapted_to = tuple(site.key for site in memory.sites[1:] if site.status is not Status.SEEN)
    return Original.of(given, OriginalRecord(adapted_to=adapted_to, serves_source=memory.source.is_served))


def _unadapted_in(run: Path, model: Model) -> Model | None:
    is_wrapped = model._classifier.trunk.architecture.library == "custom"
    with suppress(UsageError), muted():
        if (run / UNADAPTED / MODEL_FILE).is_file():
            return load(run / UNADAPTED, module=model.unwrap() if is_wrapped else None)
    return None
