"""`auto`: gather opinions, decide, teach, and say how the result will do on later images."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from acclimate._adapt.adaptation import Adaptation, Estimates, TeacherModel
from acclimate._adapt.auto.depth import over_budget
from acclimate._adapt.auto.findings import AccuracyEstimate, candidates_of, findings_of, recalls_of, unchanged
from acclimate._adapt.auto.gathering import (
    FEWEST_IMAGES,
    Gathered,
    arrays_of,
    gather,
    on_a_sample,
    sample_to_store,
    with_new_statistics,
)
from acclimate._adapt.auto.head import Backbone
from acclimate._adapt.auto.hold_out import HoldOut
from acclimate._adapt.auto.rejecting import with_unknown_output
from acclimate._adapt.auto.student import teach
from acclimate._adapt.auto.targets import WeightedTargets
from acclimate._adapt.auto.teacher_model import can_replace, classes_on_teacher, source_gain, teacher_result
from acclimate._adapt.context import Context
from acclimate._core.deciding import Decision, decide
from acclimate._core.unknown import find_unknowns
from acclimate._data.images import Images
from acclimate._engine.passes import batch_norms
from acclimate._models.classifier import Classifier
from acclimate._models.sample import NO_CLASS
from acclimate._result import ADOPT, KEEP, UNCHANGED, UNSURE, Reason

_NOTABLE_UNKNOWNS = 0.03


@dataclass(frozen=True)
class _Rows:
    """Which of a site's scenes are taught as of no class, and which are held out.

    Attributes:
        kept: The rows that are of a known class, of which the decision is made.
        is_held: For each row, whether it is held out. `held_out` has the places of those in `kept`.
    """

    is_unknown: Tensor
    kept: Tensor
    is_held: Tensor

    @property
    def held_out(self) -> Tensor:
        rows = self.is_held[self.kept].nonzero()[:, 0]
        # Where the user has labelled every image, those must serve for the estimates too.
        return rows if len(rows) else torch.arange(len(self.kept))

    def whole(self, weighted_targets: WeightedTargets) -> WeightedTargets:
        """The lesson for all the rows, from that for the `kept` ones."""
        targets = torch.full_like(self.is_unknown, NO_CLASS, dtype=torch.long).index_copy(
            0, self.kept, weighted_targets.targets
        )
        return WeightedTargets(targets, (~self.is_held).float().index_copy(0, self.kept, weighted_targets.weights))

    def rejecting(self, backbone: Backbone, classifier: Classifier) -> Classifier:
        """With an output for `(unknown)`, if the run is to have one. The backbone has all the rows."""
        if not backbone.context.spec.unknown:
            return classifier
        return with_unknown_output(backbone, classifier, self.is_unknown, ~self.is_held)


def run_auto(whole: Context) -> Adaptation:
    """Label the site's images from all the evidence, and fit one model to them and to every other site."""
    workbench, target, given = whole.workbench, whole.data.target, whole.given._classifier
    context, before = on_a_sample(whole), workbench.forward_pass(given, target)
    searched = context.data.target
    if len(context) < FEWEST_IMAGES:
        tried, reason = [replace(unchanged(), outcome="chosen")], Reason("too-few", {"fewest": FEWEST_IMAGES})
        return Adaptation(given, before, before, whole.data, UNCHANGED, tried, decision=KEEP, reasons=[reason])

    reasons = over_budget(context)
    # New labels must not go untaught for adding only a little, so then the original is the one to beat.
    must_beat_given = context.is_given_adapted and not (context.was_adapted_here and context.has_new_labels)
    everything = gather(context, serving=given.known_part() if must_beat_given else None)
    is_unknown, is_clear = _unknowns(everything)
    kept = everything.rows_without(is_unknown)
    gathered, decision = _decided(everything.subset(kept))
    held = HoldOut.of(everything, searched)
    rows = _Rows(is_unknown, kept, held.is_held)
    held_out = rows.held_out
    weighted_targets = WeightedTargets.of(
        _to_teach(gathered, decision), gathered.evidence.label_rows, gathered.evidence.prior is not None
    )
    weighted_targets = weighted_targets.without(held.is_held[kept])

    student = teach(gathered, decision, weighted_targets, held_out) if decision.outcome != KEEP else None
    if student and not _is_worth_offering(student.logits, decision, held_out, gathered.evidence.label_rows):
        student = None
    outcome = decision.outcome if student else KEEP
    is_adopted = outcome == ADOPT

    served = gathered.context.logits(given.known_part()) if context.is_given_adapted else gathered.evidence.model.logits
    old = AccuracyEstimate.of(served[held_out], held_out, decision)
    new = AccuracyEstimate.of(student.logits[held_out], held_out, decision) if student else old
    own = new if is_adopted else old
    forecasts = {"before": old, "after": own} | ({"best_guess": new} if outcome == UNSURE else {})
    # Without a profile, an estimate is too rough to show.
    shown = {when: forecast.accuracy for when, forecast in forecasts.items() if context.profile}
    recalls = recalls_of(decision, old, own, context.student.classes) if shown or len(decision.evidence.labels) else {}
    candidates = candidates_of(decision, student, is_adopted)
    reasons += [*gathered.reasons, *findings_of(decision, student, outcome, recalls, context.student.classes)]
    if len(searched) < len(target):
        reasons.append(Reason("sampled", {"searched": len(searched), "images": len(target)}))

    if student and student.backbone.context is everything.context:
        backbone = student.backbone
    else:
        backbone = Backbone.of(everything.context, student.backbone.model if student else context.student)
    adapted = rows.rejecting(backbone, student.classifier.scaled(new.factor)) if student else None
    kept_sites = backbone.kept_sites
    if context.spec.unknown and not (adapted or given.rejects):
        adapted, outcome = rows.rejecting(Backbone.of(everything.context, given), given), ADOPT
    elif not context.spec.unknown and (share := is_clear[everything.rows.unique()].float().mean()) > _NOTABLE_UNKNOWNS:
        reasons.append(Reason("seem-unknown", {"share": float(share)}))
    if student and backbone.lacks_source:
        reasons.append(Reason("source-not-kept"))
    chosen, best_guess = (adapted, None) if adapted and outcome == ADOPT else (given, adapted)

    taught = rows.whole(weighted_targets)
    teacher_model = None
    if context.teacher:
        teacher_model = _teacher_model(backbone, rows, decision, taught, own, searched, target)

    after = workbench.forward_pass(chosen, target)
    clearly_unknown = np.array(searched.hashes)[is_clear[everything.rows].numpy()]
    estimates = Estimates(
        accuracies={when: round(estimate.value, 3) for when, estimate in shown.items()},
        ranges={when: [round(estimate.low, 3), round(estimate.high, 3)] for when, estimate in shown.items()},
        recalls=recalls,
        expected=(after.logits * (1 if is_adopted else old.factor)).softmax(1).amax(1).numpy(force=True),
        unknown=np.isin(np.array(target.hashes), clearly_unknown),
        held_out_rows=np.flatnonzero([key in held.checked for key in target.hashes]),
    )
    return Adaptation(
        model=chosen,
        before=before,
        after=after,
        data=whole.data,
        chosen=next(row.name for row in candidates if row.outcome == "chosen"),
        candidates=candidates,
        decision=outcome,
        unreliable=decision.is_unreliable(own.accuracy.value, is_adopted or context.was_adapted_here),
        reasons=[reason for place, reason in enumerate(reasons) if reason not in reasons[:place]],
        best_guess=best_guess,
        teacher_model=teacher_model,
        kept_sites=kept_sites,
        to_store=sample_to_store(everything, searched, taught),
        is_trusted=not (decision.doubts or decision.is_vetoed),
        estimates=estimates,
        evidence=arrays_of(everything if is_unknown.any() else gathered, searched),
        history=student.history if student else [],
    )


def _decided(gathered: Gathered) -> tuple[Gathered, Decision]:
    decision = decide(gathered.evidence)
    if (
        not decision.is_large_shift
        or not batch_norms(gathered.context.student.trunk)
        or gathered.context.original.record.imitates
    ):
        return gathered, decision
    renewed = with_new_statistics(gathered)
    return renewed, decision if renewed.evidence is gathered.evidence else decide(renewed.evidence)


def _to_teach(gathered: Gathered, decision: Decision) -> Tensor:
    """Each row's class probabilities.

    Without the user's word, one day's labelling can be far worse than the last. So a served site's earlier images keep
    the targets that they were taught, and the model learns the average of the days.
    """
    context, evidence, probabilities = gathered.context, gathered.evidence, decision.probabilities
    if not (context.stored and context.was_adapted_here) or len(evidence.labels) or evidence.prior is not None:
        return probabilities
    earlier = context.stored.sample.targets
    rows = torch.arange(len(context.data.target), len(context))[earlier >= 0]
    sure = probabilities[rows].amax(1, keepdim=True)
    return probabilities.index_copy(0, rows, sure * functional.one_hot(earlier[earlier >= 0], evidence.class_count))


def _is_worth_offering(logits: Tensor, decision: Decision, held_out: Tensor, labelled: Tensor) -> bool:
    """To be adopted, a student must itself beat the given model, and do no worse on images that it was not taught."""
    if decision.doubts:
        return bool((logits.argmax(1) != decision.evidence.to_beat).any())
    predicted = logits.argmax(1)
    if decision.is_better(predicted[held_out], held_out):
        return True
    # The user may have labelled every image that needed mending, which leaves none of those to hold out.
    return bool(len(labelled)) and decision.gain(predicted[held_out], held_out) >= 0 and decision.is_better(predicted)


def _teacher_model(
    own: Backbone,
    rows: _Rows,
    decision: Decision,
    weighted_targets: WeightedTargets,
    to_beat: AccuracyEstimate,
    searched: Images,
    target: Images,
) -> TeacherModel:
    """The same fit on the teacher's features, and whether that is expected to be better than RUN/model."""
    context, held_out = own.context, rows.held_out
    assert context.teacher
    backbone = Backbone.of_teacher(context)
    classifier = backbone.taught(weighted_targets)
    forecast = AccuracyEstimate.of(backbone.logits(classifier)[rows.kept[held_out]], held_out, decision)
    gain = forecast.accuracy.value - to_beat.accuracy.value
    # Where a new model is called for anyway, what it does at the source counts too.
    overall = gain + (source_gain(backbone, own) if decision.outcome == ADOPT else 0)
    is_better = overall > 0 and not (decision.doubts or decision.is_vetoed)
    finished = rows.rejecting(backbone, classifier.scaled(forecast.factor))
    result = teacher_result(
        context,
        classifier,
        accuracy=round(forecast.accuracy.value, 3),
        gain=round(gain, 3),
        assumes_shares=decision.rests_on is not None,
        is_expected_better=is_better,
        can_replace=can_replace(backbone, own),
        predicted=classes_on_teacher(context.teacher, context.original.classifier, finished, searched, target),
    )
    return TeacherModel(finished, backbone.kept_sites, result)


def _unknowns(gathered: Gathered) -> tuple[Tensor, Tensor]:
    """The rows to keep out of teaching, and those that are clearly of no known class."""
    evidence, found = gathered.evidence, find_unknowns(gathered.evidence)
    told = torch.zeros(len(evidence), dtype=torch.bool).index_fill(0, evidence.unknown_rows, True)
    return found.rejected if gathered.context.spec.unknown else told, found.clear
