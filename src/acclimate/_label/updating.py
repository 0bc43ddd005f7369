"""Adapting a RUN again with its answers and the page's options."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torch import nn

from acclimate._adapt.plans import checked_plan
from acclimate._adapt.prepare import Inputs
from acclimate._api.adapt import output_folder, run_adaptation
from acclimate._api.classes import with_new_classes
from acclimate._data.labels.labelled import known_classes
from acclimate._data.labels.target_labels import by_hash
from acclimate._label.opened import OpenRun
from acclimate._label.options import check_search
from acclimate._loading.load import load
from acclimate._loading.model import Model
from acclimate._models.sites import Memory
from acclimate._models.storage import read_classes_and_memory
from acclimate._output.layout import BEST_GUESS, GIVEN, MODEL, UNADAPTED
from acclimate._runs.spec import RunSpec


def update(run: OpenRun, module: nn.Module | None, device: str) -> str:
    """Adapt the run again, and return the name of the folder that its earlier model went to.

    It starts from the user's own model, so that mistakes do not pile up. It is refused if the run has been replaced
    since it was opened.
    """
    images = run.pictures.images
    answers = run.answers()
    choices = answers.choices
    classes = choices.classes(run.result)
    # Finds that were labelled since the rate was chosen leave fewer images to set it on.
    check_search(run, answers, choices)

    newest = BEST_GUESS if run.has_model(BEST_GUESS) else MODEL
    latest = read_classes_and_memory(run.path / newest)[1]
    original = _start(run, latest, module)
    labelled = run.training_labels().for_update(images, classes)
    # A class that no answer names any more is not added.
    named = {label for part in labelled for label in by_hash(part).values()}
    added = [name for name in classes if name in named and name not in original.classes]
    start = with_new_classes(original, added) if added else original

    spec = choices.applied_to(RunSpec.from_json(run.request.arguments), needs_auto=bool(added))
    if isinstance(spec.prior, Mapping):
        spec = replace(spec, prior=_over_classes(spec.prior, known_classes(start.classes), added))
    if run.result.was_judged and spec.source and not Path(spec.source).exists():
        # The profile that was made of it is in the model.
        spec = replace(spec, source=None)

    plan = checked_plan(spec, spec.source is not None, bool(labelled))
    output = output_folder(run.path, plan, True, [])
    run.guard(output)
    output.to_set_aside = [MODEL if run.has_model(UNADAPTED) else BEST_GUESS]
    inputs = Inputs(
        start,
        images,
        labelled,
        spec.source,
        listed=run.listed_over(images),
        model_folder=latest.steps[-1].parent_folder,
        original=original if added else None,
        choices=choices.arguments,
    )
    run_adaptation(spec, plan, inputs, output, device)
    return output.copies[-1] if output.copies else ""


def _start(run: OpenRun, latest: Memory, module: nn.Module | None) -> Model:
    """The model that the run was given. The update writes it back as it is, so its files are not inputs to spare."""
    name = next((name for name in (UNADAPTED, GIVEN) if run.has_model(name)), MODEL)
    own = load(run.path / name, module=module)
    # A profile may have been added to the RUN since.
    profiles = own._memory.source.profiles or latest.source.profiles
    return Model(own._classifier, own._training, memory=own._memory.with_profiles(profiles))


def _over_classes(shares: Mapping[str, float], classes: Sequence[str], added: Sequence[str]) -> dict[str, float]:
    """The stated shares over today's classes. One that was added since gets an average share."""
    average = sum(shares.values()) / len(shares)
    return {name: shares.get(name, average if name in added else 0) for name in classes}
