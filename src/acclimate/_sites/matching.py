"""Which of a model's sites some images come from."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

from torch import Tensor

from acclimate._analysis.drift import Movement, movement
from acclimate._data.images import Images
from acclimate._models.profile import Profile
from acclimate._models.sample import Sample
from acclimate._models.sites import Memory, Site
from acclimate._result import Reason

# Sites are compared on no more than so many images.
COMPARED = 2000
# The user's word that these are a site's images stands against any move but one this many times the least that counts.
_CHANGED = 2.0
# A large batch that holds a small site's few images is not for that reason from there.
_FEWEST_SHARED = 500


@dataclass(frozen=True)
class SiteMatch:
    """How some images compare with a site, in the first space that both have. `features` are the images' there."""

    site: Site
    statistics: Profile
    features: Tensor
    movement: Movement


def nearest_first(sites: Iterable[Site], images: Sample, classes: int) -> list[SiteMatch]:
    """Compare the images with each site. Those that they resemble come first, and one with no shared space never."""
    found = []
    for site in sites:
        for space, features in images.features.items():
            if statistics := site.statistics(space, classes):
                rows = features[:COMPARED]
                found.append(SiteMatch(site, statistics, rows, movement(statistics, rows)))
                break
    return sorted(found, key=lambda match: (not match.movement.is_alike, match.movement.excess))


@dataclass(frozen=True)
class Recognition:
    """The site that some images count towards, and why. A new site is not in the memory yet.

    Attributes:
        compared: The memory's sites, the nearest first. It is empty where the site was known without comparing.
    """

    site: Site
    reason: Reason
    compared: list[SiteMatch]

    def nearest_of(self, sites: list[Site], images: Sample, classes: int) -> Site | None:
        """Of these sites, the one that the images count towards, or else are nearest to."""
        keys = {site.key for site in sites}
        if self.site.key in keys:
            return self.site
        if len(sites) == 1:
            return sites[0]
        matches = self.compared or nearest_first(sites, images, classes)
        return next((match.site for match in matches if match.site.key in keys), None)


def recognise(memory: Memory, images: Sample, classes: int, name: str | None) -> Recognition:
    """Match these images to a site. `name` is the user's."""
    if name:
        name = memory.spelling_of(name)
    alike = [site for site in memory.sites if _has_most_of(site, images)]
    # Comparing is slow, and needless for images that a site already holds.
    is_known = bool(alike) and name in (None, alike[0].name)
    compared = [] if is_known else nearest_first(memory.sites, images, classes)
    alike += [match.site for match in compared if match.movement.is_alike]
    new = Site(_unused_key(memory, images), name or memory.unused_name)
    return Recognition(*_chosen(memory, name, new, alike, compared), compared)


def _chosen(
    memory: Memory, name: str | None, new: Site, alike: list[Site], compared: list[SiteMatch]
) -> tuple[Site, Reason]:
    """One of the sites that the images are `alike` or that has the user's name, or else the `new` one."""
    if name is None:
        if alike:
            return alike[0], Reason("site-resembled", {"site": alike[0].name})
        return new, Reason("site-new" if compared else "site-first", {"site": new.name})
    if looks := memory.named(name):
        if same := _same_look(looks, alike, compared):
            return same, Reason("site-named", {"site": name})
        return new, Reason("site-changed", {"site": name})
    if not alike:
        return new, Reason("site-named-new", {"site": name})
    if alike[0].has_own_name:
        return new, Reason("site-like", {"site": name, "like": alike[0].name})
    return replace(alike[0], name=name), Reason("site-renamed", {"site": name, "like": alike[0].name})


def _same_look(looks: list[Site], alike: list[Site], compared: list[SiteMatch]) -> Site | None:
    """Of the sites that have the user's name, the nearest from which the images have not clearly moved."""
    changed = [match.site for match in compared if match.movement.shift > _CHANGED * match.movement.threshold]
    for site in [*alike, *(match.site for match in compared), *looks]:
        if site in looks and (site in alike or site not in changed):
            return site
    return None


def _has_most_of(site: Site, images: Sample) -> bool:
    """Whether the site holds most of these very images. It stores only a sample, so the smaller set counts."""
    shared = len(images.rows.keys() & site.sample.rows.keys())
    return 2 * shared > min(len(images), max(len(site.sample), _FEWEST_SHARED))


def _unused_key(memory: Memory, images: Sample) -> str:
    """A key for a new site. It is the same for the same images and model, so a run and its update mean one site."""
    return hashlib.sha256(b"".join([*images.hashes, *(site.key.encode() for site in memory.sites)])).hexdigest()[:12]


def first_images(images: Images) -> Images:
    """A fair sample to compare sites on. Hashing has shuffled the images, so the first will do."""
    return images.subset(range(min(len(images), COMPARED)))
