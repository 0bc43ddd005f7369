"""`evaluate`: accuracy on labelled images, alone or against another model."""

from dataclasses import dataclass
from typing import Any

from acclimate._analysis import metrics
from acclimate._data.labels import open_labelled
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._fitting.workbench import Workbench
from acclimate._workflows.model import Model, as_model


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
class Evaluation:
    """Accuracies from 0 to 1. `per_class` and `balanced_accuracy` cover the classes that have images."""

    accuracy: float
    balanced_accuracy: float
    images: int
    per_class: dict[str, float]
    skipped: dict[str, str]
    against: Comparison | None = None


def evaluate(
    model: Model | StrPath,
    labelled: Any,
    *,
    against: Model | StrPath | None = None,
    domain: str | None = None,
    device: str = "auto",
    skip_bad: bool = False,
) -> Evaluation:
    """Score a model. Classes are matched by name.

    Args:
        against: A second model to compare with, such as the one that was adapted.
        domain: For a model with G-SFDA's gates, "source" predicts through the source's gate.
    """
    bench = Workbench(device)
    classifier = as_model(model)._classifier
    if domain is not None:
        if domain not in ("source", "target") or classifier.top.gates is None:
            raise UsageError("--domain takes source or target, and needs a model from `train --gates`.")
        classifier = classifier.for_domain("source" if domain == "source" else "target")
    other = None if against is None else as_model(against)._classifier
    data = open_labelled(labelled, classifier.classes, skip_bad)
    other_data = other and data.matched_to(other.classes)
    predicted = bench.predict(classifier, data.images)
    right = predicted == data.labels
    comparison = None
    if other and other_data:
        other_right = bench.predict(other, data.images) == other_data.labels
        wins, losses = int((right & ~other_right).sum()), int((other_right & ~right).sum())
        interval, p_value = metrics.paired_interval(wins, losses, len(data)), metrics.paired_p_value(wins, losses)
        comparison = Comparison(float(other_right.mean()), (wins - losses) / len(data), interval, p_value, wins, losses)
    per_class = {
        data.classes[label]: value for label, value in metrics.per_class_accuracy(predicted, data.labels).items()
    }
    balanced = metrics.balanced_accuracy(predicted, data.labels)
    return Evaluation(float(right.mean()), balanced, len(data), per_class, data.images.skipped, comparison)
