"""`evaluate`: accuracy on labelled images, alone or against another model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from acclimate._analysis import metrics
from acclimate._analysis.detection import Detection, detection
from acclimate._data.labels.labelled import UNKNOWN, Labelled, open_labelled, with_unknown
from acclimate._data.pixels.versions import GONE, LostImageError
from acclimate._data.reading import Reading
from acclimate._data.restarting import restarting_without_lost_images
from acclimate._data.unmatched import refuse_unmatched
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._fitting.workbench import Workbench
from acclimate._loading.class_names import as_names, sought_classes
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._models.alarm import DEFAULT_RATE, checked_rate, scores_of
from acclimate._models.classifier import Classifier
from acclimate._models.trained_on import count_known
from acclimate._progress import muted, say

_CONFUSIONS = 5


@dataclass(frozen=True)
class Comparison:
    """A model against another on the same images.

    Attributes:
        accuracy: The other model's.
        difference: This model's accuracy less the other's.
        interval: A paired 95% confidence interval for the difference.
        wins: Images that only this model gets right.
        losses: Images that only the other gets right.
        per_class: The other model's recall of each class.
        lost_classes: Those of which this model finds fewer than the other, the greatest loss first.
        detection: How well the other model finds the sought classes.
    """

    accuracy: float
    difference: float
    interval: tuple[float, float]
    p_value: float
    wins: int
    losses: int
    per_class: dict[str, float] = field(default_factory=dict)
    lost_classes: list[str] = field(default_factory=list)
    detection: Detection | None = None


@dataclass(frozen=True)
class Confusion:
    """`images` of the class `label` were taken for `predicted`."""

    label: str
    predicted: str
    images: int


@dataclass(frozen=True)
class Evaluation:
    """Accuracies from 0 to 1. `per_class` has each present class's recall, and `balanced_accuracy` their mean.

    Attributes:
        interval: A 95% confidence interval for the accuracy. `per_class_intervals` has one for each class.
        confusions: The commonest mistakes, the commonest first.
        h_score: Where some labels are "(unknown)", the harmonic mean of their accuracy and the other classes' mean.
        warnings: Why the accuracy may mislead, such as images that the model was trained on.
        precision: For each class that is predicted, the share of those predictions that are right.
        class_images: How many images each class has.
        commonest_class_accuracy: The accuracy of always giving the commonest class.
        detection: With `find`, or for a model that was made with it, how well it finds those classes.
        rare_classes: Otherwise, the classes that are so rare that the accuracy says little of them.
    """

    accuracy: float
    balanced_accuracy: float
    images: int
    per_class: dict[str, float]
    skipped: dict[str, str]
    against: Comparison | None = None
    interval: tuple[float, float] = (0.0, 1.0)
    per_class_intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    confusions: list[Confusion] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    h_score: float | None = None
    precision: dict[str, float] = field(default_factory=dict)
    class_images: dict[str, int] = field(default_factory=dict)
    commonest_class_accuracy: float | None = None
    detection: Detection | None = None
    rare_classes: list[str] = field(default_factory=list)


@restarting_without_lost_images
def evaluate(
    model: Model | StrPath,
    labelled: Any,
    *,
    against: Model | StrPath | None = None,
    domain: str | None = None,
    device: str = "auto",
    skip_bad: bool = False,
    reading: Reading | None = None,
    find: str | Sequence[str] | None = None,
    false_alarms: float | str | None = None,
) -> Evaluation:
    """Measure a model on labelled images. Their classes are matched to the model's by name.

    Args:
        against: A second model to compare with on the same images, such as the original.
        domain: For a model with G-SFDA's gates, "source" predicts through the source's gate.
        find: A rare class, or several that count as one. The default is those that the model was made to find.
        false_alarms: With `find`, the rate of false alarms at which to give the recall, such as 0.05 or "5%". The
            default is the model's own, or 5%.
    """
    workbench, scored = Workbench(device), as_model(model)
    classifier = scored._classifier
    if domain is not None:
        if domain not in ("source", "target") or classifier.top.gates is None:
            raise UsageError("--domain takes source or target, and works only with a model from `train --gates`.")
        classifier = classifier.for_domain("source" if domain == "source" else "target")
    rival = None if against is None else as_model(against)
    rivals_own = [name for name in (rival.find if rival else ()) if name in classifier.classes]
    sought = sought_classes(as_names(find) or scored.find or rivals_own, classifier.classes)
    if false_alarms is not None and not sought:
        raise UsageError("--false-alarms goes with --find CLASS, which names the class to look for.")
    rate = checked_rate((scored.false_alarms or DEFAULT_RATE) if false_alarms is None else false_alarms)
    # A model that cannot say `(unknown)` gets those images wrong.
    rules = scored._rules(reading, skip_bad, partial(workbench.predict, classifier))
    data = open_labelled(labelled, with_unknown(classifier.classes), rules)
    refuse_unmatched(rules, has_labels=True)
    own, comparison = _Scored.of(workbench, classifier, data), None
    if rival:
        theirs, other = data, rival._classifier
        if other.pixels != classifier.pixels:
            # Each model reads deep images in its own way.
            with muted():
                theirs = _same_images(open_labelled(labelled, data.classes, replace(rules, stored=other.pixels)), data)
        comparison = _compared(own, _Scored.of(workbench, other, theirs), sought, rate)
    warnings = [*_overlaps(scored, "The model", data), *(_overlaps(rival, "The other model", data) if rival else ())]
    for warning in warnings:
        say(f"Warning: {warning}")
    names, counts, labels, predicted, right = data.classes, data.counts, own.labels, own.predicted, own.right
    confusions = metrics.commonest_confusions(predicted, labels, _CONFUSIONS)
    return Evaluation(
        float(right.mean()),
        metrics.balanced_accuracy(predicted, labels),
        len(data),
        own.recalls,
        data.images.skipped,
        comparison,
        metrics.wilson_interval(right),
        {names[label]: metrics.wilson_interval(right[labels == label]) for label in np.unique(labels)},
        [Confusion(names[label], names[taken_for], images) for label, taken_for, images in confusions],
        [*warnings, *data.images.scale.notices.warnings],
        metrics.h_score(predicted, labels, names.index(UNKNOWN)),
        {names[label]: float(right[predicted == label].mean()) for label in np.unique(predicted)},
        counts,
        max(counts.values()) / len(data),
        own.detection(sought, rate),
        [] if sought else metrics.rare_classes({name: count for name, count in counts.items() if name != UNKNOWN}),
    )


def _same_images(again: Labelled, first: Labelled) -> Labelled:
    """A folder may have gained or lost images between two readings."""
    names = set(first.images.names)
    if lost := sorted(names.difference(again.images.names)):
        raise LostImageError(lost[0], again.images.skipped.get(lost[0], GONE), first.images.scale.rules.skip_bad)
    return again.subset([index for index, name in enumerate(again.images.names) if name in names])


@dataclass(frozen=True)
class _Scored:
    """One model's outputs, in the order of the given images. `labels` are places in its own `classes`."""

    classes: list[str]
    logits: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, workbench: Workbench, classifier: Classifier, data: Labelled) -> "_Scored":
        classes, order = with_unknown(classifier.classes), data.images.given_order
        logits = workbench.forward_pass(classifier, data.images, with_features=False).logits.numpy(force=True)
        return cls(classes, logits[order], data.matched_to(classes).labels[order])

    @property
    def predicted(self) -> np.ndarray:
        return self.logits.argmax(1)

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.labels

    @property
    def recalls(self) -> dict[str, float]:
        by_class = metrics.per_class_accuracy(self.predicted, self.labels)
        return {self.classes[label]: recall for label, recall in by_class.items()}

    def detection(self, sought: Sequence[str], rate: float) -> Detection | None:
        is_sought = np.isin(self.classes, sought)
        outputs = is_sought[: self.logits.shape[1]]
        if not outputs.any() or outputs.all():
            return None
        return detection(list(sought), scores_of(self.logits, outputs), is_sought[self.labels], rate)


def _compared(own: _Scored, other: _Scored, sought: Sequence[str], rate: float) -> Comparison:
    right, other_right, recalls = own.right, other.right, own.recalls
    wins, losses = int((right & ~other_right).sum()), int((other_right & ~right).sum())
    # The other model may spell a class in its own way.
    theirs = {own.classes[label]: each for label, each in metrics.mean_by_class(other_right, own.labels).items()}
    lost = [name for name in recalls if recalls[name] < theirs[name]]
    return Comparison(
        float(other_right.mean()),
        (wins - losses) / len(right),
        metrics.paired_interval(wins, losses, len(right)),
        metrics.paired_p_value(wins, losses),
        wins,
        losses,
        theirs,
        sorted(lost, key=lambda name: recalls[name] - theirs[name]),
        other.detection(sought, rate),
    )


def _overlaps(model: Model, subject: str, data: Labelled) -> Iterator[str]:
    hashes = data.images.hashes
    if count := count_known(model._training, "labelled", hashes):
        yield (
            f"{subject} was trained on {count} of these images and their labels, so its accuracy here is too high. "
            "Measure it on other images."
        )
    elif count := count_known(model._training, "unlabelled", hashes):
        yield f"{subject} was adapted on {count} of these images, without labels. New ones often score a little lower."
