"""Adapting a RUN again with its answers and the page's options."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torch import nn

from acclimate._adapt.plans import checked_plan
from acclimate._adapt.prepare import Inputs
from acclimate._api.adapt import run_adaptation, run_output
from acclimate._api.classes import with_new_classes
from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled, known_classes, with_unknown
from acclimate._data.labels.target_labels import by_hash, from_answers
from acclimate._data.tables.answers import ANSWERS_FILE
from acclimate._data.tables.listings import Row
from acclimate._label.opened import OpenRun
from acclimate._label.options import check_search
from acclimate._loading.load import load
from acclimate._loading.model import Model
from acclimate._models.sites import Memory
from acclimate._models.storage import MODEL_FILE, read_classes_and_memory
from acclimate._output.layout import BEST_GUESS, GIVEN, MODEL, RESULT_FILE, UNADAPTED
from acclimate._progress import say
from acclimate._result import Result
from acclimate._runs.choices import Choices
from acclimate._runs.inheritance import kept_rows, teaching_answers
from acclimate._runs.spec import RunSpec
from acclimate._runs.writing import listed_as_before


def update(run: OpenRun, module: nn.Module | None, device: str) -> str:
    """Start again from the user's own model, so that mistakes do not pile up. Returns where the earlier one went.

    It is refused if the RUN has been replaced since it was opened.
    """
    folder, result, images, choices = run.folder, run.result, run.pictures.images, Choices.read(run.folder)
    # Finds that were labelled since the rate was chosen leave fewer images to set it on.
    check_search(run, run.answers(), choices)
    newest = BEST_GUESS if (folder / BEST_GUESS / MODEL_FILE).is_file() else MODEL
    latest = read_classes_and_memory(folder / newest)[1]
    original, labelled = _start(folder, latest, module), _labels(folder, result, images, choices.classes(result))
    # A class that no answer names any more is not added.
    named = {label for part in labelled for label in by_hash(part).values()}
    added = [name for name in choices.classes(result) if name in named and name not in original.classes]
    start = with_new_classes(original, added) if added else original

    spec = choices.applied_to(RunSpec.from_json(run.request.arguments), needs_auto=bool(added))
    if isinstance(spec.prior, Mapping):
        spec = replace(spec, prior=_over_classes(spec.prior, known_classes(start.classes), added))
    if result.was_judged and spec.source and not Path(spec.source).exists():
        # The profile that was made of it is in the model.
        spec = replace(spec, source=None)
    plan = checked_plan(spec, spec.source is not None, bool(labelled))
    output = run_output(folder, plan, True, [])
    output.version, output.keeps_progress = run.version, False
    output.to_set_aside = [MODEL if (folder / UNADAPTED / MODEL_FILE).is_file() else BEST_GUESS]
    inputs = Inputs(
        start,
        images,
        labelled,
        spec.source,
        listed=listed_as_before(folder, result, run.request, images),
        model_folder=latest.steps[-1].parent_folder,
        original=original if added else None,
        choices=choices.arguments,
    )
    run_adaptation(spec, plan, inputs, output, device)
    return output.copies[-1] if output.copies else ""


def _start(folder: Path, latest: Memory, module: nn.Module | None) -> Model:
    """The run writes this model back as it is, so here its files are not inputs to be spared."""
    name = next((name for name in (UNADAPTED, GIVEN) if (folder / name / MODEL_FILE).is_file()), MODEL)
    own = load(folder / name, module=module)
    # A profile may have been added to the RUN since.
    profiles = own._memory.source.profiles or latest.source.profiles
    return Model(own._classifier, own._training, memory=own._memory.with_profiles(profiles))


def _over_classes(shares: Mapping[str, float], classes: Sequence[str], added: Sequence[str]) -> dict[str, float]:
    """A class that was added after the shares were stated gets an average one."""
    average = sum(shares.values()) / len(shares)
    return {name: shares.get(name, average if name in added else 0) for name in classes}


def _labels(folder: Path, result: Result, images: Images, classes: Sequence[str]) -> list[Labelled]:
    """Those that the run was given, and the answers about its images. The table may outlive the run that asked."""
    own, kept = {key.tobytes().hex() for key in result.hashes}, kept_rows(result)
    rows = [row for row in teaching_answers(result, folder) if row.label]
    answers = [row for row in rows if row.content in own or not row.content or result.site is None]
    if others := len({row.content for row in rows} - {row.content for row in (*answers, *kept)}):
        say(f"{others} answers in {folder / ANSWERS_FILE} are about another run's images. They stay there, unused.")
    answered = {row.content for row in answers}
    tables: dict[str, Sequence[Row]] = {
        RESULT_FILE: [row for row in kept if row.content not in answered],
        ANSWERS_FILE: answers,
    }
    found = (from_answers(rows, folder / name, images, with_unknown(classes)) for name, rows in tables.items())
    return [part.pictured for part in found if part.pictured]
