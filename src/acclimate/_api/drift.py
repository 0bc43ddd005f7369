"""`drift`: whether it is time to adapt again."""

import os
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._api.drift_estimates import accuracy_at_home, accuracy_by_opinions, measured_accuracy, shares_at
from acclimate._api.drift_verdict import surge_at, surge_verdict, verdict
from acclimate._data.images import Images, open_images
from acclimate._data.reading import Reading
from acclimate._data.restarting import restarting_without_lost_images
from acclimate._data.unmatched import refuse_unmatched
from acclimate._errors import UsageError, listing
from acclimate._files import StrPath
from acclimate._fitting.registry import AUTO
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.teacher import Teacher
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._models.profile import OWN
from acclimate._models.sample import Sample
from acclimate._models.sites import Memory, Site
from acclimate._runs.spec import checked_site_name
from acclimate._sites.matching import COMPARED, nearest_first
from acclimate._sites.stored_features import seen_by

_UNUSUAL = 10


@dataclass(frozen=True)
class Drift:
    """How some images compare with the nearest of the sites that a model serves.

    Attributes:
        drifted: Whether it is time to adapt again. None where the images are too few to tell.
        verdict: The same in plain words, with what to do.
        reference: "source" if that is the nearest site, and otherwise "last adaptation".
        shift: How far their mean has moved in ways that no change of class shares explains. 1 is the distance of a
            typical image from its class. Over `threshold`, it is drift.
        unusual_share: The share that lie further out than 99% of the reference. Over a quarter is drift too.
        only_shares_moved: Whether the images look as before, but the classes come in other shares.
        shares: Each class's share, as the reference had it and as it seems now.
        unusual: The most unusual images with their distances, where 1 is the edge of the reference.
        estimated_accuracy: From 0 to 1, made without labels. None where the images are too few, or nothing can tell.
        scenes: How many of the `images` were compared, once near-identical frames count as one.
        site: The name of the nearest site.
        sites: The shift from each site that was compared, the nearest first.
        share_intervals: With no drift, a 95% interval for each class's share now.
        surged: For a model that was made with `find`, whether the sought class has become much commoner at the site.
        sought_share: Its share of these images, with a 95% interval in `sought_interval`. They count the share that
            labels have found at the site and all that is beyond it, but not what usually goes unnoticed.
        is_measured: Whether `estimated_accuracy` is what a check measured at the site, for images that look like these.
    """

    drifted: bool | None
    verdict: str
    reference: str
    shift: float
    threshold: float
    unusual_share: float
    only_shares_moved: bool
    shares: dict[str, tuple[float, float]]
    unusual: dict[str, float]
    estimated_accuracy: float | None
    images: int
    scenes: int
    skipped: dict[str, str]
    site: str = "source"
    sites: dict[str, float] = field(default_factory=dict)
    share_intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    surged: bool = False
    sought_share: float | None = None
    sought_interval: tuple[float, float] | None = None
    is_measured: bool = False


@restarting_without_lost_images
def drift(
    model: Model | StrPath,
    images: Any,
    *,
    teacher: StrPath | None = None,
    device: str = "auto",
    skip_bad: bool = False,
    reading: Reading | None = None,
    site: str | None = None,
) -> Drift:
    """Compare images with the sites that the model serves: where it was trained, or has been adapted to.

    It needs no labels. Of more than 2,000 images, a random 2,000 are read.

    Args:
        teacher: Where the network that the model's profile was made with is now, if it was a folder and has moved.
        site: Compare only with the site of this name.

    Raises:
        UsageError: The model has no profile and has not been adapted, or it knows no such site.
    """
    workbench, given = Workbench(device), as_model(model)
    memory, classifier = given._memory_with_answers(), given._classifier.known_part()
    wanted = _sites_to_compare(memory, checked_site_name(site))
    if not any(each.profiles or each.sample for each in wanted):
        raise _nothing_to_compare(model, given)
    whole = open_images(images, rules := given._rules(reading, skip_bad))
    refuse_unmatched(rules, has_labels=False)
    sample = whole.subset(np.arange(min(len(whole), COMPARED)))
    loaded = _teacher(workbench, memory, teacher, sample)
    seen = _in_every_space(workbench, given, loaded, wanted, sample)
    if not (compared := nearest_first(wanted, seen, len(classifier.classes))):
        raise _nothing_to_compare(model, given)
    nearest, found = compared[0], compared[0].movement
    is_served = nearest.site.is_served or site is None
    surge, alarm = None, given._classifier.alarm
    if alarm and nearest.site.is_served:
        logits = workbench.forward_pass(given._classifier, sample, with_features=False).logits.numpy(force=True)
        surge = surge_at(nearest, alarm, logits, given.classes)
    surged = bool(surge and surge.is_clear)
    drifted = False if surged else found.has_drifted if is_served else True
    others = [each for each in memory.sites if each not in wanted] if drifted else []
    elsewhere = next(
        (each.site for each in nearest_first(others, seen, len(classifier.classes)) if each.movement.is_alike), None
    )

    shares, accuracy = shares_at(nearest), None
    # A model that finds a rare class is not judged by its accuracy.
    if drifted is False and not alarm:
        accuracy = accuracy_at_home(given, nearest, shares, seen)
    if drifted is not None and accuracy is None and not alarm:
        accuracy = accuracy_by_opinions(workbench, given, memory, loaded, sample)
    counts, names = nearest.statistics.counts, sample.names
    now = zip((counts / counts.sum()).tolist(), shares.estimate.tolist(), strict=True)
    intervals = zip(classifier.classes, zip(shares.low.tolist(), shares.high.tolist(), strict=True), strict=True)
    shifts: dict[str, float] = {}
    for each in compared:
        shifts.setdefault(each.site.name, each.movement.shift)
    return Drift(
        drifted,
        surge_verdict(surge, given.find, nearest.site)
        if surge and surged
        else verdict(nearest, is_served, elsewhere, len(shifts)),
        "source" if nearest.site.is_source else "last adaptation",
        found.shift,
        found.threshold,
        found.far_share,
        found.have_shares_moved and drifted is False,
        dict(zip(classifier.classes, now, strict=True)),
        {names[row]: float(found.distances[row]) for row in np.argsort(-found.distances, kind="stable")[:_UNUSUAL]},
        accuracy,
        len(whole),
        len(found.rows),
        whole.skipped,
        nearest.site.name,
        shifts,
        dict(intervals) if drifted is False else {},
        surged,
        surge.share if surge else None,
        surge.interval if surge else None,
        accuracy is not None and drifted is False and accuracy == measured_accuracy(nearest.site),
    )


def _sites_to_compare(memory: Memory, name: str | None) -> list[Site]:
    if name is None:
        # A model that remembers nothing of where it was adapted can only be compared with its profile.
        return [site for site in memory.sites if site.is_served and (site.profiles or site.sample)] or [memory.source]
    if not (looks := [site for site in memory.sites if site.name == memory.spelling_of(name)]):
        names = listing(dict.fromkeys(repr(site.name) for site in memory.sites), 30)
        raise UsageError(f"The model knows no site {name!r}, only {names}. Leave --site out to compare with all.")
    return [site for site in looks if site.is_served] or looks


def _nothing_to_compare(model: Any, given: Model) -> UsageError:
    """Only a MODEL or a RUN can take a profile in place."""
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else str(given._place or "MODEL")
    output = name if given._folder or name == "MODEL" else f"{Path(name).stem}-with-profile"
    command = shlex.join(["acclimate", "profile", name, "SOURCE", "-o", output])
    then = "" if output == name else f"\nThen give {output} to `acclimate drift`."
    return UsageError(
        "The model has no profile (statistics of its training images), so there is nothing to compare these images "
        f"with. Add one from its training images, with or without their labels:\n  {command}{then}"
    )


def _teacher(workbench: Workbench, memory: Memory, given: Any, images: Images) -> Teacher | None:
    """The profile's, or with no profile that of the last adaptation."""
    specs = [step.spec for step in memory.steps if step.spec and step.spec["method"] == AUTO]
    name = given or (memory.profile.teacher if memory.profile else specs[-1]["teacher"] if specs else None)
    if name in (None, "none") or not images.are_pictures:
        return None
    loaded = name if isinstance(name, Teacher) else Teacher.known_to(memory, str(name), workbench.runtime)
    if memory.profile and loaded.space != memory.profile.space:
        if loaded.name == memory.profile.teacher:
            raise UsageError(
                f"The teacher {loaded.name} has changed since the profile was made. Give a copy of it as it was to "
                "--teacher, or make the profile again with `acclimate profile`."
            )
        raise UsageError(
            f"{loaded.name} is not the teacher that the profile was made with, {memory.profile.teacher}. Give that "
            "network to --teacher, or leave --teacher out."
        )
    return loaded


def _in_every_space(
    workbench: Workbench, model: Model, teacher: Teacher | None, sites: list[Site], images: Images
) -> Sample:
    """A site of an early release may be known only through a teacher of its own."""
    classifier = model._classifier.known_part()
    seen = seen_by(workbench, classifier, teacher, images)
    others = {each.space: each.teacher for site in sites if not site.is_source for each in site.profiles}
    more = {
        space: Teacher(name, workbench.runtime).features(images, classifier)
        for space, name in others.items()
        if space not in seen.features and name != OWN
    }
    return replace(seen, features={**seen.features, **more})
