"""`drift`: whether it is time to adapt again."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from acclimate._analysis.drift import FEWEST_SCENES, Movement, movement
from acclimate._auto.deciding import decide
from acclimate._auto.gathering import profile_pool
from acclimate._auto.profiling import OWN
from acclimate._auto.proposals import propose
from acclimate._auto.teacher import Teacher
from acclimate._data.images import Images, open_images
from acclimate._data.reading import Reading
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._fitting.workbench import Workbench
from acclimate._workflows.model import Model, as_model

_SAMPLE, _UNUSUAL = 2000, 10


@dataclass(frozen=True)
class Drift:
    """How some images compare with those that a model was trained on, or last adapted to.

    Attributes:
        drifted: None where the images are too few to tell.
        reference: "source" or "last adaptation".
        shift: How far their mean has moved in ways that no change of class shares explains. 1 is the distance of a
            typical image from its class. Over `threshold`, it is drift.
        unusual_share: The share that lie further out than 99% of the reference. Over a quarter is drift too.
        only_shares_moved: Whether the images look as before, but the classes come in other shares.
        shares: Each class's share, as the reference had it and as it seems now.
        unusual: The most unusual images with their distances, where 1 is the edge of the reference.
        estimated_accuracy: From 0 to 1, made without labels. None where the images are too few.
        scenes: How many of the `images` were compared, once near-identical frames count as one.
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


def drift(
    model: Model | StrPath,
    images: Any,
    *,
    teacher: StrPath | None = None,
    device: str = "auto",
    skip_bad: bool = False,
    reading: Reading | None = None,
) -> Drift:
    """Compare images with the model's last site. Of more than 2,000, a random 2,000 are read.

    Args:
        teacher: Where the profile's teacher is now, if it was a folder and has moved.

    Raises:
        UsageError: The model has no profile.
    """
    bench, given = Workbench(device), as_model(model)
    if (profile := given._profile) is None:
        name = "MODEL" if isinstance(model, Model) else getattr(model, "path", model)
        raise UsageError(
            "The model has no profile, so nothing says what its images used to look like. Add one from its training "
            f"images, with or without their labels:\n  acclimate profile {name} SOURCE -o {name}"
        )
    whole = open_images(images, given._rules(reading, skip_bad))
    classifier, site = given._classifier.known_part(), profile.site or profile
    sample = whole.subset(np.arange(min(len(whole), _SAMPLE)))
    loaded = teacher if isinstance(teacher, Teacher) else Teacher(str(teacher or profile.teacher), bench.runtime)
    if loaded.space != profile.space:
        raise UsageError(f"{loaded.name} is not the teacher that the profile was made with, {profile.teacher}.")
    features = loaded.features(sample, classifier)
    if site.teacher != OWN and site.space != loaded.space:
        seen = Teacher(site.teacher, bench.runtime).features(sample, classifier)
    else:
        seen = bench.features(classifier, sample) if site.teacher == OWN else features
    found = movement(site, seen)
    accuracy = site.measured.get("accuracy") if profile.site else given.held_out_accuracy
    if found.has_drifted is None:
        accuracy = None
    elif found.has_drifted or accuracy is None:
        accuracy = _estimate(bench, given, sample, features, loaded)
    shares, names = (site.counts / site.counts.sum()).tolist(), sample.names
    return Drift(
        found.has_drifted,
        _verdict(found, f"those that the model was {'last adapted to' if profile.site else 'trained on'}"),
        "last adaptation" if profile.site else "source",
        found.shift,
        found.threshold,
        found.far_share,
        found.have_shares_moved and found.has_drifted is False,
        dict(zip(classifier.classes, zip(shares, found.shares.tolist(), strict=True), strict=True)),
        {names[row]: float(found.distances[row]) for row in np.argsort(-found.distances, kind="stable")[:_UNUSUAL]},
        accuracy,
        len(whole),
        found.scenes,
        whole.skipped,
    )


def _estimate(bench: Workbench, model: Model, images: Images, features: Tensor, teacher: Teacher) -> float:
    assert model._profile
    classifier = model._classifier.known_part()
    logits = bench.survey(classifier, images, with_features=False).logits.cpu()
    pool = profile_pool(model._profile, features, logits, teacher.is_trunk_of(classifier))
    return decide(pool, propose(pool)).evidence.accuracy_of(logits.argmax(1))


def _verdict(found: Movement, reference: str) -> str:
    if found.has_drifted is None:
        return f"Cannot tell: that needs {FEWEST_SCENES} or more unlike images, and these show only {found.scenes}."
    if found.has_drifted:
        return f"Drift: these images look unlike {reference}. Check the camera, and adapt again."
    shares = " Only the class shares have moved, which needs no adapting." if found.have_shares_moved else ""
    return f"No drift: these images look like {reference}.{shares}"
