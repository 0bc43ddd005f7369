"""What the answers to the random sample say about the two models."""

from collections.abc import Mapping
from dataclasses import dataclass

from acclimate._analysis.sequential import accuracy_interval, difference_interval, images_to_settle
from acclimate._result import Result


@dataclass(frozen=True)
class Figure:
    value: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Check:
    """`after` is the model that the run believes in most. `more` is how many answers would settle the difference."""

    images: int
    before: Figure
    after: Figure
    difference: Figure
    are_same: bool
    more: int | None


def measure(result: Result, truth: Mapping[int, int], left: int) -> Check | None:
    """`truth` has the class of each answered image, and `left` more can be asked."""
    if not (count := len(truth)):
        return None
    before, after = (each[list(truth)].argmax(1) == list(truth.values()) for each in (result.before, result.likeliest))
    wins, losses = int((after & ~before).sum()), int((before & ~after).sum())
    accuracies = (Figure(float(right.mean()), accuracy_interval(int(right.sum()), count)) for right in (before, after))
    difference = Figure((wins - losses) / count, difference_interval(wins, losses, count))
    needed = images_to_settle(wins, losses, count, count + left)
    are_same = result.decision == "keep"
    return Check(count, next(accuracies), next(accuracies), difference, are_same, needed and needed - count)


def conclusion(check: Check, subject: str) -> str:
    low, high = check.difference.interval
    if check.are_same:
        return "The run kept your model, so there is no difference to measure."
    if low > 0 or high < 0:
        return f"Settled: {subject} is {'better' if low > 0 else 'worse'} than your original model on these images."
    if check.more:
        return f"Not settled yet. If it goes on like this, about {check.more} more answers will settle it."
    return "Not settled. So far the two are too close for the rest of the sample to tell them apart."
