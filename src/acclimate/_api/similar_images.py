"""The labelled images that look most like another to a model: its nearest neighbours, by cosine similarity."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from acclimate._api.explain_inputs import LabelledSet
from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier

MOST_CANDIDATES = 500
_SHOWN = 4
# Two images are compared pixel by pixel only if their features are as alike as this.
_MAY_BE_THE_SAME = 0.999


class Neighbour(NamedTuple):
    """A labelled image, by its place in a set."""

    images: Images
    place: int
    label: str


def candidates_among(sets: Iterable[LabelledSet]) -> list[LabelledSet]:
    """At most `MOST_CANDIDATES` different images, from the first sets first."""
    chosen = []
    taken: set[bytes] = set()
    for origin, data in sets:
        places = {key: place for place, key in enumerate(data.images.hashes) if key not in taken}
        part = _evenly_by_class(data.subset(list(places.values())), MOST_CANDIDATES - len(taken))
        if part:
            chosen.append(LabelledSet(origin, part))
            taken.update(part.images.hashes)
    return chosen


def _evenly_by_class(data: Labelled, count: int) -> Labelled:
    """So many of the images, with the classes taking turns. They are in order of hash, so it is a fair sample."""
    turns = np.zeros(len(data), dtype=int)
    for label in np.unique(data.labels):
        members = np.flatnonzero(data.labels == label)
        turns[members] = np.arange(len(members))
    return data.subset(np.argsort(turns, kind="stable")[:count])


class SimilarImages:
    """Searches the candidates in what one classifier's head reads. Their features go through the cache."""

    def __init__(self, workbench: Workbench, classifier: Classifier, candidates: list[LabelledSet]) -> None:
        self._neighbours = [
            Neighbour(data.images, place, data.classes[label])
            for _, data in candidates
            for place, label in enumerate(data.labels)
        ]
        parts = [workbench.forward_pass(classifier, data.images).features.cpu() for _, data in candidates]
        self._features = functional.normalize(torch.cat([torch.empty(0, classifier.top.width), *parts]))

    def nearest(self, images: Images, index: int, features: Tensor) -> list[Neighbour]:
        """The few candidates that are most like an image with these features, but never that image itself."""
        similarities, order = (self._features @ functional.normalize(features, dim=0)).sort(
            descending=True, stable=True
        )

        def others() -> Iterator[Neighbour]:
            for similarity, row in zip(similarities.tolist(), order.tolist(), strict=True):
                neighbour = self._neighbours[row]
                is_itself = neighbour.images.hashes[neighbour.place] == images.hashes[index]
                if not (is_itself or (similarity > _MAY_BE_THE_SAME and _has_same_pixels(neighbour, images, index))):
                    yield neighbour

        return list(islice(others(), _SHOWN))


def _has_same_pixels(neighbour: Neighbour, images: Images, index: int) -> bool:
    """One picture has two hashes if it is saved in two formats, or is both a file and an array."""
    are_pictures = images.are_pictures and neighbour.images.are_pictures
    return are_pictures and neighbour.images.picture(neighbour.place).tobytes() == images.picture(index).tobytes()
