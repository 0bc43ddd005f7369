"""What a model remembers of a run, within bounds."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import torch

from acclimate._auto.forgetting import SiteChange
from acclimate._auto.recall import completed
from acclimate._models.classifier import Classifier
from acclimate._models.sample import Sample
from acclimate._models.sites import FEWEST_FOR_STATISTICS, Memory, Site, Status
from acclimate._result import Reason

MOST_SITES, MOST_LABELS = 100, 20_000
# For a site, the images whose features are kept: unlabelled and labelled. For all sites, the room that those take.
MOST_UNLABELLED_ROWS, MOST_LABELLED_ROWS, MOST_BYTES = 1000, 2000, 64 * 2**20


def with_batch(site: Site, today: Sample, spaces: Collection[str], adapted: Classifier | None, own_space: str) -> Site:
    """The site with today's images. Only a model that was `adapted` to it may change its earlier images' classes."""
    sample = completed(site.sample, today).merged(today).in_spaces(spaces)
    if adapted:
        seen = sample.seen_in(own_space)
        sample = sample.merged(replace(seen, classes=adapted.logits_from(seen.features[own_space]).argmax(1)))
    has_features = torch.stack([sample.has(space) for space in spaces]).any(0)
    return replace(site, sample=sample.subset(has_features.nonzero()[:, 0]))


def with_labels(site: Site, labels: Mapping[bytes, str], classes: Sequence[str]) -> Site:
    labels, numbers, sample = {**site.labels, **labels}, {name: n for n, name in enumerate(classes)}, site.sample
    said = zip(sample.hashes, sample.classes.tolist(), strict=True)
    corrected = torch.tensor([numbers.get(labels.get(key, ""), label) for key, label in said], dtype=torch.long)
    return replace(site, labels=labels, sample=replace(sample, classes=corrected))


def after_adapting(memory: Memory, changes: Sequence[SiteChange], kept: Collection[str]) -> Memory:
    """An earlier site is still served if it was kept, or if its own images show that little was lost there.

    The source has only draws from its profile to go by, which are easier than real images, so it must have been kept.
    """
    for change in changes:
        site = change.site
        if site.key in kept:
            memory = memory.with_site(replace(site, status=Status.SERVED))
        elif site.is_served and (site.is_source or not change.is_small):
            memory = memory.with_site(replace(site, status=Status.LEFT))
    return memory


def with_visit(memory: Memory, site: Site) -> Memory:
    """A few nameless images with no label could never be recognised again, so they make no site."""
    earlier = memory.site(site.key)
    if not (earlier or site.labels or site.has_own_name or len(site.sample) >= FEWEST_FOR_STATISTICS):
        return memory
    was = earlier.name if earlier else site.name
    steps = tuple(step.model_copy(update={"site": site.name}) if step.site == was else step for step in memory.steps)
    return replace(memory.with_site(site), steps=steps)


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


def _trimmed(site: Site, room: int) -> Site:
    """The lowest hashes stay, which are a fair sample. Labelled images come first."""
    labels = dict(list(site.labels.items())[-MOST_LABELS:])
    hashes = sorted(site.sample.hashes)
    labelled = [key for key in hashes if key in labels][:MOST_LABELLED_ROWS]
    unlabelled = [key for key in hashes if key not in labels][:MOST_UNLABELLED_ROWS]
    kept = [*labelled, *unlabelled][: room // max(1, site.sample.row_bytes)]
    return replace(site, labels=labels, sample=Sample().merged(site.sample.only(set(kept))))


def _losses(site: Site, trimmed: Site) -> Iterator[Reason]:
    facts = {"site": site.name, "labels": len(site.labels)}
    if len(trimmed.labels) < len(site.labels):
        yield Reason("labels-forgotten", facts | {"kept": len(trimmed.labels)})
    if (kept := len(trimmed.sample.only(site.labels))) < len(site.sample.only(site.labels)):
        yield Reason("features-forgotten", facts | {"kept": kept})
