"""`evaluate`: accuracy on labelled images, alone or against another model."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from acclimate._analysis import metrics
from acclimate._data.labels import UNKNOWN, Labelled, open_labelled, with_unknown
from acclimate._data.reading import Reading
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._fitting.workbench import Workbench
from acclimate._models.trained_on import count_known
from acclimate._progress import muted, say
from acclimate._workflows.model import Model, as_model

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
    """

    accuracy: float
    difference: float
    interval: tuple[float, float]
    p_value: float
    wins: int
    losses: int


@dataclass(frozen=True)
class Confusion:
    """`images` of the class `label` were taken for `predicted`."""

    label: str
    predicted: str
    images: int


@dataclass(frozen=True)
class Evaluation:
    """Accuracies from 0 to 1. `per_class` and `balanced_accuracy` cover the classes that have images.

    Attributes:
        interval: A 95% confidence interval for the accuracy. `per_class_intervals` has one for each class.
        confusions: The commonest mistakes, the commonest first.
        h_score: Where some labels are "(unknown)", the harmonic mean of their accuracy and the other classes' mean.
        warnings: Why the accuracy may mislead, such as images that the model was trained on.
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


def evaluate(
    model: Model | StrPath,
    labelled: Any,
    *,
    against: Model | StrPath | None = None,
    domain: str | None = None,
    device: str = "auto",
    skip_bad: bool = False,
    reading: Reading | None = None,
) -> Evaluation:
    """Score a model. Classes are matched by name.

    Args:
        against: A second model to compare with, such as the one that was adapted.
        domain: For a model with G-SFDA's gates, "source" predicts through the source's gate.
    """
    bench, scored = Workbench(device), as_model(model)
    classifier = scored._classifier
    if domain is not None:
        if domain not in ("source", "target") or classifier.top.gates is None:
            raise UsageError("--domain takes source or target, and needs a model from `train --gates`.")
        classifier = classifier.for_domain("source" if domain == "source" else "target")
    rival = None if against is None else as_model(against)
    # A model that cannot say `(unknown)` gets those images wrong.
    rules = scored._rules(reading, skip_bad, partial(bench.predict, classifier))
    data = open_labelled(labelled, with_unknown(classifier.classes), rules)
    predicted = bench.predict(classifier, data.images)
    right, comparison = predicted == data.labels, None
    if rival:
        theirs, other = data, rival._classifier
        if other.pixels != classifier.pixels:
            # Each model reads deep images in its own way.
            with muted():
                theirs = open_labelled(labelled, data.classes, replace(rules, stored=other.pixels))
        is_right = bench.predict(other, theirs.images) == theirs.matched_to(with_unknown(other.classes)).labels
        comparison = _compared(right[data.images.given_order], is_right[theirs.images.given_order])
    names, by_class = data.classes, metrics.per_class_accuracy(predicted, data.labels)
    warnings = [*_overlaps(scored, "The model", data), *(_overlaps(rival, "The other model", data) if rival else ())]
    for warning in warnings:
        say(f"Warning: {warning}")
    confusions = metrics.commonest_confusions(predicted, data.labels, _CONFUSIONS)
    return Evaluation(
        float(right.mean()),
        metrics.balanced_accuracy(predicted, data.labels),
        len(data),
        {names[label]: value for label, value in by_class.items()},
        data.images.skipped,
        comparison,
        metrics.wilson_interval(right),
        {names[label]: metrics.wilson_interval(right[data.labels == label]) for label in by_class},
        [Confusion(names[label], names[taken_for], images) for label, taken_for, images in confusions],
        [*warnings, *data.images.scale.notices.warnings],
        metrics.h_score(predicted, data.labels, names.index(UNKNOWN)),
    )


def _compared(right: np.ndarray, other_right: np.ndarray) -> Comparison:
    wins, losses = int((right & ~other_right).sum()), int((other_right & ~right).sum())
    interval, p_value = metrics.paired_interval(wins, losses, len(right)), metrics.paired_p_value(wins, losses)
    return Comparison(float(other_right.mean()), (wins - losses) / len(right), interval, p_value, wins, losses)


def _overlaps(model: Model, subject: str, data: Labelled) -> Iterator[str]:
    hashes = data.images.hashes
    if count := count_known(model._training, "labelled", hashes):
        yield f"{subject} was trained on {count} of these images and their labels, so its accuracy here is too high."
    elif count := count_known(model._training, "unlabelled", hashes):
        yield f"{subject} was adapted on {count} of these images, without labels. New ones often score a little lower."
