"""What `auto` has to tell the user: the estimated accuracies, and the reasons and candidates of a `Result`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from acclimate._adapt.auto.gathering import SiteEvidence
from acclimate._adapt.auto.student import Student
from acclimate._core.deciding import Decision
from acclimate._core.estimating import Estimate, accuracy_from_belief, class_recalls, inverse_temperature
from acclimate._core.hypotheses import Assumption, mixture
from acclimate._core.labels import MOST_LABELS
from acclimate._errors import listing
from acclimate._result import ADOPT, KEEP, UNCHANGED, UNSURE, Reason, Tried

Recalls = dict[str, dict[str, float]]
_BOTH = "both explanations"
_DESCRIPTIONS = {
    Assumption.USUAL: "Takes the classes to be about as common as in training, so any lean towards one is removed.",
    Assumption.MOVED: "Takes the class shares to have moved, so the opinions' lean towards a class is believed.",
    Assumption.STATED: "Takes the class shares that you gave.",
    Assumption.LABELLED: (
        "Weighs the explanations by how well they agree with your labels, and spreads what those correct."
    ),
    _BOTH: "Each image gets the class that is likeliest over both explanations.",
}
_FEWEST_FOR_A_RECALL = 3


@dataclass(frozen=True)
class AccuracyEstimate:
    """How one model does on the held-out rows.

    Attributes:
        predicted: Its class for each of those rows.
        factor: The inverse temperature, which makes its mean confidence equal to the estimated accuracy.
    """

    predicted: Tensor
    accuracy: Estimate
    factor: float

    @classmethod
    def of(cls, logits: Tensor, rows: Tensor, decision: Decision) -> "AccuracyEstimate":
        """From a model's logits for these rows of the decision's evidence."""
        # A model of one class has `(unknown)` beside it, which the decision is not about.
        logits = logits[:, : decision.evidence.class_count]
        predicted = logits.argmax(1)
        accuracy = decision.estimate(predicted, rows)
        return cls(predicted, accuracy, inverse_temperature(logits, accuracy.value))


@dataclass(frozen=True)
class Assessment:
    """A decision, the student that came of it, and how that and the given model are expected to do.

    Attributes:
        outcome: The decision's own, or `keep` if there is no student to offer.
        before: The estimate for the given model. `after` is for the model that is handed over.
        of_student: The same as `before`, if there is no student.
        shown: The accuracies that the user is told, under their names in `run.json`.
    """

    decision: Decision
    student: Student | None
    outcome: str
    before: AccuracyEstimate
    of_student: AccuracyEstimate
    after: AccuracyEstimate
    shown: dict[str, Estimate]
    recalls: Recalls

    @classmethod
    def of(cls, gathered: SiteEvidence, decision: Decision, student: Student | None, held_out: Tensor) -> "Assessment":
        context = gathered.context
        given_logits = gathered.evidence.model.logits
        if context.is_given_adapted:
            given_logits = context.logits(context.given._classifier.known_part())
        before = AccuracyEstimate.of(given_logits[held_out], held_out, decision)
        of_student = AccuracyEstimate.of(student.logits[held_out], held_out, decision) if student else before
        outcome = decision.outcome if student else KEEP
        after = of_student if outcome == ADOPT else before

        shown = {}
        # Without a profile, an estimate is too rough to show.
        if context.profile and not context.has_one_class:
            shown = {"before": before.accuracy, "after": after.accuracy}
            if outcome == UNSURE:
                shown["best_guess"] = of_student.accuracy
        recalls = {}
        if (context.profile or len(decision.evidence.labels)) and not context.has_one_class:
            recalls = _recalls(decision, held_out, before.predicted, after.predicted, context.start.classes)
        return cls(decision, student, outcome, before, of_student, after, shown, recalls)

    @property
    def is_adopted(self) -> bool:
        return self.outcome == ADOPT


def _recalls(decision: Decision, rows: Tensor, before: Tensor, after: Tensor, classes: Sequence[str]) -> Recalls:
    """Each class's estimated recall in two sets of predictions for these rows, if the rows hold enough of it."""
    first = decision.hypotheses[0]
    labelling = first.probabilities if len(decision.evidence.labels) else mixture(decision.hypotheses)
    beliefs = labelling[rows]

    def recalls_in(predicted: Tensor) -> list[float]:
        believed = class_recalls(predicted, beliefs).tolist()
        return [round(accuracy_from_belief(belief, first, decision.config), 3) for belief in believed]

    table = zip(classes, recalls_in(before), recalls_in(after), beliefs.sum(0), strict=True)
    return {name: {"before": old, "after": new} for name, old, new, size in table if size >= _FEWEST_FOR_A_RECALL}


def findings_of(assessment: Assessment, classes: Sequence[str]) -> Iterator[Reason]:
    """What the user should know of the decision: its doubts, what it assumes, and what the labels leave open."""
    decision = assessment.decision
    if assessment.outcome == UNSURE:
        yield from (Reason(doubt.value) for doubt in decision.doubts)
    assumed = decision.rests_on
    if assumed and assessment.outcome != KEEP:
        other = min(decision.hypotheses, key=decision.gain_under)
        disputed = int((other.shares - assumed.shares).argmax())
        shares = {"assumed": float(assumed.shares[disputed]), "other": float(other.shares[disputed])}
        yield Reason("shares-assumed", {"assumes": assumed.assumes.value, "class": classes[disputed]} | shares)

    label_count = len(decision.evidence.labels)
    without_recall = [name for name in classes if name not in assessment.recalls]
    if assessment.is_adopted and label_count and without_recall:
        yield Reason("recall-unknown", {"classes": listing(without_recall)})
    if label_count > MOST_LABELS:
        yield Reason("many-labels", {"labels": label_count, "most": MOST_LABELS})
    if assessment.student:
        yield from assessment.student.reasons


def unchanged() -> Tried:
    """The given model, as the candidate that the others are scored against."""
    return Tried(UNCHANGED, "Your model, as it is.", 0, "baseline", 0.0)


def candidates_of(assessment: Assessment) -> list[Tried]:
    """The table of what was tried: the given model, each hypothesis, and last the labelling that was decided on."""
    decision = assessment.decision
    evidence = decision.evidence
    is_mixed = len(decision.hypotheses) > 1 and decision.out_of_fold is None
    name = _BOTH if is_mixed else decision.hypotheses[0].assumes.value

    given = replace(unchanged(), outcome="baseline" if assessment.is_adopted else "chosen")
    weighed = [
        _candidate(decision, hypothesis.assumes.value, hypothesis.predicted, "weighed")
        for hypothesis in decision.hypotheses
        if hypothesis.assumes.value != name
    ]
    decided = _candidate(decision, name, decision.predicted, _fate_of_labelling(assessment))
    if assessment.student and assessment.student.depth:
        description = f"{decided.description} It was taught with --tune {assessment.student.depth.tune}."
        decided = replace(decided, name=f"{name}, deeper", description=description)
    if decision.out_of_fold is not None:
        by_model = evidence.model.logits[evidence.label_rows].argmax(1)
        given = replace(given, labelled_right=int((by_model == evidence.labels).sum()))
        decided = replace(decided, labelled_right=int((decision.out_of_fold == evidence.labels).sum()))
    return [given, *weighed, decided]


def _fate_of_labelling(assessment: Assessment) -> str:
    if assessment.is_adopted:
        return "chosen"
    if assessment.student:
        return "best-guess"
    return "not-better" if assessment.decision.outcome == KEEP else "not-learned"


def _candidate(decision: Decision, name: str, predicted: Tensor, outcome: str) -> Tried:
    changed = int((predicted != decision.evidence.to_beat).sum())
    return Tried(name, _DESCRIPTIONS[name], changed, outcome, decision.score(predicted))
