"""`auto`: gather the evidence, decide, fit a student, and estimate how it will do on later images."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor
from torch.nn import functional

from acclimate._adapt.adaptation import Adaptation, Estimates
from acclimate._adapt.auto.batch_norm import with_adabn
from acclimate._adapt.auto.depth import over_budget
from acclimate._adapt.auto.findings import Assessment, candidates_of, findings_of, unchanged
from acclimate._adapt.auto.gathering import FEWEST_IMAGES, SiteEvidence, gather, on_a_sample, sampling_notes
from acclimate._adapt.auto.head import FrozenBackbone, WeightedTargets
from acclimate._adapt.auto.split import RowSplit
from acclimate._adapt.auto.student import Student, fit_student
from acclimate._adapt.auto.teacher_model import fit_teacher_model
from acclimate._adapt.context import Context
from acclimate._core.deciding import Decision, decide
from acclimate._data.images import Images
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._engine.passes import batch_norms
from acclimate._models.classifier import Classifier
from acclimate._report.appearance_wording import faulty_count
from acclimate._result import ADOPT, KEEP, UNCHANGED, Reason, StoredEvidence

# From this share of images that are clearly of no known class, the run suggests --unknown.
_NOTABLE_UNKNOWNS = 0.03


def run_auto(context: Context) -> Adaptation:
    """Label the site's images from all the evidence, and fit one model to them and to every other site."""
    target = context.data.target
    sampled = on_a_sample(context)
    if len(sampled) < FEWEST_IMAGES:
        return _left_alone(context, Reason("too-few", {"fewest": FEWEST_IMAGES}))
    before = context.workbench.forward_pass(context.given._classifier, target)
    reasons = over_budget(sampled)

    # Gather the evidence, and set aside the rows of no known class and those to hold out.
    gathered = gather(sampled, serving=_model_to_beat(sampled))
    split = RowSplit.of(gathered, target)

    # Decide on a labelling of the known rows.
    known, decision = _decide(gathered.subset(split.known))

    # Fit a student to it.
    targets = _training_targets(known, decision).without(split.is_held[split.known])
    student = _student_to_offer(known, decision, targets, split.held_out)

    # Estimate, on the held-out rows, how it and the given model will do.
    assessment = Assessment.of(known, decision, student, split.held_out)
    candidates = candidates_of(assessment)

    # Finish the models, and fit the same targets on the teacher.
    backbone = _backbone_on_all_rows(gathered, student)
    handover = _handover(backbone, split, assessment)
    all_targets = split.for_all_rows(targets)
    teacher_model = None
    if context.teacher:
        teacher_model = fit_teacher_model(gathered, backbone, split, all_targets, assessment, target)

    after = context.workbench.forward_pass(handover.model, target)
    reasons += known.reasons
    reasons += findings_of(assessment, context.start.classes)
    reasons += sampling_notes(gathered, target)
    reasons += _unknown_notes(gathered, split)
    if student and backbone.lacks_source:
        reasons.append(Reason("source-not-kept"))
    is_adapted = assessment.is_adopted or context.was_adapted_here
    return Adaptation(
        model=handover.model,
        before=before,
        after=after,
        data=context.data,
        chosen=next(row.name for row in candidates if row.outcome == "chosen"),
        candidates=candidates,
        outcome=handover.outcome,
        unreliable=decision.is_unreliable(assessment.after.accuracy.value, is_adapted),
        reasons=[reason for place, reason in enumerate(reasons) if reason not in reasons[:place]],
        best_guess=handover.best_guess,
        teacher_model=teacher_model,
        kept_sites=backbone.kept_sites,
        to_store=gathered.sample_to_store(all_targets),
        is_trusted=decision.is_trusted,
        estimates=_estimates(gathered, split, assessment, target, after.logits),
        evidence=StoredEvidence((gathered if split.is_unknown.any() else known).arrays()),
        history=student.history if student else [],
    )


def run_on_broken_camera(context: Context) -> Adaptation:
    """Hand the given model back, since black, blank or frozen frames would only spoil it."""
    reason = Reason("camera-fault", {"faulty": faulty_count(context.survey.faulty)})
    return replace(_left_alone(context, reason), unreliable=True)


def _left_alone(context: Context, reason: Reason) -> Adaptation:
    """The result for a target from which nothing can be learned."""
    before = context.workbench.forward_pass(context.given._classifier, context.data.target)
    return Adaptation(
        model=context.given._classifier,
        before=before,
        after=before,
        data=context.data,
        chosen=UNCHANGED,
        candidates=[replace(unchanged(), outcome="chosen")],
        outcome=KEEP,
        reasons=[reason],
    )


def _model_to_beat(context: Context) -> Classifier | None:
    """The given model, if that was adapted. None stands for the original."""
    if not context.is_given_adapted:
        return None
    if context.was_adapted_here and context.has_new_labels:
        # New labels must not go unlearned for adding only a little.
        return None
    return context.given._classifier.known_part()


def _decide(gathered: SiteEvidence) -> tuple[SiteEvidence, Decision]:
    """Decide and, if the shift is large and AdaBN adds an opinion, decide again. The evidence used comes back too."""
    context = gathered.context
    decision = decide(gathered.evidence)
    if not decision.is_large_shift or not batch_norms(context.start.trunk) or context.original.record.imitates:
        return gathered, decision
    renewed = with_adabn(gathered)
    if renewed.evidence is not gathered.evidence:
        decision = decide(renewed.evidence)
    return renewed, decision


def _training_targets(gathered: SiteEvidence, decision: Decision) -> WeightedTargets:
    """Each row's class and weight, from the decision's labelling.

    Without the user's word, one day's labelling can be far worse than the last. So a served site's earlier images keep
    the classes that they had, and the model learns the average of the days.
    """
    context = gathered.context
    evidence = gathered.evidence
    probabilities = decision.probabilities
    has_prior = evidence.prior is not None
    is_told = len(evidence.labels) or has_prior or context.has_one_class
    if context.stored and context.was_adapted_here and not is_told:
        earlier = context.stored.sample.targets
        rows = context.stored_rows[earlier >= 0]
        confidence = probabilities[rows].amax(1, keepdim=True)
        as_before = confidence * functional.one_hot(earlier[earlier >= 0], evidence.class_count)
        probabilities = probabilities.index_copy(0, rows, as_before)
    return WeightedTargets.of(probabilities, evidence.label_rows, has_prior)


def _student_to_offer(
    gathered: SiteEvidence, decision: Decision, targets: WeightedTargets, held_out: Tensor
) -> Student | None:
    """A student of the targets, unless the labelling or the student itself is no better than the given model."""
    if decision.outcome == KEEP:
        return None
    if decision.doubts and gathered.context.has_more_to_drop:
        # As a mere best guess, it would take along what is not in doubt: the boxes that the user wants dropped.
        return None
    student = fit_student(gathered, decision, targets, held_out)
    predicted = student.logits.argmax(1)
    if decision.doubts:
        # It will only be a best guess, so it need only differ.
        is_offered = bool((predicted != decision.evidence.to_beat).any())
    elif decision.is_better(predicted[held_out], held_out):
        is_offered = True
    else:
        # The user may have labelled every image that needed mending, which leaves none of those to hold out.
        is_no_worse = decision.gain(predicted[held_out], held_out) >= 0
        is_offered = len(gathered.evidence.labels) > 0 and is_no_worse and decision.is_better(predicted)
    return student if is_offered else None


def _backbone_on_all_rows(gathered: SiteEvidence, student: Student | None) -> FrozenBackbone:
    """The student's backbone, with the features of the rows of no known class too."""
    context = gathered.context
    if student is None:
        return FrozenBackbone.of(context, context.start)
    if student.backbone.context is context:
        return student.backbone
    return FrozenBackbone.of(context, student.backbone.model)


@dataclass(frozen=True)
class _Handover:
    """What the user gets. These are fields of an `Adaptation`."""

    model: Classifier
    outcome: str
    best_guess: Classifier | None = None


def _handover(backbone: FrozenBackbone, split: RowSplit, assessment: Assessment) -> _Handover:
    """Calibrate the student, and give it or else the given model an output for `(unknown)`, if that was asked for."""
    context = backbone.context
    given = context.given._classifier
    if assessment.student:
        calibrated = assessment.student.classifier.scaled(assessment.of_student.factor)
        adapted = split.with_unknown_if_asked(backbone, calibrated)
        if assessment.is_adopted:
            return _Handover(adapted, ADOPT)
        return _Handover(given, assessment.outcome, best_guess=adapted)
    if (context.spec.unknown and UNKNOWN not in given.classes) or context.has_more_to_drop:
        return _Handover(split.with_unknown_if_asked(FrozenBackbone.of(context, given), given), ADOPT)
    return _Handover(given, KEEP)


def _unknown_notes(gathered: SiteEvidence, split: RowSplit) -> list[Reason]:
    share = split.is_clearly_unknown[gathered.rows.unique()].float().mean()
    if not gathered.context.spec.unknown and share > _NOTABLE_UNKNOWNS:
        return [Reason("seem-unknown", {"share": float(share)})]
    return []


def _estimates(
    gathered: SiteEvidence, split: RowSplit, assessment: Assessment, target: Images, logits: Tensor
) -> Estimates:
    """The estimates as a run records them. `logits` are for the whole `target`, of the model that is handed over."""
    if not assessment.is_adopted:
        # Only a student is calibrated in its weights.
        logits = logits * assessment.before.factor
    clearly_unknown = np.array(gathered.images.hashes)[split.is_clearly_unknown[gathered.rows].numpy()]
    shown = assessment.shown
    return Estimates(
        accuracies={when: round(estimate.value, 3) for when, estimate in shown.items()},
        ranges={when: [round(estimate.low, 3), round(estimate.high, 3)] for when, estimate in shown.items()},
        recalls=assessment.recalls,
        expected=logits.softmax(1).amax(1).numpy(force=True),
        unknown=np.isin(np.array(target.hashes), clearly_unknown),
        held_out_rows=np.flatnonzero([key in split.checked for key in target.hashes]),
    )
