"""The limits on what a model remembers."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from acclimate._models.sample import Sample
from acclimate._models.sites import Memory, Site
from acclimate._result import Reason

MOST_SITES, MOST_LABELS = 100, 20_000
# For a site, the images whose features are kept: unlabelled and labelled. For all sites, the room that those take.
MOST_UNLABELLED_ROWS, MOST_LABELLED_ROWS, MOST_BYTES = 1000, 2000, 64 * 2**20


def bounded(memory: Memory, current: str) -> tuple[Memory, list[Reason]]:
    """`current` is the key of the run's site. The reasons name all that is forgotten of the user's work."""
    spare = sorted((site for site in memory.sites[1:] if site.key != current), key=lambda site: len(site.labels))
    dropped = spare[: max(0, len(memory.sites) - MOST_SITES)]
    reasons = [
        Reason("site-forgotten", {"site": site.name, "labels": len(site.labels), "most": MOST_SITES})
        for site in dropped
    ]
    sites = [site for site in memory.sites if site not in dropped]
    trimmed = [_trimmed(site, MOST_BYTES // len(sites)) for site in sites]
    reasons += [reason for pair in zip(sites, trimmed, strict=True) for reason in _losses(*pair)]
    return replace(memory, sites=tuple(trimmed)), reasons


def lasting(site: Site, arriving: Collection[bytes]) -> Sample:
    """The site's images that it will still have room for once these have come.

    A run recalls no others, so that a second run on the same images has the same evidence.
    """
    unlabelled = sorted({*site.sample.hashes, *arriving} - site.labels.keys())
    return site.sample.without(unlabelled[MOST_UNLABELLED_ROWS:])


def _trimmed(site: Site, room: int) -> Site:
    """The lowest hashes stay, which are a fair sample. Labelled images come first, and unadapted ones last."""
    labels = dict(list(site.labels.items())[-MOST_LABELS:])
    hashes = sorted(site.sample.hashes, key=lambda key: (key in site.unadapted, key))
    labelled = [key for key in hashes if key in labels][:MOST_LABELLED_ROWS]
    unlabelled = [key for key in hashes if key not in labels][:MOST_UNLABELLED_ROWS]
    kept = [*labelled, *unlabelled][: room // max(1, site.sample.row_bytes)]
    return replace(site, labels=labels, sample=Sample.empty().merged(site.sample.only(set(kept))))


def _losses(site: Site, trimmed: Site) -> Iterator[Reason]:
    facts = {"site": site.name, "labels": len(site.labels)}
    if len(trimmed.labels) < len(site.labels):
        yield Reason("labels-forgotten", facts | {"kept": len(trimmed.labels)})
    if (kept := len(trimmed.sample.only(site.labels))) < len(site.sample.only(site.labels)):
        yield Reason("features-forgotten", facts | {"kept": kept})
