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
    """Those that the images resemble come before the rest. A site that cannot be compared is left out."""
    found = []
    for site in sites:
        for space, features in images.features.items():
            if statistics := site.statistics(space, classes):
                rows = features[:COMPARED]
                found.append(SiteMatch(site, statistics, rows, movement(statistics, rows)))
                break
    return sorted(found, key=lambda each: (not each.movement.is_alike, each.movement.excess))


def recognise(memory: Memory, images: Sample, classes: int, name: str | None) -> tuple[Site, Reason]:
    """A site that is new is not in the memory yet."""
    name = name and memory.spelling_of(name)
    alike = [site for site in memory.sites if _has_most_of(site, images)]
    # Comparing is slow, and needless for images that a site already holds.
    is_known = alike and name in (None, alike[0].name)
    compared = [] if is_known else nearest_first(memory.sites, images, classes)
    alike += [each.site for each in compared if each.movement.is_alike]
    new = Site(_unused_key(memory, images), name or memory.unused_name)
    if name is None:
        site, code = (alike[0], "site-resembled") if alike else (new, "site-new" if compared else "site-first")
        return site, Reason(code, {"site": site.name})
    if namesakes := [site for site in memory.sites if site.name == name]:
        changed = [each.site for each in compared if each.movement.shift > _CHANGED * each.movement.threshold]
        order = dict.fromkeys([*alike, *(each.site for each in compared), *namesakes])
        same = next((site for site in order if site in namesakes and (site in alike or site not in changed)), None)
        return same or new, Reason("site-named" if same else "site-changed", {"site": name})
    if alike and not alike[0].has_own_name:
        return replace(alike[0], name=name), Reason("site-renamed", {"site": name, "like": alike[0].name})
    if alike:
        return new, Reason("site-like", {"site": name, "like": alike[0].name})
    return new, Reason("site-named-new", {"site": name})


def _has_most_of(site: Site, images: Sample) -> bool:
    """A site stores only a sample of a large batch, so the smaller of the two sets counts."""
    shared = len(images.rows.keys() & site.sample.rows.keys())
    return 2 * shared > min(len(images), max(len(site.sample), _FEWEST_SHARED))


def _unused_key(memory: Memory, images: Sample) -> str:
    """The same for the same images and model, so that a run and its update mean one site."""
    return hashlib.sha256(b"".join([*images.hashes, *(site.key.encode() for site in memory.sites)])).hexdigest()[:12]


def first_images(images: Images) -> Images:
    """A fair sample to compare sites on. Hashing has shuffled the images, so the first will do."""
    return images.subset(range(min(len(images), COMPARED)))
