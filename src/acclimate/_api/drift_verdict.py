"""Whether a batch holds much more of the sought class than its site usually does."""

from dataclasses import dataclass

import numpy as np

from acclimate._analysis.drift import FEWEST_SCENES, movement
from acclimate._analysis.surge import excess_of
from acclimate._models.alarm import Alarm
from acclimate._models.sites import Site, Status
from acclimate._report.find_wording import sought
from acclimate._sites.matching import SiteMatch

# "Much commoner" is by at least this share of the images, and at least twice the usual share.
_LEAST_RISE = 0.05


@dataclass(frozen=True)
class Surge:
    """`usual` is the share that labels have found at the site. `share` adds what the batch has beyond that."""

    is_clear: bool
    usual: float
    share: float
    interval: tuple[float, float]


def surge_at(nearest: SiteMatch, alarm: Alarm, logits: np.ndarray, classes: list[str]) -> Surge | None:
    """None if nothing can tell: the site has no threshold, the images are few, or their look has changed too."""
    site, rows = alarm.sites.get(nearest.site.key), np.array(nearest.movement.rows)
    if site is None or len(rows) < FEWEST_SCENES:
        return None
    scores = alarm.scores_before_threshold(logits[rows], classes)
    excess, usual = excess_of(scores, site.every), len(site.found) / len(site.every)
    share, low, high = (usual + each * (1 - usual) for each in (excess.estimate, excess.low, excess.high))
    is_clear = excess.low > 0 and share - usual >= max(_LEAST_RISE, usual)
    if nearest.movement.has_drifted:
        # A new camera can raise every score. Many finds are only to blame if the other images look as they did.
        rest = rows[np.argsort(scores)[: round(len(rows) * (1 - share))]]
        if (
            not is_clear
            or len(rest) < FEWEST_SCENES
            or movement(nearest.statistics, nearest.features[rest]).has_drifted
        ):
            return None
    return Surge(is_clear, usual, share, (low, high))


def verdict(nearest: SiteMatch, is_served: bool, elsewhere: Site | None, sites: int) -> str:
    found, name = nearest.movement, nearest.site.name
    if not is_served:
        return f"Drift: the model does not serve “{name}”. {_why_not_served(nearest.site)}"
    if found.has_drifted is None:
        return (
            f"Cannot tell whether these images have drifted. That takes {FEWEST_SCENES} or more distinct images, and "
            f"there are only {len(found.rows)}. Try again with more."
        )
    reference = "those that the model was trained on" if nearest.site.is_source else f"those of the site “{name}”"
    if not found.has_drifted:
        shares = " But the class shares have moved, and the accuracy may have moved with them."
        return f"No drift: these images look like {reference}.{shares * found.have_shares_moved}"
    unlike = f"every site that the model serves, of which “{name}” is the nearest" if sites > 1 else reference
    if elsewhere is None:
        return (
            f"Drift: these images look unlike {unlike}. Check the camera, and if nothing is wrong with it, adapt again."
        )
    advice = "Check which site they are from." if elsewhere.is_served else _why_not_served(elsewhere)
    return f"Drift: these images look unlike {unlike}. They resemble “{elsewhere.name}”. {advice}"


def surge_verdict(surge: Surge, classes: list[str], site: Site) -> str:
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
