"""The limits on what a model remembers."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from acclimate._models.sample import Sample
from acclimate._models.sites import Memory, Site
from acclimate._result import Reason

MOST_SITES = 100
MOST_LABELS = 20_000
# For a site, the images whose features are kept.
MOST_UNLABELLED_ROWS = 1000
MOST_LABELLED_ROWS = 2000
# The room for the features of all the sites.
MOST_BYTES = 64 * 2**20


def bounded(memory: Memory, current: str) -> tuple[Memory, list[Reason]]:
    """Cut a memory down to the limits. The reasons name all that is forgotten of the user's work.

    The sites with the fewest labels go first, but never the source, nor the one whose key is `current`.
    """
    spare = sorted((site for site in memory.sites[1:] if site.key != current), key=lambda site: len(site.labels))
    dropped = spare[: max(0, len(memory.sites) - MOST_SITES)]
    reasons = [
        Reason("site-forgotten", {"site": site.name, "labels": len(site.labels), "most": MOST_SITES})
        for site in dropped
    ]
    sites = [site for site in memory.sites if site not in dropped]
    trimmed = [_trimmed(site, MOST_BYTES // len(sites)) for site in sites]
    for before, after in zip(sites, trimmed, strict=True):
        reasons += _losses(before, after)
    return replace(memory, sites=tuple(trimmed)), reasons


def lasting(site: Site, arriving: Collection[bytes]) -> Sample:
    """The site's images that it will still have room for once these have come.

    A run recalls no others, so that a second run on the same images has the same evidence.
    """
    unlabelled = sorted({*site.sample.hashes, *arriving} - site.labels.keys())
    return site.sample.without(unlabelled[MOST_UNLABELLED_ROWS:])


def _trimmed(site: Site, room: int) -> Site:
    """The site with its latest labels, and as many features as fit in `room` bytes.

    The lowest hashes stay, which are a fair sample. Labelled images come first, and unadapted ones last.
    """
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
    kept = len(trimmed.sample.only(trimmed.labels))
    if kept < len(site.sample.only(trimmed.labels)):
        yield Reason("features-forgotten", facts | {"kept": kept})
