"""The threshold for review on the page: what the check allows, and which of a run's images a threshold turns away."""

from typing import Any

from pydantic import BaseModel, Field

from acclimate._api.review_outputs import automatic_rows
from acclimate._api.threshold import accuracy_trade
from acclimate._data.wording import counted
from acclimate._errors import UsageError
from acclimate._fitting.workbench import Workbench
from acclimate._label.homes import RunHome
from acclimate._label.opened import OpenRun
from acclimate._models.alarm import percent
from acclimate._models.review import OperatingPoint
from acclimate._models.storage import read_description
from acclimate._report.view import View


class Wanted(BaseModel):
    accuracy: float = Field(gt=0, lt=1)


def trade(home: RunHome, run: OpenRun, view: View, device: str) -> dict[str, Any]:
    """The trade between accuracy and the share that is automatic, and the thresholds that are set, as JSON."""
    with home.networks:
        points = accuracy_trade(home.load(home.model_in_use(view)), device)
    answers = run.answers()
    unasked = len(set(run.sample.to_ask(answers)) - answers.checked.keys() - run.gone)
    folder = home.with_threshold(view)
    review = read_description(folder).review if folder else None
    thresholds = [rule.threshold for rule in review.rules] if review else []
    return {
        "about": home.about_threshold(view),
        "rows": [_row(point, unasked) for point in points],
        "set": [
            f"Set in {folder}: {percent(found.accuracy)} accuracy at “{found.site}”, with {found.automatic:.0%} of "
            "its images automatic."
            for found in thresholds
        ],
    }


def _row(point: OperatingPoint, unasked: int) -> dict[str, Any]:
    if point.confidence is not None:
        lack = ""
    elif point.more_labels is None:
        lack = "More labels would not show it."
    else:
        lack = f"It takes about {counted(point.more_labels, 'more label')}"
        lack += "." if point.more_labels <= unasked else f", and the check has {unasked} left."
    return {"accuracy": point.accuracy, "title": percent(point.accuracy), "automatic": point.automatic, "lack": lack}


def sent_to_review(home: RunHome, run: OpenRun, view: View, device: str) -> set[str]:
    """The run's images that the model in use sends to review."""
    folder = home.with_threshold(view)
    if folder is None:
        raise UsageError("This model has no threshold for review. Set one under Check.")
    images = run.pictures.images
    with home.networks:
        automatic = set(automatic_rows(Workbench(device), home.load(folder)._classifier, images))
    return {key.hex() for row, key in enumerate(images.hashes) if row not in automatic}
