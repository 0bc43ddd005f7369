"""`drift`: whether it is time to adapt again."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from acclimate._analysis.camera_faults import FaultyFrames
from acclimate._analysis.diagnostics import evenly_spaced
from acclimate._analysis.drift import distances_from
from acclimate._api.drift_estimates import accuracy_at_site, accuracy_by_opinions, measured_accuracy, shares_at
from acclimate._api.drift_verdict import movement_verdict, on_pixels, surge_at, surge_verdict, unserved_verdict
from acclimate._data.images import Images, open_images
from acclimate._data.names import checked_site_name
from acclimate._data.pixels.versions import restarting_without_lost_images
from acclimate._data.reading import Reading, refuse_unmatched
from acclimate._errors import UsageError, listing
from acclimate._files import StrPath, write_bytes
from acclimate._fitting.registry import AUTO
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.teacher import Teacher
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._models.profile import OWN
from acclimate._models.sample import Sample
from acclimate._models.sites import Memory, Site
from acclimate._output.guard import check_file
from acclimate._progress import is_first_process, say
from acclimate._report import appearance_wording
from acclimate._report.drift_page import is_drift_page, render_drift
from acclimate._result import CameraFault, Change
from acclimate._sites.matching import COMPARED, SiteMatch, nearest_first
from acclimate._sites.stored_features import seen_by
from acclimate._sites.survey import Survey

_UNUSUAL_IMAGES = 10


@dataclass(frozen=True, kw_only=True)
class Drift:
    """How some images compare with the nearest of the sites that a model serves.

    Attributes:
        drifted: Whether it is time to adapt again. None where the images are too few to tell. With a
            `camera_fault` it is True, but the camera needs mending and not the model.
        verdict: The same in plain words, with what to do and what has changed.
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
        sought_share: Its share of these images, which is what labels have found at the site and all that is beyond
            it. Its 95% interval, `sought_interval`, also allows for the site's other alarms being finds.
        is_measured: Whether `estimated_accuracy` is what a check measured at the site, for images that look like these.
        changes: How their brightness, contrast, sharpness, colour and size differ from the site's, where they clearly
            do. None where the images are too few, the camera is at fault, or the model does not know the site's.
        camera_fault: "black", "blank" or "frozen", if at least half of the images are such frames, and ten or more.
        faulty_frames: Each such frame among those that were read, with its fault. They make up `faulty_share`. Short
            of a `camera_fault`, they are left out of every other figure but `unusual`.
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
    site: str
    sites: dict[str, float]
    share_intervals: dict[str, tuple[float, float]]
    surged: bool
    sought_share: float | None
    sought_interval: tuple[float, float] | None
    is_measured: bool
    changes: list[Change] | None
    camera_fault: CameraFault | None
    faulty_frames: dict[str, CameraFault]
    faulty_share: float


@restarting_without_lost_images
def drift(
    model: Model | StrPath,
    images: Any,
    output: StrPath | None = None,
    *,
    teacher: StrPath | None = None,
    device: str = "auto",
    skip_bad: bool = False,
    reading: Reading | None = None,
    site: str | None = None,
    force: bool = False,
) -> Drift:
    """Compare images with the sites that the model serves: where it was trained, or has been adapted to.

    It needs no labels. Of more than 2,000 images, a random 2,000 are read.

    Args:
        output: An HTML file to write, with the verdict and a chart of how the images look beside the site's.
        teacher: Where the network that the model's profile was made with is now, if it was a folder and has moved.
        site: Compare only with the site of this name.
        force: Overwrite `output` even if it is not an earlier page of `drift`.

    Raises:
        UsageError: The model has no profile and has not been adapted, or it knows no such site.
    """
    workbench = Workbench(device)
    given = as_model(model)
    memory = given._memory_with_answers()
    classes = given._classifier.known_part().classes
    wanted = _sites_to_compare(memory, checked_site_name(site))
    if not any(site.can_be_compared for site in wanted):
        raise _nothing_to_compare(model, given)

    rules = given._rules(reading, skip_bad)
    whole = open_images(images, rules)
    refuse_unmatched(rules, has_labels=False)
    page = None if output is None else Path(output).expanduser()
    if page:
        check_file(page, [model, given, images, whole], force, is_drift_page)
    read = whole.subset(evenly_spaced(len(whole), COMPARED))
    survey = Survey.of(read, wanted if site else memory.sites, COMPARED)
    faulty = survey.faulty
    loaded_teacher = _teacher(workbench, memory, teacher, read)
    all_seen = _in_every_space(workbench, given, loaded_teacher, wanted, read)
    rows = _rows_to_compare(faulty, len(read))
    sample = read.subset(rows)
    seen = all_seen.subset(rows.tolist())

    matches = nearest_first(wanted, seen, len(classes))
    if not matches:
        raise _nothing_to_compare(model, given)
    nearest = matches[0]
    movement = nearest.movement
    shifts = _shift_by_site(matches)
    surge = None if faulty.camera_fault else surge_at(workbench, given, nearest, sample)

    drifted: bool | None
    if faulty.camera_fault:
        drifted = True
        verdict = appearance_wording.camera_fault(faulty)
    elif surge and surge.is_clear:
        drifted = False
        verdict = surge_verdict(surge, given.find, nearest.site)
    elif site is not None and not nearest.site.is_served:
        drifted = True
        verdict = unserved_verdict(nearest.site)
    else:
        drifted = movement.has_drifted
        resembled = _resembled_site(memory, wanted, seen, len(classes)) if drifted else None
        verdict = movement_verdict(nearest, resembled, len(shifts))
    is_steady = drifted is False

    appearance = None
    if not faulty.camera_fault:
        appearance = survey.shift_from(nearest.site)
        verdict = " ".join([verdict, *on_pixels(appearance, faulty, is_steady)])
        if survey.frames and not nearest.site.appearance:
            say(_appearance_unknown(model, given, nearest.site))
    if page and is_first_process():
        write_bytes(page, render_drift(verdict, is_steady, appearance).encode())

    shares = shares_at(nearest, sample)
    accuracy = None
    # A model that finds a rare class is not judged by its accuracy.
    if drifted is not None and not given._classifier.alarm and not faulty.camera_fault:
        if is_steady:
            accuracy = accuracy_at_site(given, nearest, shares, seen)
        if accuracy is None:
            accuracy = accuracy_by_opinions(workbench, given, memory, loaded_teacher, sample)

    counts = nearest.statistics.counts
    distances = distances_from(nearest.statistics, all_seen.features[nearest.statistics.space])
    return Drift(
        drifted=drifted,
        verdict=verdict,
        reference="source" if nearest.site.is_source else "last adaptation",
        shift=movement.shift,
        threshold=movement.threshold,
        unusual_share=movement.far_share,
        only_shares_moved=movement.have_shares_moved and is_steady,
        shares=_pairs_by_class(classes, counts / counts.sum(), shares.estimate),
        unusual=_most_unusual(read.names, distances.numpy()),
        estimated_accuracy=accuracy,
        images=len(whole),
        scenes=len(movement.rows),
        skipped=whole.skipped,
        site=nearest.site.name,
        sites=shifts,
        share_intervals=_pairs_by_class(classes, shares.low, shares.high) if is_steady else {},
        surged=bool(surge and surge.is_clear),
        sought_share=surge.share if surge else None,
        sought_interval=surge.interval if surge else None,
        is_measured=is_steady and accuracy is not None and accuracy == measured_accuracy(nearest.site),
        changes=appearance.changes if appearance else None,
        camera_fault=faulty.camera_fault,
        faulty_frames={name: kind for name, kind in zip(read.names, faulty.kinds, strict=False) if kind},
        faulty_share=faulty.share,
    )


def _sites_to_compare(memory: Memory, name: str | None) -> list[Site]:
    """The sites that the model serves, or the looks of the one that --site names."""
    if name is None:
        served = [site for site in memory.sites if site.is_served and site.can_be_compared]
        # A model that remembers nothing of where it was adapted can only be compared with its profile.
        return served or [memory.source]
    looks = memory.named(name)
    if not looks:
        names = listing(dict.fromkeys(repr(site.name) for site in memory.sites), 30)
        raise UsageError(f"The model knows no site {name!r}, only {names}. Leave --site out to compare with all.")
    return [site for site in looks if site.is_served] or looks


def _rows_to_compare(faulty: FaultyFrames, count: int) -> np.ndarray:
    """The sound frames, so that a few faulty ones do not make a good batch drift. Of any other batch, all `count`."""
    if faulty.camera_fault or not len(faulty.sound_rows):
        return np.arange(count)
    return faulty.sound_rows


def _nothing_to_compare(model: Any, given: Model) -> UsageError:
    """The error for a model with no profile, with the command that adds one."""
    name, output = _places_to_profile(model, given)
    command = shlex.join(["acclimate", "profile", name, "SOURCE", "-o", output])
    then = "" if output == name else f"\nThen give {output} to `acclimate drift`."
    return UsageError(
        "The model has no profile (statistics of its training images), so there is nothing to compare these images "
        f"with. Add one from its training images, with or without their labels:\n  {command}{then}"
    )


def _appearance_unknown(model: Any, given: Model, site: Site) -> str:
    """The notice for a site whose appearance the model lacks, with what adds it."""
    remedy = "adapt the model to that site again."
    if site.is_source:
        name, output = _places_to_profile(model, given)
        remedy = "run: " + shlex.join(["acclimate", "profile", name, "SOURCE", "-o", output, "--force"])
    return f"The model does not know how the images of “{site.name}” look. To be told what has changed, {remedy}"


def _places_to_profile(model: Any, given: Model) -> tuple[str, str]:
    """What to call the model in a command that gives it a profile, and that command's output."""
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else str(given._place or "MODEL")
    # Only a MODEL or a RUN can take a profile in place.
    return name, name if given._folder or name == "MODEL" else f"{Path(name).stem}-with-profile"


def _teacher(workbench: Workbench, memory: Memory, given: Any, images: Images) -> Teacher | None:
    """Load the teacher in whose features the sites are stored, if there is one. `given` says where it is now."""
    name = given or recorded_teacher(memory)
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
    return loaded.for_model(memory)


def recorded_teacher(memory: Memory) -> str | None:
    """The name of the profile's teacher or, with no profile, of the last adaptation's."""
    if memory.profile:
        return memory.profile.teacher
    for step in reversed(memory.steps):
        if step.spec and step.spec["method"] == AUTO:
            return step.spec["teacher"]
    return None


def _in_every_space(
    workbench: Workbench, model: Model, teacher: Teacher | None, sites: list[Site], images: Images
) -> Sample:
    """The images' features in the model, in its teacher, and in any other teacher that a site's profile names."""
    classifier = model._classifier.known_part()
    seen = seen_by(workbench, classifier, teacher, images)
    teachers = {profile.space: profile.teacher for site in sites if not site.is_source for profile in site.profiles}
    features = dict(seen.features)
    for space, name in teachers.items():
        if space not in features and name != OWN:
            features[space] = Teacher(name, workbench.runtime).features(images, classifier)
    return replace(seen, features=features)


def _resembled_site(memory: Memory, compared: list[Site], seen: Sample, class_count: int) -> Site | None:
    """The nearest site that the images look like, of those that they have not been compared with."""
    others = [site for site in memory.sites if site not in compared]
    for match in nearest_first(others, seen, class_count):
        if match.movement.is_alike:
            return match.site
    return None


def _shift_by_site(matches: list[SiteMatch]) -> dict[str, float]:
    """The shift from each site, by its name. A site with several looks has that of the nearest."""
    shifts: dict[str, float] = {}
    for match in matches:
        shifts.setdefault(match.site.name, match.movement.shift)
    return shifts


def _pairs_by_class(classes: list[str], first: Tensor, second: Tensor) -> dict[str, tuple[float, float]]:
    pairs = zip(first.tolist(), second.tolist(), strict=True)
    return dict(zip(classes, pairs, strict=True))


def _most_unusual(names: Sequence[str], distances: np.ndarray) -> dict[str, float]:
    """The images that are furthest from the site, with their distances."""
    furthest = np.argsort(-distances, kind="stable")[:_UNUSUAL_IMAGES]
    return {names[row]: float(distances[row]) for row in furthest}
