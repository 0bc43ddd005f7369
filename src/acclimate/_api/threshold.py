"""`threshold`: the same model, with a threshold for review at a stated accuracy, or at another rate of false alarms."""

from pathlib import Path
from typing import Any

from acclimate._analysis.selective import ASSURANCE
from acclimate._api.threshold_samples import SiteSample, from_check, from_labelled
from acclimate._data.pixels.versions import restarting_without_lost_images
from acclimate._data.reading import Reading
from acclimate._data.wording import counted
from acclimate._deploy.folder import Deployment
from acclimate._deploy.replacing import replace_model
from acclimate._deployment_layout import is_deployment
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._fitting.workbench import Workbench
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._models.alarm import checked_rate, percent
from acclimate._models.classifier import Classifier
from acclimate._models.lineage import new_step
from acclimate._models.review import OperatingPoint, Review, SiteRule, Threshold
from acclimate._output.folder import Output
from acclimate._output.layout import MODEL_FILES

_USUAL_ACCURACY = 0.95


@restarting_without_lost_images
def threshold(
    model: Model | StrPath,
    output: StrPath | None = None,
    *,
    accuracy: float | str | None = None,
    labelled: Any = None,
    false_alarms: float | str | None = None,
    force: bool = False,
    device: str = "auto",
    skip_bad: bool = False,
    reading: Reading | None = None,
) -> Model:
    """Return the model with a threshold for review at one site or, if it was adapted with `find`, for another rate.

    Call it once for each site. An image also goes to review unless it looks like those of a site with a threshold. A
    model that is later made from this one sends every image to review, until it has a threshold of its own.

    Args:
        output: A folder to save it in. The deployment that the model serves in puts it into service.
        accuracy: How accurate the predictions that skip review must be, with 90% assurance, such as 0.95 or "95%".
            `Model.thresholds` then has the result, and predictions have `review`.
        labelled: For `accuracy`, a random sample of one site's images. The default is the check of the model's run.
            95% takes about 50 labels with no mistake, and usually hundreds. Images that the model has learned from are
            left out. Near-duplicates count once, as do a frame's boxes and a clip's frames.
        false_alarms: The share of the other images that may raise an alarm, such as 0.01 or "1%". It needs no images.

    Raises:
        UsageError: The labels or the images are too few. The message says how many are needed.
    """
    if (accuracy is None) == (false_alarms is None):
        raise UsageError("Give either --accuracy RATE or, for a model that was made with --find, --false-alarms RATE.")
    if accuracy is None and labelled is not None:
        raise UsageError("--labelled goes with --accuracy. A rate of false alarms needs no images.")

    if accuracy is None:
        assert false_alarms is not None
        rate = checked_rate(false_alarms)
    else:
        rate = checked_rate(accuracy, "--accuracy", _USUAL_ACCURACY)

    if output is None or not is_deployment(Path(output).expanduser()):
        folder = None if output is None else Output(output, MODEL_FILES, force, [model, labelled])
        given = as_model(model)
        if accuracy is None:
            return _at_false_alarms(given, rate)._saved_in(folder)
        return _at_accuracy(given, rate, _sample(given, device, labelled, reading, skip_bad))._saved_in(folder)

    deployment = Deployment(Path(output).expanduser())
    with deployment.locked():
        given = _as_in_service(as_model(model), deployment)
        if accuracy is None:
            new = _at_false_alarms(given, rate)
            # A candidate was compared with the old alarms.
            replace_model(deployment, new, "deployed")
        else:
            new = set_in_service(deployment, given, rate, device, labelled, reading, skip_bad)
    return new._at(deployment.current)


def accuracy_trade(model: Model | StrPath, device: str = "auto") -> tuple[OperatingPoint, ...]:
    """What the check of a model's run allows at the usual accuracies. Raises UsageError if the check cannot serve."""
    return _sample(as_model(model), device).arrays.trade()


def set_in_service(
    deployment: Deployment,
    serving: Model,
    accuracy: float,
    device: str,
    labelled: Any = None,
    reading: Reading | None = None,
    skip_bad: bool = False,
) -> Model:
    """Give the model in service a threshold for review. Any candidate stays. The caller holds the lock."""
    new = _at_accuracy(serving, accuracy, _sample(serving, device, labelled, reading, skip_bad))
    deployment.put_in_service(new, "threshold")
    return new


def _as_in_service(model: Model, deployment: Deployment) -> Model:
    if model.id != deployment.model_id:
        raise UsageError(
            f"That is not the model in service in {deployment.path}. Write it to a new folder, and give that to "
            "`acclimate deploy`."
        )
    # Another copy of it may know less.
    if model._folder and model._folder.resolve() == deployment.current.resolve():
        return model
    return deployment.model()


def _at_false_alarms(given: Model, rate: float) -> Model:
    alarm = given._classifier.alarm
    if alarm is None:
        raise UsageError("This model has no threshold. Give it one with `acclimate adapt MODEL IMAGES --find CLASS`.")
    if not alarm.sites:
        raise UsageError(
            "An export lacks the scores that a threshold is set from. Give the model folder that it was exported from."
        )
    alarm = alarm.model_copy(update={"false_alarms": rate})
    classifier = given._classifier.with_alarm(alarm)
    return _with_step(given, classifier, classifier.fingerprint, {"find": alarm.summary})


def _sample(
    model: Model, device: str, labelled: Any = None, reading: Reading | None = None, skip_bad: bool = False
) -> SiteSample:
    if model.find:
        raise UsageError(
            "This model was made with --find, so its confidences are shifted to catch a rare class, and it could be "
            "accurate while it missed every one. Review its alarms, and set their rate with --false-alarms."
        )
    workbench = Workbench(device)
    if labelled is None:
        return from_check(workbench, model)
    return from_labelled(workbench, model, labelled, reading, skip_bad)


def _at_accuracy(given: Model, accuracy: float, sample: SiteSample) -> Model:
    trade = sample.arrays.trade(accuracy)
    point = next(point for point in trade if point.accuracy == accuracy)
    if point.confidence is None:
        raise UsageError(_why_not(point, trade, sample))
    found = Threshold(
        site=sample.name,
        accuracy=accuracy,
        confidence=point.confidence,
        automatic=point.automatic,
        labels=sample.arrays.labels,
        trade=trade,
    )
    rule = SiteRule(key=sample.key, threshold=found, test=sample.arrays.site_test)
    classifier = given._classifier.changed(review=Review(rules=(*sample.other_rules, rule)))
    summary = found.model_dump(exclude={"trade"})
    return _with_step(given, classifier, [classifier.fingerprint, summary], {"review": summary})


def _why_not(point: OperatingPoint, trade: tuple[OperatingPoint, ...], sample: SiteSample) -> str:
    """Why a sample cannot show an accuracy, and what to do."""
    labels = counted(sample.arrays.labels, "label")
    goal = f"{percent(point.accuracy)} accuracy with {percent(ASSURANCE)} assurance"
    more = point.more_labels
    if more is None:
        cause = (
            f"More labels would not show {goal}: going by these {labels}, even the model's most confident predictions "
            "are not clearly that accurate. Teach it with `acclimate label`, or ask for less."
        )
    else:
        remedy = "Give --labelled a larger random sample."
        if sample.unasked >= more:
            remedy = "Answer them under Check, in `acclimate label`."
        elif sample.unasked:
            remedy = f"The check has only {sample.unasked:,} more images. {remedy}"
        cause = f"It takes about {counted(more, 'more label')} to show {goal}, beside the {labels} so far. {remedy}"
    reached = [other for other in trade if other.confidence is not None]
    if not reached:
        return cause
    best = reached[-1]
    return f"{cause}\nThey do show {percent(best.accuracy)}, with {best.automatic:.0%} of the images automatic."


def _with_step(given: Model, classifier: Classifier, made: object, measurements: dict[str, Any]) -> Model:
    memory = given._memory_with_answers()
    parent_folder = str(given._folder) if given._folder else None
    step = new_step("threshold", made, memory.steps[-1], parent_folder=parent_folder, measurements=measurements)
    return Model(classifier, given._training, memory=memory.with_step(step))
