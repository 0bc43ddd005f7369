"""The sites that a model knows, and all else that it carries beside its weights."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import count
from typing import Any

import torch
from torch import Tensor

from acclimate._data.labels.labelled import UNKNOWN
from acclimate._groups import labelled_groups
from acclimate._models.appearance import Appearance
from acclimate._models.lineage import MOST_STEPS, HistoryStep
from acclimate._models.original import Original
from acclimate._models.profile import OWN, PATCHES, Profile, described
from acclimate._models.sample import Sample
from acclimate._records import Stored

SOURCE = "source"
FEWEST_FOR_STATISTICS = 10
_UNNAMED = "site-"


class Status(StrEnum):
    """How a model stands to a site.

    SERVED: the model was trained or adapted there. LEFT: it has since been adapted away. SEEN: it never was.
    """

    SERVED = "served"
    LEFT = "left"
    SEEN = "seen"


class SiteCheck(Stored):
    """What a random sample of a site's images, labelled by a person, has shown of one model.

    Attributes:
        images: How many were answered. `skipped` could not be.
        accuracy: A classifier's, with its 95% `interval`.
        found: For a model that finds a rare class, how many were of it. `recall` and `false_alarms` each have a value
            and an interval.
    """

    images: int
    skipped: int = 0
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    found: int | None = None
    recall: dict[str, Any] | None = None
    false_alarms: dict[str, Any] | None = None

    def as_json(self) -> dict[str, Any]:
        """The figures that this kind of check has."""
        return self.model_dump(mode="json", exclude_unset=True)


@dataclass(frozen=True, eq=False)
class Site:
    """A camera, place or style. If its images change their look, the new look is another Site of the same name.

    Attributes:
        key: Tells it from all others, whatever it is called.
        profiles: Fixed statistics, for a site whose images are not in `sample`, such as the source.
        labels: The class that the user gave each picture, by content hash.
        accuracy: The model's here, as last estimated.
        measured: The check's figures here, for as long as the model is the one that was checked.
        unadapted: Images that came while the site was served, and that the model has not been adapted to.
        bulk: The pictures that the user picked out to label, and was not asked about.
        appearance: How its pictures look. The source's is made, stored and replaced with its profiles.
        precisions: That of each teacher's features in `sample`, by its space, if it is known.
    """

    key: str
    name: str
    status: Status = Status.SEEN
    profiles: tuple[Profile, ...] = ()
    sample: Sample = field(default_factory=Sample.empty)
    labels: Mapping[bytes, str] = field(default_factory=dict)
    accuracy: float | None = None
    measured: SiteCheck | None = None
    unadapted: frozenset[bytes] = frozenset()
    bulk: frozenset[bytes] = frozenset()
    appearance: Appearance = field(default_factory=Appearance)
    precisions: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_source(self) -> bool:
        return self.key == SOURCE

    @property
    def is_served(self) -> bool:
        return self.status is Status.SERVED

    @property
    def can_be_compared(self) -> bool:
        """Whether anything is known of its images."""
        return bool(self.profiles or self.sample)

    @property
    def has_own_name(self) -> bool:
        """Whether the user named it, and it is not just `site-1` or the like."""
        return not (self.name.startswith(_UNNAMED) and self.name.removeprefix(_UNNAMED).isdecimal())

    @property
    def of_known_classes(self) -> Sample:
        """Its sample, without the images that are labelled `(unknown)`."""
        return self.sample.without({key for key, label in self.labels.items() if label == UNKNOWN})

    @property
    def patch_profiles(self) -> list[Profile]:
        """Its profile of the teacher's patches, if it has one."""
        return [profile for profile in self.profiles if profile.teacher == PATCHES]

    def profile_in(self, space: str) -> Profile | None:
        return next((profile for profile in self.profiles if profile.space == space), None)

    def statistics(self, space: str, classes: int) -> Profile | None:
        """The site's profile in this feature space, if it has enough for one.

        It is from the sample or the fixed profile, whichever has more images. The source prefers its true classes.
        """
        fixed = self.profile_in(space)
        sample = self.of_known_classes.without(self.unadapted).seen_in(space)
        if len(sample) < FEWEST_FOR_STATISTICS:
            return fixed
        if fixed and (self.is_source or len(sample) < fixed.counts.sum()):
            return fixed
        groups = labelled_groups(sample.group_keys, sample.classes.numpy())
        return described(sample.features[space].float(), sample.classes, classes, "", space, groups)

    def class_counts(self, classes: int) -> Tensor:
        """The images of each class: in its sample, or in its fixed profile where `statistics` prefers that."""
        counts = torch.bincount(self.of_known_classes.classes, minlength=classes)
        if not self.profiles:
            return counts
        fixed = self.profiles[0].counts
        return fixed if self.is_source or counts.sum() < fixed.sum() else counts

    def over(self, moves: Mapping[int, int], names: Mapping[str, str]) -> "Site":
        """The site with only some classes. `moves` gives the new place of each, and `names` its new name."""
        moved = [profile.over(moves) for profile in self.profiles]
        profiles = tuple(profile for profile in moved if profile.counts.any())
        labels = {key: names[label] for key, label in self.labels.items() if label in names}
        sample = self.sample.without(self.labels.keys() - labels.keys()).over(moves)
        return replace(self, profiles=profiles, sample=sample, labels=labels)


@dataclass(frozen=True, eq=False)
class Memory:
    """All that a model carries beside its weights: its sites, its history and its original.

    `sites` has the source first, and then the others in the order in which they were first seen.

    A model that was never adapted has no `original`, being its own.
    """

    sites: tuple[Site, ...] = (Site(SOURCE, SOURCE, Status.SERVED),)
    steps: tuple[HistoryStep, ...] = ()
    original: Original | None = None

    @property
    def source(self) -> Site:
        return self.sites[0]

    @property
    def profile(self) -> Profile | None:
        """The source, as a teacher sees it."""
        return next((profile for profile in self.source.profiles if profile.teacher not in (OWN, PATCHES)), None)

    def precision_in(self, space: str) -> str | None:
        """The precision of its oldest features in a teacher's space, of those that state one."""
        stated = [profile.precision for profile in self.source.profiles if profile.space == space]
        stated += [site.precisions.get(space) for site in self.sites if space in site.sample.features]
        return next(filter(None, stated), None)

    @property
    def labels(self) -> dict[bytes, str]:
        """The user's label for each content hash, at all the sites."""
        return {key: label for site in self.sites for key, label in site.labels.items()}

    @property
    def bulk(self) -> frozenset[bytes]:
        return frozenset().union(*(site.bulk for site in self.sites))

    @property
    def unused_name(self) -> str:
        """A name for a new site, which no site or step has had."""
        return self.unused_name_beside(())

    def unused_name_beside(self, others: Iterable[str]) -> str:
        taken = {*others, *(site.name for site in self.sites), *(step.site for step in self.steps)}
        names = (f"{_UNNAMED}{number}" for number in count(1))
        return next(name for name in names if name not in taken)

    @property
    def fingerprint(self) -> str | None:
        """A hash of the images and labels that it remembers, if there are any."""
        parts = [key + site.labels.get(key, "").encode() for site in self.sites for key in site.sample.hashes]
        return hashlib.sha256(b"".join(parts)).hexdigest()[:16] if parts else None

    def spelling_of(self, name: str) -> str:
        """The name as a known site spells it. Names that differ only in their capitals are one site's."""
        return next((site.name for site in self.sites if site.name.casefold() == name.casefold()), name)

    def named(self, name: str | None) -> list[Site]:
        """Each look of the site that the user calls by this name."""
        return [site for site in self.sites if name and site.name == self.spelling_of(name)]

    def site(self, key: str) -> Site | None:
        return next((site for site in self.sites if site.key == key), None)

    def looks_of(self, site: Site) -> list[Site]:
        """The other looks that a site of this name has had."""
        return [other for other in self.sites if other.name == site.name and other.key != site.key]

    def with_site(self, site: Site) -> "Memory":
        """A copy with this site in the place of the one with its key, or else as a new one."""
        sites = {known.key: known for known in self.sites} | {site.key: site}
        return replace(self, sites=tuple(sites.values()))

    def with_profiles(self, profiles: Sequence[Profile]) -> "Memory":
        """A copy with these as the source's profiles."""
        return self.with_site(replace(self.source, profiles=tuple(profiles)))

    def with_source(self, profiles: Sequence[Profile], appearance: Appearance) -> "Memory":
        """A copy with all that profiling has found of the source."""
        return self.with_site(replace(self.source, profiles=tuple(profiles), appearance=appearance))

    def with_step(self, step: HistoryStep) -> "Memory":
        """A copy with one more step. Past the limit, the first step stays and those after it go."""
        steps = (*self.steps, step)
        return replace(self, steps=steps[:1] + steps[1:][1 - MOST_STEPS :])

    def relabelled(self, labels: Mapping[bytes, str]) -> "Memory":
        """A copy in which these labels replace older ones. A picture has one label, wherever it was seen."""
        sites = (
            replace(site, labels={key: labels.get(key, label) for key, label in site.labels.items()})
            for site in self.sites
        )
        return replace(self, sites=tuple(sites))
