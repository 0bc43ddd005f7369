"""`evaluate`: accuracy on labelled images, alone or against another model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from acclimate._analysis import metrics
from acclimate._analysis.detection import Detection, detection
from acclimate._api.served_outputs import served_network, served_outputs
from acclimate._data.images import Images
from acclimate._data.labels.labelled import UNKNOWN, Labelled, open_labelled, with_unknown
from acclimate._data.pixels.versions import GONE, LostImageError, restarting_without_lost_images
from acclimate._data.reading import Reading, refuse_unmatched
from acclimate._deployment_layout import in_service
from acclimate._engine.component import Batch
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._fitting.workbench import Workbench
from acclimate._groups import worth_of
from acclimate._loading.class_names import as_names, sought_classes
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._models.alarm import DEFAULT_RATE, checked_rate, scores_of
from acclimate._models.classifier import Classifier
from acclimate._models.description import Description
from acclimate._models.lineage import count_known
from acclimate._models.storage import read_training
from acclimate._progress import muted, say

_CONFUSIONS = 5


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A model against another on the same images.

    Attributes:
        accuracy: The other model's.
        difference: This model's accuracy less the other's.
        interval: A paired 95% confidence interval for the difference, by Bonett and Price's method.
        p_value: That of McNemar's exact test.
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
    per_class: dict[str, float]
    lost_classes: list[str]
    detection: Detection | None


@dataclass(frozen=True)
class Confusion:
    """One kind of mistake: `images` of the class `label` were taken for `predicted`."""

    label: str
    predicted: str
    images: int


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How well a model did on labelled images. Accuracies are from 0 to 1.

    Attributes:
        per_class: The recall of each class that is present. `balanced_accuracy` is their mean.
        interval: Wilson's 95% confidence interval for the accuracy. `per_class_intervals` has one for each class.
        confusions: The commonest mistakes, the commonest first.
        h_score: Where some labels are "(unknown)", the harmonic mean of their accuracy and the other classes' mean.
        false_dropped: Where some boxes are labelled "(unknown)", the share of those that the model drops. `true_kept`
            is then the share of the others that it gives a class, right or wrong.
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
    against: Comparison | None
    interval: tuple[float, float]
    per_class_intervals: dict[str, tuple[float, float]]
    confusions: list[Confusion]
    warnings: list[str]
    h_score: float | None
    false_dropped: float | None
    true_kept: float | None
    precision: dict[str, float]
    class_images: dict[str, int]
    commonest_class_accuracy: float
    detection: Detection | None
    rare_classes: list[str]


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

    A deployment is measured by the ONNX file that it serves, which may be in int8 and runs on the CPU.

    The 95% intervals assume a random sample whose size was fixed beforehand. A clip's frames count once in them, and so
    do a frame's boxes. It warns of images that acclimate trained or adapted the model on, but cannot know an imported
    model's training images.

    Args:
        labelled: A folder for each class, a table, an .npz, boxes, an `(images, labels)` pair or a Dataset. Label an
            image of no known class "(unknown)".
        against: A second model to compare with on the same images, such as the original.
        domain: For a model with G-SFDA's gates, "source" predicts through the source's gate.
        find: A rare class, or several that count as one. The default is those that the model was made to find.
        false_alarms: With `find`, the rate of false alarms at which to give the recall, such as 0.05 or "5%". The
            default is the model's own, or 5%.
    """
    workbench = Workbench(device)
    given = _Subject.of(model, workbench, domain)
    rival = None if against is None else _Subject.of(against, workbench)
    description = given.description
    sought = _classes_to_find(find, given, rival)
    if false_alarms is None:
        false_alarms = description.find.false_alarms if description.find else DEFAULT_RATE
    elif not sought:
        raise UsageError("--false-alarms goes with --find CLASS, which names the class to look for.")
    rate = checked_rate(false_alarms)

    rules = replace(
        description.rules(reading, skip_bad), purpose="measure", predict=lambda images: given.logits(images).argmax(1)
    )
    # A model that cannot say `(unknown)` gets those images wrong.
    data = open_labelled(labelled, with_unknown(description.classes), rules)
    refuse_unmatched(rules, has_labels=True)
    scored = _Scored.of(given, data)
    warnings = list(_overlaps(given, "The model", data))

    comparison = None
    if rival:
        rivals_data = data
        if not rival.description.pixels.reads_like(description.pixels):
            # Each model reads deep images and boxes in its own way.
            with muted():
                again = open_labelled(labelled, data.classes, replace(rules, stored=rival.description.pixels))
                rivals_data = _same_images(again, data)
        comparison = _compared(scored, _Scored.of(rival, rivals_data), sought, rate)
        warnings += _overlaps(rival, "The other model", data)

    for warning in warnings:
        say(f"Warning: {warning}")
    return _evaluation(scored, data, sought, rate, comparison, warnings)


@dataclass(frozen=True)
class _Subject:
    """A model to measure. A deployment's is the file that it serves."""

    description: Description
    training: Any
    run: Callable[[Images], Batch]

    @classmethod
    def of(cls, model: Any, workbench: Workbench, domain: str | None = None) -> Self:
        if domain is None and (served := served_network(model)):
            training = read_training(in_service(Path(model).expanduser()))
            return cls(served.description, training, partial(served_outputs, served))
        given = as_model(model)
        classifier = _for_domain(given._classifier, domain)
        run = partial(workbench.forward_pass, classifier, with_features=False)
        return cls(classifier.description, given._training, run)

    @property
    def find(self) -> tuple[str, ...]:
        return self.description.find.classes if self.description.find else ()

    def logits(self, images: Images) -> np.ndarray:
        return self.run(images).logits.numpy(force=True)


def _for_domain(classifier: Classifier, domain: str | None) -> Classifier:
    """The classifier that predicts through the gate which --domain names."""
    if domain is None:
        return classifier
    if domain not in ("source", "target") or classifier.top.gates is None:
        raise UsageError("--domain takes source or target, and works only with a model from `train --gates`.")
    return classifier.for_domain("source" if domain == "source" else "target")


def _classes_to_find(find: str | Sequence[str] | None, model: _Subject, rival: _Subject | None) -> tuple[str, ...]:
    """The positive classes: those of --find, or else those that the model or its rival was made to find."""
    classes = model.description.classes
    names = as_names(find) or model.find
    if rival and not names:
        names = [name for name in rival.find if name in classes]
    return sought_classes(names, classes)


def _same_images(again: Labelled, first: Labelled) -> Labelled:
    """A second reading, cut to the images of the first. A folder may have gained or lost some in between."""
    names = set(first.images.names)
    if lost := sorted(names.difference(again.images.names)):
        raise LostImageError(lost[0], again.images.skipped.get(lost[0], GONE), first.images.scale.rules.skip_bad)
    return again.subset([index for index, name in enumerate(again.images.names) if name in names])


@dataclass(frozen=True)
class _Scored:
    """One model's outputs, in the order of the given images. `labels` are indices into its own `classes`."""

    classes: list[str]
    logits: np.ndarray
    labels: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, model: _Subject, data: Labelled) -> Self:
        classes = with_unknown(model.description.classes)
        order = data.images.given_order
        logits = model.logits(data.images)
        return cls(classes, logits[order], data.matched_to(classes).labels[order], data.groups[order])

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
        """How well the model finds the positive classes. None unless it has outputs both for them and for others."""
        is_sought = np.isin(self.classes, sought)
        is_sought_output = is_sought[: self.logits.shape[1]]
        if not is_sought_output.any() or is_sought_output.all():
            return None
        scores = scores_of(self.logits, is_sought_output)
        return detection(list(sought), scores, is_sought[self.labels], self.groups, rate)


def _evaluation(
    scored: _Scored,
    data: Labelled,
    sought: Sequence[str],
    rate: float,
    comparison: Comparison | None,
    warnings: list[str],
) -> Evaluation:
    """Work out every figure from one model's outputs."""
    names = data.classes
    counts = data.counts
    labels = scored.labels
    predicted = scored.predicted
    right = scored.right
    groups = scored.groups
    confusions = metrics.commonest_confusions(predicted, labels, _CONFUSIONS)
    known_counts = {name: count for name, count in counts.items() if name != UNKNOWN}
    is_false = labels == names.index(UNKNOWN)
    is_dropped = predicted == names.index(UNKNOWN)
    has_false_boxes = is_false.any() and data.images.are_boxes
    return Evaluation(
        accuracy=float(right.mean()),
        balanced_accuracy=metrics.balanced_accuracy(predicted, labels),
        images=len(data),
        per_class=scored.recalls,
        skipped=data.images.skipped,
        against=comparison,
        interval=metrics.wilson_interval(right, groups),
        per_class_intervals={
            names[label]: metrics.wilson_interval(right[labels == label], groups[labels == label])
            for label in np.unique(labels)
        },
        confusions=[Confusion(names[label], names[taken_for], images) for label, taken_for, images in confusions],
        warnings=[*warnings, *data.images.scale.notices.warnings],
        h_score=metrics.h_score(predicted, labels, names.index(UNKNOWN)),
        false_dropped=float(is_dropped[is_false].mean()) if has_false_boxes else None,
        true_kept=float((~is_dropped[~is_false]).mean()) if has_false_boxes and not is_false.all() else None,
        precision={names[label]: float(right[predicted == label].mean()) for label in np.unique(predicted)},
        class_images=counts,
        commonest_class_accuracy=max(counts.values()) / len(data),
        detection=scored.detection(sought, rate),
        rare_classes=[] if sought else metrics.rare_classes(known_counts),
    )


def _compared(own: _Scored, other: _Scored, sought: Sequence[str], rate: float) -> Comparison:
    """A paired comparison of two models, image by image. As in every interval, a clip or a frame counts once."""
    images = len(own.labels)
    worth = worth_of(own.groups)
    wins = int((own.right & ~other.right).sum())
    losses = int((other.right & ~own.right).sum())
    own_recalls = own.recalls
    # The other model may spell a class in its own way.
    by_label = metrics.mean_by_class(other.right, own.labels)
    other_recalls = {own.classes[label]: recall for label, recall in by_label.items()}
    lost = [name for name in own_recalls if own_recalls[name] < other_recalls[name]]
    return Comparison(
        accuracy=float(other.right.mean()),
        difference=(wins - losses) / images,
        interval=metrics.paired_interval(worth * wins, worth * losses, worth * images),
        p_value=metrics.paired_p_value(round(worth * wins), round(worth * losses)),
        wins=wins,
        losses=losses,
        per_class=other_recalls,
        lost_classes=sorted(lost, key=lambda name: own_recalls[name] - other_recalls[name]),
        detection=other.detection(sought, rate),
    )


def _overlaps(model: _Subject, subject: str, data: Labelled) -> Iterator[str]:
    """A warning, if the model has learned from some of the images that it is measured on."""
    hashes = data.images.hashes
    if count := count_known(model.training, "labelled", hashes):
        yield (
            f"{subject} was trained on {count} of these images and their labels, so its accuracy here is too high. "
            "Measure it on other images."
        )
    elif count := count_known(model.training, "unlabelled", hashes):
        yield f"{subject} was adapted on {count} of these images, without labels. New ones often score a little lower."
