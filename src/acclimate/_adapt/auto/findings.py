"""What a decision has to tell the user, as the reasons and rows of a `Result`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from acclimate._adapt.auto.student import Student
from acclimate._core.calibration import inverse_temperature
from acclimate._core.deciding import Decision
from acclimate._core.estimating import Estimate, accuracy_from_belief, class_recalls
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
    """`predicted` has the classes of the pool's `rows`, and `factor` scales the logits to the estimated accuracy."""

    predicted: Tensor
    rows: Tensor
    accuracy: Estimate
    factor: float

    @classmethod
    def of(cls, logits: Tensor, rows: Tensor, decision: Decision) -> "AccuracyEstimate":
        """`logits` are those of `rows`."""
        accuracy = decision.estimate(logits.argmax(1), rows)
        return cls(logits.argmax(1), rows, accuracy, inverse_temperature(logits, accuracy.value))


def findings_of(
    decision: Decision, student: Student | None, outcome: str, recalls: Recalls, classes: Sequence[str]
) -> Iterator[Reason]:
    if outcome == UNSURE:
        yield from (Reason(doubt.value) for doubt in decision.doubts)
    if outcome != KEEP and (assumed := decision.rests_on):
        other = min(decision.hypotheses, key=decision.gain_under)
        disputed = int((other.shares - assumed.shares).argmax())
        shares = {"assumed": float(assumed.shares[disputed]), "other": float(other.shares[disputed])}
        yield Reason("shares-assumed", {"assumes": assumed.assumes.value, "class": classes[disputed]} | shares)
    if (
        outcome == ADOPT
        and len(decision.evidence.labels)
        and (rare := [name for name in classes if name not in recalls])
    ):
        yield Reason("recall-unknown", {"classes": listing(rare)})
    if len(decision.evidence.labels) > MOST_LABELS:
        yield Reason("many-labels", {"labels": len(decision.evidence.labels), "most": MOST_LABELS})
    yield from student.reasons if student else ()


def recalls_of(
    decision: Decision, given: AccuracyEstimate, forecast: AccuracyEstimate, classes: Sequence[str]
) -> Recalls:
    """Each class's estimated recall: of the `given` model and of the other, if their images hold enough of it."""
    likeliest, *_ = decision.hypotheses
    has_labels, model = len(decision.evidence.labels) > 0, given.predicted
    beliefs = (likeliest.probabilities if has_labels else mixture(decision.hypotheses))[forecast.rows]
    before, after = (
        [accuracy_from_belief(recall, likeliest, decision.config) for recall in class_recalls(each, beliefs).tolist()]
        for each in (model, forecast.predicted)
    )
    rows = zip(classes, before, after, beliefs.sum(0) >= _FEWEST_FOR_A_RECALL, strict=True)
    return {name: {"before": round(old, 3), "after": round(new, 3)} for name, old, new, enough in rows if enough}


def unchanged() -> Tried:
    return Tried(UNCHANGED, "Your model, as it is.", 0, "baseline", 0.0)


def candidates_of(decision: Decision, student: Student | None, is_adopted: bool) -> list[Tried]:
    """The model, each explanation, and last the labelling that was taught."""
    evidence, labellings = decision.evidence, {each.assumes.value: each.probabilities for each in decision.hypotheses}
    is_mixed = len(labellings) > 1 and decision.unaided is None
    taught = _BOTH if is_mixed else decision.hypotheses[0].assumes.value
    rows = [replace(unchanged(), outcome="baseline" if is_adopted else "chosen")]
    for name, probabilities in labellings.items():
        if name != taught:
            rows.append(_row(decision, name, probabilities.argmax(1), "weighed"))
    lost = "not-learned" if decision.outcome != KEEP else "not-better"
    rows.append(
        _row(decision, taught, decision.predicted, "chosen" if is_adopted else "best-guess" if student else lost)
    )
    if student and student.depth:
        description = f"{rows[-1].description} It was taught with --tune {student.depth.tune}."
        rows[-1] = replace(rows[-1], name=f"{taught}, deeper", description=description)
    if decision.unaided is not None:
        for place, said in ((0, evidence.model.logits[evidence.label_rows].argmax(1)), (-1, decision.unaided)):
            rows[place] = replace(rows[place], labelled_right=int((said == evidence.labels).sum()))
    return rows


def _row(decision: Decision, name: str, predicted: Tensor, outcome: str) -> Tried:
    changed = int((predicted != decision.evidence.to_beat).sum())
    return Tried(name, _DESCRIPTIONS[name], changed, outcome, decision.score(predicted))
