"""What `evaluate` prints."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from acclimate._errors import listing

if TYPE_CHECKING:
    from acclimate import Comparison, Detection, Evaluation

_BAR = 20


def evaluation_text(result: "Evaluation") -> str:
    """The table of classes, the overall figures, and whichever of a comparison and a detection the result has."""
    lines = list(_class_table(result))
    if result.confusions:
        lines.append("The commonest confusions:")
        for confusion in result.confusions:
            lines.append(f"  {confusion.images:>4} of “{confusion.label}” taken for “{confusion.predicted}”")
    commonest = max(result.class_images, key=result.class_images.__getitem__)
    lines.append(
        f"Accuracy {result.accuracy:.1%}, balanced {result.balanced_accuracy:.1%}, on {result.images} images. "
        f"The accuracy's 95% interval is {_between(result.interval)}. "
        f"Always answering “{commonest}” would score {result.commonest_class_accuracy:.1%}."
    )
    if result.false_dropped is not None:
        lines.append(_false_boxes(result, result.false_dropped))
    elif result.h_score is not None:
        lines.append(
            f"H-score {result.h_score:.1%}. This is the harmonic mean of the accuracy on the known classes and that "
            "on images of no known class."
        )
    if result.against:
        lines.append(_comparison(result, result.against))
    if result.detection:
        lines += _detection_lines(result.detection, result.against.detection if result.against else None)
    if result.rare_classes:
        rarest = result.rare_classes[0]
        lines.append(
            f"“{rarest}” is rare here, so the accuracy says little about it. If it is what you look for, add --find "
            f"{shlex.quote(rarest)} to this command and to `adapt`."
        )
    return "\n".join(lines)


def _class_table(result: "Evaluation") -> Iterator[str]:
    width = max(map(len, ["class", *result.per_class]))
    other = result.against
    header = f"  {'class':<{width}}  images  recall  {'95% interval':<18}  precision"
    yield f"{header}  other's recall" if other else header
    for name, recall in result.per_class.items():
        precision = f"{result.precision[name]:.1%}" if name in result.precision else "–"
        interval = f"({_between(result.per_class_intervals[name])})"
        row = f"  {name:<{width}}  {result.class_images[name]:>6}  {recall:6.1%}  {interval:<18}  {precision:>9}"
        yield f"{row}  {other.per_class[name]:14.1%}" if other else row


def _false_boxes(result: "Evaluation", dropped: float) -> str:
    # Its module loads torch, which a command's help must not wait for.
    from acclimate._data.labels.labelled import UNKNOWN

    false = result.class_images[UNKNOWN]
    true = result.images - false
    text = f"It drops {dropped * false:.0f} of the {false} false detections ({dropped:.1%})"
    if result.true_kept is None:
        return f"{text}."
    return f"{text}, and keeps {result.true_kept * true:.0f} of the {true} true ones ({result.true_kept:.1%})."


def _comparison(result: "Evaluation", other: "Comparison") -> str:
    low, high = other.interval
    if low > 0:
        verdict = "better"
    elif high < 0:
        verdict = "worse"
    else:
        verdict = "not clearly different on this sample"
    figures = (
        f"{100 * other.difference:+.1f} points "
        f"(95% interval {100 * low:+.1f} to {100 * high:+.1f}; {other.wins} images won, {other.losses} lost)"
    )
    lost = listing(
        f"“{name}” ({result.per_class[name]:.0%} against {other.per_class[name]:.0%})" for name in other.lost_classes
    )
    if not lost:
        return f"The other model scores {other.accuracy:.1%}. This one is {verdict}: {figures}."
    return (
        f"The other model scores {other.accuracy:.1%}. This one finds fewer of {lost}. "
        f"In accuracy alone it is {verdict}: {figures}."
    )


def _detection_lines(own: "Detection", other: "Detection | None") -> Iterator[str]:
    """How well the model, and the one that it is compared with, find a rare class."""
    yield f"Finding {listing(f'“{name}”' for name in own.classes)}, in {own.sought} of these images:"
    for subject, found in (("At its own threshold, the model", own), ("The other model", other)):
        if found:
            yield f"  {subject} {_at_its_threshold(found)}."
    if own.recall_at_rate is None:
        yield "  To show the recall at each rate of false alarms, it needs both images of that class and others."
        return
    for subject, found in (("It", own), ("The other", other)):
        if found:
            yield (
                f"  {subject} could catch {found.recall_at_rate:.1%} at {100 * found.rate:.3g}% false alarms. Its "
                f"area under the ROC curve is {found.roc_auc:.3f}, and its average precision "
                f"{found.average_precision:.3f}."
            )
    yield from _operating_points(own)


def _operating_points(own: "Detection") -> Iterator[str]:
    sought = 1000 * own.sought / (own.sought + own.others)
    yield f"Of 1,000 such images, {sought:.0f} are ones to find. The best thresholds for these images would give:"
    yield "  false alarms  others stopped  caught  missed  recall"
    for rate, recall in own.trade:
        counts = f"{rate * (1000 - sought):14.0f}  {recall * sought:6.0f}  {(1 - recall) * sought:6.0f}"
        yield f"  {100 * rate:11.3g}%  {counts}  {recall:6.0%} {'█' * round(_BAR * recall)}"


def _at_its_threshold(found: "Detection") -> str:
    parts = []
    if found.recall_interval:
        parts.append(f"catches {found.recall:.1%} of them ({_between(found.recall_interval)})")
    if found.false_alarms_interval:
        parts.append(f"raises {found.false_alarms:.1%} false alarms ({_between(found.false_alarms_interval)})")
    return " and ".join(parts)


def _between(interval: tuple[float, float]) -> str:
    return "{:.1%} to {:.1%}".format(*interval)
