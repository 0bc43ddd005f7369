"""Putting together all that a run has found: its `Result`, and the content of `run.json`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from acclimate._adapt.adaptation import Adaptation
from acclimate._adapt.context import Context
from acclimate._adapt.prior import estimated_shares
from acclimate._core.space import Space
from acclimate._data.labels.target_labels import by_hash
from acclimate._environment import describe_environment
from acclimate._groups import are_alone
from acclimate._loading.model import Model
from acclimate._loading.near_chance import LabelKind, preprocessing_warning, was_good_on_its_source
from acclimate._models.storage import FORMAT_VERSION
from acclimate._output.layout import MODEL, RUN_FILE
from acclimate._report import experts, notes
from acclimate._result import Reason, Result

# The report's pictures and the page's groups are made from the first so many images.
_REVIEWED_IMAGES = 10_000


def result_of(context: Context, adaptation: Adaptation, notes_on_sites: Sequence[Reason]) -> Result:
    """The run's one `Result`. `notes_on_sites` say what its models lose or forget."""
    target = context.data.target
    estimates = adaptation.estimates
    classes = (adaptation.best_guess or adaptation.model).classes
    before = adaptation.before
    after = adaptation.after
    reviewed = slice(_REVIEWED_IMAGES)

    def for_every_class(values: Tensor) -> np.ndarray:
        """With a column for `(unknown)`, where only the new model has that output."""
        return functional.pad(values, (0, len(classes) - values.shape[-1])).numpy(force=True)

    best_guess = None
    if adaptation.best_guess:
        guessed = context.workbench.forward_pass(adaptation.best_guess, target, with_features=False)
        best_guess = guessed.probabilities.numpy(force=True)
    # A named method may have filled absent classes by force, so its own predictions cannot show them.
    witness = after if context.spec.is_auto else before
    shares = estimated_shares(Space(witness.features[reviewed]), witness.logits[reviewed])
    probabilities = for_every_class(after.probabilities)
    labelled = context.site_labels
    answers = {key.hex(): label for key, label in sorted(by_hash(labelled).items()) if key in context.labels.answered}
    return Result(
        classes=classes,
        hashes=target.hash_array,
        before=for_every_class(before.probabilities),
        after=probabilities,
        best_guess=best_guess,
        features=after.features[reviewed].numpy(force=True),
        neighbours=Space(before.features[reviewed]).wide_graph.neighbours.numpy(),
        shares=for_every_class(shares),
        was_judged=context.spec.is_auto,
        chosen=adaptation.chosen,
        candidates=adaptation.candidates,
        decision=adaptation.outcome,
        unreliable=adaptation.unreliable,
        reasons=[
            *_preprocessing_doubts(context, probabilities if best_guess is None else best_guess),
            *adaptation.reasons,
            *_profile_notes(context),
            *context.notes,
            *notes_on_sites,
            *_input_notes(context),
        ],
        estimates=estimates.accuracies,
        ranges=estimates.ranges,
        recalls=estimates.recalls,
        expected=estimates.expected,
        unknown=estimates.unknown,
        held_out_rows=estimates.held_out_rows,
        find=adaptation.find,
        teacher=adaptation.teacher_model.result if adaptation.teacher_model else None,
        site=context.site.key,
        labels=context.labels.records(labelled),
        answered=list(answers),
        answers=answers,
        settings=adaptation.settings,
        evidence=adaptation.evidence,
        history=adaptation.history,
        trace=adaptation.trace,
        tables=adaptation.tables,
        appearance=context.appearance_shift,
        groups=None if are_alone(target.groups) else target.groups,
    )


def _preprocessing_doubts(context: Context, likeliest: np.ndarray) -> Iterator[Reason]:
    """An imported model that is near chance may have the wrong preprocessing. This goes by the run's best labels."""
    data = context.data
    if context.is_given_a_table or context.has_one_class or was_good_on_its_source(context.given):
        return
    # A named method's labels are not weighed against the model's, and so are no evidence against it.
    labels = likeliest.argmax(1) if context.spec.is_auto else None
    images = data.target
    name = LabelKind.PREDICTED
    for labelled, title in ((data.labelled, LabelKind.TARGET), (data.source, LabelKind.SOURCE)):
        if labelled and len(np.unique(labelled.labels)) > 1:
            images = labelled.images
            labels = labelled.labels
            name = title
    if warning := preprocessing_warning(context.workbench, context.given, images, labels, name):
        yield Reason("reading", {"warning": warning})


def _profile_notes(context: Context) -> Iterator[Reason]:
    """Why `auto` had no teacher, or no profile."""
    teacher = context.teacher
    own = context.memory.profile
    if context.spec.teacher_name and not teacher:
        yield Reason("not-pictures")
    if not context.spec.is_auto or context.profile:
        return
    if own:
        has_changed = teacher is not None and teacher.name == own.teacher
        yield Reason("changed-teacher" if has_changed else "other-teacher", {"teacher": own.teacher})
    elif teacher:
        yield Reason("no-profile")


def _input_notes(context: Context) -> Iterator[Reason]:
    if context.black_box:
        architecture = context.trainable.trunk.architecture
        code = "imitation" if context.is_given_a_table else "student"
        yield Reason(code, {"backbone": architecture.origin or architecture.name})
    if context.data.target.has_few_groups:
        yield Reason("few-groups")
    for warning in context.data.target.scale.notices.warnings:
        yield Reason("reading", {"warning": warning})


def details_of(context: Context, adaptation: Adaptation, result: Result, models: Mapping[str, Model]) -> dict[str, Any]:
    """The parts of `run.json` that no answer can change."""
    data = adaptation.data
    step = models[MODEL]._memory.steps[-1]
    settings = dict(context.provenance.settings)
    if context.spec.is_auto:
        settings |= {"namer": context.namer and context.namer.name, "chosen": result.chosen}
    skipped = dict(data.target.skipped)
    for labelled in filter(None, [context.data.source, context.labels.pictured]):
        skipped |= labelled.images.skipped
    of_source = [reason for reason in result.reasons if reason.code in ("source-accuracy", "source-estimate")]
    return {
        "format_version": FORMAT_VERSION,
        "model_id": step.id,
        "parent_id": step.parent,
        "model_name": _model_name(context),
        "date": step.date,
        "site": step.site,
        "labels": step.labels,
        "settings": settings | result.settings,
        "inputs": _input_fingerprints(context, result),
        **{reason.code.replace("-", "_"): reason.values for reason in of_source},
        "earlier_sites": notes.site_rows(result),
        "find": result.find and result.find.as_json(),
        "teacher_model": result.teacher and result.teacher.as_json(),
        "images": len(data.target),
        "skipped": skipped,
        "candidates": experts.candidate_rows(result),
        "history": result.history,
        "prior": None if data.prior is None else dict(zip(result.classes, data.prior.tolist(), strict=False)),
        "pixels": context.trainable.pixels.model_dump(mode="json"),
        **describe_environment(context.workbench.runtime.device),
    }


def _input_fingerprints(context: Context, result: Result) -> dict[str, str]:
    data = context.data
    fingerprints = {**context.provenance.fingerprints, **data.fingerprints}
    used = result.evidence.label_count
    remembered = used - len(data.labelled or ())
    if remembered > 0:
        fingerprints["labelled"] = f"{used} images, {remembered} of them remembered by the model"
    return fingerprints


def _model_name(context: Context) -> str:
    """That of its folder or file, or else of its network. A RUN's model goes by the RUN's name."""
    folder = context.provenance.model_folder
    place = Path(folder) if folder else context.given._place
    if place is None:
        architecture = context.given._classifier.trunk.architecture
        return architecture.origin or architecture.name
    is_in_a_run = place.name == MODEL and place.with_name(RUN_FILE).is_file()
    return place.parent.name if is_in_a_run else place.name
