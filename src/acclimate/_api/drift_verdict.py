"""The verdict of `drift` in words, and its test for a surge: much more of the positive class than is usual."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from acclimate._analysis.camera_faults import FaultyFrames
from acclimate._analysis.drift import FEWEST_SCENES, movement
from acclimate._analysis.surge import excess_of
from acclimate._data.images import Images
from acclimate._fitting.workbench import Workbench
from acclimate._loading.model import Model
from acclimate._models.sites import Site, Status
from acclimate._report.appearance_wording import faulty_count, what_changed
from acclimate._report.find_wording import sought
from acclimate._result import AppearanceShift
from acclimate._sites.matching import SiteMatch

# "Much commoner" is by at least this share of the images, and at least twice the usual share.
_LEAST_RISE = 0.05


@dataclass(frozen=True)
class Surge:
    """How common the positive class is in a batch.

    Attributes:
        is_clear: Whether it is much commoner than usual, by more than chance explains.
        usual: The share that labels have found at the site.
        share: That, and what the batch has beyond it.
        interval: Its 95% interval. The site's own share is not known, so the upper end takes its other alarms for finds
            too. A batch that shows no excess may hold none at all.
    """

    is_clear: bool
    usual: float
    share: float
    interval: tuple[float, float]


def surge_at(workbench: Workbench, model: Model, nearest: SiteMatch, images: Images) -> Surge | None:
    """Compare the images' scores with those that the site's threshold was set on.

    None if nothing can tell: the site has no threshold, the images are few, or their look has changed too.
    """
    alarm = model._classifier.alarm
    if alarm is None or not nearest.site.is_served:
        return None
    stored = alarm.sites.get(nearest.site.key)
    rows = np.array(nearest.movement.rows)
    if stored is None or len(rows) < FEWEST_SCENES:
        return None
    logits = workbench.forward_pass(model._classifier, images, with_features=False).logits.numpy(force=True)
    scores = alarm.scores_before_threshold(logits[rows], model.classes)
    excess = excess_of(scores, stored.every)
    usual = len(stored.found) / len(stored.every)
    share = usual + excess.estimate * (1 - usual)
    is_clear = excess.low > 0 and share - usual >= max(_LEAST_RISE, usual)
    if nearest.movement.has_drifted:
        # A new camera can raise every score. Many finds are only to blame if the other images look as they did.
        negatives = rows[np.argsort(scores)[: round(len(rows) * (1 - share))]]
        if not is_clear or len(negatives) < FEWEST_SCENES:
            return None
        if movement(nearest.statistics, nearest.features[negatives]).has_drifted:
            return None
    low = usual + excess.low * (1 - usual) if excess.low > 0 else 0.0
    most_usual = usual + (1 - usual) * float(np.mean(np.array(stored.others) > alarm.threshold))
    return Surge(is_clear, usual, share, interval=(low, most_usual + excess.high * (1 - most_usual)))


def movement_verdict(nearest: SiteMatch, resembled: Site | None, site_count: int) -> str:
    """The verdict on how far the images have moved from the nearest of `site_count` sites.

    Args:
        resembled: After drift, another of the model's sites that the images do look like.
    """
    found = nearest.movement
    name = nearest.site.name
    if found.has_drifted is None:
        return (
            f"Cannot tell whether these images have drifted. That takes {FEWEST_SCENES} or more distinct images, and "
            f"there are only {len(found.rows)}. Try again with more."
        )
    reference = "those that the model was trained on" if nearest.site.is_source else f"those of the site “{name}”"
    if not found.has_drifted:
        text = f"No drift: these images look like {reference}."
        if found.have_shares_moved:
            text += " But the class shares have moved, and the accuracy may have moved with them."
        return text
    unlike = f"every site that the model serves, of which “{name}” is the nearest" if site_count > 1 else reference
    if resembled is None:
        return (
            f"Drift: these images look unlike {unlike}. Check the camera, and if nothing is wrong with it, adapt again."
        )
    advice = "Check which site they are from." if resembled.is_served else _why_not_served(resembled)
    return f"Drift: these images look unlike {unlike}. They resemble “{resembled.name}”. {advice}"


def on_pixels(shift: AppearanceShift | None, faulty: FaultyFrames, is_steady: bool) -> Iterator[str]:
    """The sentences that follow a verdict: what has changed, and how many frames were faulty."""
    if shift and (shift.changes or not is_steady):
        yield what_changed(shift)
    if faulty.count:
        yield f"Check the camera: {faulty_count(faulty)}."


def unserved_verdict(site: Site) -> str:
    """The verdict where --site names a site that the model knows but does not serve."""
    return f"Drift: the model does not serve “{site.name}”. {_why_not_served(site)}"


def surge_verdict(surge: Surge, classes: list[str], site: Site) -> str:
    """The verdict where the positive `classes` have become much commoner."""
    low, high = surge.interval
    usual = f", where your labels found {surge.usual:.0%}" if surge.usual else " beyond the usual ones"
    return (
        f"{sought(classes)} has become much commoner at “{site.name}”: about {surge.share:.0%} of these images (95% "
        f"interval {low:.0%} to {high:.0%}){usual}. Look at the first rows of `acclimate predict --sort`."
    )


def _why_not_served(site: Site) -> str:
    if site.status is Status.LEFT:
        return "The model has since been adapted away from that site. Adapt to it again."
    return "Adapting to that site left the model unchanged. `acclimate label` can measure it there, and may improve it."
