"""Finding the original of a model: the one that was never adapted, which alone has a vote."""

from acclimate._loading.model import Model
from acclimate._loading.upgrade import stand_in_for_original, stored_ancestors
from acclimate._models.original import Original, OriginalRecord


def was_adapted(model: Model) -> bool:
    """Whether the model has learned from unlabelled images, or carries an original that is another model."""
    learned_from = (model._training or {}).get("trained_on", {})
    return model._memory.original is not None or bool(learned_from.get("unlabelled"))


def original_of(model: Model) -> Original:
    """The model as it was before any adaptation.

    It reads pixels as the model does, and shares the model's backbone where that is the same.
    """
    given = model._classifier.known_part()
    if not was_adapted(model):
        return Original.of(given, OriginalRecord(held_out_error=_held_out_error(model)))
    original = model._memory.original or _recovered(model)
    classifier = original.classifier.changed(pixels=given.pixels)
    if classifier.trunk is not given.trunk and classifier.trunk.fingerprint() == given.trunk.fingerprint():
        classifier = classifier.changed(trunk=given.trunk)
    return Original.of(classifier, original.record)


def _held_out_error(model: Model) -> float | None:
    """The error on the held-out source images, if it is known.

    Two mistakes and two right answers are added (Agresti and Coull), since a small sample proves little.
    """
    if model.held_out_accuracy is None:
        return None
    images = model._training["held_out_images"]
    return ((1 - model.held_out_accuracy) * images + 2) / (images + 4)


def _recovered(model: Model) -> Original:
    """The original of an adapted model that does not carry it."""
    for ancestor in stored_ancestors(model):
        if not was_adapted(ancestor):
            return original_of(ancestor)
    return stand_in_for_original(model)
