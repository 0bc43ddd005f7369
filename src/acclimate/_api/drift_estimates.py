"""The class shares and the accuracy that `drift` estimates."""

from acclimate._adapt.auto.gathering import FEWEST_IMAGES, gather
from acclimate._adapt.auto.opinions import as_it_is, by_likelihood
from acclimate._adapt.context import Context
from acclimate._adapt.labels import LabelSet
from acclimate._analysis.shares import Shares, estimate_shares
from acclimate._core.calibration import inverse_temperature
from acclimate._core.deciding import decide
from acclimate._core.estimating import accuracy_from_agreement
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


def shares_at(nearest: SiteMatch) -> Shares:
    statistics = nearest.statistics
    likelihoods = statistics.log_likelihoods(nearest.features[nearest.movement.rows])
    accuracy = min(1 - statistics.measured.get("error", _USUAL_ERROR), 0.99)
    sharpness = statistics.measured.get("sharpness") or inverse_temperature(likelihoods, accuracy)
    return estimate_shares(sharpness * likelihoods, statistics.counts)


def measured_accuracy(site: Site) -> float | None:
    """This model's at the site, if a check has had enough answers, and too few skips to have flattered it."""
    check = site.measured or {}
    images = check.get("images", 0)
    return check.get("accuracy") if images >= FEWEST_ANSWERS and check.get("skipped", 0) <= images / 10 else None


def accuracy_at_home(model: Model, nearest: SiteMatch, shares: Shares, seen: Sample) -> float | None:
    """What is known of the site or, if the shares have moved, how likely each prediction is under the new ones."""
    site, known = nearest.site, nearest.site.accuracy
    if site.is_source:
        # The classes of a profile that was made without labels are only the model's own.
        known = 1.0 if any("error" in each.measured for each in site.profiles[:1]) else None
        usual = model.held_out_accuracy
    else:
        usual = known and (expected_accuracy(site, model._classifier) or known)
    if (measured := measured_accuracy(site)) is not None:
        usual = measured
        known = known if site.is_source else measured
    if usual is not None and not nearest.movement.have_shares_moved:
        return usual
    same = float(shares.posteriors.gather(1, seen.classes[nearest.movement.rows, None]).mean())
    return known and accuracy_from_agreement(same, known, shares.posteriors.shape[1])


def accuracy_by_opinions(
    workbench: Workbench, model: Model, memory: Memory, teacher: Teacher | None, images: Images
) -> float | None:
    """As `adapt` makes it, from the opinions that need no training and no namer."""
    if memory.profile is None or teacher is None or len(images) < FEWEST_IMAGES:
        return None
    original, is_adapted = original_of(model), was_adapted(model)
    network = original.classifier
    context = Context(
        spec=RunSpec(teacher=teacher.name, budget=0),
        workbench=workbench,
        given=model,
        trainable=network,
        original=original,
        student=network,
        data=Data(images),
        memory=memory,
        site=Site("", ""),
        labels=LabelSet(memory, memory),
        teacher=teacher,
    )
    serving = model._classifier.known_part() if is_adapted else None
    evidence = gather(context, (as_it_is, by_likelihood), serving).evidence
    return decide(evidence).estimate(evidence.to_beat).value
