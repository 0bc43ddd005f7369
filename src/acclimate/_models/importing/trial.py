"""Trying the usual preprocessings on a few labelled pictures, and telling a clear winner from a lucky one."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor
from torch.nn import functional

from acclimate._data.images import Images
from acclimate._data.preprocessing import Preprocessing, input_shape
from acclimate._data.tensors import canvas, centre
from acclimate._errors import UsageError
from acclimate._models.classifier import Classifier
from acclimate._models.importing.conventions import other_colours, other_crops, other_sizes
from acclimate._progress import progress

MOST_IMAGES = 60
# In standard errors. On classes of one size, a lead of over 2 takes five more images right, and none fewer.
_CLEAR_LEAD = 2
_CLEARLY_ABOVE_CHANCE = 3
# The part of the way from chance to a perfect score, below which a model is near chance.
_NEAR_CHANCE = 0.4
_BATCH = 16
_LEAST_LOSS = 1e-12


def is_near_chance(score: float, chance: float) -> bool:
    return score - chance < _NEAR_CHANCE * (1 - chance)


def _is_clear(leads: np.ndarray) -> bool:
    """Whether paired differences add up to more than two standard errors."""
    return bool(leads.sum() > _CLEAR_LEAD * np.linalg.norm(leads) + 1e-9)


def few_of_each(labels: np.ndarray) -> np.ndarray:
    """The rows of a sample that takes from each class in turn."""
    order = np.argsort(labels, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[np.argsort(turns, kind="stable")[:MOST_IMAGES]])


class BalancedAccuracy:
    """Balanced accuracy on some labels. Each class counts alike, so always giving one answer is only chance."""

    def __init__(self, labels: np.ndarray) -> None:
        _, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self.labels = labels
        self.chance = 1 / len(counts)
        self.weights = self.chance / counts[places]

    def score(self, predicted: np.ndarray) -> float:
        return round(float(self.weights @ (predicted == self.labels)), 9)

    def is_near_chance(self, predicted: np.ndarray) -> bool:
        return is_near_chance(self.score(predicted), self.chance)

    def is_above_chance(self, predicted: np.ndarray) -> bool:
        """Whether the score is more than three standard errors over chance."""
        error = np.sqrt(self.chance * (1 - self.chance)) * np.linalg.norm(self.weights)
        return bool(self.score(predicted) - self.chance > _CLEARLY_ABOVE_CHANCE * error)

    def is_clearly_better(self, predicted: np.ndarray, other: np.ndarray) -> bool:
        """Whether these predictions beat the other ones, by McNemar's test with weights."""
        return _is_clear(self.weights * ((predicted == self.labels).astype(float) - (other == self.labels)))


class TrialLogits:
    """A classifier's logits for a few pictures, under each preprocessing that it is asked about."""

    def __init__(self, classifier: Classifier, images: Images, device: torch.device) -> None:
        self._classifier = classifier
        self._images = images
        self._device = device
        self._canvases: dict[Preprocessing, list[Tensor]] = {}
        self.logits: dict[Preprocessing, Tensor] = {}

    def run(self, preprocessing: Preprocessing) -> Tensor:
        """The pictures' logits. Raises UsageError if the network cannot take such inputs."""
        if preprocessing not in self.logits:
            first = canvas(self._images, 0, preprocessing, pictures_only=True)[None]
            self._classifier.trunk.prepare(centre(first, preprocessing).to(self._device))
            canvases = self._canvases_for(preprocessing)
            size = _BATCH if preprocessing.size else 1
            batches = (torch.stack(canvases[start : start + size]) for start in range(0, len(canvases), size))
            self.logits[preprocessing] = torch.cat([self.answer(batch, preprocessing) for batch in batches])
        return self.logits[preprocessing]

    def runnable(self, candidates: Iterable[Preprocessing]) -> list[Preprocessing]:
        """Run these, and leave out those of a size that the network refuses or with answers that overflow."""
        candidates = list(candidates)
        found = []
        with progress("Trying other preprocessing", len(candidates)) as advance:
            for candidate in candidates:
                with suppress(UsageError):
                    if self.run(candidate).isfinite().all():
                        found.append(candidate)
                advance(1)
        return found

    @torch.no_grad()
    def answer(self, canvases: Tensor, preprocessing: Preprocessing) -> Tensor:
        """The logits for a batch of resized pictures."""
        inputs = centre(canvases.to(self._device), preprocessing)
        return self._classifier.logits_from(self._classifier.trunk(inputs))

    def _canvases_for(self, preprocessing: Preprocessing) -> list[Tensor]:
        """The resized pictures. Each shape is decoded once, for all the scalings and both orders of colours."""
        channels = len(preprocessing.mean)
        shape = preprocessing.model_copy(update={"mean": (0,) * channels, "std": (1,) * channels, "bgr": False})
        if shape not in self._canvases:
            rows = range(len(self._images))
            self._canvases[shape] = [canvas(self._images, row, shape, pictures_only=True) for row in rows]
        return [pixels.flip(0) if preprocessing.bgr else pixels for pixels in self._canvases[shape]]


class Trial:
    """A search for the preprocessing that a classifier was trained with, by our own heuristic.

    `labels` are those of `images`, and are of two or more classes.
    """

    def __init__(self, classifier: Classifier, images: Images, labels: np.ndarray, device: torch.device) -> None:
        rows = few_of_each(labels)
        self.marking = BalancedAccuracy(labels[rows])
        self.runs = TrialLogits(classifier, images.subset(rows), device)
        self._own_size = images.picture(0).size[::-1]

    def predicted(self, preprocessing: Preprocessing) -> np.ndarray:
        return self.runs.run(preprocessing).argmax(1).numpy()

    def score(self, preprocessing: Preprocessing) -> float:
        return self.marking.score(self.predicted(preprocessing))

    def losses(self, preprocessing: Preprocessing) -> np.ndarray:
        """Each image's cross-entropy."""
        logits = self.runs.run(preprocessing).double()
        labels = torch.from_numpy(self.marking.labels).long()
        return functional.cross_entropy(logits, labels, reduction="none").numpy()

    def loss(self, preprocessing: Preprocessing) -> float:
        return float(self.marking.weights @ self.losses(preprocessing))

    def fits_better(self, preprocessing: Preprocessing, other: Preprocessing) -> bool:
        """Whether its loss is lower, and on so many of the images that this is no luck."""
        with_it = np.log(self.losses(preprocessing) + _LEAST_LOSS)
        with_other = np.log(self.losses(other) + _LEAST_LOSS)
        leads = self.marking.weights * (with_other - with_it)
        return self.loss(preprocessing) < self.loss(other) and _is_clear(leads)

    def is_near_chance(self, preprocessing: Preprocessing) -> bool:
        return self.marking.is_near_chance(self.predicted(preprocessing))

    def beats(self, preprocessing: Preprocessing, other: Preprocessing) -> bool:
        return self.marking.is_clearly_better(self.predicted(preprocessing), self.predicted(other))

    def winner(self, start: Preprocessing, kept: Mapping[str, Any]) -> Preprocessing:
        """`start`, unless another with the `kept` settings is clearly better."""
        best = self._simplified(self._searched(start, kept), start)
        return best if self.beats(best, start) and self.marking.is_above_chance(self.predicted(best)) else start

    def best_crop(self, now: Preprocessing, kept: Mapping[str, Any]) -> Preprocessing:
        """The crop, squash or padding with a clearly lower loss, or else `now`.

        Crops seldom differ in accuracy, so the loss decides. It cannot for a range, which scales the logits.
        """
        crops = self._runnable(other_crops(now), kept)
        better = [crop for crop in crops if self.score(crop) >= self.score(now) and self.fits_better(crop, now)]
        best = min(better, key=self.loss, default=now)
        return best if self.marking.is_above_chance(self.predicted(best)) else now

    def _searched(self, start: Preprocessing, kept: Mapping[str, Any]) -> Preprocessing:
        """Search one kind of setting at a time, since all their combinations would be some hundreds."""
        best = self._best(start, other_colours(start), kept)
        has_room = self.marking.is_clearly_better(self.marking.labels, self.predicted(best))
        if start.size and has_room and not {"size", "resize"} & kept.keys():
            # At a wrong size, colours that lead by a little do so by luck.
            colours = best if self.beats(best, start) else start
            resized = self.runs.runnable(other_sizes(colours, self._own_size))
            best = self._best(best, resized, kept)
            if self.is_near_chance(best):
                # A wrong size may have hidden the right colours. Much smaller sizes cost little.
                small = [way for way in resized if max(input_shape(way)) <= 0.6 * max(input_shape(start))]
                best = self._best(best, (other for way in small for other in other_colours(way)), kept)
            best = self._best(best, other_colours(best), kept)
        return self._best(best, other_crops(best), kept)

    def _best(self, now: Preprocessing, others: Iterable[Preprocessing], kept: Mapping[str, Any]) -> Preprocessing:
        return max([now, *self._runnable(others, kept)], key=lambda way: (self.score(way), -self.loss(way)))

    def _runnable(self, others: Iterable[Preprocessing], kept: Mapping[str, Any]) -> list[Preprocessing]:
        allowed = []
        for other in others:
            with suppress(ValidationError):
                allowed.append(Preprocessing.model_validate(dict(other) | dict(kept)))
        return self.runs.runnable(allowed)

    def _simplified(self, best: Preprocessing, start: Preprocessing) -> Preprocessing:
        """Undo the changes that may have led only by luck."""

        def restored(*names: str) -> Preprocessing:
            return best.model_copy(update={name: getattr(start, name) for name in names})

        back = restored("size", "resize", "squash", "pad")
        if best.size != start.size and not self.beats(best, back):
            best = back
        back = restored("mean", "std", "bgr")
        if not self.beats(best, back):
            best = back
        # No usual crop does much harm, so any lead is enough for one.
        back = restored("resize", "squash", "pad")
        if best.size == start.size and self.score(back) >= self.score(best):
            best = back
        return best
