"""`drift`'s verdict, in plain words."""

from acclimate._analysis.drift import FEWEST_SCENES
from acclimate._models.sites import Site, Status
from acclimate._report.find_wording import sought
from acclimate._workflows.drift_surge import Surge
from acclimate._workflows.recognising import SiteMatch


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
