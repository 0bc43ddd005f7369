"""The class shares and the accuracy that `drift` estimates."""

from acclimate._adapt.auto.gathering import FEWEST_IMAGES, gather
from acclimate._adapt.auto.opinions import model_opinion, profile_opinion
from acclimate._adapt.context import Context
from acclimate._adapt.labels import LabelSet
from acclimate._analysis.shares import Shares, estimate_shares
from acclimate._core.deciding import decide
from acclimate._core.estimating import accuracy_from_agreement, inverse_temperature
from acclimate._data.images import Images
from acclimate._fitting.fit import Data
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.teacher import Teacher
from acclimate._loading.model import Model
from acclimate._loading.originals import original_of, was_adapted
from acclimate._models.sample import Sample
from acclimate._models.sites import Memory, Site
from acclimate._report.check_wording import FEWEST_ANSWERS
from acclimate._runs.spec import RunSpec
from acclimate._sites.forgetting import expected_accuracy
from acclimate._sites.matching import SiteMatch

# For a profile that records neither its calibration nor its error.
_USUAL_ERROR = 0.1
_HIGHEST_ACCURACY = 0.99


def shares_at(nearest: SiteMatch, images: Images) -> Shares:
    """Estimate the images' class shares, from their calibrated likelihoods under the site's statistics."""
    statistics = nearest.statistics
    rows = nearest.movement.rows
    likelihoods = statistics.log_likelihoods(nearest.features[rows])
    error = statistics.validation.error
    accuracy = min(1 - (_USUAL_ERROR if error is None else error), _HIGHEST_ACCURACY)
    sharpness = statistics.validation.sharpness or inverse_temperature(likelihoods, accuracy)
    return estimate_shares(sharpness * likelihoods, statistics.counts, images.groups[rows])


def measured_accuracy(site: Site) -> float | None:
    """The accuracy that a check measured at the site, if it had enough answers and too few skips to flatter it."""
    check = site.measured
    if check is None or check.images < FEWEST_ANSWERS or check.skipped > check.images / 10:
        return None
    return check.accuracy


def accuracy_at_site(model: Model, nearest: SiteMatch, shares: Shares, seen: Sample) -> float | None:
    """Estimate the accuracy on images that look like a site's.

    It is the site's usual accuracy or, if the shares have moved, how likely each prediction is under the new ones.
    """
    usual = _usual_accuracy(model, nearest.site)
    if usual is not None and not nearest.movement.have_shares_moved:
        return usual
    reference = _accuracy_of_stored_classes(nearest.site)
    if not reference:
        return reference
    predicted = seen.classes[nearest.movement.rows, None]
    agreement = float(shares.posteriors.gather(1, predicted).mean())
    return accuracy_from_agreement(agreement, reference, shares.posteriors.shape[1])


def _usual_accuracy(model: Model, site: Site) -> float | None:
    """The model's accuracy at a site with its usual class shares: as measured, or else as estimated."""
    measured = measured_accuracy(site)
    if measured is not None:
        return measured
    if site.is_source:
        return model.held_out_accuracy
    if not site.accuracy:
        return site.accuracy
    return expected_accuracy(site, model._classifier) or site.accuracy


def _accuracy_of_stored_classes(site: Site) -> float | None:
    """How often the classes that a site's statistics were learned from are right."""
    if site.is_source:
        # The classes of a profile that was made without labels are only the model's own.
        has_labels = bool(site.profiles) and site.profiles[0].validation.error is not None
        return 1.0 if has_labels else None
    measured = measured_accuracy(site)
    return site.accuracy if measured is None else measured


def accuracy_by_opinions(
    workbench: Workbench, model: Model, memory: Memory, teacher: Teacher | None, images: Images
) -> float | None:
    """Estimate the accuracy as `adapt` does, from the members of the ensemble that need no training and no namer."""
    if memory.profile is None or teacher is None or len(images) < FEWEST_IMAGES:
        return None
    original = original_of(model)
    network = original.classifier
    context = Context(
        spec=RunSpec(teacher=teacher.name, budget=0),
        workbench=workbench,
        given=model,
        trainable=network,
        original=original,
        start=network,
        data=Data(images),
        memory=memory,
        site=Site("", ""),
        labels=LabelSet(memory, memory),
        teacher=teacher,
    )
    serving = model._classifier.known_part() if was_adapted(model) else None
    evidence = gather(context, (model_opinion, profile_opinion), serving).evidence
    return decide(evidence).estimate(evidence.to_beat).value
