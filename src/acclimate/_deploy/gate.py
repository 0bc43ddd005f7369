"""Whether a candidate would cost accuracy at another site, by what the models have stored of it."""

from dataclasses import replace

from acclimate._loading.model import Model
from acclimate._loading.originals import original_of
from acclimate._models.sites import Site
from acclimate._result import MUCH_LOST
from acclimate._sites.forgetting import estimated_source_accuracy, original_source_accuracy, site_change


def losing_sites(candidate: Model, serving: Model, own_site: str | None) -> list[str]:
    """The names of the sites that lose, apart from the one whose key is `own_site`."""
    others = [site for site in serving._memory.sites if site.key != own_site and site.can_be_compared]
    return list(dict.fromkeys(site.name for site in others if _loses(site, candidate, serving)))


def _loses(site: Site, candidate: Model, serving: Model) -> bool:
    theirs = candidate._memory.site(site.key)
    if theirs is None or (site.is_served and not theirs.is_served):
        return site.is_served
    if candidate.find:
        # A threshold is set anew for each site that it serves, and accuracy is not its aim.
        return False
    if site.is_source:
        return site.is_served and _loses_source(site, theirs, candidate, serving)
    # Each model has the site's images in its own backbone's features.
    in_both = replace(site, sample=theirs.sample.without_targets().merged(site.sample))
    return bool(site_change(in_both, serving._classifier, candidate._classifier).is_lost)


def _loses_source(source: Site, theirs: Site, candidate: Model, serving: Model) -> bool:
    """The original counts too where it is the better, or many small losses would each pass."""
    after = estimated_source_accuracy(candidate._classifier, theirs)
    before = (
        estimated_source_accuracy(serving._classifier, source),
        original_source_accuracy(original_of(serving), source),
    )
    return after is not None and any(accuracy is not None and accuracy - after > MUCH_LOST for accuracy in before)
