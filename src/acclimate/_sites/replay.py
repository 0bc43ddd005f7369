"""Experience replay: a model's other sites as examples, to go on training on them beside a new one."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._core.logistic import LABEL_WEIGHT, Examples, LinearLayer
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._models.profile import Profile
from acclimate._models.sample import NO_CLASS, NO_TARGET, Sample
from acclimate._models.sites import Site

# The source is replayed as so many rows, or so many for each class if that is more.
REPLAYED = 2000
_REPLAYED_PER_CLASS = 10
_MOST_LOGITS = 5_000_000
# Beside the smallest sites, a large source still weighs so many images, or its rows of each class if that is more.
_LEAST_SOURCE_IMAGES = 250
# Where the source is not kept, each of its classes is still worth this many images, over three times as many draws.
_REMINDING_IMAGES = 4
_DRAWS_FOR_AN_IMAGE = 3
# A guessed source weighs this share of the site. Its logits are off by this much noise.
_GUESSED_SHARE = 0.15
_LOGIT_NOISE = 0.5


def replayed_count(classes: int) -> int:
    """How many rows stand for the source. A fit costs rows times classes, so very many classes get fewer each."""
    per_class = max(1, min(_REPLAYED_PER_CLASS, _MOST_LOGITS // classes**2))
    return max(REPLAYED, per_class * classes)


def _with_labels(site: Site, classes: Sequence[str]) -> Sample:
    """The site's sample, with the user's labels in the place of any other targets."""
    numbers = {UNKNOWN: NO_CLASS} | {name: number for number, name in enumerate(classes)}
    labels = torch.tensor([numbers.get(site.labels.get(key, ""), NO_TARGET) for key in site.sample.hashes]).long()
    is_new = (labels != NO_TARGET) & ((labels != site.sample.targets) | (site.sample.weights == 0))
    return replace(
        site.sample,
        targets=torch.where(is_new, labels, site.sample.targets),
        weights=site.sample.weights.masked_fill(is_new, LABEL_WEIGHT),
    )


def stored_examples(site: Site, space: str, classes: Sequence[str]) -> Examples | None:
    """The examples that the model was trained on at a site, if it remembers them in this space."""
    sample = _with_labels(site, classes).seen_in(space)
    sample = sample.where(sample.weights > 0)
    if not sample:
        return None
    return Examples(sample.features[space].float(), sample.targets, sample.weights)


def source_examples(features: Tensor, labels: Tensor, images: int) -> Examples:
    """These rows as examples, weighted to stand for a source of so many `images`."""
    return Examples(features, labels, torch.full((len(labels),), images / len(labels)))


def no_heavier_than(source: Examples, sites: Sequence[Examples], classes: int) -> Examples:
    """The source, scaled down to weigh no more than the heaviest site, so that it does not drown out the sites."""
    most = max(_LEAST_SOURCE_IMAGES, _REPLAYED_PER_CLASS * classes, *(float(site.weights.sum()) for site in sites))
    return replace(source, weights=source.weights * min(1.0, most / float(source.weights.sum())))


def drawn_source(profile: Profile, seed: int) -> Examples:
    """The source as examples that are drawn from its profile, as if each class were Gaussian."""
    features, labels = profile.drawn(replayed_count(len(profile.counts)), seed)
    return source_examples(features, labels, int(profile.counts.sum()))


def moved_source(profile: Profile, site: Examples, seed: int) -> Examples:
    """A few draws of each source class, moved to where the site lies.

    Where the source is not kept, a student would forget a class that the site hardly shows. These remind it.
    """
    classes = len(profile.counts)
    even = replace(profile, counts=profile.counts.clamp_max(1))
    features, labels = even.drawn(min(_DRAWS_FOR_AN_IMAGE * _REMINDING_IMAGES * classes, REPLAYED), seed)
    move = (site.features - profile.centres[site.targets]).mean(0)
    return Examples(features + move, labels, torch.full((len(labels),), _REMINDING_IMAGES * classes / len(labels)))


def _usual_lead(classes: int) -> float:
    """How far a class's logit must lead the others' for a confidence of 90%."""
    return math.log(9 * (classes - 1))


def at_usual_confidence(layer: LinearLayer, features: Tensor) -> LinearLayer:
    """The layer, scaled so that its surer answers lead by a fixed amount, however confident its training left it."""
    logits = layer(features)
    lead = (logits.amax(1) - logits.mean(1)).quantile(0.9) / (1 - 1 / logits.shape[1])
    factor = _usual_lead(logits.shape[1]) / lead.clamp_min(1e-6)
    return LinearLayer(factor * layer.weight, factor * layer.bias)


def guessed_source(original: LinearLayer, centre: Tensor, sites: Examples, seed: int) -> Examples:
    """Stand-ins for a source of which only the `original` head is left. This is our own heuristic.

    They are spread about the `centre` as the sites' images are about theirs. Each is then moved the shortest way to
    where the head gives it a class with confidence, as it did its training images.
    """
    generator = torch.Generator().manual_seed(seed)
    classes = len(original.bias)
    lead = _usual_lead(classes)
    deviations = sites.features - sites.features.mean(0)
    pairs = torch.randint(len(sites), (2, REPLAYED), generator=generator)
    features = centre + (deviations[pairs[0]] - deviations[pairs[1]]) / 2**0.5

    labels = torch.randperm(max(REPLAYED, classes), generator=generator)[:REPLAYED] % classes
    noise = _LOGIT_NOISE * torch.randn(REPLAYED, classes, generator=generator)
    wanted = lead * functional.one_hot(labels, classes) + noise
    # Adding one number to all of an image's logits changes nothing, so that direction is left out.
    gaps = wanted - original(features)
    directions = original.weight - original.weight.mean(0)
    features += (gaps - gaps.mean(1, keepdim=True)) @ torch.linalg.pinv(directions, rtol=1e-4).T
    if classes > features.shape[1]:
        # No move then gives all the logits, so each goes on along its own class's direction.
        logits = original(features)
        own = directions[labels]
        lacking = lead - (logits.gather(1, labels[:, None]) - logits.mean(1, keepdim=True))
        features += lacking.clamp_min(0) * own / own.square().sum(1, keepdim=True).clamp_min(1e-12)
    weight = _GUESSED_SHARE * float(sites.weights.sum()) / REPLAYED
    return Examples(features, labels, torch.full((REPLAYED,), weight))
