"""The answers from review as labels in a model's memory, each at the site that its picture is from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch

from acclimate._analysis.drift import distances_from
from acclimate._data.images import Images
from acclimate._data.labels.labelled import known_classes, with_unknown
from acclimate._deploy.review_answers import Doubt, ReviewAnswers, pictures_of
from acclimate._deploy.review_queue import MOST_BYTES, MOST_PICTURES
from acclimate._errors import UsageError
from acclimate._loading.model import Model
from acclimate._models.sample import Sample
from acclimate._models.sites import Memory, Site
from acclimate._progress import say
from acclimate._sites.matching import recognise


@dataclass(frozen=True)
class _Label:
    doubt: Doubt
    image: bytes
    label: str


@dataclass(frozen=True)
class ReviewLabels:
    """The answers that were there when an update began.

    Attributes:
        seen: Their pictures' features.
        sites: For each site that they are from, its key and name, with only these labels.
        tonights_name: That of the site of the update's own images, if it has any of them.
    """

    answers: ReviewAnswers
    labels: list[_Label]
    seen: Sample
    sites: tuple[Site, ...] = ()
    tonights_name: str | None = None

    @classmethod
    def read(cls, deployment: Path, model: Model, features_of: Callable[[Images], Sample]) -> Self | None:
        """None if there are no answers. Damage to them must not stop the cameras from being watched."""
        answers = ReviewAnswers(deployment)
        try:
            given = answers.given(with_unknown(model.classes))
            doubts = [doubt for key, doubt in answers.doubts().items() if given.get(key)]
            if not doubts:
                return None
            images = pictures_of(doubts, model._rules(None, skip_bad=True))
        except UsageError as error:
            say(f"The answers from review were not read. {error}")
            return None
        rows = zip(images.rows, images.hashes, strict=True)
        labels = [_Label(doubts[row], key, given[doubts[row].id]) for row, key in rows]
        return cls(answers, labels, Sample.empty().merged(features_of(images)))

    @property
    def are_crowding(self) -> bool:
        """Whether they take half of the queue, which only a run makes room in again."""
        pictures = {label.doubt.kept for label in self.labels}
        return 2 * len(pictures) >= MOST_PICTURES or 2 * sum(kept.size for kept in pictures) >= MOST_BYTES

    def placed(self, model: Model, candidates: Sequence[Site], tonights: Site) -> Self:
        """The same, each at the nearest of the `candidates`, or of those with the name that its request gave.

        Pictures that together are clearly unlike that site make a new one.
        """
        memory = model._memory
        classes = len(known_classes(model.classes))
        distances = {site: self._distances(site, classes) for site in candidates}
        groups: dict[tuple[Site | None, str | None], dict[bytes, str]] = {}
        for label in self.labels:
            name = label.doubt.kept.sent.site
            name = name and memory.spelling_of(name)
            row = self.seen.rows[label.image]
            if name:
                looks = [site for site in reversed(candidates) if site.name.casefold() == name.casefold()]
            else:
                looks = [site for site in candidates if distances[site][row].isfinite()]
            by_distance = {site: float(distances[site][row]) for site in looks}
            nearest = min(by_distance, key=by_distance.__getitem__, default=None)
            groups.setdefault((nearest, name), {})[label.image] = label.label

        sites: list[Site] = []
        for (site, name), labels in groups.items():
            seen = self.seen.only(labels)
            # The nearest site's name is taken at its word, as a user's is.
            found = recognise(Memory((site,) if site else ()), seen, classes, site.name if site else None).site
            if found is not site:
                unused = memory.unused_name_beside(other.name for other in (*candidates, *sites))
                found = replace(found, name=name or unused)
            sites.append(Site(found.key, found.name, labels=labels))
        is_tonights = any(site.key == tonights.key for site in sites)
        return replace(self, sites=tuple(sites), tonights_name=tonights.name if is_tonights else None)

    def _distances(self, site: Site, classes: int) -> torch.Tensor:
        """Each picture's distance from the site, in the first space that both have. It is infinite with none."""
        for space, features in self.seen.features.items():
            if profile := site.statistics(space, classes):
                return distances_from(profile, features.float())
        return torch.full((len(self.seen),), torch.inf)

    def taught(self, model: Model) -> Model:
        """The model with the labels in its memory. They were picked for being doubtful, so they count as in bulk."""
        numbers = {name: number for number, name in enumerate(known_classes(model.classes))}
        memory = model._memory
        for part in self.sites:
            known = memory.labels
            labels = {key: label for key, label in part.labels.items() if key not in known}
            memory = memory.relabelled(part.labels)
            if not labels:
                continue
            seen = self.seen.only(labels)
            predicted = zip(seen.hashes, seen.classes.tolist(), strict=True)
            classes = torch.tensor([numbers.get(labels[key], number) for key, number in predicted])
            site = memory.site(part.key) or replace(part, labels={})
            site = replace(
                site,
                labels={**site.labels, **labels},
                bulk=site.bulk.union(labels),
                sample=site.sample.merged(replace(seen, classes=classes)),
            )
            if site.is_served:
                # Or these odd pictures would move what later images are compared with.
                site = replace(site, unadapted=site.unadapted.union(labels))
            memory = memory.with_site(site)
        return Model(model._classifier, model._training, memory=memory)

    def remove_learned(self, memory: Memory) -> None:
        """Take out of the queue whatever this memory has, unless its answer has changed since."""
        remembered = memory.labels

        def remove(doubts: dict[str, Doubt], given: dict[str, str]) -> None:
            for label in self.labels:
                if label.label == given.get(label.doubt.id) == remembered.get(label.image):
                    doubts.pop(label.doubt.id, None)

        self.answers.edit(remove)
